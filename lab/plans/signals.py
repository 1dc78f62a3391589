"""What the chooser reads in the label-free features, and how to say it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import log, log1p
from statistics import fmean

from ..metrics.composite import feature_f1

Features = Mapping[str, float]
Words = Callable[[Features, Features, Features], str]
"""Why one output is preferred to another, from their features and the prediction's. Empty if nothing shows."""

_LABEL_THICKNESS = 3.0


@dataclass(frozen=True)
class Signal:
    read: Callable[[Features], float]
    least_spread: float
    """Differences well below this mean nothing, however little the signal varied among the cases learned from."""
    sign: int
    """1 or -1 if more of it can only be better or worse, else 0."""
    words: Words


def _topo_score(features: Features) -> float:
    """What TopoScore would be if the label had just these sheets, and no tunnel or cavity."""
    sheets, specks, tunnels, cavities = (int(features[name]) for name in ("sheets", "specks", "tunnels", "cavities"))
    faults = [feature_f1((0, count, 0)) for count in (tunnels, cavities) if count]
    return fmean([2 * sheets / max(1, 2 * sheets + specks), *faults])


def _components_share(features: Features) -> float:
    """How much of TopoScore rests on components: tunnels and cavities each take a share only if there are any."""
    return 1 / (1 + bool(features["tunnels"]) + bool(features["cavities"]))


def _thickness(features: Features) -> float:
    return log(max(features["thickness"], 0.5) / _LABEL_THICKNESS)


def _plain(name: str) -> Callable[[Features], float]:
    return lambda features: features[name]


def _count(name: str) -> Callable[[Features], float]:
    return lambda features: log1p(features[name])


def _versus(title: str, name: str, style: str) -> Words:
    def words(ours: Features, other: Features, _: Features) -> str:
        mine, theirs = format(ours[name], style), format(other[name], style)
        return f"{title} {mine} against {theirs}" if mine != theirs else ""

    return words


def _faults(ours: Features, other: Features, _: Features) -> str:
    fewer = [name for name in ("tunnels", "cavities", "specks") if ours[name] < other[name]]
    return ", ".join(f"{name} {ours[name]:.0f} against {other[name]:.0f}" for name in fewer)


def _suits(name: str, style: str) -> Words:
    return lambda _ours, _other, prediction: f"the prediction's {name} is {prediction[name]:{style}}"


_SHEETS = _versus("sheets in the tiles", "sheets", ".0f")
_THICKNESS = _versus("thickness", "thickness", ".1f")

OUTPUT_SIGNALS = {
    "topology": Signal(_topo_score, 0.02, 1, _faults),
    "tunnels": Signal(_count("tunnels"), 0.1, -1, _faults),
    "specks": Signal(_count("specks"), 0.1, -1, _faults),
    "sheets": Signal(_count("sheets"), 0.02, 0, _SHEETS),
    "components_share": Signal(_components_share, 0.02, 0, _faults),
    "weighted_sheets": Signal(
        lambda features: _components_share(features) * log1p(features["sheets"]), 0.02, 0, _SHEETS
    ),
    "pieces": Signal(_count("pieces"), 0.05, 0, _versus("pieces", "pieces", ".0f")),
    "separation": Signal(_plain("piece_entropy"), 0.02, 0, _versus("bits of separation", "piece_entropy", ".2f")),
    "thickness": Signal(_thickness, 0.02, 0, _THICKNESS),
    "odd_thickness": Signal(lambda features: _thickness(features) ** 2, 0.01, -1, _THICKNESS),
    "agreement": Signal(_plain("agreement"), 0.01, 0, _versus("overlap with p > 0.5", "agreement", ".2f")),
    "confidence": Signal(_plain("confidence"), 0.01, 0, _versus("mean probability", "confidence", ".2f")),
    "dropped": Signal(_plain("dropped"), 0.005, -1, _versus("surface dropped", "dropped", ".1%")),
    "invented": Signal(_plain("invented"), 0.005, -1, _versus("surface invented", "invented", ".1%")),
}
"""Of a strategy's output, from `mask_features`."""

PREDICTION_SIGNALS = {
    "thickness": Signal(_thickness, 0.05, 0, _suits("thickness", ".1f")),
    "decisiveness": Signal(_plain("decisiveness"), 0.02, 0, _suits("decisiveness", ".2f")),
    "bimodality": Signal(_plain("bimodality"), 0.02, 0, _suits("bimodality", ".2f")),
}
"""Of the prediction, from `prediction_features`."""

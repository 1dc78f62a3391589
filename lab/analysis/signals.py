"""What the chooser reads in the label-free features, and how to say it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import log, log1p
from statistics import fmean

from ..metrics.composite import feature_f1

_LABEL_THICKNESS = 3.0


@dataclass(frozen=True)
class Signal:
    read: Callable[[Mapping[str, float]], float]
    least_spread: float
    """Differences well below this mean nothing, however little the signal varied among the cases learned from."""
    sign: int
    """1 or -1 if more of it can only be better or worse, else 0."""
    words: str
    """A template, filled from the features of the `prediction`, of `ours` and of the `other` output."""


def _topo_score(features: Mapping[str, float]) -> float:
    """What TopoScore would be if the label had just these sheets, and no tunnel or cavity."""
    sheets, specks, tunnels, cavities = (int(features[name]) for name in ("sheets", "specks", "tunnels", "cavities"))
    faults = [feature_f1((0, count, 0)) for count in (tunnels, cavities) if count]
    return fmean([2 * sheets / max(1, 2 * sheets + specks), *faults])


def _thickness(features: Mapping[str, float]) -> float:
    return log(max(features["thickness"], 0.5) / _LABEL_THICKNESS)


def _plain(name: str) -> Callable[[Mapping[str, float]], float]:
    return lambda features: features[name]


def _count(name: str) -> Callable[[Mapping[str, float]], float]:
    return lambda features: log1p(features[name])


def _versus(title: str, name: str, style: str) -> str:
    return f"{title} {{ours[{name}]:{style}}} against {{other[{name}]:{style}}}"


_FAULTS = (
    "tunnels, cavities and specks {ours[tunnels]:.0f}, {ours[cavities]:.0f} and {ours[specks]:.0f} "
    "against {other[tunnels]:.0f}, {other[cavities]:.0f} and {other[specks]:.0f}"
)
_THICKNESS = _versus("thickness", "thickness", ".1f")

OUTPUT_SIGNALS = {
    "topology": Signal(_topo_score, 0.02, 1, _FAULTS),
    "tunnels": Signal(_count("tunnels"), 0.1, -1, _FAULTS),
    "specks": Signal(_count("specks"), 0.1, -1, _FAULTS),
    "sheets": Signal(_count("sheets"), 0.02, 0, _versus("sheets in the tiles", "sheets", ".0f")),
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
    "thickness": Signal(_thickness, 0.05, 0, "it suits predictions {prediction[thickness]:.1f} voxels thick"),
    "decisiveness": Signal(
        _plain("decisiveness"), 0.02, 0, "it suits a decisiveness of {prediction[decisiveness]:.2f}"
    ),
    "bimodality": Signal(_plain("bimodality"), 0.02, 0, "it suits a bimodality of {prediction[bimodality]:.2f}"),
}
"""Of the prediction, from `prediction_features`."""

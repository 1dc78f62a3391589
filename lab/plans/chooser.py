"""The chooser: a linear estimate of how strategies will score on a case, from features that need no label."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from math import log, log1p
from statistics import fmean
from typing import Annotated, Self

import pydantic
from pydantic import Field

from ..errors import unknown_name
from ..io.documents import Schema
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


_Number = Annotated[float, Field(strict=True)]

_REASONS = 2
_MINOR = 0.25  # a contribution under this share of the largest goes unsaid


@dataclass(frozen=True)
class Choice:
    strategy: str
    reason: str


class OutputWeight(Schema):
    """What a signal of an output is worth, whichever strategy made it."""

    weight: _Number
    limit: Annotated[_Number, Field(ge=0)]
    """A difference from the first strategy counts up to this, the largest that was learned from."""


class PredictionWeights(Schema):
    """What a signal of the prediction is worth to each strategy. It is held within the range that was learned from."""

    low: _Number
    usual: _Number
    high: _Number
    weights: dict[str, _Number]


class Chooser(Schema):
    offsets: Annotated[dict[str, _Number], Field(min_length=1)]
    """The strategies to choose from, the single best first, and where each one's estimate starts."""
    output: dict[str, OutputWeight]
    prediction: dict[str, PredictionWeights]

    @pydantic.model_validator(mode="after")
    def _check_names(self) -> Self:
        for names, known in ((self.output, OUTPUT_SIGNALS), (self.prediction, PREDICTION_SIGNALS)):
            for name in names.keys() - known.keys():
                raise ValueError(unknown_name("signal", name, known))
        for name, signal in self.prediction.items():
            if missing := self.offsets.keys() - signal.weights.keys():
                raise ValueError(f"the signal {name!r} has no weight for the strategy {min(missing)!r}")
        return self

    def among(self, strategies: Collection[str]) -> Self:
        """The same chooser with fewer strategies, which must include the first."""

        def kept(values: Mapping[str, float]) -> dict[str, float]:
            return {name: value for name, value in values.items() if name in strategies}

        prediction = {name: s.model_copy(update={"weights": kept(s.weights)}) for name, s in self.prediction.items()}
        return self.model_copy(update={"offsets": kept(self.offsets), "prediction": prediction})

    def choose(self, prediction: Features, outputs: Mapping[str, Features]) -> Choice:
        """The strategy with the highest estimate, given the features of the prediction and of each one's output."""
        first = next(iter(self.offsets))
        names = [name for name in self.offsets if outputs[name]["foreground"]]
        if not names:
            return Choice(first, "Every strategy tried leaves an empty mask.")
        if len(names) == 1:
            return Choice(names[0], "The other strategies leave an empty mask.")
        terms = {name: self._terms(name, prediction, outputs[name], outputs[first]) for name in names}
        estimates = {name: self.offsets[name] + sum(terms[name].values()) for name in names}
        best, second, *_ = sorted(names, key=lambda name: -estimates[name])
        rival = first if first != best and first in names else second

        lead = estimates[best] - estimates[rival]
        gains = [(value - terms[rival][words], words) for words, value in terms[best].items()]
        said = [(gain, text) for gain, words in gains if (text := words(outputs[best], outputs[rival], prediction))]
        least = _MINOR * max([_MINOR * lead, *(gain for gain, _ in said)])
        reasons = "; ".join(text for gain, text in sorted(said, reverse=True)[:_REASONS] if gain > least)
        return Choice(best, f"Estimated {lead:.4f} above {rival}: {reasons or 'it does better on cases like this'}.")

    def _terms(self, strategy: str, prediction: Features, output: Features, first: Features) -> dict[Words, float]:
        """What the signals add to a strategy's offset, by the words that describe them."""
        terms: dict[Words, float] = defaultdict(float)
        for name, term in self.output.items():
            signal = OUTPUT_SIGNALS[name]
            difference = signal.read(output) - signal.read(first)
            terms[signal.words] += term.weight * min(max(difference, -term.limit), term.limit)
        for name, slopes in self.prediction.items():
            signal = PREDICTION_SIGNALS[name]
            value = min(max(signal.read(prediction), slopes.low), slopes.high)
            terms[signal.words] += slopes.weights[strategy] * (value - slopes.usual)
        return terms

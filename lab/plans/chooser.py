"""The chooser: a linear estimate of how strategies will score on a case, from features that need no label."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import log, log1p
from statistics import fmean
from typing import Annotated, Self

import pydantic
from pydantic import Field, StrictInt

from ..errors import unknown_name
from ..io.documents import Schema
from ..metrics.composite import feature_f1
from ..morphology.features import Features

_Number = Annotated[float, Field(strict=True)]
_LABEL_THICKNESS = 3.0
_REASONS = 2
_MARGIN = 0.1  # of the range of a signal that was learned from; this far outside it is still familiar


@dataclass(frozen=True)
class Signal:
    """A number that the chooser reads in a mask's or a prediction's features. Plans store it by name."""

    feature: str
    """The one that a reason quotes for it."""
    least_spread: float
    """Differences well below this mean nothing, however little the signal varied among the cases learned from."""
    derive: Callable[[Features], float] | None = None
    """Without it, the signal is the feature itself."""

    def read(self, features: Features) -> float:
        return self.derive(features) if self.derive else features[self.feature]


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


OUTPUT_SIGNALS = {
    "topology": Signal("tunnels", 0.02, _topo_score),
    "tunnels": Signal("tunnels", 0.1, lambda features: log1p(features["tunnels"])),
    "specks": Signal("specks", 0.1, lambda features: log1p(features["specks"])),
    "sheets": Signal("sheets", 0.02, lambda features: log1p(features["sheets"])),
    "components_share": Signal("tunnels", 0.02, _components_share),
    "weighted_sheets": Signal("sheets", 0.02, lambda features: _components_share(features) * log1p(features["sheets"])),
    "pieces": Signal("pieces", 0.05, lambda features: log1p(features["pieces"])),
    "separation": Signal("piece_entropy", 0.02),
    "thickness": Signal("thickness", 0.02, _thickness),
    "odd_thickness": Signal("thickness", 0.01, lambda features: _thickness(features) ** 2),
    "agreement": Signal("agreement", 0.01),
    "confidence": Signal("confidence", 0.01),
    "dropped": Signal("dropped", 0.005),
    "invented": Signal("invented", 0.005),
}
"""Of a strategy's output, from `mask_features`."""

PREDICTION_SIGNALS = {
    "thickness": Signal("thickness", 0.05, _thickness),
    "decisiveness": Signal("decisiveness", 0.02),
    "bimodality": Signal("bimodality", 0.02),
}
"""Of the prediction, from `prediction_features`."""


class Choice(Schema):
    """A strategy for one case, and why."""

    strategy: str
    reason: str | None = None
    checksum: StrictInt | None = None
    """Of the prediction that it is meant for. Without one, a plan's entry holds for any with the case's id."""


class OutputWeight(Schema):
    """What a signal of an output is worth, whichever strategy made it."""

    weight: _Number
    limit: Annotated[_Number, Field(ge=0)]
    """A difference from the first strategy counts up to this, the largest that was learned from."""


class PredictionWeights(Schema):
    """What a signal of the prediction is worth to each strategy. `low` to `high` is the range that was learned from."""

    low: _Number
    usual: _Number
    high: _Number
    weights: dict[str, _Number]


class Chooser(Schema):
    """The weights of the estimate, as a plan stores them."""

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

    def unfamiliar(self, prediction: Features) -> str | None:
        """Why the chooser cannot judge a prediction: it lies outside what was learned from."""
        for name, learned in self.prediction.items():
            signal = PREDICTION_SIGNALS[name]
            margin = signal.least_spread + _MARGIN * (learned.high - learned.low)
            if not learned.low - margin <= signal.read(prediction) <= learned.high + margin:
                return (
                    f"The single best strategy: a {name} of {prediction[name]:.3g} is unlike any that was learned from."
                )
        return None

    def choose(self, prediction: Features, outputs: Mapping[str, Features]) -> Choice:
        """The strategy with the highest estimate, given the features of the prediction and of each one's output."""
        first = next(iter(self.offsets))
        if outputs[first]["foreground"] and (unfamiliar := self.unfamiliar(prediction)):
            return Choice(strategy=first, reason=unfamiliar)
        names = [name for name in self.offsets if outputs[name]["foreground"]]
        if not names:
            return Choice(strategy=first, reason="Every strategy tried leaves an empty mask.")
        if len(names) == 1:
            return Choice(strategy=names[0], reason="The other strategies leave an empty mask.")
        terms = {name: self._terms(outputs[name], outputs[first]) for name in names}
        estimates = {name: self._start(name, prediction) + sum(terms[name].values()) for name in names}
        best, second, *_ = sorted(names, key=lambda name: -estimates[name])
        rival = first if first != best and first in names else second

        gains = {feature: term - terms[rival][feature] for feature, term in terms[best].items()}
        telling = [feature for feature in sorted(gains, key=lambda feature: -gains[feature]) if gains[feature] > 0]
        ours, theirs = outputs[best], outputs[rival]
        reasons = [
            f"{name} {ours[name]:.4g} against {theirs[name]:.4g}" for name in telling if ours[name] != theirs[name]
        ]
        why = "; ".join(reasons[:_REASONS]) or "it does better on predictions like this"
        return Choice(strategy=best, reason=f"Estimated {estimates[best] - estimates[rival]:.4f} above {rival}: {why}.")

    def _start(self, strategy: str, prediction: Features) -> float:
        """A strategy's estimate before its output is seen."""
        estimate = self.offsets[strategy]
        for name, slopes in self.prediction.items():
            value = min(max(PREDICTION_SIGNALS[name].read(prediction), slopes.low), slopes.high)
            estimate += slopes.weights[strategy] * (value - slopes.usual)
        return estimate

    def _terms(self, output: Features, first: Features) -> dict[str, float]:
        """What an output adds to the estimate, by the feature that tells of it."""
        terms: dict[str, float] = defaultdict(float)
        for name, term in self.output.items():
            signal = OUTPUT_SIGNALS[name]
            difference = signal.read(output) - signal.read(first)
            terms[signal.feature] += term.weight * min(max(difference, -term.limit), term.limit)
        return terms

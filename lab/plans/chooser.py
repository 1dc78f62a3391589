"""The chooser: a linear estimate of how strategies will score on a case, from features that need no label."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Self

import pydantic
from pydantic import Field

from ..errors import unknown_name
from ..io.documents import Schema
from .signals import OUTPUT_SIGNALS, PREDICTION_SIGNALS, Features, Words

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

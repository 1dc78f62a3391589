"""Picking a few strategies, fitting a chooser between them, and testing whether that beats the single best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from statistics import fmean

import numpy as np

from ..io.documents import Schema
from ..metrics.bootstrap import ENOUGH_CASES, bootstrap_interval
from .chooser import Chooser
from .fitting import Example, fit_chooser

MOST_STRATEGIES = 4

_LEARNED_FROM = 8  # strategies; far worse ones would teach only what is plain anyway
_FOLDS = 20
_FEWEST_TO_FIT = 3
_NOTHING = 1e-4
_WORTH_A_PLACE = 0.03  # of what all the candidates together gain with hindsight


class Validation(Schema):
    """Official means over the cases learned from. The first two are cross-validated, picking of strategies included."""

    single_best: float
    chooser: float
    hindsight: float
    """Each case's best among all the candidates."""
    interval: tuple[float, float]
    """95%, for `chooser` less `single_best`."""
    cases: int
    folds: int
    grouped: bool


@dataclass(frozen=True)
class Lesson:
    single_best: str
    chooser: Chooser | None
    validation: Validation | None = None

    @property
    def strategies(self) -> list[str]:
        return list(self.chooser.offsets) if self.chooser else [self.single_best]

    def pick(self, example: Example) -> str:
        return self.chooser.choose(example.prediction, example.outputs).strategy if self.chooser else self.single_best


@dataclass(frozen=True)
class Learner:
    seconds: Mapping[str, float]
    """The candidates, and what each takes on a case. Of equally good ones, the earlier wins."""
    budget: float = inf
    """The seconds that the picked strategies may take together, since a chooser runs them all."""

    def learn(self, examples: Sequence[Example]) -> Lesson:
        """The lesson has a chooser only if that beats the single best on cases that it was not fitted on."""
        lesson = self._fit(examples)
        if len(examples) < ENOUGH_CASES:
            return Lesson(lesson.single_best, None)
        validation = self._validate(examples)
        # Between near equals, the single best of each fold tends to be the one that is worse on the cases left out.
        bar = max(validation.single_best, fmean(example.scores[lesson.single_best] for example in examples))
        return Lesson(lesson.single_best, lesson.chooser if validation.chooser > bar + _NOTHING else None, validation)

    def _fit(self, examples: Sequence[Example]) -> Lesson:
        objectives = {name: np.array([example.objectives[name] for example in examples]) for name in self.seconds}
        ranked = sorted(objectives, key=lambda name: -objectives[name].mean())
        picked = self._complementary({name: objectives[name] for name in ranked})
        if len(picked) < 2 or len(examples) < _FEWEST_TO_FIT:
            return Lesson(ranked[0], None)
        others = [name for name in ranked[:_LEARNED_FROM] if name not in picked]
        chooser = fit_chooser(examples, picked, others)
        # One whose wins cannot be foreseen would be run on every case for nothing.
        used = {ranked[0], *(chooser.choose(example.prediction, example.outputs).strategy for example in examples)}
        return Lesson(ranked[0], chooser.among(used) if len(used) > 1 else None)

    def _complementary(self, objectives: Mapping[str, np.ndarray]) -> list[str]:
        """The first, and then whichever adds most with hindsight, while that is worth its time."""
        picked = [next(iter(objectives))]
        best = objectives[picked[0]]
        least = max(_NOTHING, _WORTH_A_PLACE * (np.max(list(objectives.values()), axis=0) - best).mean())
        while len(picked) < MOST_STRATEGIES:
            left = self.budget - sum(self.seconds[name] for name in picked)
            gains = {n: np.maximum(row - best, 0).mean() for n, row in objectives.items() if self.seconds[n] <= left}
            if max(gains.values(), default=0) < least:
                break
            picked.append(max(gains, key=gains.__getitem__))
            best = np.maximum(best, objectives[picked[-1]])
        return picked

    def _validate(self, examples: Sequence[Example]) -> Validation:
        single, chosen = [], []
        splits = folds(examples)
        for training, testing in splits:
            lesson = self._fit(training)
            single += [example.scores[lesson.single_best] for example in testing]
            chosen += [example.scores[lesson.pick(example)] for example in testing]
        low, high = bootstrap_interval(np.subtract(chosen, single).tolist())
        return Validation(
            single_best=round(fmean(single), 6),
            chooser=round(fmean(chosen), 6),
            hindsight=round(fmean(max(example.scores.values()) for example in examples), 6),
            interval=(round(low, 6), round(high, 6)),
            cases=len(examples),
            folds=len(splits),
            grouped=_has_groups(examples),
        )


def folds(examples: Sequence[Example]) -> list[tuple[list[Example], list[Example]]]:
    """Cases to learn from and to test on. Each case is tested once, and no group is on both sides."""
    grouped = _has_groups(examples)
    units = [example.group if grouped and example.group else index for index, example in enumerate(examples)]
    fold_of = {unit: number % _FOLDS for number, unit in enumerate(dict.fromkeys(units))}
    placed = [(fold_of[unit], example) for unit, example in zip(units, examples, strict=True)]
    return [
        ([example for at, example in placed if at != fold], [example for at, example in placed if at == fold])
        for fold in range(min(_FOLDS, len(fold_of)))
    ]


def _has_groups(examples: Sequence[Example]) -> bool:
    return len({example.group for example in examples} - {None}) > 1

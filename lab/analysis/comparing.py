"""Scoring the rows of a comparison on one case, and gathering the cases' results."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from statistics import fmean

from ..errors import SheetlabError
from ..kernels.threads import call_in_threads
from ..metrics.composite import MetricSettings, mean_score
from ..metrics.diagnosis import differences_from_official
from ..metrics.whole_sheets import WholeSheets
from ..morphology.features import checksum
from ..strategy.cache import StepCache
from ..strategy.chain import Strategy
from ..strategy.evaluate import Evaluation, Evaluator
from ..volumes.cases import Case
from ..volumes.masks import check_as_kaggle_reads_it
from .comparison import StrategyScores

_SUBMISSION = re.compile(r"submi|(?<![a-z])sub(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class ComparedCase:
    evaluations: dict[str, Evaluation]
    steps: dict[str, list[tuple[str, Evaluation]]]
    notes: list[str]
    checksums: dict[str | None, int]
    """Of the prediction, by an entrant's source, if a plan is among the strategies."""
    whole_sheets: dict[str, WholeSheets]


@dataclass(frozen=True)
class Entrant:
    """One row of a comparison."""

    choose: Callable[[StepCache], Strategy]
    source: str | None
    """The one among several sources that it runs on, or None for the case as it is."""


@dataclass(frozen=True)
class Comparing:
    """What a worker does to each case."""

    entrants: Mapping[str, Entrant]
    settings: MetricSettings
    steps: bool
    verify: bool
    checksums: bool
    whole_sheets: bool

    def score(self, case: Case) -> ComparedCase:
        evaluator, result = Evaluator(case, self.settings), ComparedCase({}, {}, [], {}, {})
        # Source by source, so that the label is prepared once and only one source is in memory.
        for source in dict.fromkeys(entrant.source for entrant in self.entrants.values()):
            part = case if source is None else case.from_source(source)
            evaluator.cache = StepCache(part.load_probabilities, case.id)
            if len(part.sources) == 1:
                call_in_threads(evaluator.cache.probabilities, lambda: evaluator.scorer, voxels=prod(case.shape))
            if self.checksums:
                result.checksums[source] = checksum(evaluator.cache.probabilities())
            if source is not None or len(case.sources) == 1:
                _check_submission(part, evaluator.cache)
            for name, entrant in self.entrants.items():
                if entrant.source == source:
                    self._evaluate(name, entrant.choose(evaluator.cache), evaluator, result)
        if (uncovered := case.load_uncovered()) is not None:
            result.notes.append(f"Case {case.id}: no patch covered {uncovered.sum():,} voxels; they are background.")
        return result

    def _evaluate(self, name: str, strategy: Strategy, evaluator: Evaluator, result: ComparedCase) -> None:
        if self.steps:
            titles = ["p > 0.5", *map(str, strategy.steps)]
            result.steps[name] = list(zip(titles, evaluator.evaluate_steps(strategy), strict=True))
        evaluation = result.evaluations[name] = evaluator.evaluate(strategy)
        if self.whole_sheets:
            result.whole_sheets[name] = evaluator.whole_sheets(evaluator.cache.run(strategy).mask)
        if self.verify:
            mask = evaluator.cache.run(strategy).mask
            if found := differences_from_official(evaluator.scorer.label, mask, evaluation.score):
                raise SheetlabError(f"{name} differs from the official package: {'; '.join(found)}")


def _check_submission(case: Case, cache: StepCache) -> None:
    """A zip that is named as a submission never gets a score that Kaggle would not give it."""
    ((_, location),) = case.sources
    if location.entry and _SUBMISSION.search(location.path.stem):
        check_as_kaggle_reads_it(location, cache.probabilities() > 0.5)


def gather(name: str, results: Mapping[str, ComparedCase]) -> StrategyScores:
    """One strategy's results, from those of every case."""
    evaluations = {case: result.evaluations[name] for case, result in results.items()}
    steps = []
    for step in zip(*(result.steps.get(name, []) for result in results.values()), strict=True):
        titles, after = zip(*step, strict=True)
        steps.append((titles[0], Evaluation(mean_score(e.score for e in after), fmean(e.seconds for e in after))))
    scores = {case: evaluation.score for case, evaluation in evaluations.items()}
    sheets = {case: result.whole_sheets[name] for case, result in results.items() if result.whole_sheets}
    seconds = fmean(evaluation.seconds for evaluation in evaluations.values())
    return StrategyScores(scores, seconds, tuple(steps), sheets)

"""Scoring many strategies on one case."""

from dataclasses import dataclass
from functools import cached_property

from ..kernels.bits import BitMask
from ..metrics.composite import MetricSettings, Score
from ..metrics.scorer import Scorer
from ..metrics.whole_sheets import SheetCounter, WholeSheets
from ..volumes.cases import Case
from .cache import StepCache
from .chain import Strategy


@dataclass(frozen=True)
class Evaluation:
    score: Score
    seconds: float
    """What the steps took, without reading or scoring."""


class Evaluator:
    """Reads its case and prepares the label once, and shares the steps that strategies have in common."""

    def __init__(self, case: Case, settings: MetricSettings) -> None:
        self.case, self.settings = case, settings
        self.cache = StepCache(case.load_probabilities, case.id)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.case.load_label(self.settings.ignore_label), **self.settings.model_dump())

    @cached_property
    def _sheet_counter(self) -> SheetCounter:
        return SheetCounter(self.scorer.label.surface)

    def whole_sheets(self, mask: BitMask) -> WholeSheets:
        return self._sheet_counter(mask)

    def evaluate(self, strategy: Strategy) -> Evaluation:
        outcome = self.cache.run(strategy)
        return Evaluation(self.scorer(outcome.mask), outcome.seconds)

    def evaluate_steps(self, strategy: Strategy) -> list[Evaluation]:
        """Before the first step and after each, with that step's own time. Until there is a mask, p > 0.5 stands in."""
        evaluations = []
        for length in range(len(strategy.steps) + 1):
            outcome = self.cache.run_steps(strategy.steps[:length], strategy.fusion)
            mask = outcome.state.mask or BitMask.above(outcome.state.probabilities, 0.5)
            evaluations.append(Evaluation(self.scorer(mask), outcome.step_seconds[-1] if length else 0.0))
        return evaluations

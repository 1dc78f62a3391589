"""`sheetlab score`: several strategies side by side, on every labelled case."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from math import isnan, prod
from pathlib import Path
from statistics import fmean
from typing import Any

from ..errors import InputError, SheetlabError
from ..io.files import PathLike, refuse_overwriting
from ..io.tables import write_table
from ..metrics.composite import MetricSettings, Score, feature_f1, mean_score
from ..metrics.diagnosis import better_axis_order, limiting_factor
from ..metrics.official import differences_from_official, require_official
from ..morphology.features import checksum
from ..plans.plan import Plan, Recipe, load_strategy
from ..strategy.chain import Strategy
from ..strategy.evaluate import Evaluation, Evaluator
from ..volumes.cases import Case, find_cases
from ..volumes.listing import Sources
from ..workers.pool import CasesFailed, map_cases

_OFFICIAL_MEMORY = 4  # the official scorer needs about this many times a worker's usual memory
_CSV_COLUMNS = (
    "case leaderboard toposcore topoF1_0 topoF1_1 topoF1_2 surface_dice voi_score voi_total voi_split voi_merge"
)

Given = PathLike | Recipe


@dataclass(frozen=True)
class StrategyScores:
    """One strategy's results. Everything else derives from `cases`."""

    cases: dict[str, Score]
    seconds: float
    """The mean time that the strategy took on a case."""
    steps: tuple[tuple[str, Evaluation], ...] = ()
    """If asked for: the means before the first step (p > 0.5) and after each, with that step's own time."""

    @property
    def mean(self) -> Score:
        return mean_score(self.cases.values())


@dataclass(frozen=True)
class Comparison:
    """Results by strategy, under the names that they were given by."""

    strategies: dict[str, StrategyScores]
    settings: MetricSettings
    notes: tuple[str, ...] = ()
    """What a reader of these figures should know."""

    def __getitem__(self, name: str) -> StrategyScores:
        return self.strategies[name]

    @property
    def best(self) -> str:
        return max(self.strategies, key=lambda name: self[name].mean.score)

    @property
    def limiting_factor(self) -> str:
        """One line on what limits the best strategy's score."""
        return limiting_factor(self[self.best].mean, self.settings)

    def to_data(self) -> dict[str, Any]:
        data: dict[str, Any] = {}
        for name, result in self.strategies.items():
            data[name] = {"mean": result.mean.to_data(), "cases": {i: s.to_data() for i, s in result.cases.items()}}
            if result.steps:
                data[name]["steps"] = [{"step": s, "seconds": e.seconds, **e.score.to_data()} for s, e in result.steps]
        return data

    def write_csv(self, path: PathLike) -> None:
        """A row for each case in the official tool's columns, and a `strategy` column if there are several."""
        several = len(self.strategies) > 1
        rows = [
            [case, *self._official_row(score), *[name] * several]
            for name, result in self.strategies.items()
            for case, score in result.cases.items()
        ]
        write_table(path, [*_CSV_COLUMNS.split(), *["strategy"] * several], rows)

    def _official_row(self, score: Score) -> list[float | None]:
        counts = dict(zip(self.settings.dims, score.counts, strict=True))
        by_dimension = [None if isnan(f1) else f1 for f1 in (feature_f1(counts.get(k, (0, 0, 0))) for k in range(3))]
        voi = [score.voi_score, score.voi_split + score.voi_merge, score.voi_split, score.voi_merge]
        return [score.score, score.topo_score, *by_dimension, score.surface_dice, *voi]


@dataclass(frozen=True)
class _CaseResult:
    evaluations: dict[str, Evaluation]
    steps: dict[str, list[Evaluation]]
    notes: list[str]
    checksum: int
    """Of the prediction, if a plan is among the strategies."""


def score_cases(
    predictions: Sources,
    labels: PathLike,
    strategies: Given | Iterable[Given] = "raw",
    *,
    steps: bool = False,
    verify: bool = False,
    csv: PathLike | None = None,
    cases: PathLike | Iterable[str] | None = None,
    encoding: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **settings: Any,
) -> Comparison:
    """Score each strategy (a name, a file or a plan) on each case. Further keywords are `MetricSettings`.

    If cases fail, the others are finished first, and the `CasesFailed` error holds their scores in `results`.
    """
    metric = MetricSettings.of(**settings)
    given = list(strategies) if isinstance(strategies, Iterable) and not isinstance(strategies, str) else [strategies]
    recipes = _load(given)
    if steps and not all(isinstance(recipe, Strategy) for recipe in recipes.values()):
        raise InputError("--steps needs one chain for all cases, which a plan is not; name one of its strategies")
    if verify:
        require_official()
    found = find_cases(predictions, labels, only=cases, encoding=encoding)
    if csv is not None:
        files = [Path(item) for item in [*given, cases] if isinstance(item, str | Path)]
        refuse_overwriting(Path(csv), [*files, *(path for case in found for path in case.paths)])
    try:
        results = map_cases(
            partial(_score_case, recipes, metric, steps, verify),
            {case.id: case for case in found},
            workers=workers,
            scheduler=scheduler,
            voxels=max(prod(case.shape) for case in found) * (_OFFICIAL_MEMORY if verify else 1),
            description="Scoring",
        )
    except CasesFailed as failure:
        failure.results = {
            case: {name: evaluation.score for name, evaluation in result.evaluations.items()}
            for case, result in failure.results.items()
        }
        raise
    notes = [note for result in results.values() for note in result.notes]
    checksums = {case: result.checksum for case, result in results.items()}
    notes += [note for plan in recipes.values() if isinstance(plan, Plan) for note in plan.caveats(checksums)]
    if found.unused_labels:
        notes.append(f"Labels without a prediction, skipped: {found.unused_labels}.")
    if verify:
        notes.append("The official package gives the same scores.")
    comparison = Comparison(
        {name: _gather(name, recipe, results) for name, recipe in recipes.items()}, metric, tuple(notes)
    )
    if csv is not None:
        comparison.write_csv(csv)
    return comparison


def _load(given: list[Given]) -> dict[str, Recipe]:
    recipes: dict[str, Recipe] = {}
    for item in given:
        recipe = load_strategy(item)
        name = recipe.name if recipe is item else str(item)
        if recipes.setdefault(name, recipe) != recipe:
            raise InputError(f"two different strategies are both named {name!r}; rename one")
    if not recipes:
        raise InputError("name at least one strategy")
    return recipes


def _score_case(
    recipes: Mapping[str, Recipe], settings: MetricSettings, steps: bool, verify: bool, case: Case
) -> _CaseResult:
    evaluator = Evaluator(case, settings)
    label = evaluator.scorer.label
    planned = any(isinstance(recipe, Plan) for recipe in recipes.values())
    result = _CaseResult({}, {}, [], checksum(evaluator.cache.probabilities()) if planned else 0)
    chosen = {}
    for name, recipe in recipes.items():
        strategy = chosen[name] = recipe.choose(evaluator.cache)
        if steps:
            result.steps[name] = evaluator.evaluate_steps(strategy)
        evaluation = result.evaluations[name] = evaluator.evaluate(strategy)
        if verify and (found := differences_from_official(label, evaluator.cache.run(strategy).mask, evaluation.score)):
            raise SheetlabError(f"{name} differs from the official package: {'; '.join(found)}")

    if (uncovered := case.load_uncovered()) is not None:
        result.notes.append(f"Case {case.id}: {uncovered.sum():,} voxels that no patch covered count as ignore.")
    surface_dice, best = max((evaluation.score.surface_dice, name) for name, evaluation in result.evaluations.items())
    if swap := better_axis_order(label, evaluator.cache.run(chosen[best]).mask, surface_dice):
        result.notes.append(
            f"Case {case.id}: the axes look swapped. SurfaceDice is {surface_dice:.2f}, but {swap[1]:.2f} after "
            f"transpose{swap[0]}; save predictions in (z, y, x) order, as the labels are."
        )
    return result


def _gather(name: str, recipe: Recipe, results: Mapping[str, _CaseResult]) -> StrategyScores:
    evaluations = {case: result.evaluations[name] for case, result in results.items()}
    titles = ["p > 0.5", *map(str, recipe.steps)] if isinstance(recipe, Strategy) else []
    by_step = zip(*(result.steps.get(name, []) for result in results.values()), strict=True)
    steps = tuple(
        (title, Evaluation(mean_score(e.score for e in step), fmean(e.seconds for e in step)))
        for title, step in zip(titles, by_step, strict=False)
    )
    return StrategyScores(
        {case: e.score for case, e in evaluations.items()}, fmean(e.seconds for e in evaluations.values()), steps
    )

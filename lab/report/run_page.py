"""The report of a sweep."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.importance import PedAnovaImportanceEvaluator

from ..metrics.composite import FEATURES, MetricSettings
from ..registry.parameters import Value
from ..search.run import Reranking, Run
from ..search.samplers import as_optuna_trial, quiet_optuna
from ..search.trials import RunCase, Trial
from ..search.verdicts import by_group
from . import charts
from .page import write_page
from .slices import COLOURS, REACH, WorstCases, picture_worst_cases

ENOUGH_TRIALS = 12
"""Of one chain, to tell which of its parameters mattered."""

_FEWEST_GOOD_TRIALS = 4
_TOP = 10
_MOST_CHAINS = 20
_MOST_COLUMNS = 14
_LEAST_SCALE = 0.02


def write_run_page(
    run: Run, path: Path, *, trust: bool, workers: int | None, scheduler: str | None = None
) -> tuple[str, ...]:
    """Write the page, and say what it leaves out."""
    leader = run.winner if run.finished else next(iter(run.ranking), None)
    worst = WorstCases()
    if leader:
        worst = picture_worst_cases(run, leader, trust=trust, workers=workers, scheduler=scheduler)
    estimates = {trial.number: trial.value for trial in run.trials if trial.value is not None}
    content = _content(run, leader, estimates, run.best_path if run.finished else None)
    write_page("run.html", path, worst=worst, reranking=None, **content)
    return worst.left_out


def write_reranking_page(reranking: Reranking, strategy: Path, path: Path) -> None:
    """From the stored terms alone. Pruned trials' estimates hold only for the old weights, so they play no part."""
    content = _content(reranking.run, reranking.ranking[0], {}, strategy)
    write_page("run.html", path, worst=WorstCases(), reranking=reranking, **content)


def _content(run: Run, leader: Trial | None, estimates: dict[int, float], strategy: Path | None) -> dict[str, Any]:
    drawn = [trial for trial in run.trials if not trial.baseline]
    objectives = {trial.number: estimates[trial.number] for trial in drawn if trial.number in estimates}
    objectives |= {trial.number: trial.objective or 0 for trial in drawn if trial.state == "complete"}
    tuned = tuned_form(run, leader)
    kaggle = MetricSettings()
    return {
        "run": run,
        "name": run.path.resolve().name,
        "leader": leader,
        "apply": strategy and _apply_command(run, strategy),
        "drawn": drawn,
        "states": Counter(trial.state for trial in drawn),
        "several_chains": len({trial.chain for trial in drawn}) > 1,
        "own_settings": {key: value for key, value in run.settings if value != getattr(kaggle, key)},
        "ranks": listed_ranks(run),
        "tuned": tuned,
        "importances": importances_of(run, tuned, objectives),
        "groups": by_group(run) if run.finished else [],
        "enough_trials": ENOUGH_TRIALS,
        "progress": charts.progress(run, objectives) if objectives else None,
        "score_against_time": charts.score_against_time(run.ranking) if len(run.ranking) > 1 else None,
        "case_map": leader and case_map(run, leader),
        "features": FEATURES,
        "colours": COLOURS,
        "reach": REACH,
    }


def _apply_command(run: Run, strategy: Path) -> str:
    """With absolute paths, since a page is read far from the folder that its sweep ran in."""
    predictions = run.config["predictions"]
    return run.apply_command(predictions if isinstance(predictions, str) else "PREDICTIONS", strategy.resolve())


def listed_ranks(run: Run) -> list[tuple[int | None, Trial]]:
    """The top of the ranking, the winner, each baseline and the best of each chain, with their ranks.

    A winner that was simplified stands above them without one.
    """
    ranks = list(enumerate(run.ranking, 1))
    chains: dict[str, int] = {}
    for rank, trial in ranks:
        if not trial.baseline:
            chains.setdefault(trial.chain, rank)
    firsts = list(chains.values())[:_MOST_CHAINS]
    if run.finished:
        firsts += [rank for rank, trial in ranks if trial.key == run.winner.key]
    listed = [(rank, trial) for rank, trial in ranks if rank <= _TOP or trial.baseline or rank in firsts]
    return [(None, run.winner), *listed] if run.finished and run.winner.simplified else [*listed]


@dataclass(frozen=True)
class CaseMap:
    """Scores of a few strategies, the leader first, on the cases that all of them ran on."""

    strategies: tuple[Trial, ...]
    rows: tuple[tuple[RunCase, list[float]], ...]
    """The leader's worst case first."""
    means: list[float]
    hindsight: float
    """The mean of each case's best."""
    scale: float
    """The gap to the leader at which a cell's colour is at its deepest."""


def case_map(run: Run, leader: Trial) -> CaseMap:
    listed = run.shortlist if run.finished else [leader, *run.ranking[1 : _TOP - len(run.baselines)], *run.baselines]
    baselines = {trial.key: trial for trial in run.baselines}
    # A trial that repeats a baseline goes by the baseline's name.
    unique = {one.key: baselines.get(one.key, one) for one in listed if one.search and one.key != leader.key}
    # Where there are too many, trials give way to baselines.
    kept = sorted(unique.values(), key=lambda candidate: candidate.key not in baselines)[: _MOST_COLUMNS - 1]
    strategies = (leader, *sorted(kept, key=attrgetter("objective"), reverse=True))
    columns = [run.scores(strategy) for strategy in strategies]
    cases = [case for case in run.cases if all(case.id in column for column in columns)]
    rows = sorted(((case, [column[case.id].score for column in columns]) for case in cases), key=lambda row: row[1][0])
    scores = np.array([values for _, values in rows])
    scale = max(_LEAST_SCALE, float(np.quantile(np.abs(scores - scores[:, :1]), 0.75)))
    return CaseMap(strategies, tuple(rows), scores.mean(axis=0).tolist(), fmean(scores.max(axis=1)), scale)


@dataclass(frozen=True)
class Importance:
    parameter: str
    share: float
    searched: str
    best: Value | None
    """In the winner; None if that does not use the parameter."""
    at_edge: bool


def tuned_form(run: Run, leader: Trial | None) -> Trial | None:
    """The leader as a trial of a chain. For a baseline that no chain starts from, the best trial stands in."""
    if leader is None or not leader.baseline:
        return leader
    drawn = [trial for trial in run.trials if not trial.baseline and trial.objective is not None]
    key = run.trials[leader.number].key
    return max(drawn, key=lambda trial: (trial.key == key, trial.objective), default=None)


def importances_of(run: Run, best: Trial | None, objectives: Mapping[int, float]) -> list[Importance]:
    """Of the parameters of the chain that `best` is from, if that has enough trials.

    `objectives`, by trial number, include pruned trials' estimates: without them only good values would be seen.
    """
    if best is None:
        return []
    trials = [t for t in run.trials if not t.baseline and t.chain == best.chain and t.number in objectives]
    if len(trials) < ENOUGH_TRIALS or len({objectives[trial.number] for trial in trials}) == 1:
        return []
    return [
        _describe(name.removeprefix(f"{best.chain}."), share, run.distributions[name], best.parameters.get(name))
        for name, share in _shares(trials, objectives, run.distributions).items()
    ]


def _shares(
    trials: Sequence[Trial], objectives: Mapping[int, float], distributions: Mapping[str, BaseDistribution]
) -> dict[str, float]:
    with quiet_optuna():
        study = optuna.create_study(direction="maximize")
    study.add_trials(as_optuna_trial(trial.parameters, distributions, objectives[trial.number]) for trial in trials)
    evaluator = PedAnovaImportanceEvaluator(target_quantile=max(0.1, _FEWEST_GOOD_TRIALS / len(trials)))
    with warnings.catch_warnings(action="ignore"):  # about optional steps that few trials took
        return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _describe(name: str, share: float, range_: BaseDistribution, best: Value | None) -> Importance:
    if isinstance(range_, CategoricalDistribution):
        return Importance(name, share, ", ".join(map(str, range_.choices)), best, at_edge=False)
    assert isinstance(range_, FloatDistribution | IntDistribution)
    at_edge = isinstance(best, int | float) and not range_.low < best < range_.high
    return Importance(name, share, f"{range_.low:g} to {range_.high:g}", best, at_edge)

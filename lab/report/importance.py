"""Which parameters mattered to the search."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.importance import PedAnovaImportanceEvaluator

from ..registry.parameters import Value
from ..search.knobs import nearest
from ..search.records import Trial
from ..search.run import Run

ENOUGH_TRIALS = 12
_FEWEST_GOOD_TRIALS = 4


@dataclass(frozen=True)
class Importance:
    parameter: str
    share: float
    searched: str
    best: Value | None
    """In the chain's best trial; None if that trial does not use the parameter."""
    at_edge: bool


@dataclass(frozen=True)
class Importances:
    chain: str
    trials: int
    rows: tuple[Importance, ...]


def importances_of(run: Run, objectives: Mapping[int, float]) -> Importances | None:
    """Within the best chain that has enough trials, for those of different chains are not comparable.

    `objectives`, by trial number, include pruned trials' estimates: without them only good values would be seen.
    """
    by_chain: dict[str, list[Trial]] = {}
    drawn = [trial for trial in run.trials if not trial.baseline and trial.number in objectives]
    for trial in sorted(drawn, key=lambda trial: (trial.objective is None, -objectives[trial.number])):
        by_chain.setdefault(trial.chain, []).append(trial)
    for chain, trials in by_chain.items():
        if len(trials) >= ENOUGH_TRIALS and len({objectives[trial.number] for trial in trials}) > 1:
            rows = tuple(
                _describe(
                    name.removeprefix(f"{chain}."), share, run.distributions[name], trials[0].parameters.get(name)
                )
                for name, share in _shares(trials, objectives, run.distributions).items()
            )
            return Importances(chain, len(trials), rows) if rows else None
    return None


def _shares(
    trials: Sequence[Trial], objectives: Mapping[int, float], distributions: Mapping[str, BaseDistribution]
) -> dict[str, float]:
    storage = optuna.storages.InMemoryStorage()
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        study = optuna.create_study(storage=storage, direction="maximize")
    finally:
        optuna.logging.set_verbosity(verbosity)
    for trial in trials:
        ranges = {name: distributions[name] for name in trial.parameters if name in distributions}
        values = {name: nearest(range_, trial.parameters[name]) for name, range_ in ranges.items()}
        study.add_trial(optuna.create_trial(value=objectives[trial.number], params=values, distributions=ranges))
    evaluator = PedAnovaImportanceEvaluator(target_quantile=max(0.1, _FEWEST_GOOD_TRIALS / len(trials)))
    with warnings.catch_warnings(action="ignore"):  # about optional steps that few trials took
        return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _describe(name: str, share: float, range_: BaseDistribution, best: Value | None) -> Importance:
    if isinstance(range_, CategoricalDistribution):
        return Importance(name, share, ", ".join(map(str, range_.choices)), best, at_edge=False)
    assert isinstance(range_, FloatDistribution | IntDistribution)
    at_edge = isinstance(best, int | float) and not range_.low < best < range_.high
    return Importance(name, share, f"{range_.low:g} to {range_.high:g}", best, at_edge)

"""Learning a plan: picking a few strategies, fitting a chooser between them, and testing it against the single best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from ..metrics.bootstrap import ENOUGH_CASES, bootstrap_interval
from ..morphology.features import Features
from ..search.run import Run
from ..search.trials import Trial
from .chooser import OUTPUT_SIGNALS, PREDICTION_SIGNALS, Chooser, OutputWeight, PredictionWeights, Signal
from .plan import Plan, Validation

Array = NDArray[np.float64]

MOST_STRATEGIES = 4

_PENALTY = 3.0  # of the ridge regression, on signals of unit spread
_LARGEST_GAIN = 0.1  # or the fit would go to how badly a strategy loses, where the choice is plain anyway
_DIGITS = 5
_FOLDS = 20
_FEWEST_TO_FIT = 3
_NOTHING = 1e-4
_WORTH_A_PLACE = 0.03  # of what all the candidates together gain with hindsight


@dataclass(frozen=True)
class Example:
    """One labelled case. The mappings are by strategy."""

    prediction: Features
    outputs: Mapping[str, Features]
    objectives: Mapping[str, float]
    """What to learn from."""
    scores: Mapping[str, float]
    """What to report."""
    group: str | None = None


def fit_chooser(examples: Sequence[Example], strategies: Sequence[str]) -> Chooser:
    """A ridge regression of how far each strategy scores above the first.

    The signals of an output have the same weights for every strategy. Each has its own for those of the prediction.
    """
    scores = np.array([[example.objectives[name] for name in strategies] for example in examples])
    outputs = np.array([[_read(OUTPUT_SIGNALS, example.outputs[name]) for name in strategies] for example in examples])
    predictions = np.array([_read(PREDICTION_SIGNALS, example.prediction) for example in examples])
    gains = np.clip(scores[:, 1:] - scores[:, :1], -_LARGEST_GAIN, _LARGEST_GAIN)
    differences = outputs[:, 1:] - outputs[:, :1]
    usual = predictions.mean(axis=0)

    # Each strategy's means are taken out, so that its offset bears no penalty.
    shared = (differences - differences.mean(axis=0)).reshape(gains.size, -1)
    design = np.hstack([shared, np.kron(predictions - usual, np.eye(gains.shape[1]))])
    spreads = np.r_[_spread(OUTPUT_SIGNALS, shared), _spread(PREDICTION_SIGNALS, predictions).repeat(gains.shape[1])]
    fitted = np.linalg.solve(design.T @ design + _PENALTY * np.diag(spreads**2), design.T @ gains.ravel())
    weights, slopes = fitted[: len(OUTPUT_SIGNALS)], fitted[len(OUTPUT_SIGNALS) :].reshape(len(usual), -1)

    def by_strategy(values: Array) -> dict[str, float]:
        return dict(zip(strategies, [0.0, *_rounded(values)], strict=True))

    limits = np.abs(differences).max(axis=(0, 1))
    ranges = np.column_stack([predictions.min(axis=0), usual, predictions.max(axis=0)])
    return Chooser(
        offsets=by_strategy((gains - differences @ weights).mean(axis=0)),
        output={
            name: OutputWeight(weight=weight, limit=limit)
            for name, weight, limit in zip(OUTPUT_SIGNALS, _rounded(weights), _rounded(limits), strict=True)
        },
        prediction={
            name: PredictionWeights(low=low, usual=middle, high=high, weights=by_strategy(row))
            for name, (low, middle, high), row in zip(PREDICTION_SIGNALS, map(_rounded, ranges), slopes, strict=True)
        },
    )


def _read(signals: Mapping[str, Signal], features: Features) -> list[float]:
    return [signal.read(features) for signal in signals.values()]


def _spread(signals: Mapping[str, Signal], rows: Array) -> Array:
    return np.asarray(np.maximum(rows.std(axis=0), [signal.least_spread for signal in signals.values()]))


def _rounded(values: Array) -> list[float]:
    return [round(value, _DIGITS) + 0.0 for value in values.tolist()]  # the sum turns -0.0 into 0.0


def train(
    examples: Sequence[Example], seconds: Mapping[str, float], budget: float = inf, single_best: str | None = None
) -> Plan:
    """Learn a plan that names its strategies, but does not hold them yet.

    It has a chooser only if that beats the single best by more than noise, on cases that it was not fitted on.

    Parameters
    ----------
    seconds
        The candidates, and what each takes on a case. Of equally good ones, the earlier wins.
    budget
        The seconds that the picked strategies may take together, since a chooser runs them all.
    single_best
        By default, the candidate with the best mean.
    """
    plan = _fit(examples, seconds, budget, single_best)
    if len(examples) < ENOUGH_CASES:
        return replace(plan, chooser=None)
    single, chosen = [], []
    splits = folds(examples)
    for training, testing in splits:
        fold = _fit(training, seconds, budget, single_best)
        single += [example.scores[fold.single_best] for example in testing]
        chosen += [example.scores[pick(fold, example)] for example in testing]
    low, high = bootstrap_interval(np.subtract(chosen, single).tolist())
    validation = Validation(
        single_best=round(fmean(single), 6),
        chooser=round(fmean(chosen), 6),
        hindsight=round(fmean(max(example.scores.values()) for example in examples), 6),
        interval=(round(low, 6), round(high, 6)),
        cases=len(examples),
        folds=len(splits),
        grouped=_has_groups(examples),
    )
    # Between near equals, the single best of each fold tends to be the one that is worse on the cases left out.
    bar = max(validation.single_best, fmean(example.scores[plan.single_best] for example in examples))
    pays = low > 0 and validation.chooser > bar + _NOTHING
    return replace(plan, chooser=plan.chooser if pays else None, validation=validation)


def pick(plan: Plan, example: Example) -> str:
    """The name of the strategy that the plan would give this case."""
    return plan.chooser.choose(example.prediction, example.outputs).strategy if plan.chooser else plan.single_best


def _fit(examples: Sequence[Example], seconds: Mapping[str, float], budget: float, single_best: str | None) -> Plan:
    """Pick the single best, and then whichever adds most with hindsight, while that is worth its time."""
    objectives = {name: np.array([example.objectives[name] for example in examples]) for name in seconds}
    picked = [single_best or max(objectives, key=lambda name: objectives[name].mean())]
    best = objectives[picked[0]]
    least = max(_NOTHING, _WORTH_A_PLACE * (np.max(list(objectives.values()), axis=0) - best).mean())
    while len(picked) < MOST_STRATEGIES and len(examples) >= _FEWEST_TO_FIT:
        left = budget - sum(seconds[name] for name in picked)
        gains = {name: np.maximum(row - best, 0).mean() for name, row in objectives.items() if seconds[name] <= left}
        if max(gains.values(), default=0) < least:
            break
        picked.append(max(gains, key=gains.__getitem__))
        best = np.maximum(best, objectives[picked[-1]])
    return Plan("plan", {}, picked[0], fit_chooser(examples, picked) if len(picked) > 1 else None)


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


def examples_of(run: Run) -> list[Example]:
    """The run's shortlist on each of its cases, held out or not."""
    candidates = _by_name(run)
    results = {name: run.results(candidate) for name, candidate in candidates.items()}
    outputs = {name: run.features(candidate) for name, candidate in candidates.items()}
    predictions = run.features()
    return [
        Example(
            prediction=predictions[case.id],
            outputs={name: outputs[name][case.id] for name in candidates},
            objectives={name: float(results[name][case.id].objective or 0) for name in candidates},
            scores={name: score.score for name in candidates if (score := results[name][case.id].score)},
            group=case.group,
        )
        for case in run.cases
    ]


def learn_plan(run: Run) -> Plan:
    """A plan without entries. Its single best is the run's winner."""
    candidates = _by_name(run)
    seconds = {name: float(candidate.seconds or 0) for name, candidate in candidates.items()}
    plan = train(examples_of(run), seconds, run.config["max_seconds"] or inf, single_best=next(iter(candidates)))
    names = plan.chooser.offsets if plan.chooser else [plan.single_best]
    return replace(
        plan,
        strategies={name: run.strategy(candidates[name]) for name in names},
        verdict=verdict(plan, f"the run's {len(run.cases)} cases"),
        learned_from={case: int(features["checksum"]) for case, features in run.features().items()},
    )


def verdict(plan: Plan, cases: str) -> str:
    """Whether choosing by case is worth it, in a sentence."""
    best, tested = f"the single best strategy, {plan.single_best}", plan.validation
    if tested is None:
        return f"Every case gets {best}: testing a choice takes at least {ENOUGH_CASES} cases."
    if plan.chooser is None:
        return f"Choosing by case did not beat {best}, by more than noise on {cases}, so every case gets that one."
    low, high = tested.interval
    interval = f"95% interval {low:+.4f} to {high:+.4f}"
    gain = tested.chooser - tested.single_best
    return f"Choosing by case gains {gain:.4f} over {best}, cross-validated on {cases} ({interval})."


def _by_name(run: Run) -> dict[str, Trial]:
    """A baseline from a file goes by the file's stem, which another candidate may have too."""
    candidates: dict[str, Trial] = {}
    for candidate in run.shortlist:
        name = Path(candidate.name).stem if candidate.name.lower().endswith((".yaml", ".yml")) else candidate.name
        candidates[f"{name} ({candidate.key})" if name in candidates else name] = candidate
    return candidates

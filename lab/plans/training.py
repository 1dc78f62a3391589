"""Learning a plan: picking a few strategies, fitting a chooser between them, and testing it against the single best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from ..metrics.bootstrap import ENOUGH_CASES, bootstrap_interval
from ..search.run import Run
from ..search.trials import Trial
from .chooser import OUTPUT_SIGNALS, PREDICTION_SIGNALS, Chooser, Features, OutputWeight, PredictionWeights, Signal
from .plan import Plan, Validation

Array = NDArray[np.float64]

MOST_STRATEGIES = 4

_PENALTY = 1.0  # of the ridge regression, on signals of unit spread
_DIGITS = 5
_LEARNED_FROM = 8  # strategies; far worse ones would teach only what is plain anyway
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


def fit_chooser(examples: Sequence[Example], strategies: Sequence[str], others: Sequence[str] = ()) -> Chooser:
    """A chooser between `strategies`. The `others` only help to tell what the signals of an output are worth.

    How hard a case is and how good a strategy is on average are both taken out, and ridge regression explains the rest.
    """
    names = [*strategies, *others]
    scores = np.array([[example.objectives[name] for name in names] for example in examples])
    outputs = np.array([[_read(OUTPUT_SIGNALS, example.outputs[name]) for name in names] for example in examples])
    predictions = np.array([_read(PREDICTION_SIGNALS, example.prediction) for example in examples])

    shared = _interactions(outputs).reshape(scores.size, -1)
    output_spread, prediction_spread = _spread(OUTPUT_SIGNALS, shared), _spread(PREDICTION_SIGNALS, predictions)
    usual = predictions.mean(axis=0)
    own = np.kron((predictions - usual) / prediction_spread, np.eye(len(names)) - 1 / len(names))
    design = np.hstack([shared / output_spread, own])
    gram = design.T @ design + _PENALTY * np.eye(design.shape[1])
    fitted = np.linalg.solve(gram, design.T @ _interactions(scores).ravel())
    weights = fitted[: len(OUTPUT_SIGNALS)] / output_spread
    slopes = fitted[len(OUTPUT_SIGNALS) :].reshape(len(usual), -1) / prediction_spread[:, None]

    differences = outputs - outputs[:, :1]
    offsets = (scores - scores[:, :1] - differences @ weights).mean(axis=0)
    limits = np.abs(differences).max(axis=(0, 1))
    ranges = np.column_stack([predictions.min(axis=0), usual, predictions.max(axis=0)])
    return Chooser(
        offsets=dict(zip(strategies, _rounded(offsets), strict=False)),
        output={
            name: OutputWeight(weight=weight, limit=limit)
            for name, weight, limit in zip(OUTPUT_SIGNALS, _rounded(weights), _rounded(limits), strict=True)
            if weight
        },
        prediction={
            name: PredictionWeights(
                low=low, usual=middle, high=high, weights=dict(zip(strategies, _rounded(row - row[0]), strict=False))
            )
            for name, (low, middle, high), row in zip(PREDICTION_SIGNALS, map(_rounded, ranges), slopes, strict=True)
        },
    )


def _read(signals: Mapping[str, Signal], features: Features) -> list[float]:
    return [signal.read(features) for signal in signals.values()]


def _interactions(values: Array) -> Array:
    """Less the mean of each case, and of each strategy."""
    within = values - values.mean(axis=1, keepdims=True)
    return np.asarray(within - within.mean(axis=0))


def _spread(signals: Mapping[str, Signal], rows: Array) -> Array:
    return np.asarray(np.maximum(rows.std(axis=0), [signal.least_spread for signal in signals.values()]))


def _rounded(values: Array) -> list[float]:
    return [round(value, _DIGITS) + 0.0 for value in values.tolist()]


@dataclass(frozen=True)
class Portfolio:
    """The strategies that were picked, by name, and how to choose between them."""

    single_best: str
    chooser: Chooser | None
    validation: Validation | None = None

    @property
    def strategies(self) -> list[str]:
        return list(self.chooser.offsets) if self.chooser else [self.single_best]

    def pick(self, example: Example) -> str:
        return self.chooser.choose(example.prediction, example.outputs).strategy if self.chooser else self.single_best


@dataclass(frozen=True)
class Trainer:
    """Learns a portfolio from examples."""

    seconds: Mapping[str, float]
    """The candidates, and what each takes on a case. Of equally good ones, the earlier wins."""
    budget: float = inf
    """The seconds that the picked strategies may take together, since a chooser runs them all."""

    def learn(self, examples: Sequence[Example]) -> Portfolio:
        """The portfolio has a chooser only if that beats the single best on cases that it was not fitted on."""
        portfolio = self._fit(examples)
        if len(examples) < ENOUGH_CASES:
            return Portfolio(portfolio.single_best, None)
        validation = self._validate(examples)
        # Between near equals, the single best of each fold tends to be the one that is worse on the cases left out.
        bar = max(validation.single_best, fmean(example.scores[portfolio.single_best] for example in examples))
        return Portfolio(
            portfolio.single_best, portfolio.chooser if validation.chooser > bar + _NOTHING else None, validation
        )

    def _fit(self, examples: Sequence[Example]) -> Portfolio:
        objectives = {name: np.array([example.objectives[name] for example in examples]) for name in self.seconds}
        ranked = sorted(objectives, key=lambda name: -objectives[name].mean())
        picked = self._complementary({name: objectives[name] for name in ranked})
        if len(picked) < 2 or len(examples) < _FEWEST_TO_FIT:
            return Portfolio(ranked[0], None)
        others = [name for name in ranked[:_LEARNED_FROM] if name not in picked]
        chooser = fit_chooser(examples, picked, others)
        # One whose wins cannot be foreseen would be run on every case for nothing.
        used = {ranked[0], *(chooser.choose(example.prediction, example.outputs).strategy for example in examples)}
        return Portfolio(ranked[0], chooser.among(used) if len(used) > 1 else None)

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
            portfolio = self._fit(training)
            single += [example.scores[portfolio.single_best] for example in testing]
            chosen += [example.scores[portfolio.pick(example)] for example in testing]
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


def examples_of(run: Run) -> tuple[Trainer, list[Example]]:
    """A trainer over the run's shortlist, and an example for each of its cases, held out or not."""
    candidates = _by_name(run)
    results = {name: run.results(candidate) for name, candidate in candidates.items()}
    outputs = {name: run.features(candidate) for name, candidate in candidates.items()}
    predictions = run.features()
    examples = [
        Example(
            prediction=predictions[case.id],
            outputs={name: outputs[name][case.id] for name in candidates},
            objectives={name: float(results[name][case.id].objective or 0) for name in candidates},
            scores={name: score.score for name in candidates if (score := results[name][case.id].score)},
            group=case.group,
        )
        for case in run.cases
    ]
    seconds = {name: candidate.seconds or 0 for name, candidate in candidates.items()}
    return Trainer(seconds, run.config["max_seconds"] or inf), examples


def learn_plan(run: Run) -> Plan:
    """A plan without entries."""
    trainer, examples = examples_of(run)
    portfolio = trainer.learn(examples)
    candidates = _by_name(run)
    return Plan(
        name="plan",
        strategies={name: run.strategy(candidates[name]) for name in portfolio.strategies},
        single_best=portfolio.single_best,
        chooser=portfolio.chooser,
        verdict=verdict(portfolio, f"the run's {len(examples)} cases"),
        validation=portfolio.validation,
        learned_from={case: int(features["checksum"]) for case, features in run.features().items()},
    )


def verdict(portfolio: Portfolio, cases: str) -> str:
    best, tested = portfolio.single_best, portfolio.validation
    if tested is None:
        return (
            f"Every case gets the single best strategy, {best}: testing a choice takes at least {ENOUGH_CASES} cases."
        )
    if portfolio.chooser is None:
        return (
            f"Choosing by case did not beat the single best strategy on {cases}, so every case gets that one: {best}."
        )
    low, high = tested.interval
    doubt = ", so within noise" if low <= 0 else ""
    return (
        f"Choosing by case gains {tested.chooser - tested.single_best:.4f} over the single best strategy, {best}, "
        f"cross-validated on {cases} (95% interval {low:+.4f} to {high:+.4f}{doubt})."
    )


def _by_name(run: Run) -> dict[str, Trial]:
    """A baseline from a file goes by the file's stem, which another candidate may have too."""
    candidates: dict[str, Trial] = {}
    for candidate in run.shortlist:
        name = Path(candidate.name).stem if candidate.name.lower().endswith((".yaml", ".yml")) else candidate.name
        name = name.replace(",", "")  # people type these names into YAML
        candidates[f"{name} ({candidate.key})" if name in candidates else name] = candidate
    return candidates

"""Fitting a chooser to the scores that some strategies got on some cases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from .chooser import Chooser, OutputWeight, PredictionWeights
from .signals import OUTPUT_SIGNALS, PREDICTION_SIGNALS, Features, Signal

Array = NDArray[np.float64]

_PENALTIES = (0.3, 1, 3, 10, 30, 100, 1000)
_DIGITS = 5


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
    fitted = _ridge(shared / output_spread, own, _interactions(scores).ravel(), (len(examples) - 1) * (len(names) - 1))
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


def _ridge(shared: Array, own: Array, targets: Array, freedom: int) -> Array:
    """Each block of columns gets the penalty under which the targets are likeliest, so a useless block fades out."""
    from scipy.optimize import lsq_linear

    design = np.hstack([shared, own])
    gram, moments = design.T @ design, design.T @ targets

    def surprise(penalties: Array) -> float:
        system = gram + np.diag(penalties)
        residual = max(float(targets @ targets - moments @ np.linalg.solve(system, moments)), 1e-15)
        return float(freedom * np.log(residual) + np.linalg.slogdet(system)[1] - np.log(penalties).sum())

    sizes = shared.shape[1], own.shape[1]
    options = [np.repeat(pair, sizes) for pair in product(_PENALTIES, repeat=2)]
    penalties = options[np.argmin([surprise(option) for option in options])]
    signs = np.r_[[signal.sign for signal in OUTPUT_SIGNALS.values()], np.zeros(own.shape[1])]
    bounds = np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)
    root = np.linalg.cholesky(gram + np.diag(penalties))
    return np.asarray(lsq_linear(root.T, np.linalg.solve(root, moments), bounds, method="bvls").x)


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

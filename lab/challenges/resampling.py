"""Bootstrap intervals.

A resample is a row of weights: how often each subject was drawn. A metric written for rows of weights therefore gives
the point value (one row of ones) and hundreds of resamples at a time, where a library call for each would take seconds.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError

Floats: TypeAlias = NDArray[np.float64]

_BATCH_VALUES = 12_000  # larger temporaries leave the cache and come from fresh pages, at half the speed


@dataclass(frozen=True)
class Estimate:
    """A metric with its 95% percentile interval. None stands for undefined."""

    value: float | None
    low: float | None
    high: float | None
    dropped: int
    """How many resamples were left out because the metric is undefined on them."""


def bootstrap(
    metrics: Callable[[Floats], Mapping[str, Floats]],
    subjects: int,
    resamples: int,
    rng: np.random.Generator,
    width: int = 0,
) -> dict[str, Estimate]:
    """`metrics` maps (n, subjects) weights to n values of each metric, NaN where it is undefined.

    `width` is the length of the longest row that `metrics` works on, where that exceeds `subjects`.
    """
    step = max(1, _BATCH_VALUES // max(subjects, width))
    with np.errstate(invalid="ignore", divide="ignore"):
        points = metrics(np.ones((1, subjects)))
        batches = [metrics(_draw(rng, min(step, resamples - done), subjects)) for done in range(0, resamples, step)]
    return {name: _estimate(point[0], np.concatenate([b[name] for b in batches])) for name, point in points.items()}


def seeded(seed: int) -> np.random.Generator:
    if seed < 0:
        raise InputError(f"the seed must be 0 or more, not {seed}")
    return np.random.default_rng(seed)


def _draw(rng: np.random.Generator, resamples: int, subjects: int) -> Floats:
    drawn = rng.integers(subjects, size=(resamples, subjects))
    drawn += subjects * np.arange(resamples)[:, None]
    return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(np.float64)


def _estimate(value: float, resampled: Floats) -> Estimate:
    defined = resampled[~np.isnan(resampled)]
    low, high = np.percentile(defined, [2.5, 97.5]).tolist() if len(defined) else (None, None)
    return Estimate(None if np.isnan(value) else float(value), low, high, len(resampled) - len(defined))


class Ranking:
    """Scored items, each positive or negative, as a threshold descends through their distinct scores.

    Item i takes its weight from column `subjects[i]`; by default each item is a subject.
    """

    def __init__(self, scores: Floats, positive: NDArray[np.bool_], subjects: NDArray[np.intp] | None = None) -> None:
        self.thresholds = np.unique(scores)[::-1]
        subjects = np.arange(len(scores)) if subjects is None else subjects
        order = np.argsort(-scores)
        self._sides = [
            (subjects[side], np.searchsorted(-scores[side], -self.thresholds, side="right"))
            for side in (order[positive[order]], order[~positive[order]])
        ]

    def totals(self, weights: Floats) -> tuple[Floats, Floats]:
        """The weight of the positives, and of the negatives, at or above each threshold: both (n, thresholds)."""
        totals = []
        for columns, reached in self._sides:
            running = np.zeros((len(weights), len(columns) + 1))
            np.cumsum(weights.take(columns, axis=1), axis=1, out=running[:, 1:])
            totals.append(running.take(reached, axis=1))
        return totals[0], totals[1]

    def auc(self, weights: Floats) -> Floats:
        """The area under the ROC curve, so a tie counts one half."""
        true, false = self.totals(weights)
        area = false[:, 0] * true[:, 0] + np.einsum("ij,ij->i", np.diff(false), true[:, 1:] + true[:, :-1])
        return np.asarray(area / (2 * true[:, -1] * false[:, -1]))

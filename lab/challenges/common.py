"""What the scorers share: warnings, working through many files, and ranked items under resampling."""

from collections.abc import Callable, Iterable
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, some
from ..kernels.threads import limit_threads, map_in_threads, thread_count

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8  # each holds a few volumes or images in memory


def summarise_warnings(warnings: Iterable[tuple[str, str]]) -> list[str]:
    """One line for each message among (name, message) pairs."""
    names: dict[str, list[str]] = {}
    for name, message in warnings:
        names.setdefault(message, []).append(name)
    return [f"{some(group)}: {message}" for message, group in names.items()]


def in_threads(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Results in order; the first failure stops the rest."""
    with limit_threads(min(thread_count(), _MOST_THREADS)):
        return map_in_threads(function, items)


Doubles: TypeAlias = NDArray[np.float64]


def seeded(seed: int) -> np.random.Generator:
    if seed < 0:
        raise InputError(f"the seed must be 0 or more, not {seed}")
    return np.random.default_rng(seed)


class Ranking:
    """Scored items, each positive or negative, as a threshold descends through their distinct scores.

    Item i takes its weight from column `subjects[i]`; by default each item is a subject.
    """

    def __init__(self, scores: Doubles, positive: NDArray[np.bool_], subjects: NDArray[np.intp] | None = None) -> None:
        self.thresholds = np.unique(scores)[::-1]
        subjects = np.arange(len(scores)) if subjects is None else subjects
        order = np.argsort(-scores)
        self._sides = [
            (subjects[side], np.searchsorted(-scores[side], -self.thresholds, side="right"))
            for side in (order[positive[order]], order[~positive[order]])
        ]

    def totals(self, weights: Doubles) -> tuple[Doubles, Doubles]:
        """The weight of the positives, and of the negatives, at or above each threshold: both (n, thresholds)."""
        totals = []
        for columns, reached in self._sides:
            running = np.zeros((len(weights), len(columns) + 1))
            np.cumsum(weights.take(columns, axis=1), axis=1, out=running[:, 1:])
            totals.append(running.take(reached, axis=1))
        return totals[0], totals[1]

    def auc(self, weights: Doubles) -> Doubles:
        """The area under the ROC curve, so a tie counts one half."""
        true, false = self.totals(weights)
        area = false[:, 0] * true[:, 0] + np.einsum("ij,ij->i", np.diff(false), true[:, 1:] + true[:, :-1])
        return np.asarray(area / (2 * true[:, -1] * false[:, -1]))

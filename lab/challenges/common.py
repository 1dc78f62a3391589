"""What the scorers share: working through many files, summing up warnings, and ranked items under resampling."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, some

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
    """Results in order; the first failure stops the rest. Decoding and filtering release the GIL."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return list(pool.map(function, items))


Floats: TypeAlias = NDArray[np.float64]


def seeded(seed: int) -> np.random.Generator:
    if seed < 0:
        raise InputError(f"the seed must be 0 or more, not {seed}")
    return np.random.default_rng(seed)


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

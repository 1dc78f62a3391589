"""What the challenges add to the bootstrap: its seed, and ranked items under rows of weights."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError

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

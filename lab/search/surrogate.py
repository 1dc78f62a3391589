"""Guessing how good a point is from the trials around it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import CategoricalDistribution

from .knobs import Knob
from .store import TrialRow

_LENGTH = 0.5  # of a knob's range, over which trials still tell of each other
_NOISE = 0.1
_CURIOSITY = 2.0  # the worth of doubt; with much less, the search settles on the first hill that it finds


class Surrogate:
    """A Gaussian process on the trials' ranks, since a few ruinous trials would swamp their values.

    Half of the kernel treats each knob alone, so good moves of different knobs are expected to add up.
    """

    def __init__(self, knobs: Sequence[Knob], trials: Sequence[TrialRow]) -> None:
        self._knobs = knobs
        self._categorical = np.array([isinstance(knob.distribution, CategoricalDistribution) for knob in knobs])
        self._known = self._places([trial.parameters for trial in trials])
        values = np.array([trial.value or 0 for trial in trials])
        ranks = (values[:, None] > values).mean(axis=1)
        similarity = self._similarity(self._known) + _NOISE * np.eye(len(trials))
        self._inverse = np.linalg.inv(similarity)
        self._weights = self._inverse @ (ranks - ranks.mean())

    def best_first(self, points: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
        """The points by what they might reach: the guess, plus its doubt."""
        similarity = self._similarity(self._places(points))
        doubt = np.sqrt(np.maximum(0, 1 - (similarity @ self._inverse * similarity).sum(axis=1)))
        # Rounded, so that the order does not hang on how a machine sums.
        guesses = np.round(similarity @ self._weights + _CURIOSITY * doubt, 9)
        return [points[index] for index in np.argsort(-guesses, kind="stable")]

    def _places(self, points: Sequence[Mapping[str, Any]]) -> NDArray[np.float64]:
        return np.array([[_place(knob, point.get(knob.name, knob.start)) for knob in self._knobs] for point in points])

    def _similarity(self, places: NDArray[np.float64]) -> NDArray[np.float64]:
        apart = np.abs(places[:, None] - self._known)
        alike = np.exp(-np.where(self._categorical, apart > 0, apart) / _LENGTH)
        return np.asarray((alike.mean(axis=2) + alike.prod(axis=2)) / 2)


def _place(knob: Knob, value: Any) -> float:
    """A choice's position, or how far along its range a number lies."""
    if isinstance(range_ := knob.distribution, CategoricalDistribution):
        return range_.choices.index(value) if value in range_.choices else -1
    low, high, at = (math.log(max(x, range_.low)) if range_.log else x for x in (range_.low, range_.high, value))
    return float((at - low) / ((high - low) or 1))

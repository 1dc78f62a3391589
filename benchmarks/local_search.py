"""The sampler that sheetlab 0.1 called `tpe`, kept as a rival for the table of samplers."""

import math
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from sheetlab.search.space import nearest

LOCAL_SHARE, CANDIDATES, MOST_MOVES = 0.75, 32, 5
LENGTH, NOISE, EXPLORATION = 0.5, 0.1, 2.0


class LocalSearchSampler(BaseSampler):
    """A quarter of the trials are TPE's. The rest move a few parameters of the best, as a Gaussian process advises."""

    def __init__(self, seed: int) -> None:
        self._rng, self._tpe = np.random.default_rng(seed), TPESampler(seed=seed, n_startup_trials=6)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._tpe.infer_relative_search_space(study, trial)

    def sample_independent(self, study: Study, trial: FrozenTrial, name: str, distribution: BaseDistribution) -> Any:
        return self._tpe.sample_independent(study, trial, name, distribution)

    def sample_relative(self, study: Study, trial: FrozenTrial, space: dict[str, BaseDistribution]) -> dict[str, Any]:
        if not space or self._rng.random() > LOCAL_SHARE:
            return self._tpe.sample_relative(study, trial, space)
        known = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        taken = [other.params for other in study.get_trials(deepcopy=False)]
        best, candidates = study.best_params, []
        for _ in range(CANDIDATES):
            names = self._rng.choice(list(space), self._rng.integers(1, MOST_MOVES + 1)).tolist()
            candidates.append(best | {name: self._moved(space[name], best[name]) for name in names})
        candidates = [point for point in candidates if point not in taken] or candidates

        values = np.array([other.value for other in known])
        ranks = (values[:, None] > values).mean(axis=1)
        points = [other.params for other in known]
        inverse = np.linalg.inv(_kernel(space, points, points) + NOISE * np.eye(len(known)))
        similarity = _kernel(space, candidates, points)
        deviation = np.sqrt(np.maximum(0, 1 - (similarity @ inverse * similarity).sum(axis=1)))
        return candidates[np.argmax(similarity @ inverse @ (ranks - ranks.mean()) + EXPLORATION * deviation)]

    def _moved(self, range_: Any, value: Any) -> Any:
        if isinstance(range_, CategoricalDistribution):
            others = [choice for choice in range_.choices if choice != value]
            return others[self._rng.integers(len(others))]
        share = self._rng.choice([-1, 1]) * math.exp(self._rng.uniform(math.log(0.03), math.log(0.7)))
        if range_.log:
            return nearest(range_, value * (range_.high / range_.low) ** share)
        distance = max(abs(share) * (range_.high - range_.low), range_.step or 0)
        return nearest(range_, value + math.copysign(distance, share))


def _kernel(space: dict[str, Any], some: list[dict[str, Any]], others: list[dict[str, Any]]) -> np.ndarray:
    """Half of it treats each parameter alone, so that good moves of different ones are expected to add up."""
    alike = []
    for name, range_ in space.items():
        a, b = (np.array([range_.to_internal_repr(point[name]) for point in points]) for points in (some, others))
        if isinstance(range_, CategoricalDistribution):
            apart = a[:, None] != b
        elif range_.log:
            apart = np.abs(np.log(a[:, None] / b)) / math.log(range_.high / range_.low)
        else:
            apart = np.abs(a[:, None] - b) / (range_.high - range_.low)
        alike.append(np.exp(apart / -LENGTH))
    return (np.mean(alike, axis=0) + np.prod(alike, axis=0)) / 2

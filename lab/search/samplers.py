"""Proposing trials: by ask and tell with any of Optuna's samplers, or from a grid."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from ..errors import InputError
from .space import Branch, Chain, Point, Variable, nearest
from .trials import Trial

ROUND_SIZE = 8
"""How many trials are proposed before any of them is scored."""

_SHARING = 4  # trials in a row that share a first stage, which costs about as much as the rest of three
_TRIES_OF_THE_SAMPLER = 4
_TRIES_FOR_NEW = 20
_TRIES_FOR_VALID = 300


def _named(name: str, chains: Sequence[Chain], seed: int) -> BaseSampler:
    if name == "random":
        return RandomSampler(seed)
    # Without `group`, TPE models parameters together only if every trial has them.
    branches = len(chains) > 1 or any(isinstance(node, Branch) for node in chains[0].walk())
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        return TPESampler(seed=seed, n_startup_trials=ROUND_SIZE, multivariate=True, group=branches)


class Study:
    """An Optuna study in memory. Nothing of it is stored: a resumed sweep asks and tells its earlier rounds again.

    Each chain is first proposed at its starting values. After that the chain is one more choice for the sampler.
    Under a named sampler, a point with a costly first stage is followed by a few that differ only after that stage.
    """

    def __init__(self, chains: Sequence[Chain], sampler: str | BaseSampler, seed: int) -> None:
        self._chains = {chain.name: chain for chain in chains}
        self._choice = Variable.among("chain", list(self._chains))
        self._distributions = {v.name: v.distribution for chain in chains for v in (self._choice, *chain.variables)}
        self._shares = isinstance(sampler, str)
        sampler = _named(sampler, chains, seed) if isinstance(sampler, str) else sampler
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        # A sampler that has run out of points calls this, which raises outside Optuna's own loop.
        self._study.stop = lambda: None  # type: ignore[method-assign]
        self._random = optuna.create_study(sampler=RandomSampler(seed ^ 1))
        self._starts = _starts(chains)
        self._asked: dict[str, optuna.Trial] = {}
        self._tried: set[str] = set()

    def ask(self, count: int) -> list[Point]:
        """The next points. Each is valid, and new unless the space is nearly spent."""
        points: list[Point] = []
        for place in range(count):
            point = next(self._starts, None)
            if not point and self._shares and place % _SHARING:
                point = self._sample_beside(points[-1])
            points.append(point or self._sample())
            self._tried.add(str(points[-1].strategy))
        return points

    def tell(self, trials: Sequence[Trial]) -> None:
        """Report trials, whether or not this study proposed them."""
        for trial in trials:
            self._tried.add(trial.text)
            if asked := self._asked.pop(trial.text, None):
                self._study.tell(asked, 0.0 if trial.value is None else trial.value)
            else:
                parameters = dict(trial.parameters) | ({} if self._choice.is_fixed else {"chain": trial.chain})
                self._study.add_trial(as_optuna_trial(parameters, self._distributions, trial.value))
        while self._asked:  # a sampler without a seed does not propose again what it did before a resume
            self._study.tell(self._asked.popitem()[1], state=TrialState.FAIL)

    def _sample_beside(self, other: Point) -> Point | None:
        """A new point that shares the other's first stage, if it has one and such a point is soon found."""
        chain = self._chains[other.chain]
        early = chain.early_values(other)
        if early is None:
            return None
        # Optuna is told the nearest values on its grid, between which a chain's starting values may lie.
        fixed = {name: nearest(self._distributions[name], value) for name, value in early.items()}
        for study in (self._study, self._study, self._random, self._random):
            study.enqueue_trial(fixed | {"chain": chain.name})
            trial = study.ask()
            if not self._choice.is_fixed:
                _suggest(trial, self._choice)
            with suppress(InputError):
                point = chain.point_near(chain.point(partial(_suggest, trial)).parameters | early)
                if self._accepts(point, trial):
                    return point
            study.tell(trial, state=TrialState.FAIL)
        return None

    def _accepts(self, point: Point, trial: optuna.Trial) -> bool:
        """Whether the point is new. If so, and the sampler proposed it, its trial is kept for the answer."""
        text = str(point.strategy)
        if text not in self._tried and trial.study is self._study:
            self._asked[text] = trial
        return text not in self._tried

    def _sample(self) -> Point:
        """A sampler tends to return to its best point, so after a few refused or repeated ones they come at random."""
        repeats = []
        for attempt in range(_TRIES_FOR_VALID):
            study = self._study if attempt < _TRIES_OF_THE_SAMPLER else self._random
            trial = study.ask()
            name = self._choice.start if self._choice.is_fixed else _suggest(trial, self._choice)
            chain = self._chains[str(name)]
            try:
                point = chain.point(partial(_suggest, trial))
            except InputError as error:
                refusal = error
            else:
                if self._accepts(point, trial):
                    return point
                repeats.append(point)
            study.tell(trial, state=TrialState.FAIL)
            if len(repeats) == _TRIES_FOR_NEW:
                break
        if not repeats:
            raise _nothing_valid(chain, refusal)
        return repeats[0]


def _starts(chains: Sequence[Chain]) -> Iterator[Point]:
    for chain in chains:
        with suppress(InputError):
            yield chain.point_near({})


def _suggest(trial: optuna.Trial, variable: Variable) -> Any:
    name, range_ = variable.name, variable.distribution
    if isinstance(range_, CategoricalDistribution):
        return trial.suggest_categorical(name, range_.choices)
    if isinstance(range_, IntDistribution):
        return trial.suggest_int(name, range_.low, range_.high, step=range_.step, log=range_.log)
    return nearest(range_, trial.suggest_float(name, range_.low, range_.high, step=range_.step, log=range_.log))


class GridSampler:
    """Every valid combination once, in an order that spreads any first part of them over the whole grid.

    Optuna's own grid sampler takes no branches, and fails at its last point under ask and tell.
    """

    def __init__(self, chains: Sequence[Chain], seed: int) -> None:
        self._points = _grid_points(chains, seed)

    def ask(self, count: int) -> list[Point]:
        return list(islice(self._points, count))

    def tell(self, trials: Sequence[Trial]) -> None:
        """A grid learns nothing."""


def _grid_points(chains: Sequence[Chain], seed: int) -> Iterator[Point]:
    sizes = [int(chain.size) for chain in chains]
    total = sum(sizes)
    stride = total * 618_034 // 1_000_000  # the golden ratio
    while math.gcd(stride, total) != 1:
        stride += 1
    refused = 0
    for turn in range(total):
        index, place = (seed + turn * stride) % total, 0
        while index >= sizes[place]:
            index, place = index - sizes[place], place + 1
        try:
            point = chains[place].point_at(index)
        except InputError as error:
            refused += 1
            if refused == turn + 1 == min(total, 10 * _TRIES_FOR_VALID):
                raise _nothing_valid(chains[place], error) from None
        else:
            yield point


def _nothing_valid(chain: Chain, error: InputError) -> InputError:
    return InputError(f"the ranges of {chain.name!r} give no valid strategy: {error}")


def as_optuna_trial(
    parameters: Mapping[str, Any], distributions: Mapping[str, BaseDistribution], value: float | None
) -> FrozenTrial:
    """A complete trial. One without a value, being slow or failed, counts as the worst, so that samplers avoid it."""
    return create_trial(
        value=0.0 if value is None else value,
        params={name: nearest(distributions[name], given) for name, given in parameters.items()},
        distributions={name: distributions[name] for name in parameters},
    )


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Optuna logs every study and trial by default."""
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)

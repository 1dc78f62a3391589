"""Proposing a round's trials. They depend on the seed, the round and the earlier rounds' trials alone."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import numpy as np
import optuna
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from ..errors import InputError
from .space import Chain, Point, Variable, nearest
from .trials import Trial, best_by_chain

_LENGTH = 0.5  # of a variable's range, over which trials still tell of each other
_NOISE = 0.1
_EXPLORATION = 2.0  # the worth of doubt; with much less, the search settles on the first hill that it finds


class Surrogate:
    """A Gaussian process on the trials' ranks, since a few ruinous trials would swamp their values.

    Half of the kernel treats each variable alone, so good moves of different variables are expected to add up.
    """

    def __init__(self, variables: Sequence[Variable], trials: Sequence[Trial]) -> None:
        self._variables = variables
        self._categorical = np.array(
            [isinstance(variable.distribution, CategoricalDistribution) for variable in variables]
        )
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
        guesses = np.round(similarity @ self._weights + _EXPLORATION * doubt, 9)
        return [points[index] for index in np.argsort(-guesses, kind="stable")]

    def _places(self, points: Sequence[Mapping[str, Any]]) -> NDArray[np.float64]:
        return np.array(
            [
                [_place(variable, point.get(variable.name, variable.start)) for variable in self._variables]
                for point in points
            ]
        )

    def _similarity(self, places: NDArray[np.float64]) -> NDArray[np.float64]:
        apart = np.abs(places[:, None] - self._known)
        alike = np.exp(-np.where(self._categorical, apart > 0, apart) / _LENGTH)
        return np.asarray((alike.mean(axis=2) + alike.prod(axis=2)) / 2)


def _place(variable: Variable, value: Any) -> float:
    """A choice's position, or how far along its range a number lies."""
    if isinstance(range_ := variable.distribution, CategoricalDistribution):
        return range_.choices.index(value) if value in range_.choices else -1
    low, high, at = (math.log(max(x, range_.low)) if range_.log else x for x in (range_.low, range_.high, value))
    return float((at - low) / ((high - low) or 1))


ROUND_SIZE = 16

_RANDOM_TRIALS = 6  # of a chain, before TPE has anything to model
# A model's time grows with its history, so it is shown a chain's best trials and its latest ones.
_BEST_SHOWN, _LATEST_SHOWN = 40, 160
# TPE finds good regions but is slow to climb within one, so this share of trials step away from a chain's best.
_NEIGHBOUR_SHARE = 0.75
_NEIGHBOURS_WEIGHED, _MOST_MOVES = 32, 5
_TRIES_FOR_NEW = 4
_TRIES_FOR_VALID = 300


class GridSampler:
    """Every valid combination once, in an order that spreads any first part of them over the whole grid."""

    def __init__(self, chains: Sequence[Chain], seed: int, drawn: int) -> None:
        self._points = islice(_grid_points(chains, seed), drawn, None)

    def draw(self, round_: int, earlier: Sequence[Trial], begun: int, count: int) -> list[Point]:
        return list(islice(self._points, count))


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
        values = chains[place].values_at(index)
        try:
            point = chains[place].point(lambda variable, values=values: values[variable.name])  # type: ignore[misc]
        except InputError as error:
            refused += 1
            if refused == turn + 1 == min(total, 10 * _TRIES_FOR_VALID):
                raise _nothing_valid(chains[place], error) from None
        else:
            yield point


class ChainSampler:
    """Picks a chain, then a point in it by TPE or at random. TPE favours the chains whose best trials rank highest."""

    def __init__(self, chains: Sequence[Chain], seed: int, *, learns: bool) -> None:
        self._chains, self._seed, self._learns = chains, seed, learns

    def draw(self, round_: int, earlier: Sequence[Trial], begun: int, count: int) -> list[Point]:
        """The `count` points that follow the first `begun` of a round, which come out the same however many follow."""
        rng = np.random.default_rng([self._seed, round_])
        history: dict[str, list[Trial]] = {chain.name: [] for chain in self._chains}
        for trial in earlier:
            history[trial.chain].append(trial)
        untried = [chain for chain in self._chains if not history[chain.name]]
        odds = self._odds(history)
        leaders = best_by_chain(earlier)
        tried = {trial.text for trial in earlier}
        studies: dict[str, optuna.Study] = {}
        surrogates: dict[str, Surrogate] = {}
        points: list[Point] = []

        def is_new(point: Point) -> bool:
            return str(point.strategy) not in tried and all(point.strategy != p.strategy for p in points)

        for _ in range(begun + count):
            first = bool(untried)
            chain = untried.pop(0) if first else self._chains[rng.choice(len(odds), p=odds)]
            if chain.name not in studies:
                studies[chain.name] = self._study(chain, history[chain.name], int(rng.integers(2**32)))
            point = _start_of(chain) if first else None
            if self._learns and chain.name in leaders and rng.random() < _NEIGHBOUR_SHARE:
                if chain.name not in surrogates:
                    surrogates[chain.name] = Surrogate(chain.variables, _shown(history[chain.name]))
                point = _neighbour(chain, leaders[chain.name], surrogates[chain.name], rng, is_new)
            points.append(point or _sample(chain, studies[chain.name], rng, is_new))
        return points[begun:]

    def _odds(self, history: dict[str, list[Trial]]) -> np.ndarray:
        trials = [history[chain.name] for chain in self._chains]
        best = np.array([max((trial.value or 0 for trial in some), default=1) for some in trials])
        ranks = 1 + (best[None, :] > best[:, None]).sum(axis=1)
        odds = 1 / ranks**1.5 if self._learns else np.ones(len(ranks))
        # A chain that has nothing new to offer is drawn only if all are like that.
        spent = [len({trial.key for trial in some}) >= c.size for c, some in zip(self._chains, trials, strict=True)]
        odds = odds if all(spent) else np.where(spent, 0, odds)
        return np.asarray(odds / odds.sum())

    def _study(self, chain: Chain, history: Sequence[Trial], seed: int) -> optuna.Study:
        if not self._learns:
            return _new_study(optuna.samplers.RandomSampler(seed))
        study = _new_study(optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS))
        distributions = {variable.name: variable.distribution for variable in chain.variables}
        study.add_trials(as_optuna_trial(trial, distributions, trial.value) for trial in _shown(history))
        return study


def _shown(history: Sequence[Trial]) -> list[Trial]:
    best = sorted(history, key=lambda trial: -(trial.value or 0))[:_BEST_SHOWN]
    return [trial for _, trial in sorted({t.number: t for t in (*best, *history[-_LATEST_SHOWN:])}.items())]


def _new_study(sampler: optuna.samplers.BaseSampler) -> optuna.Study:
    return optuna.create_study(direction="maximize", sampler=sampler, pruner=optuna.pruners.NopPruner())


def _start_of(chain: Chain) -> Point | None:
    with suppress(InputError):
        return chain.point(lambda variable: variable.start) if chain.has_start else None
    return None


def _neighbour(
    chain: Chain, leader: Trial, surrogate: Surrogate, rng: np.random.Generator, is_new: Callable[[Point], bool]
) -> Point | None:
    """The chain's best with a few variables moved: of several such points, the most promising that is valid and new."""
    variables = [variable for variable in chain.variables if variable.name in leader.parameters]
    moved = [
        {
            **leader.parameters,
            **{variable.name: variable.moved(leader.parameters[variable.name], rng) for variable in moves},
        }
        for _ in range(_NEIGHBOURS_WEIGHED if variables else 0)
        for moves in [
            [variables[index] for index in rng.integers(len(variables), size=rng.integers(1, _MOST_MOVES + 1))]
        ]
    ]
    for values in surrogate.best_first(moved) if moved else ():
        with suppress(InputError):
            if is_new(point := chain.point(lambda variable, values=values: values.get(variable.name, variable.start))):  # type: ignore[misc]
                return point
    return None


def _sample(chain: Chain, study: optuna.Study, rng: np.random.Generator, is_new: Callable[[Point], bool]) -> Point:
    """A valid point, and a new one if a few tries find it. The last are random: TPE keeps returning to its best."""
    repeats = 0
    for attempt in range(_TRIES_FOR_VALID):
        source = (
            study
            if attempt < _TRIES_FOR_NEW - 1
            else _new_study(optuna.samplers.RandomSampler(int(rng.integers(2**32))))
        )
        trial = source.ask()
        try:
            point = chain.point(lambda variable, trial=trial: _suggest(trial, variable))  # type: ignore[misc]
        except InputError as error:
            source.tell(trial, state=TrialState.FAIL)
            refusal = error
            continue
        repeats += 1
        repeated = point
        if repeats == _TRIES_FOR_NEW or is_new(point):
            return point
    if repeats:
        return repeated
    raise _nothing_valid(chain, refusal)


def _suggest(trial: optuna.Trial, variable: Variable) -> Any:
    match range_ := variable.distribution:
        case optuna.distributions.CategoricalDistribution():
            return trial.suggest_categorical(variable.name, range_.choices)
        case optuna.distributions.IntDistribution():
            return trial.suggest_int(variable.name, range_.low, range_.high, step=range_.step, log=range_.log)
    return nearest(
        range_, trial.suggest_float(variable.name, range_.low, range_.high, step=range_.step, log=range_.log)
    )


def _nothing_valid(chain: Chain, error: InputError) -> InputError:
    return InputError(f"the ranges of {chain.name!r} give no valid strategy: {error}")


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Optuna logs every study and trial by default."""
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


def as_optuna_trial(trial: Trial, distributions: Mapping[str, BaseDistribution], value: float | None) -> FrozenTrial:
    """A complete trial. One without a value, being slow or failed, counts as the worst, so that samplers avoid it."""
    used = {name: distributions[name] for name in trial.parameters}
    parameters = {name: nearest(used[name], trial.parameters[name]) for name in used}
    return create_trial(value=0.0 if value is None else value, params=parameters, distributions=used)

"""Scoring strategies on cases: in the workers, unless run.db has the result already."""

import hashlib
import math
import signal
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

from ..io.documents import Document
from ..kernels.jit import clock
from ..metrics.composite import MetricSettings, Score
from ..morphology.features import mask_features, prediction_features
from ..strategy.catalogue import read_strategy
from ..strategy.chain import Strategy
from ..strategy.evaluate import Evaluator
from ..volumes.cases import Case
from ..workers.pool import CasesFailed, Failure, Job, Pool, timeout_for
from .config import Setup
from .storage import FILE_NAME, PREDICTION, Store
from .trials import Result, objective_of

Features = dict[str, float]


@dataclass(frozen=True)
class Assessor:
    """Small enough to go with every job. What it loads stays in the worker for the next one."""

    case: Case
    settings: MetricSettings
    objective: str

    def assess(self, strategy: Strategy, max_seconds: float | None, describe: bool) -> tuple[Result, Features | None]:
        """A strategy that raises fails its trial. Trouble with the case or the machine fails the case."""
        evaluator, scores = _loaded(self.case, self.settings)
        probabilities = evaluator.cache.probabilities(strategy.fusion)
        started = clock()
        try:
            with _cut_off(None if max_seconds is None else 1.5 * max_seconds + 0.5):
                outcome = evaluator.cache.run(strategy)
        except _OutOfTime:
            return Result(None, None, clock() - started), None
        except (MemoryError, OSError):
            raise
        except Exception as error:
            return Result(None, None, clock() - started, _describe(error)), None
        # Nearby parameters often give the very same mask, and a digest costs a twentieth of a score.
        digest = hashlib.sha1(outcome.mask.words.tobytes(), usedforsecurity=False).digest()
        if digest not in scores:
            scores[digest] = evaluator.scorer(outcome.mask)
        score = scores[digest]
        result = Result(score, objective_of(score, self.settings, self.objective), outcome.seconds)
        return result, mask_features(outcome.mask, probabilities) if describe else None

    def describe_prediction(self) -> tuple[None, Features]:
        return None, prediction_features(_loaded(self.case, self.settings)[0].cache.probabilities())


@lru_cache(maxsize=1)
def _loaded(case: Case, settings: MetricSettings) -> tuple[Evaluator, dict[bytes, Score]]:
    return Evaluator(case, settings), {}


def forget_case() -> None:
    """For a sweep without workers: the next one in this process may find other data at the same paths."""
    _loaded.cache_clear()


def _describe(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} (in {frame.name}, {Path(frame.filename).name}, line {frame.lineno})"


class _OutOfTime(BaseException):
    """Not an Exception, so that no operation catches it."""


@contextmanager
def _cut_off(seconds: float | None) -> Iterator[None]:
    """Stop the block at its first Python statement after that long. Where timers are missing, it runs to its end."""
    if seconds is None or not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        yield
        return
    deadline = clock() + seconds

    def check(*_: object) -> None:
        if clock() > deadline and not global_compiler_lock.is_locked():
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise _OutOfTime

    previous = signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, seconds, 0.2)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


_LOADING_SECONDS = 120.0  # on top of a strategy's limit: reading, compiling and scoring


class Ledger:
    def __init__(
        self, setup: Setup, store: Store, pool: Pool, modules: Sequence[str], tick: Callable[[], None]
    ) -> None:
        self._store, self._pool, self._modules, self._tick = store, pool, tuple(modules), tick
        self._max_seconds = setup.config.max_seconds
        self._assessors = {c.id: Assessor(c.files, setup.config.metric, setup.config.objective) for c in setup.cases}
        self._voxels = {case.id: math.prod(case.files.shape) for case in setup.cases}

    def key_of(self, strategy: Strategy) -> int:
        return self._store.add_strategy(self._data(strategy))

    def known_key(self, strategy: Strategy) -> int | None:
        return self._store.find_strategy(self._data(strategy))

    def strategy(self, key: int) -> Strategy:
        data = {
            name: value for name, value in self._store.data_of(key).items() if name != "modules"
        }  # imported already
        return read_strategy(Document(Path(FILE_NAME), data))

    def _data(self, strategy: Strategy) -> dict[str, Any]:
        needs_modules = any(step.operation.family == "user" for step in strategy.steps)
        return Strategy("", strategy.steps, strategy.fusion, modules=self._modules * needs_modules).to_data()

    def results(
        self, strategies: Mapping[int, Strategy], cases: Sequence[str], *, describe: bool = False, timed: bool = True
    ) -> dict[int, dict[str, Result]]:
        """Each strategy's results, by key, including all of `cases`.

        With `describe`, features are stored too. Without `timed`, `max_seconds` cuts nothing off.
        """
        # In this order, chains that begin alike follow each other while the worker still holds their common steps.
        ordered = sorted(strategies, key=lambda key: (str(strategies[key].fusion), str(strategies[key])))
        while True:
            results = {key: self._store.results(key) for key in ordered}
            todo: dict[str, list[int]] = {case: [] for case in cases}
            for key in [PREDICTION] * describe + ordered:
                for case in self._missing(key, results.get(key, {}), cases, describe, timed):
                    todo[case].append(key)
            if not any(todo.values()):
                return results
            self._work(todo, strategies, describe, self._max_seconds if timed else None)

    def _missing(
        self, key: int, results: Mapping[str, Result], cases: Iterable[str], describe: bool, timed: bool
    ) -> Iterable[str]:
        described = self._store.features(key) if describe else {}
        for case in cases:
            if (result := results.get(case)) is None:
                if case not in described:
                    yield case
            elif describe and case not in described if result.score else not (result.error or timed):
                yield case

    def _work(
        self, todo: Mapping[str, list[int]], strategies: Mapping[int, Strategy], describe: bool, limit: float | None
    ) -> None:
        batches = self._batches(todo)
        jobs = []
        for case, keys in batches:
            assessor = self._assessors[case]
            calls = [
                partial(assessor.assess, strategies[key], limit, describe) if key else assessor.describe_prediction
                for key in keys
            ]
            jobs.append(Job(case, calls, 2 * limit + _LOADING_SECONDS if limit else timeout_for(self._voxels[case])))
        failures = {}
        for position, index, reply in self._pool.run(jobs):
            case, key = batches[position][0], batches[position][1][index]
            if not isinstance(reply, Failure):
                self._store.add(key, case, *reply)
            elif reply.kind == "hung" and limit and key:
                self._store.add(key, case, Result(None, None, 2 * limit + _LOADING_SECONDS), None)
            else:
                running = f"\n  while running {strategies[key]}" if key and reply.kind in ("died", "hung") else ""
                failures[case] = replace(reply, message=reply.message + running)
            self._store.commit_if_due()
            self._tick()
        self._store.commit()
        if failures:
            raise CasesFailed.of(dict(sorted(failures.items())), {})

    def _batches(self, todo: Mapping[str, list[int]]) -> list[tuple[str, list[int]]]:
        """The longest first, and cut up where there are too few cases to keep every worker busy."""
        cases = sorted((case for case in todo if todo[case]), key=lambda case: -self._voxels[case] * len(todo[case]))
        pieces = math.ceil(2 * self._pool.size / len(cases)) if self._pool.size > 1 else 1
        batches = []
        for case in cases:
            length = max(2, math.ceil(len(todo[case]) / pieces))
            batches += [(case, todo[case][start : start + length]) for start in range(0, len(todo[case]), length)]
        return batches

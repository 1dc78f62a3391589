"""Scoring strategies on cases: in the workers, unless run.db has the result already."""

import hashlib
import math
import signal
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

from ..io.documents import Document
from ..kernels.jit import clock
from ..metrics.composite import MetricSettings, Score
from ..morphology.features import Features, mask_features, prediction_features
from ..strategy.catalogue import read_strategy
from ..strategy.chain import Strategy
from ..strategy.evaluate import Evaluator
from ..volumes.cases import Case
from ..workers.pool import CasesFailed, Failure, Job, Pool, timeout_for
from .config import Setup
from .storage import FILE_NAME, PREDICTION, Storage
from .trials import Result, objective_of

_KEPT_VOXELS = 256**3
_LOADING_SECONDS = 120.0  # on top of a strategy's limit: reading, compiling and scoring


@dataclass(frozen=True)
class CaseScorer:
    """Small enough to go with every job. What it loads stays in the worker for the next one."""

    case: Case
    settings: MetricSettings
    objective: str

    def score(self, strategy: Strategy, max_seconds: float | None, describe: bool) -> tuple[Result, Features | None]:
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
        if not describe:
            return result, None
        # These two need the label, so no chooser may read them.
        whole, total = evaluator.whole_sheets(outcome.mask)
        return result, mask_features(outcome.mask, probabilities) | {"whole_sheets": whole, "label_sheets": total}

    def describe_prediction(self) -> tuple[None, Features]:
        return None, prediction_features(_loaded(self.case, self.settings)[0].cache.probabilities())


_kept: dict[tuple[Case, MetricSettings], tuple[Evaluator, dict[bytes, Score]]] = {}


def _loaded(case: Case, settings: MetricSettings) -> tuple[Evaluator, dict[bytes, Score]]:
    """A worker has one case. A sweep without workers goes round them all, and keeps them if they are small."""
    if (case, settings) not in _kept:
        if sum(math.prod(kept.shape) for kept, _ in _kept) + math.prod(case.shape) > _KEPT_VOXELS:
            forget_cases()
        _kept[case, settings] = Evaluator(case, settings), {}
    return _kept[case, settings]


def forget_cases() -> None:
    """For a sweep without workers: the next one in this process may find other data at the same paths."""
    _kept.clear()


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


class Scoring:
    """Gives strategies' results, from run.db where it has them and otherwise from the workers, by way of run.db."""

    def __init__(self, setup: Setup, storage: Storage, pool: Pool, on_result: Callable[[], None]) -> None:
        self._storage, self._pool, self._on_result = storage, pool, on_result
        self._modules = tuple(setup.module_copies.values())
        self._max_seconds = setup.config.max_seconds
        self._scorers = {c.id: CaseScorer(c.files, setup.config.metric, setup.config.objective) for c in setup.cases}
        self._voxels = {case.id: math.prod(case.files.shape) for case in setup.cases}
        self._strategies: dict[int, Strategy] = {}

    def data_of(self, strategy: Strategy) -> dict[str, Any]:
        """As run.db has it: without a name, and with the run's copies of the user's modules if it needs any."""
        needs_modules = any(step.operation.family == "user" for step in strategy.steps)
        return Strategy("", strategy.steps, strategy.fusion, modules=self._modules if needs_modules else ()).to_data()

    def key_of(self, strategy: Strategy) -> int:
        key = self._storage.add_strategy(self.data_of(strategy))
        self._strategies[key] = strategy
        return key

    def strategy(self, key: int) -> Strategy:
        if key not in self._strategies:
            data = self._storage.data_of(key)
            data.pop("modules", None)  # they are imported already
            self._strategies[key] = read_strategy(Document(Path(FILE_NAME), data))
        return self._strategies[key]

    def results(
        self, keys: Iterable[int], cases: Sequence[str], *, describe: bool = False, timed: bool = True
    ) -> dict[int, dict[str, Result]]:
        """Each strategy's results, by key, including all of `cases`.

        With `describe`, features are stored too. Without `timed`, `max_seconds` cuts nothing off.
        """
        # In this order, chains that begin alike follow each other while the worker still holds their common steps.
        ordered = sorted(set(keys), key=lambda key: _work_order(self.strategy(key)))
        while True:
            results = {key: self._storage.results(key) for key in ordered}
            described = self._storage.features(PREDICTION) if describe else cases
            todo = {case: [] if case in described else [PREDICTION] for case in cases}
            for key in ordered:
                described = self._storage.features(key) if describe else cases
                for case in cases:
                    if not _is_done(results[key].get(case), case in described, timed):
                        todo[case].append(key)
            if not any(todo.values()):
                return results
            self._work(todo, describe, self._max_seconds if timed else None)

    def _work(self, todo: Mapping[str, list[int]], describe: bool, limit: float | None) -> None:
        batches = self._batches(todo)
        jobs = []
        for case, keys in batches:
            timeout = 2 * limit + _LOADING_SECONDS if limit else timeout_for(self._voxels[case])
            jobs.append(Job(case, [self._call(key, case, limit, describe) for key in keys], timeout))
        failures = {}
        for position, index, reply in self._pool.run(jobs):
            case, keys = batches[position]
            key = keys[index]
            if not isinstance(reply, Failure):
                self._storage.add(key, case, *reply)
            elif key == PREDICTION or reply.kind not in ("died", "hung"):
                failures[case] = reply
            elif reply.kind == "hung" and limit:
                self._storage.add(key, case, Result(None, None, 2 * limit + _LOADING_SECONDS), None)
            else:
                failures[case] = replace(reply, message=f"{reply.message}\n  while running {self.strategy(key)}")
            self._storage.commit_if_due()
            self._on_result()
        self._storage.commit()
        if failures:
            raise CasesFailed.of(dict(sorted(failures.items())), {})

    def _call(self, key: int, case: str, limit: float | None, describe: bool) -> Callable[[], object]:
        if key == PREDICTION:
            return self._scorers[case].describe_prediction
        return partial(self._scorers[case].score, self.strategy(key), limit, describe)

    def _batches(self, todo: Mapping[str, list[int]]) -> list[tuple[str, list[int]]]:
        """The longest first, and cut up where there are too few cases to keep every worker busy."""
        cases = sorted((case for case in todo if todo[case]), key=lambda case: -self._voxels[case] * len(todo[case]))
        pieces = math.ceil(2 * self._pool.size / len(cases)) if self._pool.size > 1 else 1
        batches = []
        for case in cases:
            length = max(2, math.ceil(len(todo[case]) / pieces))
            batches += [(case, todo[case][start : start + length]) for start in range(0, len(todo[case]), length)]
        return batches


def _work_order(strategy: Strategy) -> list[str]:
    return [repr(strategy.fusion), *(f"{step.first_stage or ''}{step}" for step in strategy.steps)]


def _is_done(result: Result | None, described: bool, timed: bool) -> bool:
    if result is None:
        return False
    if result.score:
        return described
    return bool(result.error) or timed  # one that was cut off runs again once there is no limit

"""What a sweep's worker does with its case."""

import hashlib
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from numba.core.compiler_lock import global_compiler_lock

from ..kernels.jit import clock
from ..metrics.composite import Score
from ..metrics.settings import MetricSettings
from ..morphology.features import mask_features, prediction_features
from ..strategy.chain import Strategy
from ..strategy.evaluate import Evaluator
from ..volumes.cases import Case
from .objective import objective_of
from .records import Result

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
        probabilities = evaluator.bench.probabilities(strategy.fusion)
        started = clock()
        try:
            with _cut_off(None if max_seconds is None else 1.5 * max_seconds + 0.5):
                outcome = evaluator.bench.run(strategy)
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
        return None, prediction_features(_loaded(self.case, self.settings)[0].bench.probabilities())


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

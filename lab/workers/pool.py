"""Running one function on many cases, what every kind of pool takes and gives back, and sizing one."""

import math
import re
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Literal, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, TextColumn, TimeRemainingColumn

from ..errors import InputError, SheetlabError
from ..io.machine import usable_cpus, usable_memory
from ..kernels.threads import thread_count
from ..registry.operation import has_user_operations

K = TypeVar("K")
T = TypeVar("T")
R = TypeVar("R")

_TIMEOUT_SECONDS = 1800.0
_USUAL_VOXELS = 320**3
_MOST_LISTED = 20
_JOBS_PER_WORKER = 32  # in one wave: workers then idle for about a sixtieth of it, at its end
_CALLS_PER_JOB = 8
_BYTES_PER_WORKER = 200e6
_KEPT_BYTES_PER_VOXEL = 20  # the case, its label, and the results kept for sharing
_BUSY_BYTES_PER_VOXEL = 36  # with one operation's temporaries
_LARGE = 2**29  # voxels, about 812 cubed: 2 GB as float32, and several times that while a chain runs
_MOST_KEPT = 200  # each holds a file descriptor, and 256 is a common limit


@dataclass(frozen=True)
class Job:
    """Calls to make in order, in a process that serves this case alone."""

    case: Any
    calls: Sequence[Callable[[], Any]]
    timeout: float | None = None
    """The seconds after which one call counts as hung, however busy it is."""


@dataclass(frozen=True)
class Failure:
    """Stands in for the result of a call, and ends its job."""

    kind: Literal["input", "error", "died", "hung"]
    message: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, SheetlabError):
            return cls("input" if isinstance(error, InputError) else "error", str(error))
        if isinstance(error, ModuleNotFoundError):
            return cls("error", f"{error}; install it wherever the workers run")
        if isinstance(error, MemoryError):
            return cls("died", "its worker ran out of memory; try fewer workers")
        if isinstance(error, OSError) and error.filename and error.strerror:
            return cls("error", f"{error.filename}: {error.strerror}")
        return cls("error", "".join(traceback.format_exception(error)).rstrip())


Reply = tuple[int, int, Any]
"""A job's position, a call's position in that job, and the call's result or `Failure`."""


class Pool(ABC):
    """Replies come as they are ready. A call whose worker died or hung is made once more before it fails."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many jobs run at once."""

    @abstractmethod
    def run(self, jobs: Sequence[Job]) -> Iterator[Reply]: ...

    @abstractmethod
    def close(self) -> None: ...

    def stream(
        self, calls: Iterable[tuple[K, Callable[[], R]]], count: int, timeout: float, name: str
    ) -> Iterator[tuple[K, R | Failure]]:
        """The key and outcome of each of `count` calls that belong to no case, taking a bounded number at a time."""
        waiting, jobs_per_wave = iter(calls), _JOBS_PER_WORKER * self.size
        per_job = max(1, min(_CALLS_PER_JOB, count // jobs_per_wave))
        batches = iter(lambda: list(islice(waiting, per_job)), [])
        while wave := list(islice(batches, jobs_per_wave)):
            # All of one case, so that a worker goes on from call to call.
            jobs = [Job(None, [call for _, call in batch], timeout) for batch in wave]
            yield from ((wave[job][call][0], outcome) for job, call, outcome in self.run(jobs))


class InProcessPool(Pool):
    """No workers. An exception that is not among `caught` travels on, for a debugger to catch."""

    size = 1

    def __init__(self, *caught: type[Exception]) -> None:
        self._caught = caught

    def run(self, jobs: Sequence[Job]) -> Iterator[Reply]:
        for position, job in enumerate(jobs):
            for index, call in enumerate(job.calls):
                try:
                    result = call()
                except self._caught as error:
                    yield position, index, Failure.of(error)
                    break
                yield position, index, result

    def close(self) -> None:
        pass


class CasesFailed(SheetlabError):
    """Some cases failed. `failures` says why, by id, and `results` holds those of the other cases."""

    results: dict[Any, Any]
    failures: dict[Any, str]

    @staticmethod
    def of(failures: Mapping[Any, Failure], results: Mapping[Any, Any]) -> "CasesFailed":
        lines = []
        for case, failure in failures.items():
            # As a file's name or after "case", for an id such as "a" or "1" stands in many a sentence.
            named = rf"(^|[/\\]|case '?){re.escape(str(case))}(?![\w-])"
            names_its_case = failure.kind == "input" and re.search(named, failure.message)
            lines.append(failure.message if names_its_case else f"case {case}: {failure.message}")
        if len(lines) > _MOST_LISTED:
            lines[_MOST_LISTED:] = [f"These failed too: {', '.join(map(str, list(failures)[_MOST_LISTED:]))}"]
        bad_input = all(failure.kind == "input" for failure in failures.values())
        error = (_CasesRefused if bad_input else CasesFailed)("\n".join(lines))
        error.results = dict(results)
        error.failures = {case: failure.message for case, failure in failures.items()}
        return error


class _CasesRefused(CasesFailed, InputError):
    """Bad input is an `InputError` whichever process found it."""


@dataclass(frozen=True)
class TaskStream:
    """A pool's `stream`, with a progress bar."""

    pool: Pool
    timeout: float

    def run(
        self, calls: Iterable[tuple[K, Callable[[], R]]], count: int, description: str = "Reading"
    ) -> Iterator[tuple[K, R]]:
        """Each call's key and result, as they finish. The first failure is raised."""
        with progress_bar() as bar:
            line = bar.add_task(description, total=count)
            for key, outcome in self.pool.stream(calls, count, self.timeout, description):
                if isinstance(outcome, Failure):
                    raise (InputError if outcome.kind == "input" else SheetlabError)(outcome.message)
                bar.advance(line)
                yield key, outcome


def map_cases(
    function: Callable[[T], R],
    tasks: Mapping[K, T],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    voxels: int = 0,
    description: str = "",
) -> dict[K, R]:
    """Call `function(task)` for each id, each in a fresh process, and give the results in the order of `tasks`.

    `workers=0` runs in this process. `voxels`, of the largest case, sizes the pool and sets the time after which a busy
    worker counts as hung; without it only an idle one does. If cases fail, the rest are finished before `CasesFailed`.
    """
    if not tasks:
        return {}
    timeout = timeout_for(voxels) if voxels else None
    jobs = [Job(case, [partial(function, task)], timeout) for case, task in tasks.items()]
    outcomes = {}
    # Starting a worker takes longer than most single cases. It is kept for what may crash, hang or exhaust the memory.
    alone = len(jobs) == 1 and workers is None and scheduler is None and voxels > 0 and fits_in_memory([voxels])
    pool = InProcessPool(Exception) if alone and not has_user_operations() else open_pool(workers, scheduler, voxels)
    with closing(pool), progress_bar() as bar:
        line = bar.add_task(description, total=len(jobs))
        for position, _, outcome in pool.run(jobs):
            outcomes[jobs[position].case] = outcome
            bar.advance(line)
    results = {case: outcomes[case] for case in tasks if not isinstance(outcomes[case], Failure)}
    if len(results) < len(tasks):
        raise CasesFailed.of({case: outcomes[case] for case in tasks if case not in results}, results)
    return results


def open_pool(workers: int | None, scheduler: str | None, voxels: int, *, keep_cases: bool = False) -> Pool:
    """The pool that the user's options ask for. With `keep_cases`, workers wait for more jobs while memory allows."""
    from .cluster import ClusterPool  # both modules import this one
    from .local import ProcessPool

    if workers is not None and workers < 0:
        raise InputError(f"workers must be 0 or more, not {workers}")
    if scheduler is not None:
        return ClusterPool(scheduler, voxels, keep_cases=keep_cases)
    if workers == 0:
        return InProcessPool(SheetlabError, OSError)
    keep = max(1, workers_to_keep(voxels)) if keep_cases else 0
    threads = min(workers, thread_count()) if workers else thread_count()
    return ProcessPool(workers or default_workers(voxels), keep, threads)


def default_workers(voxels: int) -> int:
    """As many as can work at once on cases of this size."""
    return max(1, min(usable_cpus(), int(usable_memory() // (_BYTES_PER_WORKER + _BUSY_BYTES_PER_VOXEL * voxels))))


def workers_to_keep(voxels: int, memory: int | None = None) -> int:
    """As many as can wait with their cases loaded, leaving half of the free memory, or of `memory`, to others."""
    usable = min(usable_memory(), memory) if memory else usable_memory()
    return min(_MOST_KEPT, int(usable / 2 // (_BYTES_PER_WORKER + _KEPT_BYTES_PER_VOXEL * voxels)))


def fits_in_memory(*shapes: Sequence[int]) -> bool:
    """Whether volumes of these shapes run whole, unless blocks are asked for."""
    voxels = sum(map(math.prod, shapes))
    return not voxels or (voxels <= _LARGE and workers_to_keep(voxels) > 0)


def timeout_for(voxels: int) -> float:
    """Seconds that no sound call on a case of this size comes near."""
    return _TIMEOUT_SECONDS * max(1.0, voxels / _USUAL_VOXELS)


def progress_bar(*last_columns: ProgressColumn) -> Progress:
    """A bar on stderr that clears itself, and stays out of log files. By default it ends in the time left."""
    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        *(last_columns or [TimeRemainingColumn()]),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        disable=not console.is_terminal,
    )

"""How many threads a call may use, and working on several items with them. Kernels and NumPy release the GIL."""

import math
import operator
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from ..io.machine import usable_cpus

T = TypeVar("T")
R = TypeVar("R")

_FEWEST_VOXELS = 160**3
_SLAB_VOXELS = 1 << 20
_FEWEST_ROWS = 8000
_RANGES_PER_THREAD = 2  # so that a thread that starts late or has costly rows does not hold up the rest

_limit: ContextVar[int | None] = ContextVar("threads", default=None)
_helpers: ContextVar[ThreadPoolExecutor | None] = ContextVar("helpers", default=None)


def thread_count() -> int:
    """How many threads the current call may use: its share in a worker, or else every usable CPU."""
    return _limit.get() or _machine_threads()


@cache
def _machine_threads() -> int:
    # Other pools (Dask, joblib, torchrun) tell their workers' libraries through this variable.
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(usable_cpus(), int(asked))) if asked.isdecimal() else usable_cpus()


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    token = _limit.set(count)
    try:
        yield
    finally:
        _limit.reset(token)


def call_with_threads(count: int, call: Callable[[], R]) -> R:
    with limit_threads(count):
        return call()


@contextmanager
def keeping_threads() -> Iterator[ThreadPoolExecutor]:
    """Gives the threads that help all the calls inside it. They end with it, so forking stays safe.

    A new thread costs a fifth of a millisecond, which adds up over many short calls.
    """
    if helpers := _helpers.get():
        yield helpers
        return
    with ThreadPoolExecutor(max(1, thread_count() - 1)) as helpers:
        token = _helpers.set(helpers)
        try:
            yield helpers
        finally:
            _helpers.reset(token)


def map_in_threads(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`[function(item) for item in items]`, on as many threads as this call may use.

    Items are started in order, so put the longest first. Calls inside `function` are helped by the same threads, as
    they come free. If some fail, no more are started and the first one's error is raised.
    """
    waiting = deque(enumerate(items))
    count = min(thread_count(), len(waiting))
    if count <= 1:
        return [function(item) for _, item in waiting]
    results: list[Any] = [None] * len(waiting)
    errors: dict[int, BaseException] = {}

    def work() -> None:
        while not errors:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = function(item)
            except BaseException as error:
                errors[index] = error

    with keeping_threads() as helpers:
        others = [helpers.submit(copy_context().run, work) for _ in range(count - 1)]
        work()
        for other in others:
            if not other.cancel():  # one that has not begun may be waiting for this very thread
                other.result()
    if errors:
        raise errors[min(errors)]
    return results


def call_in_threads(*calls: Callable[[], Any], voxels: int) -> list[Any]:
    """Each call's result. They work on a volume of `voxels`; a small one is done sooner than threads can share it."""
    with limit_threads(thread_count() if voxels >= _FEWEST_VOXELS else 1):
        return map_in_threads(operator.call, calls)


def map_ranges(function: Callable[[slice], R], count: int) -> list[R]:
    """Call `function` on ranges that make up `count` rows of a table, in threads. No row may depend on the cuts."""
    parts = max(1, min(_RANGES_PER_THREAD * thread_count(), count // _FEWEST_ROWS)) if thread_count() > 1 else 1
    return map_in_threads(function, (slice(count * k // parts, count * (k + 1) // parts) for k in range(parts)))


def share_rows(kernel: Callable[..., object], count: int, *arguments: object) -> None:
    """The same for a kernel that takes the start and the end of its rows before its other `arguments`."""
    map_ranges(lambda rows: kernel(rows.start, rows.stop, *arguments), count)


def for_each_slab(function: Callable[[slice], R], shape: Sequence[int]) -> list[R]:
    """Call `function` on ranges of z, in threads. A slab's temporaries are small enough for the processor's cache."""
    step = max(1, _SLAB_VOXELS // max(1, math.prod(shape[1:])))
    slabs = (slice(z, z + step) for z in range(0, shape[0], step))
    return call_in_threads(*(partial(function, slab) for slab in slabs), voxels=math.prod(shape))


if TYPE_CHECKING:
    cached = cached_property
else:

    class cached(cached_property):
        """`cached_property` as from Python 3.12. In 3.11 all instances share one lock, so threads would take turns."""

        def __get__(self, instance, owner=None):
            return self if instance is None else instance.__dict__.setdefault(self.attrname, self.func(instance))

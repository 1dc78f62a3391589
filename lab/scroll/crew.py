"""Handing a long stream of calls to a pool, a bounded number at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from ..errors import InputError, SheetlabError
from ..workers.pool import Failure, Job, Pool, progress_bar

K = TypeVar("K")
R = TypeVar("R")

_JOBS_PER_WORKER = 32  # in one wave: workers then idle for about a sixtieth of it, at its end
_CALLS_PER_JOB = 8


@dataclass(frozen=True)
class Crew:
    pool: Pool
    patience: float

    @property
    def size(self) -> int:
        return self.pool.size

    def run(
        self, calls: Iterable[tuple[K, Callable[[], R]]], count: int, description: str = "Reading"
    ) -> Iterator[tuple[K, R]]:
        """Each call's key and result, as they finish. The first failure is raised."""
        stream = iter(calls)
        per_job = max(1, min(_CALLS_PER_JOB, count // (_JOBS_PER_WORKER * self.size)))
        batches = iter(lambda: list(islice(stream, per_job)), [])
        with progress_bar() as bar:
            line = bar.add_task(description, total=count)
            while wave := list(islice(batches, _JOBS_PER_WORKER * self.size)):
                # All of one case, so that a local worker goes on from block to block.
                jobs = [Job("scroll", [call for _, call in batch], self.patience) for batch in wave]
                for job, call, result in self.pool.run(jobs):
                    if isinstance(result, Failure):
                        raise (InputError if result.kind == "input" else SheetlabError)(result.message)
                    bar.advance(line)
                    yield wave[job][call][0], result

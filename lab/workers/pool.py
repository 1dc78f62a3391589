"""Running one function on many cases."""

from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import TypeVar

from ..errors import InputError
from .jobs import CasesFailed as CasesFailed
from .jobs import Failure, Job, Pool
from .local import InProcessPool, ProcessPool
from .progress import progress_bar
from .remote import ClusterPool
from .resources import default_workers, workers_to_keep

K = TypeVar("K")
T = TypeVar("T")
R = TypeVar("R")

_PATIENCE_SECONDS = 1800.0
_USUAL_VOXELS = 320**3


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
    jobs = [
        Job(case, [partial(function, task)], patience_for(voxels) if voxels else None) for case, task in tasks.items()
    ]
    outcomes = {}
    with (
        closing(open_pool(workers, scheduler, voxels)) as pool,
        progress_bar() as bar,
    ):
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
    if workers is not None and workers < 0:
        raise InputError(f"workers must be 0 or more, not {workers}")
    if scheduler is not None:
        return ClusterPool(scheduler)
    if workers == 0:
        return InProcessPool()
    return ProcessPool(workers or default_workers(voxels), max(1, workers_to_keep(voxels)) if keep_cases else 0)


def patience_for(voxels: int) -> float:
    """Seconds that no sound call on a case of this size comes near."""
    return _PATIENCE_SECONDS * max(1.0, voxels / _USUAL_VOXELS)

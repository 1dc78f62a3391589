"""A pool on a Dask cluster."""

import pickle
import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

import cloudpickle

from ..errors import SheetlabError
from .cluster import connect, require_worker
from .jobs import Failure, Job, Reply
from .local import ProcessPool

_CHECK_SECONDS = 5.0

_thread = threading.local()


class ClusterPool:
    """Dask places the jobs, and moves them when one of its workers is lost."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._client = connect(address)
        self.size = max(1, sum(self._client.nthreads().values()))

    def run(self, jobs: Sequence[Job]) -> Iterator[Reply]:
        from distributed import KilledWorker

        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        positions = {}
        for position, job in enumerate(jobs):
            future = self._client.submit(_run_job, cloudpickle.dumps(job), pure=False, priority=-position)
            positions[future] = position
            future.add_done_callback(finished.put)
        try:
            while positions:
                try:
                    future = finished.get(timeout=_CHECK_SECONDS)
                except queue.Empty:
                    require_worker(self._client)
                    continue
                position = positions.pop(future)
                try:
                    results = pickle.loads(future.result())
                except KilledWorker:
                    results = [Failure("died", "every Dask worker that took it died")]
                yield from ((position, index, result) for index, result in enumerate(results))
        except (CancelledError, OSError) as error:
            raise SheetlabError(f"{self._address}: lost the scheduler ({type(error).__name__})") from None
        except ImportError as error:
            raise SheetlabError(f"{self._address}: install the same packages on every worker: {error}") from None

    def close(self) -> None:
        self._client.close()


def _run_job(job: bytes) -> bytes:
    # Dask cannot stop a task that hangs, nor give each a fresh process, so each of its threads drives a pool of one.
    if not hasattr(_thread, "pool"):
        _thread.pool = ProcessPool(1)
    return bytes(cloudpickle.dumps([result for _, _, result in _thread.pool.run([pickle.loads(job)])]))

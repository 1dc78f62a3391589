"""A pool on a dask.distributed cluster."""

import pickle
import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

import cloudpickle

from ..errors import InputError, SheetlabError
from .local import ProcessPool
from .pool import Failure, Job, Reply

if TYPE_CHECKING:
    from distributed import Client

CONNECT_SECONDS = 10.0
WORKER_SECONDS = 120.0
_CHECK_SECONDS = 5.0

_thread = threading.local()


def connect(address: str) -> "Client":
    """A client of a scheduler that has a worker. Close it, or use it in a `with` block."""
    try:
        from distributed import Client
    except ImportError:
        raise SheetlabError("a scheduler needs the distributed package: pip install distributed") from None
    if not address.strip():  # the client would start a cluster of its own
        raise InputError("the scheduler's address is empty; write it as tcp://HOST:PORT")
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise InputError(f"{address}: not a scheduler's address ({error}); write it as tcp://HOST:PORT") from None
    except OSError:
        raise InputError(f"{address}: no Dask scheduler answers there; start one with `dask scheduler`") from None
    try:
        require_worker(client)
    except BaseException:
        client.close()
        raise
    return client


def require_worker(client: "Client") -> None:
    """Wait a while for a first worker, or a new one: without any, tasks would wait for ever."""
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError:
        address = client.scheduler_info()["address"]
        raise SheetlabError(
            f"{address}: the scheduler has no workers; start some with `dask worker {address}`"
        ) from None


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

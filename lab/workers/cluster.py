"""A pool on a dask.distributed cluster.

Calls that belong to no case, such as a scroll's blocks, are plain Dask tasks. A case's job is a task that drives a
child process, because Dask cannot stop a call that hangs, nor keep a case loaded apart from the others.
"""

import logging
import math
import pickle
import queue
import threading
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import cloudpickle

from ..errors import InputError, SheetlabError
from ..kernels.threads import call_with_threads
from ..registry.modules import package_digest
from .local import ProcessPool
from .pool import Failure, Job, K, Pool, R, Reply, workers_to_keep

if TYPE_CHECKING:
    from distributed import Client

CONNECT_SECONDS = 10.0
WORKER_SECONDS = 120.0
_CHECK_SECONDS = 2.0
_TASKS_PER_THREAD = 8  # submitted ahead, so that no thread waits for this process

# In a Dask worker: the pool of children for each command that it serves, and how many jobs each is running.
_pools: dict[str, ProcessPool] = {}
_running: Counter[str] = Counter()
_pools_lock = threading.Lock()


class ClusterPool(Pool):
    """Dask places the tasks, and moves them when one of its workers is lost."""

    def __init__(self, address: str, voxels: int, *, keep_cases: bool) -> None:
        self._address, self._name = address, uuid.uuid4().hex
        self._kept_voxels = voxels if keep_cases else None
        self._homes: dict[Any, set[str]] = defaultdict(set)
        """For each case, the workers that have loaded it."""
        self._pending: dict[Any, Any] = {}
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._threads: dict[str, int] = {}
        self._counted_at = -math.inf
        with ExitStack() as stack:
            stack.enter_context(_quiet_dask())
            self._client = stack.enter_context(connect(address))
            stack.callback(self._end_children)
            self._stack = stack.pop_all()

    @property
    def size(self) -> int:
        """It follows workers that join or leave."""
        if time.monotonic() - self._counted_at > _CHECK_SECONDS:
            with self._reporting_loss():
                self._threads, self._counted_at = self._client.nthreads(), time.monotonic()
        return max(1, sum(self._threads.values()))

    def run(self, jobs: Sequence[Job]) -> Iterator[Reply]:
        self._counted_at = -math.inf
        jobs_per_thread = math.ceil(len(jobs) / self.size)
        room = Counter({worker: threads * jobs_per_thread for worker, threads in self._threads.items()})
        for position, job in enumerate(jobs):
            # A case goes back to a worker that holds it, unless that one has its share of the jobs already.
            home = max(self._homes[job.case], key=room.__getitem__, default="")
            placement = {"workers": [home], "allow_other_workers": True} if room[home] > 0 else {}
            room[home] -= 1
            call = partial(_run_job, self._name, self._kept_voxels, cloudpickle.dumps(job))
            self._submit(position, call, "case", priority=-position, **placement)
        while self._pending:
            position, outcome = self._next_outcome()
            if isinstance(outcome, Failure):
                yield position, 0, outcome
                continue
            worker, results = outcome
            if self._kept_voxels is not None:
                self._homes[jobs[position].case].add(worker)
            yield from ((position, index, result) for index, result in enumerate(results))

    def stream(
        self, calls: Iterable[tuple[K, Callable[[], R]]], count: int, timeout: float, name: str
    ) -> Iterator[tuple[K, R | Failure]]:
        waiting = iter(calls)
        while True:
            for key, call in islice(waiting, max(0, _TASKS_PER_THREAD * self.size - len(self._pending))):
                self._submit(key, call, name)
            if not self._pending:
                return
            yield self._next_outcome()

    def close(self) -> None:
        self._stack.close()

    def _submit(self, key: Any, call: Callable[[], Any], name: str, **options: Any) -> None:
        # Dask's dashboard groups tasks by the part of their key before the hyphen.
        task_key = f"{name.lower().replace(',', '').replace(' ', '_')}-{uuid.uuid4().hex}"
        with self._reporting_loss():
            future = self._client.submit(_versioned(), cloudpickle.dumps(call), key=task_key, **options)
        self._pending[future] = key
        future.add_done_callback(self._finished.put)

    def _next_outcome(self) -> tuple[Any, Any]:
        from distributed import KilledWorker

        with self._reporting_loss():
            while True:
                with suppress(queue.Empty):
                    future = self._finished.get(timeout=_CHECK_SECONDS)
                    break
                require_worker(self._client)
            key = self._pending.pop(future)
            try:
                outcome = future.result()
            except KilledWorker:
                return key, Failure("died", "every Dask worker that took it died; if memory ran out, give each more")
        if isinstance(outcome, str):
            raise SheetlabError(
                f"the Dask worker {outcome} does not run this version of sheetlab; "
                "install the same one on every machine, and restart the workers"
            )
        return key, pickle.loads(outcome)

    @contextmanager
    def _reporting_loss(self) -> Iterator[None]:
        try:
            yield
        except SheetlabError:
            raise
        except Exception as error:  # a client without its scheduler fails in many ways
            if self._client.status == "running" and not isinstance(error, CancelledError | OSError):
                raise
            raise SheetlabError(f"{self._address}: lost the scheduler; restart it, and run this again") from None

    def _end_children(self) -> None:
        if self._client.status == "running" and self._homes:
            with suppress(Exception):  # a worker that is not reached ends them when it next gets a job
                self._client.run(_close_pool, self._name)


@contextmanager
def connect(address: str) -> Iterator["Client"]:
    """A client of a scheduler that has a worker."""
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
        yield client
    finally:
        with suppress(Exception):
            client.close()


def require_worker(client: "Client") -> None:
    """Wait a while for a first worker, or a new one: without any, tasks would wait for ever."""
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError:
        address = client.scheduler_info()["address"]
        raise SheetlabError(
            f"{address}: the scheduler has no workers; start some with `dask worker {address}`"
        ) from None


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """Its client logs a traceback for each failure that we report in a line."""
    with suppress(ImportError):
        import distributed  # noqa: F401  (it sets its loggers' levels when imported)
    loggers = [logging.getLogger(name) for name in ("distributed", "distributed.client")]
    with ExitStack() as stack:
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def _versioned() -> Callable[[bytes], bytes | str]:
    """The function of every task. It is sent by value, so it runs whatever the worker has installed, or lacks."""
    package, version = __name__.partition(".")[0], package_digest()

    def task(call: bytes) -> bytes | str:
        """The pickled outcome or, from a worker that has another version of sheetlab, its address."""
        from importlib import import_module

        with suppress(ImportError, AttributeError):
            if import_module(f"{package}.registry.modules").package_digest() == version:
                return bytes(import_module(f"{package}.workers.cluster")._outcome_of(call))
        return str(import_module("distributed").get_worker().address)

    return task


def _outcome_of(call: bytes) -> bytes:
    try:
        return bytes(cloudpickle.dumps(call_with_threads(1, pickle.loads(call))))
    except Exception as error:
        return pickle.dumps(Failure.of(error))


def _run_job(command: str, kept_voxels: int | None, job: bytes) -> tuple[str, list[Any]]:
    """In a Dask worker: its address, and the job's results."""
    from distributed import get_worker

    worker = get_worker()
    with _pools_lock:
        for abandoned in [other for other in _pools if other != command and not _running[other]]:
            _pools.pop(abandoned).close()
        if command not in _pools:
            limit = worker.memory_manager.memory_limit
            keep = 0 if kept_voxels is None else max(1, workers_to_keep(kept_voxels, limit))
            _pools[command] = ProcessPool(worker.state.nthreads, keep)
        pool = _pools[command]
        _running[command] += 1
    try:
        return worker.address, [result for _, _, result in pool.run([pickle.loads(job)])]
    finally:
        with _pools_lock:
            _running[command] -= 1


def _close_pool(command: str) -> None:
    with _pools_lock:
        pool = _pools.pop(command, None)
    if pool:
        pool.close()

"""Pools on this machine."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from ..errors import SheetlabError
from . import launch
from .jobs import Failure, Job, Reply
from .worker import Worker

_WATCH_SECONDS = 0.5


class InProcessPool:
    """No workers. An unexpected exception travels on, for a debugger to catch."""

    size = 1

    def run(self, jobs: Sequence[Job]) -> Iterator[Reply]:
        for position, job in enumerate(jobs):
            for index, call in enumerate(job.calls):
                try:
                    result = call()
                except (SheetlabError, OSError) as error:
                    yield position, index, Failure.of(error)
                    break
                yield position, index, result

    def close(self) -> None:
        pass


class ProcessPool:
    """`size` workers at work, each driven by a thread, and up to `keep` in all, waiting for more of their case."""

    def __init__(self, size: int, keep: int = 0) -> None:
        self.size = size
        self._keep = keep
        self._launcher = launch.Forker() if launch.CAN_FORK else launch.Spawner()
        self._threads = ThreadPoolExecutor(size)
        self._lock = threading.Lock()
        self._waiting: list[Worker] = []
        self._busy: set[Worker] = set()
        self._closed = False

    def run(self, jobs: Sequence[Job]) -> Iterator[Reply]:
        # Waiting workers get their jobs first, before newcomers take their places.
        loaded = {worker.case for worker in self._waiting}
        todo = deque(sorted(enumerate(jobs), key=lambda item: item[1].case not in loaded))
        events: queue.SimpleQueue[Reply | Future[None]] = queue.SimpleQueue()
        running = min(self.size, len(jobs))
        for _ in range(running):
            self._threads.submit(self._work_through, todo, events.put).add_done_callback(events.put)
        watched = time.monotonic()
        while running:
            try:
                event = events.get(timeout=_WATCH_SECONDS)
            except queue.Empty:
                pass
            else:
                if isinstance(event, Future):
                    event.result()
                    running -= 1
                else:
                    yield event
            if (seconds := time.monotonic() - watched) >= _WATCH_SECONDS:
                for worker in self._busy.copy():
                    worker.watch(min(seconds, 4 * _WATCH_SECONDS))  # a longer gap means that we were suspended
                watched = time.monotonic()

    def _work_through(self, todo: deque[tuple[int, Job]], report: Callable[[Reply], None]) -> None:
        while not self._closed:
            try:
                position, job = todo.popleft()
            except IndexError:
                return
            for index, result in enumerate(self._results(job)):
                report((position, index, result))

    def _results(self, job: Job) -> Iterator[Any]:
        done, retried = 0, None
        while done < len(job.calls) and not self._closed:
            worker = self._take(job.case)
            failure = None
            for result in worker.call(job.calls[done:], job.patience):
                if isinstance(result, Failure):
                    failure = result
                else:
                    done += 1
                    yield result
            self._release(worker, reusable=failure is None)
            if failure and failure.kind in ("input", "error"):
                yield failure
                return
            if failure and retried == done:
                yield replace(failure, message=f"{failure.message} (tried twice)")
                return
            retried = done

    def _take(self, case: Any) -> Worker:
        with self._lock:
            worker = next((worker for worker in self._waiting if worker.case == case), None)
            full = len(self._waiting) + len(self._busy) >= max(self._keep, self.size)
            # Cases come round in turn, so the one that has just been served is needed last.
            evicted = self._waiting.pop() if worker is None and full and self._waiting else None
            if worker:
                self._waiting.remove(worker)
                self._busy.add(worker)
                return worker
        if evicted:
            evicted.close()
        worker = Worker(self._launcher, case)
        with self._lock:
            self._busy.add(worker)
        if self._closed:
            worker.kill()
        return worker

    def _release(self, worker: Worker, *, reusable: bool) -> None:
        with self._lock:
            self._busy.discard(worker)
            if reusable and self._keep and not worker.ended:
                self._waiting.append(worker)
                return
        worker.close()

    def close(self) -> None:
        self._closed = True
        for worker in (*self._busy.copy(), *self._waiting):
            worker.kill()
        self._launcher.close()
        self._threads.shutdown()
        for worker in (*self._waiting, *self._busy):
            worker.close()

"""Pools on this machine, and watching their workers."""

import pickle
import queue
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import cloudpickle
import psutil

from ..kernels.threads import call_with_threads
from .pool import Failure, Job, Pool, Reply
from .process import CAN_FORK, ForkServer, Preload, receive, send, spawn

_WATCH_SECONDS = 0.5


STALL_SECONDS = 60.0
"""A call that has used no CPU for this long is waiting for something that will not come."""


class Worker:
    """The parent's side of one worker: it sends calls, and notices that the worker died or hangs."""

    def __init__(self, server: ForkServer | None, case: Any) -> None:
        self.case = case
        self.ended = False
        self._server = server
        self._process = server.fork() if server else spawn()
        self._lock = threading.Lock()
        self._code: int | None = None
        self._hung = ""
        self._timeout: float | None = None
        self._call_seconds = self._stalled_seconds = 0.0
        self._activity = 0.0

    def call(self, calls: Sequence[Callable[[], Any]], timeout: float | None) -> Iterator[Any]:
        """Each call's result, up to and including the first `Failure`."""
        self._timeout = timeout
        self._call_seconds = self._stalled_seconds = 0.0
        request = cloudpickle.dumps(calls)
        with suppress(OSError, ValueError):  # if it is dead, reading says so
            send(self._process.requests, request)
        answered = 0
        while (message := receive(self._process.replies)) is not None:
            self._call_seconds = self._stalled_seconds = 0.0
            reply = pickle.loads(message)
            if isinstance(reply, Preload):
                if self._server:
                    self._server.preload |= reply
                return
            answered = len(calls) if isinstance(reply, Failure) else answered + 1
            yield reply
        self.close()
        if answered < len(calls):
            yield Failure("hung", self._hung) if self._hung else Failure("died", _describe_exit(self._code))

    def watch(self, seconds: float) -> None:
        """Note that `seconds` more have passed on its current call, and kill it if it hangs."""
        activity = self._measure_activity()
        self._call_seconds += seconds
        self._stalled_seconds = self._stalled_seconds + seconds if activity == self._activity else 0.0
        self._activity = activity
        if self._timeout is not None and self._call_seconds > self._timeout:
            self._hung = f"its worker hung: no answer in {self._timeout:.0f} s"
        elif self._stalled_seconds > STALL_SECONDS:
            self._hung = f"its worker hung: it did nothing for {STALL_SECONDS:.0f} s"
        if self._hung:
            self.kill()

    def _measure_activity(self) -> float:
        total = 0.0
        if self._call_seconds > STALL_SECONDS / 10:  # most calls end sooner, and listing children is slow
            with suppress(psutil.Error):
                worker = psutil.Process(self._process.pid)
                for process in (worker, *worker.children(recursive=True)):
                    total += sum(process.cpu_times()[:4])
                return total
        return time.monotonic()

    def kill(self) -> None:
        with self._lock:
            if not self.ended:
                self.ended = True
                self._code = self._process.end()

    def close(self) -> None:
        self.kill()
        for stream in (self._process.requests, self._process.replies):
            with suppress(OSError):
                stream.close()


class ProcessPool(Pool):
    """`size` workers at work, each driven by a thread, and up to `keep` in all, waiting for more of their case.

    The workers of one `run` share `threads` between them, and have at least one each.
    """

    def __init__(self, size: int, keep: int = 0, threads: int = 1) -> None:
        self._size, self._keep, self._shared_threads = size, keep, threads
        self._server = ForkServer() if CAN_FORK else None
        self._threads = ThreadPoolExecutor(size)
        self._lock = threading.Lock()
        self._waiting: list[Worker] = []
        self._busy: set[Worker] = set()
        self._closed = False
        self._watched_at = time.monotonic()

    @property
    def size(self) -> int:
        return self._size

    def run(self, jobs: Sequence[Job]) -> Iterator[Reply]:
        running = min(self.size, len(jobs))
        share = max(1, self._shared_threads // max(1, running))
        jobs = [replace(job, calls=[partial(call_with_threads, share, call) for call in job.calls]) for job in jobs]
        # Waiting workers get their jobs first, before newcomers take their places.
        loaded = {worker.case for worker in self._waiting}
        todo = deque(sorted(enumerate(jobs), key=lambda item: item[1].case not in loaded))
        events: queue.SimpleQueue[Reply | Future[None]] = queue.SimpleQueue()
        for _ in range(running):
            self._threads.submit(self._work_through, todo, events.put).add_done_callback(events.put)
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
            self._watch()

    def _watch(self) -> None:
        with self._lock:  # in a Dask worker, several threads call `run`
            seconds = time.monotonic() - self._watched_at
            if seconds < _WATCH_SECONDS:
                return
            self._watched_at += seconds
        for worker in self._busy.copy():
            worker.watch(min(seconds, 2 * _WATCH_SECONDS))  # a longer gap means that we were idle or suspended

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
            for result in worker.call(job.calls[done:], job.timeout):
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
            if worker:
                self._waiting.remove(worker)
                self._busy.add(worker)
                return worker
            full = len(self._waiting) + len(self._busy) >= max(self._keep, self.size)
            # Cases come round in turn, so the one that has just been served is needed last.
            evicted = self._waiting.pop() if full and self._waiting else None
        if evicted:
            evicted.close()
        worker = Worker(self._server, case)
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
        if self._server:
            self._server.close()
        self._threads.shutdown()
        for worker in (*self._waiting, *self._busy):
            worker.close()


def _describe_exit(code: int | None) -> str:
    if code is None or code >= 0:
        return "its worker died" + ("" if code is None else f" with exit code {code}")
    hint = "; if memory ran out, try fewer workers" if -code == signal.SIGKILL else ""
    return f"its worker died of signal {-code} ({signal.strsignal(-code)}){hint}"

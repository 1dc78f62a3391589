"""The parent's side of one worker: sending it calls, and noticing that it died or hangs."""

import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import cloudpickle
import psutil

from .child import receive, send
from .jobs import Failure
from .launch import Forker, Spawner
from .warming import Loaded

STALL_SECONDS = 60.0
"""A call that has used no CPU for this long is waiting for something that will not come."""


class Worker:
    def __init__(self, launcher: Forker | Spawner, case: Any) -> None:
        self.case = case
        self.ended = False
        self._launcher = launcher
        self._process = launcher.start()
        self._lock = threading.Lock()
        self._code: int | None = None
        self._hung = ""
        self._patience: float | None = None
        self._call_seconds = self._stalled_seconds = 0.0
        self._activity = 0.0

    def call(self, calls: Sequence[Callable[[], Any]], patience: float | None) -> Iterator[Any]:
        """Each call's result, up to and including the first `Failure`."""
        self._patience = patience
        self._call_seconds = self._stalled_seconds = 0.0
        request = cloudpickle.dumps(calls)
        with suppress(OSError, ValueError):  # if it is dead, reading says so
            send(self._process.requests, request)
        answered = 0
        while (message := receive(self._process.replies)) is not None:
            self._call_seconds = self._stalled_seconds = 0.0
            reply = pickle.loads(message)
            if isinstance(reply, Loaded):
                self._launcher.learn(reply)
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
        if self._patience is not None and self._call_seconds > self._patience:
            self._hung = f"its worker hung: no answer in {self._patience:.0f} s"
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


def _describe_exit(code: int | None) -> str:
    if code is None or code >= 0:
        return "its worker died" + ("" if code is None else f" with exit code {code}")
    hint = "; if memory ran out, try fewer workers" if -code == signal.SIGKILL else ""
    return f"its worker died of signal {-code} ({signal.strsignal(-code)}){hint}"

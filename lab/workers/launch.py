"""Starting and ending worker processes, without ever importing the user's main module again."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from typing import IO, Any

from .warming import Loaded

CAN_FORK = sys.platform == "linux"  # macOS's own libraries do not survive a fork

_BOOTSTRAP = "import json, sys; sys.path[:] = json.loads(sys.argv.pop()); from {module} import main; main()"


@dataclass(frozen=True)
class Process:
    pid: int
    requests: IO[bytes]
    replies: IO[bytes]
    end: Callable[[], int | None]
    """Kill it if it still runs, and give its exit code. To be called once."""


def _python(module: str, **options: Any) -> "subprocess.Popen[bytes]":
    code = _BOOTSTRAP.format(module=f"{__package__}.{module}")
    # The pool has a worker for each CPU already.
    environment = {"OPENBLAS_NUM_THREADS": "1", "ZARR_THREADING__MAX_WORKERS": "2", **os.environ}
    return subprocess.Popen(
        [sys.executable, "-P", "-c", code, json.dumps(sys.path, default=str)], env=environment, **options
    )


class Spawner:
    """Starts a new interpreter for each worker, which works everywhere."""

    def start(self) -> Process:
        process = _python("child", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert process.stdin and process.stdout

        def end() -> int:
            process.kill()
            return process.wait()

        return Process(process.pid, process.stdin, process.stdout, end)

    def learn(self, loaded: Loaded) -> None:
        pass

    def close(self) -> None:
        pass


class Forker:
    """Has a nursery fork each worker, with everything already loaded that earlier workers had to load."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._wanted = Loaded.likely()
        self._closed = False
        self._open()

    def _open(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            # A group of its own keeps Ctrl-C for the parent to handle, and lets one signal end all the workers.
            self._nursery = _python("nursery", stdin=theirs.fileno(), stdout=2, process_group=0)
        self._connection.send(("load", self._wanted))
        self._sent = self._wanted

    def learn(self, loaded: Loaded) -> None:
        self._wanted |= loaded  # losing a race here only makes one worker slower

    def start(self) -> Process:
        with self._lock:
            try:
                return self._fork()
            except (EOFError, OSError):
                if self._closed:
                    raise
                self._end_nursery()
                self._open()
                return self._fork()

    def _fork(self) -> Process:
        connection, wanted = self._connection, self._wanted
        if wanted != self._sent:
            connection.send(("load", wanted - self._sent))
            self._sent = wanted
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.settimeout(None)
            connection.send(("fork", None))
            send_handle(connection, theirs.fileno(), self._nursery.pid)
            pid: int = connection.recv()

            def end() -> int | None:
                with self._lock, suppress(EOFError, OSError):
                    connection.send(("end", pid))
                    return int(connection.recv())
                return None

            return Process(pid, ours.makefile("wb"), ours.makefile("rb"), end)

    def close(self) -> None:
        self._closed = True
        self._end_nursery()

    def _end_nursery(self) -> None:
        if self._nursery.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._nursery.pid, signal.SIGKILL)
            self._nursery.wait()
        with self._lock:
            self._connection.close()

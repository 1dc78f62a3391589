"""A worker process: how it is started, and how it answers calls.

multiprocessing is not used. It imports the user's main module again in every child, which breaks a script without a
main guard, and its fork server cannot learn which kernels to load ahead. docs/workers.md has the measurement.
"""

import gc
import importlib
import json
import os
import pickle
import queue
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import IO, Any, NoReturn

import cloudpickle

from ..io.heap import own_process

CAN_FORK = sys.platform == "linux"  # macOS's own libraries do not survive a fork

_PACKAGE = __name__.partition(".")[0]
_ALWAYS_PRELOADED = tuple(f"{_PACKAGE}.{folder}." for folder in ("kernels", "metrics", "operations", "volumes"))
# Importing these starts no thread, so forking afterwards is safe. Nothing is known about users' own imports.
_LIBRARIES = {"cc3d", "gudhi", "imagecodecs", "numba", "numcodecs", "numpy", "scipy", "skimage", "tifffile", "zarr"}

_reported_modules: set[str] = set()


@dataclass(frozen=True)
class Process:
    pid: int
    requests: IO[bytes]
    replies: IO[bytes]
    end: Callable[[], int | None]
    """Kill it if it still runs, and give its exit code. To be called once."""


class Preload(frozenset[str | bytes]):
    """What to load before forking: modules by name, and kernels pickled, since reading their types takes numba."""

    @classmethod
    def since_last_time(cls) -> "Preload":
        """What this process has loaded since this was last asked, here or in the process that it was forked from."""
        fresh = sys.modules.keys() - _reported_modules
        _reported_modules.update(fresh)
        modules = [name for name in fresh if name.partition(".")[0] in {_PACKAGE, *_LIBRARIES}]
        loaded: set[Any] = getattr(sys.modules.get(f"{_PACKAGE}.kernels.jit"), "newly_loaded", set())
        kernels = [pickle.dumps(loaded.pop()) for _ in range(len(loaded))]
        return cls([*modules, *kernels])


def spawn() -> Process:
    """Start a worker as a new interpreter, which works everywhere."""
    process = _python(_serve_standard_streams, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdin and process.stdout

    def end() -> int:
        process.kill()
        return process.wait()

    return Process(process.pid, process.stdin, process.stdout, end)


class ForkServer:
    """A process that forks each worker in milliseconds, with all that earlier workers had to load already loaded."""

    def __init__(self) -> None:
        self.preload: set[str | bytes] = {
            name for name in list(sys.modules) if name in _LIBRARIES or name.startswith(_ALWAYS_PRELOADED)
        }
        self._lock = threading.RLock()
        self._closed = False
        self._open()

    def _open(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            # A group of its own keeps Ctrl-C for the parent to handle, and lets one signal end all the workers.
            self._server = _python(_serve_forks, stdin=theirs.fileno(), stdout=2, process_group=0)
        self._sent: set[str | bytes] = set()
        self._send_preload()

    def _send_preload(self) -> None:
        if unsent := self.preload - self._sent:
            self._connection.send(("load", unsent))
            self._sent |= unsent

    def fork(self) -> Process:
        with self._lock:
            try:
                return self._fork()
            except (EOFError, OSError):
                if self._closed:
                    raise
                self._end_server()
                self._open()
                return self._fork()

    def _fork(self) -> Process:
        self._send_preload()
        connection = self._connection
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.settimeout(None)
            connection.send(("fork", None))
            send_handle(connection, theirs.fileno(), self._server.pid)
            pid: int = connection.recv()

            def end() -> int | None:
                with self._lock, suppress(EOFError, OSError):
                    connection.send(("end", pid))
                    return int(connection.recv())
                return None

            return Process(pid, ours.makefile("wb"), ours.makefile("rb"), end)

    def close(self) -> None:
        self._closed = True
        self._end_server()

    def _end_server(self) -> None:
        if self._server.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._server.pid, signal.SIGKILL)
            self._server.wait()
        with self._lock:
            self._connection.close()


def send(stream: IO[bytes], message: bytes) -> None:
    pickle.dump(message, stream)
    stream.flush()


def receive(stream: IO[bytes]) -> bytes | None:
    """The next message, still pickled, or None once the other side is gone."""
    with suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
        return bytes(pickle.load(stream))
    return None


def _python(main: Callable[[], None], **options: Any) -> "subprocess.Popen[bytes]":
    code = f"import json, sys; sys.path[:] = json.loads(sys.argv.pop()); import {__name__} as m; m.{main.__name__}()"
    # The pool has a worker for each CPU already.
    environment = {"OPENBLAS_NUM_THREADS": "1", "ZARR_THREADING__MAX_WORKERS": "2", **os.environ}
    command = [sys.executable, "-P", "-c", code, json.dumps(sys.path, default=str)]
    return subprocess.Popen(command, env=environment, **options)


def _serve_standard_streams() -> None:
    """A spawned worker's main function. It keeps whatever the calls print or read away from its messages."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    _serve(requests, replies)


def _serve_forks() -> None:
    """The fork server's main function."""
    parent = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        while True:
            request, argument = parent.recv()
            if request == "load":
                _load(argument)
            elif request == "fork":
                with socket.socket(fileno=recv_handle(parent)) as channel:
                    channel.set_inheritable(False)
                    if (pid := os.fork()) == 0:
                        parent.close()
                        _serve(channel.makefile("rb"), channel.makefile("wb"))
                parent.send(pid)
            else:
                os.kill(argument, signal.SIGKILL)
                parent.send(os.waitstatus_to_exitcode(os.waitpid(argument, 0)[1]))
    finally:
        # However the parent ended, this ends the group: every worker, even one stuck in C, and whatever they started.
        os.killpg(0, signal.SIGKILL)


def _load(preload: Iterable[str | bytes]) -> None:
    """Whatever fails to load here fails again in the worker that needs it, which reports it."""
    for item in sorted(preload, key=str):
        with suppress(Exception):
            if isinstance(item, str):
                importlib.import_module(item)
            else:
                module, name, types = pickle.loads(item)
                getattr(importlib.import_module(module), name).compile(types)
    if "numba" in sys.modules:
        from numba.core.registry import cpu_target

        cpu_target.target_context.refresh()  # most of the cost of a process's first kernel
    Preload.since_last_time()
    gc.freeze()  # or each worker's collector would copy every page that it shares


def _serve(requests: IO[bytes], replies: IO[bytes]) -> NoReturn:
    """Answer each list of calls with a message a call, up to the first failure, then with what it had to load."""
    own_process()
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        # On a thread of its own, so that the parent's death is noticed in the middle of a call.
        while (request := receive(requests)) is not None:
            inbox.put(request)
        os._exit(0)

    def reply(result: object) -> None:
        sys.stdout.flush()  # the worker may be killed as soon as it has answered
        sys.stderr.flush()
        send(replies, cloudpickle.dumps(result))

    try:
        threading.Thread(target=listen, daemon=True).start()
        while True:
            request = inbox.get()
            try:
                for call in pickle.loads(request):
                    reply(call())
            except BaseException as error:
                from .pool import Failure  # its progress bar is slow to import

                reply(Failure.of(error))
            reply(Preload.since_last_time())
    finally:
        os._exit(1)

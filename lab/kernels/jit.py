"""How kernels are compiled: once, into numba's cache, however many processes ask at the same time."""

import atexit
import hashlib
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

F = TypeVar("F", bound=Callable[..., Any])

_SIBLING_IMPORT = re.compile(r"^from \.(\w+) import", re.MULTILINE)
_QUIET_SECONDS = 120


def kernel(function: F) -> F:
    """Compile a function of this package on first use: serial, without the GIL, cached on disk."""
    # numba names the cache file after the function and watches only its own source file, so an edit to a helper
    # in another module would go unseen without this suffix.
    function.__qualname__ += "_" + _source_hash(Path(function.__code__.co_filename))
    compiler = numba.njit(cache=True, nogil=True, error_model="numpy")
    try:
        dispatcher = compiler(function)
    except RuntimeError:
        # Neither the install nor the home folder can be written to. Workers inherit this cache with the environment.
        numba.config.CACHE_DIR = os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(prefix="sheetlab-kernels-")
        atexit.register(shutil.rmtree, numba.config.CACHE_DIR, ignore_errors=True)
        dispatcher = compiler(function)
    if not numba.config.DISABLE_JIT:
        _compile_in_turn(dispatcher)
    return cast(F, dispatcher)


def helper(function: F) -> F:
    """Mark a small function that only kernels call; it is compiled into each of them."""
    return cast(
        F,
        numba.njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)(
            function
        ),
    )


def clock() -> float:
    """Seconds on a clock that stands still while kernels compile or load, for timing the work itself."""
    return time.perf_counter() - _Compiling.seconds


@cache
def _source_hash(path: Path) -> str:
    source = path.read_text(encoding="utf-8")
    imported = [_source_hash(path.with_name(f"{name}.py")) for name in _SIBLING_IMPORT.findall(source)]
    return hashlib.sha256("".join([source, *imported]).encode()).hexdigest()[:12]


class _Compiling(event.Listener):  # type: ignore[misc]
    """Says that kernels are being compiled, once for all the processes that share a cache."""

    seconds = 0.0

    def __init__(self, folder: Path) -> None:
        self.marker = folder / "compiling"

    def on_start(self, _: object) -> None:
        with FileLock(self.marker.with_suffix(".lock")):
            if not self.marker.exists() or time.time() - self.marker.stat().st_mtime > _QUIET_SECONDS:
                print("Compiling kernels for this machine; later runs reuse them.", file=sys.stderr, flush=True)
            self.marker.touch()

    def on_end(self, _: object) -> None:
        pass


def _compile_in_turn(dispatcher: Any) -> None:
    """Let one process compile a kernel while the others wait and then find it in the cache."""
    load_or_compile = dispatcher.compile
    folder = Path(dispatcher.stats.cache_path)

    def compile_locked(signature: Any) -> Any:
        # Callers lock before the kernels they call, and numba's lock comes first, so no two can wait on each other.
        with global_compiler_lock:
            started = clock()
            try:
                with (
                    FileLock(folder / f"{dispatcher.py_func.__qualname__}.lock", is_singleton=True),
                    event.install_listener("numba:compile", _Compiling(folder)),
                ):
                    return load_or_compile(signature)
            finally:
                _Compiling.seconds += clock() - started

    dispatcher.compile = compile_locked

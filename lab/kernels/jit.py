"""How kernels are compiled: once, into numba's cache, however many processes ask at the same time."""

import atexit
import gc
import hashlib
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from .compiler import KernelCompiler, compile_plain_types

F = TypeVar("F", bound=Callable[..., Any])

_SIBLING_IMPORT = re.compile(r"^from \.(\w+) import", re.MULTILINE)
_QUIET_SECONDS = 120
# Without `_nrt`, numba counts no references to arrays, which is much of what it would compile.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False, "pipeline_class": KernelCompiler}

newly_loaded: set[tuple[str, str, Any]] = set()
"""The module, name and argument types of the kernels in use. Workers report them, to be loaded ahead for the next."""


def kernel(function: F) -> F:
    """Compile a function of this package on first use: serial, without the GIL, cached on disk.

    It cannot allocate. The only arrays that it may return are its arguments: a view would come back as the whole array.
    """
    # numba names the cache file after the function and watches only its own source file, so an edit to a helper
    # in another module would go unseen without this suffix.
    function.__qualname__ += "_" + _source_hash(Path(function.__code__.co_filename))
    compiler = numba.njit(cache=True, nogil=True, **_OPTIONS)
    try:
        dispatcher = compiler(function)
    except RuntimeError:
        # Neither the install nor the home folder can be written to. Workers inherit this cache with the environment.
        numba.config.CACHE_DIR = os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(prefix="sheetlab-kernels-")
        atexit.register(shutil.rmtree, numba.config.CACHE_DIR, ignore_errors=True)
        dispatcher = compiler(function)
    if not numba.config.DISABLE_JIT:
        _compile_in_turn(dispatcher)
        compile_plain_types(dispatcher)
        _load_lightly(dispatcher._cache)
    return cast(F, dispatcher)


def helper(function: F) -> F:
    """Mark a small function that only kernels call; it is compiled into each of them."""
    options: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, **_OPTIONS}
    dispatcher = numba.njit(**options)(function)
    if not numba.config.DISABLE_JIT:
        compile_plain_types(dispatcher)
    return cast(F, dispatcher)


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
        with _locked(self.marker.with_suffix(".lock")), suppress(OSError):
            if not self.marker.exists() or time.time() - self.marker.stat().st_mtime > _QUIET_SECONDS:
                print("Compiling kernels for this machine; later runs reuse them.", file=sys.stderr, flush=True)
            self.marker.touch()

    def on_end(self, _: object) -> None:
        pass


def _compile_in_turn(dispatcher: Any) -> None:
    """Let one process compile a kernel while the others wait and then find it in the cache."""
    load_or_compile, function = dispatcher.compile, dispatcher.py_func
    folder = Path(dispatcher.stats.cache_path)

    def compile_locked(signature: Any) -> Any:
        # Callers lock before the kernels they call, and numba's lock comes first, so no two can wait on each other.
        with global_compiler_lock, event.install_listener("numba:compile", _Compiling(folder)), _gc_paused():
            started = clock()
            newly_loaded.add((function.__module__, function.__name__, signature))
            try:
                with _locked(folder / f"{function.__qualname__}.lock"):
                    return load_or_compile(signature)
            except OSError:  # the cache's files are another user's, or its disk is full
                dispatcher._cache.disable()
                return load_or_compile(signature)
            finally:
                _Compiling.seconds += clock() - started

    dispatcher.compile = compile_locked


def _load_lightly(cache: Any) -> None:
    """Before it loads a kernel numba imports its whole compiler and builds its allocator. Kernels need neither."""
    cache.load_overload = cache._load_overload


@contextmanager
def _gc_paused() -> Iterator[None]:
    """The compiler makes millions of objects, and the collector would go through all the older ones again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold a lock where one can be had. It only saves work, since numba writes each file of its cache atomically."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl  # not filelock, which waits for ever on a mount that has no locks

            fcntl.flock(stack.enter_context(path.open("ab")), fcntl.LOCK_EX)
        yield

"""Telling whether an operation's code has changed, so that resumed work never mixes two versions."""

import hashlib
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from .operation import Operation


def code_digest(operation: Operation) -> str:
    return hashlib.sha256("\0".join(_sources(operation)).encode()).hexdigest()[:16]


def _sources(operation: Operation) -> Iterator[str]:
    """The operation's code and defaults, and the functions and constants of its own package that it reaches by name."""
    package = operation.function.__module__.partition(".")[0]
    pending: list[Any] = [operation.function]
    seen = set()
    while pending:
        value = pending.pop()
        value = inspect.unwrap(getattr(value, "py_func", value)) if callable(value) else value
        if isinstance(value, bool | int | float | str):
            yield repr(value)
        elif isinstance(value, tuple):
            pending += value
        elif (
            isinstance(value, FunctionType)
            and value not in seen
            and (value.__module__ or "").partition(".")[0] == package
        ):
            seen.add(value)
            codes = list(_nested(value.__code__))
            try:
                yield inspect.getsource(value)
            except OSError:  # typed at a prompt
                yield repr([(code.co_code, code.co_names) for code in codes])
                pending += [constant for code in codes for constant in code.co_consts]
            used = {**value.__globals__, **inspect.getclosurevars(value).nonlocals}
            names = [
                name for code in codes for name in (*code.co_names, *code.co_freevars) if not name.startswith("__")
            ]
            pending += [value.__defaults__, *(used[name] for name in names if name in used)]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)

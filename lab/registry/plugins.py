"""Importing a user's own module of operations."""

import hashlib
import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

import cloudpickle

from ..errors import InputError

_latest: dict[str, str] = {}
"""By file name, the version whose operations are the registered ones."""


def import_user_module(name: str, folder: Path) -> ModuleType:
    """Import a `.py` file, given relative to `folder`, or an installed module by its dotted name."""
    path = (folder / (name if name.endswith(".py") else f"{name}.py")).resolve()
    try:
        return _import_file(path) if name.endswith(".py") or path.is_file() else importlib.import_module(name)
    except InputError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        raise InputError(f"cannot import {name}{where}: {type(error).__name__}: {error}") from None


def _import_file(path: Path) -> ModuleType:
    # Named by its content, so that a run's copy of a file is the same module as the original.
    name = f"sheetlab_user_{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}"
    if _latest.get(path.name) != name:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        _latest[path.name] = name
        cloudpickle.register_pickle_by_value(module)  # workers, even on other machines, then need no file
    return sys.modules[name]

"""A user's model: a Python callable, `FILE.py:NAME`, `MODULE:NAME`, or an exported PyTorch program."""

import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, SheetlabError, unknown_name
from ..io.files import PathLike
from ..io.identity import content_digest, digest, fingerprint
from ..registry.modules import files_digest, import_user_module
from ..volumes.stored import Shape
from .exported import ExportedNetwork, fixed_window, surface_output

Network = Callable[[NDArray[np.float32]], Any]
"""A float32 (z, y, x) window in; its prediction out, with or without a class axis."""

# Code has its own digest, and the rest belongs to libraries or to the system.
_NOT_THE_MODELS = re.compile(r"\.pyc?$|\.nb[ic]$|(site|dist)-packages|^/(proc|sys|dev|etc|usr)/|torchinductor|\.triton")


@dataclass(frozen=True)
class Model:
    """A model that is not loaded yet, so that each device's process can load its own copy."""

    name: str
    digest: str
    """Changes with the model's file, or with what a callable holds."""
    loader: Callable[[str], Network]
    window: Shape | None = None
    """The only window that it takes, if there is one."""

    def load(self, device: str) -> Network:
        with _opened_files.watching(self.name):
            return partial(_guarded, self.name, self.loader(device))

    def files_read(self) -> dict[str, str]:
        """The fingerprint of each file that it has read so far, such as its weights."""
        return _opened_files.fingerprints(self.name)


class _OpenedFiles:
    """Notes the files that models open, so that retraining makes their cached predictions stale."""

    def __init__(self) -> None:
        self._by_model: dict[str, dict[str, str | None]] = {}
        """Kept for the life of the process, as a model may be that loads its weights once."""
        self._watched: dict[str, str | None] | None = None

    @contextmanager
    def watching(self, model: str) -> Iterator[None]:
        if not self._by_model:
            sys.addaudithook(self._note)  # a hook cannot be removed, so it is idle between blocks
        self._watched = self._by_model.setdefault(model, {})
        try:
            yield
        finally:
            self._watched = None

    def fingerprints(self, model: str) -> dict[str, str]:
        files = self._by_model.get(model, {})
        found = {name: known or fingerprint([Path(name)]) for name, known in files.items() if Path(name).is_file()}
        files.update(found)
        return found

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or self._watched is None or isinstance(arguments[0], int):
            return
        name, flags = os.fsdecode(arguments[0]), arguments[2]
        if not flags & (os.O_WRONLY | os.O_RDWR) and not _NOT_THE_MODELS.search(name):
            self._watched[name] = None


_opened_files = _OpenedFiles()


def find_model(model: PathLike | Callable[..., Any]) -> Model:
    if callable(model):
        name = getattr(model, "__qualname__", type(model).__qualname__)
        return Model(name, _digest_of_callable(model), partial(_on_device, model))
    module, _, name = str(model).rpartition(":")
    if module and name.isidentifier() and not Path(model).exists():
        # A model's file usually imports its neighbours, as it could if it were run as a script.
        if (folder := str(Path(module).resolve().parent)) not in sys.path:
            sys.path.append(folder)
        file = Path(module if module.endswith(".py") else f"{module}.py")
        place = str(file.resolve()) if module.endswith(".py") or file.is_file() else module
        with _opened_files.watching(f"{place}:{name}"):
            imported = import_user_module(module, Path())
        function = _function(module, name)
        code = files_digest(function) if inspect.isfunction(inspect.unwrap(function)) else ""
        state = digest(content_digest([Path(str(imported.__file__))]), code)
        return Model(f"{place}:{name}", state, partial(_load_function, place, name))
    path = Path(model)
    if path.suffix.lower() == ".py":
        raise InputError(f"{path}: name the function too, as in {path}:predict")
    window = fixed_window(path)
    return Model(str(path.resolve()), content_digest([path]), partial(ExportedNetwork, path.resolve()), window)


def _function(module: str, name: str) -> Callable[..., Any]:
    functions: dict[str, Callable[..., Any]] = {
        key: value for key, value in vars(import_user_module(module, Path())).items() if callable(value)
    }
    if name not in functions:
        raise InputError(f"{module}: {unknown_name('function', name, functions)}")
    return functions[name]


def _load_function(module: str, name: str, device: str) -> Network:
    return _on_device(_function(module, name), device)


def _on_device(function: Callable[..., Any], device: str) -> Network:
    if "device" in inspect.signature(function).parameters:
        return partial(function, device=device)
    if device != "cpu":
        raise InputError(f"the model cannot be told to use {device!r}; give the function a `device` parameter")
    return function


def _guarded(name: str, network: Network, window: NDArray[np.float32]) -> Any:
    try:
        with _opened_files.watching(name):
            return np.asarray(surface_output(network(window)))
    except InputError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise SheetlabError(
            f"the model {name} failed at {frame.filename}, line {frame.lineno}: {type(error).__name__}: {error}"
        ) from error


def _digest_of_callable(function: Callable[..., Any]) -> str:
    """An importable function pickles as its name alone, so its source counts too."""
    try:
        source = inspect.getsource(function) if inspect.isfunction(function) else ""
    except OSError:  # typed at a prompt, and then pickled by value
        source = ""
    try:
        state = cloudpickle.dumps(function)
    except Exception:  # with no way to tell whether it changed, it never counts as the same
        state = np.random.default_rng().bytes(16)
    return digest(source, state)

"""A user's model: a Python callable, `FILE.py:NAME`, `MODULE:NAME`, or an exported PyTorch program."""

import hashlib
import inspect
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, SheetlabError, unknown_name
from ..io.files import PathLike
from ..registry.modules import import_user_module
from ..volumes.stored import Shape
from .exported import ExportedNetwork, fixed_window
from .windows import Network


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
        return partial(_guarded, self.name, self.loader(device))


def find_model(model: PathLike | Callable[..., Any]) -> Model:
    if callable(model):
        name = getattr(model, "__qualname__", type(model).__qualname__)
        return Model(name, _digest_of_callable(model), partial(_on_device, model))
    module, _, name = str(model).rpartition(":")
    if module and name.isidentifier() and not Path(model).exists():
        # A model's file usually imports its neighbours, as it could if it were run as a script.
        if (folder := str(Path(module).resolve().parent)) not in sys.path:
            sys.path.append(folder)
        imported = import_user_module(module, Path())
        _function(module, name)
        file = Path(str(imported.__file__))
        place = module if imported.__name__ == module else str(file)
        return Model(f"{place}:{name}", _digest_of_file(file), partial(_load_function, place, name))
    path = Path(model)
    if path.suffix.lower() == ".py":
        raise InputError(f"{path}: name the function too, as in {path}:predict")
    window = fixed_window(path)
    return Model(str(path.resolve()), _digest_of_file(path), partial(ExportedNetwork, path.resolve()), window)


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
        return np.asarray(network(window))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise SheetlabError(
            f"the model {name} failed at {frame.filename}, line {frame.lineno}: {type(error).__name__}: {error}"
        ) from error


def _digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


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
    return hashlib.sha256(source.encode() + state).hexdigest()[:16]

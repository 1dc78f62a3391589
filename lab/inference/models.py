"""A user's model: a Python callable, `FILE.py:NAME`, `MODULE:NAME`, or an exported PyTorch program."""

import inspect
import io
import json
import os
import re
import sys
import traceback
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, SheetlabError, some, unknown_name
from ..io.files import PathLike
from ..io.identity import content_digest, digest, fingerprint
from ..registry.modules import files_digest, import_user_module
from ..volumes.read import reading
from ..volumes.stored import Shape

Network = Callable[[NDArray[np.float32]], Any]
"""A float32 (z, y, x) window in; its prediction out, with or without a class axis."""

MAX_BYTES = 2**34
_OUTPUT_NAMES = ("surface", "out", "output", "logits", "seg", "segmentation", "pred", "prediction")
_GRAPH = "models/model.json"
_CONFIGS = ("data/weights/model_weights_config.json", "data/constants/model_constants_config.json")
_VERSIONS = ("archive_format", "archive_version", "byteorder", ".data/version", ".data/serialization_id")
# Code has its own digest, and the rest belongs to libraries or to the system.
_NOT_THE_MODELS = re.compile(r"\.pyc?$|\.nb[ic]$|(site|dist)-packages|^/(proc|sys|dev|etc|usr)/|torchinductor|\.triton")
_RAW_TENSOR = re.compile(r"(weight|tensor)_\d+")
_REMEDY = "export the network with torch.export.save (PyTorch 2.9 or later), or load it in a Python function"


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
            return np.asarray(_surface_output(network(window)))
    except InputError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise SheetlabError(
            f"the model {name} failed at {frame.filename}, line {frame.lineno}: {type(error).__name__}: {error}"
        ) from error


def _surface_output(output: Any) -> Any:
    """Of a model that names its outputs, the only one or the one whose name says so."""
    if not isinstance(output, Mapping):
        return output
    keys = {str(key).lower(): key for key in output}
    named = [keys[name] for name in _OUTPUT_NAMES if name in keys][:1] or list(output)
    if len(named) != 1:
        raise InputError(
            f"has the entries {some(list(map(str, output)))}; return only the surface's, or name it 'surface'"
        )
    return output[named[0]]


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


def fixed_window(path: Path) -> Shape | None:
    """The window that the program was exported for, unless that is dynamic. PyTorch is not needed for this."""
    with reading(path), _open(path) as archive:
        _safe_entries(archive)
        program = json.loads(archive.read(_root(archive) + _GRAPH))["graph_module"]
        inputs = [spec["user_input"]["arg"] for spec in program["signature"]["input_specs"] if "user_input" in spec]
        tensors = [program["graph"]["tensor_values"][arg["as_tensor"]["name"]] for arg in inputs if "as_tensor" in arg]
        sizes = [size.get("as_int") for size in tensors[0]["sizes"]] if len(inputs) == len(tensors) == 1 else []
        if len(sizes) != 5 or not set(sizes[:2]) <= {1, None}:
            raise InputError("must take one tensor of shape (1, 1, z, y, x); export it again with such an input")
        if any(map(_is_in_training_mode, program["graph"]["nodes"])):
            raise InputError("was exported in training mode, with dropout or batch statistics; export network.eval()")
        return None if None in sizes[2:] else (sizes[2], sizes[3], sizes[4])


def _is_in_training_mode(node: Mapping[str, Any]) -> bool:
    given = {entry["name"]: entry["arg"] for entry in node["inputs"]}
    training = any(given.get(flag, {}).get("as_bool") for flag in ("train", "training"))
    # A layer that keeps no running statistics uses those of the batch in either mode.
    keeps_statistics = "as_tensor" in given.get("running_mean", {})
    drops = given.get("p", {}).get("as_float", 0) > 0
    return (training and (keeps_statistics or drops)) or given.get("dropout_p", {}).get("as_float", 0) > 0


class ExportedNetwork:
    """An exported program on one device, as a function from a NumPy window to a NumPy prediction."""

    def __init__(self, path: Path, device: str) -> None:
        try:
            import torch
            from torch.export.passes import move_to_device_pass
        except ImportError:
            raise SheetlabError(f"{path}: running it needs PyTorch: pip install torch") from None

        try:
            torch.zeros(1, device=device)
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"cannot use the device {device!r}: {str(error).splitlines()[0]}") from None
        with reading(path):
            program = torch.export.load(_without_pickles(path))
        (name,) = program.graph_signature.user_inputs
        self._dtype = next(node.meta["val"].dtype for node in program.graph.nodes if node.name == name)
        self._device = device
        self._module = move_to_device_pass(program, device).module()

    def __call__(self, window: NDArray[np.float32]) -> Any:
        import torch

        with torch.inference_mode():
            output = self._module(torch.from_numpy(window)[None, None].to(self._device, self._dtype))
            while not isinstance(output, torch.Tensor):
                # Deep supervision gives several outputs, the full resolution first.
                output = _surface_output(output) if isinstance(output, Mapping) else output[0]
            return output.float().cpu().numpy()


def _open(path: Path) -> zipfile.ZipFile:
    path.stat()
    if not zipfile.is_zipfile(path):
        raise InputError(f"is cut off, or is a pickle, which could run code if loaded; {_REMEDY}")
    return zipfile.ZipFile(path)


def _root(archive: zipfile.ZipFile) -> str:
    return archive.namelist()[0].partition("/")[0] + "/"


def _safe_entries(archive: zipfile.ZipFile) -> list[str]:
    root, present = _root(archive), set(archive.namelist())
    if not {root + name for name in (_GRAPH, *_CONFIGS)} <= present:
        raise InputError(f"is a checkpoint, TorchScript or an old export, which would have to be unpickled; {_REMEDY}")
    if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
        raise InputError(f"unpacks to a size past the limit of {MAX_BYTES:,} bytes")
    entries = [_GRAPH, *_CONFIGS, *(name for name in _VERSIONS if root + name in present)]
    for config in _CONFIGS:
        for name, payload in json.loads(archive.read(root + config))["config"].items():
            if payload["use_pickle"] is not False or not _RAW_TENSOR.fullmatch(payload["path_name"]):
                raise InputError(f"holds {name!r} as a pickle, which could run code if loaded; use plain tensors only")
            entries.append(f"{config.rpartition('/')[0]}/{payload['path_name']}")
    return list(dict.fromkeys(entries))


def _on_cpu(entry: dict[str, Any]) -> dict[str, Any]:
    """An export names the device that it was made on, which this machine may lack."""
    return {"type": "cpu", "index": None} if entry.keys() == {"type", "index"} else entry


def _without_pickles(path: Path) -> io.BytesIO:
    """A copy of the archive with only the graph and raw tensors.

    `torch.export.load` unpickles the sample inputs and any weight that is marked so, and loads any compiled library.
    """
    buffer = io.BytesIO()
    with _open(path) as archive, zipfile.ZipFile(buffer, "w") as copy:
        root = _root(archive)
        for name in _safe_entries(archive):
            content = archive.read(root + name)
            if name in (_GRAPH, *_CONFIGS):
                content = json.dumps(json.loads(content, object_hook=_on_cpu)).encode()
            copy.writestr(f"model/{name}", content)
        copy.writestr("model/data/sample_inputs/model.pt", b"")  # must exist; empty means that there are none
    buffer.seek(0)
    return buffer

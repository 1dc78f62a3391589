"""Exported PyTorch programs, which are read without unpickling anything."""

import io
import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, SheetlabError, some
from ..volumes.read import reading
from ..volumes.stored import Shape

MAX_BYTES = 2**34
_OUTPUT_NAMES = ("surface", "out", "output", "logits", "seg", "segmentation", "pred", "prediction")
_GRAPH = "models/model.json"
_CONFIGS = ("data/weights/model_weights_config.json", "data/constants/model_constants_config.json")
_VERSIONS = ("archive_format", "archive_version", "byteorder", ".data/version", ".data/serialization_id")
_RAW_TENSOR = re.compile(r"(weight|tensor)_\d+")
_REMEDY = "export the network with torch.export.save (PyTorch 2.9 or later), or load it in a Python function"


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
                output = surface_output(output) if isinstance(output, Mapping) else output[0]
            return output.float().cpu().numpy()


def surface_output(output: Any) -> Any:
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

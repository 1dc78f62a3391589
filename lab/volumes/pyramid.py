"""The one format of a `.zarr` mask, which VC3D and OME-Zarr viewers both open.

It is an OME-Zarr 0.4 group in zarr format 2: uint8 0/255, in levels `0` to `5`, with VC3D's `meta.json` beside them.
Chunks are not written through zarr, which takes five times as long, and leaves its drafts among them when it is killed.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import Blosc
from numpy.typing import NDArray

from ..errors import InputError
from ..kernels.bits import BitMask, Shape
from .cases import Case
from .read import open_store
from .stores import FORMAT, STAMP, Store, count_chunks, is_store

CHUNK = 128
LEVELS = 6

EncodedChunks = Iterator[tuple[str, bytes]]
"""Each chunk's path inside the store, and its content."""

_MICROMETRES = {"angstrom": 1e-4, "nanometer": 1e-3, "micrometer": 1.0, "um": 1.0, "millimeter": 1e3, "meter": 1e6}
_CODEC = Blosc("zstd", clevel=1, shuffle=Blosc.BITSHUFFLE)


@dataclass(frozen=True)
class Frame:
    """The voxel grid that an output shares with its input."""

    shape: Shape
    micrometres: tuple[float, ...] | None = None
    """A voxel's size along z, y and x, if it is known."""
    origin: tuple[float, ...] = (0, 0, 0)
    """Where the first voxel lies, in voxels."""
    downsampling: tuple[int, ...] = (1, 1, 1)
    """A voxel in voxels of the input's level 0."""

    def __post_init__(self) -> None:
        if self.micrometres and not all(0 < size < math.inf for size in self.micrometres):
            raise InputError(f"the voxel size must be a number of micrometres above 0, not {self.micrometres[0]}")

    def in_scroll(self, voxel: Sequence[int]) -> list[float]:
        """A voxel's centre in voxels of level 0. Unless the store says where, a coarse one lies amid its fine ones."""
        shift = self.origin if any(self.origin) else 0.5 - 0.5 / np.array(self.downsampling)
        return list((np.add(voxel, shift) * self.downsampling).tolist())

    @property
    def notes(self) -> tuple[str, ...]:
        """What to know before opening a volume on this grid in VC3D."""
        notes = []
        if not self.micrometres:
            notes.append("The input states no voxel size, which VC3D's tracer needs; give it with `voxel_size=`.")
        if (factor := max(self.downsampling)) > 1:
            notes.append(f"The volume is in the voxels of its level, each of which is {factor} of the scan's wide.")
        return tuple(notes)


def frame_of(store: Store, micrometres: float | None = None) -> Frame:
    """A level's grid. `micrometres` is the size of a voxel of level 0, in place of what the store says."""
    scale = np.array(store.voxel_size or (1.0, 1.0, 1.0))
    origin = tuple((np.array(store.origin or 0.0) / scale).tolist())
    units = [_MICROMETRES.get(str(unit).lower()) for unit in store.units]
    # Published stores often give OME-Zarr a scale of 1, and keep the true size in `meta.json`.
    stated = _stated_voxel_size(store) if micrometres is None else micrometres
    if stated is not None and (micrometres is not None or not all(units) or np.array_equal(scale, store.downsampling)):
        size: tuple[float, ...] | None = tuple(stated * factor for factor in store.downsampling)
    else:
        size = tuple((scale * np.array(units)).tolist()) if all(units) else None
    return Frame(store.shape, size, origin, store.downsampling)


def frame_of_case(case: Case, voxel_size: float | None) -> Frame:
    """Only a zarr store is asked for its voxel size."""
    location = case.sources[0][1]
    if not is_store(location.path):
        return Frame(case.shape, None if voxel_size is None else (voxel_size,) * 3)
    return frame_of(open_store(location.path, channel=location.channel), voxel_size)


def _stated_voxel_size(store: Store) -> float | None:
    if "strategy" in store.stamp:  # our own `meta.json` says 1 where the size is unknown
        return None
    with suppress(ValueError, TypeError, KeyError):
        size = float(json.loads(store.read_file("meta.json") or "{}")["voxelsize"])
        return size if 0 < size < math.inf else None
    return None


def write_pyramid(folder: Path, mask: BitMask, frame: Frame, name: str, stamp: Mapping[str, Any]) -> None:
    """Write a mask that is whole in memory."""
    for level in range(LEVELS):
        write_chunks(folder, mask_chunks(mask, (0, 0, 0), level))
        mask = halved(mask)
    write_mask_metadata(folder, frame, name, stamp)


def halved(mask: BitMask) -> BitMask:
    """The next level: a voxel is on if any of its eight is, so that a thin sheet neither fades nor tears."""
    even = mask.window((0, 0, 0), [length + length % 2 for length in mask.shape])
    words = even.words[::2] | even.words[1::2]
    rows = BitMask(words[:, ::2] | words[:, 1::2], even.width).unpack()
    return BitMask.pack(rows.view(np.uint16) != 0)


def mask_chunks(mask: BitMask, corner: Sequence[int], level: int) -> EncodedChunks:
    """The chunks that hold anything, of a part of a level that starts at `corner`."""
    for key, start in _cells(corner, mask.shape, level):
        part = mask.window(start, [CHUNK] * 3)
        if part.any():
            yield key, _CODEC.encode(part.unpack().view(np.uint8) * np.uint8(255))


def id_chunks(
    labels: NDArray[np.uint32], corner: Sequence[int], ids: NDArray[np.uint32] | None = None
) -> EncodedChunks:
    """The same for a volume of ids, which has one level. With `ids`, each label stands for its entry there."""
    for key, start in _cells(corner, labels.shape, 0):
        part = labels[tuple(slice(max(0, first), first + CHUNK) for first in start)]
        if part.any():
            margins = [(max(0, -first), CHUNK - max(0, -first) - n) for first, n in zip(start, part.shape, strict=True)]
            yield key, _CODEC.encode(np.pad(part if ids is None else ids[part], margins))


def _cells(corner: Sequence[int], shape: Sequence[int], level: int) -> Iterator[tuple[str, list[int]]]:
    """The path of each chunk that an array at `corner` meets, and where the chunk starts as seen from the array."""
    spans = [range(first // CHUNK, math.ceil((first + n) / CHUNK)) for first, n in zip(corner, shape, strict=True)]
    for index in product(*spans):
        yield "/".join(map(str, (level, *index))), [CHUNK * i - first for i, first in zip(index, corner, strict=True)]


def write_chunks(folder: Path, chunks: EncodedChunks) -> None:
    for key, content in chunks:
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        (folder / key).write_bytes(content)


def write_mask_metadata(folder: Path, frame: Frame, name: str, stamp: Mapping[str, Any]) -> None:
    """Make the chunks in `folder` a mask. VC3D lists it under `name`."""
    write_metadata(folder, frame, "|u1", LEVELS, {"encoding": "nonzero", **stamp})
    slices, height, width = frame.shape
    meta = {"type": "vol", "format": "zarr", "uuid": name, "name": name, "slices": slices, "height": height}
    meta |= {"width": width, "voxelsize": frame.micrometres[2] if frame.micrometres else 1.0, "min": 0.0, "max": 255.0}
    _write_json(folder / "meta.json", meta)


def write_metadata(folder: Path, frame: Frame, dtype: str, levels: int, stamp: Mapping[str, Any]) -> None:
    """Make the chunks in `folder` an OME-Zarr group."""
    datasets = []
    for level in range(levels):
        array = {
            "zarr_format": 2,
            "shape": [math.ceil(length / 2**level) for length in frame.shape],
            "chunks": [CHUNK] * 3,
            "dtype": dtype,
            "compressor": _CODEC.get_config(),
            "fill_value": 0,
            "order": "C",
            "filters": None,
            "dimension_separator": "/",
        }
        _write_json(folder / str(level) / ".zarray", array)
        datasets.append({"path": str(level), "coordinateTransformations": [_scale([2.0**level] * 3)]})
    # Some versions of VC3D take a level's own scale for its downsampling, so the voxel size goes on the whole pyramid.
    size = frame.micrometres or (1.0, 1.0, 1.0)
    placement = [_scale(size)]
    if any(frame.origin):
        placement.append({"type": "translation", "translation": np.multiply(frame.origin, size).tolist()})
    unit = {"unit": "micrometer"} if frame.micrometres else {}
    multiscale = {
        "version": "0.4",
        "axes": [{"name": name, "type": "space", **unit} for name in "zyx"],
        "datasets": datasets,
        "coordinateTransformations": placement,
        "metadata": {"downsampling_method": "max"},
    }
    stamp = {"format": FORMAT, "chunks": count_chunks(folder / "0"), **stamp}
    _write_json(folder / ".zattrs", {"multiscales": [multiscale], STAMP: stamp})
    _write_json(folder / ".zgroup", {"zarr_format": 2})


def _scale(factors: Sequence[float]) -> dict[str, Any]:
    return {"type": "scale", "scale": list(factors)}


def _write_json(path: Path, data: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data, indent=2), encoding="utf-8")

"""zarr 2 and 3 and OME-Zarr, opened lazily: the same code serves a cube and a whole scroll."""

import math
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .stored import Axes, Shape, Stored, Url, check_size, cut_off, spatial_order

if TYPE_CHECKING:
    import zarr

FORMAT = 1
STAMP = "sheetlab"
"""The attribute under which sheetlab records a volume's format, encoding and origin."""

MAX_CHUNKS = 2**18
"""Of a volume that is read whole."""

METADATA = ("zarr.json", ".zarray", ".zgroup")
_USUAL_ARRAYS = ("0", "probabilities")
_NUMBERED = re.compile(r"(?:.*\D)?(\d{1,3})", re.ASCII)
_AXIS_LETTERS = {"z": "z", "y": "y", "x": "x", "t": "t", "time": "t", "c": "c", "channel": "c", "class": "c"}


@dataclass(frozen=True)
class Store:
    """One level of a store. Nothing is read until `read` is called."""

    array: "zarr.Array[Any]"
    folder: Path | Url
    """Where this level's chunks are."""
    attributes: Mapping[str, Any]
    """Of the store as a whole."""
    level: int
    placement: Mapping[str, Any]
    """OME-Zarr's description of this level, or as much as follows from the other levels; empty for a lone array."""
    channel: int | None = None
    levels: tuple[int, ...] = (0,)
    """Those of the store, finest first."""
    scale_from_shapes: tuple[int, ...] = ()

    @property
    def stamp(self) -> Mapping[str, Any]:
        return self.attributes.get(STAMP, {})  # type: ignore[no-any-return]

    @property
    def multiscale(self) -> Mapping[str, Any]:
        """OME-Zarr's description of the pyramid, or nothing."""
        return _multiscale(self.attributes)

    @cached_property
    def header(self) -> Stored:
        """The level as one array, which may be far too large to read."""
        array = self.array
        attributes: dict[str, Any] = {**self.attributes, **array.metadata.attributes}
        stated = self.multiscale.get("axes") or getattr(array.metadata, "dimension_names", None)
        names = "".join(map(_axis_letter, stated or attributes.get("_ARRAY_DIMENSIONS", ())))
        tasks = _tasks(attributes, array.shape)
        return Stored(
            array.shape,
            array.dtype,
            lambda: _read(array, [slice(None)] * array.ndim),
            self.stamp,
            names,
            tasks,
            self.channel,
        )

    @cached_property
    def axes(self) -> Axes:
        return self.header.axes

    @property
    def shape(self) -> Shape:
        return self.axes.shape

    @property
    def voxel_size(self) -> tuple[float, ...] | None:
        """Along z, y and x at this level, in `units`."""
        return self._scale_and_shift[0] if self.placement else None

    @property
    def origin(self) -> tuple[float, ...] | None:
        """Where this level's first voxel lies, in `units`."""
        return self._scale_and_shift[1] if self.placement else None

    @property
    def downsampling(self) -> tuple[int, ...]:
        """This level's voxel in voxels of level 0, along z, y and x."""
        return tuple(self.scale_from_shapes[axis] if self.scale_from_shapes else 1 for axis in self.axes.spatial)

    @property
    def units(self) -> tuple[str | None, ...]:
        axes = self.multiscale.get("axes")
        return tuple(axes[i].get("unit") if axes and isinstance(axes[i], Mapping) else None for i in self.axes.spatial)

    @cached_property
    def _scale_and_shift(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        scale, shift = np.ones(self.array.ndim), np.zeros(self.array.ndim)
        for owner in (self.placement, self.multiscale):
            for step in owner.get("coordinateTransformations", ()):
                factor = step.get("scale", 1)
                scale, shift = scale * factor, shift * factor + step.get("translation", 0)
        spatial = list(self.axes.spatial)
        return tuple(scale[spatial].tolist()), tuple(shift[spatial].tolist())

    def read(self, region: tuple[slice, ...] = (slice(None),) * 3, channel: int | None = None) -> NDArray[Any]:
        """One channel's values, by default the surface's, in a (z, y, x) region, as stored."""
        return _read(self.array, self.axes.index(region, channel))

    def read_file(self, name: str) -> bytes | None:
        """A file beside the levels, if it is there."""
        from zarr.core.buffer import default_buffer_prototype
        from zarr.core.sync import sync

        content = sync(self.array.store.get(name, default_buffer_prototype()))
        return None if content is None else content.to_bytes()


def is_store(path: Path) -> bool:
    return path.is_dir() and (path.suffix.lower() == ".zarr" or any((path / name).exists() for name in METADATA))


def open_level(path: Path | Url, level: int | None = None, channel: int | None = None) -> Store:
    """The work of `read.open_store`, which adds the file's name to errors."""
    import zarr

    from .transport import checking_lengths

    node = _open_node(path)
    attributes: dict[str, Any] = dict(node.attrs)
    if (version := attributes.get(STAMP, {}).get("format", FORMAT)) > FORMAT:
        raise InputError(f"its format, {version}, is from a later sheetlab; upgrade it")
    levels = {0: {"path": ""}} if isinstance(node, zarr.Array) else _levels(node, _multiscale(attributes))
    level = min(levels) if level is None else level
    if level not in levels:
        raise InputError(f"has no level {level}; choose from {min(levels)} to {max(levels)}")
    name = levels[level]["path"]
    array = node if isinstance(node, zarr.Array) else node.get(name)
    if not isinstance(array, zarr.Array):
        raise InputError(f"level {level} is listed but absent; copy {name!r} too, or choose another level")
    if any(getattr(codec, "codec_id", None) == "pickle" for codec in (*array.filters, *array.compressors)):
        raise InputError("holds pickled objects, which could run code if loaded; save a plain array")
    placement: Mapping[str, Any] = levels[level] if _multiscale(attributes) else {}
    scale = []
    if level and isinstance(node, zarr.Group):
        finest = node.get(levels[min(levels)]["path"])
        scale = _scale_from_shapes(array.shape, level, getattr(finest, "shape", None), min(levels))
        if "coordinateTransformations" not in placement:
            placement = {"coordinateTransformations": [{"scale": scale}]}
    if isinstance(path, Path):
        array = _with_actual_separator(array, path / name)
    array = checking_lengths(array)
    return Store(array, path / name, attributes, level, placement, channel, tuple(sorted(levels)), tuple(scale))


def _open_node(path: Path | Url) -> "zarr.Array[Any] | zarr.Group":
    import zarr

    # Consolidated metadata may list a level that was never copied, which would then read as empty.
    options: dict[str, Any] = {"mode": "r", "use_consolidated": False}
    if isinstance(path, Url):
        from .transport import RemoteStore

        try:
            return zarr.open(RemoteStore(path), **options)
        except FileNotFoundError:
            raise InputError("the server has no zarr store at this address") from None
    path.stat()
    if not any((path / name).exists() for name in METADATA):
        raise InputError("has no zarr metadata, so it is unfinished or only partly copied; copy or write it again")
    return zarr.open(path, **options)


def _read(array: "zarr.Array[Any]", index: Sequence[int | slice]) -> NDArray[Any]:
    """A codec's error names no chunk, so after one they are read singly."""
    try:
        return np.asarray(array[tuple(index)])
    except (InputError, MemoryError):
        raise
    except Exception:
        parts = [slice(part, part + 1) if isinstance(part, int) else part for part in index]
        sides = array.shards or array.chunks
        bounds = [part.indices(length)[:2] for part, length in zip(parts, array.shape, strict=True)]
        spans = [
            range(start // side, math.ceil(stop / side)) for (start, stop), side in zip(bounds, sides, strict=True)
        ]
        for place in product(*spans):
            try:
                array[tuple(slice(i * side, (i + 1) * side) for i, side in zip(place, sides, strict=True))]
            except Exception as error:
                key = f"{array.path}/{array.metadata.encode_chunk_key(place)}".lstrip("/")
                cause = error.strerror if isinstance(error, OSError) else None
                raise (InputError(f"chunk {key}: {cause}") if cause else cut_off(f"in chunk {key}")) from None
        raise


@contextmanager
def open_zarr(path: Path) -> Iterator[Stored]:
    store = open_level(path)
    check_size(store.array.shape, "`sheetlab.apply` can work through a zarr volume of this size block by block")
    if store.array.nchunks > MAX_CHUNKS:
        raise InputError(f"is in more chunks than the limit of {MAX_CHUNKS:,}; save it in larger ones")
    check_chunks(store)
    spatial_order(store.header.names)
    yield store.header


def count_chunks(folder: Path) -> int:
    """The chunk files of the array in `folder`."""
    roots = [child for child in folder.iterdir() if child.name == "c" or child.name[0].isdigit()]
    files = (name for root in roots for _, _, names in os.walk(root) for name in names)
    return sum(name.isdigit() for name in files) + sum(root.is_file() for root in roots)


def check_chunks(store: Store) -> None:
    """zarr reads an absent chunk as empty. Of its own volumes, sheetlab knows how many chunks there should be."""
    written = store.stamp.get("chunks") if store.level == 0 else None
    if written and isinstance(store.folder, Path) and (found := count_chunks(store.folder)) < written:
        raise InputError(f"has lost chunks, and holds {found:,} of {written:,}; copy it again, or delete and remake it")


def _multiscale(attributes: Mapping[str, Any]) -> Mapping[str, Any]:
    return (attributes.get("ome", attributes).get("multiscales") or [{}])[0]  # type: ignore[no-any-return]


def _levels(group: "zarr.Group", multiscale: Mapping[str, Any]) -> dict[int, dict[str, Any]]:
    """Each level's description, by the number in its array's name. Some published pyramids start at 2."""
    if multiscale:
        datasets = multiscale["datasets"]
    else:
        with warnings.catch_warnings(action="ignore"):  # of the other files in it, such as meta.json
            names = sorted(group.array_keys())
        if not names or not all(map(str.isdigit, names)):
            names = [name for name in _USUAL_ARRAYS if name in names][:1] or names
            if len(names) != 1:
                raise InputError(f"is a group with the arrays {names[:10]}; give the path of the one to read")
            return {0: {"path": names[0]}}
        datasets = [{"path": name} for name in names]
    numbered = {int(match[1]): dataset for dataset in datasets if (match := _NUMBERED.fullmatch(dataset["path"]))}
    return numbered if len(numbered) == len(datasets) else dict(enumerate(datasets))


def _scale_from_shapes(shape: Sequence[int], level: int, finest: Sequence[int] | None, finest_level: int) -> list[int]:
    """A level's voxel in voxels of level 0. Where there are no shapes to compare, each level halves the one before."""
    halved = [2 if axis >= len(shape) - 3 else 1 for axis in range(len(shape))]
    if finest is None:
        return [factor**level for factor in halved]
    scale = []
    for factor, length, whole in zip(halved, shape, finest, strict=True):
        power = 2 ** round(math.log2(whole / length))  # an odd length is rounded when it is halved
        ratio = power if abs(whole / power - length) < 1 else round(whole / length)
        scale.append(ratio * factor**finest_level)
    return scale


def _with_actual_separator(array: "zarr.Array[Any]", folder: Path) -> "zarr.Array[Any]":
    """Older zarr 2 stores keep their chunks in nested folders without saying so, and would read as empty."""
    import zarr

    if array.metadata.zarr_format != 2 or array.ndim < 2:
        return array
    with os.scandir(folder) as entries:
        first = next((entry for entry in entries if entry.name.replace(".", "").isdigit()), None)
    actual: Any = "/" if first and first.is_dir() else "."
    if first is None or actual == array.metadata.dimension_separator:
        return array
    return zarr.Array(zarr.AsyncArray(replace(array.metadata, dimension_separator=actual), array.store_path))


def _axis_letter(axis: Any) -> str:
    """Of a name, or of OME-Zarr's description of an axis."""
    words = [axis.get("type"), axis.get("name")] if isinstance(axis, Mapping) else [axis]
    return next((_AXIS_LETTERS[key] for word in words if (key := str(word).lower()) in _AXIS_LETTERS), "?")


def _tasks(attributes: Mapping[str, Any], shape: Sequence[int]) -> dict[str, range]:
    """The channels of each task, as the `vesuvius` package records them for an array of (channel, z, y, x)."""
    described = attributes.get("target_info") or {}
    if len(shape) < 4 or not (len(described) > 1 or attributes.get("is_multi_task")):
        return {}
    if not described or not all("end_channel" in task for task in described.values()):
        names = list(described) or [f"channel {place}" for place in range(shape[-4])]
        return {name: range(place, place + 1) for place, name in enumerate(names)}
    ranges = {name: range(task["start_channel"], task["end_channel"]) for name, task in described.items()}
    ranges = dict(sorted(ranges.items(), key=lambda item: item[1].start))
    if shape[-4] == max(channels.stop for channels in ranges.values()):
        return ranges
    # Once finalised, the store keeps that description, but holds only each task's foreground.
    return {name: range(place, place + 1) for place, name in enumerate(ranges)}

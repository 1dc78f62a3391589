"""zarr 2 and 3 and OME-Zarr, opened lazily: the same code serves a cube and a whole scroll."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .stored import Axes, Shape, Stored, check_size

if TYPE_CHECKING:
    import zarr

FORMAT = 1
STAMP = "sheetlab"
"""The attribute under which sheetlab records a volume's format, encoding and origin."""

MAX_CHUNKS = 2**18
"""Of a volume that is read whole."""

_METADATA = ("zarr.json", ".zarray", ".zgroup")
_USUAL_ARRAYS = ("0", "probabilities")


@dataclass(frozen=True)
class Store:
    """One level of a store. Nothing is read until `read` is called."""

    array: "zarr.Array[Any]"
    folder: Path
    """Where this level's chunks are."""
    stamp: Mapping[str, Any]
    multiscale: Mapping[str, Any]
    """OME-Zarr's description of the pyramid, or nothing."""
    level: int

    @cached_property
    def axes(self) -> Axes:
        return Axes.of(self.array.shape)

    @property
    def shape(self) -> Shape:
        return self.axes.shape

    @property
    def voxel_size(self) -> tuple[float, ...] | None:
        """Along z, y and x at this level, in `units`."""
        return self._placement[0] if self.multiscale else None

    @property
    def origin(self) -> tuple[float, ...] | None:
        """Where this level's first voxel lies, in `units`."""
        return self._placement[1] if self.multiscale else None

    @property
    def units(self) -> tuple[str | None, ...]:
        axes = self.multiscale.get("axes")
        return tuple(axes[i].get("unit") if axes and isinstance(axes[i], Mapping) else None for i in self.axes.spatial)

    @cached_property
    def _placement(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        scale, shift = np.ones(self.array.ndim), np.zeros(self.array.ndim)
        for owner in (self.multiscale["datasets"][self.level], self.multiscale):
            for step in owner.get("coordinateTransformations", ()):
                factor = step.get("scale", 1)
                scale, shift = scale * factor, shift * factor + step.get("translation", 0)
        spatial = list(self.axes.spatial)
        return tuple(scale[spatial].tolist()), tuple(shift[spatial].tolist())

    def read(self, region: tuple[slice, ...] = (slice(None),) * 3) -> NDArray[Any]:
        """The surface's values in a (z, y, x) region, as stored."""
        return np.asarray(self.array[self.axes.index(region)])


def is_store(path: Path) -> bool:
    return path.is_dir() and (path.suffix.lower() == ".zarr" or any((path / name).exists() for name in _METADATA))


def open_level(path: Path, level: int = 0) -> Store:
    """The work of `read.open_store`, which adds the file's name to errors."""
    import zarr

    if not any((path / name).exists() for name in _METADATA):
        raise InputError("has no zarr metadata, so it is unfinished or only partly copied; copy or write it again")
    node = zarr.open(path, mode="r")
    attributes: dict[str, Any] = dict(node.attrs)
    stamp = attributes.get(STAMP, {})
    if stamp.get("format", FORMAT) > FORMAT:
        raise InputError(f"its format, {stamp['format']}, is from a later sheetlab; upgrade it")
    multiscale = (attributes.get("ome", attributes).get("multiscales") or [{}])[0]
    levels = [""] if isinstance(node, zarr.Array) else _level_paths(node, multiscale)
    if not 0 <= level < len(levels):
        raise InputError(f"has no level {level}; choose from 0 to {len(levels) - 1}")
    array = node if isinstance(node, zarr.Array) else node.get(levels[level])
    if not isinstance(array, zarr.Array):
        raise InputError(f"level {level} is listed but absent; copy {levels[level]!r} too, or choose another level")
    if any(getattr(codec, "codec_id", None) == "pickle" for codec in (*array.filters, *array.compressors)):
        raise InputError("holds pickled objects, which could run code if loaded; save a plain array")
    names = [axis["name"] if isinstance(axis, Mapping) else axis for axis in multiscale.get("axes", ())]
    if (order := "".join(name.lower() for name in names if name.lower() in ("x", "y", "z"))) not in "zyx":
        raise InputError(f"its axes are in the order {order}; save it as (z, y, x)")
    return Store(array, path / levels[level], stamp, multiscale, level)


def _level_paths(group: "zarr.Group", multiscale: Mapping[str, Any]) -> list[str]:
    if multiscale:
        return [dataset["path"] for dataset in multiscale["datasets"]]
    names = sorted(group.array_keys())
    if names and set(names) == set(map(str, range(len(names)))):
        return sorted(names, key=int)
    chosen = [name for name in _USUAL_ARRAYS if name in names][:1] or names
    if len(chosen) != 1:
        raise InputError(f"is a group with the arrays {names[:10]}; give the path of the one to read")
    return chosen


@contextmanager
def open_zarr(path: Path) -> Iterator[Stored]:
    store = open_level(path)
    check_size(store.array.shape, "`sheetlab apply` can work through a zarr volume of this size block by block")
    if store.array.nchunks > MAX_CHUNKS:
        raise InputError(f"is in more chunks than the limit of {MAX_CHUNKS:,}; save it in larger ones")
    yield Stored(store.array.shape, lambda: np.asarray(store.array[...]), store.stamp)

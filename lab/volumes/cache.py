"""The zarr cache: one stamped array for each case, written whole or not at all."""

import itertools
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, SheetlabError
from ..io.files import PathLike, replacing
from .read import Location, open_store, read_array
from .stores import FORMAT, STAMP, is_store

DEFAULT_CACHE = Path("predictions-cache")
UNCOVERED = "uncovered"
"""The name of a stitched volume's count of voxels that no patch covered, and of their mask inside its folder."""

_CHUNK = 160


def write_volume(
    path: PathLike,
    array: NDArray[Any],
    attributes: Mapping[str, Any] | None = None,
    *,
    uncovered: NDArray[Any] | None = None,
) -> None:
    """Write a zarr array with `attributes` in its stamp. It replaces only a volume that sheetlab wrote."""
    path = Path(path)
    refuse_foreign(path)
    stamp = {"format": FORMAT, **(attributes or {})}
    if uncovered is not None and uncovered.any():
        stamp[UNCOVERED] = int(uncovered.sum())
    with replacing(path) as draft:
        _write(draft, array, {STAMP: stamp})
        if uncovered is not None and UNCOVERED in stamp:
            _write(draft / UNCOVERED, uncovered, {})


def read_stamp(path: Path) -> Mapping[str, Any]:
    """What sheetlab recorded with the volume at `path`: nothing, if there is none or it is somebody else's."""
    with suppress(SheetlabError):
        if is_store(path):
            return open_store(path).stamp
        with Location(path).open() as stored:
            return stored.stamp
    return {}


def read_uncovered(locations: Iterable[Location]) -> NDArray[np.bool_] | None:
    """The voxels that no patch covered in one or more of the volumes, if there are any."""
    stitched = [
        location.path
        for location in locations
        if location.path.is_dir() and UNCOVERED in open_store(location.path).stamp
    ]
    return np.logical_or.reduce([read_array(path / UNCOVERED) for path in stitched]) if stitched else None


def refuse_foreign(path: Path) -> None:
    if path.exists() and not read_stamp(path) and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(
            f"{path}: exists, and is not a volume that this sheetlab wrote; move it away, or choose another output"
        )


def _write(path: Path, array: NDArray[Any], attributes: dict[str, Any]) -> None:
    import zarr
    from zarr.codecs import BloscCodec, Crc32cCodec

    stored = zarr.create_array(
        path,
        shape=array.shape,
        dtype=array.dtype,
        chunks=tuple(max(1, min(length, _CHUNK)) for length in array.shape),
        compressors=[BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), Crc32cCodec()],
        attributes=attributes,
    )
    # A chunk at a time: after a failure, zarr's other writes would go on and refill the folder being removed.
    for corner in itertools.product(*(range(0, length, _CHUNK) for length in array.shape)):
        box = tuple(slice(start, start + _CHUNK) for start in corner)
        stored[box] = array[box]

"""The zarr cache: one stamped array for each case, written whole or not at all."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, SheetlabError
from ..io.claim import Claim, Kind, claim_folder, refuse_inputs
from ..io.files import PathLike, replacing
from ..io.identity import fingerprint, is_unchanged
from .listing import Sources, input_paths, other_volumes
from .read import Location, open_store, read_array
from .stores import FORMAT, STAMP, count_chunks, is_store

DEFAULT_CACHE = Path("predictions-cache")
UNCOVERED = "uncovered"
"""The name of a stitched volume's count of voxels that no patch covered, and of their mask inside its folder."""

Encoded = tuple[NDArray[Any], str, NDArray[np.bool_] | None]
"""A volume's values, their encoding, and its uncovered voxels if it has any."""

_CHUNK = 160


@dataclass(frozen=True)
class Origin:
    """What a cached volume is made from."""

    inputs: list[str]
    """Their names, for people to read."""
    paths: list[Path]
    """The files whose content decides whether it is up to date."""
    options: dict[str, Any]
    """Whatever else decides its values."""

    def to_data(self) -> dict[str, Any]:
        """Take it before reading the inputs, so that a change meanwhile makes the volume stale."""
        return {"inputs": self.inputs, "fingerprint": fingerprint(self.paths), **self.options}

    def matches(self, data: Mapping[str, Any]) -> bool:
        same_options = all(data.get(key) == value for key, value in self.options.items())
        model_files = data.get("model_files", {}).items()
        same_model = all(Path(name).is_file() and is_unchanged([Path(name)], stored) for name, stored in model_files)
        return same_options and same_model and is_unchanged(self.paths, data["fingerprint"])


@contextmanager
def claim_cache(
    folder: Path, origins: Mapping[str, Origin], inputs: Iterable[Sources], *, overwrite: bool
) -> Iterator[tuple[Claim, list[str]]]:
    """Claim a cache, and list the ids that are missing or stale. A case from other inputs is never lost unasked."""
    paths = {name: folder / f"{name}.zarr" for name in origins}
    protected = input_paths(inputs, adding_to=folder)
    refuse_inputs(folder, paths.values(), protected)
    with claim_folder(folder, Kind("a cached prediction", _is_format_1, record_inside=True), inputs=protected) as claim:
        other_volumes(folder, {path.name for path in paths.values()})
        pending = []
        for name, path in paths.items():
            stamp = {} if overwrite else read_stamp(path)
            before = stamp.get("origin")
            if before and origins[name].matches(before) and count_chunks(path) >= stamp.get("chunks", 0):
                continue
            claim.check([path.name])
            if before and before["inputs"] != origins[name].inputs:
                raise InputError(
                    f"{path}: holds a prediction from other inputs ({before['inputs']}); "
                    "choose another `out=`, or replace it with `overwrite=True`"
                )
            pending.append(name)
        yield claim, pending


def add_to_cache(claim: Claim, name: str, origin: Mapping[str, Any], volume: Encoded) -> None:
    """Publish one case as soon as it is finished, so that a later failure does not cost it."""
    values, encoding, uncovered = volume
    write_volume(claim.drafts / f"{name}.zarr", values, {"encoding": encoding, "origin": origin}, uncovered=uncovered)
    claim.publish(f"{name}.zarr")


def _is_format_1(path: Path) -> bool:
    stamp = read_stamp(path)
    return "origin" in stamp and "chunks" not in stamp


def write_volume(
    path: PathLike,
    array: NDArray[Any],
    attributes: Mapping[str, Any] | None = None,
    *,
    uncovered: NDArray[Any] | None = None,
) -> None:
    """Write a zarr array with `attributes` in its stamp."""
    stamp = {"format": FORMAT, **(attributes or {})}
    with replacing(Path(path)) as draft:
        stored = _write(draft, array)
        if uncovered is not None and uncovered.any():
            _write(draft / UNCOVERED, uncovered)
            stamp[UNCOVERED] = int(uncovered.sum())
        stored.update_attributes({STAMP: {**stamp, "chunks": count_chunks(draft)}})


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
    stores = [location.path for location in locations if location.path.is_dir()]
    stitched = [path for path in stores if UNCOVERED in read_stamp(path)]
    return np.logical_or.reduce([read_array(path / UNCOVERED) for path in stitched]) if stitched else None


def _write(path: Path, array: NDArray[Any]) -> Any:
    import zarr
    from zarr.codecs import BloscCodec, Crc32cCodec

    stored = zarr.create_array(
        path,
        shape=array.shape,
        dtype=array.dtype,
        chunks=tuple(max(1, min(length, _CHUNK)) for length in array.shape),
        compressors=[BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), Crc32cCodec()],
    )
    # A chunk at a time: after a failure, zarr's other writes would go on and refill the folder being removed.
    for corner in itertools.product(*(range(0, length, _CHUNK) for length in array.shape)):
        box = tuple(slice(start, start + _CHUNK) for start in corner)
        stored[box] = array[box]
    return stored

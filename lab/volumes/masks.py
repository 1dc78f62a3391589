"""Masks as an output: a folder of them, a zip for Kaggle or a single one, with the record of what made them."""

import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError, known_name
from ..io.claim import Claim, Kind, claim_file, claim_folder
from ..io.files import replacing
from .cache import read_stamp, write_volume
from .listing import Sources, input_paths, other_volumes
from .stores import FORMAT, STAMP

if TYPE_CHECKING:
    from ..kernels.bits import Mask

FORMATS = ("tif", "zarr")
RECORD = "applied-strategy.yaml"
RECORD_HEADING = "# Written by `sheetlab apply`: what made the masks beside it.\n"

_FORMAT_OF_SUFFIX = {".zip": "tif", ".tif": "tif", ".tiff": "tif", ".zarr": "zarr"}
_ZIP_COMMENT = b"sheetlab masks, format 1"


@dataclass(frozen=True)
class MaskOutput:
    """Where `apply` writes."""

    path: Path
    names: dict[str, str]
    """Each case's file name, by id."""

    @classmethod
    def of(cls, path: Path, ids: Sequence[str], format: str | None) -> "MaskOutput":
        suffix = path.suffix.lower()
        implied = _FORMAT_OF_SUFFIX.get(suffix)
        format = known_name("format", format or implied or "tif", FORMATS)
        if implied not in (None, format):
            raise InputError(f"{path}: a {suffix} output cannot be in the format {format}; leave --format out")
        if not implied or suffix == ".zip":
            return cls(path, {name: f"{name}.{format}" for name in ids})
        if len(ids) > 1:
            raise InputError(
                f"{path}: holds one volume, but there are {len(ids)} cases; give a folder and --format {format}"
            )
        return cls(path, {ids[0]: path.name})

    @property
    def is_folder(self) -> bool:
        return self.path.suffix.lower() not in _FORMAT_OF_SUFFIX

    @property
    def is_zip(self) -> bool:
        return self.path.suffix.lower() == ".zip"

    @property
    def record(self) -> Path:
        return self.path / RECORD if self.is_folder else self.path.with_name(f"{self.path.name}.{RECORD}")

    @contextmanager
    def claim(self, predictions: Sources, origin: Any) -> Iterator[Claim]:
        """A folder may keep masks of other cases only if they have the same `origin`, so one record serves all."""
        inputs = input_paths([predictions], adding_to=None if self.is_zip else self.record.parent)
        if not self.is_folder:
            with claim_file(self.path, Kind("a mask", _is_format_1), [self.record.name], inputs=inputs) as claim:
                yield claim
            return
        names = {*self.names.values()}
        with claim_folder(self.path, Kind("a folder of masks", _is_format_1), [*names, RECORD], inputs=inputs) as claim:
            for other in other_volumes(self.path, names):
                if read_stamp(other) and claim.origin(other.name) != origin:
                    raise InputError(
                        f"{self.path}: holds {other.name} from another strategy or other predictions, which would be "
                        "left among the new masks; choose another output, or remove it"
                    )
            yield claim

    def publish(self, claim: Claim, origin: Any) -> None:
        """Move the drafted masks and their record into place."""
        if self.is_zip:
            # Stored, not deflated: the TIFFs are compressed already.
            with zipfile.ZipFile(claim.drafts / self.path.name, "w") as archive:
                for name in self.names.values():
                    archive.write(claim.drafts / name, name)
                    (claim.drafts / name).unlink()
        claim.publish(origin=origin)


def _is_format_1(path: Path) -> bool:
    """Whether it is a mask, a zip or a record from before claims kept records."""
    if path.name.endswith(RECORD):
        return path.is_file() and path.read_bytes().startswith(RECORD_HEADING.encode())
    if path.suffix.lower() == ".zip":
        if not zipfile.is_zipfile(path):
            return False
        with zipfile.ZipFile(path) as archive:
            return archive.comment == _ZIP_COMMENT
    return "strategy" in read_stamp(path)


def write_mask(path: Path, mask: "Mask", strategy: Mapping[str, Any], uncovered: "Mask | None" = None) -> None:
    """A uint8 0/1 volume that records its strategy. A TIFF has a page a z slice, and no place for `uncovered`."""
    import tifffile

    stamp = {"format": FORMAT, "encoding": "mask", "strategy": dict(strategy)}
    if path.suffix.lower() == ".zarr":
        write_volume(path, mask.view(np.uint8), stamp, uncovered=uncovered)
        return
    # Deflate packs a mask nearly as small as LZW does, in under half the time, and Pillow reads both.
    # The description is in tifffile's own form, but left to write it, tifffile drops a last axis of length one.
    with replacing(path) as draft:
        tifffile.imwrite(
            draft,
            mask.view(np.uint8),
            photometric="minisblack",
            compression="zlib",
            compressionargs={"level": 4},
            maxworkers=1,
            metadata=None,
            description=json.dumps({"shape": mask.shape, STAMP: stamp}),
        )

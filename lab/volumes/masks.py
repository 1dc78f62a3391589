"""Masks as an output: a folder of them, a zip for Kaggle or a single one, with the record of what made them."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError, known_name
from ..io.claim import Claim, Kind, claim_file, claim_folder, has_file_suffix
from ..io.files import PathLike, replacing
from ..io.identity import content_digest
from .cache import read_stamp
from .listing import Listing, Sources, case_id, input_paths, other_volumes
from .read import Location, reading
from .stores import FORMAT, STAMP

if TYPE_CHECKING:
    from ..kernels.bits import BitMask, Mask
    from .pyramid import Frame

FORMATS = ("tif", "zarr")
RECORD = "applied-strategy.yaml"

_FORMAT_OF_SUFFIX = {".zip": "tif", ".tif": "tif", ".tiff": "tif", ".zarr": "zarr"}
_FORMAT_1_HEADING = b"# Written by `sheetlab apply`: what made the masks beside it.\n"
_FORMAT_1_COMMENT = b"sheetlab masks, format 1"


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
        if (not implied and has_file_suffix(path)) or path.name.lower().endswith(".zarr.zip"):
            raise InputError(f"{path}: masks cannot be written in that format; give a .tif, .zarr or .zip, or a folder")
        if implied not in (None, format):
            raise InputError(f"{path}: a {suffix} output cannot be in the format {format}; leave `format=` out")
        if not implied or suffix == ".zip":
            return cls(path, {name: f"{name}.{format}" for name in ids})
        if len(ids) > 1:
            raise InputError(
                f"{path}: holds one volume, but there are {len(ids)} cases; give a folder and `format='{format}'`"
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

    def claim(self, predictions: Sources | None = None, scan: PathLike | None = None) -> AbstractContextManager[Claim]:
        adding_to = None if self.is_zip else self.record.parent
        inputs = input_paths([predictions] if predictions else [], adding_to=adding_to)
        inputs += input_paths([scan] if scan else [])
        if not self.is_folder:
            return claim_file(self.path, Kind("a mask", _is_format_1), [self.record.name], inputs=inputs)
        names = [*self.names.values(), RECORD]
        return claim_folder(self.path, Kind("a folder of masks", _is_format_1), names, inputs=inputs)

    def earlier_masks(self, claim: Claim, origin: str, listing: Listing) -> dict[str, Any]:
        """What each mask that stays in the folder was made from. One record must serve them and the new ones."""
        earlier = {}
        for path in other_volumes(self.path, {*self.names.values()}) if self.is_folder else ():
            if not (stamp := read_stamp(path)):
                continue
            name = case_id(path.name)
            now = [found[name] for found in listing.volumes.values() if name in found]
            if claim.origin(path.name) != origin or (now and describe_inputs(now) != stamp["inputs"]):
                raise InputError(
                    f"{self.path}: holds {path.name} from another strategy or other predictions, which would be "
                    "left among the new masks; choose another output, or remove it"
                )
            earlier[path.name] = stamp["inputs"]
        return earlier

    def draft_record(self, claim: Claim, provenance: Mapping[str, Any], strategy: str) -> None:
        """The provenance is a comment, so the record is still a strategy file."""
        lines = [f"{key}: {json.dumps(value)}" for key, value in provenance.items() if key != "masks"]
        if masks := provenance.get("masks"):
            lines += ["masks:", *(f"  {json.dumps(name)}: {json.dumps(inputs)}" for name, inputs in masks.items())]
        comment = "".join(f"# {line}\n" for line in lines)
        claim.write_text(
            self.record.name, f"# Written by `sheetlab apply`. `--strategy` reads it.\n{comment}{strategy}"
        )

    def publish(self, claim: Claim, origin: str) -> None:
        """Move the drafted masks and their record into place."""
        if self.is_zip:
            # Stored, not deflated: the TIFFs are compressed already.
            with zipfile.ZipFile(claim.drafts / self.path.name, "w") as archive:
                for name in self.names.values():
                    archive.write(claim.drafts / name, name)
                    (claim.drafts / name).unlink()
        claim.publish(origin=origin)


def describe_inputs(locations: Sequence[Location]) -> dict[str, Any]:
    """A case's predictions, for its mask to carry. Masks get published, so it names no folder."""
    names = [location.name for location in locations]
    return {"names": names, "digest": content_digest(location.path for location in locations)}


def check_as_kaggle_reads_it(location: Location, mask: "Mask") -> None:
    """Refuse an entry of a submission that Kaggle, which takes `!= 0` of what Pillow reads, would not see as `mask`."""
    from PIL import Image, ImageSequence

    if location.entry != f"{case_id(location.name)}.tif":
        raise InputError(f"{location}: Kaggle finds only <id>.tif at the zip's root; make it with `sheetlab.apply`")
    if location.header.stamp:
        return
    with reading(location), location.as_file() as path:
        try:
            with Image.open(path) as image:
                seen = np.stack([np.asarray(page) != 0 for page in ImageSequence.Iterator(image)])
        except OSError as error:
            raise InputError(f"Kaggle reads it with Pillow, which fails: {error}") from None
    if not np.array_equal(seen, mask):
        raise InputError(
            f"{location}: is not a mask to Kaggle, which takes every value but 0 as surface and inverts some 1-bit "
            "TIFFs, so it would score differently there; make the submission from it with `sheetlab.apply`"
        )


def _is_format_1(path: Path) -> bool:
    """Whether it is a mask, a zip or a record from before claims kept records."""
    if path.name.endswith(RECORD):
        return path.is_file() and path.read_bytes().startswith(_FORMAT_1_HEADING)
    if path.suffix.lower() == ".zip":
        if not zipfile.is_zipfile(path):
            return False
        with zipfile.ZipFile(path) as archive:
            return archive.comment == _FORMAT_1_COMMENT
    stamp = read_stamp(path)
    return "strategy" in stamp and "version" not in stamp


def write_mask(path: Path, mask: "BitMask", made_with: Mapping[str, Any], frame: "Frame | None" = None) -> None:
    """A volume that records what it was `made_with`: a pyramid on `frame`, or a 0/1 TIFF with a page for each slice."""
    if path.suffix.lower() == ".zarr":
        from .pyramid import Frame, write_pyramid

        write_pyramid(path, mask, frame or Frame(mask.shape), path.stem, made_with)
        return
    import tifffile

    stamp = {"format": FORMAT, "encoding": "mask", **made_with}
    # Deflate packs a mask nearly as small as LZW does, in under half the time, and Pillow reads both.
    # The description is in tifffile's own form, but left to write it, tifffile drops a last axis of length one.
    with replacing(path) as draft:
        tifffile.imwrite(
            draft,
            mask.unpack().view(np.uint8),
            photometric="minisblack",
            compression="zlib",
            compressionargs={"level": 4},
            maxworkers=1,
            metadata=None,
            description=json.dumps({"shape": mask.shape, STAMP: stamp}),
        )

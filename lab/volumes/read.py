"""The one reader: any supported file in, an array in (z, y, x) order out, and errors that name the file."""

import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, SheetlabError, naming
from ..io.files import PathLike
from . import formats
from .stored import Axes, Stored, Url, check_size, cut_off, path_or_url
from .stores import Store, is_store, open_level, open_zarr

MAX_ENTRY_BYTES = 2**31

Opener = Callable[[Path], AbstractContextManager[Stored]]

_OPENERS: dict[str, Opener] = {
    ".tif": formats.open_tiff,
    ".tiff": formats.open_tiff,
    ".npy": formats.open_npy,
    ".npz": formats.open_npz,
    ".nii": formats.open_nifti,
    ".nii.gz": formats.open_nifti,
    ".nrrd": formats.open_nrrd,
    ".mha": formats.open_metaimage,
    ".mhd": formats.open_metaimage,
}
SUFFIXES = (".zarr", *_OPENERS)
ORIENTED = (".nii", ".nii.gz", ".nrrd", ".mha", ".mhd")
"""The formats that place a volume in space."""


def suffix_of(name: str) -> str | None:
    """The supported single-file format that a file's name stands for, in lower case."""
    return next((suffix for suffix in _OPENERS if name.lower().endswith(suffix)), None)


@dataclass(frozen=True)
class Header:
    """What is known of a volume without reading its voxels."""

    axes: Axes
    dtype: np.dtype[Any]
    stamp: Mapping[str, Any]


@dataclass(frozen=True)
class Location:
    """Where a volume is: a file, a zarr folder, or an entry of a zip."""

    path: Path
    entry: str | None = None
    encoding: str | None = None
    """What its values mean, if its folder settled that."""
    channel: int | None = None
    mask: "Location | None" = None
    """The mask that nnU-Net wrote beside these probabilities, which they must agree with."""

    @property
    def name(self) -> str:
        return self.entry.replace("\\", "/").rpartition("/")[2] if self.entry else self.path.name

    def __str__(self) -> str:
        return f"{self.path}/{self.entry}" if self.entry else str(self.path)

    def absolute(self) -> "Location":
        return replace(self, path=self.path.absolute(), mask=self.mask and self.mask.absolute())

    @cached_property
    def header(self) -> Header:
        with self.open() as stored:
            return Header(stored.axes, np.dtype(stored.dtype), stored.stamp)

    @contextmanager
    def open(self) -> Iterator[Stored]:
        """Whatever goes wrong in the block is put down to this file."""
        with reading(self), self.as_file() as path, _opener(path)(path) as stored:
            check_size(stored.shape)
            yield replace(stored, channel=self.channel)

    @contextmanager
    def as_file(self) -> Iterator[Path]:
        if not self.entry:
            yield self.path
            return
        status = self.path.stat()
        archive = _open_zip(self.path, os.getpid(), status.st_ino, status.st_size, status.st_ctime_ns)
        with tempfile.TemporaryDirectory() as scratch:
            entry = archive.getinfo(self.entry)
            if entry.file_size > MAX_ENTRY_BYTES:
                raise InputError(f"unpacks to a size past the limit of {MAX_ENTRY_BYTES:,} bytes; unzip it yourself")
            path = Path(scratch, f"entry{suffix_of(self.name)}")  # the entry's own name never reaches the disk
            with archive.open(entry) as packed, path.open("wb") as file:
                shutil.copyfileobj(packed, file)
            yield path


def read_array(path: PathLike) -> NDArray[Any]:
    """Any supported file's array, with its type, values and extra axes as they are stored."""
    with Location(Path(path)).open() as stored:
        return stored.read()


def open_store(path: PathLike | Url, level: int | None = None, channel: int | None = None) -> Store:
    """A zarr or OME-Zarr volume of any size, at the level of that name or else the finest. Read it in `reading`."""
    path = path_or_url(path)
    with reading(path):
        store = open_level(path, level, channel)
        _ = store.axes, store.voxel_size, store.units  # bad metadata fails here, under the file's name
        return store


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn any failure to read into an `InputError` that names the file."""
    with naming(name):
        try:
            yield
        except SheetlabError:
            raise
        except MemoryError:
            raise InputError("does not fit in memory; lower `workers=`, or use a smaller volume") from None
        except Exception as error:  # each library and codec has its own ways to fail on damaged bytes
            if isinstance(error, OSError) and error.errno and error.strerror:
                raise InputError(error.strerror) from None
            raise cut_off(str(error).strip().rpartition("\n")[2] or type(error).__name__) from None


@lru_cache(maxsize=4)
def _open_zip(path: Path, *process_and_state: int) -> zipfile.ZipFile:
    """Kept open, because opening reads the list of all its entries."""
    return zipfile.ZipFile(path)


def _opener(path: Path) -> Opener:
    path.stat()  # a mistyped path is missing, not of an unknown format
    if is_store(path):
        return open_zarr
    suffix = suffix_of(path.name)
    if suffix is None or not path.is_file():
        raise InputError(
            f"not a volume that sheetlab reads; unpack it if it is packed, or use one of {', '.join(SUFFIXES)}"
        )
    return _OPENERS[suffix]

"""One opener for each single-file format. Each imports its library when called, as a worker needs only one or two."""

import gzip
import json
import logging
import math
import re
import struct
import threading
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ..errors import InputError, SheetlabError
from .stored import Stored, check_size, cut_off
from .stores import STAMP

if TYPE_CHECKING:
    from tifffile import TiffFile

NNUNET_KEYS = ("probabilities", "softmax")


@contextmanager
def open_npy(path: Path) -> Iterator[Stored]:
    with path.open("rb") as file:
        yield _npy_stream(file, path.stat().st_size)


@contextmanager
def open_npz(path: Path) -> Iterator[Stored]:
    with zipfile.ZipFile(path) as archive:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        keys = [key for key in NNUNET_KEYS if key in entries][:1] or list(entries)
        if len(keys) != 1:
            raise InputError(f"holds the arrays {keys}; save the prediction alone, or under the key 'probabilities'")
        with archive.open(entries[keys[0]]) as file:
            yield _npy_stream(file, entries[keys[0]].file_size)


def _npy_stream(file: IO[bytes], size: int) -> Stored:
    pickled = InputError("holds pickled objects, which could run code if loaded; save a plain array with numpy.save")
    if file.read(1) == b"\x80":  # how a bare pickle starts
        raise pickled
    file.seek(0)
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise pickled
    check_size(shape)
    _check_length(size, file.tell() + math.prod(shape) * dtype.itemsize)

    def read() -> NDArray[Any]:
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)

    return Stored(shape, dtype, read)


def _check_length(size: int, needed: int) -> None:
    if size < needed:
        raise cut_off(f"it has {size:,} of the {needed:,} bytes that its header claims")


@contextmanager
def open_tiff(path: Path) -> Iterator[Stored]:
    import tifffile

    with _logged_errors("tifffile") as damage, tifffile.TiffFile(path) as tiff:
        pages, first = _count_pages(tiff), tiff.pages.first
        check_size(first.shape)
        shape = (pages, *first.shape) if pages > 1 else first.shape
        names = f"Q{first.axes}" if pages > 1 else first.axes
        # Metadata can tell of more axes than pages do, but in a file written page by page it tells of one page.
        described = tiff.is_ome or tiff.is_imagej or (tiff.is_shaped and (pages == 1 or not tiff.pages[1].is_shaped))  # type: ignore[union-attr]
        if described:
            shape, names = tiff.series[0].shape, tiff.series[0].axes
            _check_one_series(tiff, pages)
        check_size(shape)
        if damage:
            raise cut_off(damage[0])

        def read() -> NDArray[Any]:
            tiff.pages.useframes = False  # frames take on the first page's layout, which would hide pages that differ
            for page in tiff.series[0] if described else tiff.pages:
                if page is None or page.shape != first.shape or page.dtype != first.dtype:
                    raise InputError("its pages are missing, or differ in size or type; save one page for each z slice")
                ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
                _check_length(tiff.filehandle.size, max(ends))
            return tiff.asarray(key=None if described else range(pages), maxworkers=1).reshape(shape)

        stamp = json.loads(first.description).get(STAMP, {}) if first.description.startswith('{"shape"') else {}
        # Left to guess, tifffile stores a volume of 3 or 4 slices as the colour planes of one page.
        names = "" if tiff.is_shaped and names == "SYX" else names.lower().replace("s", "c")
        yield Stored(shape, np.dtype(first.dtype), read, stamp, names)


def _check_one_series(tiff: "TiffFile", pages: int) -> None:
    if len(tiff.series[0]) < pages:
        raise InputError(
            f"its first series of images has only {len(tiff.series[0])} of its {pages} pages, as when a stack is "
            "appended slab by slab; save the volume as one series"
        )


def _count_pages(tiff: "TiffFile") -> int:
    # Where the chain of pages runs off the file's end, tifffile goes on with fewer slices.
    pages, link = len(tiff.pages), tiff.pages.next_page_offset
    if pages and link:
        tiff.filehandle.seek(link)
        if tiff.filehandle.read(tiff.tiff.offsetsize) == struct.pack(tiff.tiff.offsetformat, 0):
            return pages
    raise cut_off(f"it breaks off after page {pages}")


@contextmanager
def _logged_errors(library: str) -> Iterator[list[str]]:
    """Collect the damage that a library only logs and reads past, in this thread. Its lesser remarks are dropped."""
    errors: list[str] = []
    thread = threading.get_ident()

    def collect(record: logging.LogRecord) -> bool:
        if record.thread == thread and record.levelno >= logging.ERROR:
            errors.append(record.getMessage())
        return record.thread != thread

    logger = logging.getLogger(library)
    logger.addFilter(collect)
    try:
        yield errors
    finally:
        logger.removeFilter(collect)


@contextmanager
def open_nifti(path: Path) -> Iterator[Stored]:
    # Not SimpleITK, whose NIfTI reader turns NaN into 0 without a word.
    from nibabel import Nifti1Image, Nifti2Header, Nifti2Image

    packed = path.suffix.lower() == ".gz"
    with _logged_errors("nibabel.global"), gzip.open(path) if packed else path.open("rb") as file:
        is_second = Nifti2Header.may_contain_header(file.read(Nifti2Header.sizeof_hdr))  # type: ignore[no-untyped-call]
        kind: Any = Nifti2Image if is_second else Nifti1Image
        data = kind.from_file_map(kind.make_file_map({"image": file}), mmap=False).dataobj
        check_size(data.shape)
        if not packed:
            _check_length(path.stat().st_size, data.offset + math.prod(data.shape) * data.dtype.itemsize)

        def read() -> NDArray[Any]:
            array = np.asarray(data).T
            file.read(1)  # gzip checks its checksum on reaching the end
            return array

        yield Stored(data.shape[::-1], data.dtype if (data.slope, data.inter) == (1, 0) else float, read)


@contextmanager
def open_nrrd(path: Path) -> Iterator[Stored]:
    import nrrd

    with path.open("rb") as file:
        header = nrrd.read_header(file)
        shape = tuple(map(int, header["sizes"][::-1]))
        read = partial(nrrd.read_data, header, file, str(path), "C")
        yield Stored(shape, _dtype_named(header["type"]), read, names=_axis_names(header.get("kinds", ())))


@contextmanager
def open_metaimage(path: Path) -> Iterator[Stored]:
    try:
        import SimpleITK
    except ImportError:
        raise SheetlabError(f"{path}: reading this format needs SimpleITK: pip install SimpleITK") from None

    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    components = reader.GetNumberOfComponents()
    shape = (*reader.GetSize()[::-1], *([components] if components > 1 else []))
    dtype = _dtype_named(SimpleITK.GetPixelIDValueAsString(reader.GetPixelID()))
    names = _axis_names(["vector", *["space"] * reader.GetDimension()]) if components > 1 else ""
    yield Stored(shape, dtype, lambda: SimpleITK.GetArrayFromImage(reader.Execute()), names=names)


def _axis_names(kinds: Sequence[str]) -> str:
    """From NRRD's kinds of axis, the fastest first. Four spatial axes, as ITK writes them, say nothing."""
    spatial, names = iter("xyz"), ""
    for kind in kinds:
        names += next(spatial, "?") if kind in ("domain", "space") else {"time": "t", "???": "?"}.get(kind, "c")
    return "" if "?" in names else names[::-1]


def _dtype_named(name: str) -> type:
    """A type's name in NRRD or ITK, as closely as deciding an encoding needs: bytes, floats or other integers."""
    if re.search("uchar|unsigned char|uint8|8-bit unsigned", name):
        return np.uint8
    return float if re.search("float|double", name) else int

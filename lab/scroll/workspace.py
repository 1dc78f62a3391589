"""The folder of an unfinished job: how far each pass has come, and the files that it leaves for the next."""

import io
import json
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numcodecs import Zstd
from numpy.typing import NDArray

from ..errors import InputError, SheetlabError
from ..io.claim import Claim
from ..io.files import replacing, write_text
from ..kernels.bits import BitMask, Box, Mask, Shape
from ..kernels.boxes import box_between, common, corner_of, is_empty, relative, shape_of
from .grid import Grid, Index, box_around

Arrays = Callable[[str], NDArray[Any]]
"""Gives a file's array by name, and decompresses no other."""

_CODEC = Zstd(level=1)


class Fill(IntEnum):
    """What a block of a mask holds. Only a mixed block has a file."""

    EMPTY = 0
    FULL = 1
    MIXED = 2

    @classmethod
    def of(cls, mask: BitMask) -> "Fill":
        return {0: cls.EMPTY, mask.size: cls.FULL}.get(mask.count(), cls.MIXED)

    def mask(self, shape: Shape) -> BitMask:
        return ~BitMask.empty(shape) if self == Fill.FULL else BitMask.empty(shape)


class Summary(NamedTuple):
    """What a worker reports of a finished block."""

    fill: Fill
    seeded: bool = False
    """In a selection's block that is not mixed: whether it is full of seeds. Likewise for its `onto`."""
    onto: bool = False
    predicted: Fill = Fill.EMPTY
    """In the first pass: the fill of p > 0.5."""
    checksum: int = 0
    """Of the stored values that it read, if it read any."""


@dataclass(frozen=True)
class Block:
    index: Index
    box: Box
    fill: Fill


@dataclass(frozen=True, eq=False)
class Layout:
    """Where the blocks of a mask on disk lie, and what each holds."""

    grid: Grid
    fill: NDArray[np.uint8]

    def blocks_in(self, box: Box) -> list[Block]:
        return [Block(index, self.grid.box(index), Fill(self.fill[index])) for index in self.grid.cells_in(box)]

    def all_of(self, fill: Fill, by: Grid, margin: int = 0) -> Mask:
        """For each cell of the grid `by`, whether the mask is all `fill` within `margin` of it."""
        return ~self.grid.reached(self.fill != fill, by, margin)


class Progress:
    """A pass's summaries, as a table for each field. Each is written through to a file as its block is finished."""

    # `done` comes last, so that a record that was cut short counts as not done.
    _RECORD = np.dtype(list(zip((*Summary._fields, "done"), ("u1", "?", "?", "u1", "<u4", "?"), strict=True)))

    def __init__(self, path: Path, grid: Grid, start: Callable[["Progress"], None]) -> None:
        """Open the file or, if there is none, make it from what `start` settles."""
        self.grid, self._path = grid, path
        self._records = np.zeros(grid.counts, self._RECORD)
        fields = (self._records[name] for name in (*Summary._fields, "done"))
        self.fill, self.seeded, self.onto, self.predicted, self.checksum, self.done = fields
        if path.exists():
            self._records[...] = np.fromfile(path, self._RECORD).reshape(grid.counts)
        else:
            start(self)
            with replacing(path) as draft:
                self._records.tofile(draft)

    @property
    def layout(self) -> Layout:
        return Layout(self.grid, self.fill)

    def settle(self, blocks: Mask, summary: Summary) -> None:
        """For `start`: these blocks need no visit."""
        self._records[blocks] = (*summary, True)

    def record(self, index: Index, summary: Summary) -> None:
        self._records[index] = (*summary, True)
        with self._path.open("r+b") as file:
            file.seek(self._RECORD.itemsize * int(np.ravel_multi_index(index, self.grid.counts)))
            file.write(self._records[index].tobytes())


@dataclass(frozen=True)
class Scratch:
    """One pass's folder, with a file of each kind for a block."""

    folder: Path

    def save(self, kind: str, index: Sequence[int], arrays: Mapping[str, NDArray[Any]]) -> None:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, array in arrays.items():
                plain = io.BytesIO()
                np.save(plain, array)
                archive.writestr(name, _CODEC.encode(plain.getbuffer()))
        self.write(self._path(kind, index), content.getvalue())

    @contextmanager
    def open(self, kind: str, index: Sequence[int]) -> Iterator[Arrays]:
        path = self._path(kind, index)
        try:
            with zipfile.ZipFile(path) as archive:
                yield lambda name: np.asarray(np.load(io.BytesIO(_CODEC.decode(archive.read(name)))))
        except (FileNotFoundError, zipfile.BadZipFile):
            raise SheetlabError(f"{path}: is lost or damaged; remove {self.folder.parents[1]} to start again") from None

    def write(self, path: Path, content: bytes) -> None:
        """Write whole or not at all. Drafts stay in this folder, so a killed worker leaves none in the output."""
        if not self.folder.is_dir():
            raise SheetlabError(f"{self.folder}: a worker cannot see this folder; write where all the workers can")
        draft = self.folder / f"{uuid.uuid4().hex}.draft"
        try:
            draft.write_bytes(content)
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(path)
        except OSError as error:
            job = self.folder.parents[1]
            raise SheetlabError(f"{job}: {error.strerror}; the same command resumes the job") from None

    def _path(self, kind: str, index: Sequence[int]) -> Path:
        return self.folder / str(index[0]) / ".".join([*map(str, index[1:]), kind])


@dataclass(frozen=True)
class MaskFiles:
    """A mask on disk. Blocks are cut `rim` voxels inside each face, so that a halo decompresses only what it needs."""

    scratch: Scratch
    rim: int

    def save(self, index: Index, mask: BitMask) -> Summary:
        fill = Fill.of(mask)
        if fill == Fill.MIXED:
            used = box_around(mask)
            pieces = {name: mask.crop(piece).words for name, piece in self._pieces(mask.shape, used, used)}
            self.scratch.save("mask", index, {"used": np.array([corner_of(used), shape_of(used)]), **pieces})
        return Summary(fill)

    def read(self, blocks: list[Block], box: Box) -> BitMask:
        mask = BitMask.empty(shape_of(box))
        for block in blocks:
            if block.fill == Fill.FULL:
                mask.paste(block.fill.mask(shape_of(block.box)), corner_of(relative(block.box, box)))
            elif block.fill == Fill.MIXED:
                wanted = relative(box, block.box)
                with self.scratch.open("mask", block.index) as saved:
                    corner, shape = saved("used")
                    for name, piece in self._pieces(shape_of(block.box), box_between(corner, corner + shape), wanted):
                        mask.paste(BitMask(saved(name), shape_of(piece)[2]), corner_of(relative(piece, wanted)))
        return mask

    def _pieces(self, shape: Shape, used: Box, wanted: Box) -> Iterator[tuple[str, Box]]:
        """The names and boxes of the pieces that `wanted` meets. They reach no further than the `used` box."""
        grid = Grid(tuple((0, self.rim, n - self.rim, n) if 0 < 2 * self.rim < n else (0, n) for n in shape))
        if not is_empty(both := common(used, wanted)):
            yield from ((str(cell), common(grid.box(cell), used)) for cell in grid.cells_in(both))


class StoredMask(NamedTuple):
    files: MaskFiles
    layout: Layout

    def reader(self, box: Box) -> Callable[[], BitMask]:
        """What a worker calls for a box of it. That is small, unlike the layout."""
        return partial(self.files.read, self.layout.blocks_in(box), box)


@dataclass(frozen=True)
class Workspace:
    """A job's files. They are under a random name, so that the running tasks of an earlier job cannot reach them."""

    folder: Path

    @property
    def output(self) -> Path:
        """Made when the first block is finished, and moved away when the last is."""
        return self.folder / "output"

    @property
    def downloads(self) -> Path:
        return self.folder / "downloads"

    def recall(self, name: str) -> Any:
        """What was last remembered under `name`, or None."""
        path = self.folder / f"{name}.json"
        return json.loads(path.read_bytes()) if path.exists() else None

    def remember(self, name: str, value: Any) -> None:
        write_text(self.folder / f"{name}.json", json.dumps(value))

    def progress(self, name: str, grid: Grid, start: Callable[[Progress], None]) -> Progress:
        return Progress(self.folder / f"{name}.progress", grid, start)

    def scratch(self, name: str) -> Scratch:
        (self.folder / name).mkdir(exist_ok=True)
        return Scratch(self.folder / name)


@contextmanager
def open_workspace(claim: Claim, name: str, job: Mapping[str, Any]) -> Iterator[Workspace]:
    """Start a job in the folder `name`, or take up the same one. After a failure only finished work is kept."""
    folder, job = claim.folder / name, json.loads(json.dumps(job))
    claim.check([name])
    begun = [output.parent for output in folder.glob("*/output")]
    earlier = claim.origin(name) or {}
    changed = [key for key in job if earlier.get(key) != job[key]]
    if begun and changed:
        raise different_job(folder, " and ".join(changed))
    if not begun:
        shutil.rmtree(claim.reserve(name, job), ignore_errors=True)
    workspace = Workspace(begun[0] if begun else folder / uuid.uuid4().hex[:12])
    shutil.rmtree(workspace.downloads, ignore_errors=True)  # the server may hold something else by now
    workspace.downloads.mkdir(parents=True, exist_ok=True)
    try:
        yield workspace
    finally:
        if folder.exists() and not workspace.output.is_dir():
            claim.release(name)


def different_job(folder: Path, changed: str) -> InputError:
    return InputError(
        f"{folder}: holds an unfinished job with a different {changed}; "
        "finish that one, remove this folder to start again, or choose another output"
    )

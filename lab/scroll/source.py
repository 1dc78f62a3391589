"""The input: a region of one level of one store, or of several to be fused, read as probabilities."""

import math
import os
import re
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from operator import index
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..io.identity import digest, signature
from ..kernels.bits import Box, Mask, Probabilities, Shape
from ..volumes.encoding import Summary, decide_encoding, decode
from ..volumes.fusion import Fusion
from ..volumes.read import open_store, reading
from ..volumes.stored import shape_text
from ..volumes.stores import Store
from ..workers.pool import TaskStream
from .grid import Grid, box_between, common, corner_of, flagged, hull, moved, relative, shape_of, whole

Region = str | Sequence[slice] | Sequence[Sequence[int]]
"""`"Z0:Z1,Y0:Y1,X0:X1"`, three slices, or three (start, stop) pairs."""

_SPAN = re.compile(r"\s*(\d*)\s*:\s*(\d*)\s*", re.ASCII)
_PIECE = 128  # voxels
_LONG_SURVEY = 256  # blocks

_KEY = re.compile(r"(?:c[./])?(\d+(?:[./]\d+)*)", re.ASCII)
_ABSENT = 2**64 - 1  # a chunk's offset in a shard's index


@dataclass(frozen=True)
class Source:
    """It holds no voxels and nothing that grows with the volume, so it is cheap to send with every block."""

    paths: Mapping[str, Path]
    encodings: Mapping[str, str]
    level: int
    region: Box
    fusion: Fusion
    channel: int | None = None

    @property
    def shape(self) -> Shape:
        return shape_of(self.region)

    def read(self, box: Box, *, absent: bool = False) -> tuple[Probabilities, int]:
        """A box of the region, and a checksum of its stored values. With `absent`, as if it had no chunks."""
        stores = {name: open_store(path, self.level, self.channel) for name, path in self.paths.items()}
        first = next(iter(stores.values()))
        # A few chunks at a time, so that the stored values and the sources are never held beside the whole result.
        sides = [-(-_PIECE // side) * side for side in (first.array.chunks[axis] for axis in first.axes.spatial)]
        pieces, wanted = Grid.regular(first.shape, sides, "chunk"), moved(box, corner_of(self.region))
        probabilities, checksum = np.empty(shape_of(box), np.float32), 1
        for cell in pieces.cells_in(wanted):
            piece, volumes = common(pieces.box(cell), wanted), {}
            for name, store in stores.items():
                with reading(self.paths[name]):
                    values = _filled(store, shape_of(piece)) if absent else store.read(piece)
                    volumes[name] = decode(values, self.encodings[name])
                checksum = zlib.crc32(np.ascontiguousarray(values).data, checksum)
            probabilities[relative(piece, wanted)] = self.fusion(volumes)
        return probabilities, checksum


@dataclass(frozen=True, eq=False)
class Chunks:
    grid: Grid
    present: Mask
    layout: str
    """A digest of the store's metadata, and of which chunks in the region are present."""
    signature: str | None
    """Of the sizes and times of the region's files."""

    def seen_from(self, region: Box) -> "Chunks":
        return replace(self, grid=self.grid.shifted([-start for start in corner_of(region)]))

    def present_in(self, box: Box) -> Box | None:
        """The box around the present chunks that `box` meets."""
        cells = self.grid.span(box)
        found = np.argwhere(self.present[cells]) + corner_of(cells)
        return hull([self.grid.box(found.min(axis=0)), self.grid.box(found.max(axis=0))]) if len(found) else None


def region_box(region: Region | None, shape: Shape) -> Box:
    """A user's region, checked against the volume."""
    spans: list[Any] = [slice(None)] * 3 if region is None else list(region)
    if isinstance(region, str):
        matches = [_SPAN.fullmatch(part) for part in region.split(",")]
        spans = [[int(end) if end else None for end in match.groups()] if match else None for match in matches]
    spans = [(span.start, span.stop) if isinstance(span, slice) and span.step in (None, 1) else span for span in spans]
    try:
        starts = [0 if start is None else index(start) for start, _ in spans]
        stops = [length if stop is None else index(stop) for (_, stop), length in zip(spans, shape, strict=True)]
    except (TypeError, ValueError):
        raise InputError(f"write the region as Z0:Z1,Y0:Y1,X0:X1 in voxels, not {region!r}") from None
    if not all(0 <= start < stop <= length for start, stop, length in zip(starts, stops, shape, strict=True)):
        raise InputError(f"the region {region!r} is empty or not inside this level's {shape_text(shape)} voxels")
    return box_between(starts, stops)


def find_encoding(
    path: Path, level: int, channel: int | None, chunks: Chunks, asked: str | None, tasks: TaskStream
) -> str:
    """Decided for the whole level whatever the region, from as few blocks as settle it."""
    store = open_store(path, level, channel)
    if "encoding" in store.stamp:
        return str(store.stamp["encoding"])
    grid = Grid.regular(store.shape, [384] * 3, "block")
    calls = (
        partial(_summary, path, level, channel, grid.box(i))
        for i in flagged(chunks.grid.reached(chunks.present, grid, 0))
    )

    def samples() -> Iterator[NDArray[Any] | Summary]:
        yield _filled(store, (1, 1, 1)) if not chunks.present.all() else np.zeros(1, store.array.dtype)
        done = 0
        # In batches that double, so that the usual early answer leaves little work wasted and none running.
        while batch := list(islice(calls, min(done + 1, 64 * tasks.pool.size))):
            yield from [summary for _, summary in tasks.run(enumerate(batch), len(batch))]
            if done < _LONG_SURVEY <= done + len(batch):
                print(
                    "Reading all the input to be sure that it is a mask; --encoding nonzero skips this.",
                    file=sys.stderr,
                )
            done += len(batch)

    try:
        return decide_encoding(samples(), asked)
    except InputError as error:  # a worker's names the file already
        raise InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None


def _summary(path: Path, level: int, channel: int | None, box: Box) -> Summary:
    store = open_store(path, level, channel)
    with reading(path):
        return Summary.of(store.read(box))


def _filled(store: Store, shape: Shape) -> NDArray[Any]:
    fill = store.array.fill_value
    return np.full(shape, 0 if fill is None else fill, store.array.dtype)


def list_chunks(store: Store, region: Box) -> Chunks:
    """Which chunks a store holds, found by listing its files and never by asking for each chunk."""
    array, spatial = store.array, list(store.axes.spatial)
    grid = Grid.regular(store.shape, [array.chunks[axis] for axis in spatial], "chunk")
    present: Mask = np.zeros(grid.counts, np.bool_)
    per_file = np.floor_divide(array.shards or array.chunks, array.chunks)
    wanted, files = grid.span(region), []
    for name, entry in _files(store.folder):
        match = _KEY.fullmatch(name)
        if match and len(position := re.split("[./]", match[1])) == array.ndim:
            first = (per_file * list(map(int, position)))[spatial]
            held = box_between(first, first + per_file[spatial])
            if min(shape_of(common(held, wanted))) > 0:
                files.append(entry.path)
            cells = present[held]
            if array.shards and cells.size:
                inner = np.moveaxis(_in_shard(entry.path, array, tuple(per_file)), spatial, (0, 1, 2))
                cells |= inner[whole(cells.shape)].any(axis=tuple(range(3, array.ndim)))
            else:
                cells[...] = True
    layout = digest(repr(array.metadata.to_dict()), present[wanted].tobytes())
    return Chunks(grid, present, layout, signature(map(Path, sorted(files))))


def _files(folder: Path, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                yield prefix + entry.name, entry
            elif entry.name == "c" or entry.name.isdigit():
                yield from _files(Path(entry.path), f"{prefix}{entry.name}/")


def _in_shard(path: str, array: Any, counts: tuple[int, ...]) -> Mask:
    """The chunks that a shard's index lists."""
    sharding = array.metadata.codecs[0]
    codecs = [codec.to_dict()["name"] for codec in sharding.index_codecs]
    if codecs not in (["bytes"], ["bytes", "crc32c"]):
        return np.ones(counts, np.bool_)
    size = 16 * math.prod(counts)
    with Path(path).open("rb") as file:
        if sharding.to_dict()["configuration"]["index_location"] == "end":
            file.seek(-size - 4 * codecs.count("crc32c"), os.SEEK_END)
        return np.asarray(np.frombuffer(file.read(size), np.uint64).reshape(*counts, 2)[..., 0] != _ABSENT)

"""Which chunks a store holds, found by listing its files and never by asking for each chunk."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..io.identity import digest, signature
from ..kernels.bits import Box, Mask
from ..kernels.boxes import box_between, common, corner_of, hull, is_empty, whole
from ..volumes.stores import Store
from ..volumes.transport import list_keys
from .grid import Grid

_KEY = re.compile(r"(?:c[./])?(\d+(?:[./]\d+)*)", re.ASCII)
_ABSENT = 2**64 - 1  # a chunk's offset in a shard's index
_WORTH_LISTING = 1 / 16  # of an S3 store: for a smaller region, asking for its chunks is quicker


@dataclass(frozen=True, eq=False)
class Chunks:
    grid: Grid
    present: Mask
    """Where a store cannot be listed, every chunk counts as present."""
    layout: str
    """A digest of the store's metadata, and of which chunks in the region are present."""
    signature: str | None
    """Of the sizes and times of the region's files, if they can be trusted."""

    def seen_from(self, region: Box) -> "Chunks":
        return replace(self, grid=self.grid.shifted([-start for start in corner_of(region)]))


def present_in(box: Box, sources: Sequence[Chunks]) -> Box:
    """The part of `box` that holds all the chunks that any of the sources has there. It may be empty."""
    boxes = []
    for chunks in sources:
        span = chunks.grid.span(box)
        if len(cells := np.argwhere(chunks.present[span]) + corner_of(span)):
            boxes += [chunks.grid.box(cells.min(axis=0)), chunks.grid.box(cells.max(axis=0))]
    return common(hull(boxes), box) if boxes else whole((0, 0, 0))


def list_chunks(store: Store, region: Box) -> Chunks:
    array, spatial, folder = store.array, list(store.axes.spatial), store.folder
    grid = Grid.regular(store.shape, [array.chunks[axis] for axis in spatial], "chunk")
    present: Mask = np.zeros(grid.counts, np.bool_)
    wanted, files = grid.span(region), []
    names: Iterator[str] = iter(())
    if isinstance(folder, Path):
        names = _file_names(folder)
    elif folder.is_s3 and present[wanted].size >= _WORTH_LISTING * present.size:
        names = list_keys(folder)
    else:
        present[...] = True
    per_file = np.floor_divide(array.shards or array.chunks, array.chunks)
    for name in names:
        match = _KEY.fullmatch(name)
        if not match or len(position := re.split("[./]", match[1])) != array.ndim:
            continue
        first = (per_file * list(map(int, position)))[spatial]
        held = box_between(first, first + per_file[spatial])
        if not is_empty(common(held, wanted)):
            files.append(name)
        cells = present[held]
        if array.shards and cells.size and isinstance(folder, Path):
            inner = np.moveaxis(_in_shard(folder / name, array, tuple(per_file)), spatial, (0, 1, 2))
            cells |= inner[whole(cells.shape)].any(axis=tuple(range(3, array.ndim)))
        else:
            cells[...] = True
    layout = digest(repr(array.metadata.to_dict()), present[wanted].tobytes())
    untouched = signature(folder / name for name in sorted(files)) if isinstance(folder, Path) else None
    return Chunks(grid, present, layout, untouched)


def _file_names(folder: Path, prefix: str = "") -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                yield prefix + entry.name
            elif entry.name == "c" or entry.name.isdigit():
                yield from _file_names(Path(entry.path), f"{prefix}{entry.name}/")


def _in_shard(path: Path, array: Any, counts: tuple[int, ...]) -> Mask:
    """The chunks that a shard's index lists. All of them if the index is damaged, so that reading finds the fault."""
    sharding, everything = array.metadata.codecs[0], np.ones(counts, np.bool_)
    codecs = [codec.to_dict()["name"] for codec in sharding.index_codecs]
    size = 16 * math.prod(counts)
    if codecs not in (["bytes"], ["bytes", "crc32c"]) or path.stat().st_size < size + 4:
        return everything
    with path.open("rb") as file:
        if sharding.to_dict()["configuration"]["index_location"] == "end":
            file.seek(-size - 4 * codecs.count("crc32c"), os.SEEK_END)
        return np.asarray(np.frombuffer(file.read(size), np.uint64).reshape(*counts, 2)[..., 0] != _ABSENT)

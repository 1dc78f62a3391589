"""Which chunks a store holds, found by listing its files and never by asking for each chunk."""

import hashlib
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..kernels.bits import Box, Mask
from ..volumes.stores import Store
from .grid import Grid, box_between, corner_of, hull, whole

_KEY = re.compile(r"(?:c[./])?(\d+(?:[./]\d+)*)", re.ASCII)
_ABSENT = 2**64 - 1  # a chunk's offset in a shard's index


@dataclass(frozen=True, eq=False)
class Chunks:
    grid: Grid
    present: Mask
    fingerprint: str
    """Changes when any chunk's file does."""

    def seen_from(self, region: Box) -> "Chunks":
        return replace(self, grid=self.grid.shifted([-start for start in corner_of(region)]))

    def present_in(self, box: Box) -> Box | None:
        """The box around the present chunks that `box` meets."""
        cells = self.grid.span(box)
        found = np.argwhere(self.present[cells]) + corner_of(cells)
        return hull([self.grid.box(found.min(axis=0)), self.grid.box(found.max(axis=0))]) if len(found) else None


def list_chunks(store: Store) -> Chunks:
    array, spatial = store.array, list(store.axes.spatial)
    grid = Grid.regular(store.shape, [array.chunks[axis] for axis in spatial], "chunk")
    present: Mask = np.zeros(grid.counts, np.bool_)
    per_file = np.floor_divide(array.shards or array.chunks, array.chunks)
    total = _digest(array.metadata.to_dict())
    for name, entry in _files(store.folder):
        match = _KEY.fullmatch(name)
        if match and len(position := re.split("[./]", match[1])) == array.ndim:
            status = entry.stat()
            total += _digest((name, status.st_size, status.st_mtime_ns))  # a sum, as listings come in any order
            first = (per_file * list(map(int, position)))[spatial]
            cells = present[box_between(first, first + per_file[spatial])]
            if array.shards and cells.size:
                inner = np.moveaxis(_in_shard(entry.path, array, tuple(per_file)), spatial, (0, 1, 2))
                cells |= inner[whole(cells.shape)].any(axis=tuple(range(3, array.ndim)))
            else:
                cells[...] = True
    return Chunks(grid, present, f"{total % 2**64:016x}")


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


def _digest(value: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(value).encode(), digest_size=8).digest())

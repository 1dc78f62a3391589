"""Cutting a volume into chunks, blocks or windows, and the arithmetic of boxes."""

import math
import operator
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np

from ..errors import InputError
from ..kernels.bits import BitMask, Box, Mask, Shape
from ..kernels.boxes import box_between, whole
from ..kernels.words import Indices
from ..volumes.stored import shape_text

MAX_CELLS = 2**25
CUBE = 384
"""The side of the competition's largest cube."""
WINDOW = 480
"""The longest side of a window."""
MARGIN = 32
"""How far a window sees past the part of its result that is kept."""

Index = tuple[int, int, int]
RegionLike = str | Sequence[slice] | Sequence[Sequence[int]]
"""`"Z0:Z1,Y0:Y1,X0:X1"`, three slices, or three (start, stop) pairs."""

_SPAN = re.compile(r"\s*(\d*)\s*:\s*(\d*)\s*", re.ASCII)


def region_box(region: RegionLike | None, shape: Shape) -> Box:
    """A user's region, checked against the volume."""
    if region is None:
        return whole(shape)
    try:
        spans = [_ends(span) for span in (region.split(",") if isinstance(region, str) else region)]
        starts = [0 if start is None else operator.index(start) for start, _ in spans]
        stops = [
            length if stop is None else operator.index(stop) for (_, stop), length in zip(spans, shape, strict=True)
        ]
    except (TypeError, ValueError):
        raise InputError(f"write the region as Z0:Z1,Y0:Y1,X0:X1 in voxels, not {region!r}") from None
    if not all(0 <= start < stop <= length for start, stop, length in zip(starts, stops, shape, strict=True)):
        raise InputError(f"the region {region!r} is empty or not inside this level's {shape_text(shape)} voxels")
    return box_between(starts, stops)


def _ends(span: Any) -> Any:
    """One axis of a region as its start and stop, either of which may be None."""
    if isinstance(span, str):
        match = _SPAN.fullmatch(span)
        return match and [int(end) if end else None for end in match.groups()]
    return (span.start, span.stop) if isinstance(span, slice) and span.step in (None, 1) else span


def box_around(mask: BitMask) -> Box:
    """The smallest box that holds a mask, which must not be empty."""
    planes, plane = mask.words.any(axis=(1, 2)), np.bitwise_or.reduce(mask.words, axis=0, keepdims=True)
    columns = BitMask(np.bitwise_or.reduce(plane, axis=1, keepdims=True), mask.width).unpack()
    places = [np.flatnonzero(used) for used in (planes, plane.any(axis=2), columns)]
    return box_between([place[0] for place in places], [place[-1] + 1 for place in places])


@dataclass(frozen=True)
class Grid:
    """Cells that tile a box. `edges` holds, for each axis, where each cell starts and where the last one ends."""

    edges: tuple[tuple[int, ...], ...]

    @classmethod
    def regular(cls, shape: Sequence[int], sides: Sequence[int], what: str) -> "Grid":
        if math.prod(-(-length // side) for length, side in zip(shape, sides, strict=True)) > MAX_CELLS:
            raise InputError(
                f"{what}s of {shape_text(tuple(sides))} would number more than the limit of {MAX_CELLS:,}; "
                f"use larger {what}s"
            )
        return cls(tuple((*range(0, length, side), length) for length, side in zip(shape, sides, strict=True)))

    @classmethod
    def of_windows(cls, shape: Shape) -> "Grid":
        """The kept parts of the fewest overlapping windows, of nearly one size, that cover the volume."""
        edges = []
        for length in shape:
            count = max(1, math.ceil((length - 2 * MARGIN) / (WINDOW - 2 * MARGIN)))
            seams = np.linspace(MARGIN, length - MARGIN, count + 1)[1:-1].astype(int)
            edges.append((0, *seams.tolist(), length))
        return cls(tuple(edges))

    @classmethod
    def aligned(cls, box: Box, side: int) -> "Grid":
        """The parts of `box` in cells of `side` that count from the volume's corner."""
        return cls(tuple((a.start, *range(a.start // side * side + side, a.stop, side), a.stop) for a in box))

    @property
    def counts(self) -> Shape:
        z, y, x = (len(edges) - 1 for edges in self.edges)
        return z, y, x

    def box(self, index: Sequence[int]) -> Box:
        z, y, x = (slice(edges[i], edges[i + 1]) for edges, i in zip(self.edges, index, strict=True))
        return z, y, x

    def cells_in(self, box: Box) -> Iterator[Index]:
        z, y, x = (range(cells.start, cells.stop) for cells in self.span(box))
        return product(z, y, x)

    def span(self, box: Box) -> Box:
        """The cells that `box` meets, as an index into a table of cells."""
        z, y, x = (slice(*self._span(axis, part.start, part.stop)) for axis, part in enumerate(box))
        return z, y, x

    def shifted(self, step: Sequence[int]) -> "Grid":
        return Grid(tuple(tuple(edge + by for edge in edges) for edges, by in zip(self.edges, step, strict=True)))

    def halved(self) -> "Grid":
        """The same cells on the next level of a pyramid."""
        return Grid(tuple(tuple(math.ceil(edge / 2) for edge in edges) for edges in self.edges))

    @property
    def bounds(self) -> Box:
        return box_between([edges[0] for edges in self.edges], [edges[-1] for edges in self.edges])

    def reached(self, flags: Mask, by: "Grid", margin: int) -> Mask:
        """For each cell of the grid `by`, whether a cell flagged in this grid lies within `margin` of it."""
        for axis, edges in enumerate(by.edges):
            spans = [self._span(axis, start - margin, stop + margin) for start, stop in pairwise(edges)]
            flags = np.stack([flags[start:stop].any(axis=0) for start, stop in spans], axis=-1)
        return flags

    def _span(self, axis: int, start: int, stop: int) -> tuple[int, int]:
        edges = self.edges[axis]
        return max(bisect_right(edges, start) - 1, 0), min(bisect_left(edges, stop), len(edges) - 1)


def turns(counts: Shape) -> Indices:
    """For each cell, a number from 0 to 7 that none of its neighbours has."""
    z, y, x = np.indices(counts, sparse=True)
    return np.asarray(z % 2 * 4 + y % 2 * 2 + x % 2)


def flagged(flags: Mask) -> Iterator[Index]:
    """The flagged cells in raster order, listed a layer at a time."""
    for z, layer in enumerate(flags):
        yield from ((z, y, x) for y, x in np.argwhere(layer).tolist())

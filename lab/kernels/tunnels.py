"""Where a mask's tunnels close, and which tunnels of a mask come from a smaller one.

As the rest of the volume fills in raster order, each tunnel closes at one square. These are the squares of the official
scorer's persistent homology, found as persistent cohomology: columns are edges, and a column's pivot is its first
square. A *cut* is a set of the mask's edges that holds an even number of each square's four, like the edges across a
handle. The squares outside the mask that it touches form a ring, and the rings' pivots are where tunnels close.
"""

from typing import NamedTuple

import numpy as np

from ..errors import InputError
from .bits import BitMask, Mask
from .components import Components, label
from .jit import helper, kernel
from .labelling import Runs, run_at
from .pairing import EDGES, SQUARES, Pairing, cells_at, corners, critical_index, has, pair_cells, partner
from .threads import cached
from .words import ONE, Indices, Words

_OUTSIDE = 1 << 60  # added to a square outside the mask, which comes after all the mask's own
_NO_PIVOT = -1
# Or one for each voxel, if that is more. Sheets need a hundredth of it; in dense noise, cuts outgrow the volume.
_MOST_STORED = 8_000_000


class Chains(NamedTuple):
    """Sets of squares, end to end: chain i is `squares[bounds[i] : bounds[i + 1]]`."""

    bounds: Indices
    squares: Indices


class Reduction(NamedTuple):
    """Reduced columns, without their pivots."""

    columns: Chains
    pivots: Indices
    owners: Indices
    """For each critical cell, the column whose pivot it is."""


class Tunnels:
    """A mask's tunnels, in the order that they close. A mask may be given as its 6-connected components."""

    def __init__(self, mask: BitMask | Components) -> None:
        parts = _components(mask)
        self._mask = parts.mask
        self._outside = outside = pair_cells(~BitMask.empty(parts.shape), parts.mask)
        edges = outside.critical_of(EDGES) & ~_joining(outside, _entering_edges(outside, parts), parts)
        self._filled = _reduce(outside, _coboundaries(outside, outside.critical[edges]), outside.down)

    @cached
    def squares(self) -> Indices:
        """Where each tunnel closes: at a square that neither fills a loop of the outside nor shuts off a region."""
        outside = self._outside
        free = outside.critical_of(SQUARES) & (self._filled.owners < 0)
        return np.asarray(outside.critical[free & ~_joining(outside.dual(), outside.critical[free][::-1])])

    @cached
    def positions(self) -> Indices:
        """(n, 3): where each tunnel closes, at the rim of its opening."""
        return corners(self.squares, self._outside.strides)

    @cached
    def voxels(self) -> Indices:
        """(n, 3): a voxel of the mask on each tunnel's rim. It is the last corner of the closing square."""
        return np.asarray(self.positions + 1 - np.eye(3, dtype=np.int64)[(self.squares & 7) - SQUARES.start])

    def from_within(self, inner: BitMask | Components) -> Mask:
        """For each tunnel, whether its closing also closes one of `inner`, a part of the mask."""
        return ~np.isin(self.squares, self.squares_not_from(inner), assume_unique=True, kind="sort")

    def squares_not_from(self, inner: BitMask | Components) -> Indices:
        """Those of `squares` that close no tunnel of `inner`. They come from the cuts that pass it by."""
        parts, outside = _components(inner), self._outside
        between = pair_cells(self._mask, parts.mask)
        edges = between.critical_of(EDGES)
        edges &= ~_joining(between, between.critical[edges], parts)
        columns, pivots, _ = _reduce(between, _coboundaries(between, between.critical[edges]), outside.down)
        is_cut, lengths = pivots == _NO_PIVOT, np.diff(columns.bounds)
        rings = Chains(np.append(0, np.cumsum(lengths[is_cut])), columns.squares[np.repeat(is_cut, lengths)] - _OUTSIDE)
        closings = _reduce(outside, rings, outside.down, after=self._filled).pivots[len(self._filled.pivots) :]
        return np.sort(closings)


def tunnel_positions(mask: BitMask | Components) -> Indices:
    """(n, 3): a point at the rim of each tunnel's opening."""
    return Tunnels(mask).positions


def _components(mask: BitMask | Components) -> Components:
    return mask if isinstance(mask, Components) else label(mask, 6)


def _entering_edges(outside: Pairing, parts: Components) -> Indices:
    """The critical edges that reach each component's first voxel from before it. They are enough to join them all."""
    voxels = parts.first_voxels[parts.first_voxels.any(axis=1)]
    axes = (voxels > 0).argmax(axis=1)
    edges = cells_at(voxels - np.eye(3, dtype=np.int64)[axes], 1 + axes, outside.strides)
    return np.asarray(edges[np.searchsorted(outside.critical, edges) < np.searchsorted(outside.critical, edges + 1)])


def _joining(pairing: Pairing, edges: Indices, absent: Components | None = None) -> Mask:
    """For each critical cell, whether it is one of `edges` and joins two regions: its column would reduce to nothing.

    The absent vertices are a region for each component of `absent`, or else all one.
    """
    absent = absent or label(BitMask.empty((0, 0, 0)), 6)
    regions, joins = np.arange(len(pairing.critical) + absent.count + 1), np.zeros(len(pairing.critical), np.bool_)
    _mark_joining(pairing, np.ascontiguousarray(edges), absent.mask.words, absent.first, absent.labels, regions, joins)
    return joins


def _coboundaries(pairing: Pairing, edges: Indices) -> Chains:
    squares = edges[:, None] + pairing.cofaces[edges & 7, :4]
    return Chains(4 * np.arange(len(edges) + 1), squares[::-1].ravel())


def _reduce(pairing: Pairing, given: Chains, outside: Words, after: Reduction | None = None) -> Reduction:
    """Reduce columns over GF(2), following those of `after`. Squares that only `outside` has are carried along."""
    empty = np.zeros(0, np.int64)
    after = after or Reduction(Chains(np.zeros(1, np.int64), empty), empty, np.full(len(pairing.critical), -1))
    first, more = len(after.pivots), np.empty(len(given.bounds) - 1, np.int64)
    bounds, pivots, owners = np.append(after.columns.bounds, more), np.append(after.pivots, more), after.owners.copy()
    stored, done, room = after.columns.squares, first, min(4096 + 4 * len(given.squares), _MOST_STORED)
    most = max(_MOST_STORED, 64 * pairing.up.shape[1])
    while done < len(pivots):
        if room > 2 * most:
            raise InputError(
                f"the mask looks like dense noise: its tunnels are too tangled to match within {most:,} squares of "
                "working space; check the threshold and the encoding, or leave tunnels out with `dims=(0, 2)`"
            )
        stored = np.concatenate([stored[: bounds[done]], np.empty(min(room, most - bounds[done]), np.int64)])
        heap = np.empty(room, np.int64)
        done = _reduce_columns(pairing, outside, *given, first, done, bounds, stored, pivots, owners, heap)
        room *= 2
    return Reduction(Chains(bounds, stored[: bounds[-1]]), pivots, owners)


@kernel
def _mark_joining(
    pairing: Pairing, edges: Indices, words: Words, first: Runs, labels: Runs, regions: Indices, joins: Mask
) -> None:
    """Union-find over the critical vertices and the absent components, to one of which every vertex's pairs lead."""
    for edge in edges:
        one = other = 0
        for end in range(2):
            vertex = edge + pairing.faces[edge & 7, end]
            while has(pairing.up, vertex) and not has(pairing.down, vertex):
                step = partner(pairing.down, pairing.cofaces, vertex)
                vertex = 2 * step + pairing.faces[step & 7, 0] + pairing.faces[step & 7, 1] - vertex
            if has(pairing.up, vertex):
                region = critical_index(pairing, vertex)
            elif not len(labels):
                region = len(joins)
            else:
                z, in_plane = divmod((vertex >> 3) - pairing.strides[0], pairing.strides[0])
                y, x = divmod(in_plane, pairing.strides[1])
                word = (z * words.shape[1] + y) * words.shape[2] + (x >> 6)
                region = len(joins) + int(labels[run_at(first[word], words[z, y, x >> 6], ONE << np.uint64(x & 63))])
            while regions[region] != region:
                regions[region] = regions[regions[region]]
                region = regions[region]
            one, other = other, region
        joins[critical_index(pairing, edge)] = one != other
        regions[max(one, other)] = min(one, other)


@helper
def _push(heap: Indices, size: int, square: int) -> None:
    while size and heap[(size - 1) >> 1] > square:
        heap[size] = heap[(size - 1) >> 1]
        size = (size - 1) >> 1
    heap[size] = square


@helper
def _drop_first(heap: Indices, size: int) -> int:
    size -= 1
    last, hole, child = heap[size], 0, 1
    while child < size:
        child += heap[child + 1] < heap[child]
        if heap[child] >= last:
            break
        heap[hole], hole, child = heap[child], child, 2 * child + 1
    heap[hole] = last
    return size


@kernel
def _reduce_columns(
    pairing: Pairing,
    outside: Words,
    given_bounds: Indices,
    given: Indices,
    first: int,
    done: int,
    bounds: Indices,
    stored: Indices,
    pivots: Indices,
    owners: Indices,
    heap: Indices,
) -> int:
    """Go on from column `done`, where `given` starts at column `first`. Returns how many there was room for."""
    for column in range(done, len(pivots)):
        source, start, stop, base = given, given_bounds[column - first], given_bounds[column - first + 1], 0
        size, end, pivot, cancelled = 0, bounds[column], _NO_PIVOT, _NO_PIVOT
        while True:
            if size + stop - start > len(heap):
                return column
            for k in range(start, stop):
                square = base + source[k]
                # A square that is paired with a cube is never a pivot, so it is left out.
                if square < _OUTSIDE and not has(pairing.down, square):
                    square = square + _OUTSIDE if has(outside, square) else cancelled
                if square != cancelled:
                    _push(heap, size, square)
                    size += 1
            start = stop = 0
            if not size:
                break
            top = heap[0]
            size = _drop_first(heap, size)
            if size and heap[0] == top:
                size = _drop_first(heap, size)
            elif pivot != _NO_PIVOT or top >= _OUTSIDE:
                if end == len(stored):
                    return column
                stored[end] = top
                end += 1
            elif not has(pairing.up, top):
                base, cancelled = partner(pairing.up, pairing.faces, top), top
                source, stop = pairing.cofaces[base & 7], 4
            else:
                owner = owners[critical_index(pairing, top)]
                if owner < 0:
                    pivot = top
                else:
                    source, start, stop, base = stored, bounds[owner], bounds[owner + 1], 0
        pivots[column], bounds[column + 1] = pivot, end
        if pivot != _NO_PIVOT:
            owners[critical_index(pairing, pivot)] = column
    return len(pivots)

"""Priority floods: changing voxels in order of their level, and holding back each one that would do harm.

`watershed` holds back what would let two components touch. `grow` and `shrink` hold back what would open a tunnel or a
cavity. For those, a voxel's *link* is the part of an octahedron that its present neighbours make: a corner for each
face neighbour, an edge for each square and a triangle for each cube that the voxel would complete. Where the link has
no loop and is not the whole octahedron, removing the voxel opens nothing. If it is also in one piece, neither does
adding it.
"""

from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .bits import BitMask, Mask
from .components import label
from .filters import Floats, kernel_input
from .histograms import level_of
from .jit import helper, kernel
from .morphology import ball, dilate
from .words import ONE, Indices, Words, is_set, popcount, prefetch, trailing_zeros

Levels = NDArray[np.uint8]
State = NDArray[np.uint8 | np.uint16]

_PRESENT, _WAITING, _HELD = 1, 2, 4
_LEVEL = 3  # the bit of a voxel's state from which it holds its level, so that one read from memory gives both
_AHEAD = 4  # places in a queue, by which voxels are fetched before their turn

# The 6 face neighbours, then the 12 edge neighbours, then the 8 corner neighbours.
_STEPS = np.array(sorted(product((-1, 0, 1), repeat=3), key=np.count_nonzero)[1:])
# For each neighbour, as bits, the voxels of the cell that it spans with the centre.
_CELLS = np.array(
    [sum(1 << k for k, part in enumerate(_STEPS) if (part * (part - step) == 0).all()) for step in _STEPS]
)

_WATERSHED_LEVELS = 32  # with more, each level's voxels lie too far apart for the cache


class _Rings(NamedTuple):
    """A queue for each level, in its own stretch of `voxels`."""

    voxels: NDArray[np.uint32]
    bounds: Indices
    heads: Indices
    tails: Indices


def grow(seeds: Indices, voxels: Indices, levels: Levels, shape: tuple[int, int, int]) -> Mask:
    """Which of `voxels` are reached when a piece with no tunnel and no cavity grows from each seed, high levels first.

    Seeds are among the voxels, and no two may lie in one 6-connected component of them.
    """
    # A large flood waits for memory, so its states are as narrow as the levels allow.
    state = np.zeros(np.add(shape, 2), np.min_scalar_type(int(levels.max(initial=0)) << _LEVEL))
    return _flooded(state, voxels, levels, seeds, adding=True)


def shrink(kept: BitMask, voxels: Indices, levels: Levels) -> Mask:
    """Which of `voxels` remain as membranes beside `kept` once all that opens nothing is gone, high levels first."""
    return _flooded(kept.pad((1, 1, 1)).unpack().astype(np.uint16), voxels, levels, voxels, adding=False)


def _flooded(state: State, voxels: Indices, levels: Levels, start: Indices, *, adding: bool) -> Mask:
    """`state` has a margin of one voxel, and holds what is present apart from `voxels`."""
    values = levels.astype(state.dtype)
    values <<= _LEVEL
    values |= _WAITING if adding else _WAITING | _PRESENT
    # A voxel is never queued twice at once, so a ring with one place to spare for each level will do.
    bounds = np.r_[0, np.cumsum(np.bincount(levels, minlength=256) + 1)]
    rings = _Rings(np.zeros(bounds[-1] + _AHEAD, np.uint32), bounds, bounds[:-1].copy(), bounds[:-1].copy())
    voxels, start = np.ascontiguousarray(voxels), np.ascontiguousarray(start)
    steps = _STEPS @ state.strides // state.itemsize
    _flood(state.reshape(-1), values, voxels, start, steps, _ranks(), 1 if adding else 6, rings)
    return np.asarray(values & _PRESENT != 0)


@cache
def _ranks() -> Levels:
    """For each subset of the octahedron's 12 edges, how many of them a spanning forest takes."""
    subsets = np.arange(1 << 12)
    pieces = np.tile(np.arange(6), (len(subsets), 1))
    ranks = np.zeros(len(subsets), np.uint8)
    for edge, (a, b) in product(range(12), combinations(range(6), 2)):
        if _CELLS[6 + edge] & 63 == (1 << a | 1 << b):
            joins = (subsets >> edge & 1 == 1) & (pieces[:, a] != pieces[:, b])
            pieces = np.where(joins[:, None] & (pieces == pieces[:, [a]]), pieces[:, [b]], pieces)
            ranks += joins
    return ranks


@helper
def _may_flip(around: int, ranks: Levels, most_pieces: int) -> bool:
    edges = triangles = 0
    for k in range(12):
        edges |= int(around & _CELLS[6 + k] == _CELLS[6 + k]) << k
    for k in range(18, 26):
        triangles += around & _CELLS[k] == _CELLS[k]
    rank = np.int64(ranks[edges])
    return bool(
        popcount(np.uint64(edges)) == rank + triangles and popcount(np.uint64(around & 63)) - rank <= most_pieces
    )


@helper
def _push(state: State, rings: _Rings, voxel: np.uint64) -> int:
    """Queue a voxel behind the others of its level."""
    level = np.uint64(state[voxel] >> _LEVEL)
    state[voxel] &= ~(_WAITING | _HELD)
    tail = rings.tails[level]
    rings.voxels[np.uint64(tail)] = voxel
    rings.tails[level] = tail + 1 if tail + 1 < rings.bounds[level + ONE] else rings.bounds[level]
    return int(np.int64(level))


@helper
def _place(points: Indices, i: int, plane: int, width: int) -> np.uint64:
    return np.uint64((points[i, 0] + 1) * plane + (points[i, 1] + 1) * width + points[i, 2] + 1)


@kernel
def _flood(
    state: State,
    values: State,
    voxels: Indices,
    start: Indices,
    steps: Indices,
    ranks: Levels,
    most_pieces: int,
    rings: _Rings,
) -> None:
    """`values` has the first state of each of `voxels`, and gets its last."""
    level, plane, width = 255, -steps[0], -steps[1]
    for i in range(len(voxels)):
        state[_place(voxels, i, plane, width)] = values[i]
    for i in range(len(start)):
        _push(state, rings, _place(start, i, plane, width))
    while level >= 0:
        head = rings.heads[level]
        if head == rings.tails[level]:
            level -= 1
            continue
        voxel, later = np.int64(rings.voxels[np.uint64(head)]), np.int64(rings.voxels[np.uint64(head + _AHEAD)])
        rings.heads[level] = head + 1 if head + 1 < rings.bounds[level + 1] else rings.bounds[level]
        for k in range(9):
            prefetch(state, later + (k // 3 - 1) * plane + (k % 3 - 1) * width)
        around = ready = 0
        for k in range(26):
            neighbour = int(state[np.uint64(voxel + steps[k])])
            around |= (neighbour & _PRESENT) << k
            ready |= int(neighbour & (_WAITING | _HELD if k < 6 else _HELD) != 0) << k
        if not _may_flip(around, ranks, most_pieces):
            state[np.uint64(voxel)] |= _HELD
            continue
        state[np.uint64(voxel)] ^= _PRESENT
        while ready:
            level = max(level, _push(state, rings, np.uint64(voxel + steps[trailing_zeros(np.uint64(ready))])))
            ready &= ready - 1
    for i in range(len(voxels)):
        values[i] = state[_place(voxels, i, plane, width)]


def watershed(mask: BitMask, probabilities: Floats, allowed: BitMask) -> BitMask:
    """Add the voxels of `allowed` face to face, likeliest first, except those among whose 26 are two components."""
    components = label(mask, 26)
    waiting = allowed - mask
    shore = waiting & dilate(mask, ball(1))
    queue = np.empty((waiting.count(), 4), np.int32)
    ends = np.full((2, _WATERSHED_LEVELS), -1, np.int64)
    grown = mask.copy()
    _watershed(
        components.to_array(), kernel_input(probabilities), shore.points(), waiting.words, queue, ends, grown.words
    )
    return grown


@helper
def _level(probability: np.float32) -> int:
    return int(np.int64(level_of(probability)) * _WATERSHED_LEVELS // 256)


@helper
def _enqueue(queue: NDArray[np.int32], ends: Indices, entry: int, level: int, z: int, y: int, x: int) -> None:
    queue[entry, 0], queue[entry, 1], queue[entry, 2], queue[entry, 3] = z, y, x, -1
    if ends[0, level] < 0:
        ends[0, level] = entry
    else:
        queue[ends[1, level], 3] = entry
    ends[1, level] = entry


@helper
def _only_neighbour(labels: NDArray[np.uint32], z: int, y: int, x: int) -> int:
    """The one label around a voxel, or 0 if there are several."""
    depth, height, width = labels.shape
    highest, lowest = np.uint32(0), ~np.uint32(0)
    left, right = max(x - 1, 0), min(x + 1, width - 1)
    for nz in range(max(z - 1, 0), min(z + 2, depth)):
        for ny in range(max(y - 1, 0), min(y + 2, height)):
            for nx in (left, x, right):
                found = labels[nz, ny, nx]
                highest, lowest = max(highest, found), min(lowest, np.uint32(found - 1))  # 0 wraps round
    return int(highest) if highest == lowest + 1 else 0


@kernel
def _watershed(
    labels: NDArray[np.uint32],
    probabilities: Floats,
    shore: Indices,
    waiting: Words,
    queue: NDArray[np.int32],
    ends: Indices,
    grown: Words,
) -> None:
    """Each level has a list linked through `queue`'s rows of (z, y, x, next), with its first and last in `ends`."""
    depth, height, width = labels.shape
    for entry in range(len(shore)):
        z, y, x = shore[entry, 0], shore[entry, 1], shore[entry, 2]
        waiting[z, y, x >> 6] ^= ONE << np.uint64(x & 63)
        _enqueue(queue, ends, entry, _level(probabilities[z, y, x]), z, y, x)
    entries = len(shore)
    for level in range(_WATERSHED_LEVELS - 1, -1, -1):
        entry = ends[0, level]
        while entry >= 0:
            z, y, x = int(np.int64(queue[entry, 0])), int(np.int64(queue[entry, 1])), int(np.int64(queue[entry, 2]))
            owner = _only_neighbour(labels, z, y, x)
            if owner:
                labels[z, y, x] = owner
                grown[z, y, x >> 6] |= ONE << np.uint64(x & 63)
                for dz, dy, dx in ((0, 0, -1), (0, 0, 1), (0, -1, 0), (0, 1, 0), (-1, 0, 0), (1, 0, 0)):
                    nz, ny, nx = z + dz, y + dy, x + dx
                    if 0 <= nz < depth and 0 <= ny < height and 0 <= nx < width and is_set(waiting, nz, ny, nx):
                        waiting[nz, ny, nx >> 6] ^= ONE << np.uint64(nx & 63)
                        _enqueue(queue, ends, entries, min(level, _level(probabilities[nz, ny, nx])), nz, ny, nx)
                        entries += 1
            entry = queue[entry, 3]

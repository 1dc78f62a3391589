"""Adding or removing voxels in a given order, holding back each one that would open a tunnel or a cavity.

A voxel's *link* is the part of an octahedron that its present neighbours make: a corner for each face neighbour, an
edge for each square and a triangle for each cube that the voxel would complete. Where the link has no loop and is
not the whole octahedron, removing the voxel opens nothing. If it is also in one piece, neither does adding it.
"""

from functools import cache
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from .bits import BitMask
from .jit import helper, kernel
from .words import Indices, popcount

Levels = NDArray[np.uint8]
Queue = NDArray[np.uint32]

_PRESENT, _WAITING, _HELD = 1, 2, 4

# The 6 face neighbours, then the 12 edge neighbours, then the 8 corner neighbours.
_STEPS = np.array(sorted(product((-1, 0, 1), repeat=3), key=np.count_nonzero)[1:])
# For each neighbour, as bits, the voxels of the cell that it spans with the centre.
_CELLS = np.array(
    [sum(1 << k for k, part in enumerate(_STEPS) if (part * (part - step) == 0).all()) for step in _STEPS]
)


def grow(seeds: Indices, voxels: Indices, levels: Levels, shape: tuple[int, int, int]) -> BitMask:
    """Grow one piece with no tunnel and no cavity from each seed, through `voxels`, highest level first.

    Seeds are among the voxels, and no two may lie in one 6-connected component of them.
    """
    return _flooded(BitMask.empty(shape), voxels, levels, seeds, adding=True)


def shrink(kept: BitMask, voxels: Indices, levels: Levels) -> BitMask:
    """`kept`, and the membranes that remain of `voxels` once all that opens nothing is removed, highest level first."""
    return _flooded(kept, voxels, levels, voxels, adding=False)


def _flooded(kept: BitMask, voxels: Indices, levels: Levels, start: Indices, *, adding: bool) -> BitMask:
    state = kept.pad((1, 1, 1)).unpack().view(np.uint8)
    strides = np.array(state.strides)
    flat, level_at = (voxels + 1) @ strides, np.zeros(state.size, np.uint8)
    state.reshape(-1)[flat], level_at[flat] = _WAITING if adding else _WAITING | _PRESENT, levels
    queues = np.zeros((2, 256), np.uint32), np.empty(state.size, np.uint32)
    _flood(state.reshape(-1), level_at, (start + 1) @ strides, _STEPS @ strides, _ranks(), 1 if adding else 6, *queues)
    state &= _PRESENT
    return BitMask.pack(state.view(np.bool_)).window((1, 1, 1), kept.shape)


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
def _push(state: Levels, levels: Levels, ends: Queue, following: Queue, voxel: int) -> int:
    """Queue a voxel behind the others of its level. Voxel 0 is padding, and marks a queue's end."""
    level = levels[voxel]
    state[voxel] &= _PRESENT
    following[voxel] = 0
    if ends[0, level]:
        following[ends[1, level]] = voxel
    else:
        ends[0, level] = voxel
    ends[1, level] = voxel
    return int(level)


@kernel
def _flood(
    state: Levels,
    levels: Levels,
    start: Indices,
    steps: Indices,
    ranks: Levels,
    most_pieces: int,
    ends: Queue,
    following: Queue,
) -> None:
    for voxel in start:
        _push(state, levels, ends, following, voxel)
    level = 255
    while level >= 0:
        voxel = ends[0, level]
        if not voxel:
            level -= 1
            continue
        ends[0, level] = following[voxel]
        around = ready = 0
        for k in range(26):
            neighbour = int(state[np.uint64(voxel + steps[k])])
            around |= (neighbour & _PRESENT) << k
            ready |= int(neighbour & (_WAITING | _HELD if k < 6 else _HELD) != 0) << k
        if not _may_flip(around, ranks, most_pieces):
            state[voxel] |= _HELD
            continue
        state[voxel] ^= _PRESENT
        while ready:
            k = popcount(np.uint64((ready & -ready) - 1))
            level = max(level, _push(state, levels, ends, following, voxel + steps[k]))
            ready &= ready - 1

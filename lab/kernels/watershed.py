"""A watershed that grows components and never lets two of them touch."""

import numpy as np
from numpy.typing import NDArray

from .bits import BitMask
from .components import label
from .filters import Floats, kernel_input
from .histograms import level_of
from .jit import helper, kernel
from .morphology import ball, dilate
from .words import ONE, Indices, Words, is_set

_LEVELS = 32  # with more, each level's voxels lie too far apart for the cache


def flooded(mask: BitMask, probabilities: Floats, allowed: BitMask) -> BitMask:
    """Add the voxels of `allowed` face to face, likeliest first, except those among whose 26 are two components."""
    components = label(mask, 26)
    waiting = allowed - mask
    shore = waiting & dilate(mask, ball(1))
    queue = np.empty((waiting.count(), 4), np.int32)
    ends = np.full((2, _LEVELS), -1, np.int64)
    grown = mask.copy()
    _flood(components.to_array(), kernel_input(probabilities), shore.points(), waiting.words, queue, ends, grown.words)
    return grown


@helper
def _level(probability: np.float32) -> int:
    return int(np.int64(level_of(probability)) * _LEVELS // 256)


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
def _flood(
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
    for level in range(_LEVELS - 1, -1, -1):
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

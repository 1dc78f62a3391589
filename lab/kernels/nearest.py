"""The voxel of a mask that is nearest to each of some points, within a short reach."""

import numpy as np

from .bits import BitMask
from .jit import kernel
from .words import ZERO, Indices, Words, across, leading_zeros, trailing_zeros

_MIDDLE = 31  # the bit of a 64-bit stretch of a row that lies at the point's own x


def nearest_voxels(mask: BitMask, points: Indices, reach: float) -> Indices:
    """(n, 3): the nearest voxel within `reach` (under 32), the first in raster order of equals; else the point."""
    side = np.arange(-int(reach), int(reach) + 1)
    dz, dy = np.repeat(side, len(side)), np.tile(side, len(side))
    rows = np.column_stack([dz**2 + dy**2, dz, dy])
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    return _move_to_nearest(mask.words, rows, int(reach**2), np.array(points, np.int64, order="C"))


@kernel
def _move_to_nearest(words: Words, rows: Indices, farthest: int, points: Indices) -> Indices:
    """`rows` holds (squared distance, dz, dy), nearest first. An offset's key sorts by distance, then by position."""
    depth, height, length = words.shape
    for i in range(len(points)):
        point, limit = points[i], (farthest + 1) << 18
        start, best = point[2] - _MIDDLE, limit
        for row in rows:
            if row[0] > best >> 18:
                break
            z, y, w = point[0] + row[1], point[1] + row[2], start >> 6
            if 0 <= z < depth and 0 <= y < height:
                line = words[z, y]
                bits = across(line[w] if w >= 0 else ZERO, line[w + 1] if w + 1 < length else ZERO, start & 63)
                left, right = leading_zeros(bits << np.uint64(63 - _MIDDLE)), trailing_zeros(bits >> np.uint64(_MIDDLE))
                dx = -left if left <= right else right
                best = min(best, ((row[0] + dx * dx) << 18) + ((row[1] + 32) << 12) + ((row[2] + 32) << 6) + dx + 32)
        for axis in range(3 if best < limit else 0):
            point[axis] += (best >> (12 - 6 * axis) & 63) - 32
    return points

"""Walking through a mask in straight lines, and looking around a point."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .bits import BitMask, Mask, Shape
from .filters import Floats, kernel_input
from .jit import helper, kernel
from .words import ONE, Indices, Words, is_set


def shifted(mask: BitMask, step: Sequence[int] | Indices) -> BitMask:
    """At each voxel, the one that is `step` further on; background beyond the faces."""
    return mask.window(list(step), mask.shape)


def distances_to(mask: BitMask, value: bool, starts: Indices, step: Indices, limit: int) -> Indices:
    """How many steps it is from each start to the first voxel that is `value`; 0 if none is within `limit`."""
    return _distances(mask.words, mask.shape, value, starts, _triple(step), limit, np.zeros(len(starts), np.int64))


def sums_along(volume: Floats, starts: Indices, step: Indices, lengths: Indices) -> Floats:
    """The sum over each ray of `lengths` voxels, its start included. Rays must lie inside the volume."""
    return _sums(kernel_input(volume), starts, _triple(step), lengths, np.zeros(len(starts), np.float32))


def draw_rays(mask: BitMask, starts: Indices, step: Indices, lengths: Indices) -> None:
    """Set, in place, each ray of `lengths` voxels, its start included. Rays must lie inside the volume."""
    _draw(mask.words, starts, _triple(step), lengths)


def with_stem(mask: BitMask, starts: Indices, axis: int, lengths: Indices, groups: Indices, stem: int) -> Mask:
    """For each group of rays along `axis`, whether one has a solid ray beside it that runs on for `stem` voxels."""
    steps, found = np.roll(np.eye(3, dtype=np.int64), -axis, axis=0), np.zeros(groups.max(initial=-1) + 1, np.bool_)
    return _with_stem(mask.words, mask.shape, starts, steps, lengths, groups, stem, found)


def local_planes(labels: NDArray[np.uint32], points: Indices, radius: int) -> tuple[Floats, Floats]:
    """The centre and the unit normal of the plane that best fits each point's own label within `radius` of it."""
    moments = _moments(labels, points, radius, np.zeros((len(points), 4, 4)))
    moments /= moments[:, 3:, 3:]
    means = moments[:, 3, :3]
    _, axes = np.linalg.eigh(moments[:, :3, :3] - means[:, :, None] * means[:, None, :], UPLO="L")
    return (points + means).astype(np.float32), axes[:, :, 0].astype(np.float32)


def _triple(step: Indices) -> Shape:
    return int(step[0]), int(step[1]), int(step[2])


@helper
def _inside(shape: Shape, z: int, y: int, x: int) -> bool:
    return 0 <= z < shape[0] and 0 <= y < shape[1] and 0 <= x < shape[2]


@kernel
def _distances(
    words: Words, shape: Shape, value: bool, starts: Indices, step: Shape, limit: int, found: Indices
) -> Indices:
    for n in range(len(starts)):
        for k in range(1, limit + 1):
            z, y, x = starts[n, 0] + k * step[0], starts[n, 1] + k * step[1], starts[n, 2] + k * step[2]
            if not _inside(shape, z, y, x):
                break
            if is_set(words, z, y, x) == value:
                found[n] = k
                break
    return found


@kernel
def _sums(volume: Floats, starts: Indices, step: Shape, lengths: Indices, sums: Floats) -> Floats:
    for n in range(len(starts)):
        for k in range(lengths[n]):
            sums[n] += volume[starts[n, 0] + k * step[0], starts[n, 1] + k * step[1], starts[n, 2] + k * step[2]]
    return sums


@kernel
def _draw(words: Words, starts: Indices, step: Shape, lengths: Indices) -> None:
    for n in range(len(starts)):
        for k in range(lengths[n]):
            z, y, x = starts[n, 0] + k * step[0], starts[n, 1] + k * step[1], starts[n, 2] + k * step[2]
            words[z, y, x >> 6] |= ONE << np.uint64(x & 63)


@helper
def _set_at(words: Words, shape: Shape, start: Indices, along: Indices, k: int, aside: Indices, j: int) -> bool:
    z = start[0] + k * along[0] + j * aside[0]
    y = start[1] + k * along[1] + j * aside[1]
    x = start[2] + k * along[2] + j * aside[2]
    return _inside(shape, z, y, x) and is_set(words, z, y, x)


@kernel
def _with_stem(
    words: Words,
    shape: Shape,
    starts: Indices,
    steps: Indices,
    lengths: Indices,
    groups: Indices,
    stem: int,
    found: Mask,
) -> Mask:
    """`steps` holds the rays' direction, then the other two axes. The stem may drift by a voxel a step."""
    along = steps[0]
    for n in range(len(starts)):
        if found[groups[n]]:
            continue
        start = starts[n]
        for side in range(4):
            aside, sign = steps[1 + side // 2], 1 - 2 * (side % 2)
            solid = 0
            while solid < lengths[n] and _set_at(words, shape, start, along, solid, aside, sign):
                solid += 1
            k, j = solid // 2, 1 if solid == lengths[n] else 0
            while 0 < j < stem:
                for drift in (0, -1, 1):
                    if _set_at(words, shape, start, along, k + drift, aside, sign * (j + 1)):
                        k, j = k + drift, j + 1
                        break
                else:
                    j = 0
            if j:
                found[groups[n]] = True
                break
    return found


@kernel
def _moments(
    labels: NDArray[np.uint32], points: Indices, radius: int, sums: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The lower triangle of the sum of v vᵀ, where v is (dz, dy, dx, 1)."""
    depth, height, width = labels.shape
    for n in range(len(points)):
        z, y, x = points[n, 0], points[n, 1], points[n, 2]
        own, total = labels[z, y, x], sums[n]
        for dz in range(max(-radius, -z), min(radius + 1, depth - z)):
            for dy in range(max(-radius, -y), min(radius + 1, height - y)):
                count = first = second = 0
                for dx in range(max(-radius, -x), min(radius + 1, width - x)):
                    if labels[z + dz, y + dy, x + dx] == own:
                        count, first, second = count + 1, first + dx, second + dx * dx
                total[0, 0] += count * dz * dz
                total[1, 0] += count * dz * dy
                total[1, 1] += count * dy * dy
                total[2, 0] += first * dz
                total[2, 1] += first * dy
                total[2, 2] += second
                total[3, 0] += count * dz
                total[3, 1] += count * dy
                total[3, 2] += first
                total[3, 3] += count
    return sums

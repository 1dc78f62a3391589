"""Points on the ridge of a smooth volume, and grouping them into sheets that never lie on top of themselves.

The volume is divided into cells of `CELL` voxels a side, and each holds at most one point.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .bits import BitMask, Probabilities
from .filters import clamped, kernel_input
from .jit import helper, kernel
from .words import Indices, Words, lowest_bit, trailing_zeros

Floats = NDArray[np.float64]
Numbers = NDArray[np.int32]

CELL = 3
_FLANK = 3.5  # how far from the ridge its background is read
_FAINTEST = 0.3  # strengths are scaled up no further, or mere noise would pass for sheets
_STACK_DEPTH, _STACK_REACH = 3, 40  # how many sheets a point sees on either side, and how far
_STACKED_SHARE = 0.02  # of a sheet's points may lie on another that it joins
_LINK_STEP = 1.2  # two points that are this far out of level are not linked
_WEAKEST_AFFINITY = 0.15
_FOLD_AFFINITY = 0.4  # a weaker link may not join the two sides of a fold


class Ridge(NamedTuple):
    positions: Floats
    normals: Floats
    """Unit vectors. `group` turns those of one sheet to the same side."""
    strengths: Floats
    """How far the ridge stands above its flanks, times how flat it is, as a share of the volume's best."""
    cells: Numbers
    """Each cell's point, or -1."""


def find_ridge(smooth: Probabilities, within: BitMask) -> Ridge:
    """The points, among the voxels of `within`, where `smooth` peaks across a sheet."""
    smooth, cells = kernel_input(smooth), np.full([-(-n // CELL) for n in smooth.shape], -1, np.int32)
    peaks, voxels = np.zeros(cells.shape, np.float32), np.empty((*cells.shape, 3), np.int64)
    _find_brightest(smooth, within.words, peaks, voxels)
    lit = np.flatnonzero(peaks > 0)
    points = np.zeros((len(lit), 7))
    _find_points(smooth, voxels.reshape(-1, 3).take(lit, axis=0), points)
    found = np.flatnonzero(points[:, 6] > 0)
    cells.flat[lit[found]], points = np.arange(len(found)), points.take(found, axis=0)
    clear = max(np.quantile(points[:, 6], 0.9) if len(points) else 0, _FAINTEST)
    return Ridge(points[:, :3].copy(), points[:, 3:6].copy(), np.minimum(points[:, 6] / clear, 1), cells)


def group(ridge: Ridge, longest_gap: int) -> tuple[Indices, Numbers]:
    """Each point's sheet, named after one of its points; and the (n, 2) links within sheets.

    Neighbours are linked first, strongest first. Then come points two cells apart, and so on up to `longest_gap`.
    """
    count = len(ridge.positions)
    stacked = np.full((count, 2, _STACK_DEPTH), -1, np.int32)
    _find_stacked(ridge.positions, ridge.normals, ridge.cells, stacked)
    sheets, following, sizes, refused = np.arange(count), np.arange(count), np.ones(count, np.int64), np.full(count, -1)
    ends, affinities = np.empty((13 * count, 2), np.int32), np.empty(13 * count)
    links = []
    for stride in range(1, longest_gap // CELL + 2):
        found = _find_links(*ridge, sheets, stride, ends, affinities)
        order = np.argsort((-1000 * affinities[:found]).astype(np.int16), kind="stable")
        links.append(ends.take(order, axis=0))
        folding = np.count_nonzero(affinities[:found] > _FOLD_AFFINITY) if stride == 1 else 0
        _group(links[-1], int(folding), ridge.normals, stacked, sheets, following, sizes, refused)
    ends = np.concatenate(links)
    return sheets, ends.compress(np.equal(*sheets.take(ends).T), axis=0)


@helper
def _at(volume: Probabilities, z: int, y: int, x: int) -> float:
    depth, height, width = volume.shape
    return float(volume[np.uint64(clamped(z, depth)), np.uint64(clamped(y, height)), np.uint64(clamped(x, width))])


@helper
def _dot(vectors: Floats, i: int, j: int) -> float:
    return float(vectors[i, 0] * vectors[j, 0] + vectors[i, 1] * vectors[j, 1] + vectors[i, 2] * vectors[j, 2])


@helper
def _rise(positions: Floats, i: int, j: int, normals: Floats, k: int) -> float:
    """How far point j lies above point i, along normal k."""
    total = 0.0
    for axis in range(3):
        total += (positions[j, axis] - positions[i, axis]) * normals[k, axis]
    return total


@helper
def _normal(smooth: Probabilities, z: int, y: int, x: int, axis: int) -> tuple[float, float, float, float]:
    """The main direction of the gradients nearby, by power iteration from `axis`, and its share of them."""
    zz = yy = xx = zy = zx = yx = 0.0
    for c in range(z - 2, z + 3, 2):
        for b in range(y - 2, y + 3, 2):
            for a in (x - 2, x, x + 2):
                gz = _at(smooth, c + 1, b, a) - _at(smooth, c - 1, b, a)
                gy = _at(smooth, c, b + 1, a) - _at(smooth, c, b - 1, a)
                gx = _at(smooth, c, b, a + 1) - _at(smooth, c, b, a - 1)
                zz, yy, xx = zz + gz * gz, yy + gy * gy, xx + gx * gx
                zy, zx, yx = zy + gz * gy, zx + gz * gx, yx + gy * gx
    nz, ny, nx, length = 1.0 * (axis == 0), 1.0 * (axis == 1), 1.0 * (axis == 2), 0.0
    for _ in range(4):
        nz, ny, nx = zz * nz + zy * ny + zx * nx, zy * nz + yy * ny + yx * nx, zx * nz + yx * ny + xx * nx
        length = math.sqrt(nz * nz + ny * ny + nx * nx) + 1e-30
        nz, ny, nx = nz / length, ny / length, nx / length
    return nz, ny, nx, length / (zz + yy + xx + 1e-30)


@kernel
def _find_brightest(smooth: Probabilities, within: Words, peaks: Probabilities, voxels: Indices) -> None:
    """Each cell's highest value within the mask, and where it is."""
    for z in range(within.shape[0]):
        for y in range(within.shape[1]):
            values, best, where = smooth[z, y], peaks[z // CELL, y // CELL], voxels[z // CELL, y // CELL]
            for w in range(within.shape[2]):
                word = within[z, y, w]
                while word:
                    x = np.uint64(64 * w + trailing_zeros(word))
                    cell = x // np.uint64(CELL)
                    if values[x] > best[cell]:
                        best[cell], where[cell, 0], where[cell, 1], where[cell, 2] = values[x], z, y, x
                    word ^= lowest_bit(word)


@kernel
def _find_points(smooth: Probabilities, voxels: Indices, points: Floats) -> None:
    """Give each voxel that is a peak along the axis that crosses its sheet a position, a normal and a strength."""
    for i in range(len(voxels)):
        z, y, x = voxels[i, 0], voxels[i, 1], voxels[i, 2]
        peak, axis, bend, shift = _at(smooth, z, y, x), 0, 0.0, 1.0
        for k in range(3):
            c, b, a = int(k == 0), int(k == 1), int(k == 2)
            before, after = _at(smooth, z - c, y - b, x - a), _at(smooth, z + c, y + b, x + a)
            if 2 * peak - before - after > bend:
                axis, bend = k, 2 * peak - before - after
                shift = (after - before) / (2 * bend)
        if abs(shift) > 0.55:
            continue
        nz, ny, nx, flatness = _normal(smooth, z, y, x, axis)
        point = points[i]
        point[0], point[1], point[2], point[3], point[4], point[5] = z, y, x, nz, ny, nx
        point[axis] += shift
        flanks = 0.0
        for side in (-_FLANK, _FLANK):
            fz, fy, fx = point[0] + side * nz, point[1] + side * ny, point[2] + side * nx
            flanks += _at(smooth, int(fz + 0.5), int(fy + 0.5), int(fx + 0.5)) / 2
        point[6] = (peak - flanks) * flatness


@helper
def _point_in(cells: Numbers, z: int, y: int, x: int) -> int:
    inside = 0 <= z < cells.shape[0] and 0 <= y < cells.shape[1] and 0 <= x < cells.shape[2]
    return int(cells[z, y, x]) if inside else -1


@kernel
def _find_links(
    positions: Floats,
    normals: Floats,
    strengths: Floats,
    cells: Numbers,
    sheets: Indices,
    stride: int,
    ends: Numbers,
    affinities: Floats,
) -> int:
    count = 0
    for z in range(cells.shape[0]):
        for y in range(cells.shape[1]):
            for x in range(cells.shape[2]):
                i = cells[z, y, x]
                for k in range(13 if i >= 0 else 0):
                    c, b, a = stride * (k // 9 - 1), stride * (k // 3 % 3 - 1), stride * (k % 3 - 1)
                    j = _point_in(cells, z + c, y + b, x + a)
                    if j < 0 or sheets[i] == sheets[j]:
                        continue
                    # Along the mean normal, two points of a plane or of an arc are level.
                    cosine = _dot(normals, i, j)
                    first, second = _rise(positions, i, j, normals, i), _rise(positions, i, j, normals, j)
                    step = (first + math.copysign(1, cosine) * second) / 2
                    affinity = min(strengths[i], strengths[j]) * cosine**2 * (1 - (step / _LINK_STEP) ** 2)
                    if affinity > _WEAKEST_AFFINITY:
                        ends[count, 0], ends[count, 1], affinities[count] = i, j, affinity
                        count += 1
    return count


@kernel
def _find_stacked(positions: Floats, normals: Floats, cells: Numbers, stacked: Numbers) -> None:
    """For each point, the first few that lie parallel to it along its normal."""
    for i in range(len(positions)):
        for side in range(2):
            found, last = 0, 0.0
            for distance in range(3, _STACK_REACH, 2):
                along = distance * (2 * side - 1)
                z = math.floor((positions[i, 0] + along * normals[i, 0] + 0.5) / CELL)
                y = math.floor((positions[i, 1] + along * normals[i, 1] + 0.5) / CELL)
                x = math.floor((positions[i, 2] + along * normals[i, 2] + 0.5) / CELL)
                j = _point_in(cells, z, y, x)
                if j >= 0 and abs(_dot(normals, i, j)) > 0.5 and abs(_rise(positions, i, j, normals, i)) > last + 3:
                    stacked[i, side, found], last = j, abs(_rise(positions, i, j, normals, i))
                    found += 1
                    if found == _STACK_DEPTH:
                        break


@kernel
def _group(
    ends: Numbers,
    folding: int,
    normals: Floats,
    stacked: Numbers,
    sheets: Indices,
    following: Indices,
    sizes: Indices,
    refused: Indices,
) -> None:
    """Join sheets link by link, unless the smaller would lie on the larger.

    Only the first `folding` links may close a fold. `following` rings each sheet's points.
    """
    for link in range(len(ends)):
        small, large = sheets[ends[link, 0]], sheets[ends[link, 1]]
        if sizes[small] > sizes[large]:
            small, large = large, small
        if small == large or refused[small] == large:
            continue
        turn = math.copysign(1, _dot(normals, ends[link, 0], ends[link, 1]))
        allowed, i = _STACKED_SHARE * sizes[small], small
        for _ in range(sizes[small]):
            for side in range(2):
                for k in range(_STACK_DEPTH):
                    j = stacked[i, side, k]
                    if j >= 0 and sheets[j] == large:
                        # The two sides of a fold face each other; two sheets face the same way.
                        allowed += 1 if link < folding and turn * _dot(normals, i, j) < 0 else -1
                    if j < 0 or sheets[j] == large or sheets[j] == small:
                        break
            if allowed < 0:
                refused[small] = large
                break
            i = following[i]
        else:
            for _ in range(sizes[small]):
                sheets[i] = large
                for axis in range(3):
                    normals[i, axis] *= turn
                i = following[i]
            following[small], following[large] = following[large], following[small]
            sizes[large] += sizes[small]

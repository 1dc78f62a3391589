"""Height maps on a square grid: fitting a thin plate to points, and drawing it as a slab of voxels."""

import numpy as np

from .bits import BitMask
from .jit import helper, kernel
from .ridges import Floats, Numbers
from .words import ONE, Words, is_set

_ITERATIONS = 24  # on each grid: the coarser ones have already settled all but the fine detail


def fit_plate(weights: Floats, targets: Floats, stiffness: float, start: Floats | None = None) -> Floats:
    """The heights that minimise weights * (heights - targets)² + stiffness * curvature², summed over the grid.

    Without a `start`, it starts from the same fit on a grid of half the size.
    """
    if start is None:
        start = np.full(weights.shape, (weights * targets).sum() / weights.sum())
        if max(weights.shape) > 6:
            halved = _halved(weights)
            coarse = fit_plate(halved, _halved(weights * targets) / np.maximum(halved, 1e-12), stiffness / 4)
            start = _doubled(_doubled(coarse).T).T[: weights.shape[0], : weights.shape[1]]
    heights = np.array(start, order="C")
    _solve(weights, weights * targets, stiffness, heights, np.zeros((4, *weights.shape)))
    return heights


def _halved(grid: Floats) -> Floats:
    """Every other node, with half of what lies on either side of it."""
    for _ in range(2):
        padded = np.zeros((len(grid) // 2 * 2 + 3, grid.shape[1]))
        padded[1 : len(grid) + 1] = grid
        grid = (padded[1::2] + (padded[:-1:2] + padded[2::2]) / 2).T
    return np.ascontiguousarray(grid)


def _doubled(grid: Floats) -> Floats:
    fine = np.repeat(grid, 2, axis=0)[:-1]
    fine[1::2] = (grid[:-1] + grid[1:]) / 2
    return fine


@kernel
def _forces(weights: Floats, stiffness: float, heights: Floats, forces: Floats) -> None:
    """The system's matrix times `heights`: the pull of the weights, of bending, and of twisting."""
    rows, columns = heights.shape
    for u in range(rows):
        for v in range(columns):
            forces[u, v] = weights[u, v] * heights[u, v]
    for u in range(1, rows):
        h0, h1, f0, f1 = heights[u - 1], heights[u], forces[u - 1], forces[u]
        for v in range(columns - 1):
            twist = 2 * stiffness * (h0[v] - h0[v + 1] - h1[v] + h1[v + 1])
            f0[v] += twist
            f0[v + 1] -= twist
            f1[v] -= twist
            f1[v + 1] += twist
    for u in range(rows):
        h1, f1 = heights[u], forces[u]
        for v in range(columns - 2):
            bend = stiffness * (h1[v] - 2 * h1[v + 1] + h1[v + 2])
            f1[v] += bend
            f1[v + 1] -= 2 * bend
            f1[v + 2] += bend
    for u in range(rows - 2):
        for v in range(columns):
            bend = stiffness * (heights[u, v] - 2 * heights[u + 1, v] + heights[u + 2, v])
            forces[u, v] += bend
            forces[u + 1, v] -= 2 * bend
            forces[u + 2, v] += bend


@kernel
def _solve(weights: Floats, loads: Floats, stiffness: float, heights: Floats, scratch: Floats) -> None:
    """Conjugate gradients, preconditioned by the diagonal."""
    residual, scaled, direction, forces = scratch[0], scratch[1], scratch[2], scratch[3]
    _forces(weights, stiffness, heights, forces)
    rows, columns = heights.shape
    for u in range(rows):
        for v in range(columns):
            residual[u, v] = loads[u, v]
    step, previous = 1.0, 1.0
    for _ in range(_ITERATIONS):
        size = 0.0
        for u in range(rows):
            for v in range(columns):
                heights[u, v] += step * direction[u, v]
                residual[u, v] -= step * forces[u, v]
                scaled[u, v] = residual[u, v] / (weights[u, v] + 20 * stiffness)
                size += residual[u, v] * scaled[u, v]
        if size < 1e-9:
            break
        for u in range(rows):
            for v in range(columns):
                direction[u, v] = scaled[u, v] + size / previous * direction[u, v]
        _forces(weights, stiffness, direction, forces)
        curvature = 0.0
        for u in range(rows):
            for v in range(columns):
                curvature += direction[u, v] * forces[u, v]
        step, previous = size / curvature, size


def draw_slab(layers: Floats, to_grid: Floats, seeds: Numbers, slab: BitMask) -> None:
    """Add to `slab` the voxels between two height maps that can be reached from the seed voxels.

    `layers` is (rows, columns, 3): the middle height, half the slab's extent along the height, and a number that
    is positive where the slab exists. `to_grid` is the (3, 4) affine map from a voxel to its (row, column, height).
    """
    seen = BitMask.empty(slab.shape)
    stack = np.empty((len(seeds) + slab.size, 3), np.int32)  # only the start of it is ever touched
    stack[: len(seeds)] = seeds
    _draw(layers, to_grid, stack, len(seeds), slab.width, seen.words, slab.words)


@helper
def _between(layers: Floats, layer: int, u: float, v: float) -> float:
    row, column = np.uint64(u), np.uint64(v)
    a, b = u - row, v - column
    near = layers[row, column, layer] * (1 - b) + layers[row, column + ONE, layer] * b
    far = layers[row + ONE, column, layer] * (1 - b) + layers[row + ONE, column + ONE, layer] * b
    return float(near * (1 - a) + far * a)


@kernel
def _draw(layers: Floats, to_grid: Floats, stack: Numbers, count: int, width: int, seen: Words, slab: Words) -> None:
    while count:
        count -= 1
        z, y, x = stack[count, 0], stack[count, 1], stack[count, 2]
        u = to_grid[0, 0] * z + to_grid[0, 1] * y + to_grid[0, 2] * x + to_grid[0, 3]
        v = to_grid[1, 0] * z + to_grid[1, 1] * y + to_grid[1, 2] * x + to_grid[1, 3]
        height = to_grid[2, 0] * z + to_grid[2, 1] * y + to_grid[2, 2] * x + to_grid[2, 3]
        if not (0 <= u < layers.shape[0] - 1 and 0 <= v < layers.shape[1] - 1):
            continue
        half = _between(layers, 1, u, v)
        if not -half <= height - _between(layers, 0, u, v) < half or _between(layers, 2, u, v) <= 0:
            continue
        slab[z, y, x >> 6] |= ONE << np.uint64(x & 63)
        for k in range(6):
            side = 2 * (k & 1) - 1
            c, b, a = z + side * (k >> 1 == 0), y + side * (k >> 1 == 1), x + side * (k >> 1 == 2)
            if 0 <= c < slab.shape[0] and 0 <= b < slab.shape[1] and 0 <= a < width and not is_set(seen, c, b, a):
                seen[c, b, a >> 6] |= ONE << np.uint64(a & 63)
                stack[count, 0], stack[count, 1], stack[count, 2] = c, b, a
                count += 1

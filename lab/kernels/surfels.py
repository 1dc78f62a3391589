"""Surfels, the small oriented discs that stand for a surface: their neighbours, their normals, and drawing them.

Surfels come as (n, 3) positions and unit normals. A table of neighbours has a row for each, padded with -1.
"""

import math
from typing import NamedTuple

import numpy as np

from .bits import BitMask, Shape
from .filters import Floats
from .jit import helper, kernel
from .labelling import Runs, unite
from .vectors import ORIGIN, Numbers, Vector, along, between, dot, put, row, unit
from .words import ONE, Indices, Words

MOST_NEIGHBOURS = 12

_SHARPEST = 0.3  # the cosine between the normals of two neighbours


class Cells(NamedTuple):
    """Surfels by place. Each cubic cell heads a linked list, from its last surfel to its first."""

    heads: Numbers
    following: Numbers
    side: float


def into_cells(positions: Floats, shape: Shape, side: float, capacity: int = 0) -> Cells:
    """Sort surfels into cells, with room for `capacity` in all. Two layers of cells lie beyond each face."""
    heads = np.full([int(n / side) + 5 for n in shape], -1, np.int32)
    cells = Cells(heads, np.empty(max(capacity, len(positions)), np.int32), float(side))
    _insert_all(cells, positions)
    return cells


@helper
def cell_of(cells: Cells, at: Vector) -> Shape:
    """Never a cell of the outermost layer, so that all 26 around it exist."""
    depth, height, width = cells.heads.shape
    scale = 1 / cells.side
    z = min(max(int(at[0] * scale + 2), 1), depth - 2)
    y = min(max(int(at[1] * scale + 2), 1), height - 2)
    x = min(max(int(at[2] * scale + 2), 1), width - 2)
    return z, y, x


@helper
def insert(cells: Cells, positions: Floats, i: int) -> None:
    cell = cell_of(cells, row(positions, i))
    cells.following[i] = cells.heads[cell]
    cells.heads[cell] = i


@kernel
def _insert_all(cells: Cells, positions: Floats) -> None:
    for i in range(len(positions)):
        insert(cells, positions, i)


@helper
def step_between(positions: Floats, normals: Floats, i: int, j: int) -> float:
    """How far surfel j lies above surfel i along their mean normal. Two of one plane, or of one arc, are level."""
    normal, other = row(normals, i), row(normals, j)
    mean = along(normal, math.copysign(1, dot(normal, other)), other)
    return dot(between(row(positions, i), row(positions, j)), mean) / 2


def find_neighbours(
    positions: Floats, normals: Floats, sheets: Numbers | None, shape: Shape, radius: float, depth: float
) -> Numbers:
    """For each surfel, those of its sheet within `radius` along the surface and `depth` across it, that face its way.

    Without `sheets`, all are of one sheet and the signs of the normals mean nothing.
    """
    neighbours = np.full((len(positions), MOST_NEIGHBOURS), -1, np.int32)
    counts = np.zeros(len(positions), np.int32)
    signed = sheets is not None
    numbers = counts.copy() if sheets is None else sheets
    cells = into_cells(positions, shape, radius)
    _find_neighbours(cells, positions, normals, numbers, signed, float(depth), neighbours, counts)
    return neighbours


@kernel
def _find_neighbours(
    cells: Cells,
    positions: Floats,
    normals: Floats,
    sheets: Numbers,
    signed: bool,
    depth: float,
    neighbours: Numbers,
    counts: Numbers,
) -> None:
    for i in range(len(positions)):
        here, sheet = row(positions, i), sheets[i]
        z, y, x = cell_of(cells, here)
        for c in range(z - 1, z + 2):
            for b in range(y - 1, y + 2):
                for a in range(x - 1, x + 2):
                    j = cells.heads[c, b, a]
                    while j > i:
                        offset = between(here, row(positions, j))
                        distance = dot(offset, offset)
                        if sheets[j] == sheet and distance < cells.side**2 + depth**2:
                            cosine, step = dot(row(normals, i), row(normals, j)), step_between(positions, normals, i, j)
                            near = distance - step**2 < cells.side**2 and abs(step) < depth
                            alike = (cosine if signed else abs(cosine)) > _SHARPEST
                            if near and alike and max(counts[i], counts[j]) < MOST_NEIGHBOURS:
                                neighbours[i, counts[i]], neighbours[j, counts[j]] = j, i
                                counts[i] += 1
                                counts[j] += 1
                        j = cells.following[j]


def neighbours_among(neighbours: Numbers, kept: Indices, normals: Floats, sharpest: float) -> Numbers:
    """The table for the `kept` surfels alone, numbered afresh, less the pairs whose cosine is under `sharpest`."""
    numbers = np.full(len(neighbours), -1, np.int32)
    numbers[kept] = np.arange(len(kept))
    result = np.full((len(kept), MOST_NEIGHBOURS), -1, np.int32)
    _renumber(neighbours, numbers, normals, float(sharpest), result)
    return result


@kernel
def _renumber(neighbours: Numbers, numbers: Numbers, normals: Floats, sharpest: float, result: Numbers) -> None:
    for i in range(len(neighbours)):
        count = 0
        for k in range(MOST_NEIGHBOURS if numbers[i] >= 0 else 0):
            j = neighbours[i, k]
            if j >= 0 and numbers[j] >= 0 and dot(row(normals, i), row(normals, j)) >= sharpest:
                result[numbers[i], count] = numbers[j]
                count += 1


def connected(neighbours: Numbers, kinds: Numbers) -> Numbers:
    """For each surfel, the first of those that it reaches by way of neighbours of its own kind."""
    roots = np.arange(len(neighbours), dtype=np.uint32)
    _connect(neighbours, kinds, roots)
    return roots.view(np.int32)


@kernel
def _connect(neighbours: Numbers, kinds: Numbers, roots: Runs) -> None:
    for i in range(len(neighbours)):
        for k in range(MOST_NEIGHBOURS):
            j = neighbours[i, k]
            if j > i and kinds[j] == kinds[i]:
                unite(roots, np.uint64(i), np.uint64(j))
    for i in range(len(roots)):
        roots[i] = roots[roots[i]]


def smoothed_normals(normals: Floats, neighbours: Numbers, rounds: int) -> Floats:
    """Each normal averaged with its neighbours', `rounds` times. One that points the opposite way is turned first."""
    for _ in range(rounds):
        result = np.empty_like(normals)
        _smooth_normals(normals, neighbours, result)
        normals = result
    return normals


@kernel
def _smooth_normals(normals: Floats, neighbours: Numbers, result: Floats) -> None:
    for i in range(len(normals)):
        own = total = row(normals, i)
        for k in range(MOST_NEIGHBOURS):
            if neighbours[i, k] < 0:
                break
            other = row(normals, neighbours[i, k])
            total = along(total, math.copysign(1, dot(own, other)), other)
        put(result, i, unit(total))


def averaged(values: Floats, neighbours: Numbers) -> Floats:
    """The mean of each surfel's value and its neighbours'."""
    result = np.empty_like(values)
    _average(values, neighbours, result)
    return result


@kernel
def _average(values: Floats, neighbours: Numbers, result: Floats) -> None:
    for i in range(len(values)):
        total, count = values[i], 0
        while count < MOST_NEIGHBOURS and neighbours[i, count] >= 0:
            total += values[neighbours[i, count]]
            count += 1
        result[i] = total / (count + 1)


def fitted_normals(positions: Floats, normals: Floats, neighbours: Numbers) -> Floats:
    """Each normal tilted so that its neighbours are level with it, as nearly as one step of least squares does."""
    result = np.empty_like(normals)
    _fit_normals(positions, normals, neighbours, result)
    return result


@kernel
def _fit_normals(positions: Floats, normals: Floats, neighbours: Numbers, result: Floats) -> None:
    for i in range(len(normals)):
        tilt, spread = ORIGIN, 1e-6
        for k in range(MOST_NEIGHBOURS):
            j = neighbours[i, k]
            if j < 0:
                break
            offset = between(row(positions, i), row(positions, j))
            tilt = along(tilt, step_between(positions, normals, i, j), offset)
            spread += dot(offset, offset) / 2
        put(result, i, unit(along(row(normals, i), -1 / spread, tilt)))


def outward_directions(positions: Floats, normals: Floats, neighbours: Numbers) -> Floats:
    """The mean direction from each surfel's neighbours to it, in its own plane: 0 inside a sheet, long at its rim."""
    result = np.empty_like(normals)
    _outward(positions, normals, neighbours, result)
    return result


@kernel
def _outward(positions: Floats, normals: Floats, neighbours: Numbers, result: Floats) -> None:
    for i in range(len(normals)):
        total, count = ORIGIN, 0
        while count < MOST_NEIGHBOURS and neighbours[i, count] >= 0:
            total = along(total, 1.0, unit(between(row(positions, neighbours[i, count]), row(positions, i))))
            count += 1
        normal = row(normals, i)
        put(result, i, along(ORIGIN, 1 / max(count, 1), along(total, -dot(total, normal), normal)))


def draw_discs(positions: Floats, normals: Floats, thicknesses: Floats, radius: float, shape: Shape) -> BitMask:
    """The voxels within half its thickness of a surfel's plane, and within `radius` as seen along its main axis."""
    mask = BitMask.empty(shape)
    _draw_discs(positions, normals, thicknesses, float(radius), mask.shape, mask.words)
    return mask


@kernel
def _draw_discs(
    positions: Floats, normals: Floats, thicknesses: Floats, radius: float, shape: Shape, words: Words
) -> None:
    for i in range(len(positions)):
        axis = 0 if abs(normals[i, 0]) > abs(normals[i, 1]) else 1
        axis = axis if abs(normals[i, axis]) > abs(normals[i, 2]) else 2
        a, b = (1, 2) if axis == 0 else (0, 2) if axis == 1 else (0, 1)
        centre_a, centre_b, height = positions[i, a], positions[i, b], positions[i, axis]
        slope_a, slope_b = -normals[i, a] / normals[i, axis], -normals[i, b] / normals[i, axis]
        half = thicknesses[i] / 2 / abs(normals[i, axis])
        for u in range(max(math.ceil(centre_a - radius), 0), min(math.floor(centre_a + radius) + 1, shape[a])):
            chord = math.sqrt(max(radius**2 - (u - centre_a) ** 2, 0))
            for v in range(max(math.ceil(centre_b - chord), 0), min(math.floor(centre_b + chord) + 1, shape[b])):
                middle = height + slope_a * (u - centre_a) + slope_b * (v - centre_b)
                for t in range(max(math.ceil(middle - half), 0), min(math.ceil(middle + half), shape[axis])):
                    z, y, x = (t, u, v) if axis == 0 else (u, t, v) if axis == 1 else (u, v, t)
                    words[np.uint64(z), np.uint64(y), np.uint64(x >> 6)] |= ONE << np.uint64(x & 63)

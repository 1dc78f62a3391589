"""Surfels, the small oriented discs that stand for a surface: their neighbours and their normals.

Surfels come as (n, 3) positions and unit normals. A table of neighbours has a row for each, padded with -1.
"""

import math
from typing import NamedTuple

import numpy as np

from .bits import Shape
from .filters import Floats
from .jit import helper, kernel
from .labelling import Runs, unite
from .threads import map_in_threads, share_rows, thread_count
from .vectors import ORIGIN, Numbers, Vector, along, between, dot, put, row, rows, unit
from .words import ONE, Indices

MOST_NEIGHBOURS = 12
USUAL_NEIGHBOURS = 8
"""Adding up this many, padding and all, is quicker than finding out where a row ends."""

_MOST_GROUPS = 4  # of sheets, each of which goes through all the cells
_SHARPEST = 0.3  # the cosine between the normals of two neighbours


class Cells(NamedTuple):
    """Surfels in order of the cubic cells that they lie in, so that a row of cells is one range of them."""

    shape: Shape
    side: float
    starts: Numbers
    """Where each cell's range begins."""
    numbers: Numbers
    """Each one's number before they were sorted."""
    positions: Floats
    sheets: Numbers


def cell_grid(shape: Shape, side: float) -> Shape:
    """Two layers of cells lie beyond each face."""
    depth, height, width = (int(n / side) + 5 for n in shape)
    return depth, height, width


@helper
def cell_of(grid: Shape, side: float, at: Vector) -> int:
    """A flat index. It is never of the outermost layer, so that all 26 around it exist."""
    z = min(max(int(at[0] * (1 / side) + 2), 1), grid[0] - 2)
    y = min(max(int(at[1] * (1 / side) + 2), 1), grid[1] - 2)
    x = min(max(int(at[2] * (1 / side) + 2), 1), grid[2] - 2)
    return (z * grid[1] + y) * grid[2] + x


def into_cells(positions: Floats, sheets: Numbers, shape: Shape, side: float, chosen: Indices | None = None) -> Cells:
    """All the surfels, or the `chosen` ones."""
    chosen = np.arange(len(positions)) if chosen is None else chosen
    grid = cell_grid(shape, side)
    starts, numbers = np.zeros(math.prod(grid) + 1, np.int32), np.empty(len(chosen), np.int32)
    _sort(grid, float(side), positions, chosen, starts, numbers)
    return Cells(grid, float(side), starts, numbers, positions.take(numbers, axis=0), sheets.take(numbers))


@kernel
def _sort(grid: Shape, side: float, positions: Floats, chosen: Indices, starts: Numbers, numbers: Numbers) -> None:
    for i in chosen:
        starts[cell_of(grid, side, row(positions, i))] += 1
    for cell in range(1, len(starts)):
        starts[cell] += starts[cell - 1]
    for k in range(len(chosen) - 1, -1, -1):
        cell = cell_of(grid, side, row(positions, chosen[k]))
        starts[cell] -= 1
        numbers[starts[cell]] = chosen[k]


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
    kinds = np.zeros_like(counts) if sheets is None else sheets
    groups = min(thread_count(), _MOST_GROUPS)

    def find_in(group: int) -> None:
        """No pair is of two sheets, so each thread can take some sheets, and finds the same in the same order."""
        cells = into_cells(positions, kinds, shape, radius, np.flatnonzero(kinds % groups == group))
        sorted_normals, near = normals.take(cells.numbers, axis=0), np.empty(len(cells.numbers) + 1, np.int32)
        _find_neighbours(cells, sorted_normals, sheets is not None, float(depth), near, neighbours, counts)

    map_in_threads(find_in, range(groups))
    return neighbours


@kernel
def _find_neighbours(
    cells: Cells, normals: Floats, signed: bool, depth: float, near: Numbers, neighbours: Numbers, counts: Numbers
) -> None:
    positions, (_, height, width) = cells.positions, cells.shape
    for i in range(len(positions)):
        here, sheet, found = row(positions, i), cells.sheets[i], np.uint64(0)
        cell = cell_of(cells.shape, cells.side, here)
        # Each pair is met once, from the earlier surfel: in the rest of its own row of cells, or in four later rows.
        for k in range(4, 9):
            middle = np.uint64(cell + ((k // 3 - 1) * height + k % 3 - 1) * width)
            for j in range(i + 1 if k == 4 else cells.starts[middle - ONE], cells.starts[middle + ONE + ONE]):
                offset, near[found] = between(here, row(positions, j)), j
                # No branch, for the processor could not guess it.
                found += np.uint64(
                    (cells.sheets[np.uint64(j)] == sheet) & (dot(offset, offset) < cells.side**2 + depth**2)
                )
        one = np.uint64(cells.numbers[i])
        for k in range(found):
            j = near[k]
            offset, other = between(here, row(positions, j)), np.uint64(cells.numbers[np.uint64(j)])
            cosine, step = dot(row(normals, i), row(normals, j)), step_between(positions, normals, i, j)
            level = (dot(offset, offset) - step**2 < cells.side**2) & (abs(step) < depth)
            alike = (cosine if signed else abs(cosine)) > _SHARPEST
            if level & alike & (max(counts[one], counts[other]) < MOST_NEIGHBOURS):
                neighbours[one, np.uint64(counts[one])], neighbours[other, np.uint64(counts[other])] = other, one
                counts[one] += 1
                counts[other] += 1


def neighbours_among(neighbours: Numbers, kept: Indices, normals: Floats, sharpest: float) -> Numbers:
    """The table for the `kept` surfels alone, numbered afresh, less the pairs whose cosine is under `sharpest`."""
    numbers = np.full(len(neighbours), -1, np.int32)
    numbers[kept] = np.arange(len(kept))
    result = np.full((len(kept), MOST_NEIGHBOURS), -1, np.int32)
    share_rows(_renumber, len(neighbours), neighbours, numbers, normals, float(sharpest), result)
    return result


@kernel
def _renumber(
    start: int, stop: int, neighbours: Numbers, numbers: Numbers, normals: Floats, sharpest: float, result: Numbers
) -> None:
    for i in rows(start, stop):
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
    """Each normal averaged with its neighbours', `rounds` times. Neighbours must face the same way."""
    tables = np.zeros((2, len(normals) + 1, 3), np.float32)
    tables[0, 1:] = normals
    for turn in range(rounds):
        share_rows(_smooth_normals, len(normals), tables[turn % 2], neighbours, tables[1 - turn % 2])
    return np.asarray(tables[rounds % 2, 1:])


@kernel
def _smooth_normals(start: int, stop: int, normals: Floats, neighbours: Numbers, result: Floats) -> None:
    for i in rows(start, stop):
        z, y, x = normals[i + 1, 0], normals[i + 1, 1], normals[i + 1, 2]
        for k in range(MOST_NEIGHBOURS):
            if k == USUAL_NEIGHBOURS and neighbours[i, k] < 0:
                break
            j = np.uint32(neighbours[i, k] + 1)
            z, y, x = z + normals[j, 0], y + normals[j, 1], x + normals[j, 2]
        scale = np.float32(1) / np.sqrt(z * z + y * y + x * x + np.float32(1e-20))
        result[i + 1, 0], result[i + 1, 1], result[i + 1, 2] = scale * z, scale * y, scale * x


def smoothed_axes(normals: Floats, neighbours: Numbers) -> Floats:
    """Each normal averaged with its neighbours', where one that points the opposite way is turned first."""
    result = np.empty_like(normals)
    share_rows(_smooth_axes, len(normals), normals, neighbours, result)
    return result


@kernel
def _smooth_axes(start: int, stop: int, normals: Floats, neighbours: Numbers, result: Floats) -> None:
    for i in rows(start, stop):
        own = total = row(normals, i)
        for k in range(MOST_NEIGHBOURS):
            if neighbours[i, k] < 0:
                break
            other = row(normals, neighbours[i, k])
            total = along(total, math.copysign(1, dot(own, other)), other)
        put(result, i, unit(total))


@helper
def sum_around(values: Floats, neighbours: Numbers, i: np.uint64) -> np.float32:
    """The sum of surfel i's neighbours' values, which have a 0 before them that the table's padding picks."""
    total = np.float32(0)
    for k in range(MOST_NEIGHBOURS):
        if k == USUAL_NEIGHBOURS and neighbours[i, k] < 0:
            break
        total += values[np.uint32(neighbours[i, k] + 1)]
    return total


def averaged(values: Floats, neighbours: Numbers) -> Floats:
    """The mean of each surfel's value and its neighbours'."""
    result = np.empty_like(values)
    share_rows(_average, len(values), values, neighbours, result)
    return result


@kernel
def _average(start: int, stop: int, values: Floats, neighbours: Numbers, result: Floats) -> None:
    for i in rows(start, stop):
        total, count = values[i], 0
        while count < MOST_NEIGHBOURS and neighbours[i, count] >= 0:
            total += values[neighbours[i, count]]
            count += 1
        result[i] = total / (count + 1)


def fitted_normals(positions: Floats, normals: Floats, neighbours: Numbers) -> Floats:
    """Each normal tilted so that its neighbours are level with it, as nearly as one step of least squares does."""
    result = np.empty_like(normals)
    share_rows(_fit_normals, len(normals), positions, normals, neighbours, result)
    return result


@kernel
def _fit_normals(
    start: int, stop: int, positions: Floats, normals: Floats, neighbours: Numbers, result: Floats
) -> None:
    for i in rows(start, stop):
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
    share_rows(_outward, len(normals), positions, normals, neighbours, result)
    return result


@kernel
def _outward(start: int, stop: int, positions: Floats, normals: Floats, neighbours: Numbers, result: Floats) -> None:
    for i in rows(start, stop):
        total, count = ORIGIN, 0
        while count < MOST_NEIGHBOURS and neighbours[i, count] >= 0:
            total = along(total, 1.0, unit(between(row(positions, neighbours[i, count]), row(positions, i))))
            count += 1
        normal = row(normals, i)
        put(result, i, along(ORIGIN, 1 / max(count, 1), along(total, -dot(total, normal), normal)))

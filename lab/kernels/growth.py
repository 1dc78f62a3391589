"""Growing sheets from their rims along the level sets of the layer field, and finding what of the growth is a gap."""

import math
from typing import NamedTuple

import numpy as np

from .bits import Mask, Shape
from .filters import Floats
from .jit import helper, kernel
from .surfels import MOST_NEIGHBOURS, cell_grid, cell_of
from .threads import share_rows
from .vectors import (
    ORIGIN,
    Grid,
    Numbers,
    Vector,
    along,
    between,
    cross,
    dot,
    length,
    put,
    row,
    rows,
    sample,
    unit,
    value_at,
)

_CROWDING = 0.63  # of a step: no surfel is put nearer than this to another of its sheet
_GUIDED = 0.8  # the cosine between a surfel and the field, above which the field knows where the sheet goes
_MEMORY = 4.5  # steps, over which a front forgets how far from its sheet's level it started
_LEAST_AIR = 0.05  # of a step counts as air even inside a bundle
_STRAIGHT = 0.7  # of the way that a front has come, it must be from its rim
_TURN_IN_AIR = 0.8  # the cosine between two rims, below which nothing but the prediction may join them
_OPPOSITE = -0.6  # the cosine between the ways back of two fronts that meet


class Growth(NamedTuple):
    """The surfels that were given, and after them the new ones."""

    positions: Floats
    normals: Floats
    sheets: Numbers
    origins: Numbers
    """The rim surfel that each grew from. One that was given is its own."""
    distances: Floats
    """How far it has come from there."""
    air: Floats
    """How much of that way was through air."""


class Guide(NamedTuple):
    """What a front follows."""

    shape: Shape
    field: Floats
    """(4, nodes...): the layer field and its gradient."""
    near: Grid
    """At the same nodes: positive where a sheet was seen near enough for the field to mean something."""
    levels: Floats
    """Each sheet's value of the field."""
    brightness: Grid
    """The prediction, which is 0 in air."""
    faint: float
    """The brightness from which a place is not air at all."""


class _Lists(NamedTuple):
    """Surfels by place, while more are added. Each cubic cell heads a linked list."""

    shape: Shape
    side: float
    heads: Numbers
    following: Numbers


def grow(positions: Floats, normals: Floats, sheets: Numbers, reaches: Floats, guide: Guide, step: float) -> Growth:
    """Add surfels `step` apart, breadth first from each whose reach is not negative, across that much air."""
    count = len(positions)
    # Enough for a sheet every two steps, which is closer than any can be drawn.
    capacity = count + int(np.prod(np.add(guide.shape, 2 * step)) / step**3 / 2)
    vectors, scalars = np.zeros((2, capacity, 3), np.float32), np.zeros((3, capacity), np.float32)
    numbers = np.zeros((3, capacity), np.int32)
    growth = Growth(vectors[0], vectors[1], numbers[0], numbers[1], scalars[0], scalars[1])
    growth.positions[:count], growth.normals[:count], growth.sheets[:count] = positions, normals, sheets
    growth.origins[:count] = np.arange(count)
    queue, waiting = numbers[2], int(np.count_nonzero(reaches >= 0))
    queue[:waiting] = np.flatnonzero(reaches >= 0)
    grid = cell_grid(guide.shape, 1.6 * step)
    cells = _Lists(grid, 1.6 * step, np.full(math.prod(grid), -1, np.int32), np.empty(capacity, np.int32))
    count = _grow(growth, count, cells, guide, step, reaches, queue, waiting, scalars[2])
    return Growth._make(array[:count].copy() for array in growth)


@helper
def field_at(field: Floats, spacing: float, at: Vector) -> tuple[float, Vector]:
    """The field's value and gradient. Beyond the grid it goes on in a straight line."""
    _, depth, height, width = field.shape
    place = along(ORIGIN, 1 / spacing, at)
    inside = (
        min(max(place[0], 0.0), depth - 1.0),
        min(max(place[1], 0.0), height - 1.0),
        min(max(place[2], 0.0), width - 1.0),
    )
    gradient = value_at(field[1], inside), value_at(field[2], inside), value_at(field[3], inside)
    return value_at(field[0], inside) + spacing * dot(gradient, between(inside, place)), gradient


@helper
def _insert(cells: _Lists, positions: Floats, i: int) -> None:
    cell = cell_of(cells.shape, cells.side, row(positions, i))
    cells.following[i], cells.heads[cell] = cells.heads[cell], i


@helper
def _is_covered(growth: Growth, cells: _Lists, at: Vector, normal: Vector, sheet: int, radius: float) -> bool:
    cell, (_, height, width) = cell_of(cells.shape, cells.side, at), cells.shape
    for turn in range(27):
        k = (turn + 13) % 27  # its own cell first, where the answer usually is
        j = cells.heads[cell + ((k // 9 - 1) * height + k // 3 % 3 - 1) * width + k % 3 - 1]
        while j >= 0:
            if growth.sheets[j] == sheet:
                offset = between(at, row(growth.positions, j))
                aside = dot(offset, offset) - dot(offset, normal) ** 2
                if aside < radius**2 and dot(normal, row(growth.normals, j)) > 0:
                    return True
            j = cells.following[j]
    return False


@helper
def _is_beyond(shape: Shape, at: Vector, margin: float) -> bool:
    return min(at[0], at[1], at[2]) < -margin or max(at[0] - shape[0], at[1] - shape[1], at[2] - shape[2]) > margin - 1


@kernel
def _grow(
    growth: Growth,
    count: int,
    cells: _Lists,
    guide: Guide,
    step: float,
    reaches: Floats,
    queue: Numbers,
    waiting: int,
    offsets: Floats,
) -> int:
    """`offsets` is how far the field at each surfel is from its sheet's level."""
    for i in range(count):
        _insert(cells, growth.positions, i)
    head, memory = 0, math.exp(-1 / _MEMORY)
    while head < waiting and count + 6 <= len(queue):
        i = queue[head]
        head += 1
        here, normal, sheet = row(growth.positions, i), row(growth.normals, i), growth.sheets[i]
        value, gradient = field_at(guide.field, guide.near.spacing, here)
        guided = dot(unit(gradient), normal) > _GUIDED
        if growth.distances[i] == 0 or not guided:
            offsets[i] = value - guide.levels[sheet]
        # On a fold too tight for the field, a front goes straight on, and only far enough to close a small hole.
        if growth.air[i] > reaches[growth.origins[i]] or (not guided and growth.distances[i] > 1.5 * step):
            continue
        # A sheet that has left the volume does not come back by way of a field that knows nothing out there.
        if _is_beyond(guide.shape, here, 0.0):
            continue
        first = unit(cross(normal, (1.0, 0.0, 0.0) if abs(normal[0]) < 0.8 else (0.0, 1.0, 0.0)))
        second = cross(normal, first)
        for k in range(6):
            at = along(along(here, step * math.cos(k * math.pi / 3), first), step * math.sin(k * math.pi / 3), second)
            if _is_beyond(guide.shape, at, step) or _is_covered(growth, cells, at, normal, sheet, _CROWDING * step):
                continue
            if sample(guide.near, at) < 0:
                continue
            facing, offsets[count] = normal, offsets[i] * memory
            if guided:
                value, gradient = field_at(guide.field, guide.near.spacing, at)
                facing = unit(gradient)
                shift = (guide.levels[sheet] + offsets[count] - value) / (length(gradient) + 1e-6)
                at = along(at, min(max(shift, -step / 3), step / 3), facing)
            put(growth.positions, count, at)
            put(growth.normals, count, facing)
            growth.sheets[count], growth.origins[count] = sheet, growth.origins[i]
            growth.distances[count] = growth.distances[i] + step
            darkness = 1 - sample(guide.brightness, at) / guide.faint
            growth.air[count] = growth.air[i] + step * min(max(darkness, _LEAST_AIR), 1)
            _insert(cells, growth.positions, count)
            queue[waiting] = count
            count, waiting = count + 1, waiting + 1
    return count


def where_fronts_meet(growth: Growth, neighbours: Numbers) -> Mask:
    """The new surfels that came straight from their rim, and have a neighbour which came from the opposite side."""
    met = np.zeros(len(neighbours), np.bool_)
    share_rows(_find_meetings, len(met), growth, neighbours, met)
    return met


@kernel
def _find_meetings(start: int, stop: int, growth: Growth, neighbours: Numbers, met: Mask) -> None:
    for i in rows(start, stop):
        here = row(growth.positions, i)
        back = between(here, row(growth.positions, growth.origins[i]))
        if not 0 < _STRAIGHT * growth.distances[i] < length(back):
            continue
        back = unit(back)
        for k in range(MOST_NEIGHBOURS):
            j = neighbours[i, k]
            if j >= 0 and dot(back, unit(between(here, row(growth.positions, growth.origins[j])))) < _OPPOSITE:
                turn = dot(row(growth.normals, growth.origins[i]), row(growth.normals, growth.origins[j]))
                met[i] |= turn > _TURN_IN_AIR or growth.air[i] + growth.air[j] < growth.distances[i] / 2


def left_after_walking(growth: Growth, neighbours: Numbers, allowances: Floats) -> Floats:
    """For each new surfel, the most that is left of any one's allowance after walking there over new surfels."""
    left = allowances.astype(np.float32)
    _walk(growth.positions, neighbours, int(np.count_nonzero(growth.distances == 0)), left)
    return left


@kernel
def _walk(positions: Floats, neighbours: Numbers, first: int, left: Floats) -> None:
    """Sweep backwards, which is toward the rims, and forwards in turn, until no surfel gains half a voxel."""
    changed, backwards = True, True
    while changed:
        changed = False
        for turn in range(len(positions) - first):
            i = len(positions) - 1 - turn if backwards else first + turn
            for k in range(MOST_NEIGHBOURS if left[i] > 0 else 0):
                j = neighbours[i, k]
                if j >= first and left[j] < left[i]:
                    remainder = left[i] - length(between(row(positions, i), row(positions, j)))
                    if remainder > left[j] + 0.5:
                        left[j], changed = remainder, True
        backwards = not backwards

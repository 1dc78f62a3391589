"""Moving surfels along their normals until their sheets are smooth, on the prediction, and apart."""

from typing import NamedTuple

import numpy as np

from .bits import Shape
from .filters import Floats, kernel_input
from .jit import helper, kernel
from .surfels import MOST_NEIGHBOURS, Cells, cell_of, into_cells, step_between
from .vectors import Numbers, along, between, dot, row, value_at

_PARALLEL = 0.6  # the cosine between two surfels, below which neither lies on the other
_SAMPLES = 14  # of the prediction along a normal
_OVER_RELAXATION = 1.85  # a bundle is dozens of surfels wide, and would take hundreds of plain sweeps


class Facing(NamedTuple):
    """What lies below and above each surfel, as (n, 2) tables."""

    partners: Numbers
    """The nearest surfel of another sheet, or -1."""
    gaps: Floats
    """The distance to its plane, or infinity. It is negative where the two sheets have crossed."""


def find_facing(positions: Floats, normals: Floats, sheets: Numbers, shape: Shape, stride: float) -> Facing:
    """Look four strides along each normal, both ways. Sheets are numbered in the order in which normals point."""
    count = len(positions)
    facing = Facing(np.full((count, 2), -1, np.int32), np.full((count, 2), np.inf, np.float32))
    _find_facing(into_cells(positions, shape, 2 * stride), positions, normals, sheets, facing)
    return facing


@kernel
def _find_facing(cells: Cells, positions: Floats, normals: Floats, sheets: Numbers, facing: Facing) -> None:
    for i in range(len(positions)):
        here, normal, sheet = row(positions, i), row(normals, i), sheets[i]
        last = (-1, -1, -1)
        for k in range(-4, 5):
            cell = cell_of(cells, along(here, k * cells.side / 2, normal))
            j = -1 if cell == last else cells.heads[cell]
            last = cell
            while j >= 0:
                if sheets[j] != sheet:
                    other, offset = row(normals, j), between(here, row(positions, j))
                    cosine, aside = dot(normal, other), dot(offset, offset) - dot(offset, normal) ** 2
                    if abs(cosine) > _PARALLEL and aside < (0.8 * cells.side) ** 2:
                        height = dot(offset, other) / cosine
                        # Close sheets may have crossed, so their order says which belongs on top.
                        above = sheets[j] > sheet if cosine > 0 and abs(height) < cells.side else height > 0
                        side, gap = (1, height) if above else (0, -height)
                        if gap < facing.gaps[i, side]:
                            facing.partners[i, side], facing.gaps[i, side] = j, gap
                j = cells.following[j]


class Forces(NamedTuple):
    """What pulls on the surfels. Each force is a weight on a squared distance along the normal."""

    targets: Floats
    """The shift that would take each surfel to where it was seen, and `weights` the pull of that."""
    weights: Floats
    stiffness: float
    """The pull of each neighbour toward being level with it."""
    spacings: Floats
    """Two surfels of different sheets push each other, by `push`, out to the larger of their spacings."""
    push: float
    unsure: Numbers
    """These are also drawn to the centre of the prediction that is nearer to them than to another sheet..."""
    window: float
    """...and within this distance, by `centring` times the prediction where they are."""
    centring: float


def relax(
    positions: Floats,
    normals: Floats,
    neighbours: Numbers,
    facing: Facing,
    smooth: Floats,
    forces: Forces,
    sweeps: int,
) -> Floats:
    """The shift along its normal at which each surfel's forces balance, by `sweeps` of Gauss-Seidel."""
    count, reach = len(positions), 1.7 * forces.window
    rises, shifts, slots = np.zeros(count, np.float32), np.zeros(count, np.float32), np.full(count, -1, np.int32)
    slots[forces.unsure] = np.arange(len(forces.unsure))
    sums = np.zeros((len(forces.unsure), _SAMPLES + 1, 2), np.float32)
    _measure(kernel_input(smooth), positions, normals, neighbours, slots, reach, rises, sums)
    _sweep(neighbours, facing, forces, rises, slots, sums, reach, sweeps, shifts)
    return shifts


@kernel
def _measure(
    smooth: Floats,
    positions: Floats,
    normals: Floats,
    neighbours: Numbers,
    slots: Numbers,
    reach: float,
    rises: Floats,
    sums: Floats,
) -> None:
    """Each surfel's summed steps to its neighbours; and running sums of the prediction and its moment across some."""
    step = 2 * reach / _SAMPLES
    for i in range(len(positions)):
        for k in range(MOST_NEIGHBOURS):
            if neighbours[i, k] < 0:
                break
            rises[i] += step_between(positions, normals, i, neighbours[i, k])
        mass = moment = 0.0
        for sample in range(_SAMPLES if slots[i] >= 0 else 0):
            height = (sample + 0.5) * step - reach
            value = step * value_at(smooth, along(row(positions, i), height, row(normals, i)))
            mass, moment = mass + value, moment + value * height
            sums[slots[i], sample + 1, 0], sums[slots[i], sample + 1, 1] = mass, moment


@helper
def _up_to(sums: Floats, slot: int, reach: float, height: float) -> tuple[float, float]:
    place = min(max((height + reach) * _SAMPLES / (2 * reach), 0.0), _SAMPLES - 0.001)
    low = int(place)
    mass = sums[slot, low, 0] + (place - low) * (sums[slot, low + 1, 0] - sums[slot, low, 0])
    moment = sums[slot, low, 1] + (place - low) * (sums[slot, low + 1, 1] - sums[slot, low, 1])
    return float(mass), float(moment)


@kernel
def _sweep(
    neighbours: Numbers,
    facing: Facing,
    forces: Forces,
    rises: Floats,
    slots: Numbers,
    sums: Floats,
    reach: float,
    sweeps: int,
    shifts: Floats,
) -> None:
    for sweep in range(sweeps):
        # The others are held by their targets, so they settle in fewer sweeps.
        everyone = (sweeps - 1 - sweep) % 3 == 0
        count = len(shifts) if everyone else len(forces.unsure)
        for turn in range(count):
            i = turn if everyone else forces.unsure[turn]
            shift, level, degree = shifts[i], rises[i], 0
            while degree < MOST_NEIGHBOURS and neighbours[i, degree] >= 0:
                level += shifts[np.uint32(neighbours[i, degree])]
                degree += 1
            pull = forces.stiffness * level + forces.weights[i] * forces.targets[i]
            weight = forces.stiffness * degree + forces.weights[i] + 1e-6

            low, high = shift - forces.window, shift + forces.window
            for side in range(2):
                j, sign = facing.partners[i, side], 2 * side - 1
                if j < 0:
                    continue
                there = sign * facing.gaps[i, side] + shifts[j]
                if side:
                    high = min(high, (there + shift) / 2)
                else:
                    low = max(low, (there + shift) / 2)
                spacing = max(forces.spacings[i], forces.spacings[j])
                if sign * (there - shift) < spacing:
                    pull += forces.push * (there - sign * spacing)
                    weight += forces.push

            slot = slots[i]
            if slot >= 0 and high > low + 1:
                below, above = _up_to(sums, slot, reach, low), _up_to(sums, slot, reach, high)
                if above[0] - below[0] > 0.05:
                    here = _up_to(sums, slot, reach, shift + 0.5)[0] - _up_to(sums, slot, reach, shift - 0.5)[0]
                    pull += forces.centring * here * (above[1] - below[1]) / (above[0] - below[0])
                    weight += forces.centring * here
            # The last sweeps are plain ones, to still the ripples that overshooting leaves.
            shifts[i] = shift + (_OVER_RELAXATION if sweep < sweeps - 4 else 1.0) * (pull / weight - shift)

"""Moving surfels along their normals until their sheets are smooth, on the prediction, and apart."""

from typing import NamedTuple

import numpy as np

from .bits import Shape
from .filters import Floats
from .jit import helper, kernel
from .surfels import MOST_NEIGHBOURS, Cells, cell_of, into_cells, step_between, sum_around
from .threads import share_rows
from .vectors import Grid, Numbers, along, between, dot, row, rows, sample
from .words import ONE

_PARALLEL = 0.6  # the cosine between two surfels, below which neither lies on the other
_BRIGHT = 0.35  # a faded bundle shows where its sheets are as well as a saturated one
_FAR = 1000.0  # stands for no partner
_SAMPLES = 14  # of the prediction along a normal
_OVER_RELAXATION = 1.85  # a bundle is dozens of surfels wide, and would take hundreds of plain sweeps


class Facing(NamedTuple):
    """What lies below and above each surfel, as (n, 2) tables."""

    partners: Numbers
    """The nearest surfel of another sheet, or -1."""
    gaps: Floats
    """The distance to its plane, or infinity. It is negative where the two sheets have crossed."""


def find_facing(
    positions: Floats, normals: Floats, sheets: Numbers, shape: Shape, reach: float, first: int = 0
) -> Facing:
    """Look `reach` along each normal, both ways, from the `first` surfel on.

    Sheets are numbered in the order in which normals point.
    """
    count = len(positions)
    facing = Facing(np.full((count, 2), -1, np.int32), np.full((count, 2), np.inf, np.float32))
    share_rows(_find_facing, count, into_cells(positions, sheets, shape, reach / 2), normals, first, facing)
    return facing


@kernel
def _find_facing(begin: int, end: int, cells: Cells, normals: Floats, first: int, facing: Facing) -> None:
    for place in rows(begin, end):
        i = cells.numbers[place]
        here, normal, sheet = row(cells.positions, place), row(normals, i), cells.sheets[place]
        last = -1
        for k in range(9 if i >= first else 0):
            cell = cell_of(cells.shape, cells.side, along(here, (k - 4) * cells.side / 2, normal))
            start, stop, last = cells.starts[np.uint64(cell)], cells.starts[np.uint64(cell + (cell != last))], cell
            for j in range(np.uint64(start), np.uint64(stop)):
                if cells.sheets[j] != sheet:
                    other, offset = row(normals, cells.numbers[j]), between(here, row(cells.positions, j))
                    cosine, aside = dot(normal, other), dot(offset, offset) - dot(offset, normal) ** 2
                    if (abs(cosine) > _PARALLEL) & (aside < (0.8 * cells.side) ** 2):
                        height = dot(offset, other) / cosine
                        # Close sheets may have crossed, so their order says which belongs on top.
                        above = cells.sheets[j] > sheet if cosine > 0 and abs(height) < cells.side else height > 0
                        side, gap = (1, height) if above else (0, -height)
                        if gap < facing.gaps[i, side]:
                            facing.partners[i, side], facing.gaps[i, side] = cells.numbers[j], gap


def moved_facing(facing: Facing, positions: Floats, normals: Floats) -> Facing:
    """The gaps to the same partners, once surfels have moved along their normals."""
    moved = Facing(facing.partners, facing.gaps.copy())
    share_rows(_measure_gaps, len(positions), positions, normals, moved)
    return moved


@kernel
def _measure_gaps(start: int, stop: int, positions: Floats, normals: Floats, facing: Facing) -> None:
    for i in rows(start, stop):
        for side in range(2):
            j = facing.partners[i, side]
            if j >= 0:
                cosine = dot(row(normals, i), row(normals, j))
                height = dot(between(row(positions, i), row(positions, j)), row(normals, j)) / cosine
                facing.gaps[i, side] = (2 * side - 1) * height if abs(cosine) > _PARALLEL else np.inf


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
    brightness: Grid,
    forces: Forces,
    sweeps: int,
) -> Floats:
    """The shift along its normal at which each surfel's forces balance, by `sweeps` of Gauss-Seidel."""
    count, reach = len(positions), 1.7 * forces.window
    slots, terms = np.full(count, -1, np.int32), np.empty((count, 6), np.float32)
    slots[forces.unsure] = np.arange(len(forces.unsure))
    sums, shifts = np.zeros((len(forces.unsure), _SAMPLES + 1, 2), np.float32), np.zeros(count + 1, np.float32)
    share_rows(_measure, count, brightness, positions, normals, neighbours, facing, forces, slots, reach, terms, sums)
    _sweep(neighbours, facing.partners, forces, terms, slots, sums, reach, sweeps, shifts)
    return shifts[1:]


@kernel
def _measure(
    start: int,
    stop: int,
    brightness: Grid,
    positions: Floats,
    normals: Floats,
    neighbours: Numbers,
    facing: Facing,
    forces: Forces,
    slots: Numbers,
    reach: float,
    terms: Floats,
    sums: Floats,
) -> None:
    """What no sweep changes.

    `terms` has each surfel's pull and weight from its target and neighbours, and the height of and the spacing from
    its partner on either side. `sums` has running sums of the prediction and its moment across the unsure ones.
    """
    step = 2 * reach / _SAMPLES
    for i in rows(start, stop):
        here, normal, rise, degree = row(positions, i), row(normals, i), 0.0, 0
        while degree < MOST_NEIGHBOURS and neighbours[i, degree] >= 0:
            rise += step_between(positions, normals, i, neighbours[i, degree])
            degree += 1
        terms[i, 0] = forces.stiffness * rise + forces.weights[i] * forces.targets[i]
        terms[i, 1] = forces.stiffness * degree + forces.weights[i] + 1e-6
        for side in range(2):
            terms[i, 2 + side] = (2 * side - 1) * min(facing.gaps[i, side], _FAR)
            terms[i, 4 + side] = max(forces.spacings[i], forces.spacings[facing.partners[i, side]])
        # Near a face it looks no further inwards than it can outwards, or it would be drawn to one side.
        mass, moment, sight = 0.0, 0.0, reach
        for axis in range(3 if slots[i] >= 0 else 0):
            room = min(here[axis], (brightness.values.shape[axis] - 0.5) * brightness.spacing - here[axis])
            sight = min(sight, max(room, 0) / (abs(normal[axis]) + 1e-6))
        for k in range(_SAMPLES if slots[i] >= 0 else 0):
            height = (k + 0.5) * step - reach
            value = step * sample(brightness, along(here, height, normal)) * (abs(height) < sight)
            mass, moment = mass + value, moment + value * height
            sums[slots[i], k + 1, 0], sums[slots[i], k + 1, 1] = mass, moment


@helper
def _up_to(sums: Floats, slot: np.uint64, reach: float, height: float) -> tuple[float, float]:
    place = min(max((height + reach) * (_SAMPLES / 2 / reach), 0.0), _SAMPLES - 0.001)
    low = int(place)
    before, after = np.uint64(low), np.uint64(low + 1)
    mass = sums[slot, before, 0] + (place - low) * (sums[slot, after, 0] - sums[slot, before, 0])
    moment = sums[slot, before, 1] + (place - low) * (sums[slot, after, 1] - sums[slot, before, 1])
    return float(mass), float(moment)


@kernel
def _sweep(
    neighbours: Numbers,
    partners: Numbers,
    forces: Forces,
    terms: Floats,
    slots: Numbers,
    sums: Floats,
    reach: float,
    sweeps: int,
    shifts: Floats,
) -> None:
    """`shifts` has a 0 before the first surfel's."""
    for sweep in range(sweeps):
        # The others are held by their targets, so they settle in fewer sweeps.
        everyone = (sweeps - 1 - sweep) % 3 == 0
        # The last sweeps are plain ones, to still the ripples that overshooting leaves.
        factor = _OVER_RELAXATION if sweep < sweeps - 4 else 1.0
        for turn in range(len(terms) if everyone else len(forces.unsure)):
            i = np.uint64(turn if everyone else forces.unsure[turn])
            shift = np.float64(shifts[i + ONE])
            pull, weight = terms[i, 0] + forces.stiffness * sum_around(shifts, neighbours, i), np.float64(terms[i, 1])
            below = terms[i, 2] + shifts[np.uint32(partners[i, 0] + 1)]
            above = terms[i, 3] + shifts[np.uint32(partners[i, 1] + 1)]
            up, down = forces.push * (shift - below < terms[i, 4]), forces.push * (above - shift < terms[i, 5])
            pull += up * (below + terms[i, 4]) + down * (above - terms[i, 5])
            weight += up + down

            if slots[i] >= 0:
                slot = np.uint64(slots[i])
                low, high = (
                    max(shift - forces.window, (below + shift) / 2),
                    min(shift + forces.window, (above + shift) / 2),
                )
                start, end = _up_to(sums, slot, reach, low), _up_to(sums, slot, reach, high)
                if high > low + 1 and end[0] - start[0] > 0.05:
                    here = _up_to(sums, slot, reach, shift + 0.5)[0] - _up_to(sums, slot, reach, shift - 0.5)[0]
                    hold = forces.centring * min(here, _BRIGHT)
                    pull += hold * (end[1] - start[1]) / (end[0] - start[0])
                    weight += hold
            shifts[i + ONE] = shift + factor * (pull * (1 / weight) - shift)

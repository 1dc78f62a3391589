"""The table of sheets: what is measured of each, in a form that adds up over the blocks of a scroll."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..io.tables import write_table
from ..kernels.bits import BitMask, Box, Probabilities, Shape
from ..kernels.boxes import corner_of
from ..kernels.components import Components, label
from ..kernels.confidence import DIRECTIONS, mean_probabilities
from ..kernels.morphology import ball, dilate
from ..kernels.words import Indices
from ..morphology.features import NOTICED

HALO = 2
"""How far past a block its measurements look."""

# A row of measurements. Two parts of a sheet join by the lowest start, the highest stop and seed, and else by sums.
_VOXELS, _INTERPOLATED, _START, _STOP, _SEED, _AREA, _PROBABILITY = 0, 1, slice(2, 5), slice(5, 8), 8, 9, 10
COLUMNS = 11

_FIXED_POINT = 1000  # fractions are summed as whole thousandths
_SPHERE_SHARES = {1: 0.09156, 2: 0.07396, 3: 0.07039}  # nearest to an axis, a face's diagonal and a body's diagonal
_PLACE_BITS = 48
_FAR_FROM_FACES = 31


@dataclass(frozen=True)
class Sheet:
    """One row of `sheets.csv`. Places are (z, y, x), in the voxels of the ids.

    Attributes
    ----------
    area : float
        Of one side, in square voxels.
    start, stop : tuple of int
        The bounding box's first corner, and its end, which is left out.
    interpolated : float
        The share of its voxels that are more than 2 voxels from any probability above 0.15.
    seed : tuple of int
        A confident voxel in the middle of its thickness, from which VC3D's tracer can grow.
    """

    id: int
    voxels: int
    area: float
    start: tuple[int, ...]
    stop: tuple[int, ...]
    mean_probability: float
    interpolated: float
    seed: tuple[int, ...]


def measure(
    mask: BitMask, probabilities: Probabilities, block: Box, corner: Sequence[int], shape: Shape
) -> tuple[Components, Indices]:
    """The components of one block, and a row of measurements for each.

    Parameters
    ----------
    mask, probabilities
        The block with `HALO` voxels around it, as far as the volume goes.
    block
        Where the block is in those.
    corner, shape
        Where the block starts in the whole volume, and that volume's shape.
    """
    own, own_probabilities = mask.crop(block), np.ascontiguousarray(probabilities[block])
    parts = label(own, 26)
    rows = np.zeros((parts.count, COLUMNS), np.int64)
    rows[:, _VOXELS] = parts.sizes
    rows[:, _START], rows[:, _STOP] = parts.boxes[:, 0] + corner, parts.boxes[:, 1] + corner
    supported = dilate(BitMask.above(probabilities, NOTICED), ball(HALO))
    rows[:, _INTERPOLATED] = parts.overlap(~supported.crop(block))
    rows[:, _PROBABILITY] = np.rint(mean_probabilities(parts, own_probabilities) * parts.sizes * _FIXED_POINT)

    # Crofton's formula: an area follows from how often lines in all directions leave the mask.
    background, start, middle = ~mask, np.array(corner_of(block)), own
    for step in (*DIRECTIONS, *-DIRECTIONS):
        axes = int(np.count_nonzero(step))
        leaving = background.window(start + step, own.shape)
        rows[:, _AREA] += parts.overlap(leaving) * round(_FIXED_POINT * _SPHERE_SHARES[axes] / axes**0.5)
        if axes == 1:
            middle -= leaving

    for voxels, is_middle in (parts.first_voxels, False), (middle.points(), True):
        keys = _seed_keys(voxels + corner, own_probabilities[tuple(voxels.T)], is_middle, shape)
        np.maximum.at(rows[:, _SEED], parts.at(voxels), keys)
    return parts, rows


def _seed_keys(voxels: Indices, probabilities: Probabilities, is_middle: bool, shape: Shape) -> Indices:
    """Numbers that are highest for the best seed, and end in its place, so that blocks need only compare them."""
    from_faces = np.minimum(voxels, np.subtract(shape, 1) - voxels).min(axis=1, initial=_FAR_FROM_FACES)
    merits = (probabilities > 0.5) + is_middle * 2, from_faces, (probabilities * 255).astype(np.int64)
    merit = np.ravel_multi_index(merits, (4, _FAR_FROM_FACES + 1, 256))
    return np.asarray(merit << _PLACE_BITS | np.ravel_multi_index(tuple(voxels.T), shape))


def sheets_of(rows: Indices, shape: Shape, offset: Sequence[int] = (0, 0, 0)) -> list[Sheet]:
    """From a row for each whole sheet, in the order of their ids, in a volume that starts at `offset`."""
    seeds = np.column_stack(np.unravel_index(rows[:, _SEED] % 2**_PLACE_BITS, shape))
    sheets = []
    for number, (row, seed) in enumerate(zip(rows, seeds, strict=True), 1):
        start, stop, seed = (tuple((place + offset).tolist()) for place in (row[_START], row[_STOP], seed))
        voxels, area = int(row[_VOXELS]), int(row[_AREA]) / _FIXED_POINT
        probability, interpolated = int(row[_PROBABILITY]) / _FIXED_POINT / voxels, int(row[_INTERPOLATED]) / voxels
        sheets.append(Sheet(number, voxels, area, start, stop, probability, interpolated, seed))
    return sheets


def write_sheets_table(path: Path, sheets: Sequence[Sheet], micrometres: Sequence[float] | None) -> None:
    """The area in square centimetres is left empty unless the voxels are cubes of a known size."""
    face = (micrometres[0] / 1e4) ** 2 if micrometres and np.allclose(micrometres, micrometres[0]) else None
    box = [f"{axis}_{end}" for axis in "zyx" for end in ("start", "stop")]
    header = [
        "id",
        "voxels",
        "area",
        "area_cm2",
        *box,
        "mean_probability",
        "interpolated",
        "seed_x",
        "seed_y",
        "seed_z",
    ]
    rows = []
    for sheet in sheets:
        areas = round(sheet.area), f"{sheet.area * face:.4g}" if face else None
        bounds = [end for ends in zip(sheet.start, sheet.stop, strict=True) for end in ends]
        shares = f"{sheet.mean_probability:.3f}", f"{sheet.interpolated:.3f}"
        rows.append([sheet.id, sheet.voxels, *areas, *bounds, *shares, *reversed(sheet.seed)])
    write_table(path, header, rows)

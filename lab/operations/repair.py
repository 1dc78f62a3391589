"""Topology repair: separate, whole, smooth sheets with no tunnel and no cavity."""

from typing import Annotated, Literal

import numpy as np

from ..kernels.bits import BitMask, Probabilities
from ..kernels.components import label
from ..kernels.morphology import ball, dilate
from ..registry.operation import operation
from ..registry.parameters import Range
from ..sheets.drawing import SMALLEST_SIDE, THINNEST, draw
from ..sheets.faults import find_faults
from ..sheets.tracing import Tracing, trace
from ..sheets.tunnels import add_apart, marked, mend, views

_SCRAP = 100  # voxels of a sheet that were cut off where it was pushed out of the mask

MinArea = Annotated[int, Range(0, 10**6, search=(1000, 6000), step=1000)]


def _traced(
    probabilities: Probabilities, level: float, stiffness: float, longest_gap: int, min_area: int
) -> Tracing | BitMask:
    if min(probabilities.shape) < SMALLEST_SIDE:
        return BitMask.above(probabilities, 0.5)
    return trace(probabilities, level=level, longest_gap=longest_gap, min_area=min_area, stiffness=stiffness)


def _drawn(traced: Tracing | BitMask, thickness: float, clearance: float) -> BitMask:
    return draw(traced, thickness, clearance) if isinstance(traced, Tracing) else traced


@operation(reach="window", separates=True, stages=(_traced, _drawn))
def refit_sheets(
    probabilities: Probabilities,
    level: Annotated[float, Range(0, 1, search=(0.1, 0.5), step=0.05)] = 0.2,
    thickness: Annotated[float, Range(THINNEST, 16, search=(2.4, 7), step=0.2)] = 3.0,
    clearance: Annotated[float, Range(0, 16, search=(2, 7), step=1)] = 5.0,
    stiffness: Annotated[float, Range(0.01, 100, search=(0.1, 2), step=0.1)] = 0.5,
    longest_gap: Annotated[int, Range(0, 400, search=(40, 280), step=60)] = 280,
    min_area: MinArea = 3000,
) -> BitMask:
    """Trace each sheet, carry it through bundles and gaps along the layering, and redraw it apart from the others.

    Ridges count from `level` of the height of a clear one. A sheet is drawn `thickness` voxels thick, and thins where
    it is interpolated or another comes closer than `clearance`. Pieces that continue each other across `longest_gap`
    voxels are one sheet. A piece that ends inside the volume, and is not most of its layer, needs `min_area` square
    voxels; less if the whole prediction is in small pieces. Both of those grow with the scan's resolution.
    A volume with a side under 12 voxels is only cut at 0.5.
    """
    return _drawn(_traced(probabilities, level, stiffness, longest_gap, min_area), thickness, clearance)


@operation(reach="window", separates=True)
def separate_sheets(mask: BitMask, probabilities: Probabilities, min_area: MinArea = 2000) -> BitMask:
    """Remove what joins two sheets of at least `min_area` square voxels, so that each is a 26-connected component."""
    if min(mask.shape) < SMALLEST_SIDE:
        return mask
    tracing = trace(probabilities * mask.unpack(), level=0, longest_gap=20, min_area=min_area, stiffness=0.5)
    claimed = mask & draw(tracing, thickness=tracing.scale.thickness + 2.5, clearance=1)
    pieces = label(claimed, 26)
    claimed = pieces.select(pieces.sizes >= _SCRAP)
    return add_apart(claimed, mask - claimed)


@operation(reach="window", safeguard=True)
def repair_tunnels(
    mask: BitMask,
    probabilities: Probabilities,
    plug_radius: Annotated[int, Range(0, 16, search=(0, 8), step=2)] = 6,
    tiles: bool = True,
    rim: Annotated[int, Range(0, 16)] = 3,
) -> BitMask:
    """Leave no tunnel and no cavity: plug holes up to `plug_radius`, and cut every other loop where it is weakest.

    With `tiles` that also holds in each of the scorer's eight tiles; and it still holds when `rim` voxels are erased
    from the volume's faces, as a label's ignored rim does. No two 26-connected components are joined.
    """
    return mend(mask, probabilities, plug_radius, views(mask.shape, tiles, rim))


@operation(reach="window")
def mark_faults(
    mask: BitMask,
    probabilities: Probabilities,
    cause: Literal["any", "hole", "contact"] = "any",
    radius: Annotated[int, Range(0, 16)] = 4,
) -> BitMask:
    """Replace the mask by a ball at each of its tunnels, cavities and bridges, to lay over it in a viewer."""
    faults = find_faults(mask, separate_sheets(mask, probabilities))
    positions = np.array([fault.position for fault in faults if cause in ("any", fault.cause)], np.int64)
    return dilate(marked(positions.reshape(-1, 3), mask.shape), ball(radius))

"""Topology repair: separate, whole, smooth sheets with no tunnel and no cavity."""

from typing import Annotated, Literal

import numpy as np

from ..kernels.bits import BitMask, Probabilities
from ..kernels.morphology import ball, dilate
from ..registry.operation import operation
from ..registry.parameters import Range
from ..sheets.drawing import THINNEST, draw
from ..sheets.faults import find_faults
from ..sheets.tracing import FIRM, thick_parts, trace
from ..sheets.tunnels import add_apart, marked, mend, views


@operation(reach="window")
def refit_sheets(
    probabilities: Probabilities,
    level: Annotated[float, Range(0, 1, search=(0.2, 0.45), step=0.05)] = 0.3,
    thickness: Annotated[float, Range(THINNEST, 8, search=(2.6, 3.6), step=0.2)] = 3.0,
    clearance: Annotated[float, Range(0, 8, search=(2, 7), step=1)] = 6.0,
    stiffness: Annotated[float, Range(0.01, 100, search=(0.1, 2), step=0.1)] = 0.5,
    longest_gap: Annotated[int, Range(0, 30, search=(0, 24), step=6)] = 12,
    min_area: Annotated[int, Range(0, 10**6, search=(500, 5000), step=500)] = 2000,
) -> BitMask:
    """Trace each sheet along the ridges above `level`, and redraw it apart from the others as one smooth surface.

    A sheet is `thickness` voxels thick, and thins, down to 2, where it spans a hole or another comes closer than
    `clearance`. Pieces that continue each other across `longest_gap` voxels are one sheet. One of less than
    `min_area` square voxels is dropped, unless the volume is small or its corner cuts the sheet short.
    Parts of p > 0.5 that average more than about 7 voxels through are kept as they are.
    """
    firm = BitMask.above(probabilities, FIRM)
    thick = thick_parts(firm)
    sheets = trace(probabilities, thick, level=level, longest_gap=longest_gap, min_area=min_area, stiffness=stiffness)
    return draw(sheets, thickness, clearance, firm, thick)


@operation(reach="window")
def separate_sheets(
    mask: BitMask,
    probabilities: Probabilities,
    min_area: Annotated[int, Range(0, 10**6, search=(500, 5000), step=500)] = 2000,
) -> BitMask:
    """Remove what joins two sheets of at least `min_area` square voxels, so that each is a 26-connected component."""
    thick = thick_parts(mask)
    sheets = trace(probabilities, ~mask | thick, level=0, longest_gap=12, min_area=min_area, stiffness=0.5)
    claimed = mask & draw(sheets, thickness=6, clearance=1, firm=mask, taken=thick)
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

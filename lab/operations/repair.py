"""Topology repair: separate, whole, smooth sheets with no tunnel and no cavity."""

from typing import Annotated

from ..kernels.bits import BitMask, Probabilities
from ..kernels.components import label
from ..kernels.morphology import ball, erode
from . import mending, sheet_drawing, sheet_tracing
from .parameters import Range
from .registry import operation


@operation(reach="window")
def repair_tunnels(
    mask: BitMask,
    probabilities: Probabilities,
    plug_radius: Annotated[int, Range(0, 16, search=(0, 8))] = 6,
    tiles: bool = True,
    rim: Annotated[int, Range(0, 16)] = 3,
) -> BitMask:
    """Leave no tunnel and no cavity: plug holes up to `plug_radius`, and cut every other loop where it is weakest."""
    return mending.mend(mask, probabilities, plug_radius, mending.views(mask.shape, tiles, rim))


@operation(reach="window")
def refit_sheets(
    probabilities: Probabilities,
    level: Annotated[float, Range(0, 1, search=(0.2, 0.45), step=0.05)] = 0.3,
    thickness: Annotated[float, Range(2, 8, search=(2.6, 3.6), step=0.2)] = 3.0,
    clearance: Annotated[float, Range(0, 8)] = 6,
    stiffness: Annotated[float, Range(0.01, 100, search=(0.1, 3), log=True)] = 0.5,
    longest_gap: Annotated[int, Range(0, 30, search=(0, 15), step=3)] = 9,
    min_area: Annotated[int, Range(0, 10**6, search=(500, 5000), step=500)] = 2000,
) -> BitMask:
    """Trace each sheet along the ridge of the probabilities, and redraw it alone as one smooth, whole surface."""
    firm = BitMask.above(probabilities, sheet_tracing.FIRM)
    thick = _thick_parts(firm)
    sheets = sheet_tracing.trace(probabilities, thick, level, longest_gap, min_area, stiffness)
    return sheet_drawing.draw(sheets, thickness, clearance, firm, thick)


def _thick_parts(mask: BitMask) -> BitMask:
    """The 26-connected components that average more than about 7 voxels through: no ridge stands for those."""
    parts = label(mask, 26)
    return parts.select(5 * parts.overlap(erode(mask, ball(3))) > parts.sizes)

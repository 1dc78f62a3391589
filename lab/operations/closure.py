"""Thickness and closure: sealing the gaps in a sheet."""

from typing import Annotated, Literal

from ..kernels.bits import BitMask
from ..kernels.components import faces_touched
from ..kernels.morphology import box, disk
from .parameters import Range
from .parts import Selection
from .registry import operation
from .shaping import closed


@operation(reach=lambda z_radius, plane_radius: 2 * max(z_radius, plane_radius))
def anisotropic_closing(
    mask: BitMask,
    z_radius: Annotated[int, Range(0, 16, search=(0, 4))] = 3,
    plane_radius: Annotated[int, Range(0, 16, search=(0, 3))] = 2,
) -> BitMask:
    """Close with a cylinder along z. Sheets that are nearer than its width fuse."""
    return closed(mask, disk(plane_radius), box(z_radius, 0, 0))


@operation(reach=0)
def fill_cavities(mask: BitMask, connectivity: Literal[6, 26] = 26) -> Selection:
    """Fill every void that reaches no face. With `connectivity` 6, so are those that leak only diagonally."""
    return Selection(
        ~mask, lambda parts: ~faces_touched(parts.boxes, parts.shape).any(axis=(1, 2)), connectivity, onto=mask
    )

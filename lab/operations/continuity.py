"""Continuity: keeping a sheet unbroken from slice to slice and across its holes."""

from typing import Annotated, Literal

import numpy as np

from ..kernels.bits import BitMask, Probabilities
from ..kernels.components import label
from ..kernels.confidence import mean_probabilities, recut
from ..kernels.morphology import vote_along_z
from ..morphology.shaping import grow_each_sheet, patched, slice_holes
from ..registry.operation import operation
from ..registry.parameters import Range, SheetSize


@operation(reach=lambda radius: radius)
def slice_continuity(
    mask: BitMask, radius: Annotated[int, Range(0, 16, search=(1, 4))] = 2, only_add: bool = False
) -> BitMask:
    """Let each slice and the `radius` slices on either side of it along z vote on each voxel.

    A sheet that lies nearly flat in a slice is outvoted, unless `only_add` is set.
    """
    voted = vote_along_z(mask, radius)
    return voted | mask if only_add else voted


@operation(reach=lambda max_width: max_width)
def directional_hole_filling(
    mask: BitMask,
    axes: Literal["z", "y", "x", "zy", "zx", "yx", "zyx"] = "zyx",
    max_width: Annotated[int, Range(1, 1024, search=(2, 12), step=2)] = 6,
) -> BitMask:
    """Fill the 2D holes, up to `max_width` across, of the slices normal to each of `axes`."""
    filled = mask
    for axis in axes:
        filled |= slice_holes(mask, "zyx".index(axis), max_width)
    return filled


@operation(reach="window")
def component_refinement(
    mask: BitMask,
    probabilities: Probabilities,
    relative_level: Annotated[float, Range(0, 1, search=(0.4, 0.9), step=0.05)] = 0.7,
    min_confidence: Annotated[float, Range(0, 1, search=(0.5, 0.8), step=0.05)] = 0.6,
) -> BitMask:
    """Cut each component again at `relative_level` times its mean probability, or drop it if that mean is low.

    Low is below `min_confidence`. No voxel is added, so start from a generous cut.
    """
    components = label(mask, 26)
    means = mean_probabilities(components, probabilities)
    return recut(components, probabilities, np.where(means >= min_confidence, relative_level * means, np.inf))


@operation(reach="window")
def height_map_patching(mask: BitMask, min_size: SheetSize = 500) -> BitMask:
    """Project each sheet, and draw in its enclosed gaps at the height and thickness around them.

    A sheet is left as it was if that would add tunnels or cavities, and no patch touches another component.
    """
    return grow_each_sheet(mask, min_size, patched)

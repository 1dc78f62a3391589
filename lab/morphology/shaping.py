"""Closing, opening and thinning, with the rules at a volume's faces that leave a sheet as it is there."""

import numpy as np

from ..kernels.bits import BitMask
from ..kernels.morphology import Footprint, ball, box, dilate, erode
from ..kernels.rays import shifted

AXES = np.eye(3, dtype=np.int64)
NEIGHBOURS = box(1, 1, 1)


def extent(*footprints: Footprint) -> list[int]:
    """How far the footprints, applied in turn, reach along z, y and x."""
    return [int(reach) for reach in sum((np.abs(rows).max(axis=0) for rows in footprints), np.zeros(3))]


def closed(mask: BitMask, *footprints: Footprint) -> BitMask:
    """The closing in endless background: nothing is lost at a face, and nothing is stuck to one."""
    margin = extent(*footprints)
    return erode(dilate(mask.pad(margin), *footprints), *footprints).window(margin, mask.shape)


def opened(mask: BitMask, *footprints: Footprint) -> BitMask:
    """The opening in endless foreground: what a face cuts thin may be thick beyond it, so it stays."""
    return ~closed(~mask, *footprints)


def thicker_than(mask: BitMask, thickness: int) -> BitMask:
    """What balls of width `thickness` + 1 cover, where all of a ball that is inside the volume is in the mask.

    It reaches `thickness` voxels.
    """
    rounded = ball(thickness // 2)
    # A ball of even width is centred on a corner, so it is the odd one swept over a 2x2x2 block.
    sweep = AXES if thickness % 2 else ()
    blocked = dilate(~mask, rounded)
    for step in sweep:
        blocked |= shifted(blocked, step)
    centres = ~blocked
    for step in sweep:
        centres |= shifted(centres, -step)
    return dilate(centres, rounded)


def peeled(mask: BitMask, outward: np.ndarray[tuple[int], np.dtype[np.int64]], thickness: int) -> BitMask:
    """Without the layer that faces `outward`, where the mask is thicker than `thickness`. It reaches that far.

    A voxel goes only if all the mask around it in that layer rests on mask below. The layer then collapses onto the
    one below, so no component, tunnel or cavity appears or vanishes.
    """
    overhangs = dilate(mask - shifted(mask, -outward), box(*(1 - np.abs(outward))))
    exposed = mask & shifted(~mask, outward) & shifted(mask, -thickness * outward)
    return mask - ((exposed & thicker_than(mask, thickness)) - overhangs)

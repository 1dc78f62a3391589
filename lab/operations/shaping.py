"""Closing and opening, with the rules at a volume's faces that leave a sheet as it is there."""

import numpy as np

from ..kernels.bits import BitMask
from ..kernels.morphology import Footprint, dilate, erode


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

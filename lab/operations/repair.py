"""Topology repair: separate, whole, smooth sheets with no tunnel and no cavity."""

from typing import Annotated

from ..kernels.bits import BitMask, Probabilities
from . import mending
from .parameters import Range
from .registry import operation


@operation(reach="window")
def repair_tunnels(
    mask: BitMask,
    probabilities: Probabilities,
    plug_radius: Annotated[int, Range(0, 16, search=(0, 6))] = 4,
    tiles: bool = True,
    rim: Annotated[int, Range(0, 16)] = 3,
) -> BitMask:
    """Leave no tunnel and no cavity: plug holes up to `plug_radius`, and cut every other loop where it is weakest."""
    return mending.mend(mask, probabilities, plug_radius, mending.views(mask.shape, tiles, rim))

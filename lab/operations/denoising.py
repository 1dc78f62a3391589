"""Denoising: smoothing the probabilities or the mask, and dropping specks."""

from typing import Annotated, Literal

from ..kernels.bits import BitMask, Mask
from ..kernels.components import faces_touched
from ..kernels.voting import vote_in_cube
from .parameters import Range
from .parts import Parts, Selection
from .registry import operation


@operation(reach=lambda rounds: rounds)
def median_vote(mask: BitMask, rounds: Annotated[int, Range(0, 64, search=(1, 12))] = 8) -> BitMask:
    """Turn a voxel on where 14 of the 27 around it are on, and off elsewhere, `rounds` times."""
    return vote_in_cube(mask, rounds)


@operation(reach=0)
def remove_small_objects(
    mask: BitMask,
    min_size: Annotated[int, Range(0, 10**9, search=(100, 20_000), step=100)] = 1000,
    connectivity: Literal[6, 18, 26] = 26,
    spare_corners: bool = False,
) -> Selection:
    """Drop the components of fewer than `min_size` voxels. `spare_corners` keeps those that touch two adjoining faces."""

    def keep(parts: Parts) -> Mask:
        large = parts.sizes >= min_size
        if spare_corners:
            large |= faces_touched(parts.boxes, parts.shape).any(axis=1).sum(axis=1) >= 2
        return large

    return Selection(mask, keep, connectivity)

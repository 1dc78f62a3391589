"""Denoising: smoothing the probabilities or the mask, and dropping specks."""

from typing import Annotated, Literal

import numpy as np

from ..kernels.bits import BitMask, Mask, Probabilities
from ..kernels.components import faces_touched
from ..kernels.filters import gaussian, gaussian_radius
from ..kernels.histograms import equalised
from ..kernels.morphology import ball, vote_in_cube
from ..morphology.shaping import closed, opened
from ..registry.operation import Parts, Selection, operation
from ..registry.parameters import Range

_Sigma = Annotated[float, Range(0, 16, search=(0.5, 2), step=0.25)]


@operation(reach=lambda z_sigma, y_sigma, x_sigma: gaussian_radius(max(z_sigma, y_sigma, x_sigma)))
def gaussian_smoothing(
    probabilities: Probabilities, z_sigma: _Sigma = 1.0, y_sigma: _Sigma = 1.0, x_sigma: _Sigma = 1.0
) -> Probabilities:
    """Blur with a Gaussian that has its own sigma, in voxels, along each axis."""
    blurred = gaussian(probabilities, (z_sigma, y_sigma, x_sigma))
    return blurred.clip(0, 1, out=blurred)


@operation(reach="window")
def adaptive_equalisation(
    probabilities: Probabilities,
    clip: Annotated[float, Range(0.001, 0.5, search=(0.01, 0.05), step=0.01)] = 0.03,
    tile: Annotated[int, Range(8, 1024, search=(32, 80), step=16)] = 48,
) -> Probabilities:
    """Equalise the histogram in tiles about `tile` wide (CLAHE), with no level above the share `clip` of a tile."""
    return equalised(probabilities, tile, clip)


@operation(reach=lambda opening, closing: 2 * (opening + closing))
def morphological_cleanup(
    mask: BitMask,
    opening: Annotated[int, Range(0, 16, search=(0, 1))] = 1,
    closing: Annotated[int, Range(0, 16, search=(0, 2))] = 1,
) -> BitMask:
    """Open, then close, with balls of these radii. Opening removes whatever is under 2 `opening` + 1 voxels thick."""
    return closed(opened(mask, ball(opening)), ball(closing))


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
    """Drop the components under `min_size` voxels. `spare_corners` keeps those that touch two adjoining faces."""

    def keep(parts: Parts) -> Mask:
        large = parts.sizes >= min_size
        if spare_corners:
            large |= faces_touched(parts.boxes, parts.shape).any(axis=1).sum(axis=1) >= 2
        return large

    return Selection(mask, keep, connectivity)


@operation(reach=0)
def fill_small_holes(
    mask: BitMask,
    max_size: Annotated[int, Range(0, 10**9, search=(8, 512), step=8)] = 64,
    connectivity: Literal[6, 26] = 26,
) -> Selection:
    """Fill the voids of at most `max_size` voxels that reach no face."""
    return Selection(~mask, lambda parts: enclosed(parts) & (parts.sizes <= max_size), connectivity, onto=mask)


def enclosed(parts: Parts) -> Mask:
    return np.asarray(~faces_touched(parts.boxes, parts.shape).any(axis=(1, 2)))

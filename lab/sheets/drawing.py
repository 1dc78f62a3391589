"""From traced sheets back to voxels, with a gap between any two."""

import numpy as np

from ..kernels.bits import BitMask
from ..kernels.components import label
from ..kernels.discs import draw_discs
from ..kernels.filters import Floats
from ..kernels.surfels import averaged
from ..kernels.words import Indices
from .ridges import CLEAR
from .tracing import Tracing

THINNEST = 2.0
"""A slab this thick is watertight at any slant."""
SMALLEST_SIDE = 12
"""A thinner volume has no room to trace in."""

_PAST_THE_RIM = 1.7  # voxels
_RADIUS = 1.1  # strides, so that discs cover the place of a missing surfel
_FEWEST_SEEN = 6  # surfels in a piece of the mask; one with fewer was cut off by another sheet


def draw(tracing: Tracing, thickness: float, clearance: float) -> BitMask:
    """Draw the sheets, the best seen first, each touching none that is there before it, even at a corner.

    A sheet thins where it is unsure, and where another would come closer than `clearance`.
    """
    surfels = tracing.surfels
    thicknesses = _thicknesses(tracing, thickness, clearance)
    radius = _RADIUS * tracing.scale.stride
    # On a rim, a disc would reach further than the sheet does.
    centres = surfels.positions - np.float32(radius - _PAST_THE_RIM) * tracing.ends
    ranks = np.argsort(np.argsort(-surfels.totals(surfels.strengths), kind="stable")).astype(np.int16)
    order = np.argsort(ranks[surfels.sheets], kind="stable")

    def drawn(chosen: Indices) -> BitMask:
        vectors = centres.take(chosen, axis=0), surfels.normals.take(chosen, axis=0)
        return draw_discs(*vectors, thicknesses[chosen], surfels.sheets[chosen], radius, tracing.shape)

    # Round the axis, the sheets of one half must touch those of the other.
    is_second = surfels.sheets[order] >= tracing.second_half
    mask = drawn(order) if is_second.all() else drawn(order[is_second]) | drawn(order[~is_second])
    pieces = label(mask, 6)
    seen = np.rint(surfels.positions[~tracing.interpolated]).astype(np.int64)
    holders = pieces.at(np.clip(seen, 0, np.subtract(tracing.shape, 1)))
    return pieces.select(np.bincount(holders[holders >= 0], minlength=pieces.count) >= _FEWEST_SEEN)


def _thicknesses(tracing: Tracing, thickness: float, clearance: float) -> Floats:
    surfels = tracing.surfels
    wanted = THINNEST + (thickness - THINNEST) * np.minimum(surfels.strengths / CLEAR, 1)
    allowed = np.clip(tracing.room - clearance, 1, wanted).astype(np.float32)
    allowed = averaged(averaged(allowed, tracing.neighbours), tracing.neighbours)
    # The thinnest plane whose voxels join by faces is as thick as the sum of its normal's components.
    watertight = sum(abs(surfels.normals).T) + np.float32(0.15)
    return np.asarray(np.maximum(allowed, watertight))

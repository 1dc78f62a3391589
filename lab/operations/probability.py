"""From probabilities to a first mask, and sharpening the probabilities before that."""

from typing import Annotated

from ..kernels.bits import BitMask, Probabilities
from .parameters import Range
from .parts import Selection
from .registry import operation


@operation(reach=0)
def threshold(
    probabilities: Probabilities, level: Annotated[float, Range(0, 1, search=(0.2, 0.8), step=0.01)] = 0.5
) -> BitMask:
    """Keep the voxels whose probability is above `level`."""
    return BitMask.above(probabilities, level)


@operation(reach=0, check=lambda low, high: f"low ({low}) must not be above high ({high})" if low > high else None)
def hysteresis(
    probabilities: Probabilities,
    low: Annotated[float, Range(0, 1, search=(0.2, 0.7), step=0.01)] = 0.3,
    high: Annotated[float, Range(0, 1, search=(0.7, 0.95), step=0.01)] = 0.85,
) -> Selection:
    """Keep the 26-connected parts above `low` that hold a voxel above `high`."""
    seeds = BitMask.above(probabilities, high)
    return Selection(BitMask.above(probabilities, low), lambda parts: parts.marked > 0, marked=seeds)

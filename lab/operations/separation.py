"""Merging and separation: parting sheets that touch, and joining pieces of one."""

from typing import Annotated

import numpy as np

from ..kernels.bits import BitMask, Probabilities
from ..kernels.components import label
from ..kernels.confidence import valleys
from ..kernels.morphology import ball, dilate, erode
from ..morphology.junctions import bridges, weaker_branches
from ..morphology.shaping import thicker_than
from ..registry.operation import operation
from ..registry.parameters import Range, SheetSize

_VALLEY_WIDTH = 2  # from its floor to the crest of a sheet 3 voxels thick


@operation(reach=lambda max_thickness: max_thickness + _VALLEY_WIDTH)
def merge_prevention(
    mask: BitMask,
    probabilities: Probabilities,
    max_thickness: Annotated[int, Range(1, 32, search=(3, 7))] = 5,
    depth: Annotated[float, Range(0, 1, search=(0.02, 0.3), step=0.02)] = 0.1,
) -> BitMask:
    """Where the mask is thicker than `max_thickness`, cut along the valleys in probability that are `depth` deep."""
    suspect = dilate(thicker_than(mask, max_thickness), ball(_VALLEY_WIDTH)) & mask
    return mask - valleys(suspect, probabilities, _VALLEY_WIDTH, depth)


@operation(reach="window")
def anti_bifurcation(
    mask: BitMask,
    probabilities: Probabilities,
    max_gap: Annotated[int, Range(1, 16, search=(2, 6))] = 3,
    max_branch: Annotated[int, Range(0, 10**9, search=(1000, 10_000), step=1000)] = 5000,
) -> BitMask:
    """At a Y-junction, remove the branch with less probability until it is `max_gap` from the other.

    The rest of it goes too if it is at most `max_branch` voxels; a larger one is a sheet of its own, and stays.
    """
    pruned = mask
    for axis in (2, 1, 0):
        pruned -= weaker_branches(pruned, probabilities, axis, max_gap)
    before, pieces = label(mask, 26), label(pruned, 26)
    parents = before.at(pieces.first_voxels)
    largest = np.zeros(before.count, np.int64)
    np.maximum.at(largest, parents, pieces.sizes)
    return pieces.select((pieces.sizes > max_branch) | (pieces.sizes == largest[parents]))


@operation(reach="window")
def graph_merging(
    mask: BitMask,
    max_gap: Annotated[int, Range(1, 32, search=(2, 10))] = 6,
    max_angle: Annotated[float, Range(0, 90, search=(15, 45), step=5)] = 30.0,
    min_size: SheetSize = 100,
) -> BitMask:
    """Bridge gaps of up to `max_gap` between pieces that continue each other within `max_angle` degrees.

    Pieces that lie side by side are left apart, as are those under `min_size` voxels.
    """
    components = label(mask, 26)
    pieces = label(components.select(components.sizes >= min_size), 26)
    return mask | bridges(pieces, max_gap, max_angle) if pieces.count > 1 else mask


@operation(reach=lambda radius, thicken: radius + max(radius - thicken, 0))
def aggressive_connection(
    mask: BitMask,
    radius: Annotated[int, Range(0, 16, search=(2, 5))] = 4,
    thicken: Annotated[int, Range(0, 16, search=(0, 1))] = 1,
) -> BitMask:
    """Dilate with a wide ball, then erode with one `thicken` smaller, so that even thin joins survive.

    It fuses whatever is near, so it is for badly broken predictions of well separated sheets.
    """
    margin = (radius,) * 3
    return erode(dilate(mask.pad(margin), ball(radius)), ball(max(radius - thicken, 0))).window(margin, mask.shape)

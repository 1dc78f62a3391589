"""From traced sheets back to voxels, with a gap between any two."""

import numpy as np
import scipy

from ..kernels.bits import BitMask
from ..kernels.components import label
from ..kernels.morphology import ball, box, dilate
from ..kernels.ridges import Floats
from .patches import Patch
from .tracing import Sheet
from .tunnels import marked

THINNEST = 2.0
"""A slab this thick is watertight at any slant."""

_SIGHT = 16.0  # how far a sheet looks for its neighbours
_SPACING, _UNSURE_SPACING = 4.5, 7.5  # the least distance between two sheets' middles
_PUSH = 0.3  # the weight of a push: a fifth of a clear ridge's
_ROUNDS = 3
_CREASE_RADIUS = 4
_SCRAP = 0.1  # of a sheet's largest piece


def _spread(sheets: list[Sheet]) -> dict[Patch, Floats]:
    """Push apart the sheets that cross or crowd each other. Returns how far each node is from another sheet."""
    patches = [patch for sheet in sheets for patch in sheet.patches]
    if not patches:
        return {}
    sheet_of = np.repeat(np.arange(len(sheets)), [len(sheet.patches) for sheet in sheets])
    patch_of = np.repeat(np.arange(len(patches)), [patch.inside.sum() for patch in patches])
    sureness = np.concatenate([patch.sureness[patch.inside] for patch in patches])
    room, crowded = {}, list(range(len(patches)))
    for _ in range(_ROUNDS):
        positions = np.concatenate([patch.positions(patch.inside) for patch in patches])
        moving, crowded = crowded, []
        for number in moving:
            patch = patches[number]
            near, nodes, distances = patch.facing(positions, _SIGHT)
            foreign = sheet_of[patch_of[near]] != sheet_of[number]
            near, nodes, distances = near[foreign], nodes[foreign], distances[foreign]
            room[patch] = np.full(patch.heights.shape, _SIGHT)
            np.minimum.at(room[patch].reshape(-1), nodes, abs(distances))
            # Which side a neighbour belongs on is decided where both are sure; the less sure one then gives way.
            ours, theirs = patch.sureness.flat[nodes], sureness[near]
            sides = np.sign(np.bincount(patch_of[near], np.sign(distances) * ours * theirs))[patch_of[near]]
            lacking = np.interp(np.minimum(ours, theirs), (0, 1), (_UNSURE_SPACING, _SPACING)) - sides * distances
            # Two sheets that were traced across each other stay where they were seen.
            pushed = (lacking > 0) & ((sides * distances > -THINNEST) | (ours < 0.5))
            if pushed.any():
                patch.push(nodes[pushed], (-sides * lacking * theirs / (ours + theirs))[pushed], _PUSH)
                crowded.append(number)
    return room


def draw(sheets: list[Sheet], thickness: float, clearance: float, firm: BitMask, taken: BitMask) -> BitMask:
    """Add each sheet to `taken`, touching nothing that is there before it. Its creases are copied from `firm`.

    A sheet thins where it is unsure, and where another would come closer than `clearance`.
    """
    room = _spread(sheets)
    for sheet in sheets:
        slab = BitMask.empty(taken.shape)
        for patch in sheet.patches:
            crowded = scipy.ndimage.minimum_filter(room[patch] - clearance, 3)
            allowed = np.clip(crowded, THINNEST, THINNEST + (thickness - THINNEST) * patch.sureness)
            patch.draw(scipy.ndimage.uniform_filter(allowed, 3), slab)
        if len(sheet.creases):
            creases = dilate(marked(np.rint(sheet.creases).astype(int), taken.shape), ball(_CREASE_RADIUS))
            slab = (slab - creases) | (firm & creases)
        pieces = label(slab - dilate(taken, box(1, 1, 1)), 6)
        taken |= pieces.select(pieces.sizes >= _SCRAP * pieces.sizes.max(initial=0))
    return taken

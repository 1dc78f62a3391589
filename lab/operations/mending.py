"""Removing every tunnel and cavity of a mask: by a plug where one fits, and otherwise by a cut."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from ..kernels.bits import BitMask, Box, Probabilities, Shape
from ..kernels.components import Components, label
from ..kernels.flooding import grow, shrink
from ..kernels.morphology import ball, box, dilate, erode
from ..kernels.topology import Topology, tiles
from ..kernels.tunnels import tunnel_positions
from ..kernels.words import Indices

_DEEPEST = 7  # erosions, past which all voxels count as equally deep


def views(shape: Shape, tiled: bool, rim: int) -> list[Box]:
    """The whole volume and, if `tiled`, the scorer's tiles; each also without the volume's rim."""
    whole: Box = slice(0, shape[0]), slice(0, shape[1]), slice(0, shape[2])
    boxes = [*tiles(shape), whole] if tiled else [whole]
    if rim:
        for view in boxes[:8]:
            z, y, x = (slice(max(s.start, rim), min(s.stop, n - rim)) for s, n in zip(view, shape, strict=True))
            if all(s.start < s.stop for s in (z, y, x)):
                boxes.insert(0, (z, y, x))
    return boxes


def mend(mask: BitMask, probabilities: Probabilities, radius: int, boxes: list[Box]) -> BitMask:
    """Leave no tunnel and no cavity in any of the boxes, without joining two 26-connected components."""
    unsound = False
    for view in boxes:
        # The smallest plug that will do keeps closest to the sheet.
        for size in sorted({min(radius, 1), radius // 2, radius}):
            if not (parts := _faulty(mask.crop(view))).any():
                break
            unsound = True
            if size:
                mask = add_apart(mask, _placed(_plugged(parts, probabilities[view], size), view, mask.shape) - mask)
    # A cut in one box may open a tunnel in another. From here on voxels only go, so the loop ends.
    while unsound:
        unsound = False
        for view in boxes:
            if (cut := _cuts(mask.crop(view), probabilities[view])).any():
                mask -= _placed(cut, view, mask.shape)
                unsound = True
    return mask


def _faulty(mask: BitMask) -> BitMask:
    """The 6-connected components that have a tunnel or a cavity."""
    topology = Topology(mask)
    if topology.betti[1:] == (0, 0):
        return BitMask.empty(mask.shape)
    parts = topology.components
    chosen = _euler_characteristics(parts) != 1
    # A cavity can cancel a tunnel in that count. The voxel above a cavity's first belongs to its wall.
    chosen[parts.at(cavity_positions(topology) - np.array([1, 0, 0]))] = True
    return parts.select(chosen)


def cavity_positions(topology: Topology) -> Indices:
    """(n, 3): each cavity's first voxel."""
    return topology.background.first_voxels[topology.is_cavity]


def _euler_characteristics(parts: Components) -> Indices:
    totals = parts.sizes.copy()
    for dimension in (1, 2, 3):
        for axes in combinations(((1, 0, 0), (0, 1, 0), (0, 0, 1)), dimension):
            cells = parts.mask
            for step in axes:
                cells &= cells.window(step, cells.shape)
            totals += (-1) ** dimension * parts.overlap(cells)
    return totals


def _cuts(mask: BitMask, probabilities: Probabilities) -> BitMask:
    """The voxels left over when each faulty component regrows from its strongest and deepest parts outwards."""
    unsound = _faulty(mask)
    if not unsound.any():
        return unsound
    voxels = unsound.points()
    depth, core = np.zeros(mask.shape, np.uint8), unsound
    for _ in range(_DEEPEST):
        core = erode(core, ball(1))
        depth[tuple(core.points().T)] += 1
    levels = _scaled(probabilities, voxels, 255 - 18 * _DEEPEST) + 18 * depth[tuple(voxels.T)]
    return unsound - grow(label(unsound, 6).first_voxels, voxels, levels, mask.shape)


def _plugged(mask: BitMask, probabilities: Probabilities, radius: int) -> BitMask:
    """The mask, swollen around its faults until they shut, then shrunk back to all but the membranes across them."""
    faults = np.concatenate([tunnel_positions(mask), cavity_positions(Topology(mask))])
    nearby = dilate(marked(faults, mask.shape), box(2 * radius + 2, 0, 2 * radius + 2), box(0, 2 * radius + 2, 0))
    swollen, shells = mask, []
    for step in range(radius):
        grown = dilate(swollen, box(1, 1, 1) if step % 2 else ball(1))
        shells.append(((grown - swollen) & nearby).points())
        swollen = grown
    voxels = np.concatenate(shells)
    distance = np.repeat(np.arange(1, radius + 1), [len(shell) for shell in shells])
    levels = (192 * distance // radius + 63 - _scaled(probabilities, voxels, 63)).astype(np.uint8)
    return shrink(mask, voxels, levels)


def _scaled(probabilities: Probabilities, voxels: Indices, top: int) -> NDArray[np.uint8]:
    return np.asarray(top * np.clip(probabilities[tuple(voxels.T)], 0, 1), np.uint8)


def _placed(part: BitMask, view: Box, shape: Shape) -> BitMask:
    return part.window([-axis.start for axis in view], shape)


def add_apart(mask: BitMask, extra: BitMask) -> BitMask:
    """Add the pieces of `extra` that do not touch two 26-connected components of the mask."""
    if not extra.any():
        return mask
    sheets, pieces = label(mask, 26), label(extra, 26)
    voxels = extra.points()
    piece, touched = pieces.at(voxels), np.tile([[sheets.count], [-1]], pieces.count)
    for step in np.ndindex(3, 3, 3):
        sheet = sheets.at(np.clip(voxels + step - 1, 0, np.subtract(mask.shape, 1)))
        np.minimum.at(touched[0], piece[sheet >= 0], sheet[sheet >= 0])
        np.maximum.at(touched[1], piece, sheet)
    return mask | pieces.select(touched[0] >= touched[1])


def marked(voxels: Indices, shape: Shape) -> BitMask:
    """The mask of these (z, y, x), each moved into the volume if it lies outside."""
    mask = BitMask.empty(shape)
    z, y, x = np.clip(voxels, 0, np.subtract(shape, 1)).T
    np.bitwise_or.at(mask.words, (z, y, x >> 6), np.uint64(1) << (x & 63).astype(np.uint64))
    return mask

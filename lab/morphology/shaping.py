"""Reshaping a mask: closing, opening, thinning and filling holes, with rules that leave a sheet as it is at a face."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..kernels.bits import BitMask, Mask
from ..kernels.components import label
from ..kernels.morphology import Footprint, ball, box, dilate, disk, erode
from ..kernels.rays import draw_rays, shifted
from ..kernels.topology import Topology, count_cavities, euler_characteristic

AXES = np.eye(3, dtype=np.int64)
NEIGHBOURS = box(1, 1, 1)

_RIM = 3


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


def slice_holes(mask: BitMask, axis: int, max_width: int) -> BitMask:
    """The 4-connected holes, at most `max_width` across, in each slice normal to `axis`."""
    if axis:
        return _swapped(slice_holes(_swapped(mask, axis), 0, max_width), axis)
    depth, height, width = mask.shape
    # One tall image, with a row between slices that no hole can cross.
    spaced = (~mask).window((0, 0, 0), (depth, height + 1, width)).words
    voids = label(BitMask(spaced.reshape(1, -1, spaced.shape[2]), width), 6)
    (top, left), (bottom, right) = voids.boxes[:, :, 1:].transpose(1, 2, 0)
    enclosed = (top % (height + 1) > 0) & (bottom % (height + 1) < height) & (left > 0) & (right < width)
    holes = voids.select(enclosed & (bottom - top <= max_width) & (right - left <= max_width))
    return BitMask(holes.words.reshape(spaced.shape), width).window((0, 0, 0), mask.shape)


def _swapped(mask: BitMask, axis: int) -> BitMask:
    """With z and `axis` exchanged."""
    if axis == 1:
        return BitMask(np.ascontiguousarray(mask.words.swapaxes(0, 1)), mask.width)
    rows = _swapped(mask, 1).unpack()  # transposing plane by plane stays in the cache
    return _swapped(BitMask.pack(np.ascontiguousarray(rows.swapaxes(1, 2))), 1)


def patched(sheet: BitMask) -> BitMask:
    """The sheet with the gaps in its widest projection drawn in, unless that would add pieces, tunnels or cavities."""
    shadows = [_shadow(sheet, axis) for axis in range(3)]
    axis = int(np.argmax([shadow.sum() for shadow in shadows]))
    shadow = shadows[axis]
    flat = BitMask.pack(shadow[None])
    holes = slice_holes(flat, 0, max(shadow.shape))
    if not holes.any():
        return sheet
    # A hole's rim tapers, so it is redrawn too. The projection's outline stays known, to enclose every gap.
    inner = erode((flat | holes).pad((0, 1, 1)), disk(1)).window((0, 1, 1), flat.shape)
    redrawn = dilate(holes, disk(_RIM)) & inner
    known, gaps = (flat - redrawn).unpack()[0], redrawn.points()[:, 1:]
    points = sheet.points()
    columns = np.ravel_multi_index(tuple(np.delete(points, axis, axis=1).T), shadow.shape)
    thickness = np.bincount(columns, minlength=shadow.size)
    height = np.bincount(columns, points[:, axis], shadow.size) / np.maximum(thickness, 1)
    bounds = np.stack([height - (thickness - 1) / 2, height + (thickness - 1) / 2]).reshape(2, *shadow.shape)
    low, high = _interpolated(bounds, known, gaps).round(3)
    # Rounded outwards, so that neighbouring columns of a sloping patch share faces.
    first, last = np.clip([np.floor(low), np.ceil(high)], 0, sheet.shape[axis] - 1).astype(np.int64)
    result = sheet.copy()
    draw_rays(result, np.ascontiguousarray(np.insert(gaps, axis, first, axis=1)), AXES[axis], last - first + 1)
    return result if np.less_equal(Topology(result).betti, Topology(sheet).betti).all() else sheet


def _shadow(mask: BitMask, axis: int) -> Mask:
    if axis == 2:
        return np.asarray(mask.words.any(axis=2))
    return np.asarray(BitMask(np.bitwise_or.reduce(mask.words, axis=axis)[None], mask.width).unpack()[0])


def _interpolated(maps: NDArray[np.float64], known: Mask, gaps: NDArray[np.int64]) -> NDArray[np.float64]:
    """Each map at the enclosed `gaps`: linear along the row and along the column, the shorter span counting more."""
    total, weights = np.zeros((len(maps), len(gaps))), np.zeros(len(gaps))
    for values, mask, places in ((maps, known, gaps), (maps.swapaxes(1, 2), known.T, gaps[:, ::-1])):
        flat, row, column = np.flatnonzero(mask), places[:, 0], places[:, 1]
        after = np.searchsorted(flat, row * mask.shape[1] + column)
        left, right = flat[after - 1] % mask.shape[1], flat[after] % mask.shape[1]
        span = right - left
        total += (values[:, row, left] * (right - column) + values[:, row, right] * (column - left)) / span**2
        weights += 1 / span
    return total / weights


def grow_each_sheet(mask: BitMask, min_size: int, grow: Callable[[BitMask], BitMask]) -> BitMask:
    """Let `grow` add to each 26-connected component of at least `min_size` voxels, short of touching another."""
    components = label(mask, 26)
    result = mask.copy()
    for component in np.flatnonzero(components.sizes >= min_size).tolist():
        sheet = components.cut_out(component)
        added = grow(sheet) - sheet
        if not added.any():
            continue
        sheet, added = sheet.pad((1, 1, 1)), added.pad((1, 1, 1))
        corner = components.boxes[component, 0] - 1
        near_others = dilate(result.window(corner, sheet.shape) - sheet, NEIGHBOURS)
        if (added & near_others).any():
            pieces = label(sheet | (added - near_others), 26)
            added = pieces.select(pieces.overlap(sheet) > 0)  # or keeping clear could leave islands
        result.paste(added, corner)
    return result


def faults(mask: BitMask, pieces: int | None = None) -> int:
    """Tunnels and cavities together: a true sheet has neither. `pieces` saves counting the 6-connected components."""
    pieces = Topology(mask).components.count if pieces is None else pieces
    return pieces + 2 * count_cavities(mask) - euler_characteristic(mask)

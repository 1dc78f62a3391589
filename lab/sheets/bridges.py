"""Finding the bridges between sheets in a mask, and the fewest voxels whose removal cuts each.

One bridge makes no tunnel in the mask, but the background runs round it in a loop. So the background's tunnels say
where to look, whatever the sheets' thickness and direction. A minimum cut in a window there then decides.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np

from ..errors import InputError
from ..kernels.bits import BitMask, Mask
from ..kernels.components import label
from ..kernels.morphology import ball, dilate
from ..kernels.topology import Topology, tiles
from ..kernels.tunnels import tunnel_positions
from ..kernels.words import Indices
from ..morphology.shaping import opened
from .tunnels import marked

_BLOCK, _HALO = 64, 8  # a block's faces hold each sheet in place, so that no loop slips off a sheet's free edge
_REACHES = (8, 13, 21)  # the half widths of the windows, which bound the length of a bridge
_NARROW = 1 / 3  # the most that a cut may be, as a share of the smaller sheet's outline on the window's faces
_SIDE_BY_SIDE = 0.5  # the least share of the way from one sheet to the other that runs along their normal
_MOST_SIDES = 4
_MOST_VOXELS = 25_000  # of one part in a window: four thin sheets in the largest. More make a cut slow, and unlikely.
_SAME_PLACE = 4
_STUMP, _LARGEST_CRUMB = 3, 200  # how far from a cut a crumb may lie, and its most voxels
_MOST_PLACES = 2000  # a mask with more is noise, not sheets
_STEPS = np.array([step for step in product((-1, 0, 1), repeat=3) if any(step)])


@dataclass(frozen=True)
class Bridge:
    middle: Indices
    """The (z, y, x) of its voxel that is nearest to halfway between the sheets."""
    cut: Indices
    """(n, 3): the voxels to remove."""


def cut_bridges(mask: BitMask) -> tuple[BitMask, list[Bridge]]:
    """The mask without its bridges, and those bridges."""
    bridges, seams = [], np.array([axis.stop for axis in next(tiles(mask.shape))])
    if len(places := small_loops(mask, of_background=True)) > _MOST_PLACES:
        raise InputError(
            f"its sheets may be bridged in {len(places):,} places, and the limit is {_MOST_PLACES:,}; "
            "this is noise or a rough prediction, not a label"
        )
    for position in places:
        for reach in _REACHES:
            corner, size = position - reach, (2 * reach + 1,) * 3
            while found := _bridges_in(mask.window(corner, size)):
                for bridge in found:
                    cut = marked(bridge.cut, size)
                    cut |= _crumbs(mask.window(corner, size), cut, seams - corner)
                    bridges.append(Bridge(bridge.middle + corner, cut.points() + corner))
                    mask -= marked(bridges[-1].cut, mask.shape)
    return mask, bridges


def _crumbs(window: BitMask, cut: BitMask, seams: Indices) -> BitMask:
    """The bits of a bridge's stumps that the score would count as components: face-connected ones, tile by tile."""
    loose, at_faces = BitMask.empty(window.shape), outline(window)
    halves = [[(0, seam), (seam, n)] if 0 < seam < n else [(0, n)] for seam, n in zip(seams, window.shape, strict=True)]
    for tile in product(*halves):
        low, high = np.transpose(tile)
        after = label((window - cut).window(low, high - low), 6)
        is_crumb = (after.overlap(at_faces.window(low, high - low)) == 0) & (after.sizes <= _LARGEST_CRUMB)
        loose.paste(after.select(is_crumb), low)
    pieces = label(loose, 26)
    return pieces.select(pieces.overlap(dilate(cut, ball(_STUMP))) > 0)


def outline(window: BitMask) -> BitMask:
    """Its voxels on the window's faces."""
    return window - (~BitMask.empty([n - 2 for n in window.shape])).pad((1, 1, 1))


def small_loops(mask: BitMask, *, of_background: bool) -> Indices:
    """(n, 3): where each tunnel closes that fits in a block. Most blocks have none, which is quick to see.

    No two places are very near each other, and a few may be where a block's face cuts through a bulge.
    """
    found, boxes = [np.empty((0, 3), np.int64)], label(mask, 26).boxes
    # Within the box of all the sheets, so that a label's ignored rim does not set them adrift.
    first, end = boxes[:, 0].min(axis=0, initial=max(mask.shape)), boxes[:, 1].max(axis=0, initial=0)
    for start in product(*map(range, first, end, [_BLOCK] * 3)):
        low, high = np.maximum(np.subtract(start, _HALO), first), np.minimum(np.add(start, _BLOCK + _HALO), end)
        block = ~mask.window(low, high - low) if of_background else mask.window(low, high - low)
        if Topology(block).betti[1]:
            found.append(tunnel_positions(block) + low)
    places = np.concatenate(found)
    return places[np.unique(places // _SAME_PLACE, axis=0, return_index=True)[1]]


def _bridges_in(window: BitMask) -> list[Bridge]:
    """The bridges between one pair of the sheets that leave the window."""
    parts, outlines = label(window, 26), label(outline(window), 26)
    owners = parts.at(outlines.first_voxels)
    for owner in np.flatnonzero(np.bincount(owners) > 1):
        sides = np.flatnonzero(owners == owner)
        sides = sides[np.argsort(-outlines.sizes[sides], kind="stable")][:_MOST_SIDES]
        part = parts.select(np.arange(parts.count) == owner)
        if parts.sizes[owner] > _MOST_VOXELS:
            continue
        voxels = part.points()
        side = outlines.at(voxels)
        for one, other in combinations(sides, 2):
            limit = int(_NARROW * outlines.sizes[other])
            ends = outlines.first_voxels[[one, other]]
            if _only_graze(part, ends):
                continue
            for cut in _minimum_cuts(voxels, side == one, side == other, limit):
                if bridges := _as_bridges(part, marked(voxels[cut], part.shape), ends):
                    return bridges
    return []


def _only_graze(part: BitMask, ends: Indices) -> bool:
    """Whether two sheets share no face, and meet only as any do that slant and lie a voxel apart: at corners."""
    if np.ptp(label(part, 6).at(ends)) == 0:
        return False
    bodies = part & dilate(opened(part, ball(1)), ball(1))
    return bool(np.ptp(label(bodies | marked(ends, part.shape), 26).at(ends)) == 0)


def _minimum_cuts(voxels: Indices, sources: Mask, sinks: Mask, limit: int) -> Iterator[Mask]:
    """The fewest voxels that part `sources` from `sinks`, if under `limit`: the first such set from each end."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order, maximum_flow

    if limit < 2:
        return
    count = len(voxels)
    index = np.full(voxels.max(axis=0) + 3, -1, np.int32)
    index[tuple((voxels + 1).T)] = np.arange(count)
    strides = np.array(index.strides) // index.itemsize
    neighbours = index.reshape(-1)[((voxels + 1) @ strides)[:, None] + _STEPS @ strides]
    # Voxel i is an edge from node i to node count + i, which carries 1. All other edges carry as much as they must.
    here, step = np.nonzero(neighbours >= 0)
    start, feed, drain = 2 * count, 2 * count + 1, 2 * count + 2
    edges: list[tuple[Any, Any, Any]] = [
        (np.arange(count), count + np.arange(count), np.where(sources | sinks, limit, 1)),
        (count + here, neighbours[here, step], limit),
        (feed, np.flatnonzero(sources), limit),
        (count + np.flatnonzero(sinks), drain, limit),
        ([start], feed, limit),
    ]
    tails, heads, capacities = np.concatenate([np.broadcast_arrays(*edge) for edge in edges], axis=1, dtype=np.int32)
    graph = csr_array((capacities, (tails, heads)), shape=(drain + 1, drain + 1))
    result = maximum_flow(graph, start, drain)
    if result.flow_value == limit:
        return
    spare = (graph - result.flow) > 0
    for residual, end in ((spare, start), (spare.T, drain)):
        reached = np.zeros(drain + 1, np.bool_)
        reached[breadth_first_order(residual, end, return_predecessors=False)] = True
        yield reached[:count] != reached[count : 2 * count]


def _as_bridges(part: BitMask, cut: BitMask, ends: Indices) -> list[Bridge]:
    """A narrow place is a bridge if the sheets lie side by side, not end to end, and if the cut pierces neither."""
    sheets = label(part - cut, 26)
    one, other = (sheets.points(sheet) for sheet in sheets.at(ends))
    centres = one.mean(axis=0), other.mean(axis=0)
    spread = np.concatenate([one - centres[0], other - centres[1]])
    normal, apart = np.linalg.eigh(spread.T @ spread)[1][:, 0], centres[1] - centres[0]
    if abs(apart @ normal) < _SIDE_BY_SIDE * np.linalg.norm(apart):
        return []
    if Topology(part - cut).betti[1] > Topology(part).betti[1]:
        return []

    bridges, voxels, cuts = [], part.points(), label(cut, 26)
    for removed in map(cuts.points, range(cuts.count)):
        middle = removed.mean(axis=0)
        middle += normal * (((centres[0] + centres[1]) / 2 - middle) @ normal)
        bridges.append(Bridge(voxels[np.linalg.norm(voxels - middle, axis=1).argmin()], removed))
    return bridges

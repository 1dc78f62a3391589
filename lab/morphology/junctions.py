"""Where sheets fork, and where one piece continues another: both found by casting rays across narrow gaps."""

import numpy as np

from ..kernels.bits import BitMask, Probabilities
from ..kernels.components import Components, label
from ..kernels.confidence import DIRECTIONS
from ..kernels.morphology import dilate, erode
from ..kernels.rays import distances_to, draw_rays, local_planes, shifted, sums_along, with_stem
from ..kernels.words import Indices
from .shaping import AXES, NEIGHBOURS, closed

_LONGEST_CROSSING = 7  # a ray that stays in the mask for longer runs along a sheet, not across it
_STEM = 12  # longer than the tip of a fold is thick
_SMALLEST_FORK = 24  # in rays: a slanting pinhole has fewer
_PATCH = 8  # the width of the patches of a contact that are judged one by one
_PLANE_RADIUS = 5
_MAX_OFFSET = 2.0  # across the sheet, between two pieces that continue each other


def weaker_branches(mask: BitMask, probabilities: Probabilities, axis: int, max_gap: int) -> BitMask:
    """At each fork that rays along `axis` cross, the weaker branch for as far as it is within `max_gap` of the other.

    The gap between the branches is one wedge, and all of it takes the same side, or both would be left in tatters.
    """
    step = AXES[axis]
    rays = _before_gaps(mask, step, max_gap).points()
    place = rays[:, axis]  # the rays' starts move in place, since noise has millions of them
    near = place.copy()
    widths = distances_to(mask, True, rays, step, max_gap + 1)
    near_lengths = distances_to(mask, False, rays, -step, _LONGEST_CROSSING)
    lead = sums_along(probabilities, rays, -step, near_lengths)
    place += widths
    far_lengths = distances_to(mask, False, rays, step, _LONGEST_CROSSING)
    lead -= sums_along(probabilities, rays, step, far_lengths)

    between, weaker = BitMask.empty(mask.shape), BitMask.empty(mask.shape)
    place -= 1
    draw_rays(between, rays, -step, (widths - 1) * ((near_lengths > 0) & (far_lengths > 0)))
    wedge = label(between, 26).at(rays) + 1  # 0 where a ray does not cross two sheets
    place[:] = near
    forks = with_stem(mask, rays, axis, widths + 1, wedge, _STEM) & (np.bincount(wedge) >= _SMALLEST_FORK)
    forks[:1] = False
    near_is_weaker = np.bincount(wedge, lead) < 0

    draw_rays(weaker, rays, -step, near_lengths * (forks & near_is_weaker)[wedge])
    place += widths
    draw_rays(weaker, rays, step, far_lengths * (forks & ~near_is_weaker)[wedge])
    return weaker


def _before_gaps(mask: BitMask, step: Indices, max_gap: int) -> BitMask:
    """The voxels after which the mask stops, and starts again within `max_gap`."""
    ahead = BitMask.empty(mask.shape)
    for width in range(1, max_gap + 1):
        ahead |= shifted(mask, (width + 1) * step)
    return (mask - shifted(mask, step)) & ahead


def bridges(pieces: Components, max_gap: int, max_angle: float) -> BitMask:
    """The gaps between each two pieces that lie in one plane along most of their contact."""
    mask, drawn = pieces.mask, BitMask.empty(pieces.mask.shape)
    starts, directions, lengths = _rays_between(pieces, max_gap)
    if not len(starts):
        return drawn
    ends = starts + lengths[:, None] * DIRECTIONS[directions]
    one, other = pieces.at(starts), pieces.at(ends)
    _, pair = np.unique(np.minimum(one, other) * pieces.count + np.maximum(one, other), return_inverse=True)
    cells = np.ravel_multi_index(tuple(((starts + ends) // (2 * _PATCH)).T), mask.shape)
    _, sample, patch = np.unique(pair * mask.size + cells, return_index=True, return_inverse=True)

    labels = pieces.to_array()
    (centre, normal), (far_centre, far_normal) = (
        local_planes(labels, p[sample], _PLANE_RADIUS) for p in (starts, ends)
    )
    alignment = (normal * far_normal).sum(axis=1)
    mean_normal = (normal + np.copysign(1, alignment)[:, None] * far_normal) / 2
    offset = np.abs((mean_normal * (far_centre - centre)).sum(axis=1))
    continues = (np.abs(alignment) >= np.cos(np.radians(max_angle))) & (offset <= _MAX_OFFSET)
    merged = np.bincount(pair[sample], continues - 0.5) > 0

    lengths *= continues[patch] & merged[pair]
    for direction, step in enumerate(DIRECTIONS):
        chosen = directions == direction
        draw_rays(drawn, starts[chosen], step, lengths[chosen])
    return closed(mask | drawn, NEIGHBOURS) & dilate(drawn, NEIGHBOURS)  # seals the chinks between rays


def _rays_between(pieces: Components, max_gap: int) -> tuple[Indices, Indices, Indices]:
    """The start, direction and steps of each straight line that leaves one piece and meets another, shortest first."""
    mask, rays = pieces.mask, []
    surface = (mask - erode(mask, NEIGHBOURS)).points()
    owners = pieces.at(surface)
    for direction, step in enumerate(DIRECTIONS):
        steps = distances_to(mask, True, surface, step, int((max_gap + 1) / np.linalg.norm(step)))
        hits = np.flatnonzero(steps > 1)
        hits = hits[pieces.at(surface[hits] + steps[hits, None] * step) != owners[hits]]
        rays.append((surface[hits], np.full(len(hits), direction), steps[hits]))
    starts, directions, lengths = (np.concatenate(column) for column in zip(*rays, strict=True))
    order = np.argsort(lengths.astype(np.uint8), kind="stable")
    return starts[order], directions[order], lengths[order]

"""The peaks of a volume along a lattice of parallel lines, and how their edges slope from line to line."""

from typing import NamedTuple

import numpy as np

from .filters import Floats
from .jit import helper, kernel
from .vectors import Numbers

_STEEPEST = 1.7  # an edge that climbs faster than this from one line to the next is not followed


class Peaks(NamedTuple):
    """Peaks in order along each line. Each has two edges, half way down to the valley on either side."""

    lines: Numbers
    """The flat index of each peak's line."""
    edges: Floats
    """(n, 2): where the edges are along the line."""
    contrasts: Floats
    """(n, 2): how far the peak stands above each valley."""
    slopes: Floats
    """(n, 2, 2): each edge's slope along the rows and the columns of the lattice; NaN where it was lost."""
    bends: Floats
    """(n, 2, 2): how much each of those slopes changes from the line before to the line after."""


def find_peaks(profiles: Floats, stride: int, lowest: float, prominence: float) -> Peaks:
    """The peaks above `lowest` that rise and fall by more than `prominence`.

    `profiles` is (rows, columns, length): the values along lines that are `stride` voxels apart.
    """
    rows, columns, length = profiles.shape
    starts = np.zeros(rows * columns + 1, np.int32)
    edges, contrasts = np.empty((2, rows * columns * (length // 2), 2), np.float32)
    _scan(np.ascontiguousarray(profiles, np.float32).reshape(-1, length), lowest, prominence, starts, edges, contrasts)
    count = starts[-1]
    climbs = np.full((2, count, 2, 2), np.nan, np.float32)
    _follow_edges(edges, starts, rows, columns, stride, climbs)
    behind, ahead = np.where(np.isnan(climbs), climbs[::-1], climbs) / np.float32(stride)
    lines = np.repeat(np.arange(rows * columns, dtype=np.int32), np.diff(starts))
    return Peaks(lines, edges[:count].copy(), contrasts[:count].copy(), (behind + ahead) / 2, ahead - behind)


@helper
def _half_way_down(profile: Floats, peak: int, valley: int, step: int) -> float:
    half, at = (profile[peak] + profile[valley]) / 2, peak
    while profile[at + step] > half:
        at += step
    return float(at + step * (profile[at] - half) / (profile[at] - profile[at + step]))


@kernel
def _scan(
    profiles: Floats, lowest: float, prominence: float, starts: Numbers, edges: Floats, contrasts: Floats
) -> None:
    """Walk down to a valley and up to a peak in turn. A peak is known once the valley after it is."""
    count, length = 0, profiles.shape[1]
    for line in range(len(profiles)):
        profile = profiles[line]
        at, peak, before = 0, -1, 0
        while at < length:
            after, extreme = at, profile[at]
            while at < length and not profile[at] > extreme + prominence:
                if profile[at] < extreme:
                    after, extreme = at, profile[at]
                at += 1
            if peak >= 0 and profile[peak] > lowest:
                edges[count, 0] = _half_way_down(profile, peak, before, -1)
                edges[count, 1] = _half_way_down(profile, peak, after, 1)
                contrasts[count, 0] = profile[peak] - profile[before]
                contrasts[count, 1] = profile[peak] - profile[after]
                count += 1
            before = after
            while at < length and not profile[at] < extreme - prominence:
                if profile[at] > extreme:
                    peak, extreme = at, profile[at]
                at += 1
        starts[line + 1] = count


@helper
def _climb(edges: Floats, starts: Numbers, line: int, side: int, place: float, limit: float) -> float:
    """From `place` to the nearest edge of that side on a line; NaN if none is within `limit`."""
    climb = np.nan
    for other in range(starts[line], starts[line + 1]):
        difference = edges[other, side] - place
        if abs(difference) < limit:
            climb, limit = difference, abs(difference)
        elif difference > 0:
            break
    return climb


@kernel
def _follow_edges(edges: Floats, starts: Numbers, rows: int, columns: int, stride: int, climbs: Floats) -> None:
    limit = _STEEPEST * stride
    for line in range(rows * columns):
        for turn in range(4):
            axis, way = turn >> 1, turn & 1
            at, count, step = (line // columns, rows, columns) if axis == 0 else (line % columns, columns, 1)
            sign = 2 * way - 1
            for peak in range(starts[line], starts[line + 1] if 0 <= at + sign < count else 0):
                for side in range(2):
                    climb = _climb(edges, starts, line + sign * step, side, edges[peak, side], limit)
                    climbs[way, peak, side, axis] = sign * climb

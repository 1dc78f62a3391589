"""Which surfels are of one sheet: linking neighbours into pieces, and weighing the rims of pieces across gaps."""

import math

import numpy as np

from .filters import Floats
from .jit import helper, kernel
from .surfels import MOST_NEIGHBOURS, step_between
from .vectors import Numbers, between, dot, length, row
from .words import Indices

_STACK_DEPTH = 3  # how many sheets a surfel sees on either side
_STACKED_SHARE = 0.02  # of a piece's surfels may lie on another that it joins
_FOLD_AFFINITY = 0.4  # a weaker link may not join the two sides of a fold


def link(
    positions: Floats,
    normals: Floats,
    strengths: Floats,
    lines: Numbers,
    neighbours: Numbers,
    tolerance: float,
    weakest: float,
) -> tuple[Numbers, Floats]:
    """Link neighbours, strongest first, unless that would put one part of a piece on top of another.

    A link is as strong as its weaker end, less for a turn, and nothing for a step of `tolerance`. Surfels on one line
    must follow each other in order. Returns each one's piece, named after one of its surfels, and normals that agree
    within each piece.
    """
    count = len(positions)
    ends = np.empty((count * MOST_NEIGHBOURS // 2, 2), np.int32)
    affinities = np.empty(len(ends), np.float32)
    found = _find_links(positions, normals, strengths, neighbours, tolerance, weakest, ends, affinities)
    order = np.argsort((255 - 255 * affinities[:found]).astype(np.uint8), kind="stable")
    folding = int(np.count_nonzero(affinities[:found] > _FOLD_AFFINITY))
    pieces, following = np.arange(count, dtype=np.int32), np.arange(count, dtype=np.int32)
    sizes, refused, normals = np.ones(count, np.int32), np.full(count, -1, np.int32), normals.copy()
    _merge(ends.take(order, axis=0), folding, normals, lines, pieces, following, sizes, refused)
    return pieces, normals


@kernel
def _find_links(
    positions: Floats,
    normals: Floats,
    strengths: Floats,
    neighbours: Numbers,
    tolerance: float,
    weakest: float,
    ends: Numbers,
    affinities: Floats,
) -> int:
    count = 0
    for i in range(len(normals)):
        for k in range(MOST_NEIGHBOURS):
            j = neighbours[i, k]
            if j > i:
                levelness = 1 - (step_between(positions, normals, i, j) / tolerance) ** 2
                affinity = min(strengths[i], strengths[j]) * dot(row(normals, i), row(normals, j)) ** 2 * levelness
                if affinity > weakest:
                    ends[count, 0], ends[count, 1], affinities[count] = i, j, min(affinity, 1)
                    count += 1
    return count


@helper
def _stacked_on(lines: Numbers, pieces: Numbers, i: int, side: int, piece: int) -> int:
    """The surfel of `piece` among the next few on one side along surfel i's line, or -1."""
    for depth in range(1, _STACK_DEPTH + 1):
        j = i + side * depth
        if not 0 <= j < len(lines) or lines[j] != lines[i] or pieces[j] == pieces[i]:
            break
        if pieces[j] == piece:
            return j
    return -1


@kernel
def _merge(
    ends: Numbers,
    folding: int,
    normals: Floats,
    lines: Numbers,
    pieces: Numbers,
    following: Numbers,
    sizes: Numbers,
    refused: Numbers,
) -> None:
    """Only the first `folding` links may close a fold. `following` rings each piece's surfels."""
    for number in range(len(ends)):
        small, large = pieces[ends[number, 0]], pieces[ends[number, 1]]
        if sizes[small] > sizes[large]:
            small, large = large, small
        if small == large or refused[small] == large:
            continue
        turn = math.copysign(1, dot(row(normals, ends[number, 0]), row(normals, ends[number, 1])))
        allowed, i = _STACKED_SHARE * sizes[small], small
        for _ in range(sizes[small]):
            for side in (-1, 1):
                j = _stacked_on(lines, pieces, i, side, large)
                if j >= 0:
                    # The two sides of a fold face each other; two sheets face the same way.
                    folds = number < folding and turn * dot(row(normals, i), row(normals, j)) < 0
                    allowed += 1 if folds else -1
            i = following[i]
        if allowed < 0:
            refused[small] = large
            continue
        for _ in range(sizes[small]):
            pieces[i] = large
            for axis in range(3):
                normals[i, axis] *= turn
            i = following[i]
        following[small], following[large] = following[large], following[small]
        sizes[large] += sizes[small]


def weigh_continuations(
    positions: Floats,
    outwards: Floats,
    levels: Floats,
    rates: Floats,
    pieces: Numbers,
    count: int,
    longest: float,
    widest: float,
    tolerance: float,
    drift: float,
) -> tuple[Floats, Floats]:
    """How well each piece's rim goes on into each other piece's, as (count, count) tables.

    The surfels are on rims, with the layer field's value and rate at each. Two may continue each other if they face
    each other across at most `longest`, and the field puts them at most `widest` out of level. The step is taken to
    be normal, with a deviation of `tolerance` plus `drift` for each voxel of the gap. Returns the summed likelihood
    of each rim surfel's best match, and the number of those that have a match.
    """
    order = np.argsort(levels, kind="stable")
    likelihoods, matches = np.zeros((2, count, count), np.float32)
    levels = levels[order]
    # The field's rate is about 1, so that these bounds leave out next to nothing.
    ends = np.searchsorted(levels, levels + np.float64(2 * widest), side="right")
    band = int((ends - np.arange(len(ends))).max(initial=0))
    rims = positions[order], outwards[order], levels, rates[order], pieces[order], ends
    scratch = np.empty(band, np.int64), np.zeros((band, count), np.float32)
    _weigh(*rims, float(longest), widest, tolerance, drift, *scratch, likelihoods, matches)
    return likelihoods, matches


@kernel
def _weigh(
    positions: Floats,
    outwards: Floats,
    levels: Floats,
    rates: Floats,
    pieces: Numbers,
    ends: Indices,
    longest: float,
    widest: float,
    tolerance: float,
    drift: float,
    opposite: Indices,
    best: Floats,
    likelihoods: Floats,
    matches: Floats,
) -> None:
    """Each pair is met once, from the lower. `best` is a ring, with each surfel's best match on each piece so far."""
    for i in range(len(positions)):
        here, outward, own, found = row(positions, i), row(outwards, i), i % len(best), 0
        for j in range(i + 1, ends[i]):
            offset, other, opposite[np.uint64(found)] = between(here, row(positions, j)), row(outwards, j), j
            square, lead = dot(offset, offset), min(dot(offset, outward), -dot(offset, other))
            # Rims that are close may overlap a little. Others must lie ahead of each other.
            ahead = (square < 4 * widest**2) | (4 * lead * abs(lead) > square)
            found += (pieces[j] != pieces[i]) & (dot(outward, other) <= -0.3) & (square <= longest**2) & ahead
        for j in opposite[:found]:
            step = abs(levels[j] - levels[i]) * 2 / (rates[i] + rates[j])
            if step <= widest:
                deviation = tolerance + drift * length(between(here, row(positions, j)))
                likelihood = math.exp(-0.5 * (step / deviation) ** 2) * (tolerance / deviation) ** 2 + 1e-6
                theirs = own + j - i - (len(best) if own + j - i >= len(best) else 0)
                best[own, pieces[j]] = max(best[own, pieces[j]], likelihood)
                best[theirs, pieces[i]] = max(best[theirs, pieces[i]], likelihood)
        for piece in range(best.shape[1]):
            likelihoods[pieces[i], piece] += best[own, piece]
            matches[pieces[i], piece] += best[own, piece] > 0
            best[own, piece] = 0

"""Putting the pieces in order through the stack, and joining those of one rank into sheets.

Sheets never cross and seldom end, so those that enter a bundle or a gap leave it in the same order. Every piece gets
a whole-number rank, at the least total cost. It costs to give two pieces different ranks where their rims continue
each other, to give a piece no higher a rank than one beneath it, and to skip a rank between two that lie close.
The costs are convex in differences of ranks, so a linear program finds the best whole numbers exactly.
"""

from functools import partial

import numpy as np
import scipy

from ..kernels.filters import Floats
from ..kernels.linking import weigh_continuations
from ..kernels.vectors import lengths
from ..kernels.words import Indices
from .layers import LayerField
from .pieces import Rims
from .ridges import Prediction, Surfels, one_in

# Costs are in areas of missing sheet, and lengths in strides.
_BREAK = 67.0  # for each stride of rim that surely goes on into another piece
_OVERLAP = 4.0  # for each area of a piece that lies on another of its own rank
_WIDE_SKIP = 0.1  # for a skipped rank where there is room for the sheet
_SIGHT = 20.0  # pieces further apart than this are not taken to lie on each other
_WIDEST_STEP, _STEP, _DRIFT = 3.5, 0.5, 0.03  # between rims; see `weigh_continuations`
_MOST_RIM = 2200  # surfels, for each 256³ or so; more would only take longer
_MOST_OVERLAP = 0.3  # of the smaller of two pieces that are joined


def join(
    surfels: Surfels, rims: Rims, field: LayerField, prediction: Prediction, longest_gap: int, sureness: float
) -> Surfels:
    """Join the pieces of one rank whose rims continue each other with a mean likelihood above `sureness`."""
    (breaks, likelihoods), (overlaps, skips) = prediction.together(
        partial(_continuations, surfels, rims, field, prediction, longest_gap),
        partial(_stacking, surfels, prediction.scale.stride),
    )
    ranks = rank(_OVERLAP * overlaps, skips, breaks)

    sheets, sizes = np.arange(surfels.count), surfels.totals(surfels.areas * surfels.strengths)
    overlaps += overlaps.T.copy()
    pairs = np.argwhere(np.triu((likelihoods > sureness) & (ranks[:, None] == ranks)))
    for pair in pairs[np.argsort(-breaks[tuple(pairs.T)], kind="stable")]:
        one, other = sheets[pair]
        if one != other and overlaps[one, other] <= _MOST_OVERLAP * min(sizes[one], sizes[other]):
            sheets[sheets == one] = other
            sizes[other] += sizes[one]
            overlaps[other] += overlaps[one]
            overlaps[:, other] += overlaps[:, one]
    return surfels.regrouped(sheets[surfels.sheets])


def rank(overlaps: Floats, skips: Floats, breaks: Floats) -> Indices:
    """The cheapest ranks, given square tables of costs for each rank by which two pieces are wrong.

    Piece j should be one above piece i: `overlaps[i, j]` is the cost of each rank less, and `skips[i, j]` of each
    rank more. `breaks[i, j]` is the cost of each rank between two that should be level.
    """
    stacked, level = np.nonzero(overlaps + skips > 2), np.nonzero(np.triu(breaks) > 0.1)
    lower, upper = np.concatenate([stacked, level], axis=1)
    count, pairs = len(breaks), len(lower)
    if not pairs:
        return np.zeros(count, np.int64)
    # For each pair: the upper's rank - the lower's - the excess + the shortfall = the difference that it should have.
    columns = np.concatenate([upper, lower, count + np.arange(2 * pairs)])
    entries = np.repeat([1, -1, -1, 1], pairs), (np.tile(np.arange(pairs), 4), columns)
    costs = np.concatenate([np.zeros(count), skips[stacked], breaks[level], overlaps[stacked], breaks[level]])
    differences = np.arange(pairs) < len(stacked[0])
    solution = scipy.optimize.linprog(costs, A_eq=scipy.sparse.csr_array(entries), b_eq=differences, method="highs-ds")
    return np.asarray(np.rint(solution.x[:count]), np.int64)


def _stacking(surfels: Surfels, stride: int) -> tuple[Floats, Floats]:
    """The area by which each piece lies beneath each other, and the cost of a missing sheet between the two."""
    overlaps, skips = np.zeros((2, surfels.count, surfels.count), np.float32)
    # The second depth sees past a scrap that lies between two sheets.
    for depth in (1, 2):
        lower, upper, gaps = surfels.stacked(depth)
        pairs = surfels.sheets[lower] * surfels.count + surfels.sheets[upper]
        areas = surfels.areas[lower] * np.minimum(surfels.strengths[lower], surfels.strengths[upper])
        np.add.at(overlaps.reshape(-1), pairs, areas * (gaps < _SIGHT * stride))
        if depth == 1 and len(gaps):
            np.add.at(skips.reshape(-1), pairs, areas * np.clip(2 - gaps / np.median(gaps), _WIDE_SKIP, 1))
    np.fill_diagonal(overlaps, 0)
    np.fill_diagonal(skips, 0)
    return overlaps, skips


def _continuations(
    surfels: Surfels, rims: Rims, field: LayerField, prediction: Prediction, longest_gap: int
) -> tuple[Floats, Floats]:
    """For each two pieces, the cost of a break between them, and the mean likelihood that their rims go on."""
    stride, rim = prediction.scale.stride, np.flatnonzero(rims.on_rim)
    ahead = surfels.positions[rim] + 2.7 * stride * rims.outwards
    inner = np.flatnonzero(((ahead > 0) & (ahead < np.subtract(prediction.shape, 1))).all(axis=1))
    thinning = max(1, len(inner) / (_MOST_RIM * max(1, len(surfels) / 85_000)))
    inner = inner[one_in(thinning, len(inner))]
    positions, pieces = surfels.positions[rim[inner]], surfels.sheets[rim[inner]]
    rates = lengths(field.gradients(positions)) + np.float32(1e-3)
    limits = longest_gap * prediction.scale.unit, _WIDEST_STEP * stride, _STEP * stride, _DRIFT
    sums, matches = weigh_continuations(
        positions, rims.outwards[inner], field.at(positions), rates, pieces, surfels.count, *limits
    )
    # Of two rims, the shorter says how much of a seam there is.
    sums = np.minimum(sums, sums.T)
    return _BREAK * thinning * sums, np.asarray(sums / np.maximum(np.minimum(matches, matches.T), 1))

"""Pieces: the stretches of ridge that are surely one sheet each, all turned to face the same way through the stack."""

from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import scipy

from ..kernels.bits import Mask
from ..kernels.filters import Floats
from ..kernels.linking import link
from ..kernels.surfels import find_neighbours, outward_directions, smoothed_axes, smoothed_normals
from ..kernels.vectors import Numbers, dots, lengths, units
from ..kernels.words import Indices
from .ridges import CLEAR, WEAKEST, Prediction, Surfels, one_in

FEWEST_SURFELS = 8

_MOST_PIECES = 4000  # the tables between them grow as its square, and only noise has more
_NEIGHBOURHOOD = 1.65  # strides: the four next lines, on the steepest slope
_STEP = 1.4  # units out of level, at which two surfels are not linked
_HINGE = 4.0  # strides between the rims of a crease's two sides
_HINGE_SHARE = 0.25  # of the shorter side's rim has to run along the other's
_IN_LINE = 0.93  # the cosine between a surfel and the mean of its neighbours
_RIM = 0.17  # the length of a surfel's outward direction, above which it is on a rim


def find_pieces(surfels: Surfels, prediction: Prediction) -> Surfels:
    """Link surfels that continue each other, drop the scraps, and orient what is left."""
    stride = prediction.scale.stride
    radius, tolerance = _NEIGHBOURHOOD * stride, _STEP * max(prediction.scale.unit, 0.6)
    neighbours = find_neighbours(surfels.positions, surfels.normals, None, prediction.shape, radius, 1.3 * tolerance)
    normals = smoothed_axes(surfels.normals, neighbours)
    pieces, normals = link(surfels.positions, normals, surfels.strengths, surfels.lines, neighbours, tolerance, WEAKEST)
    surfels = replace(surfels, normals=normals).regrouped(pieces)
    support = surfels.totals(surfels.strengths**2) * (surfels.totals() >= FEWEST_SURFELS)
    kept = support > (np.sort(support)[-_MOST_PIECES - 1] if len(support) > _MOST_PIECES else 0)
    surfels = surfels.take(kept[surfels.sheets])
    if not len(surfels):
        return surfels
    return _oriented(_hinged(surfels.regrouped(surfels.sheets), prediction), prediction)


def _hinged(surfels: Surfels, prediction: Prediction) -> Surfels:
    """Join the pieces that run together and end there: they are the sides of a crease too sharp to follow."""
    scale, rims = prediction.scale, Rims.of(surfels, prediction)
    rim, brightness = surfels.take(rims.on_rim), prediction.brightness.at
    beyond = rim.positions + (2 * scale.stride + scale.thickness) * rims.outwards
    inside = ((beyond > 0) & (beyond < np.subtract(prediction.shape, 1))).all(axis=1)
    # A strip, which is all rim, could hinge two sheets that merely end side by side.
    broad = surfels.totals(~rims.on_rim & (surfels.strengths > CLEAR)) >= 2 * FEWEST_SURFELS
    ends = np.flatnonzero(inside & broad[rim.sheets] & (brightness(beyond) < 0.15))
    one, other = ends[
        scipy.spatial.KDTree(rim.positions[ends]).query_pairs(_HINGE * scale.stride, output_type="ndarray").T
    ]
    headings = (rims.outwards[one] + rims.outwards[other]) / 2
    middles = (rim.positions[one] + rim.positions[other]) / 2
    tips = np.max([brightness(middles + steps * scale.stride * headings) for steps in (0, 1, 2)], axis=0)
    meet = (rim.sheets[one] != rim.sheets[other]) & (tips > 0.6)
    one, other = np.r_[one[meet], other[meet]], np.r_[other[meet], one[meet]]

    # Each rim surfel counts once for each other piece that it meets.
    firsts = np.unique(one * surfels.count + rim.sheets[other], return_index=True)[1]
    one, other = one[firsts], other[firsts]
    # The rims of two pieces that face the same way run in opposite directions along their seam.
    tangents = np.cross(rim.normals, rims.outwards)
    turns = -dots(tangents[one], tangents[other])
    shared, votes = np.zeros((2, surfels.count, surfels.count), np.float32)
    np.add.at(shared, (rim.sheets[one], rim.sheets[other]), 1)
    np.add.at(votes, (rim.sheets[one], rim.sheets[other]), turns)
    inner_rim = np.maximum(np.bincount(rim.sheets, inside, surfels.count), FEWEST_SURFELS)
    pieces, signs = np.arange(surfels.count), np.ones(surfels.count, np.float32)
    for first, second in np.argwhere(
        np.triu(np.minimum(shared, shared.T) > _HINGE_SHARE * np.minimum(inner_rim, inner_rim[:, None]))
    ):
        if pieces[first] != pieces[second]:
            moved = pieces == pieces[second]
            signs[moved] *= signs[first] * signs[second] * (1 if votes[first, second] >= 0 else -1)
            pieces[moved] = pieces[first]
    return replace(surfels, normals=surfels.normals * signs[surfels.sheets, None]).regrouped(pieces[surfels.sheets])


def _oriented(surfels: Surfels, prediction: Prediction) -> Surfels:
    """Turn the pieces one by one, each to agree with those near it that have been turned; the surest goes first."""
    sample = surfels.take(one_in(4, len(surfels)))

    def votes_in_boxes(side: int, shift: int, weight: float) -> Floats:
        boxes = ((sample.positions / prediction.scale.stride + shift) / side).astype(np.int64)
        shape = [column.max() + 1 for column in boxes.T]
        columns = 3 * np.ravel_multi_index(tuple(boxes.T), shape) + np.arange(3)[:, None]
        entries = sample.normals.T.ravel(), (np.tile(sample.sheets, 3), columns.ravel())
        sums = scipy.sparse.csr_array(entries, shape=(surfels.count, 3 * np.prod(shape)))
        return np.asarray(weight * (sums @ sums.T).toarray())

    # Pieces vote in the boxes that they share. The larger boxes only decide for those that stand alone.
    boxes = (8, 0, 1), (8, 4, 1), (21, 7, 1e-2), (10**4, 0, 1e-6)
    agreement = reduce(np.add, prediction.together(*(partial(votes_in_boxes, *box) for box in boxes)))
    signs, votes = np.zeros((2, surfels.count), np.float32)
    votes[np.argmax(agreement.diagonal())] = 1
    for _ in range(surfels.count):
        piece = np.argmax(np.where(signs == 0, abs(votes), -1))
        signs[piece] = 1 if votes[piece] >= 0 else -1
        votes += signs[piece] * agreement[piece]
    return replace(surfels, normals=surfels.normals * signs[surfels.sheets, None])


@dataclass(frozen=True)
class Rims:
    """Where the pieces end, at their edges or round a hole."""

    on_rim: Mask
    """For each surfel."""
    outwards: Floats
    """For each surfel on a rim, the direction in which its piece would go on."""
    in_line: Mask
    """For each surfel. One that is out of line with its neighbours, as on the foot of a bridge, would grow a fin."""

    @classmethod
    def of(cls, surfels: Surfels, prediction: Prediction) -> "Rims":
        neighbours = neighbours_of(surfels, prediction, depth=1)
        outwards = outward_directions(surfels.positions, surfels.normals, neighbours)
        on_rim = (lengths(outwards) > _RIM) | (neighbours[:, 3] < 0)
        in_line = dots(surfels.normals, smoothed_normals(surfels.normals, neighbours, 1)) > _IN_LINE
        return cls(on_rim, units(outwards[on_rim]), in_line & (neighbours[:, 1] >= 0))

    def seams(self, surfels: Surfels, stride: int) -> Indices:
        """(2, n): the pairs of clear surfels where the rim of one sheet butts on that of another."""
        rim = surfels.take(self.on_rim)
        clear = np.flatnonzero(rim.strengths > CLEAR)
        pairs = clear[scipy.spatial.KDTree(rim.positions[clear]).query_pairs(2 * stride, output_type="ndarray").T]
        one, other = pairs = pairs[:, rim.sheets[pairs[0]] != rim.sheets[pairs[1]]]
        steps = dots(rim.positions[other] - rim.positions[one], rim.normals[one])
        butts = (dots(self.outwards[one], self.outwards[other]) < -0.3) & (abs(steps) < 0.4 * stride)
        return np.asarray(np.flatnonzero(self.on_rim)[pairs[:, butts]])


def neighbours_of(surfels: Surfels, prediction: Prediction, depth: float) -> Numbers:
    """Each surfel's neighbours on its own sheet, at most `depth` strides out of level."""
    stride = prediction.scale.stride
    radius = 1.06 * _NEIGHBOURHOOD * stride
    return find_neighbours(surfels.positions, surfels.normals, surfels.sheets, prediction.shape, radius, depth * stride)

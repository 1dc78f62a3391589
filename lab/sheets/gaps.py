"""Which groups of surfels are sheets, and where a sheet goes on although no ridge shows it."""

import numpy as np

from ..kernels.bits import Mask, Shape
from ..kernels.filters import Floats
from ..kernels.growth import Growth, Guide, grow, left_after_walking, where_fronts_meet
from ..kernels.relaxation import find_facing
from ..kernels.surfels import connected, neighbours_among, outward_directions
from ..kernels.vectors import Grid, Numbers, any_in_row, lengths, units
from .layers import LayerField
from .pieces import Rims, neighbours_of
from .ridges import CLEAR, Prediction, Surfels

_COVERAGE = 0.32  # of the usual share of its level set, that a sheet must be seen on
_SMALLEST_LEVEL = 300  # square voxels; a level set in a corner is too small to measure
_CORNER_RIM = 0.85  # of a small sheet's rim must lie on the volume's faces
_STRIP = 0.8  # a group with this share of its surfels on its rim is a strip, and no sheet
_SMALL_PIECE = 0.12  # of the usual piece's area
_PLY = 1.4  # least spacings, within which a small piece may be a ply of the sheet beside it
_ECHO = 0.3  # the mean strength, below which a group may be an echo of the sheet beside it
_FAINT = 0.3  # of the contrast: above it, the prediction says that something is there
_STEP = 1.05  # strides between new surfels; any more, and two fronts could stop too far apart to be neighbours
_ALONE = 11.0  # strides from anything that was seen, beyond which no layering supports a sheet
_AT_A_FACE = 2.0  # strides
_TO_A_FACE = 1.5  # strides of air that any sheet may cross to reach a face
_TO_A_FACE_IF_BROKEN = 1500.0  # further strides, times the share of the sheets that had to be bridged
_DEEP = 3.0  # strides of air, past which a bridge is over a gap and not a hole
_ACCIDENTS = 2
_CROWDED = 0.6  # of the least spacing
_BAY = 2.0  # a bay is filled if its shore is this many times as long as its mouth
_CREASE = 0.7  # the cosine between two neighbours, below which moving one along its normal says nothing of the other
_BULGE = 0.6  # keeps a bridge from swelling sideways: at 1 it would follow the shortest way alone


def choose_sheets(
    surfels: Surfels, rims: Rims, field: LayerField, prediction: Prediction, min_area: int, usual_piece: float
) -> Numbers:
    """Number the groups that are sheets in their order through the stack, and give the others -1.

    A sheet is seen on a fair share of its level set, or is clear and cut short by a corner of the volume. Failing
    that it needs `min_area` of clear ridge, and room of its own: a split ply lies against the sheet that it left.
    """
    scale, levels = prediction.scale, field.levels(surfels)
    areas = surfels.areas * scale.stride**2
    level_areas = np.maximum(field.areas(levels, prediction.shape), _SMALLEST_LEVEL * scale.unit**2)
    coverage = np.minimum(surfels.totals(areas) / level_areas, 1)
    chosen = coverage > _COVERAGE * np.median(coverage[surfels.sheets])

    near_face = _near_a_face(surfels.positions, prediction.shape, 3 * scale.stride + scale.thickness / 2)
    sizes, rim, support = surfels.totals(), surfels.totals(rims.on_rim), surfels.totals(surfels.strengths)
    cut_short = surfels.totals(rims.on_rim & near_face) > _CORNER_RIM * rim
    chosen |= cut_short & (support > CLEAR * sizes)
    chosen &= rim < _STRIP * sizes

    lower, upper, gaps = surfels.stacked()

    def share_against(others: Mask) -> Floats:
        against = np.zeros(len(surfels), np.bool_)
        for own, other in ((lower, upper), (upper, lower)):
            against[own[(gaps < _PLY * scale.spacing) & others[other]]] = True
        return surfels.totals(against) / sizes

    # A faint ridge all along a clear one is its echo.
    chosen &= (support > _ECHO * sizes) | (share_against(surfels.strengths > CLEAR) < 0.6)
    clear = surfels.totals(areas * (surfels.strengths > CLEAR))
    large = clear > min(min_area * scale.unit**2, _SMALL_PIECE * usual_piece)
    chosen |= large & (share_against(chosen[surfels.sheets]) < 0.3)
    numbers = np.full(surfels.count, -1, np.int32)
    numbers[np.flatnonzero(chosen)[np.argsort(levels[chosen], kind="stable")]] = np.arange(chosen.sum())
    return numbers


def _beyond(positions: Floats, shape: Shape, margin: float) -> Numbers:
    """For each position and axis: -1 or 1 if it is more than `margin` outside the volume on that side, or else 0."""
    return np.asarray((positions > np.subtract(shape, 1) + margin).astype(np.int32) - (positions < -margin))


def _near_a_face(positions: Floats, shape: Shape, margin: float) -> Mask:
    return any_in_row((positions < margin) | (positions > np.subtract(shape, 1 + margin, dtype=np.float32)))


def fill_gaps(
    surfels: Surfels, rim: Mask, field: LayerField, prediction: Prediction, longest_gap: int
) -> tuple[Surfels, Numbers, Floats]:
    """Carry each sheet along its level set, wherever the layering or the prediction supports it.

    Returns the surfels with the new ones after them, their neighbours, and each one's distance from any that was seen.
    """
    scale, reach = prediction.scale, longest_gap * prediction.scale.unit / 2
    near = Grid.of(_ALONE * scale.stride - field.distances_from(surfels.positions), field.spacing)
    guide = Guide(prediction.shape, field.channels, near, field.levels(surfels), prediction.brightness, _FAINT)
    # A sheet that ends at a face has left the volume, and is not looked for further along it.
    at_face = _near_a_face(surfels.positions, prediction.shape, _AT_A_FACE * scale.stride)
    reaches = np.where(rim, np.where(at_face, min(reach, _TO_A_FACE * scale.stride), reach), -1).astype(np.float32)
    growth = grow(surfels.positions, surfels.normals, surfels.sheets, reaches, guide, _STEP * scale.stride)
    padding = (0, len(growth.positions) - len(surfels))
    strengths, on_flank = np.pad(surfels.strengths, padding), np.pad(surfels.on_flank, padding)
    lines = np.pad(surfels.lines, padding, constant_values=-1)
    grown = Surfels(growth.positions, growth.normals, strengths, on_flank, lines, growth.sheets)
    # Fronts that meet may be well out of level.
    neighbours = neighbours_of(grown, prediction, depth=1.6)
    supported, open_edge = prediction.together(
        lambda: _supported(grown, growth, neighbours, prediction, reach),
        lambda: lengths(outward_directions(grown.positions, grown.normals, neighbours)) > 0.3,
    )
    kept = np.flatnonzero(_tidied(supported, growth.distances > 0, open_edge, neighbours))
    return grown.take(kept), neighbours_among(neighbours, kept, grown.normals, _CREASE), growth.distances[kept]


def _supported(grown: Surfels, growth: Growth, neighbours: Numbers, prediction: Prediction, reach: float) -> Mask:
    """What lies between two parts of a sheet, or inside the prediction, or on a short way to a face."""
    scale, new = prediction.scale, growth.distances > 0
    # A front that runs along another sheet's ridge meets no air, and could go on for ever.
    within_reach = growth.distances < reach + 2 * scale.stride

    def on_the_way_to(ends: Mask) -> Mask:
        # Fronts meet at once in a mere notch of a rim, and that must not raise a bump.
        slack = np.minimum(growth.distances / 2 - scale.stride, scale.stride)
        left = left_after_walking(growth, neighbours, (growth.distances + slack) * (ends & within_reach))
        return np.asarray(left > np.maximum(_BULGE * growth.distances - 2 * scale.stride, 0))

    bridging = on_the_way_to(where_fronts_meet(growth, neighbours))
    allowed_air = (
        _TO_A_FACE + _TO_A_FACE_IF_BROKEN * _brokenness(grown, growth, bridging, scale.stride)
    ) * scale.stride

    first = int(np.count_nonzero(~new))  # the new ones come last, and only they are in question
    facing = find_facing(grown.positions, grown.normals, grown.sheets, prediction.shape, 3 * scale.stride, first)
    positions, origins, air = grown.positions[first:], grown.positions[growth.origins[first:]], growth.air[first:]
    # What is bright beside another sheet's clear ridge belongs to that sheet.
    close = facing.gaps[first:] < _CROWDED * scale.spacing
    crowded = any_in_row(close & (grown.strengths[facing.partners[first:]] > CLEAR))
    bright = (prediction.brightness.at(positions) > _FAINT) & ~crowded & (air < allowed_air)
    faces = _beyond(positions, prediction.shape, -1)
    heading_out = faces * units(positions - origins) > 0.3
    # A front that starts beside a face only runs along it.
    beside = faces == _beyond(origins, prediction.shape, -2 * scale.stride)
    far = growth.distances[first:] > 2.5 * scale.stride
    leaving = any_in_row(heading_out & ~(beside & far[:, None]))
    leaving &= (air < allowed_air) & (~crowded | (air < _TO_A_FACE * scale.stride))
    return np.asarray(~new | bridging | on_the_way_to(np.pad(leaving, (first, 0))) | np.pad(bright, (first, 0)))


def _brokenness(grown: Surfels, growth: Growth, bridging: Mask, stride: int) -> float:
    """The share of the surface that had to be bridged. The more a model breaks its sheets, the less an end means."""
    bridged = grown.totals(bridging & (growth.air > _DEEP * stride))
    # A gap in one sheet or two is an accident, and says nothing of the model.
    return float(np.sort(bridged)[:-_ACCIDENTS].sum() / np.count_nonzero(growth.distances == 0))


def _tidied(supported: Mask, new: Mask, open_edge: Mask, neighbours: Numbers) -> Mask:
    """Drop the supported islands, and fill the holes and bays that are mostly enclosed. The `new` ones come last."""
    count = len(new)
    first = count - np.count_nonzero(new)
    places = np.flatnonzero(neighbours[first:] >= 0)
    rows, others = first + places // neighbours.shape[1], neighbours[first:].take(places)
    regions = connected(neighbours, np.where(new, supported, 2).astype(np.int32))
    attached = np.bincount(regions[rows], ~new[others], count) > 0
    ashore = np.bincount(rows, supported[others], count) > 0
    shore, mouth = np.bincount(regions, ashore, count), np.bincount(regions, open_edge, count)
    return np.asarray(~new | np.where(supported, attached[regions], (shore > _BAY * mouth)[regions]))

"""From a prediction to whole, separate sheets, each a smooth surface of surfels. `docs/repair.md` has the method."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..kernels.bits import Mask, Probabilities, Shape
from ..kernels.filters import Floats
from ..kernels.surfels import MOST_NEIGHBOURS, neighbours_among, outward_directions
from ..kernels.threads import keeping_threads
from ..kernels.vectors import Numbers, dots, lengths, units
from .gaps import choose_sheets, fill_gaps
from .layers import LayerField, Layering
from .ordering import join
from .pieces import FEWEST_SURFELS, Rims, find_pieces, neighbours_of
from .refining import in_line, refine
from .ridges import CLEAR, Prediction, Scale, Surfels, find_ridges
from .winding import Half, halves, winds

_SURENESS = (0.3, 0.0)  # the sure joins come first, and sharpen the field for the others
_ALONG_THE_LAYERS = 0.75  # the cosine between a surfel and the field
_ROUGHLY_ALONG = 0.45  # the same, against a coarse layering
_LAYERED = 0.4  # of the surfels must be in pieces that agree with it
_OPEN_EDGE = 0.4  # the length of a surfel's outward direction
_LARGE_PIECE = 100  # clear surfels
_OVERRULING = 0.7  # the strength from which a surfel is believed against the field, as on a tight fold


@dataclass(frozen=True)
class Tracing:
    """The sheets of one volume, or of each half, are numbered in their order through the stack, as normals point."""

    shape: Shape
    scale: Scale
    surfels: Surfels
    """Some lie just outside the volume, so that the sheets reach its faces."""
    neighbours: Numbers
    """For each surfel, those next to it on its sheet, padded with -1."""
    interpolated: Mask
    """For each surfel, whether it was placed from the layering, with no ridge of its sheet beside it."""
    room: Floats
    """For each surfel, the distance to the nearest other sheet, or infinity."""
    ends: Floats
    """For each surfel where its sheet ends in air, the way out; 0 for the others."""
    second_half: int = 0
    """Round the scroll's axis: the first sheet of the second half. Those of one half go on into those of the other."""


class _Stack(NamedTuple):
    """The pieces, joined into sheets."""

    sheets: Surfels
    rims: Rims
    """Those that the pieces had."""
    field: LayerField
    usual_piece: float
    """The area of the piece that a typical surfel is on."""


@keeping_threads()
def trace(probabilities: Probabilities, *, level: float, longest_gap: int, min_area: int, stiffness: float) -> Tracing:
    """Find the sheets of a prediction. The parameters are those of `refit_sheets`."""
    return _traced(*find_ridges(probabilities, level), longest_gap, min_area, stiffness)


def _traced(
    prediction: Prediction, ridges: Surfels, longest_gap: int, min_area: int, stiffness: float, half: Half | None = None
) -> Tracing:
    pieces = half.pieces(ridges, prediction) if half else find_pieces(ridges, prediction)
    try:
        stack = _stack(pieces, half.whole if half else None, prediction, longest_gap)
        if not half and winds(stack.sheets, stack.rims, prediction):
            in_half = partial(_traced, prediction, ridges, longest_gap, min_area, stiffness)
            both = halves(stack.sheets, prediction)
            return _joined(prediction.together(*(partial(in_half, half) for half in both)), both, prediction)
        surfels, rim = _chosen(stack, prediction, min_area)
    except _NothingLeft:
        return _nothing(ridges, prediction)
    surfels, neighbours, distances = fill_gaps(surfels, rim, stack.field, prediction, longest_gap)
    surfels, room = refine(surfels, neighbours, prediction, stiffness)
    kept = np.flatnonzero(in_line(surfels, neighbours))
    neighbours = neighbours_among(neighbours, kept, surfels.normals, -1)
    surfels, interpolated = surfels.take(kept), distances[kept] > 1.5 * prediction.scale.stride
    ends = _ends(surfels, neighbours, prediction)
    return Tracing(prediction.shape, prediction.scale, surfels, neighbours, interpolated, room[kept], ends)


def _nothing(ridges: Surfels, prediction: Prediction) -> Tracing:
    none, no_neighbours = ridges.take(np.empty(0, np.int64)), np.empty((0, MOST_NEIGHBOURS), np.int32)
    return Tracing(prediction.shape, prediction.scale, none, no_neighbours, none.on_flank, none.strengths, none.normals)


def _joined(tracings: list[Tracing], both: tuple[Half, Half], prediction: Prediction) -> Tracing:
    """What each half holds, as one tracing. Whatever lies level with a surfel is its neighbour, so a turn goes on."""
    one, other = tracings
    kept = np.r_[both[0].holds(one.surfels.positions), both[1].holds(other.surfels.positions)]
    first = one.surfels.count
    surfels = Surfels.joined([one.surfels, replace(other.surfels, sheets=other.surfels.sheets + first)]).take(kept)
    neighbours = neighbours_of(replace(surfels, sheets=np.zeros_like(surfels.sheets)), prediction, depth=0.5)
    interpolated, room = np.r_[one.interpolated, other.interpolated][kept], np.r_[one.room, other.room][kept]
    ends = np.r_[one.ends, other.ends][kept]
    return Tracing(one.shape, one.scale, surfels, neighbours, interpolated, room, ends, first)


def _ends(surfels: Surfels, neighbours: Numbers, prediction: Prediction) -> Floats:
    outwards = outward_directions(surfels.positions, surfels.normals, neighbours)
    rim, ends = np.flatnonzero(lengths(outwards) > _OPEN_EDGE), np.zeros_like(outwards)
    ways = units(outwards[rim])
    # At a crease the surfels stop too, but the prediction goes on.
    ahead = prediction.brightness.at(surfels.positions[rim] + prediction.scale.stride * ways)
    ends[rim] = ways * (ahead < 0.5)[:, None]
    return ends


class _NothingLeft(Exception):
    """No surfel has passed one of the stages."""


def _some(surfels: Surfels) -> Surfels:
    if not len(surfels):
        raise _NothingLeft
    return surfels


def _stack(pieces: Surfels, guides: Surfels | None, prediction: Prediction, longest_gap: int) -> _Stack:
    pieces = _keep(pieces, _in_layers(_some(pieces), prediction))
    usual_piece = float(np.median(pieces.totals(pieces.areas)[pieces.sheets])) * prediction.scale.stride**2
    field = LayerField.fit(pieces, guides or pieces, prediction)
    sheets = pieces = _keep(pieces, _follows_layers(pieces, field.gradients(pieces.positions)))

    field, rims = prediction.together(partial(field.refit, pieces), partial(Rims.of, pieces, prediction))
    for sureness in _SURENESS:
        sheets = join(sheets, rims, field, prediction, longest_gap, sureness)
        field = field.refit(sheets)
    return _Stack(sheets, rims, field, usual_piece)


def _chosen(stack: _Stack, prediction: Prediction, min_area: int) -> tuple[Surfels, Mask]:
    """The sheets as far as they were seen, and the surfels that they may grow from."""
    surfels = _conform(stack.sheets, stack.field, prediction.scale)
    rims = Rims.of(surfels, prediction)
    choose = partial(choose_sheets, surfels, rims, stack.field, prediction, min_area, stack.usual_piece)
    numbers, seams = prediction.together(choose, partial(rims.seams, surfels, prediction.scale.stride))
    sheets, free = numbers[surfels.sheets], rims.on_rim & rims.in_line
    free[seams] = False  # another sheet goes on from there
    return _some(replace(surfels, sheets=sheets).take(sheets >= 0)), free[sheets >= 0]


def _keep(surfels: Surfels, chosen: Mask) -> Surfels:
    """The chosen surfels, less the scraps that this leaves."""
    surfels = surfels.take(chosen & (surfels.totals(chosen) >= FEWEST_SURFELS)[surfels.sheets])
    return _some(surfels).regrouped(surfels.sheets)


def _in_layers(surfels: Surfels, prediction: Prediction) -> Mask:
    """Leaves out the small or faint pieces that the clear ridges round them give no direction to, or another one."""
    ridges = replace(surfels, strengths=surfels.strengths * np.where(surfels.on_flank, 1e-4, 1).astype(np.float32))
    layering = Layering.of(ridges, prediction, 6 * prediction.scale.stride)
    along = dots(layering.at(surfels.positions), surfels.normals) > _ROUGHLY_ALONG
    sizes = surfels.totals()
    agreeing, clear = surfels.totals(along) > sizes / 2, surfels.totals(surfels.strengths > CLEAR)
    large = clear > _LARGE_PIECE
    if sizes[agreeing | large].sum() < _LAYERED * len(surfels):
        # Among shapeless blobs, some pieces agree with their surroundings by chance.
        agreeing, large = np.zeros_like(agreeing), large & (clear > 0.75 * sizes)
    return np.asarray((agreeing | large)[surfels.sheets] & (along | ~surfels.on_flank))


def _follows_layers(surfels: Surfels, gradients: Floats) -> Mask:
    """Leaves out the end walls of bundles, and pieces that stand across the layers, such as bridges."""
    along = dots(units(gradients), surfels.normals) > _ALONG_THE_LAYERS
    sizes = surfels.totals()
    across = (surfels.totals(along) < 0.2 * sizes) & (sizes < 0.2 * sizes.max())
    return np.asarray((along | (surfels.strengths > _OVERRULING)) & ~across[surfels.sheets])


def _conform(surfels: Surfels, field: LayerField, scale: Scale) -> Surfels:
    """Make the joined sheets agree with the field, which knows better than a weak ridge."""
    gradients = field.gradients(surfels.positions)
    misses = abs(field.at(surfels.positions) - field.levels(surfels)[surfels.sheets])
    on_level = (misses < scale.stride * lengths(gradients)) | (surfels.strengths > _OVERRULING)
    chosen = on_level & _follows_layers(surfels, gradients)
    # Where the ends of two joined pieces overlap, the sheet runs somewhere between them.
    lower, upper, gaps = surfels.stacked()
    twice = (surfels.sheets[lower] == surfels.sheets[upper]) & (gaps < 13 * scale.stride)
    twice &= (np.bincount(surfels.sheets[lower], twice, surfels.count) < 0.2 * surfels.totals())[surfels.sheets[lower]]
    chosen[lower[twice]] = chosen[upper[twice]] = False
    doubt = np.clip(1 - surfels.strengths / np.float32(0.8), 0, 1)[:, None]
    return _keep(replace(surfels, normals=units((1 - doubt) * surfels.normals + doubt * units(gradients))), chosen)

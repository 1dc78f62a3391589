"""From a prediction to whole, separate sheets, each a smooth surface of surfels. `docs/repair.md` has the method."""

from dataclasses import dataclass, replace

import numpy as np

from ..kernels.bits import Mask, Probabilities, Shape
from ..kernels.filters import Floats
from ..kernels.relaxation import Forces, find_facing, relax
from ..kernels.surfels import MOST_NEIGHBOURS, connected, fitted_normals, neighbours_among, smoothed_normals
from ..kernels.vectors import Numbers, dots, lengths, units
from .gaps import choose_sheets, fill_gaps
from .layers import LayerField, Layering
from .ordering import join
from .pieces import FEWEST_SURFELS, Rims, find_pieces
from .ridges import CLEAR, Prediction, Scale, Surfels, find_ridges

_SURENESS = (0.3, 0.0)  # the sure joins come first, and sharpen the field for the others
_ALONG_THE_LAYERS = 0.9  # the cosine between a surfel and the field
_ROUGHLY_ALONG = 0.7
_LARGE_PIECE = 100  # clear surfels
_OVERRULING = 0.7  # the strength from which a surfel is believed against the field, as on a tight fold
_STIFFNESS = 5.0  # the pull of a neighbour at a stiffness of 1; that of a clear ridge is 1
_INERTIA = 0.005  # the pull of the place that the field gave a surfel, so that none drifts freely
_FLANK_WEIGHT = 0.3
_PUSH, _CENTRING = 0.5, 0.3
_CLEAR_SPACING = 0.7  # of the least spacing, where both sheets are clear
_BEND = 0.99  # the cosine by which smoothing may turn a clear ridge's normal
_ROUNDS, _SWEEPS, _SMOOTHING = 3, 25, 5


@dataclass(frozen=True)
class Tracing:
    """The sheets of one volume. They are numbered in their order through the stack, the way that normals point."""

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


def trace(probabilities: Probabilities, *, level: float, longest_gap: int, min_area: int, stiffness: float) -> Tracing:
    """Find the sheets of a prediction. The parameters are those of `refit_sheets`."""
    prediction, surfels = find_ridges(probabilities, level)
    surfels = find_pieces(surfels, prediction)
    if len(surfels):
        surfels = _keep(surfels, _in_layers(surfels, prediction))
    if not len(surfels):
        return _no_sheets(surfels, prediction)
    usual_piece = float(np.median(surfels.totals(surfels.areas)[surfels.sheets])) * prediction.scale.stride**2

    field = LayerField.fit(surfels, prediction)
    surfels = _keep(surfels, _follows_layers(surfels, field.gradients(surfels.positions)))
    if not len(surfels):
        return _no_sheets(surfels, prediction)
    rims = Rims.of(surfels, prediction)
    for sureness in _SURENESS:
        field = field.refit(surfels)
        surfels = join(surfels, rims, field, prediction, longest_gap, sureness)
    field = field.refit(surfels)
    surfels = _conform(surfels, field, prediction.scale)
    if not len(surfels):
        return _no_sheets(surfels, prediction)

    rims = Rims.of(surfels, prediction)
    sheets = choose_sheets(surfels, rims, field, prediction, min_area, usual_piece)[surfels.sheets]
    surfels, rim = replace(surfels, sheets=sheets).take(sheets >= 0), rims.free(surfels, prediction.scale.stride)
    if not len(surfels):
        return _no_sheets(surfels, prediction)
    surfels, neighbours, distances = fill_gaps(surfels, rim[sheets >= 0], field, prediction, longest_gap)
    surfels = _refine(surfels, neighbours, prediction, stiffness)
    # A fin is a few surfels that stand out of their sheet; a spike is one that no ridge holds in line.
    parts = connected(neighbours, surfels.sheets)
    in_line = dots(surfels.normals, smoothed_normals(surfels.normals, neighbours, 1)) > _ALONG_THE_LAYERS
    kept = np.flatnonzero((np.bincount(parts)[parts] >= FEWEST_SURFELS) & (in_line | (surfels.strengths > CLEAR)))
    neighbours = neighbours_among(neighbours, kept, surfels.normals, -1)
    surfels, distances = surfels.take(kept), distances[kept]
    stride = prediction.scale.stride
    room = find_facing(surfels.positions, surfels.normals, surfels.sheets, prediction.shape, stride).gaps.min(axis=1)
    return Tracing(prediction.shape, prediction.scale, surfels, neighbours, distances > 1.5 * stride, room)


def _no_sheets(surfels: Surfels, prediction: Prediction) -> Tracing:
    neighbours = np.empty((0, MOST_NEIGHBOURS), np.int32)
    return Tracing(prediction.shape, prediction.scale, surfels, neighbours, surfels.on_flank, surfels.strengths)


def _keep(surfels: Surfels, chosen: Mask) -> Surfels:
    """The chosen surfels, less the scraps that this leaves."""
    surfels = surfels.take(chosen & (surfels.totals(chosen) >= FEWEST_SURFELS)[surfels.sheets])
    return surfels.regrouped(surfels.sheets)


def _in_layers(surfels: Surfels, prediction: Prediction) -> Mask:
    """Leaves out the small or faint pieces that the clear ridges round them give no direction to, or another one."""
    ridges = replace(surfels, strengths=surfels.strengths * np.where(surfels.on_flank, 1e-4, 1).astype(np.float32))
    layering = Layering.of(ridges, prediction, 6 * prediction.scale.stride)
    along = dots(layering.at(surfels.positions), surfels.normals) > _ROUGHLY_ALONG
    sizes = surfels.totals()
    sound = (surfels.totals(along) > sizes / 2) | (surfels.totals(surfels.strengths > CLEAR) > _LARGE_PIECE)
    # Among shapeless blobs, a few pieces agree with their surroundings by chance.
    return np.asarray(sound[surfels.sheets] & (along | ~surfels.on_flank) & (sizes[sound].sum() > 0.4 * len(surfels)))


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


def _refine(surfels: Surfels, neighbours: Numbers, prediction: Prediction, stiffness: float) -> Surfels:
    """Move all the surfaces together: smooth, on their ridges, sharing out each bundle, and a spacing apart."""
    scale, positions, normals = prediction.scale, surfels.positions, surfels.normals
    clear = surfels.strengths > 0.5
    unsure = np.flatnonzero(~clear).astype(np.int32)
    weights = surfels.strengths**2 * np.where(surfels.on_flank, _FLANK_WEIGHT, 1).astype(np.float32)
    # Closer than this, two sheets could not be drawn apart.
    spacings = np.maximum(scale.spacing * np.where(clear, _CLEAR_SPACING, 1), 4.0).astype(np.float32)
    for _ in range(_ROUNDS):
        normals = _smoothed(normals, neighbours, clear, _SMOOTHING)
        facing = find_facing(positions, normals, surfels.sheets, prediction.shape, scale.stride)
        targets = dots(surfels.positions - positions, normals)
        # A weak ridge that the smooth sheet has left was an outlier. A clear one keeps its hold.
        trust = weights / (1 + ~clear * (targets / np.float32(scale.unit)) ** 2) + np.float32(_INERTIA)
        centring = _CENTRING / scale.contrast
        forces = Forces(targets, trust, _STIFFNESS * stiffness, spacings, _PUSH, unsure, scale.thickness, centring)
        shifts = relax(positions, normals, neighbours, facing, prediction.smooth, forces, _SWEEPS)
        positions = positions + np.clip(shifts, -scale.stride, scale.stride)[:, None] * normals
        normals = fitted_normals(positions, normals, neighbours)
    return replace(surfels, positions=positions, normals=_smoothed(normals, neighbours, clear, 1))


def _smoothed(normals: Floats, neighbours: Numbers, clear: Mask, rounds: int) -> Floats:
    """Smoothing that would turn a clear ridge's normal far is flattening a fold, so there it is left undone."""
    smoothed = smoothed_normals(normals, neighbours, rounds)
    folded = np.minimum((1 - dots(normals, smoothed)) / np.float32(1 - _BEND), 1) * clear
    return units(smoothed + folded[:, None] * (normals - smoothed))

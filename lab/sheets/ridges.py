"""From a prediction to surfels on its ridges, at the prediction's own scale."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..kernels.bits import Mask, Probabilities, Shape
from ..kernels.filters import Floats, gaussian, kernel_input
from ..kernels.peaks import Peaks, find_peaks
from ..kernels.threads import call_in_threads
from ..kernels.vectors import Grid, Numbers, dots, units
from ..kernels.words import Indices

CLEAR = 0.6
"""The strength above which a ridge is plainly one sheet."""
WEAKEST = 0.13
"""The strength below which a ridge is not followed."""

_STRIDE, _FINE_STRIDE = 4, 3  # voxels between surfels, at a unit of 1
_SHARP = 0.5  # radians from one line to the next
_CREASED = 0.018  # of the clear ridges must turn so sharply for the finer stride
_SLAB = 2  # strides
_DIMMEST = 0.3  # contrast is scaled up no further, or mere noise would pass for sheets
_PROMINENCE = 0.08  # of the contrast, that a peak must rise and fall by
_STEEPEST = 1.1  # the slope past which the lines along another axis see a sheet better
_BUNDLE = 1.55  # thicknesses, from which a ridge is more than one sheet
_FLANK_STRENGTH = 0.45
_DISTINCT = 0.05  # of the surfels must be clear
_GOLDEN_RATIO = 0x9E3779B9  # of 2^32
# Of the scans that the lengths here were chosen on, in voxels: a thin and a thick model's ridge, and a narrow gap.
_THICKNESS, _THICKEST, _CLOSE = 3.5, 6.0, 9.0
_USUAL_UNITS = (0.72, 1.45)
_SPACINGS = (0.7, 0.9)  # of the narrowest gaps that a prediction shows: it has lost those that were narrower


@dataclass(frozen=True)
class Scale:
    """What a prediction says of itself."""

    thickness: float = _THICKNESS
    """The width of a clear ridge, in voxels."""
    gap: float = _CLOSE
    """The least distance between the middles of two clear ridges, in voxels."""
    unit: float = 1.0
    """Its resolution: 1 for the competition's scans, and 2 for twice as many voxels across."""
    stride: int = _STRIDE
    """Voxels between surfels."""
    creased: float = 0.0
    """The share of the clear ridges that bend too sharply for that stride."""

    @property
    def spacing(self) -> float:
        """The least distance between two sheets. The thicker the ridges, the more of the narrow gaps they hide."""
        return self.gap * float(np.clip(0.48 * self.gap / self.thickness, *_SPACINGS))


@dataclass(frozen=True)
class Surfels:
    """Points on sheets, with their normals. Each array has a row for each."""

    positions: Floats
    """(z, y, x), in voxels."""
    normals: Floats
    strengths: Floats
    """From 1 on a clear ridge down to 0 where none was seen."""
    on_flank: Mask
    """Whether it lies just inside the face of a bundle, and not in the middle of a ridge."""
    lines: Numbers
    """The line that it was found on. Those of one line follow each other in order."""
    sheets: Numbers
    """Its sheet, or its piece of one, numbered from 0."""

    @classmethod
    def joined(cls, parts: Sequence["Surfels"]) -> "Surfels":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, chosen: Mask | Indices) -> "Surfels":
        indices = np.flatnonzero(chosen) if chosen.dtype == np.bool_ else chosen
        return Surfels(*(getattr(self, field.name).take(indices, axis=0) for field in fields(self)))

    def regrouped(self, groups: Numbers | Indices) -> "Surfels":
        """With `groups` as its sheets, numbered without gaps and in their order."""
        numbers = np.cumsum(np.bincount(groups) > 0, dtype=np.int32) - 1
        return replace(self, sheets=numbers[groups])

    @cached_property
    def count(self) -> int:
        """The number of sheets."""
        return int(self.sheets.max(initial=-1)) + 1

    @cached_property
    def areas(self) -> Floats:
        """The surface that each stands for, in squared strides."""
        z, y, x = abs(self.normals).T
        return np.asarray(1 / np.maximum(np.maximum(z, y), x))

    def totals(self, values: Floats | Mask | None = None) -> Floats:
        """The sum of `values`, or the number of surfels, on each sheet."""
        return np.bincount(self.sheets, values, self.count).astype(np.float32)

    def stacked(self, depth: int = 1) -> tuple[Indices, Indices, Floats]:
        """The pairs that are `depth` apart on a line and face the same way: the lower, the upper, and their gap."""
        first = np.flatnonzero(self.lines[depth:] == self.lines[:-depth])
        normals = self.normals.take(first, axis=0)
        heights = dots((self.positions[depth:] - self.positions[:-depth]).take(first, axis=0), normals)
        parallel = dots(normals, self.normals.take(first + depth, axis=0)) > 0.5
        first, heights = first[parallel], heights[parallel]
        return first + depth * (heights < 0), first + depth * (heights >= 0), abs(heights)


def one_in(step: float, count: int) -> Indices:
    """About every `step`th of `count` rows. A fixed step would fall in with the lines, and miss whole rims."""
    return np.flatnonzero(np.arange(count, dtype=np.uint32) * np.uint32(_GOLDEN_RATIO) < 2**32 / step)


@dataclass(frozen=True)
class Prediction:
    """What is kept of a prediction once its ridges are found."""

    shape: Shape
    scale: Scale
    brightness: Grid
    """Blurred by one unit, and from 0 in air to 1 on a clear sheet."""

    def together(self, *calls: Callable[[], Any]) -> list[Any]:
        """Each call's result, in threads if the volume is worth it. The longest goes first."""
        return call_in_threads(*calls, voxels=math.prod(self.shape))


def find_ridges(probabilities: Probabilities, level: float) -> tuple[Prediction, Surfels]:
    """Surfels on the ridges that reach `level` of a clear sheet's height. Their normals have either sign."""
    prediction, surfels = _scan(probabilities, level, Scale())
    # Noise has ridges too, but hardly any that stand well above the air beside them.
    distinct = surfels.strengths > np.where(surfels.on_flank, CLEAR * _FLANK_STRENGTH, CLEAR)
    if np.count_nonzero(distinct) <= _DISTINCT * len(surfels):
        return prediction, surfels.take(np.empty(0, np.int64))
    unit = _resolution(prediction.scale)
    # The wider lattice takes half the time, and follows all but the tightest folds.
    stride = max(2, round(unit * (_FINE_STRIDE if prediction.scale.creased > _CREASED else _STRIDE)))
    if (unit, stride) == (1, _STRIDE):
        return prediction, surfels
    return _scan(probabilities, level, Scale(unit=unit, stride=stride))


def _resolution(scale: Scale) -> float:
    """A thick model and a sparse stack each look like a finer scan, so only both together are taken for one."""
    unit = min(scale.thickness / _THICKNESS, scale.gap / _CLOSE)
    unit = max(unit, scale.thickness / _THICKEST)
    return 1.0 if _USUAL_UNITS[0] < unit < _USUAL_UNITS[1] else float(np.clip(unit, 0.5, 4))


def _scan(probabilities: Probabilities, level: float, scale: Scale) -> tuple[Prediction, Surfels]:
    stride, step = scale.stride, scale.stride // 2
    coarse, lattices = _blurred(probabilities, scale.unit, step, stride)
    sample = coarse[::2, ::3, ::3].ravel()
    # Not the maximum: one bright speck says nothing of a dim model's sheets.
    dark, top = np.quantile(sample, [0.1, 0.998]).tolist()
    contrast = max(float(np.quantile(sample[sample >= (dark + top) / 2], 0.75)) - dark, _DIMMEST)

    def along(axis: int) -> "_Ridges":
        found = find_peaks(lattices[axis], stride, dark + level * contrast, _PROMINENCE * contrast)
        steepness = np.maximum(abs(found.slopes[..., 0]), abs(found.slopes[..., 1]))
        seen = np.flatnonzero((steepness[:, 0] < _STEEPEST) | (steepness[:, 1] < _STEEPEST))
        found = Peaks._make(array.take(seen, axis=0) for array in found)
        feet = np.column_stack(np.divmod(found.lines, lattices[axis].shape[1])) * stride + stride // 2
        return _Ridges.of(
            axis, found._replace(lines=3 * found.lines + axis, contrasts=found.contrasts / contrast), feet
        )

    ridges = call_in_threads(*(partial(along, axis) for axis in range(3)), voxels=probabilities.size)
    # A ridge that is partly a bundle is wider, never narrower, so the single ones are among the narrow half.
    clear = np.concatenate([part.widths[part.is_clear] for part in ridges])
    thickness = float(np.quantile(clear, 0.4)) if len(clear) else _THICKNESS * scale.unit
    scale = replace(scale, thickness=thickness, creased=sum(part.creases for part in ridges) / max(len(clear), 1))
    placed = call_in_threads(*(partial(part.surfels, thickness) for part in ridges), voxels=probabilities.size)
    surfels = Surfels.joined(placed)
    coarse -= dark
    coarse /= contrast
    depth, height, width = probabilities.shape
    scale = replace(scale, gap=_least_gap(surfels, scale))
    return Prediction((depth, height, width), scale, Grid.of(coarse, step)), surfels


def _blurred(probabilities: Probabilities, sigma: float, step: int, stride: int) -> tuple[Floats, list[Floats]]:
    """The blurred volume at every `step`th voxel, and for each axis on lines along it that are `stride` apart.

    It is blurred a slab at a time, and never stored whole: that would take as long again.
    """
    probabilities, lines = kernel_input(probabilities), slice(stride // 2, None, stride)
    coarse = np.empty(probabilities[::step, ::step, ::step].shape, np.float32)
    lattices = [np.empty(np.moveaxis(probabilities, axis, 2)[lines, lines].shape, np.float32) for axis in range(3)]
    depth, rows = _SLAB * math.lcm(step, stride), np.zeros(probabilities.shape[:2], np.bool_)
    rows[::step, ::step] = rows[lines] = rows[:, lines] = True

    def blur(z: int) -> None:
        slab = gaussian(probabilities, sigma, slice(z, z + depth), rows[z : z + depth])
        coarse[z // step : (z + depth) // step] = slab[::step, ::step, ::step]
        lattices[0][..., z : z + depth] = np.moveaxis(slab, 0, 2)[lines, lines]
        for axis in (1, 2):
            lattices[axis][z // stride : (z + depth) // stride] = np.moveaxis(slab, axis, 2)[lines, lines]

    call_in_threads(*(partial(blur, z) for z in range(0, len(probabilities), depth)), voxels=probabilities.size)
    return coarse, lattices


def _secants(slopes: Floats) -> Floats:
    return np.asarray(np.sqrt(1 + slopes[..., 0] ** 2 + slopes[..., 1] ** 2))


@dataclass(frozen=True)
class _Ridges:
    """The peaks on the lines along one axis."""

    axis: int
    peaks: Peaks
    feet: Numbers
    """Where each one's line stands."""
    middle_slopes: Floats
    widths: Floats
    is_clear: Mask
    creases: int
    """How many of the clear ones turn sharply."""

    @classmethod
    def of(cls, axis: int, peaks: Peaks, feet: Numbers) -> "_Ridges":
        slopes = np.where(np.isnan(peaks.slopes), peaks.slopes[:, ::-1], peaks.slopes)
        middle_slopes = (slopes[:, 0] + slopes[:, 1]) / 2
        widths = (peaks.edges[:, 1] - peaks.edges[:, 0]) / _secants(middle_slopes)
        is_clear = np.minimum(*peaks.contrasts.T) > CLEAR
        # A fold bends both edges the same way, and a bump only one.
        turns = peaks.bends / (1 + peaks.slopes**2)
        sharp = [(np.minimum(*edges) > _SHARP) | (np.maximum(*edges) < -_SHARP) for edges in turns.T]
        return cls(axis, peaks, feet, middle_slopes, widths, is_clear, int(((sharp[0] | sharp[1]) & is_clear).sum()))

    def surfels(self, thickness: float) -> Surfels:
        """One in the middle of each ridge, and one on each flank of a bundle."""
        peaks, widths = self.peaks, self.widths
        places = peaks.edges + thickness / 2 * _secants(peaks.slopes) * np.array([1, -1], np.float32)
        slopes = peaks.slopes.copy()
        strengths = np.float32(_FLANK_STRENGTH) * np.minimum(peaks.contrasts, 1)
        strengths *= (places[:, 1] - places[:, 0] > 0.4 * thickness)[:, None]
        single = widths < _BUNDLE * thickness
        narrowness = np.clip(1 - 1.2 * (widths / thickness - 1.15), 0, 1)
        before, after = peaks.contrasts.T
        np.copyto(places[:, 0], (peaks.edges[:, 0] + peaks.edges[:, 1]) / 2, where=single)
        np.copyto(slopes[:, 0].T, self.middle_slopes.T, where=single)
        np.copyto(strengths[:, 0], np.minimum(np.sqrt(before * after), 1) * narrowness, where=single)
        strengths[:, 1] *= ~single

        gentle = np.maximum(abs(slopes[..., 0]), abs(slopes[..., 1])) < _STEEPEST
        chosen = np.flatnonzero((strengths > WEAKEST) & gentle)
        peak = chosen // 2
        positions = np.column_stack([self.feet.take(peak, axis=0), places.take(chosen)]).astype(np.float32)
        normals = units(np.column_stack([-slopes.reshape(-1, 2).take(chosen, axis=0), np.ones(len(peak), np.float32)]))
        order = np.insert([0, 1], self.axis, 2)  # from (row, column, along the line) to (z, y, x)
        vectors = positions.take(order, axis=1), normals.take(order, axis=1)
        return Surfels(
            *vectors, strengths.take(chosen), ~single[peak], peaks.lines[peak], np.zeros_like(peak, np.int32)
        )


def _least_gap(surfels: Surfels, scale: Scale) -> float:
    lower, upper, gaps = surfels.stacked()
    gaps = gaps[np.minimum(surfels.strengths[lower], surfels.strengths[upper]) > 0.5]
    # Where the sheets all lie far apart, they say nothing of how close they can come.
    usual = 0.9 * _CLOSE * scale.unit
    return min(float(np.quantile(gaps, 0.05)), max(usual, 2.2 * scale.thickness)) if len(gaps) else usual

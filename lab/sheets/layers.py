"""The layer field: one smooth function of position whose level sets run along the sheets.

It is what seismic interpretation calls relative geologic time. It grows by about 1 for each voxel through the stack,
faster where the sheets converge, so it carries a sheet's place between its neighbours across a gap.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import scipy

from ..kernels.bits import Shape
from ..kernels.filters import Floats, gaussian, gaussian_radius
from ..kernels.layers import solve_layers
from ..kernels.vectors import Grid, Reals, lengths, sample_channels
from .ridges import Prediction, Surfels, one_in

_SPACING = 2  # strides between nodes
_COARSEST = 4  # times that
_SLACK = 0.03  # how much the field's rate through the stack matters, against its direction
_ROUGHNESS = 0.02
_LEVELNESS = 3.0  # how much it matters that the field is the same all over a piece
_OUTLIER = 1.3  # strides from its piece's level, at which a surfel keeps half its weight
_RATES = (0.3, 3.0)
_ITERATIONS = 40


@dataclass(frozen=True)
class Layering:
    """The direction of the layers in each cell of a grid."""

    spacing: int
    normals: Floats
    """(3, cells...). They are shorter than 1 where the surfels nearby disagree, as inside a fold."""
    stiffness: Floats
    """Greater where there are surfels."""

    @classmethod
    def of(cls, surfels: Surfels, prediction: Prediction, spacing: int) -> "Layering":
        shape = tuple((n - 1) // spacing + 1 for n in prediction.shape)
        cells = np.ravel_multi_index(tuple((surfels.positions / spacing).astype(np.int64).T), shape, mode="clip")
        weights = surfels.strengths**2 * surfels.areas * (prediction.scale.stride / spacing) ** 2
        sums = [np.bincount(cells, weights * values, np.prod(shape)) for values in (*surfels.normals.T, 1)]
        filled = _filled(np.array(sums, np.float32).reshape(4, *shape))
        normals = filled[:3] / (filled[3] + np.float32(1e-20))
        normals /= np.maximum(np.sqrt((normals**2).sum(axis=0)), 0.9)
        return cls(spacing, normals, 0.3 + np.minimum(2 * filled[3], 1))

    @property
    def nodes(self) -> Shape:
        depth, height, width = self.stiffness.shape
        return depth + 1, height + 1, width + 1

    def at(self, positions: Floats) -> Floats:
        return sample_channels(self.normals, self.spacing, positions - self.spacing / 2)


def _filled(sums: Floats) -> Floats:
    """Each channel blurred, plus a little of the same on ever coarser grids, which speaks where nothing is near."""
    blurred = _blurred(sums, 0.6)
    _, depth, height, width = sums.shape
    if max(depth, height, width) > 2:
        even = np.pad(blurred, [(0, 0), (0, depth % 2), (0, height % 2), (0, width % 2)], mode="edge")
        halved = sum(even[:, z::2, y::2, x::2] for z, y, x in np.ndindex(2, 2, 2)) / np.float32(8)
        coarse = _filled(np.asarray(halved)).repeat(2, 1).repeat(2, 2).repeat(2, 3)[:, :depth, :height, :width]
        blurred += np.float32(0.1) * _blurred(coarse, 1)
    return blurred


def _blurred(channels: Floats, sigma: float) -> Floats:
    """Side by side as one volume, since rows this short are slow to blur."""
    margin, (count, depth, height, width) = gaussian_radius(sigma), channels.shape
    rows = channels.transpose(1, 2, 0, 3)[..., np.arange(-margin, width + margin).clip(0, width - 1)]
    blurred = gaussian(rows.reshape(depth, height, -1), sigma).reshape(depth, height, count, -1)
    return np.ascontiguousarray(blurred[..., margin : margin + width].transpose(2, 0, 1, 3))


@dataclass(frozen=True)
class LayerField:
    layering: Layering
    values: Floats
    """At the corners of the layering's cells."""

    @classmethod
    def fit(cls, surfels: Surfels, guides: Surfels, prediction: Prediction, coarseness: int = 1) -> "LayerField":
        """Level on each piece of the `surfels`, and along the `guides`.

        It is fitted on a coarse grid first, where its long waves settle quickly, and then on finer ones.
        """
        layering = partial(Layering.of, guides, prediction, coarseness * _SPACING * prediction.scale.stride)
        if coarseness == _COARSEST:
            own = layering()
            values = np.zeros(own.nodes, np.float32)
        else:
            coarse, own = prediction.together(partial(cls.fit, surfels, guides, prediction, 2 * coarseness), layering)
            values = _doubled(coarse.values, own.nodes)
        sample = _sample(surfels, coarseness)
        weights = _LEVELNESS * (sample.strengths / coarseness) ** 2
        return cls(own, values)._solved(np.ones_like(own.stiffness), sample, weights)

    def refit(self, surfels: Surfels) -> "LayerField":
        """Go on from this fit, with the rates that it found and less weight on the surfels that it missed."""
        sample = _sample(surfels, 1)
        misses = self.at(sample.positions) - self.levels(sample)[sample.sheets]
        weights = _LEVELNESS * sample.strengths**2 / (1 + (misses * _SPACING / (_OUTLIER * self.spacing)) ** 2)
        return self._solved(self._rates(), sample, weights)

    def _solved(self, rates: Floats, sample: Surfels, weights: Reals) -> "LayerField":
        layering, places = self.layering, sample.positions / self.spacing
        grid = layering.normals, layering.stiffness, rates * self.spacing
        values = solve_layers(self.values, *grid, _SLACK, _ROUGHNESS, places, weights, sample.sheets, _ITERATIONS)
        return LayerField(layering, values)

    def _rates(self) -> Floats:
        """How fast the field grows in each cell, against the mean of its level set, so that no layer shrinks away."""
        in_cells = self.channels[:, :-1, :-1, :-1] + self.channels[:, 1:, 1:, 1:]
        rates = gaussian((in_cells[1:] * self.layering.normals).sum(axis=0) / 2, 1)
        bands = ((in_cells[0] - in_cells[0].min()) / (2 * self.spacing)).astype(np.int64)
        means = np.bincount(bands.ravel(), rates.ravel()) / np.maximum(np.bincount(bands.ravel()), 1)
        return np.asarray(np.clip(rates / np.maximum(means, 0.1).astype(np.float32)[bands], *_RATES))

    @property
    def spacing(self) -> int:
        return self.layering.spacing

    @cached_property
    def channels(self) -> Floats:
        """(4, nodes...): the values, and their gradient for each voxel."""
        return np.array([self.values, *np.gradient(self.values, self.spacing)], np.float32)

    def at(self, positions: Floats) -> Floats:
        return Grid.of(self.values, self.spacing).at(positions)

    def gradients(self, positions: Floats) -> Floats:
        return sample_channels(self.channels[1:], self.spacing, positions)

    def levels(self, surfels: Surfels) -> Floats:
        """The field's value on each sheet."""
        weights = surfels.strengths**2
        return surfels.totals(weights * self.at(surfels.positions)) / (surfels.totals(weights) + np.float32(1e-9))

    def distances_from(self, positions: Floats) -> Floats:
        """For each node, about how many voxels away the nearest of these positions is."""
        nodes = np.ravel_multi_index(tuple(np.rint(positions / self.spacing).astype(int).T), self.values.shape, "clip")
        empty = np.bincount(nodes, minlength=self.values.size).reshape(self.values.shape) == 0
        return np.asarray(scipy.ndimage.distance_transform_edt(empty, self.spacing), np.float32)

    def areas(self, levels: Floats, shape: Shape) -> Floats:
        """The area of each of these level sets inside the volume, in square voxels, by the coarea formula."""
        side = self.spacing
        points = np.stack(np.meshgrid(*(np.arange(side - 1, n - side + 2, side) for n in shape)), -1).reshape(-1, 3)
        values = self.at(points.astype(np.float32))
        order = np.argsort(values)
        below = np.r_[0, np.cumsum(lengths(self.gradients(points.astype(np.float32)))[order], dtype=np.float64)]
        low, high = (np.searchsorted(values[order], levels + shift) for shift in (-side / 2, side / 2))
        return np.asarray((below[high] - below[low]) * side**2, np.float32)


def _sample(surfels: Surfels, coarseness: int) -> Surfels:
    """About one surfel to a cell."""
    return surfels.take(one_in(6 * coarseness**2 - 2, len(surfels)))


def _doubled(values: Floats, shape: Shape) -> Floats:
    for axis, size in enumerate(shape):
        coarse = np.moveaxis(values, axis, 0)
        fine = np.repeat(coarse, 2, axis=0)[:-1]
        fine[1::2] = (coarse[:-1] + coarse[1:]) / 2
        values = np.moveaxis(fine[:size], 0, axis)
    return np.ascontiguousarray(values)

"""A patch: part of a sheet, or all of it, as a smooth height map over a plane of its own."""

import numpy as np
import scipy

from ..kernels.bits import BitMask, Mask, Shape
from ..kernels.heightmaps import draw_slab, fit_plate
from ..kernels.ridges import Floats, Ridge
from ..kernels.words import Indices
from .bends import unit, view_direction

_SPACING = 4  # voxels between the nodes of a height map
_MARGIN = 6  # nodes around the points
_OUTLIER = 1.0  # voxels from the plate, at which a point keeps a quarter of its weight
_SURE = 0.3  # the weight from which a node is sure; on a clear ridge it has about 1.5
_FACE = 0.5  # voxels from a face, within which a node counts as outside the volume
_SEAM = 5  # voxels from the plate, within which another patch's points continue it
_BAY, _SMALL_BAY = 1.15, 0.5  # a gap is filled if its shore is this many times as long as its mouth
_SMALL = 0.03  # of the patch's area
_SQUARE = np.ones((3, 3), np.bool_)


class Patch:
    """A thin plate through ridge points. Grids have a value for each node; a place is (row, column, height)."""

    heights: Floats
    _weights: Floats
    _targets: Floats

    def __init__(self, ridge: Ridge, points: Indices, others: Indices, stiffness: float, shape: Shape) -> None:
        """`others` are the sheet's points that this patch leaves to the rest."""
        positions, normals = ridge.positions[points], ridge.normals[points]
        up = view_direction(normals)
        across = unit(np.cross(up, np.eye(3)[np.argmin(abs(up))]))
        self._axes = np.array([across / _SPACING, np.cross(up, across) / _SPACING, up])
        self._origin = np.r_[_MARGIN - (positions @ self._axes[:2].T).min(axis=0), 0]
        self._stiffness = stiffness
        places = self.places(positions)
        self._grid = tuple(places[:, :2].max(axis=0).astype(int) + _MARGIN + 2)
        errors = abs(self._fit(places, normals, ridge.strengths[points]))
        self.sureness: Floats = np.clip(scipy.ndimage.uniform_filter(self._weights, 3) / _SURE, 0.02, 1)
        """From almost 0, where the plate spans a hole, to 1 where it follows a clear ridge."""
        self._outline(places[errors < 2 * _OUTLIER], self.places(ridge.positions[others]), shape)
        inland = scipy.ndimage.binary_erosion(self._drawn, _SQUARE, 2)
        self.surrounded: Indices = points[inland.flat[self.nearest_nodes(places)]]
        """Its points that are well inside its outline."""

    def places(self, positions: Floats) -> Floats:
        return np.asarray(positions @ self._axes.T + self._origin)

    def positions(self, nodes: Mask) -> Floats:
        """The (z, y, x) of some nodes."""
        places = np.column_stack([*np.nonzero(nodes), self.heights[nodes]])
        return np.asarray((places - self._origin) @ np.linalg.inv(self._axes).T)

    def above(self, places: Floats) -> Floats:
        """How far each place is above the plate."""
        heights = scipy.ndimage.map_coordinates(self.heights, places[:, :2].T, order=1, mode="nearest")
        return np.asarray(places[:, 2] - heights)

    def nearest_nodes(self, places: Floats) -> Indices:
        """Flat indices. A place beyond the grid gets a node of its edge."""
        return np.asarray(np.ravel_multi_index(tuple((places[:, :2].T + 0.5).astype(int)), self._grid, mode="clip"))

    @property
    def slant(self) -> Floats:
        """The height that one voxel of thickness takes."""
        rows, columns = np.gradient(self.heights, _SPACING)
        return np.asarray(np.sqrt(1 + rows**2 + columns**2))

    def facing(self, positions: Floats, sight: float) -> tuple[Indices, Indices, Floats]:
        """Which positions lie within `sight` of the sheet; with each one's node, and its signed distance."""
        places, slant = self.places(positions), self.slant.ravel()
        nodes = self.nearest_nodes(places)
        reach = np.where(self.inside.ravel(), sight * slant, 0)
        near = np.flatnonzero(abs(places[:, 2] - self.heights.ravel()[nodes]) < reach[nodes])
        return near, nodes[near], self.above(places[near]) / slant[nodes[near]]

    def push(self, nodes: Indices, distances: Floats, weight: float) -> None:
        """Refit, with some nodes now also drawn to places at these signed distances from where they are."""
        pulls, shifts = (np.bincount(nodes, v, self.heights.size).reshape(self._grid) for v in (None, distances))
        loads = self._weights * self._targets + weight * (pulls * self.heights + shifts * self.slant)
        self._weights = self._weights + weight * pulls
        self._solve(loads, self.heights)

    def draw(self, thickness: Floats, slab: BitMask) -> None:
        seeds = np.clip(np.rint(self.positions(self._drawn)), 0, np.subtract(slab.shape, 1)).astype(np.int32)
        layers = np.dstack([self.heights, self.slant * thickness / 2, self._drawn - 0.5])
        draw_slab(layers, np.column_stack([self._axes, self._origin]), seeds, slab)

    def _solve(self, loads: Floats, start: Floats | None) -> None:
        self._targets = loads / np.maximum(self._weights, 1e-12)
        self.heights = fit_plate(self._weights, self._targets, self._stiffness, start)

    def _fit(self, places: Floats, normals: Floats, strengths: Floats) -> Floats:
        """Fit, then twice again with less weight on outliers. Returns each point's distance from the plate."""
        cosines = np.maximum(normals @ self._axes[2], 0.2)
        trust = (strengths * cosines) ** 2
        corners = places[:, :2].astype(int) + np.array([[[0, 0]], [[0, 1]], [[1, 0]], [[1, 1]]])
        offsets = corners - places[:, :2]
        shares = (1 - abs(offsets[..., 0])) * (1 - abs(offsets[..., 1]))
        nodes = corners[..., 0] * self._grid[1] + corners[..., 1]

        def gathered(values: Floats) -> Floats:
            return np.bincount(nodes.ravel(), (shares * values).ravel(), np.prod(self._grid)).reshape(self._grid)

        # At first each point speaks for the nodes around it through its own tangent plane; later, by its error.
        slopes = -(_SPACING**2) * (normals @ self._axes[:2].T) / cosines[:, None]
        self._weights = gathered(trust)
        self._solve(gathered(trust * (places[:, 2] + np.einsum("cpi,pi->cp", offsets, slopes))), None)
        for _ in range(2):
            errors = self.above(places)
            kept = trust / (1 + (errors * cosines / _OUTLIER) ** 2) ** 2
            self._weights = gathered(kept)
            self._solve(self._weights * self.heights + gathered(kept * errors), self.heights)
        return np.asarray(self.above(places) * cosines)

    def _outline(self, places: Floats, others: Floats, shape: Shape) -> None:
        """Decide where the plate is sheet: under its points, across its holes, and in bays at the volume's faces."""
        image = scipy.ndimage
        seen = np.zeros(self._grid, np.bool_)
        seen.flat[self.nearest_nodes(places)] = True
        seen = image.binary_closing(seen, _SQUARE, 2)
        positions = self.positions(np.ones_like(seen)).reshape(*self._grid, 3)
        outside = ((positions < _FACE) | (positions > np.subtract(shape, 1 + _FACE))).any(axis=2)

        gaps, count = image.label(~seen & ~outside)
        shore = np.bincount(gaps[image.binary_dilation(seen)], minlength=count + 1)
        mouth = np.bincount(gaps[image.binary_dilation(outside, border_value=1)], minlength=count + 1)
        small = np.bincount(gaps.ravel()) < _SMALL * seen.sum()
        filled = shore > np.where(small, _SMALL_BAY, _BAY) * mouth
        # Where the sheet goes on in another patch, it has turned away and not ended.
        seam = self.nearest_nodes(others[abs(self.above(others)) < _SEAM])
        filled[gaps.flat[seam]] = filled[0] = False
        sheet = seen | filled[gaps]
        sheet.flat[seam] &= image.binary_erosion(sheet | outside).flat[seam]

        self.inside: Mask = sheet & ~outside
        # Drawn on past the faces, so that it ends on them.
        self._drawn: Mask = sheet | (image.binary_dilation(sheet, _SQUARE, 2) & outside)

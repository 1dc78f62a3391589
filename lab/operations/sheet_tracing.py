"""From a probability volume to separate sheets, each a few smooth patches and the creases between them."""

from dataclasses import dataclass

import numpy as np
import scipy

from ..kernels.bits import BitMask, Mask, Probabilities
from ..kernels.filters import gaussian
from ..kernels.ridges import Floats, Numbers, Ridge, find_ridge, group
from ..kernels.words import Indices
from .sheet_patches import FEWEST_POINTS, Graph, Patch, split_at_bends

FIRM = 0.5
"""The probability above which the prediction is taken at its word."""

_SMOOTHING = 1.0
_CUT = 4
_POINT_AREA = 7
_FIRM_SHEET = 0.36  # the mean squared strength that a small sheet needs
_RIM_SHIFT = 0.8  # how far inwards smoothing draws a point that is on its sheet's rim
_HINGE_SPAN = 12.0  # voxels between the rims of a fold's two sides
_HINGE_SHARE = 0.3  # of a sheet's rim, that has to run along the other's


@dataclass(frozen=True)
class Sheet:
    patches: list[Patch]
    creases: Floats
    """The (z, y, x) of points where it bends too sharply for a patch."""


def trace(
    probabilities: Probabilities, avoid: BitMask, level: float, longest_gap: int, min_area: int, stiffness: float
) -> list[Sheet]:
    """The sheets along the ridges above `level`, best supported first."""
    smooth = gaussian(probabilities, _SMOOTHING)
    ridge = find_ridge(smooth, BitMask.above(smooth, level) - avoid)
    if not len(ridge.positions):
        return []
    groups, links = group(ridge, longest_gap)
    graph = _neighbour_means(links, len(groups))
    on_face = ((ridge.positions < 4) | (ridge.positions > np.subtract(avoid.shape, 5))).any(axis=1)
    rim = _on_rim(ridge, graph)

    sizes, supports = np.bincount(groups), np.bincount(groups, ridge.strengths**2)
    # A small sheet is real if it is firm and the volume's faces cut it off, as in a corner.
    cut_off = (np.bincount(groups, on_face) > _CUT * np.sqrt(sizes)) & (supports > _FIRM_SHEET * sizes)
    kept = np.flatnonzero(
        (sizes >= FEWEST_POINTS) & (cut_off | (supports >= min(min_area / _POINT_AREA, supports.max() / 4)))
    )
    rim &= ~on_face & np.isin(groups, kept)
    sides = {}
    for number in kept[np.argsort(-supports[kept], kind="stable")]:
        points = np.flatnonzero(groups == number)
        parts = split_at_bends(points, ridge.normals, graph)
        patches = [Patch(ridge, part, _without(points, part), stiffness, avoid.shape) for part in parts]
        creases = ridge.positions[_without(points, *parts)]
        sides[number] = Sheet(patches, creases[_firm(smooth, creases)])
        for patch in patches:
            rim[patch.surrounded] = False

    numbers, hinges = _hinged(ridge, smooth, groups, np.flatnonzero(rim))
    sheets = {}
    for number, side in sides.items():
        creases = np.concatenate([side.creases, ridge.positions[hinges[groups[hinges[:, 0]] == number].ravel()]])
        sheet = sheets.get(numbers[number], Sheet([], creases[:0]))
        sheets[numbers[number]] = Sheet(sheet.patches + side.patches, np.concatenate([sheet.creases, creases]))
    return list(sheets.values())


def _without(points: Indices, *parts: Indices) -> Indices:
    return points[~np.isin(points, np.concatenate([points[:0], *parts]), kind="table")]


def _firm(smooth: Probabilities, positions: Floats) -> Mask:
    return np.asarray(
        scipy.ndimage.map_coordinates(smooth, np.moveaxis(positions, -1, 0), order=1, mode="nearest") > FIRM
    )


def _neighbour_means(links: Numbers, count: int) -> Graph:
    """The matrix that averages each point with those that it is linked to."""
    rows, columns = (np.concatenate([*ends, np.arange(count, dtype=np.int32)]) for ends in (links.T, links.T[::-1]))
    return scipy.sparse.csr_array(((1 / np.bincount(rows))[rows], (rows, columns)), shape=(count, count))


def _on_rim(ridge: Ridge, graph: Graph) -> Mask:
    """The points that have their sheet on one side only."""
    near = graph @ ridge.positions
    shifts = graph @ (graph @ near) - near
    return np.asarray(np.linalg.norm(np.cross(shifts, ridge.normals), axis=1) > _RIM_SHIFT)


def _hinged(ridge: Ridge, smooth: Probabilities, groups: Indices, rim: Indices) -> tuple[Indices, Indices]:
    """Join the groups that end together along a firm ridge: they are the sides of a fold too sharp to follow.

    Returns each group's sheet, and (n, 3) paths across the folds: a point of each side, and one between them.
    """
    pairs = rim[scipy.spatial.KDTree(ridge.positions[rim]).query_pairs(_HINGE_SPAN, output_type="ndarray")]
    pairs = pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]]
    ends = ridge.positions[pairs]
    between = scipy.spatial.KDTree(ridge.positions, balanced_tree=False).query(ends.mean(axis=1), 6)[1]
    along = np.array([0, 1 / 3, 2 / 3])[:, None, None, None, None]
    pair, choice = np.nonzero(
        _firm(smooth, along * ends[:, None] + (1 - along) * ridge.positions[between][:, :, None]).all(axis=(0, 3))
    )
    paths = np.column_stack([pairs[pair], between[pair, choice]])

    # Each rim point counts once for each other group that it reaches.
    points, reached = np.unique([paths[:, :2].ravel(), groups[paths[:, 1::-1]].ravel()], axis=1)
    shared = scipy.sparse.csr_array(
        (1 / np.maximum(np.bincount(groups[rim]), FEWEST_POINTS)[groups[points]], (groups[points], reached)),
        shape=(len(groups),) * 2,
    )
    numbers = scipy.sparse.csgraph.connected_components(shared > _HINGE_SHARE, directed=False)[1]
    return numbers, paths[numbers[groups[paths[:, 0]]] == numbers[groups[paths[:, 1]]]]

"""From a probability volume to separate sheets, each a few smooth patches and the creases between them."""

from dataclasses import dataclass

import numpy as np
import scipy

from ..kernels.bits import BitMask, Mask, Probabilities
from ..kernels.components import label
from ..kernels.filters import gaussian
from ..kernels.morphology import ball, erode
from ..kernels.ridges import Floats, Numbers, Ridge, find_ridge, group
from ..kernels.words import Indices
from .bends import FEWEST_POINTS, Graph, split_at_bends
from .patches import Patch

FIRM = 0.5
"""The probability above which the prediction is taken at its word."""

_SMOOTHING = 1.0
_POINT_AREA = 7  # square voxels of sheet to a ridge point
_CORNER_STRENGTH = 0.6  # that a small sheet needs on average
_RIM_SHIFT = 0.5  # voxels by which averaging draws a point inwards if it is on its sheet's rim
_LONGEST_RIM = 20_000  # points; only noise has more, and its pairs would fill the memory
_HINGE_SPAN = 12.0  # voxels between the rims of a fold's two sides
_HINGE_SHARE = 0.3  # of one side's rim has to run along the other's


@dataclass(frozen=True)
class Sheet:
    patches: list[Patch]
    creases: Floats
    """The (z, y, x) of points where it bends too sharply for a patch."""


def thick_parts(mask: BitMask) -> BitMask:
    """The 26-connected components that average more than about 7 voxels through: no ridge stands for those."""
    parts = label(mask, 26)
    return parts.select(5 * parts.overlap(erode(mask, ball(3))) > parts.sizes)


def trace(
    probabilities: Probabilities, avoid: BitMask, *, level: float, longest_gap: int, min_area: int, stiffness: float
) -> list[Sheet]:
    """The sheets along the ridges above `level` and outside `avoid`, best supported first."""
    smooth = gaussian(probabilities, _SMOOTHING)
    ridge = find_ridge(smooth, BitMask.above(smooth, level) - avoid)
    if not len(ridge.positions):
        return []
    groups, links = group(ridge, longest_gap)
    graph = _graph(links, len(groups))
    on_face = np.any([(at < 4) | (at > n - 5) for at, n in zip(ridge.positions.T, avoid.shape, strict=True)], axis=0)
    kept = _worth_keeping(groups, ridge.strengths, on_face, min_area)

    patches: list[list[Patch]] = []
    creases: list[Indices] = []
    rim = _on_rim(ridge, graph) & ~on_face & np.isin(groups, kept)
    for number in kept:
        points = np.flatnonzero(groups == number)
        parts = split_at_bends(points, ridge.normals, graph)
        patches.append([Patch(ridge, part, _without(points, part), stiffness, avoid.shape) for part in parts])
        left_out = _without(points, *parts)
        creases.append(left_out[_firm(smooth, ridge.positions[left_out])])
        for patch in patches[-1]:
            rim[patch.surrounded] = False

    sheet_of, paths = _hinged(ridge, smooth, groups, np.flatnonzero(rim))
    sheets = []
    for sheet in dict.fromkeys(sheet_of[kept]):
        sides = np.flatnonzero(sheet_of[kept] == sheet)
        hinges = paths[(sheet_of[groups[paths[:, :2]]] == sheet).all(axis=1)]
        points = np.concatenate([hinges.ravel(), *(creases[side] for side in sides)])
        sheets.append(Sheet([patch for side in sides for patch in patches[side]], ridge.positions[points]))
    return sheets


def _worth_keeping(groups: Indices, strengths: Floats, on_face: Mask, min_area: int) -> Indices:
    """The groups that are sheets, best supported first: large ones, and clear ones that a corner cuts short."""
    sizes, supports = np.bincount(groups), np.bincount(groups, strengths**2)
    large = supports >= min(min_area / _POINT_AREA, supports.max() / 4)
    cut_short = (np.bincount(groups, on_face) > 4 * np.sqrt(sizes)) & (supports > _CORNER_STRENGTH**2 * sizes)
    kept = np.flatnonzero((sizes >= FEWEST_POINTS) & (large | cut_short))
    return kept[np.argsort(-supports[kept], kind="stable")]


def _without(points: Indices, *parts: Indices) -> Indices:
    return points[~np.isin(points, np.concatenate([points[:0], *parts]), kind="table")]


def _firm(smooth: Probabilities, positions: Floats) -> Mask:
    values = scipy.ndimage.map_coordinates(smooth, np.moveaxis(positions, -1, 0), order=1, mode="nearest")
    return np.asarray(values > FIRM)


def _graph(links: Numbers, count: int) -> Graph:
    rows, columns = (np.concatenate([*ends, np.arange(count, dtype=np.int32)]) for ends in (links.T, links.T[::-1]))
    return scipy.sparse.csr_array(((1 / np.bincount(rows))[rows], (rows, columns)), shape=(count, count))


def _on_rim(ridge: Ridge, graph: Graph) -> Mask:
    """The points that have their sheet on one side only."""
    near = graph @ ridge.positions
    shifts = graph @ (graph @ near) - near
    return np.asarray(np.linalg.norm(np.cross(shifts, ridge.normals), axis=1) > _RIM_SHIFT)


def _hinged(ridge: Ridge, smooth: Probabilities, groups: Indices, rim: Indices) -> tuple[Indices, Indices]:
    """Join the groups that end together along a firm ridge: they are the sides of a fold too sharp to follow.

    Returns each group's sheet, and (n, 3) firm paths between groups: a point on each rim, and one that they pass.
    """
    rim = rim[:: len(rim) // _LONGEST_RIM + 1]
    pairs = rim[scipy.spatial.KDTree(ridge.positions[rim]).query_pairs(_HINGE_SPAN, output_type="ndarray")]
    pairs = pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]]
    if not len(pairs):
        return np.arange(len(groups)), np.empty((0, 3), np.int64)
    nearest = scipy.spatial.KDTree(ridge.positions, balanced_tree=False).query(ridge.positions[pairs].mean(axis=1), 6)
    paths = np.column_stack([np.repeat(pairs, 6, axis=0), nearest[1].ravel()])
    for share in (0, 1 / 3, 2 / 3):
        stops = ridge.positions[paths]
        paths = paths[_firm(smooth, share * stops[:, :2] + (1 - share) * stops[:, 2:]).all(axis=1)]

    # Each rim point counts once for each other group that it reaches.
    points, reached = np.unique([paths[:, :2].ravel(), groups[paths[:, 1::-1]].ravel()], axis=1)
    shares = 1 / np.maximum(np.bincount(groups[rim]), FEWEST_POINTS)[groups[points]]
    shared = scipy.sparse.csr_array((shares, (groups[points], reached)), shape=(len(groups), len(groups)))
    return scipy.sparse.csgraph.connected_components(shared > _HINGE_SHARE, directed=False)[1], paths

"""Betti matching in one tile: which components, tunnels and cavities of a prediction are the label's own.

docs/metric.md derives these closed forms. The official scorer breaks ties by raster order, so the orders here matter.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..kernels.bits import Box, Mask
from ..kernels.boxes import corner_of
from ..kernels.components import Components
from ..kernels.threads import cached
from ..kernels.topology import Topology
from ..kernels.tunnels import Tunnels, tunnel_positions
from ..kernels.words import Indices
from .composite import Counts
from .holes import LabelTile

Side = Literal["prediction", "label"]

_MOST_CENTRED = 50


def feature_count(tile: Topology, dimension: int) -> int:
    # The oldest component never dies, and the official scorer counts only what does.
    return max(0, tile.components.count - 1) if dimension == 0 else tile.betti[dimension]


class Matching:
    """A prediction's tile against the label's. Features are compared in the union of the two."""

    def __init__(self, predicted: Topology, label: LabelTile) -> None:
        self.predicted, self.label = predicted, label

    @cached
    def union(self) -> Topology:
        return Topology(self.predicted.mask | self.label.mask)

    def counts(self, dimension: int) -> Counts:
        predicted, label = feature_count(self.predicted, dimension), feature_count(self.label, dimension)
        match = (self.matched_components, self.matched_tunnels, self.matched_cavities)[dimension]
        return len(match()) if predicted and label else 0, predicted, label

    def hosts(self, side: Topology) -> Indices:
        """The union's component that holds each of a side's."""
        return self.union.components.at(side.components.first_voxels)

    def matched_components(self) -> Indices:
        """The union's components that hold both sides, and come after one that holds each."""
        order = self.union.components.merging_order()
        matched = np.ones(len(order), np.bool_)
        for side in (self.predicted, self.label):
            holds: Mask = np.bincount(self.hosts(side), minlength=len(order))[order] > 0
            matched &= holds & (np.cumsum(holds) > 1)
        return order[matched]

    def matched_tunnels(self) -> Indices:
        """Where those of the union's tunnels close that both sides have."""
        parts = self.union.components
        holed = np.zeros(parts.count, np.bool_)
        holed[parts.at(self.label.open_tunnels(parts.mask))] = True
        if not holed.any():
            return np.empty((0, 3), np.int64)
        # A component's tunnels close where they would if it were alone, in any box that holds the plane behind it.
        corner = np.maximum(parts.boxes[holed, 0].min(axis=0) - [1, 0, 0], 0)
        shape = parts.boxes[holed, 1].max(axis=0) - corner
        union = Topology(parts.select(holed).window(corner, shape))
        tunnels, unmatched = Tunnels(union.components), np.empty(0, np.int64)
        for side in self.predicted, self.label:
            unmatched = np.union1d(unmatched, tunnels.squares_not_from(union.mask & side.mask.window(corner, shape)))
            if len(unmatched) == union.betti[1]:
                return np.empty((0, 3), np.int64)
        return np.asarray(tunnels.positions[~np.isin(tunnels.squares, unmatched, kind="sort")] + corner)

    def matched_cavities(self) -> Indices:
        """The last voxel of each cavity of the union that is the last one inside a cavity of each side."""
        background = self.union.background
        voxels = background.last_voxels[self.union.is_cavity]
        voxels = voxels[np.lexsort(voxels.T[::-1])[::-1]]
        picks = []
        for side in (self.predicted, self.label):
            around, latest = np.unique(side.background.at(voxels), return_index=True)
            picks.append(latest[side.is_cavity[around]])
        return np.asarray(voxels[np.intersect1d(picks[0], picks[1])])


@dataclass(frozen=True)
class Feature:
    dimension: int
    """0 for a component, 1 for a tunnel, 2 for a cavity."""
    side: Side
    position: tuple[int, int, int]


def unmatched_features(matching: Matching, dimension: int, tile: Box) -> Iterator[Feature]:
    """The features of both sides that have no partner, placed in the volume that `tile` is part of."""
    sides: dict[Side, Topology] = {"prediction": matching.predicted, "label": matching.label}
    for name, side in sides.items():
        positions = _unmatched_positions(matching, side, dimension) + corner_of(tile)
        yield from (Feature(dimension, name, (z, y, x)) for z, y, x in positions.tolist())


def _unmatched_positions(matching: Matching, side: Topology, dimension: int) -> Indices:
    """A (z, y, x) for each of a side's unmatched features: as many as the counts say."""
    matched, features = matching.counts(dimension)[0], feature_count(side, dimension)
    if matched == features:
        return np.empty((0, 3), np.int64)
    if dimension == 0:
        return _middles(side.components, _stray_components(matching, side)[: features - matched])
    if dimension == 2:
        stray = side.is_cavity.copy()
        if matched:
            stray[side.background.at(matching.matched_cavities())] = False
        return np.asarray(side.background.first_voxels[stray])
    # A loop has no one place, so the tunnels furthest from any matched one are taken to be the others.
    positions = tunnel_positions(side.components)
    if matched:
        from scipy.spatial import KDTree  # slow to import, and scoring never needs it

        positions = positions[np.argsort(-KDTree(matching.matched_tunnels()).query(positions)[0], kind="stable")]
    return positions[: features - matched]


def _stray_components(matching: Matching, side: Topology) -> Indices:
    """Every component, the least likely to be a matched one first: away from the other side, or a lesser piece."""
    other = matching.label if side is matching.predicted else matching.predicted
    parts, hosts = side.components, matching.hosts(side)
    largest_first = np.argsort(-parts.sizes, kind="stable")
    is_main = np.zeros(parts.count, np.bool_)
    is_main[largest_first[np.unique(hosts[largest_first], return_index=True)[1]]] = True
    is_main &= np.isin(hosts, matching.hosts(other))
    return np.lexsort((parts.sizes, is_main))


def _middles(parts: Components, chosen: Indices) -> Indices:
    """A voxel of each chosen component: for the larger ones, where it shows, the one nearest to its centre."""
    positions = parts.first_voxels[chosen]
    for row in np.argsort(-parts.sizes[chosen])[:_MOST_CENTRED]:
        voxels = parts.cut_out(chosen[row]).points() + parts.boxes[chosen[row], 0]
        positions[row] = voxels[((voxels - voxels.mean(axis=0)) ** 2).sum(axis=1).argmin()]
    return positions

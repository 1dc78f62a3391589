"""Where the features are that TopoScore finds no partner for."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..kernels.bits import BitMask
from ..kernels.components import Components
from ..kernels.topology import Topology
from ..kernels.tunnels import tunnel_positions
from ..kernels.words import Indices
from .matching import Matching, feature_count
from .prepared import PreparedLabel

Side = Literal["prediction", "label"]

_MOST_CENTRED = 50


@dataclass(frozen=True)
class Feature:
    dimension: int
    """0 for a component, 1 for a tunnel, 2 for a cavity."""
    side: Side
    position: tuple[int, int, int]


def unmatched_features(label: PreparedLabel, mask: BitMask) -> list[Feature]:
    features = []
    for box, matching in label.matchings(label.visible(mask)):
        sides: dict[Side, Topology] = {"prediction": matching.predicted, "label": matching.label}
        for dimension in label.settings.dims:
            for name, side in sides.items():
                positions = _unmatched_positions(matching, side, dimension) + [axis.start for axis in box]
                features += [Feature(dimension, name, (z, y, x)) for z, y, x in positions.tolist()]
    return features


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
    positions = tunnel_positions(side.mask)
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

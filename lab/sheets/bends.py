"""Dividing a bent sheet's points into parts that can each be a height map."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import scipy

from ..kernels.ridges import Floats
from ..kernels.words import Indices

Graph: TypeAlias = "scipy.sparse.csr_array"
"""The matrix that averages each point with those that it is linked to."""

FEWEST_POINTS = 20

_FLAT = 0.93  # the length of the mean normal around a point, below which it is on a sharp bend
_MOSTLY = 0.92  # the share of flat points above which the others are taken for noise
# The cosines of the steepest slopes: of a sheet in one part, of one of several parts, and of its overlap with others.
_STEEPEST, _STEEPEST_CORE, _STEEPEST_OVERLAP = 0.35, 0.7, 0.5


def split_at_bends(points: Indices, normals: Floats, graph: Graph) -> list[Indices]:
    """A sheet's points in overlapping parts that can each be a height map. Those on sharp bends are in none."""
    normals, links = normals[points], graph[points][:, points]
    flat = np.linalg.norm(links @ normals, axis=1) > _FLAT
    if flat.mean() > _MOSTLY and _faces_one_way(normals, _STEEPEST):
        return [points]
    parts = []
    for core in _cores(np.flatnonzero(flat), normals, links, 5):
        in_view = flat & (normals @ view_direction(normals[core]) > _STEEPEST_OVERLAP)
        part = np.bincount(core, minlength=len(points)) > 0
        for _ in range(3):
            part |= (links @ part > 0) & in_view
        parts.append(points[part])
    return parts


def _cores(points: Indices, normals: Floats, graph: Graph, depth: int) -> Iterator[Indices]:
    """Halve each connected piece by the way that its points face, until it faces one way."""
    _, pieces = scipy.sparse.csgraph.connected_components(graph[points][:, points])
    for number in np.flatnonzero(np.bincount(pieces) >= FEWEST_POINTS):
        piece = points[pieces == number]
        facing = normals[piece]
        if _faces_one_way(facing, _STEEPEST_CORE):
            yield piece
        elif depth:
            turn = facing @ np.linalg.eigh(np.cov(facing.T))[1][:, -1]
            first = turn > np.quantile(turn, [0.005, 0.995]).mean()
            yield from _cores(piece[first], normals, graph, depth - 1)
            yield from _cores(piece[~first], normals, graph, depth - 1)


def _faces_one_way(normals: Floats, cosine: float) -> bool:
    return bool(np.quantile(normals @ view_direction(normals), 0.005) > cosine)


def unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12))


def view_direction(normals: Floats) -> Floats:
    """The direction from which the steepest part of a surface is least steep, roughly."""
    normals = normals[:: len(normals) // 600 + 1]
    direction = unit(normals.sum(axis=0) + 1e-6 * normals[0])
    for step in range(4, 24):
        steepness = np.exp(-8 * normals @ direction)
        direction = unit(direction + steepness @ normals / steepness.sum() / step)
    return direction

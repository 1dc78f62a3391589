"""Vectors of (z, y, x) for use inside kernels, and reading a volume between its voxels.

A vector is a tuple, so it lives in registers; a slice of an array would be counted by reference.
"""

import math
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .bits import Mask
from .filters import Floats, kernel_input
from .jit import helper, kernel
from .threads import share_rows

Vector: TypeAlias = tuple[float, float, float]
Numbers: TypeAlias = NDArray[np.int32]
Reals: TypeAlias = NDArray[np.floating[Any]]

ORIGIN = (0.0, 0.0, 0.0)


@helper
def rows(start: int, stop: int) -> range:
    """A range that the compiler knows to hold no negative index."""
    return range(max(start, 0), stop)


@helper
def row(vectors: Floats, i: int) -> Vector:
    k = np.uint64(i)  # or numba would check whether it counts from the end
    return np.float64(vectors[k, 0]), np.float64(vectors[k, 1]), np.float64(vectors[k, 2])


@helper
def put(vectors: Floats, i: int, a: Vector) -> None:
    vectors[i, 0], vectors[i, 1], vectors[i, 2] = a


@helper
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@helper
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@helper
def along(start: Vector, distance: float, direction: Vector) -> Vector:
    return start[0] + distance * direction[0], start[1] + distance * direction[1], start[2] + distance * direction[2]


@helper
def between(start: Vector, end: Vector) -> Vector:
    return end[0] - start[0], end[1] - start[1], end[2] - start[2]


@helper
def length(a: Vector) -> float:
    return math.sqrt(dot(a, a))


@helper
def unit(a: Vector) -> Vector:
    return along(ORIGIN, 1 / (length(a) + 1e-12), a)


@helper
def _bracket(place: float, size: int) -> tuple[np.uint64, np.uint64, float]:
    place = min(max(place, 0.0), size - 1.0)
    low = int(place)
    return np.uint64(low), np.uint64(min(low + 1, size - 1)), place - low


@helper
def value_at(volume: Floats, at: Vector) -> float:
    """By linear interpolation, with the nearest value beyond the faces."""
    z0, z1, c = _bracket(at[0], volume.shape[0])
    y0, y1, b = _bracket(at[1], volume.shape[1])
    x0, x1, a = _bracket(at[2], volume.shape[2])
    near = (volume[z0, y0, x0] * (1 - a) + volume[z0, y0, x1] * a) * (1 - b)
    near += (volume[z0, y1, x0] * (1 - a) + volume[z0, y1, x1] * a) * b
    far = (volume[z1, y0, x0] * (1 - a) + volume[z1, y0, x1] * a) * (1 - b)
    far += (volume[z1, y1, x0] * (1 - a) + volume[z1, y1, x1] * a) * b
    return float(near * (1 - c) + far * c)


class Grid(NamedTuple):
    """A function of position, known at every `spacing`th voxel."""

    values: Floats
    spacing: float

    @classmethod
    def of(cls, values: Reals, spacing: float) -> "Grid":
        return cls(kernel_input(values), float(spacing))

    def at(self, positions: Reals) -> Floats:
        """`sample` for each of (n, 3) positions."""
        return sample_channels(self.values[None], self.spacing, positions)[:, 0]


def sample_channels(channels: Floats, spacing: float, positions: Reals) -> Floats:
    """(n, channels): the same for several grids of one spacing."""
    values, places = np.empty((len(positions), len(channels)), np.float32), np.ascontiguousarray(positions, np.float32)
    share_rows(_sample_all, len(values), kernel_input(channels), float(spacing), places, values)
    return values


@helper
def sample(grid: Grid, at: Vector) -> float:
    return value_at(grid.values, along(ORIGIN, 1 / grid.spacing, at))


@kernel
def _sample_all(start: int, stop: int, channels: Floats, spacing: float, positions: Floats, values: Floats) -> None:
    for i in rows(start, stop):
        place = along(ORIGIN, 1 / spacing, row(positions, i))
        for channel in range(len(channels)):
            values[i, channel] = value_at(channels[channel], place)


def dots(a: Floats, b: Floats) -> Floats:
    """The dot product of each pair of rows."""
    z, y, x = (a * b).T
    return np.asarray(z + y + x)


def any_in_row(table: Mask) -> Mask:
    """`table.any(axis=1)`, which takes NumPy ten times as long when the rows are short."""
    return np.asarray(reduce(np.logical_or, table.T))


def lengths(vectors: Floats) -> Floats:
    return np.sqrt(dots(vectors, vectors))


def units(vectors: Floats) -> Floats:
    return vectors / (lengths(vectors)[:, None] + np.float32(1e-12))

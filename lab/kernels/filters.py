"""Separable filters of float volumes: Gaussian smoothing and grey closing.

A voxel's arithmetic does not depend on where it lies, so a block with its halo gives the whole volume's very bits.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .bits import Shape
from .jit import helper, kernel

Floats: TypeAlias = NDArray[np.float32]

_SUM, _MAX, _MIN = range(3)


def kernel_input(volume: NDArray[np.generic]) -> Floats:
    """C-ordered, float32 and read-only, so that a kernel is compiled for one kind of array only."""
    view = np.ascontiguousarray(volume, np.float32).view()
    view.flags.writeable = False
    return view


def gaussian_radius(sigma: float) -> int:
    """How far `gaussian` reaches: three sigmas."""
    return int(3 * sigma + 0.5)


def gaussian(volume: NDArray[np.generic], sigma: float | Sequence[float]) -> Floats:
    """SciPy's `gaussian_filter(volume, sigma, mode="nearest", truncate=3)` in float32. `sigma` may be (z, y, x)."""
    sigmas = np.broadcast_to(sigma, 3).tolist()
    radii = z, y, x = tuple(map(gaussian_radius, sigmas))
    weights = np.zeros((3, max(radii) + 1))
    for axis, radius in enumerate(radii):
        weights[axis, : radius + 1] = np.exp(-0.5 * (np.arange(radius + 1) / sigmas[axis]) ** 2) if radius else 1
    weights /= 2 * weights.sum(axis=1, keepdims=True) - weights[:, :1]
    return _separable(volume, _SUM, (z, y, x), weights.astype(np.float32), 0)


def grey_closing(volume: Floats, radii: Shape) -> Floats:
    """The closing by a box of these radii, of a volume that is nowhere negative and is 0 beyond its faces."""
    unused = np.ones((3, max(radii) + 1), np.float32)
    return _separable(_separable(volume, _MAX, radii, unused, 1), _MIN, radii, unused, -1)


def _separable(volume: NDArray[np.generic], how: int, radii: Shape, weights: Floats, grow: int) -> Floats:
    """The result is larger than `volume` by `grow` times the radii on each side."""
    result = np.empty([n + 2 * grow * radius for n, radius in zip(volume.shape, radii, strict=True)], np.float32)
    plane, row = np.empty(volume.shape[1:], np.float32), np.empty(result.shape[2] + 2 * radii[2], np.float32)
    return _filter(kernel_input(volume), how, radii, weights, grow, plane, row, result)


@helper
def _start(target: Floats, centre: Floats, weight: np.float32) -> None:
    for x in range(len(target)):
        target[x] = weight * centre[x]


@helper
def _include(target: Floats, before: Floats, after: Floats, how: int, weight: np.float32) -> None:
    if how == _SUM:
        for x in range(len(target)):
            target[x] += weight * (before[x] + after[x])
    elif how == _MAX:
        for x in range(len(target)):
            target[x] = max(target[x], max(before[x], after[x]))
    else:
        for x in range(len(target)):
            target[x] = min(target[x], min(before[x], after[x]))


@helper
def clamped(index: int, length: int) -> int:
    return min(max(index, 0), length - 1)


@kernel
def _filter(
    volume: Floats, how: int, radii: Shape, weights: Floats, grow: int, plane: Floats, row: Floats, result: Floats
) -> Floats:
    """Along z into `plane`, along y into `row`, along x into the result: only the result leaves the cache."""
    depth, height, width = volume.shape
    z_radius, y_radius, x_radius = radii
    margin = (grow + 1) * x_radius
    inner = row[margin : margin + width]
    for result_z in range(result.shape[0]):
        z = result_z - grow * z_radius
        for y in range(height):
            _start(plane[y], volume[clamped(z, depth), y], weights[0, 0])
            for k in range(1, z_radius + 1):
                behind, ahead = volume[clamped(z - k, depth), y], volume[clamped(z + k, depth), y]
                _include(plane[y], behind, ahead, how, weights[0, k])
        for result_y in range(result.shape[1]):
            y = result_y - grow * y_radius
            _start(inner, plane[clamped(y, height)], weights[1, 0])
            for k in range(1, y_radius + 1):
                _include(inner, plane[clamped(y - k, height)], plane[clamped(y + k, height)], how, weights[1, k])
            for x in range(margin):
                row[x], row[margin + width + x] = inner[0], inner[width - 1]
            target = result[result_z, result_y]
            _start(target, row[x_radius:], weights[2, 0])
            for k in range(1, x_radius + 1):
                _include(target, row[x_radius - k :], row[x_radius + k :], how, weights[2, k])
    return result

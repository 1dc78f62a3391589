"""Filters of float volumes: Gaussian smoothing, grey closing, diffusion and the Hessian. Faces repeat outwards.

A voxel's arithmetic does not depend on where it lies, so a block with its halo gives the whole volume's very bits.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .bits import Mask, Shape
from .jit import helper, kernel

Floats: TypeAlias = NDArray[np.float32]
_Line: TypeAlias = tuple[int, int, int, int]
"""Through a flat array: its start, its step, its length, and a place on it."""

_SUM, _MAX, _MIN = range(3)
_AT_ONCE = 3  # pairs of a sum's terms that one loop takes; that is all of them at a sigma of 1
_ALL = slice(None)

# One float64 constant would halve the width of every vector.
_0, _1, _2, _3, _QUARTER, _SIXTH, _TINY = (np.float32(value) for value in (0, 1, 2, 3, 1 / 4, 1 / 6, 1e-12))
_FLAT = np.float32(1e-10)  # well above _TINY, so that a constant volume gives exactly 0


def kernel_input(volume: NDArray[np.generic]) -> Floats:
    """C-ordered, float32 and read-only, so that a kernel is compiled for one kind of array only."""
    view = np.ascontiguousarray(volume, np.float32).view()
    view.flags.writeable = False
    return view


def gaussian_radius(sigma: float) -> int:
    """How far `gaussian` reaches: three sigmas."""
    return int(3 * sigma + 0.5)


def gaussian(
    volume: NDArray[np.generic], sigma: float | Sequence[float], planes: slice = _ALL, rows: Mask | None = None
) -> Floats:
    """SciPy's `gaussian_filter(volume, sigma, mode="nearest", truncate=3)[planes]` in float32, for adjacent planes.

    `sigma` may be (z, y, x). If only some `rows` of those planes are wanted, the others are left unset.
    """
    sigmas = np.broadcast_to(sigma, 3).tolist()
    radii = z, y, x = tuple(map(gaussian_radius, sigmas))
    weights = np.zeros((3, max(radii) + 1))
    for axis, radius in enumerate(radii):
        weights[axis, : radius + 1] = np.exp(-0.5 * (np.arange(radius + 1) / sigmas[axis]) ** 2) if radius else 1
    weights /= 2 * weights.sum(axis=1, keepdims=True) - weights[:, :1]
    padded = np.zeros((3, max(*radii, _AT_ONCE) + 1), np.float32)
    padded[:, : weights.shape[1]] = weights
    return _separable(volume, _SUM, (z, y, x), padded, 0, planes, rows)


def grey_closing(volume: Floats, radii: Shape) -> Floats:
    """The closing by a box of these radii, of a volume that is nowhere negative and is 0 beyond its faces."""
    unused = np.ones((3, 1), np.float32)
    return _separable(_separable(volume, _MAX, radii, unused, 1), _MIN, radii, unused, -1)


def _separable(
    volume: NDArray[np.generic],
    how: int,
    radii: Shape,
    weights: Floats,
    grow: int,
    planes: slice = _ALL,
    rows: Mask | None = None,
) -> Floats:
    """The result is larger than `volume` by `grow` times the radii on each side."""
    depth, *section = (n + 2 * grow * radius for n, radius in zip(volume.shape, radii, strict=True))
    wanted = range(depth)[planes]
    result = np.empty((len(wanted), *section), np.float32)
    rows = np.ones(result.shape[:2], np.bool_) if rows is None else np.ascontiguousarray(rows)
    scratch = np.empty(math.prod(volume.shape[1:]) + result.shape[2] + 2 * radii[2], np.float32)
    source = kernel_input(volume).reshape(-1), volume.shape
    return _filter(*source, how, radii, weights, grow, wanted.start, rows, scratch, kernel_input(scratch), result)


@helper
def clamped(index: int, length: int) -> int:
    return min(max(index, 0), length - 1)


@helper
def _at(line: _Line, k: int) -> np.uint64:
    return np.uint64(line[0] + line[1] * clamped(line[3] + k, line[2]))


@kernel
def _combine(target: Floats, source: Floats, line: _Line, how: int, radius: int, weights: Floats) -> None:
    """Filter along as many lines as `target` is long, which lie side by side in `source`."""
    centre = source[_at(line, 0) :]
    if how == _SUM:
        a, b, c = source[_at(line, -1) :], source[_at(line, -2) :], source[_at(line, -3) :]
        d, e, f = source[_at(line, 1) :], source[_at(line, 2) :], source[_at(line, 3) :]
        w0, w1, w2, w3 = weights[0], weights[1], weights[2], weights[3]
        for x in range(len(target)):
            target[x] = w0 * centre[x] + w1 * (a[x] + d[x]) + w2 * (b[x] + e[x]) + w3 * (c[x] + f[x])
    else:
        for x in range(len(target)):
            target[x] = centre[x]
    for k in range(_AT_ONCE + 1 if how == _SUM else 1, radius + 1):
        before, after = source[_at(line, -k) :], source[_at(line, k) :]
        if how == _SUM:
            weight = weights[k]
            for x in range(len(target)):
                target[x] += weight * (before[x] + after[x])
        else:
            sign = _1 if how == _MAX else -_1
            for x in range(len(target)):
                target[x] = sign * max(sign * target[x], max(sign * before[x], sign * after[x]))


@kernel
def _filter(
    volume: Floats,
    shape: Shape,
    how: int,
    radii: Shape,
    weights: Floats,
    grow: int,
    first: int,
    wanted: Mask,
    scratch: Floats,
    written: Floats,
    result: Floats,
) -> Floats:
    """Along z into a plane, along y into a row, along x into the result: only the result leaves the cache.

    `scratch` holds the plane and then the row, and `written` is the same, read-only like the flat `volume`.
    """
    depth, height, width = shape
    z_radius, y_radius, x_radius = radii
    margin, area = (grow + 1) * x_radius, height * width
    row = scratch[area:]
    inner = row[margin : margin + width]
    for result_z in range(result.shape[0]):
        z = first + result_z - grow * z_radius
        _combine(scratch[:area], volume, (0, area, depth, z), how, z_radius, weights[0])
        for result_y in range(result.shape[1]):
            if wanted[result_z, result_y]:
                _combine(inner, written, (0, width, height, result_y - grow * y_radius), how, y_radius, weights[1])
                for x in range(margin):
                    row[x], row[margin + width + x] = inner[0], inner[width - 1]
                line = area, 1, 2 * x_radius + 1, x_radius
                _combine(result[result_z, result_y], written, line, how, x_radius, weights[2])
    return result


def perona_malik(volume: Floats, conductance: float, rate: float) -> Floats:
    """One step of diffusion, in which a difference d between face neighbours flows at d / (1 + (d / conductance)²)."""
    row = np.empty(volume.shape[2] + 2, np.float32)
    return _diffuse(kernel_input(volume), np.float32(conductance**-2), np.float32(rate), row, np.empty_like(volume))


def plate_response(smoothed: Floats, full_curvature: float) -> Floats:
    """From 0 to 1, how much each voxel is the crest of a bright plate.

    With c the Hessian's most negative eigenvalue and a, b the others, that is 1 - (a² + b²) / c², which is 0 for a
    tube or a blob, times -c / `full_curvature`; both are clipped to [0, 1].
    """
    rows = np.empty((5, smoothed.shape[2] + 2), np.float32)
    return _plates(kernel_input(smoothed), np.float32(1 / full_curvature), rows, np.empty_like(smoothed))


@helper
def _pad_row(padded: Floats, row: Floats) -> None:
    for x in range(len(row)):
        padded[x + 1] = row[x]
    padded[0], padded[len(row) + 1] = row[0], row[len(row) - 1]


@helper
def _flow(difference: np.float32, resistance: np.float32) -> np.float32:
    return difference / (_1 + resistance * difference * difference)


@kernel
def _diffuse(volume: Floats, resistance: np.float32, rate: np.float32, row: Floats, result: Floats) -> Floats:
    depth, height, width = volume.shape
    for z in range(depth):
        for y in range(height):
            _pad_row(row, volume[z, y])
            target = result[z, y]
            behind, ahead = volume[clamped(z - 1, depth), y], volume[clamped(z + 1, depth), y]
            above, below = volume[z, clamped(y - 1, height)], volume[z, clamped(y + 1, height)]
            for x in range(width):
                here = row[x + 1]
                flow = _flow(row[x] - here, resistance) + _flow(row[x + 2] - here, resistance)
                flow += _flow(above[x] - here, resistance) + _flow(below[x] - here, resistance)
                flow += _flow(behind[x] - here, resistance) + _flow(ahead[x] - here, resistance)
                target[x] = min(max(here + rate * flow, _0), _1)
    return result


@helper
def _lowest_eigenvalue(
    zz: np.float32, yy: np.float32, xx: np.float32, zy: np.float32, zx: np.float32, yx: np.float32
) -> np.float32:
    """With no trigonometry, which does not vectorise: it is the mean less (1 + e) spreads, where e²(3 + e) = 2 - det.

    Solving that for e, from the perfect plate's 1, gains a digit a round.
    """
    mean = (zz + yy + xx) / _3
    a, b, c = zz - mean, yy - mean, xx - mean
    spread = np.sqrt((a * a + b * b + c * c + _2 * (zy * zy + zx * zx + yx * yx)) * _SIXTH + _TINY)
    det = (a * (b * c - yx * yx) - zy * (zy * c - yx * zx) + zx * (zy * yx - b * zx)) / (spread * spread * spread)
    excess = max(_2 - det, _0)
    e = np.sqrt(excess / (_3 + np.sqrt(excess / (_3 + _1))))  # as a loop, this would keep the caller from vectorising
    return np.float32(mean - spread * (_1 + e))


@kernel
def _plates(volume: Floats, scale: np.float32, rows: Floats, result: Floats) -> Floats:
    depth, height, width = volume.shape
    row, behind, ahead, above, below = rows[0], rows[1], rows[2], rows[3], rows[4]
    for z in range(depth):
        z0, z1 = clamped(z - 1, depth), clamped(z + 1, depth)
        for y in range(height):
            y0, y1 = clamped(y - 1, height), clamped(y + 1, height)
            _pad_row(row, volume[z, y])
            _pad_row(behind, volume[z0, y])
            _pad_row(ahead, volume[z1, y])
            _pad_row(above, volume[z, y0])
            _pad_row(below, volume[z, y1])
            target = result[z, y]
            for x in range(width):
                target[x] = (volume[z1, y1, x] - volume[z1, y0, x]) - (volume[z0, y1, x] - volume[z0, y0, x])
            for x in range(width):
                twice = _2 * row[x + 1]
                zz = (behind[x + 1] + ahead[x + 1] - twice) * scale
                yy = (above[x + 1] + below[x + 1] - twice) * scale
                xx = (row[x] + row[x + 2] - twice) * scale
                zy = target[x] * _QUARTER * scale
                zx = ((ahead[x + 2] - ahead[x]) - (behind[x + 2] - behind[x])) * _QUARTER * scale
                yx = ((below[x + 2] - below[x]) - (above[x + 2] - above[x])) * _QUARTER * scale
                lowest = _lowest_eigenvalue(zz, yy, xx, zy, zx, yx)
                squares = zz * zz + yy * yy + xx * xx + _2 * (zy * zy + zx * zx + yx * yx)
                flatness = _2 - (squares + _FLAT) / (lowest * lowest + _TINY)
                target[x] = min(max(flatness, _0), _1) * min(max(-lowest, _0), _1)
    return result

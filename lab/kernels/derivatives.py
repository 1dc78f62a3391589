"""Filters built on the differences between neighbouring voxels. A volume's faces repeat outwards."""

import numpy as np

from .filters import Floats, clamped, kernel_input
from .jit import helper, kernel

# One float64 constant would halve the width of every vector.
_0, _1, _2, _3, _QUARTER, _SIXTH, _TINY = (np.float32(value) for value in (0, 1, 2, 3, 1 / 4, 1 / 6, 1e-12))
_FLAT = np.float32(1e-10)  # well above _TINY, so that a constant volume gives exactly 0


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
    excess, e = max(_2 - det, _0), _1
    for _ in range(2):
        e = np.sqrt(excess / (_3 + e))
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

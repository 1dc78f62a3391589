"""Drawing sheets of surfels as voxels, so that no two sheets touch."""

import math

import numpy as np

from .bits import BitMask, Shape
from .filters import Floats
from .jit import helper, kernel
from .vectors import Numbers
from .words import FULL, ONE, TOP, Indices, Words


def draw_discs(
    positions: Floats, normals: Floats, thicknesses: Floats, sheets: Numbers, radii: Floats, shape: Shape
) -> BitMask:
    """The voxels within half its thickness of a surfel's plane, and within its radius as seen along its main axis.

    Each sheet's surfels follow each other. A voxel that would touch an earlier sheet, even at a corner, is left out.
    """
    # With a word of margin all round, a voxel's neighbours need no test.
    drawn, near, fresh = np.zeros((3, *np.add(BitMask.empty(shape).words.shape, 2)), np.uint64)
    touched = np.empty(drawn.size + 1, np.int64)
    words = drawn.reshape(-1), near.reshape(-1), fresh.reshape(-1)
    _, height, length = drawn.shape
    _draw(positions, normals, thicknesses, sheets, radii, shape, height, length, *words, touched)
    return BitMask(drawn[1:-1, 1:-1, 1:-1].copy(), shape[2])


@helper
def _settle(touched: Indices, count: int, height: int, length: int, drawn: Words, near: Words, fresh: Words) -> None:
    """Move a finished sheet from `fresh` to `drawn`, less what is `near` the others, and mark what is near it."""
    for k in range(count):
        fresh[np.uint64(touched[k])] &= ~near[np.uint64(touched[k])]
    for k in range(count):
        i = touched[k]
        word, fresh[i] = fresh[i], 0
        drawn[i] |= word
        for turn in range(9):
            j = np.uint64(i + ((turn // 3 - 1) * height + turn % 3 - 1) * length)
            near[j - ONE] |= word << TOP
            near[j] |= word | word << ONE | word >> ONE
            near[j + ONE] |= word >> TOP


@kernel
def _draw(
    positions: Floats,
    normals: Floats,
    thicknesses: Floats,
    sheets: Numbers,
    radii: Floats,
    shape: Shape,
    height: int,
    length: int,
    drawn: Words,
    near: Words,
    fresh: Words,
    touched: Indices,
) -> None:
    """Row by row along x, where a disc is one run of voxels."""
    count = 0
    for i in range(len(positions)):
        nz, ny, nx = np.float64(normals[i, 0]), np.float64(normals[i, 1]), np.float64(normals[i, 2])
        cz, cy, cx = np.float64(positions[i, 0]), np.float64(positions[i, 1]), np.float64(positions[i, 2])
        main = 2 if abs(nx) >= max(abs(nz), abs(ny)) else 1 if abs(ny) >= abs(nz) else 0
        half, to_x = thicknesses[i] / 2, 1 / math.copysign(max(abs(nx), 1e-9), nx)
        radius = np.float64(radii[i])
        # The outer loop is along z or y, whichever is not the main axis.
        a, b = (1, 0) if main == 0 else (0, 1)
        ca, cb, na, nb = (cy, cz, ny, nz) if main == 0 else (cz, cy, nz, ny)
        step_a, step_b = (length, height * length) if main == 0 else (height * length, length)
        for u in range(max(math.ceil(ca - radius), 0), min(math.floor(ca + radius) + 1, shape[a])):
            chord, rise = math.sqrt(max(radius**2 - (u - ca) ** 2, 0)), na * (u - ca)
            if main == 2:
                middle, reach, left, right = cb, chord, 0.0, shape[2] - 1.0
            else:
                middle, reach = cb - rise / nb, (half + chord * abs(nx)) / abs(nb)
                left, right = max(cx - chord, 0.0), min(cx + chord, shape[2] - 1.0)
            for v in range(max(math.ceil(middle - reach), 0), min(math.floor(middle + reach) + 1, shape[b])):
                centre, width = cx - (rise + nb * (v - cb)) * to_x, half * abs(to_x)
                x, last = math.ceil(max(centre - width, left)), math.floor(min(centre + width - 1e-6, right))
                while x <= last:
                    word = np.uint64((u + 1) * step_a + (v + 1) * step_b + 1 + (x >> 6))
                    touched[np.uint64(count)] = word
                    count += fresh[word] == 0
                    fresh[word] |= FULL >> np.uint64(63 - min(last - x, 63)) << np.uint64(x & 63)
                    x = (x | 63) + 1
        if i + 1 == len(sheets) or sheets[i + 1] != sheets[i]:
            _settle(touched, count, height, length, drawn, near, fresh)
            count = 0

"""The least-squares problem of the layer field, on a grid of nodes, by conjugate gradients.

With g the field's gradient in a cell, and n, s and r that cell's normal, stiffness and rate, it minimises the sum of

- s (|g|² - (g . n)²) + slack |g - r n|² over the cells, so that level sets lie along the layering;
- `roughness` times the squares of each cell's mixed differences, which the gradient at its middle does not see;
- weight (field - the weighted mean of the field on its piece)² over some points, so that a piece is one level set.
"""

from typing import NamedTuple

import numpy as np

from .filters import Floats
from .jit import helper, kernel
from .vectors import Numbers, Reals
from .words import ONE

_RUN = 256  # cells that are worked on together; a constant, so that the compiler sees that their tables lie apart
_CORNERS = np.array(list(np.ndindex(2, 2, 2)))


class _Points(NamedTuple):
    firsts: Numbers
    """The first node of each one's cell."""
    shares: Floats
    """(n, 8): how much each corner of that cell counts."""
    weights: Floats
    pieces: Numbers
    totals: Floats
    """Each piece's weight."""


def solve_layers(
    start: Floats,
    normals: Floats,
    stiffness: Floats,
    rates: Reals,
    slack: float,
    roughness: float,
    places: Reals,
    weights: Reals,
    pieces: Numbers,
    iterations: int,
) -> Floats:
    """Improve `start`. `normals` is (3, cells...) and may be shorter than 1; `places` are in units of the grid."""
    _, height, width = start.shape
    steps = _CORNERS @ (height * width, width, 1)
    # A cell takes the flat index of its first node, so that every loop is over one long row and is vectorised.
    runs = -(-start.size // _RUN)
    cells = np.zeros((6, runs * _RUN), np.float32)
    for table, values in zip(cells, (*normals, stiffness / 16, (stiffness + slack) / 16, roughness), strict=True):
        table[: start.size].reshape(start.shape)[:-1, :-1, :-1] = values
    cells = cells.reshape(6, runs, _RUN).transpose(1, 0, 2).reshape(runs, -1)

    field, residual, direction, forces, scaled = np.zeros((5, runs * _RUN + steps[-1] + 1), np.float32)
    field[: start.size] = start.ravel()
    z, y, x = (slack / 4 * rates * normals).astype(np.float32)
    for c, b, a in _CORNERS.tolist():
        corner = residual[: start.size].reshape(start.shape)[c:, b:, a:][: len(z), : height - 1, : width - 1]
        corner += (2 * c - 1) * z + (2 * b - 1) * y + (2 * a - 1) * x

    points = _points(places, weights, pieces, start.shape)
    # The preconditioner is an estimate of the diagonal.
    pulls = (points.shares * points.weights[:, None]).ravel()
    easing = (1 / (1 + np.bincount((points.firsts[:, None] + steps).ravel(), pulls, len(field)) / 2)).astype(np.float32)
    corners, misses = np.zeros(8 * _RUN + 1, np.float32), np.empty(len(places), np.float32)

    def find_forces(values: Floats) -> None:
        forces.fill(0)
        _add_cell_forces(values, cells, height * width, width, corners, forces)
        _add_piece_forces(values, height * width, width, points, misses, np.zeros(len(points.totals)), forces)

    find_forces(field)
    residual -= forces
    previous = np.inf
    for _ in range(iterations):
        # Not `np.dot`, whose sums depend on how many threads it has.
        size = float(np.einsum("i,i", residual, np.multiply(residual, easing, out=scaled)))
        if size < 1e-9:
            break
        direction *= size / previous
        direction += scaled
        find_forces(direction)
        step, previous = size / (float(np.einsum("i,i", direction, forces)) + 1e-30), size
        field += np.multiply(direction, step, out=scaled)
        residual -= np.multiply(forces, step, out=scaled)
    return np.asarray(field[: start.size].reshape(start.shape).copy())


def _points(places: Reals, weights: Reals, pieces: Numbers, shape: tuple[int, ...]) -> _Points:
    places = np.clip(places.T, 0, np.subtract(shape, 1.001)[:, None]).astype(np.float32, order="C")
    firsts = np.ravel_multi_index(tuple(places.astype(np.int32)), shape).astype(np.int32)
    z, y, x = (np.array([1 - fractions, fractions]) for fractions in places - np.floor(places))
    shares = np.ascontiguousarray((z[:, None, None] * y[:, None] * x).reshape(8, -1).T)
    totals = np.bincount(pieces, weights).astype(np.float32) + np.float32(1e-9)
    return _Points(firsts, shares, weights.astype(np.float32), pieces, totals)


@helper
def _transform(a: float, b: float, c: float, d: float) -> tuple[float, float, float, float]:
    """Of a square's corners: their sum, and their differences along x, along y, and along both."""
    return (d + c) + (b + a), (d - c) + (b - a), (d + c) - (b + a), (d - c) - (b - a)


@helper
def _transposed(whole: float, x: float, y: float, yx: float) -> tuple[float, float, float, float]:
    return (whole - y) - (x - yx), (whole - y) + (x - yx), (whole + y) - (x + yx), (whole + y) + (x + yx)


@kernel
def _add_cell_forces(field: Floats, cells: Floats, plane: int, width: int, corners: Floats, forces: Floats) -> None:
    """Each row of `cells` has six tables for a run of them. `corners` gets eight, of the forces on their corners."""
    for run in range(len(cells)):
        first, cell = run * _RUN, cells[run]
        a, b, c, d = field[first:], field[first + width :], field[first + plane :], field[first + plane + width :]
        for i in range(_RUN):
            low, high = _transform(a[i], a[i + 1], b[i], b[i + 1]), _transform(c[i], c[i + 1], d[i], d[i + 1])
            z, y, x = high[0] - low[0], high[2] + low[2], high[1] + low[1]
            nz, ny, nx, total, rough = (
                cell[i],
                cell[i + _RUN],
                cell[i + 2 * _RUN],
                cell[i + 4 * _RUN],
                cell[i + 5 * _RUN],
            )
            rise = cell[i + 3 * _RUN] * (z * nz + y * ny + x * nx)
            z, y, x = total * z - rise * nz, total * y - rise * ny, total * x - rise * nx
            zx, zy = rough * (high[1] - low[1]), rough * (high[2] - low[2])
            yx, zyx = rough * (high[3] + low[3]), rough * (high[3] - low[3])
            low, high = _transposed(-z, x - zx, y - zy, yx - zyx), _transposed(z, x + zx, y + zy, yx + zyx)
            corners[i], corners[i + _RUN], corners[i + 2 * _RUN], corners[i + 3 * _RUN] = low
            corners[i + 4 * _RUN], corners[i + 5 * _RUN], corners[i + 6 * _RUN], corners[i + 7 * _RUN] = high
        for k in range(8):
            target, source = forces[first + (k >> 2) * plane + (k >> 1 & 1) * width + (k & 1) :], corners[k * _RUN :]
            for i in range(_RUN):
                target[i] += source[i]


@helper
def _add_pair(forces: Floats, at: np.uint64, first: float, second: float) -> None:
    forces[at], forces[at + ONE] = forces[at] + first, forces[at + ONE] + second


@kernel
def _add_piece_forces(
    field: Floats, plane: int, width: int, points: _Points, values: Floats, sums: Reals, forces: Floats
) -> None:
    firsts, shares, weights, pieces, totals = points
    # The corners are written out: the compiler makes slower code of a loop over them.
    b, c, d = np.uint64(width), np.uint64(plane), np.uint64(plane + width)
    for i in range(len(firsts)):
        at, share = np.uint64(np.uint32(firsts[i])), shares[i]
        value = share[0] * field[at] + share[1] * field[at + ONE] + share[2] * field[at + b]
        value = value + share[3] * field[at + b + ONE] + share[4] * field[at + c] + share[5] * field[at + c + ONE]
        values[i] = value + share[6] * field[at + d] + share[7] * field[at + d + ONE]
        sums[np.uint32(pieces[i])] += weights[i] * values[i]
    for i in range(len(firsts)):
        at, share, piece = np.uint64(np.uint32(firsts[i])), shares[i], np.uint32(pieces[i])
        force = weights[i] * (values[i] - np.float32(sums[piece]) / totals[piece])
        _add_pair(forces, at, share[0] * force, share[1] * force)
        _add_pair(forces, at + b, share[2] * force, share[3] * force)
        _add_pair(forces, at + c, share[4] * force, share[5] * force)
        _add_pair(forces, at + d, share[6] * force, share[7] * force)

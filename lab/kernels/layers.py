"""The least-squares problem of the layer field, on a grid of nodes, by conjugate gradients.

With g the field's gradient in a cell, and n, s and r that cell's normal, stiffness and rate, it minimises the sum of

- s (|g|² - (g . n)²) + slack |g - r n|² over the cells, so that level sets lie along the layering;
- `roughness` times the squares of each cell's mixed differences, which the gradient at its middle does not see;
- weight (field - the weighted mean of the field on its piece)² over some points, so that a piece is one level set.
"""

import numpy as np

from .filters import Floats
from .jit import helper, kernel
from .vectors import Numbers, Reals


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
    # A cell takes the flat index of its first node, so that every loop is over one long row and is vectorised.
    cells = np.zeros((6, *start.shape), np.float32)
    cells[:3, :-1, :-1, :-1] = normals
    cells[3, :-1, :-1, :-1] = stiffness
    cells[4, :-1, :-1, :-1] = stiffness + slack
    cells[5, :-1, :-1, :-1] = roughness
    cells = cells.reshape(6, -1)
    loads = np.zeros((7, *start.shape), np.float32)
    loads[:3, :-1, :-1, :-1] = slack / 4 * rates * normals

    places = np.clip(places, 0, np.subtract(start.shape, 1.001)).astype(np.float32)
    corners = places.astype(np.int32)
    firsts = np.ravel_multi_index(tuple(corners.T), start.shape).astype(np.int32)
    totals = np.bincount(pieces, weights).astype(np.float32) + np.float32(1e-9)
    points = firsts, places - corners.astype(np.float32), weights.astype(np.float32), pieces, totals
    field, scratch = start.ravel().copy(), np.zeros((9, start.size), np.float32)
    buffers = np.zeros(len(places), np.float32), np.zeros(len(totals), np.float32)
    _solve(field, cells, height * width, width, points, loads.reshape(7, -1), scratch, buffers, iterations)
    return field.reshape(start.shape)


Points = tuple[Numbers, Floats, Floats, Numbers, Floats]


@helper
def _combine(first: Floats, second: Floats, sign: float, result: Floats) -> None:
    factor = np.float32(sign)
    for i in range(len(second)):
        result[i] = first[i] * factor + second[i]


@helper
def _spread(sums: Floats, differences: Floats, step: int, result: Floats) -> None:
    """The transpose of taking sums and differences of values `step` apart."""
    for i in range(len(result)):
        result[i] = sums[i] - differences[i]
    later = result[step:]
    for i in range(len(later)):
        later[i] += sums[i] + differences[i]


@kernel
def _differences(field: Floats, plane: int, width: int, terms: Floats, scratch: Floats) -> None:
    """Each cell's differences: along z, y and x, then zy, zx, yx and zyx. Along its other axes it is summed."""
    z_sum, z_difference, part = scratch[0], scratch[1], scratch[2]
    _combine(field, field[plane:], 1, z_sum)
    _combine(field, field[plane:], -1, z_difference)
    _combine(z_sum, z_sum[width:], 1, part)
    _combine(part, part[1:], -1, terms[2])
    for source, sign, summed, differenced in ((0, -1, 1, 5), (1, 1, 0, 4), (1, -1, 3, 6)):
        _combine(scratch[source], scratch[source][width:], sign, part)
        _combine(part, part[1:], 1, terms[summed])
        _combine(part, part[1:], -1, terms[differenced])


@kernel
def _gather(terms: Floats, plane: int, width: int, scratch: Floats, result: Floats) -> None:
    """The transpose of `_differences`."""
    z_sum, z_difference, y_sum, y_difference, zeros = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    _spread(zeros, terms[2], 1, y_sum)
    _spread(terms[1], terms[5], 1, y_difference)
    _spread(y_sum, y_difference, width, z_sum)
    _spread(terms[0], terms[4], 1, y_sum)
    _spread(terms[3], terms[6], 1, y_difference)
    _spread(y_sum, y_difference, width, z_difference)
    _spread(z_sum, z_difference, plane, result)


@kernel
def _weigh_terms(cells: Floats, terms: Floats) -> None:
    normal_z, normal_y, normal_x, stiffness, total, roughness = (
        cells[0],
        cells[1],
        cells[2],
        cells[3],
        cells[4],
        cells[5],
    )
    z, y, x, scale = terms[0], terms[1], terms[2], np.float32(1 / 16)
    for i in range(len(z)):
        rise = stiffness[i] * (z[i] * normal_z[i] + y[i] * normal_y[i] + x[i] * normal_x[i])
        z[i] = scale * (total[i] * z[i] - rise * normal_z[i])
        y[i] = scale * (total[i] * y[i] - rise * normal_y[i])
        x[i] = scale * (total[i] * x[i] - rise * normal_x[i])
    for term in range(3, 7):
        mixed = terms[term]
        for i in range(len(mixed)):
            mixed[i] *= roughness[i]


@helper
def _scatter(result: Floats, first: int, plane: int, width: int, fractions: Floats, i: int, value: float) -> None:
    for k in range(4):
        node = np.uint64(first + (k >> 1) * plane + (k & 1) * width)
        share = (fractions[i, 0] if k >> 1 else 1 - fractions[i, 0]) * (
            fractions[i, 1] if k & 1 else 1 - fractions[i, 1]
        )
        result[node] += value * share * (1 - fractions[i, 2])
        result[node + np.uint64(1)] += value * share * fractions[i, 2]


@kernel
def _add_piece_forces(
    field: Floats, plane: int, width: int, points: Points, buffers: tuple[Floats, Floats], result: Floats
) -> None:
    firsts, fractions, weights, pieces, totals = points
    values, means = buffers
    for piece in range(len(means)):
        means[piece] = 0
    for i in range(len(firsts)):
        value = 0.0
        for k in range(4):
            node = np.uint64(firsts[i] + (k >> 1) * plane + (k & 1) * width)
            share = fractions[i, 0] if k >> 1 else 1 - fractions[i, 0]
            share *= fractions[i, 1] if k & 1 else 1 - fractions[i, 1]
            value += share * (field[node] + fractions[i, 2] * (field[node + np.uint64(1)] - field[node]))
        values[i] = value
        means[pieces[i]] += weights[i] * value / totals[pieces[i]]
    for i in range(len(firsts)):
        _scatter(result, firsts[i], plane, width, fractions, i, weights[i] * (values[i] - means[pieces[i]]))


@helper
def _dot(first: Floats, second: Floats) -> float:
    """In four sums, which the processor adds up side by side. Their order is fixed, so the result repeats."""
    a = b = c = d = 0.0
    count = len(first) // 4
    for i in range(count):
        a += first[4 * i] * second[4 * i]
        b += first[4 * i + 1] * second[4 * i + 1]
        c += first[4 * i + 2] * second[4 * i + 2]
        d += first[4 * i + 3] * second[4 * i + 3]
    for i in range(4 * count, len(first)):
        a += first[i] * second[i]
    return a + b + c + d


@kernel
def _solve(
    field: Floats,
    cells: Floats,
    plane: int,
    width: int,
    points: Points,
    terms: Floats,
    scratch: Floats,
    buffers: tuple[Floats, Floats],
    iterations: int,
) -> None:
    """Preconditioned by an estimate of the diagonal. At first `terms` holds the loads."""
    residual, direction, forces, diagonal = scratch[5], scratch[6], scratch[7], scratch[8]
    firsts, fractions, weights, _, _ = points
    for i in range(len(firsts)):
        _scatter(diagonal, firsts[i], plane, width, fractions, i, weights[i] / 2)
    _gather(terms, plane, width, scratch, residual)
    previous = 0.0
    for iteration in range(iterations + 1):
        # The first round only takes the start's forces off the loads.
        source = direction if iteration else field
        _differences(source, plane, width, terms, scratch)
        _weigh_terms(cells, terms)
        _gather(terms, plane, width, scratch, forces)
        _add_piece_forces(source, plane, width, points, buffers, forces)
        step = np.float32(previous / (_dot(direction, forces) + 1e-30) if iteration else 1)
        for i in range(len(field)):
            field[i] += step * direction[i]
            residual[i] -= step * forces[i]
            forces[i] = residual[i] / (np.float32(1) + diagonal[i])
        size = _dot(residual, forces)
        if size < 1e-9:
            break
        kept = np.float32(size / previous if iteration else 0)
        for i in range(len(field)):
            direction[i] = forces[i] + kept * direction[i]
        previous = size

"""The kernels of the tracer against plain references."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, signal, sparse
from scipy.spatial.transform import Rotation
from skimage.morphology import disk

from shapes import seeds
from sheetlab.kernels import discs, growth, linking, relaxation, surfels
from sheetlab.kernels.filters import gaussian
from sheetlab.kernels.layers import solve_layers
from sheetlab.kernels.peaks import find_peaks
from sheetlab.kernels.vectors import Grid, units
from sheetlab.sheets.ordering import rank
from sheetlab.sheets.ridges import find_ridges
from sheetlab.sheets.tunnels import marked

SHAPE = (30, 30, 30)
few = settings(max_examples=10)


def planes(seed, heights, keep=lambda u, v: u == u):
    """Surfels 3 apart on parallel planes of a random slant: positions, normals, plane numbers, and (u, v, height)."""
    axes = Rotation.random(rng=seed).as_matrix()
    places = np.array(list(product(heights, *[np.arange(-9, 10, 3)] * 2)), float)[:, [1, 2, 0]]
    places = places[keep(places[:, 0], places[:, 1])]
    numbers = np.searchsorted(heights, places[:, 2]).astype(np.int32)
    return (
        (places @ axes + 14.5).astype(np.float32),
        np.tile(axes[2], (len(places), 1)).astype(np.float32),
        numbers,
        places,
    )


def pairs(neighbours):
    return {(i, j) for i, row in enumerate(neighbours.tolist()) for j in row if j >= 0}


@given(seeds)
def test_values_between_voxels_are_scipys(seed):
    rng = np.random.default_rng(seed)
    volume, positions = rng.random(rng.integers(1, 6, 3), np.float32), rng.uniform(-2, 7, (30, 3))
    expected = ndimage.map_coordinates(volume, positions.T, order=1, mode="nearest")
    assert Grid.of(volume, 2).at(2 * positions) == pytest.approx(expected, abs=1e-5)


@given(seeds)
def test_peaks_are_scipys_prominent_ones_with_their_edges_half_way_down(seed):
    profile = ndimage.gaussian_filter1d(np.random.default_rng(seed).random(120), 1.5).astype(np.float32)
    tops = signal.find_peaks(profile, prominence=0.05)[0]
    valleys = [low + profile[low:high].argmin() for low, high in zip([0, *tops], [*tops, len(profile)], strict=True)]
    floors = profile[np.column_stack([valleys[:-1], valleys[1:]])]
    peaks = find_peaks(profile[None, None], 3, 0.0, 0.05)
    assert peaks.contrasts == pytest.approx(profile[tops, None] - floors)
    assert np.interp(peaks.edges, range(120), profile) == pytest.approx((profile[tops, None] + floors) / 2, abs=1e-5)
    assert (peaks.edges[:, 0] < tops).all() and (tops < peaks.edges[:, 1]).all()
    assert len(find_peaks(profile[None, None], 3, 0.6, 0.05).lines) == (profile[tops] > 0.6).sum()


@few
@given(seeds)
def test_two_parallel_planes_are_found_with_their_normal_and_their_spacing(seed):
    normal = Rotation.random(rng=seed).as_matrix()[0]
    height = np.einsum("i,i...->...", normal, np.indices(SHAPE) - 14.3)
    prediction, found = find_ridges(np.exp(-((abs(height) - 4.5) ** 2) / 4).astype(np.float32), 0.25)
    inner = (abs(found.positions - 14.5) < 9).all(axis=1)
    assert abs((found.positions[inner] - 14.3) @ normal) == pytest.approx(4.5, abs=0.15)
    assert np.quantile(abs(found.normals[inner] @ normal), 0.1) > 0.99 and inner.sum() > 30
    assert prediction.scale.gap == pytest.approx(9, abs=0.75) and 0.7 * 9 < prediction.scale.spacing < 9


@given(seeds)
def test_neighbours_are_the_near_surfels_of_the_same_sheet(seed):
    positions, normals, sheets, places = planes(seed, [-1, 0, 6])
    near = np.linalg.norm(places[:, None, :2] - places[:, :2], axis=2) < 4.5
    neighbours = surfels.find_neighbours(positions, normals, sheets, SHAPE, 4.5, 2)
    assert pairs(neighbours) == set(
        zip(*np.nonzero(near & (sheets[:, None] == sheets) & ~np.eye(len(near), dtype=bool)), strict=False)
    )

    kept = np.flatnonzero(np.random.default_rng(seed).random(len(near)) < 0.6).astype(np.int32)
    left = {(kept[i], kept[j]) for i, j in pairs(surfels.neighbours_among(neighbours, kept, normals, 0.9))}
    assert left == {pair for pair in pairs(neighbours) if set(pair) <= set(kept)}
    assert not pairs(surfels.neighbours_among(neighbours, kept, normals, 1.1))

    kinds = np.isin(np.arange(len(near)), kept).astype(np.int32)
    parts = sparse.csgraph.connected_components(near & (sheets[:, None] == sheets) & (kinds[:, None] == kinds))[1]
    assert np.array_equal(surfels.connected(neighbours, kinds), np.unique(parts, return_index=True)[1][parts])


@given(seeds)
def test_sums_over_neighbours_are_those_of_the_adjacency_matrix(seed):
    rng = np.random.default_rng(seed)
    positions, normal, sheets, places = planes(seed, [0])
    neighbours = surfels.find_neighbours(positions, normal, sheets, SHAPE, 4.5, 2)
    adjacency = np.eye(len(positions))
    adjacency[tuple(np.transpose(list(pairs(neighbours))))] = 1
    values, noisy = rng.random(len(positions), np.float32), units(normal + rng.normal(0, 0.1, normal.shape).astype("f"))
    assert surfels.averaged(values, neighbours) == pytest.approx(adjacency @ values / adjacency.sum(axis=1), abs=1e-5)
    signs = rng.choice(np.float32([-1, 1]), (len(noisy), 1))
    once = units(adjacency @ noisy)
    assert surfels.smoothed_axes(noisy * signs, neighbours) == pytest.approx(once * signs, abs=1e-5)
    assert surfels.smoothed_normals(noisy, neighbours, 2) == pytest.approx(units(adjacency @ once), abs=1e-5)

    inner, tilted = abs(places[:, :2]).max(axis=1) < 9, np.tile(noisy[0], (len(noisy), 1))
    assert surfels.fitted_normals(positions, tilted, neighbours)[inner] == pytest.approx(normal[inner], abs=0.02)
    outwards = surfels.outward_directions(positions, normal, neighbours)
    assert abs(outwards[inner]).max() < 1e-5 and (np.sum(outwards * (positions - 14.5), axis=1)[~inner] > 3).all()


@given(seeds)
def test_a_sheet_is_the_blend_of_its_planes_less_what_touches_an_earlier_sheet(seed):
    rng, shape = np.random.default_rng(seed), (12, 13, 70)
    sheets, thicknesses = np.repeat(np.int32([2, 0, 1]), 4), rng.uniform(1, 4, 12).astype("f")
    normals = units((rng.normal(0, 0.02, (12, 3)) + units(rng.normal(size=(3, 3))).repeat(4, axis=0)).astype("f"))
    middles = rng.uniform((0, 0, 58), shape, (3, 3)).repeat(4, axis=0)
    positions = middles + np.cross(normals, rng.uniform(-3, 3, (12, 3)))
    positions, voxels = positions.astype("f"), np.moveaxis(np.indices(shape), 0, -1)
    expected = np.zeros(shape, bool)
    for own in np.arange(12).reshape(3, 4):
        sheet = np.zeros(shape, bool)
        for axis in range(3):
            margin, claimed = np.zeros((2, *shape)), np.zeros(shape, bool)
            for position, normal, thickness in zip(positions[own], normals[own], thicknesses[own], strict=True):
                aside = (np.delete(voxels - position, axis, -1) ** 2).sum(axis=-1)
                share = abs(normal) / abs(normal).max()
                weight = np.maximum((3 * discs.BLEND) ** 2 - aside, 0) ** 2 * (share[axis] >= discs.FACING)
                margin[0] += weight * ((voxels - position) @ normal) / normal[axis]
                margin[1] += weight * thickness / 2 / abs(normal[axis])
                claimed |= (aside <= 9) & (share[axis] == 1)
            sheet |= claimed & (abs(margin[0]) < margin[1])
        expected |= sheet & ~ndimage.binary_dilation(expected, np.ones((3, 3, 3)))
    assert (discs.draw_discs(positions, normals, thicknesses, sheets, 3, shape).unpack() ^ expected).sum() <= 1


@pytest.mark.parametrize(("gap", "turned"), [(3, True), (8, False)])
def test_the_layers_of_a_fold_are_not_blended_however_scattered_its_surfels(gap, turned):
    positions = np.float32([[z, y, 5 + gap * k] for z in range(5, 60, 10) for y in range(5, 60, 10) for k in (0, 1)])
    normals = np.float32([[0, 0, 1], [0, 0, -1 if turned else 1]] * 36)
    drawn = discs.draw_discs(positions, normals, np.ones(72, "f"), np.zeros(72, np.int32), 4, (60, 60, 20))
    assert np.array_equal(
        drawn.unpack(),
        ndimage.binary_dilation(marked(positions.astype(int), (60, 60, 20)).unpack(), disk(4)[..., None]),
    )


@given(seeds)
def test_with_nothing_stacked_the_pieces_are_the_components_of_the_strong_links(seed):
    rng = np.random.default_rng(seed)
    positions, normals, _, _ = planes(seed, [0, 8])
    strengths, signs = rng.random(len(normals), np.float32), rng.choice(np.float32([-1, 1]), (len(normals), 1))
    neighbours = surfels.find_neighbours(positions, normals * signs, None, SHAPE, 3.5, 2)
    lines = np.arange(len(normals), dtype=np.int32)
    pieces, turned = linking.link(positions, normals * signs, strengths, lines, neighbours, 1.3, 0.4)
    graph = np.zeros((len(lines), len(lines)))
    for i, j in pairs(neighbours):
        graph[i, j] = min(strengths[i], strengths[j]) > 0.4
    expected = sparse.csgraph.connected_components(graph)[1]
    assert np.array_equal(pieces[:, None] == pieces, expected[:, None] == expected)
    assert turned == pytest.approx(turned[pieces])


def test_a_link_that_would_put_a_piece_on_itself_is_refused():
    """Two rows of surfels that share their lines, and are linked at one end."""
    positions = np.float32([[5, 3 * k, 5 + side * min(k, 6)] for k in range(10) for side in (0, 1)])
    normals, strengths = np.tile(np.float32([0, 0, 1]), (20, 1)), np.where(np.arange(20) < 2, 0.5, 1).astype("f")
    neighbours = surfels.find_neighbours(positions, normals, None, SHAPE, 3.5, 1.5)
    apart = linking.link(positions, normals, strengths, np.arange(20, dtype=np.int32) // 2, neighbours, 9.0, 0.1)[0]
    unstacked = linking.link(positions, normals, strengths, np.arange(20, dtype=np.int32), neighbours, 9.0, 0.1)[0]
    assert apart[-1] != apart[-2] and unstacked[-1] == unstacked[-2]


@given(seeds)
def test_continuations_are_each_rim_surfels_best_match(seed):
    rng = np.random.default_rng(seed)
    positions, outwards = rng.uniform(0, 40, (40, 3)).astype("f"), units(rng.normal(size=(40, 3)).astype("f"))
    levels, pieces = rng.uniform(0, 30, 40).astype("f"), rng.integers(0, 4, 40, np.int32)
    sums, matches = linking.weigh_continuations(
        positions, outwards, levels, np.ones(40, "f"), pieces, 4, 35, 6.0, 2.0, 0.1
    )
    offsets = positions - positions[:, None]
    gaps, steps = np.linalg.norm(offsets, axis=2), abs(levels - levels[:, None])
    ahead = np.einsum("ijk,ik->ij", offsets, outwards) > gaps / 2
    allowed = (outwards @ outwards.T <= -0.3) & (gaps <= 35) & (steps <= 6) & ((gaps < 12) | (ahead & ahead.T))
    deviations = 2 + 0.1 * gaps
    likelihoods = allowed * np.exp(-((steps / deviations) ** 2) / 2) * (2 / deviations) ** 2
    for one, other in product(range(4), repeat=2):
        best = likelihoods[pieces == one][:, pieces == other].max(axis=1, initial=0) * (one != other)
        assert (sums[one, other], matches[one, other]) == pytest.approx((best.sum(), np.count_nonzero(best)), abs=1e-3)


@few
@given(seeds)
def test_the_layer_field_is_the_least_squares_one(seed):
    rng, shape = np.random.default_rng(seed), (4, 5, 6)
    cells = tuple(n - 1 for n in shape)
    normals = np.moveaxis(units(rng.normal([1, 0, 0], 0.3, (np.prod(cells), 3))).reshape(*cells, 3), -1, 0)
    stiffness, rates = rng.uniform(0.3, 1, cells), rng.uniform(1, 2, cells)
    places, weights, pieces = rng.uniform(0, cells, (12, 3)), rng.uniform(0.5, 2, 12).astype("f"), np.arange(12) % 3

    def difference(axes):
        """Of each node's unit field: across these axes, and summed along the others."""
        terms = np.eye(np.prod(shape)).reshape(*shape, -1)
        for axis in range(3):
            low, high = np.delete(terms, -1, axis), np.delete(terms, 0, axis)
            terms = high - low if axis in axes else high + low
        return terms.reshape(np.prod(cells), -1)

    gradient, n = np.array([difference([axis]) / 4 for axis in range(3)]), normals.reshape(3, -1, 1)
    rise = (gradient * n).sum(axis=0)
    at = [ndimage.map_coordinates(unit.reshape(shape), places.T, order=1) for unit in np.eye(np.prod(shape))]
    shares = (pieces[:, None] == pieces) * weights
    rows = [
        *(0.1**0.5 * gradient),
        *(np.sqrt(stiffness).reshape(-1, 1) * (gradient - n * rise)),
        *(0.02**0.5 * difference(axes) for axes in ([0, 1], [0, 2], [1, 2], [0, 1, 2])),
        np.sqrt(weights)[:, None] * (np.eye(12) - shares / shares.sum(axis=1, keepdims=True)) @ np.transpose(at),
    ]
    matrix, targets = np.concatenate(rows), (0.1**0.5 * rates * normals).ravel()
    exact = np.linalg.lstsq(matrix, np.pad(targets, (0, len(matrix) - len(targets))))[0]
    start = rng.random(shape, np.float32)
    field = solve_layers(start, normals, stiffness, rates, 0.1, 0.02, places, weights, pieces.astype(np.int32), 200)
    assert field.ravel() - field.mean() == pytest.approx(exact - exact.mean(), abs=2e-3)


@given(seeds)
def test_the_ranks_are_the_cheapest_of_all(seed):
    rng = np.random.default_rng(seed)
    overlaps, skips, breaks = rng.uniform(3, 9, (3, 4, 4)) * (rng.random((3, 4, 4)) < 0.4) * (1 - np.eye(4))

    def cost(ranks):
        rises = ranks[..., None, :] - ranks[..., None]
        costs = overlaps * np.maximum(1 - rises, 0) + skips * np.maximum(rises - 1, 0) + np.triu(breaks) * abs(rises)
        return costs.sum(axis=(-2, -1))

    assert cost(rank(overlaps, skips, breaks)) == pytest.approx(cost(np.array(list(product(range(4), repeat=4)))).min())


@few
@given(seeds)
def test_growth_covers_a_gap_along_the_level_set_and_its_fronts_meet_half_way(seed):
    positions, normals, sheets, places = planes(seed, [0], keep=lambda u, v: abs(u) > 8)
    values = np.einsum("i,i...->...", normals[0], 6.0 * np.indices((6, 6, 6)) - 14.5)
    field, air = np.array([values, *np.gradient(values, 6)], "f"), np.zeros(SHAPE, "f")
    guide = growth.Guide(SHAPE, field, Grid.of(np.ones((6, 6, 6)), 6), np.zeros(1, "f"), Grid.of(air, 1), 0.3)
    grown = growth.grow(positions, normals, sheets, np.full(len(sheets), 11, "f"), guide, 3.4)
    axes = Rotation.random(rng=seed).as_matrix()
    u, v, height = ((grown.positions - 14.5) @ axes.T).T
    assert abs(height).max() < 1e-3 and grown.air == pytest.approx(grown.distances) and grown.air.max() < 11 + 3.5
    gap = np.array(list(product(range(-9, 10), repeat=2)))
    assert np.linalg.norm(gap[:, None] - np.column_stack([u, v]), axis=2).min(axis=1).max() < 3.4

    neighbours = surfels.find_neighbours(grown.positions, grown.normals, grown.sheets, SHAPE, 5.2, 2)
    met = growth.where_fronts_meet(grown, neighbours)
    assert met[abs(v) < 9].any() and abs(u[met]).max() < 7

    new = np.arange(len(places), len(u))
    lengths = np.zeros((len(u), len(u)))
    for i, j in pairs(neighbours):
        lengths[i, j] = np.linalg.norm(grown.positions[i] - grown.positions[j])
    expected = np.maximum(10 - sparse.csgraph.dijkstra(lengths[new][:, new], indices=0), 0)
    assert growth.left_after_walking(grown, neighbours, 10 * (np.arange(len(u)) == new[0]))[new] == pytest.approx(
        expected, abs=1
    )


@given(seeds)
def test_a_surfel_faces_the_planes_on_either_side(seed):
    positions, normals, sheets, places = planes(seed, [-5, 0, 8])
    facing = relaxation.find_facing(positions, normals, sheets, SHAPE, 12)
    middle = (sheets == 1) & (abs(places[:, :2]).max(axis=1) < 7)
    found = facing.partners[middle] >= 0
    assert found.mean() > 0.7 and (facing.partners[sheets == 0, 0] == -1).all()
    assert facing.gaps[middle][found] == pytest.approx(np.broadcast_to([5, 8], found.shape)[found], abs=1e-3)
    moved = relaxation.moved_facing(facing, positions + (sheets == 1)[:, None] * normals, normals)
    assert moved.gaps[middle] == pytest.approx(facing.gaps[middle] + [1, -1], abs=1e-3)
    later = relaxation.find_facing(positions, normals, sheets, SHAPE, 12, first=60)
    assert (later.partners[:60] == -1).all() and np.array_equal(later.gaps[60:], facing.gaps[60:])


def relaxed(positions, normals, sheets, smooth=None, **given):
    count, zeros = len(sheets), np.zeros(len(sheets), "f")
    forces = relaxation.Forces(zeros, zeros, 1.0, zeros, 0.0, np.arange(count, dtype=np.int32), 4.0, 0.0)._replace(
        **given
    )
    neighbours = surfels.find_neighbours(positions, normals, sheets, SHAPE, 4.5, 2)
    facing = relaxation.find_facing(positions, normals, sheets, SHAPE, 12)
    smooth = np.zeros(SHAPE, "f") if smooth is None else smooth
    return relaxation.relax(positions, normals, neighbours, facing, Grid.of(smooth, 1), forces, 300), neighbours


@few
@given(seeds)
def test_relaxing_one_sheet_solves_its_linear_system(seed):
    rng = np.random.default_rng(seed)
    positions, normals, sheets, _ = planes(seed, [0])
    bumps, targets, weights = rng.uniform([-0.5, -1, 0.2], [0.5, 1, 1], (len(sheets), 3)).T.astype("f", order="C")
    shifts, neighbours = relaxed(
        positions + bumps[:, None] * normals, normals, sheets, targets=targets, weights=weights
    )
    adjacency = np.zeros((len(sheets), len(sheets)))
    adjacency[tuple(np.transpose(list(pairs(neighbours))))] = 1
    laplacian = sparse.csgraph.laplacian(adjacency)
    assert shifts == pytest.approx(
        np.linalg.solve(laplacian + np.diag(weights), weights * targets - laplacian @ bumps), abs=1e-3
    )


@few
@given(seeds)
def test_two_sheets_are_pushed_to_their_spacing_or_share_out_a_slab(seed):
    positions, normals, sheets, places = planes(seed, [-1.5, 2.5])
    spacings, weights = np.full(len(sheets), 7, "f"), np.full(len(sheets), 0.05, "f")
    pushed = places[:, 2] + relaxed(positions, normals, sheets, spacings=spacings, push=1.0, weights=weights)[0]
    assert pushed[sheets == 1] - pushed[sheets == 0] == pytest.approx(7, abs=0.5)
    slab = np.clip(6.5 - abs(np.einsum("i,i...->...", normals[0], np.indices(SHAPE) - 14.5)), 0, 1).astype("f")
    centred = places[:, 2] + relaxed(positions, normals, sheets, slab, centring=1.0)[0]
    assert centred == pytest.approx(6 * sheets - 3, abs=0.6)


@given(seeds, st.sampled_from([0.6, 1, 2.5]), st.integers(0, 12))
def test_a_blur_of_some_rows_is_that_of_the_whole(seed, sigma, first):
    rng = np.random.default_rng(seed)
    volume, planes, rows = rng.random((17, 9, 21), np.float32), slice(first, first + 5), rng.random((5, 9)) < 0.5
    expected = ndimage.gaussian_filter(volume, sigma, mode="nearest", truncate=3)[planes]
    assert np.allclose(gaussian(volume, sigma, planes, rows)[rows], expected[rows], atol=1e-5)

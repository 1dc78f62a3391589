"""The kernels against SciPy, scikit-image or a plain restatement."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from operations.scenes import betti, pieces, run, same
from scipy import ndimage
from skimage import feature, morphology

from shapes import masks, random_mask, seeds, shapes
from sheetlab.kernels.bits import BitMask
from sheetlab.kernels.confidence import DIRECTIONS, valleys
from sheetlab.kernels.filters import gaussian, plate_response
from sheetlab.kernels.histograms import ranked_value
from sheetlab.kernels.rays import distances_to, draw_rays, local_planes, sums_along

CUBE = np.ones((3, 3, 3))
volumes = st.builds(lambda seed, shape: np.random.default_rng(seed).random(shape, np.float32), seeds, shapes)
radii = st.integers(0, 3)


def in_endless_background(function, volume, *arguments):
    return function(np.pad(volume, 8), *arguments)[8:-8, 8:-8, 8:-8]


@given(masks, radii)
def test_votes(mask, n):
    expected = mask
    for _ in range(n):
        expected = ndimage.median_filter(expected, 3, mode="nearest")
    assert same(run("median_vote", mask, rounds=n), expected)
    assert same(run("slice_continuity", mask, radius=n), ndimage.median_filter(mask, (2 * n + 1, 1, 1), mode="nearest"))


@settings(max_examples=15)
@given(masks, radii, radii)
def test_closings(mask, a, b):
    cylinder = np.repeat(morphology.disk(b)[None], 2 * a + 1, axis=0)
    expected = in_endless_background(ndimage.binary_closing, mask, cylinder)
    assert same(run("anisotropic_closing", mask, z_radius=a, plane_radius=b), expected)
    opened = ~in_endless_background(ndimage.binary_closing, ~mask, morphology.ball(a))
    expected = in_endless_background(ndimage.binary_closing, opened, morphology.ball(b))
    assert same(run("morphological_cleanup", mask, opening=a, closing=b), expected)


@given(volumes, radii, radii)
def test_grey_closing(volume, a, b):
    expected = in_endless_background(ndimage.grey_closing, volume, (2 * a + 1, 2 * b + 1, 2 * b + 1))
    assert same(run("probabilistic_closing", volume, z_radius=a, plane_radius=b), expected)


@given(volumes, st.tuples(*[st.sampled_from([0, 0.1, 0.5, 1, 2.3])] * 3))
def test_gaussian(volume, sigmas):
    result = run("gaussian_smoothing", volume, **dict(zip(["z_sigma", "y_sigma", "x_sigma"], sigmas, strict=True)))
    assert np.allclose(result, ndimage.gaussian_filter(volume, sigmas, mode="nearest", truncate=3), atol=1e-6)
    assert np.array_equal(gaussian(volume, sigmas, slice(2, 5)), gaussian(volume, sigmas)[2:5])


@given(volumes)
def test_perona_malik(volume):
    padded = np.pad(volume, 1, mode="edge")
    steps = [np.roll(padded, shift, axis)[1:-1, 1:-1, 1:-1] - volume for axis in range(3) for shift in (-1, 1)]
    expected = volume + 0.1 * sum(d / (1 + (d / 0.3) ** 2) for d in steps)
    assert np.allclose(
        run("edge_preserving_diffusion", volume, rounds=1, conductance=0.3, rate=0.1), expected, atol=1e-6
    )


def test_plate_response():
    volume = ndimage.gaussian_filter(np.random.default_rng(0).random((20, 20, 20), np.float32), 1)
    hessian = feature.hessian_matrix(volume, sigma=0, order="rc", use_gaussian_derivatives=False)
    for axis, entry in enumerate((0, 3, 5)):  # scikit-image's second differences span five voxels
        hessian[entry] = ndimage.convolve1d(volume, [1, -2, 1], axis)
    a, b, c = feature.hessian_matrix_eigvals(hessian)
    expected = np.clip(1 - (a**2 + b**2) / c**2, 0, 1) * np.clip(-c / 0.05, 0, 1)
    assert expected.max() > 0.5
    assert np.abs(plate_response(volume, 0.05) - expected)[1:-1, 1:-1, 1:-1].max() < 0.01


@given(volumes, st.floats(0, 1), st.sampled_from([1, 7]))
def test_ranked_value(volume, share, decimals):
    volume, rank = volume.round(decimals), int(share * (volume.size - 1))
    assert ranked_value(volume, rank) == np.sort(volume, axis=None)[rank]


def test_equalisation():
    volume = np.random.default_rng(0).random((16, 8, 24), np.float32) ** 4
    levels, tables = np.rint(volume * 255).astype(int), np.zeros((2, 1, 3, 256))
    for z, x in np.ndindex(2, 3):
        shares = np.minimum(np.bincount(levels[8 * z :, :, 8 * x :][:8, :, :8].ravel(), minlength=256) / 512, 0.03)
        cumulative = np.cumsum(shares + (1 - shares.sum()) / 256)
        tables[z, 0, x] = (cumulative - cumulative[0]) / (1 - cumulative[0])
    places = [*((np.indices(volume.shape) - 3.5) / 8), levels]
    expected = ndimage.map_coordinates(tables, places, order=1, mode="nearest")
    assert np.allclose(run("adaptive_equalisation", volume, tile=8), expected, atol=1e-5)


@given(masks)
def test_filling(mask):
    assert same(run("fill_cavities", mask), ndimage.binary_fill_holes(mask, CUBE))
    assert same(run("fill_cavities", mask, connectivity=6), ndimage.binary_fill_holes(mask))
    for axis, name in enumerate("zyx"):
        expected = np.stack([ndimage.binary_fill_holes(plane) for plane in np.moveaxis(mask, axis, 0)], axis)
        assert same(run("directional_hole_filling", mask, axes=name, max_width=200), expected)


@given(volumes)
def test_component_refinement(volume):
    volume = volume**6
    labels, count = ndimage.label(volume > 0.5, CUBE)
    means = np.append(0, ndimage.mean(volume, labels, np.arange(count) + 1))[labels]
    expected = (means >= 0.7) & (volume >= np.float32(0.9 * means))
    assert same(run("component_refinement", volume, relative_level=0.9, min_confidence=0.7), expected)


def test_plugging_adds_the_fewest_voxels_to_each_block():
    blocks = np.array(list(product((False, True), repeat=8))).reshape(-1, 2, 2, 2)
    connected = np.array([block for block in blocks if ndimage.label(block)[1] <= 1])
    for block in blocks:
        result = run("diagonal_plugging", block)
        assert ndimage.label(result)[1] <= 1 and result[block].all()
    pair = np.zeros((2, 2, 2), bool)
    pair[0, 0, 0] = pair[1, 1, 1] = True
    assert run("diagonal_plugging", pair).sum() == connected[connected[:, pair].all(axis=1)].sum(axis=(1, 2, 3)).min()


@settings(max_examples=10)
@given(seeds)
def test_plugging_leaves_every_block_face_connected(seed):
    result = run("diagonal_plugging", random_mask(seed, (4, 5, 67)), rounds=256)
    blocks = np.lib.stride_tricks.sliding_window_view(result, (2, 2, 2)).reshape(-1, 2, 2, 2)
    assert all(ndimage.label(block)[1] <= 1 for block in np.unique(blocks, axis=0))


@given(seeds, st.integers(1, 4))
def test_thinning_changes_no_topology(seed, thickness):
    mask = random_mask(seed, (14, 15, 66))
    result = run("sheet_thinning", mask, thickness=thickness)
    assert betti(result) == betti(mask) and mask[result].all()


@given(volumes)
def test_the_watershed_takes_all_that_it_may_and_joins_nothing(volume):
    volume = np.where(volume > 0.97, 1, volume / 2)
    seeds, result = volume > 0.5, run("watershed_extension", volume, low=0.2, distance=4)
    labels, count = ndimage.label(result, CUBE)
    assert count == pieces(seeds) and result[seeds].all()
    allowed = (volume > 0.2) & (ndimage.distance_transform_edt(~seeds) <= 4)
    assert allowed[result].all()
    contested = ndimage.maximum_filter(labels, 3) != ndimage.minimum_filter(np.where(result, labels, count + 1), 3)
    assert contested[ndimage.binary_dilation(result) & allowed & ~result].all()


@given(volumes)
def test_valleys(volume):
    padded, expected = np.pad(volume, 2, mode="edge"), np.zeros(volume.shape, bool)
    for step in 2 * DIRECTIONS:
        flanks = np.minimum(np.roll(padded, step, (0, 1, 2)), np.roll(padded, -step, (0, 1, 2)))
        expected |= flanks[2:-2, 2:-2, 2:-2] > volume.astype(float) + 0.2
    assert same(valleys(BitMask.above(volume, 0.3), volume, 2, 0.2).unpack(), expected & (volume > 0.3))


@given(volumes, st.sampled_from([*DIRECTIONS.tolist(), *(-DIRECTIONS).tolist()]))
def test_rays(volume, step):
    mask, starts, step = volume > 0.7, np.ascontiguousarray(np.argwhere(volume < 0.05)), np.array(step)
    distances = distances_to(BitMask.pack(mask), True, starts, step, 4)
    drawn, expected = BitMask.empty(mask.shape), np.zeros_like(mask)
    draw_rays(drawn, starts, step, distances)
    for start, distance, total in zip(starts, distances, sums_along(volume, starts, step, distances), strict=True):
        ray = [tuple(p) for p in start + np.arange(5)[:, None] * step if ((p >= 0) & (p < mask.shape)).all()]
        assert distance == np.argmax([mask[p] for p in ray])
        assert total == pytest.approx(sum(volume[p] for p in ray[:distance]), abs=1e-5)
        for p in ray[:distance]:
            expected[p] = True
    assert same(drawn.unpack(), expected)


def test_local_planes():
    labels = np.random.default_rng(0).integers(0, 4, (8, 8, 8)).astype(np.uint32)
    (centre,), (normal,) = local_planes(labels, np.array([[1, 4, 7]]), 2)
    points = np.argwhere(labels[:4, 2:7, 5:] == labels[1, 4, 7]) + np.array([0, 2, 5])
    assert np.allclose(centre, points.mean(axis=0))
    assert abs(normal @ np.linalg.svd(points - centre)[2][-1]) == pytest.approx(1, abs=1e-5)

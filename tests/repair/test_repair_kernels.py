"""The repair kernels against plain references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from repair.sheets import betti
from scipy import ndimage
from scipy.spatial.transform import Rotation

from shapes import random_mask, seeds
from sheetlab.kernels.bits import BitMask
from sheetlab.kernels.flooding import grow, shrink
from sheetlab.kernels.heightmaps import draw_slab, fit_plate
from sheetlab.kernels.ridges import find_ridge, group

small = st.tuples(*[st.integers(1, 6)] * 3)


def flipped(mask, voxel):
    other = mask.copy()
    other[tuple(voxel)] ^= True
    return other


@given(seeds, small)
def test_growth_stops_only_where_any_more_would_close_a_loop_or_a_cavity(seed, shape):
    mask = random_mask(seed, shape)
    parts, count = ndimage.label(mask)
    starts = np.array([np.argwhere(parts == n + 1)[0] for n in range(count)], np.int64).reshape(-1, 3)
    levels = np.random.default_rng(seed).integers(0, 256, mask.sum(), np.uint8)
    grown = grow(starts, np.argwhere(mask), levels, shape).unpack()
    assert betti(grown) == (count, 0, 0) and not (grown & ~mask).any()
    for voxel in np.argwhere(mask & ~grown & ndimage.binary_dilation(grown)):
        assert betti(flipped(grown, voxel)) != (count, 0, 0)


@given(seeds, small)
def test_shrinking_a_full_box_leaves_no_tunnel_and_no_cavity(seed, shape):
    mask = random_mask(seed, shape)
    levels = np.random.default_rng(seed).integers(0, 256, (~mask).sum(), np.uint8)
    shrunk = shrink(BitMask.pack(mask), np.argwhere(~mask), levels).unpack()
    assert betti(shrunk)[1:] == (0, 0) and not (mask & ~shrunk).any()
    for voxel in np.argwhere(shrunk & ~mask):
        assert betti(flipped(shrunk, voxel))[1:] != (0, 0)


@given(seeds, st.integers(8, 20), st.integers(8, 20), st.sampled_from([0.1, 0.5, 2]))
def test_a_plate_is_the_least_squares_one(seed, rows, columns, stiffness):
    rng = np.random.default_rng(seed)
    u, v = np.indices((rows, columns))
    weights = rng.uniform(0.5, 2, u.shape) * (np.hypot(u - rows / 2, v - columns / 2) > 3)
    targets = 5 * np.sin(u / 4) + 0.3 * v + rng.normal(0, 0.3, u.shape)
    nodes = np.eye(u.size).reshape(rows, columns, -1)
    bends = np.diff(nodes, 2, axis=0), np.diff(nodes, 2, axis=1), 2**0.5 * np.diff(np.diff(nodes, axis=0), axis=1)
    curvature = np.concatenate([bend.reshape(-1, u.size) for bend in bends])
    exact = np.linalg.solve(np.diag(weights.ravel()) + stiffness * curvature.T @ curvature, (weights * targets).ravel())
    assert fit_plate(weights, targets, stiffness).ravel() == pytest.approx(exact, abs=0.2)


@given(seeds)
def test_a_slab_is_the_voxels_between_its_two_surfaces(seed):
    shape = np.array([12, 15, 70])
    axes = Rotation.random(rng=seed).as_matrix() * [[0.25], [0.25], [1]]
    to_grid = np.column_stack([axes, [12, 12, 0] - axes @ (shape // 2)])
    u, v = np.indices((25, 25)) - 12
    layers = np.dstack([0.3 * np.sin(u / 2 + v / 3), 2 + 0.02 * u, 5.5 - v])
    places = np.einsum("ij,j...->i...", to_grid, np.concatenate([np.indices(shape), np.ones((1, *shape))]))
    middle, half, exists = (ndimage.map_coordinates(layers[..., k], places[:2], order=1) for k in range(3))
    parts, _ = ndimage.label((abs(places[2] - middle) < half) & (exists > 0))
    slab = BitMask.empty(shape)
    draw_slab(layers, to_grid, (shape // 2).astype(np.int32)[None], slab)
    assert np.array_equal(slab.unpack(), parts == parts[tuple(shape // 2)])


@given(seeds)
def test_two_parallel_planes_are_found_and_grouped_apart(seed):
    normal = Rotation.random(rng=seed).as_matrix()[0]
    height = np.einsum("i,i...->...", normal, np.indices((30, 30, 30)) - 14.3)
    smooth = np.exp(-((abs(height) - 4) ** 2) / 5).astype(np.float32)
    ridge = find_ridge(smooth, BitMask.above(smooth, 0.3))
    sheets, _ = group(ridge, 18)
    inner = (abs(ridge.positions - 14.5) < 11).all(axis=1)
    heights = (ridge.positions[inner] - 14.3) @ normal
    assert abs(heights) == pytest.approx(4, abs=0.15)
    assert len(set(zip(sheets[inner], heights > 0, strict=True))) == len(set(sheets[inner])) == 2
    for side in heights > 0, heights < 0:
        assert abs((ridge.normals[inner][side] @ normal).mean()) > 0.99

"""The guarantee, and where plugs and cuts go."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from repair.sheets import POSES, betti, grid, joins, run, slab, stray
from scipy import ndimage

import sheetlab
from shapes import random_mask, seeds, shapes
from sheetlab.kernels.bits import BitMask
from sheetlab.kernels.topology import Topology


def tiles(mask):
    for halves in product(*(np.array_split(np.arange(n), min(n, 2)) for n in mask.shape)):
        yield mask[np.ix_(*halves)]


def without_rim(mask, rim):
    return (
        mask
        & np.pad(np.ones(np.maximum(np.subtract(mask.shape, 2 * rim), 0), bool), rim)[tuple(map(slice, mask.shape))]
    )


@given(seeds, shapes | st.just((14, 15, 16)), st.sampled_from([0, 1, 6]), st.booleans(), st.integers(0, 3))
def test_no_tunnel_and_no_cavity_is_left_and_nothing_is_joined(seed, shape, radius, tiled, rim):
    mask = random_mask(seed, shape)
    probabilities = np.random.default_rng(seed).random(shape)
    result = run("repair_tunnels", mask, probabilities, plug_radius=radius, tiles=tiled, rim=rim)
    inner = without_rim(result, rim)
    for view in (result, inner, *tiles(result), *tiles(inner)) if tiled else (result, inner):
        assert betti(view)[1:] == (0, 0)
    assert not joins(mask, result)
    assert np.array_equal(run("repair_tunnels", result, plug_radius=radius, tiles=tiled, rim=rim), result)


@settings(max_examples=30)
@given(seeds, shapes | st.just((24, 25, 26)), st.sampled_from([0, 1, 2.5]), st.booleans())
def test_the_default_holds_the_guarantee_on_any_input(seed, shape, sigma, binary):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), sigma)
    field /= field.std() or 1
    # Blobs, or a sponge of sheets around their boundaries.
    probabilities = np.clip(0.5 + field / 2, 0, 1) if seed % 2 else np.exp(-4 * field**2)
    result = sheetlab.load_strategy("default")(probabilities > 0.5 if binary else probabilities)
    for view in (result, *tiles(result)):
        assert betti(view)[1:] == (0, 0)


def test_a_tunnel_that_only_the_rim_closes_across_tiles_is_removed():
    """A hoop of two tiles, whose opening is spanned inside the rim alone."""
    mask = np.zeros((20, 20, 20), bool)
    mask[:6, 5:15, 5:15] = True
    mask[2:6, 7:13, 7:13] = False
    assert betti(mask) == (1, 0, 0) and betti(without_rim(mask, 3)) == (1, 1, 0)
    assert betti(without_rim(run("repair_tunnels", mask), 3)) == (1, 0, 0)


@pytest.mark.parametrize("pose", POSES)
def test_a_hole_is_plugged_along_the_sheet_and_nothing_is_cut(pose):
    z, y, x = grid(pose, 32)
    holed = slab(x) & (np.hypot(z - 2, y) > 4.5)
    result = run("repair_tunnels", holed)
    assert betti(result) == (1, 0, 0)
    assert (result >= holed).all() and stray(result, slab(x)) == 0


@pytest.mark.parametrize("tiled", [False, True])
def test_faults_far_apart_in_a_large_volume_are_each_mended_where_they_are(tiled):
    z, y, x = grid("tilted", 176)
    sheets = slab(abs(x - 14 * np.sin(y / 25)) - 30)
    holes = (np.hypot(z + 55, y - 50) < 4) | (np.hypot(z - 50, y + 55) < 1.5)
    handle = (np.hypot(np.hypot(z - 40, x - 30) - 20, y) < 1.6) & (x > 30)
    mask = (sheets & ~holes) | handle
    assert Topology(BitMask.pack(mask)).betti == (2, 5, 0)
    result = run("repair_tunnels", mask, np.where(sheets, 0.9, 0.6) * mask, tiles=tiled)
    assert Topology(BitMask.pack(result)).betti == (2, 0, 0)
    assert 0 < (mask & ~result).sum() == (handle & ~result).sum() < 30 and stray(result, sheets | handle) == 0


def test_a_loop_is_cut_where_probability_is_weakest():
    z, y, x = grid(size=40)
    ring = np.hypot(np.hypot(y, x) - 14, z) < 2.5
    weak = (abs(y - 10) < 4) & (x > 0)
    result = run("repair_tunnels", ring, np.where(weak, 0.55, 0.95) * ring)
    assert betti(result) == (1, 0, 0)
    assert (result <= ring).all() and (ring & ~result <= weak).all() and (ring & ~result).sum() < 30


def test_a_small_cavity_is_filled_and_a_large_one_is_pierced():
    radius = np.linalg.norm(grid(size=32), axis=0)
    assert np.array_equal(run("repair_tunnels", slab(radius - 4), tiles=False), radius < 5.5)
    pierced = run("repair_tunnels", slab(radius - 12), tiles=False, rim=0, plug_radius=2)
    assert betti(pierced) == (1, 0, 0) and (pierced != slab(radius - 12)).sum() < 20


def test_a_cavity_does_not_hide_a_tunnel_in_the_count():
    block = np.ones((7, 7, 9), bool)
    block[3, 3, 2] = block[:, 3, 6] = False
    assert betti(block) == (1, 1, 1)
    assert betti(run("repair_tunnels", block, tiles=False, rim=0, plug_radius=0)) == (1, 0, 0)

"""Plugging and cutting against plain references."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from repair.sheets import betti
from scipy import ndimage

from shapes import random_mask, seeds
from sheetlab.kernels.bits import BitMask
from sheetlab.kernels.flooding import grow, shrink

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
    levels = np.random.default_rng(seed).integers(0, [32, 256][seed % 2], mask.sum(), np.uint8)
    grown = np.zeros_like(mask)
    grown[mask] = grow(starts, np.argwhere(mask), levels, shape)
    assert betti(grown) == (count, 0, 0) and not (grown & ~mask).any()
    for voxel in np.argwhere(mask & ~grown & ndimage.binary_dilation(grown)):
        assert betti(flipped(grown, voxel)) != (count, 0, 0)


@given(seeds, small)
def test_shrinking_a_full_box_leaves_no_tunnel_and_no_cavity(seed, shape):
    mask = random_mask(seed, shape)
    levels = np.random.default_rng(seed).integers(0, 256, (~mask).sum(), np.uint8)
    shrunk = mask.copy()
    shrunk[~mask] = shrink(BitMask.pack(mask), np.argwhere(~mask), levels)
    assert betti(shrunk)[1:] == (0, 0) and not (mask & ~shrunk).any()
    for voxel in np.argwhere(shrunk & ~mask):
        assert betti(flipped(shrunk, voxel))[1:] != (0, 0)

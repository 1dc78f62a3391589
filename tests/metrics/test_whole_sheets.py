"""Sheets recovered whole."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sheetlab
from shapes import seeds
from sheetlab.kernels.bits import BitMask
from sheetlab.kernels.nearest import nearest_voxels


def three_sheets():
    label = np.zeros((46, 46, 70), np.uint8)
    for x in (10, 30, 50):
        label[:, :, x : x + 3] = 1
    label[5:10, 5:10, 62] = 1  # too small to count
    return label


def changed(where, value):
    mask = three_sheets() == 1
    mask[where] = value
    return mask


@pytest.mark.parametrize(
    ("mask", "whole"),
    [
        (three_sheets(), 3),
        (np.roll(three_sheets(), 5, axis=2), 3),
        (np.roll(three_sheets(), 10, axis=2), 0),
        (changed(np.s_[20, 20, 10:30], True), 1),
        (changed(np.s_[1, 20, 10:30], True), 3),
        (changed(np.s_[22, :, :20], False), 2),
        (changed(np.s_[6, :, :20], False), 3),
        (changed(np.s_[:], False), 0),
    ],
    ids=["same", "near", "far", "fused", "fused in the rim", "halved", "edge torn off", "empty"],
)
def test_a_sheet_is_whole_when_it_has_one_piece_to_itself(mask, whole):
    assert sheetlab.whole_sheets(mask, three_sheets()) == (whole, 3)


def test_another_value_can_mark_what_is_ignored():
    label = three_sheets()
    label[:, :, :20] = 255
    assert sheetlab.whole_sheets(label == 1, label, ignore_label=255) == (2, 2)


def test_a_label_without_sheets_has_none_to_recover():
    assert sheetlab.whole_sheets(np.ones((4, 4, 4), bool), np.ones((4, 4, 4), np.uint8)) == (0, 0)


@settings(max_examples=20)
@given(seeds, st.sampled_from([5e-4, 0.02]), st.sampled_from([0, 2, 7.99, 31]))
def test_each_point_goes_to_the_first_voxel_at_the_least_distance(seed, density, reach):
    rng = np.random.default_rng(seed)
    mask, points = rng.random((12, 20, 140)) < density, rng.integers(0, (12, 20, 140), (200, 3))
    voxels = np.argwhere(mask)
    distances = np.linalg.norm(points[:, None] - voxels, axis=2)
    expected = np.where(distances.min(axis=1, keepdims=True) <= reach, voxels[distances.argmin(axis=1)], points)
    assert np.array_equal(nearest_voxels(BitMask.pack(mask), points, reach), expected)

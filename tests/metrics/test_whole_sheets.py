"""Sheets recovered whole."""

import numpy as np
import pytest
from hypothesis import given, settings
from scipy import ndimage

import sheetlab
from shapes import seeds
from sheetlab.kernels.bits import BitMask
from sheetlab.metrics.whole_sheets import _nearest_pieces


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


def test_a_label_without_sheets_has_none_to_recover():
    assert sheetlab.whole_sheets(np.ones((4, 4, 4), bool), np.ones((4, 4, 4), np.uint8)) == (0, 0)


@settings(max_examples=10)
@given(seeds)
def test_each_point_goes_to_a_piece_at_the_least_distance(seed):
    rng = np.random.default_rng(seed)
    mask, points = rng.random((12, 20, 70)) < 5e-4, rng.integers(0, (12, 20, 70), (200, 3))
    pieces, count = ndimage.label(mask, np.ones((3, 3, 3)))
    distances = np.array([ndimage.distance_transform_edt(pieces != n + 1)[tuple(points.T)] for n in range(count)])
    owners = _nearest_pieces(BitMask.pack(mask), points)
    assert np.array_equal(owners >= 0, distances.min(axis=0) < 8)
    assert np.array_equal(distances[owners, range(200)][owners >= 0], distances.min(axis=0)[owners >= 0])

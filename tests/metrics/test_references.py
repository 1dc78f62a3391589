"""Each term against an independent reference, on seeded random volumes."""

import cc3d
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oracles
import sheetlab
from shapes import mask_pairs, seeds
from sheetlab.kernels import threads
from sheetlab.kernels.bits import BitMask
from sheetlab.kernels.threads import limit_threads
from sheetlab.kernels.topology import Topology, count_cavities
from sheetlab.kernels.tunnels import tunnel_positions
from sheetlab.metrics import holes
from sheetlab.metrics.holes import LabelTile
from sheetlab.metrics.matching import Matching


def matching_of(prediction, label):
    return Matching(Topology(BitMask.pack(prediction)), LabelTile(BitMask.pack(label)))


@given(
    mask_pairs(),
    st.sampled_from([0, 1, 1.5, 2, 3.3, 500]),
    st.sampled_from([(1, 1, 1), (2, 1, 0.5), (0.3, 0.7, 0.1)]),
)
def test_surface_dice_is_the_surface_distance_packages(pair, tolerance, spacing):
    result = sheetlab.score(*pair, surface_tolerance=tolerance, spacing=spacing, dims=[0])
    assert result.surface_dice == pytest.approx(oracles.surface_dice(*pair, tolerance, spacing), abs=1e-12)


@given(mask_pairs(), st.sampled_from([6, 18, 26]))
def test_voi_is_scikit_images(pair, connectivity):
    result = sheetlab.score(*pair, voi_connectivity=connectivity, dims=[0])
    assert (result.voi_split, result.voi_merge) == pytest.approx(oracles.voi(*pair, connectivity), abs=1e-12)


def test_voi_of_more_pairs_of_components_than_a_small_table_holds():
    pair = np.random.default_rng(0).random((2, 30, 30, 30)) < 0.2
    result = sheetlab.score(*pair, voi_connectivity=6, dims=[0])
    assert (result.voi_split, result.voi_merge) == pytest.approx(oracles.voi(*pair, 6), abs=1e-12)


@settings(max_examples=80)
@given(mask_pairs(st.sampled_from([(6, 6, 6), (4, 7, 5), (1, 9, 9), (8, 1, 8), (7, 7, 1), (2, 2, 66), (2, 2, 2)])))
def test_matching_is_a_plain_matrix_reductions(pair):
    matching = matching_of(*pair)
    assert [matching.counts(k) for k in range(3)] == [oracles.betti_matching(*pair, k) for k in range(3)]


@pytest.mark.parametrize("seed", range(6))
def test_matching_of_many_cavities(seed):
    noise = np.random.default_rng(seed).random((3, 9, 9, 9))
    pair = (noise[0] > 0.05) & (noise[1:] > 0.03)
    counts = matching_of(*pair).counts(2)
    assert counts == oracles.betti_matching(*pair, 2)
    assert counts[0] > 0


def holed_sheets(seed):
    """A prediction and a label of slanting sheets. They share some of their holes, and lie on or beside each other."""
    rng = np.random.default_rng(seed)
    shape = rng.permutation([7, 9, 10])
    height = np.tensordot(rng.permutation([1, *rng.uniform(-0.6, 0.6, 2)]), np.indices(shape), 1)
    pits = rng.random((3, *shape)) < 0.04
    label = (height % 5 < 1.8) & ~pits[0] & ~pits[1]
    shift, thickness = rng.choice([0, 0.5, 1.5]), rng.choice([1.8, 2.8])
    return ((height + shift) % 5 < thickness) & ~pits[2] & ~(pits[1] & rng.choice([False, True])), label


@pytest.mark.parametrize("seed", range(25))
def test_matching_of_holed_labels_whatever_the_boxes_prove(monkeypatch, seed):
    pair = holed_sheets(seed)
    expected = oracles.betti_matching(*pair, 1)
    for reach in (0, 1, 2, 3, 12):
        monkeypatch.setattr(holes, "_REACH", reach)
        assert matching_of(*pair).counts(1) == expected


def wall(*openings, x=2):
    """A sheet across x, less some (z, y) boxes."""
    sheet = np.zeros((14, 14, 6), bool)
    sheet[:, :, x] = True
    for opening in openings:
        sheet[opening] = False
    return sheet


@pytest.mark.parametrize(
    ("prediction", "label", "is_open", "matched"),
    [
        pytest.param(wall(np.s_[9, 9]), wall(np.s_[4, 4]), False, 0, id="covered"),
        pytest.param(wall(np.s_[9, 9], x=3), wall(np.s_[4, 4]), False, 0, id="covered from one side"),
        pytest.param(wall(np.s_[9, 9], x=4), wall(np.s_[4, 4]), True, 0, id="behind a gap"),
        pytest.param(wall(np.s_[4, 4]), wall(np.s_[4, 4]), True, 1, id="shared"),
        pytest.param(wall(np.s_[1:8, 1:8]), wall(np.s_[4, 4]), True, 1, id="inside a hole wider than the box"),
        pytest.param(wall(np.s_[:8, 1:8], np.s_[11, 11]), wall(np.s_[4, 4]), True, 0, id="inside a bay"),
        pytest.param(wall(np.s_[4, 4]), wall(np.s_[2:11, 2:11]), True, 1, id="too wide for a box"),
        # The label's loop goes round two tunnels and the prediction's round one, but the same square closes both.
        pytest.param(wall(np.s_[:5, 5], np.s_[6, 5]), wall(np.s_[4:7, 5]), True, 1, id="a tie between unlike loops"),
        pytest.param(wall(np.s_[6:, 5], np.s_[4, 5]), wall(np.s_[4:7, 5]), True, 0, id="the same, upside down"),
    ],
)
def test_a_box_proves_only_that_a_hole_is_covered(monkeypatch, prediction, label, is_open, matched):
    monkeypatch.setattr(holes, "_REACH", 3)
    matching = matching_of(prediction, label)
    assert bool(len(matching.label.open_tunnels(matching.union.mask))) == is_open
    assert matching.counts(1) == oracles.betti_matching(prediction, label, 1) == (matched, 1, 1)


def test_tunnels_of_noise_match_themselves():
    noise = np.random.default_rng(0).random((40, 40, 70)) < 0.6  # its columns outgrow the room first made for them
    matched, predicted, label = matching_of(noise, noise).counts(1)
    assert matched == predicted == label > 5000


def test_dense_noise_is_refused_once_its_cuts_outgrow_the_volume(monkeypatch):
    monkeypatch.setattr("sheetlab.kernels.tunnels._MOST_STORED", 1000)
    noise, ring = np.random.default_rng(0).random((62, 62, 63)) < 0.85, np.zeros((62, 62, 63), bool)
    ring[5:55, 5:55, 30], ring[6:54, 6:54, 30] = True, False
    with pytest.raises(sheetlab.InputError, match="looks like dense noise"):
        matching_of(noise, ring).counts(1)


@given(seeds, st.sampled_from([3, 63, 64, 65, 130]), st.sampled_from([0.02, 0.08, 0.12, 0.3]), st.integers(1, 70))
def test_cavities_are_the_background_that_touches_no_face(seed, width, share, length):
    rng = np.random.default_rng(seed)
    gaps = rng.random((12, 11, width)) < share
    gaps[rng.integers(12), rng.integers(11), rng.integers(width) :][:length] = True
    parts = cc3d.connected_components(np.pad(gaps, 1, constant_values=True), connectivity=26, return_N=True)[1]
    assert count_cavities(BitMask.pack(~gaps)) == parts - 1


def test_threads_change_no_bit_of_a_score(monkeypatch):
    monkeypatch.setattr(threads, "_FEWEST_VOXELS", 0)
    pair = [np.tile(mask, (5, 4, 8)) for mask in holed_sheets(1)]
    scores = []
    for count in (1, 2, 5):
        with limit_threads(count):
            scores.append(sheetlab.score(*pair))
    assert scores[0] == scores[1] == scores[2]


@given(mask_pairs())
def test_every_tunnel_has_a_position(pair):
    mask = BitMask.pack(pair[0])
    assert len(tunnel_positions(mask)) == Topology(mask).betti[1]


@given(mask_pairs())
def test_unmatched_features_are_as_many_as_the_counts_say(pair):
    scorer = sheetlab.Scorer(pair[1])
    found = [(feature.dimension, feature.side) for feature in scorer.unmatched(pair[0])]
    for k, (matched, predicted, label) in enumerate(scorer(pair[0]).counts):
        assert (found.count((k, "prediction")), found.count((k, "label"))) == (predicted - matched, label - matched)

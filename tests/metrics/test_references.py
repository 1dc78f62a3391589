"""Each term against an independent reference, on seeded random volumes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oracles
import sheetlab
from shapes import mask_pairs
from sheetlab.kernels.bits import BitMask
from sheetlab.kernels.topology import Topology
from sheetlab.kernels.tunnels import tunnel_positions
from sheetlab.metrics.matching import Matching


@given(
    mask_pairs(),
    st.sampled_from([0, 1, 1.5, 2, 3.3, 500]),
    st.sampled_from([(1, 1, 1), (2, 1, 0.5), (0.3, 0.7, 0.1)]),
)
def test_surface_dice_is_the_surface_distance_packages(pair, tolerance, spacing):
    result = sheetlab.score(*pair, surface_tolerance=tolerance, spacing=spacing, dims=())
    assert result.surface_dice == pytest.approx(oracles.surface_dice(*pair, tolerance, spacing), abs=1e-12)


@given(mask_pairs(), st.sampled_from([6, 18, 26]))
def test_voi_is_scikit_images(pair, connectivity):
    result = sheetlab.score(*pair, voi_connectivity=connectivity, dims=())
    assert (result.voi_split, result.voi_merge) == pytest.approx(oracles.voi(*pair, connectivity), abs=1e-12)


def test_voi_of_more_pairs_of_components_than_a_small_table_holds():
    pair = np.random.default_rng(0).random((2, 30, 30, 30)) < 0.2
    result = sheetlab.score(*pair, voi_connectivity=6, dims=())
    assert (result.voi_split, result.voi_merge) == pytest.approx(oracles.voi(*pair, 6), abs=1e-12)


@settings(max_examples=80)
@given(mask_pairs(st.sampled_from([(6, 6, 6), (4, 7, 5), (1, 9, 9), (8, 1, 8), (7, 7, 1), (2, 2, 66), (2, 2, 2)])))
def test_matching_is_a_plain_matrix_reductions(pair):
    matching = Matching(*(Topology(BitMask.pack(mask)) for mask in pair))
    assert [matching.counts(k) for k in range(3)] == [oracles.betti_matching(*pair, k) for k in range(3)]


@pytest.mark.parametrize("seed", range(6))
def test_matching_of_many_cavities(seed):
    noise = np.random.default_rng(seed).random((3, 9, 9, 9))
    pair = (noise[0] > 0.05) & (noise[1:] > 0.03)
    counts = Matching(*(Topology(BitMask.pack(mask)) for mask in pair)).counts(2)
    assert counts == oracles.betti_matching(*pair, 2)
    assert counts[0] > 0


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

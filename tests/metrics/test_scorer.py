import json
import math
from pathlib import Path

import numpy as np
import pytest

import sheetlab
from sheetlab.metrics.composite import MetricSettings, Score
from sheetlab.metrics.diagnosis import limiting_factor
from sheetlab.simulate import simulate_case
from sheetlab.topometrics import compute_leaderboard_score

DATA = Path(__file__).parents[1] / "data"
TERMS = ("score", "surface_dice", "voi_score", "voi_split", "voi_merge", "topo_score")


def through_drop_in(prediction, label, **options):
    report = compute_leaderboard_score(prediction, label, **{"voi_alpha": 0.3, **options})
    voi, topo = report.voi, report.topo
    terms = (report.score, report.surface_dice, voi.voi_score, voi.voi_split, voi.voi_merge, topo.toposcore)
    return Score(*terms, tuple(topo.counts_by_dim.values()))


@pytest.mark.parametrize("score", [sheetlab.score, through_drop_in])
def test_the_official_scorers_results(score):
    volumes = np.load(DATA / "small.npz")
    for name, official in json.loads((DATA / "small.json").read_text()).items():
        result = score(volumes[f"{name}/prediction"], volumes[f"{name}/label"], **official["options"])
        assert [list(counts) for counts in result.counts] == official["counts"], name
        assert [getattr(result, t) for t in TERMS] == pytest.approx([official[t] for t in TERMS], abs=1e-9), name


@pytest.fixture(scope="module")
def case():
    return simulate_case(1, 40)


def test_every_form_of_one_prediction_gives_one_score(case):
    probabilities, label = case
    mask = probabilities > 0.5
    forms = [probabilities, probabilities.astype(">f8"), np.rint(probabilities * 255).astype(np.uint8)]
    forms += [mask.astype(np.int64), mask.astype(np.uint8), np.asfortranarray(mask), mask.tolist()]
    assert {sheetlab.score(form, label) for form in forms} == {sheetlab.Scorer(label.astype(float))(mask)}


def test_bytes_are_cut_where_their_probabilities_are(case):
    probabilities, label = case
    for threshold in (0, 0.2, 0.8, 1):
        scorer = sheetlab.Scorer(label, fg_threshold=threshold)
        assert scorer(np.rint(probabilities * 255).astype(np.uint8)) == scorer(probabilities)


def test_an_ignore_mask_stands_in_for_the_labels_own(case):
    probabilities, label = case
    expected = sheetlab.score(probabilities, label)
    assert sheetlab.score(probabilities, label == 1, ignore_mask=label == 2) == expected
    assert sheetlab.score(probabilities, np.where(label == 2, 255, label), ignore_label=255) == expected


@pytest.mark.parametrize(
    ("prediction", "settings", "message"),
    [
        (np.zeros((4, 4, 5)), {}, r"shape \(4, 4, 5\) but the label has \(4, 4, 4\)"),
        (np.zeros((2, 4, 4, 4)), {}, "the surface's channel alone"),
        ("case.npz", {}, "case.npz: is a path"),
        (np.zeros((4, 4, 4)), {"threshold": 0.3}, "fg_threshold"),
        (np.full((4, 4, 4), -3.5), {}, "not probabilities"),
        (np.zeros((4, 4, 4)), {"voi_alhpa": 1}, "did you mean 'voi_alpha'"),
        (np.zeros((4, 4, 4)), {"surface_tolerance": -1}, "surface_tolerance"),
        (np.zeros((4, 4, 4)), {"combine_weights": (0, 0, 0)}, "above 0"),
    ],
)
def test_bad_input_is_refused(prediction, settings, message):
    with pytest.raises(sheetlab.InputError, match=message):
        sheetlab.score(prediction, np.zeros((4, 4, 4), np.uint8), **settings)


def test_a_prediction_in_the_labels_place_is_named(case):
    with pytest.raises(sheetlab.InputError, match="give the prediction first"):
        sheetlab.score(*case[::-1])


def test_the_drop_in_keeps_the_official_defaults_and_leniency(case):
    probabilities, label = case
    mask = probabilities > 0.5
    report = compute_leaderboard_score(np.where(mask, -7.0, np.nan), label, spacing=1, combine_weights=(-1, 2, 2))
    expected = sheetlab.score(mask, label, voi_alpha=1, combine_weights=(0, 1, 1))
    assert report.score == pytest.approx(expected.score, abs=1e-15)
    assert report.params["combine_weights"] == (0, 0.5, 0.5)
    assert report.params["ignored_voxels"] == (label == 2).sum()
    assert report.voi.n_foreground == ((mask | (label == 1)) & (label != 2)).sum()
    assert math.isnan(report.topo.topoF1_by_dim[2])
    assert compute_leaderboard_score(probabilities, label, fg_threshold=0.5).surface_dice == expected.surface_dice


def test_unmatched_features_are_marked_where_they_are():
    label = np.zeros((40, 40, 40), np.uint8)
    label[:, 8:11] = 1
    prediction = label.astype(bool)
    prediction[28:31, 8:11, 5:8] = False  # a hole
    prediction[5, 9, 30] = False  # a cavity
    prediction[30, 15, 30] = True  # dust
    found = {feature.dimension: feature.position for feature in sheetlab.Scorer(label).unmatched(prediction)}
    assert (found[0], found[2]) == ((30, 15, 30), (5, 9, 30))
    assert np.abs(np.subtract(found[1], (29, 9, 6))).max() <= 2


@pytest.mark.parametrize(
    ("surface_dice", "voi_score", "topo_score", "start"),
    [
        (0.98, 0.59, 0.25, "TopoScore limits it"),
        (0.6, 0.6, 0.3, "SurfaceDice limits it"),
        (0.9, 0.4, 0.7, "VoiScore limits it"),
        (0.4, 0.4, 0.1, "All three terms are low"),
        (0.95, 0.6, 0.7, "No term is low"),
    ],
)
def test_the_limiting_term_is_named(surface_dice, voi_score, topo_score, start):
    mean = Score(0.5, surface_dice, voi_score, 1, 1, topo_score, ((3, 4, 3), (0, 90, 0), (0, 0, 0)))
    assert limiting_factor(mean, MetricSettings()).startswith(start)

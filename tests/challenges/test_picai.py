import json

import numpy as np
import picai_eval
import pytest
import SimpleITK
from report_guided_annotation import extract_lesion_candidates
from scipy import ndimage

from sheetlab import InputError
from sheetlab.challenges import picai
from sheetlab.challenges.picai import Extractor, Matcher

SHAPE = (6, 24, 70)


def field(rng):
    smooth = ndimage.gaussian_filter(rng.standard_normal(SHAPE), (0.7, 1.2, 1.2), mode="wrap")
    return smooth / smooth.std()


def softmax(seed):
    volume = (1 / (1 + np.exp(4 - 2 * field(np.random.default_rng(seed))))).astype(np.float32)
    return [volume, volume.round(1), volume.astype(np.float64), volume.astype(np.float16)][seed % 4]


def random_cases(seed):
    rng, maps, labels = np.random.default_rng(seed), {}, {}
    for case in range(12):
        lesions = field(rng)
        blobs, count = ndimage.label(lesions + 0.7 * field(rng) > rng.uniform(2.2, 3.6), np.ones((3, 3, 3)))
        maps[f"c{case:02}"] = np.append(0, rng.integers(1, 30, count) / 30).astype(np.float32)[blobs]
        labels[f"c{case:02}"] = (lesions > 2) * rng.integers(1, 4, SHAPE) * (case % 2)
    return maps, labels


def bars(*spans):
    volume = np.zeros((2, 3, 40), np.float32)
    for start, stop, value in spans:
        volume[0, 1, start:stop] = value
    return volume


def save(path, volume):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, volume)
    elif path.suffix == ".npz":
        np.savez(path, softmax=np.stack([1 - volume, volume]))
    else:
        image = SimpleITK.GetImageFromArray(volume)
        image.SetSpacing((0.5, 0.5, 3))
        image.SetOrigin((1, 2, 3))
        SimpleITK.WriteImage(image, path)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    "mode", [0.1, 0.5, "dynamic-fast", "dynamic", "dynamic-v2", "dynamic-fast-mean", "dynamic-mean", "dynamic-v2-mean"]
)
def test_extraction_agrees_with_the_reference(mode, seed):
    options = (10, 5, 2.5, None, True) if seed < 4 else (seed, 9, 1.8, 2, seed % 2 == 0)
    detection_map, confidences, indices = extract_lesion_candidates(softmax(seed), mode, *options)
    found = Extractor(*((mode, None) if isinstance(mode, str) else ("static", mode)), *options)(softmax(seed))
    for bogus in (index for index, confidence in confidences if confidence == 0):  # the reference's, when it stops
        confidences.pop()
        indices -= bogus
    assert found.candidates
    np.testing.assert_allclose([(c.index, c.confidence) for c in found.candidates], confidences, rtol=1e-12)
    np.testing.assert_allclose(found.detection_map, detection_map, rtol=1e-12)
    np.testing.assert_array_equal(found.indices, indices)


def test_a_bright_speck_stops_dynamic_but_not_v2():
    volume = bars((0, 10, 1.0), (20, 31, 0.25))
    assert Extractor("dynamic")(volume).candidates == []
    assert Extractor("dynamic-v2")(volume).candidates == [picai.Candidate(1, 0.25, 11)]
    assert Extractor()(bars()).candidates == []


@pytest.mark.parametrize("seed", range(8))
def test_scores_agree_with_the_reference(seed):
    maps, labels = random_cases(seed)
    least, dice, bayesian, duplicates = (0.1, 0.03)[seed > 3], seed % 2, seed % 3 == 2, seed > 5
    weights = np.random.default_rng(seed).uniform(0.2, 2, len(maps)) if seed % 4 > 1 else np.ones(len(maps))
    rule = "bayesian" if bayesian else "max"
    matcher = Matcher(least, ("iou", "dice")[dice], rule, duplicates)
    result = picai.score(maps, labels, matcher=matcher, weights=dict(zip(maps, weights, strict=True)))
    expected = picai_eval.evaluate(
        maps.values(), labels.values(), weights, list(maps), least, ("IoU", "DSC")[dice], rule, not duplicates
    )
    for case, found in result.cases.items():
        np.testing.assert_allclose(sorted(found.detections), sorted(expected.lesion_results[case]), atol=1e-12)
    assert min(result.true_positives, result.false_positives, result.false_negatives) > 0
    values = [result.ap.value, result.auroc.value, result.score.value]
    assert values == pytest.approx([expected.AP, expected.auroc, expected.score], abs=1e-12)
    assert result.curves.sensitivity == pytest.approx(expected.lesion_TPR[:-1])
    assert result.curves.false_positives_per_case == pytest.approx(expected.lesion_FPR[:-1])
    assert result.curves.precision == pytest.approx(expected.precision[-2:0:-1])
    assert result.curves.recall == pytest.approx(expected.recall[-2:0:-1])
    assert result.curves.sensitivity_at(1.3) == pytest.approx(expected.lesion_TPR_at_FPR(1.3))


def test_intervals_agree_with_the_reference(monkeypatch):
    monkeypatch.setattr(picai.scoring, "RESAMPLES", 60)
    maps, labels = random_cases(0)
    result = picai.score(maps, labels, seed=3)
    expected = picai_eval.evaluate(maps.values(), labels.values()).bootstrap_score_ci(60, seed=3)
    for name in ("ap", "auroc", "score"):
        assert [getattr(result, name).low, getattr(result, name).high] == pytest.approx(expected[f"{name}_95_ci"])


def test_an_overlap_of_exactly_a_tenth_is_a_hit_and_overlap_beats_confidence():
    assert Matcher()(bars((0, 1, 0.5)), bars((0, 10, 1))).detections == [(True, 0.5, pytest.approx(0.1))]
    assert Matcher()(bars((0, 1, 0.5)), bars((0, 11, 1))).detections == [(True, 0, 0), (False, 0.5, 0)]
    two = bars((0, 3, 1.0), (4, 10, 0.25))
    assert Matcher()(two, bars((0, 10, 1))).detections == [(True, 0.25, pytest.approx(0.6))]
    assert Matcher(count_duplicates=True)(two, bars((0, 10, 1))).detections[1] == (False, 1, 0)


def test_fractional_labels_are_cut_off():
    result = Matcher()(bars(), bars((0, 5, 0.6)))
    assert (result.has_lesion, result.warnings) == (False, ["label values between 0 and 1 count as background"])


def test_froc_keeps_its_last_point_and_undefined_values_have_a_reason():
    label = {"a": bars((0, 5, 1), (10, 15, 1))}
    result = picai.score({"a": bars((0, 5, 0.5), (10, 15, 0.25))}, label)
    assert (result.curves.sensitivity, result.ap.value, result.score.value) == ([0.5, 1], 1, None)
    assert "every case has a lesion" in result.warnings[0]
    assert picai.score({"a": bars()}, label).ap.value == 0
    empty = picai.score({"a": bars()}, {"a": bars()})
    assert empty.ap.value is None and "no case has a lesion" in empty.warnings[0]


@pytest.mark.parametrize(
    ("spans", "problem", "scored"),
    [
        ([(0, 5, 2)], "above 1", True),
        ([(0, 5, 0.5), (5, 9, 0.25), (20, 25, 0.5)], "more than one value", True),
        ([(0, 5, 0.5), (5, 9, 0.25)], "softmax", False),
        ([(0, 5, -0.5)], "negative", False),
        ([(0, 5, np.nan)], "NaN", False),
    ],
)
def test_invalid_maps(spans, problem, scored):
    assert problem in picai.validate(bars(*spans))[0]
    if scored:
        assert problem in Matcher()(bars(*spans), bars()).warnings[0]
    with pytest.raises(InputError, match=problem):
        Matcher(strict=scored)(bars(*spans), bars())


@pytest.mark.parametrize(
    "make", [lambda: Matcher(0), lambda: Extractor("dynamic-v2", factor=1), lambda: Extractor("dynamic", 0.5)]
)
def test_settings_that_make_no_sense_are_refused(make):
    with pytest.raises(InputError, match="not "):
        make()


@pytest.fixture
def folder(tmp_path):
    """A hit at 0.5, a false positive at 0.75 in a benign case, and a missed lesion."""
    cases = {"a.1": ([(0, 20, 0.5)], [(0, 20, 1)]), "b": ([(0, 20, 0.75)], []), "c": ([], [(0, 20, 1)])}
    for (case, (candidates, lesions)), kind in zip(cases.items(), ("npz", "mha", "nii.gz"), strict=True):
        save(tmp_path / "cases" / f"{case}_detection_map.{kind}", bars(*candidates))
        save(tmp_path / "cases" / f"{case}_label.nii.gz", bars(*lesions))
    return tmp_path / "cases"


def test_the_command_scores_and_plots(cli, folder, tmp_path):
    result = json.loads(cli("challenge", "picai", folder, folder, "--json", "--plot", tmp_path / "curves.png").stdout)
    assert [result[name]["value"] for name in ("ap", "auroc", "score")] == [0.25, 0, 0.125]
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert "0.1250" in cli("challenge", "picai", folder, folder, "--extract", "static").stdout
    assert picai.score(folder / "a.1_detection_map.npz", folder / "c_label.nii.gz").ap.value == 1


@pytest.mark.parametrize(
    ("name", "text"), [("s.json", '{"c": 1, "b": 0.1, "a.1": 0.5}'), ("s.csv", "Case;Score\nc;1\nb;0,1\na.1;0,5")]
)
def test_case_scores_replace_the_maps_own(folder, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert picai.score(folder, folder, case_scores=tmp_path / name).auroc.value == 1
    (tmp_path / name).write_text(text.replace("b", "d"))
    with pytest.raises(InputError, match="case 'd' has no prediction"):
        picai.score(folder, folder, case_scores=tmp_path / name)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("d_label.npy", "no prediction for case 'd'"),
        ("d_detection_map.npy", "no label for case 'd'"),
        ("b_detection_map.nii", "both predict case 'b'"),
    ],
)
def test_cases_must_pair_up_unless_they_are_listed(folder, tmp_path, name, message):
    save(folder / name, bars())
    with pytest.raises(InputError, match=message):
        picai.score(folder, folder)
    (tmp_path / "cases.json").write_text('["c", "a.1"]')
    assert picai.score(folder, folder, cases=tmp_path / "cases.json").ap.value == 0.5


def test_a_map_of_another_shape_is_refused(folder):
    save(folder / "b_detection_map.mha", bars()[:1])
    with pytest.raises(InputError, match=r"b_detection_map\.mha.* 1 x 3 x 40 but the label is 2 x 3 x 40"):
        picai.score(folder, folder)


def test_extracted_maps_keep_their_geometry_and_are_valid(cli, tmp_path):
    source, out = tmp_path / "softmax", tmp_path / "maps"
    for name in ("a.mha", "b.nii.gz", "c.npz"):
        save(source / name, softmax(0))
    assert cli("challenge", "picai-validate", source).returncode == 1
    assert cli("challenge", "picai-extract", source, "--out", out, "--mode", "dynamic").returncode == 0
    for name in ("a_detection_map.mha", "b_detection_map.nii.gz"):
        image = SimpleITK.ReadImage(out / name)
        assert (image.GetSpacing(), image.GetOrigin()) == ((0.5, 0.5, 3), (1, 2, 3))
        np.testing.assert_array_equal(
            SimpleITK.GetArrayFromImage(image), Extractor("dynamic")(softmax(0)).detection_map
        )
    assert cli("challenge", "picai-validate", out, "--images", source).returncode == 0
    save(source / "a_t2w.mha", bars())
    assert picai.validate_files(out, source) == {"a": ["is 6 x 24 x 70 but its image is 2 x 3 x 40"], "b": [], "c": []}
    assert "already exists" in cli("challenge", "picai-extract", source, "--out", out).stderr


def test_a_failed_extraction_leaves_nothing(folder, tmp_path):
    save(folder / "d.npy", bars((0, 1, np.nan)))
    with pytest.raises(InputError, match=r"d\.npy: holds NaN"):
        picai.extract_files(folder, tmp_path / "maps")
    assert list(tmp_path.iterdir()) == [folder]

import csv
import shlex

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import sheetlab
from sheetlab.analysis.describing import persistence_diagram
from sheetlab.analysis.description import MIDDLE, THRESHOLDS
from sheetlab.kernels.bits import BitMask
from sheetlab.kernels.topology import Topology
from sheetlab.search.config import load_config
from sheetlab.simulate import simulate_case


def save(folder, volumes):
    folder.mkdir(exist_ok=True)
    for name, volume in volumes.items():
        np.save(folder / f"{name}.npy", volume)
    return folder


def analysis_of(tmp_path, volumes, labels=None):
    labels = labels and save(tmp_path / "labels", labels)
    return sheetlab.analyze(save(tmp_path / "predictions", volumes), labels, workers=0)


def slabs(thickness=3):
    volume = np.full((40, 40, 40), 0.02, np.float32)
    volume[:, 8 : 8 + thickness] = volume[:, 24 : 24 + thickness] = 0.9
    return volume


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_curves_and_calibration_agree_with_plain_numpy(tmp_path):
    volume, label = simulate_case(1, 40)
    analysis = analysis_of(tmp_path, {"a": volume, "b": volume}, {"a": label, "b": label})
    case = analysis["a"]
    for cut, threshold in zip(case.cuts, THRESHOLDS, strict=True):
        assert cut.foreground == (volume > threshold).mean()
        assert cut.components == ndimage.label(volume > threshold)[1]
        assert cut.score == sheetlab.score(volume > threshold, label)
    assert case.best_cut.score.score == max(cut.score.score for cut in case.cuts)
    assert sum(case.histogram) == pytest.approx(1)
    assert case.ambiguous == ((volume > 0.15) & (volume <= 0.7)).mean()
    in_bin = (volume > 0.6) & (volume <= 0.65) & (label != 2)
    assert case.calibration.voxels[12] == in_bin.sum() > 0
    assert case.calibration.observed[12] == pytest.approx((label[in_bin] == 1).mean())
    assert case.calibration.predicted[12] == pytest.approx(volume[in_bin].mean())
    assert analysis.calibration.voxels[12] == 2 * in_bin.sum()
    assert analysis.calibration.error == pytest.approx(case.calibration.error)
    assert analysis.mean_scores[MIDDLE].score == pytest.approx(case.cuts[MIDDLE].score.score)


def test_the_region_is_where_the_doubt_is(tmp_path):
    volume = np.zeros((50, 70, 100), np.float32)
    volume[8:40, 32:64, 64:96] = 0.4
    case = analysis_of(tmp_path, {"a": volume})["a"]
    assert (case.region.corner, case.region.shape, case.region.ambiguous) == ((8, 32, 64), (32, 32, 32), 1)
    assert case.picture.probabilities[40, 70] == 102
    assert case.picture.ambiguous[40, 70] == round(255 * 32 / 50)


def test_the_diagram_gives_the_betti_numbers_at_every_cut():
    volume = np.random.default_rng(0).random((7, 7, 7), np.float32) ** 0.3
    diagram = persistence_diagram(volume)
    for threshold in (0.2, 0.4, 0.6, 0.8, 0.9):
        alive = tuple(int(((points[:, 1] <= threshold) & (threshold < points[:, 0])).sum()) for points in diagram)
        assert alive == Topology(BitMask.above(volume, threshold)).betti


def test_empty_constant_and_binary_predictions(tmp_path, cli):
    volume, label = simulate_case(2, 32)
    volumes = {
        "empty": volume * 0,
        "constant": volume * 0 + 0.6,
        "binary": volume > 0.5,
        "<b>=1+1": volume,
        "=1": volume,
    }
    predictions, labels = save(tmp_path / "p", volumes), save(tmp_path / "l", dict.fromkeys(volumes, label))
    result = cli("analyze", predictions, "--labels", labels, "--out", tmp_path / "out", "--workers", 0)
    assert result.returncode == 0, result.stderr
    rows = {row["case"]: row for row in read_rows(tmp_path / "out/analysis.csv")}
    assert set(rows) == {"empty", "constant", "binary", "<b>=1+1", "'=1"}
    for kind, words in {"empty": "is empty", "constant": "same probability", "binary": "already a mask"}.items():
        assert rows[kind]["kind"] == kind
        assert words in rows[kind]["outlier"]
        assert rows[kind]["best_threshold"] in ("0.5", "0.6")
    assert rows["<b>=1+1"]["outlier"] == ""
    assert not {"nan", "inf"} & {cell for row in rows.values() for cell in row.values()}
    assert len(read_rows(tmp_path / "out/thresholds.csv")) == 5 * len(THRESHOLDS)
    assert (tmp_path / "out/analysis.html").is_file()


def test_nothing_is_worth_sweeping_without_sheets(tmp_path):
    advice = analysis_of(tmp_path, {"a": np.zeros((1, 1, 1)), "b": np.full((3, 9, 9), 0.5)}).advice
    assert (advice.family, advice.command) == (None, None)


def test_only_the_odd_case_is_flagged(tmp_path):
    volumes = {f"usual{seed}": simulate_case(seed, 40)[0] for seed in range(6)}
    volumes["speckled"] = np.maximum(volumes["usual0"], np.random.default_rng(0).random((40, 40, 40)) < 0.005)
    (outlier,) = analysis_of(tmp_path, volumes).outliers
    assert outlier.case == "speckled"
    assert [reason.split(":")[0] for reason in outlier.reasons] == ["Components"]


def pierced(volume, where):
    volume[where] = 0.02
    return volume


@pytest.mark.parametrize(
    ("family", "volumes"),
    [
        ("threshold", [slabs()]),
        ("threshold", [slabs(2)]),
        ("threshold", [slabs() / 2]),
        ("precision", [slabs(6)]),
        ("adaptive", [slabs(2), slabs(2), slabs(6), slabs(6)]),
        ("repair", [pierced(slabs(), np.s_[10, :, 10])]),
        ("repair", [pierced(slabs(), np.s_[10, :, 10]) > 0.5]),
        ("micro-hole", [pierced(slabs(), np.s_[10, 9, 10])]),
        ("ribbon", [pierced(slabs(), np.s_[::3])]),
    ],
)
def test_the_family_fits_the_fault(tmp_path, family, volumes):
    assert analysis_of(tmp_path, dict(enumerate(volumes))).advice.family == family


def test_the_advised_config_is_ready_and_keeps_edits(tmp_path):
    predictions, out = save(tmp_path / "my predictions", {"a": slabs(6)}), tmp_path / "out"
    words = shlex.split(sheetlab.analyze(predictions, out=out, workers=1).advice.command)
    assert words[:5] == ["sheetlab", "sweep", str(out / "sweep-precision.yaml"), "--predictions", str(predictions)]
    assert load_config(words[2], {"predictions": predictions, "labels": "l"}).config.families == ("precision", "repair")
    (out / "sweep-precision.yaml").write_text("trials: 5")
    sheetlab.analyze(predictions, out=out, workers=0)
    assert (out / "sweep-precision.yaml").read_text() == "trials: 5"


def test_bad_outputs_are_refused_before_any_work(tmp_path, cli):
    predictions = save(tmp_path / "p", {"a": slabs()})
    tifffile.imwrite(tmp_path / "a.tif", (slabs() > 0.5).astype(np.uint8))
    for out, words in {predictions: "would change the input", tmp_path / "a.tif": "is a file"}.items():
        result = cli("analyze", predictions, "--out", out)
        assert result.returncode == 1
        assert words in result.stderr
    assert [path.name for path in predictions.iterdir()] == ["a.npy"]


@pytest.mark.parametrize("name", ["analysis.csv", "thresholds.csv", "analysis.html"])
def test_a_users_file_in_the_output_is_kept(tmp_path, name):
    predictions, out = save(tmp_path / "p", {"a": slabs()}), tmp_path / "out"
    out.mkdir()
    (out / name).write_text("mine")
    with pytest.raises(sheetlab.InputError, match=f"{name}: exists"):
        sheetlab.analyze(predictions, out=out, workers=0)
    assert {path.name: path.read_text() for path in out.iterdir()} == {name: "mine"}


def test_contacts_are_counted_and_default_is_tried(tmp_path):
    label = np.zeros((48, 48, 48), np.uint8)
    label[:, :, 14:17] = label[:, :, 28:31] = 1
    joined = label.astype(np.float32)
    joined[8:11, 8:11, 17:28] = joined[34:37, 30:33, 17:28] = 0.7
    np.save(tmp_path / "joined.npy", joined)
    np.save(tmp_path / "label.npy", label)
    analysis = sheetlab.analyze(tmp_path / "joined.npy", tmp_path / "label.npy", workers=0)
    case = analysis["joined"]
    assert (case.measures["contacts"], case.measures["tunnels"]) == (2, 1)
    assert (case.default.components, case.default.tunnels) == (2, 0)
    assert analysis.default_score == sheetlab.score(sheetlab.load_strategy("default")(joined), label).score
    assert "components from 1 to 2, its tunnels from 1 to 0" in analysis._repr_html_()
    assert sheetlab.analyze(tmp_path / "label.npy", workers=0)["label"].measures["contacts"] == 0

import json
import zipfile

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from sheetlab import InputError
from sheetlab.challenges import mlc2014
from sheetlab.challenges.mlc2014 import Text, read_estimates

TRUTH = "SID,Label\nSbj1,0\nSbj2,0\nSbj3,1\nSbj4,1\nSbj10,1\n"
PREDICTED = "SID,Label\nSbj1,0.1\nSbj2,0.6\nSbj3,0.5\nSbj4,0.9\nSbj10,0.7\n"
AGES = "SID,Label\nSbj1,10\nSbj2,20\nSbj3,40\n"
SUBMISSION = {
    "Pred_BinaryTest_sbj_list.csv": PREDICTED,
    "Pred_Binary_Estimated_Accuracies.csv": "0.7,0.9",
    "Pred_ContTest_sbj_list.csv": "SID,Label\nSbj1,12\nSbj2,22\nSbj3,42\n",
    "Pred_Cont_AdditionalEstimates.csv": "Leave one out\n3,0.8\n",
    "Description.tex": "",
    "__MACOSX/Pred_BinaryTest_sbj_list.csv": "",
}


@pytest.fixture
def truth(tmp_path):
    (tmp_path / "BinaryTest_sbj_list.csv").write_text(TRUTH)
    (tmp_path / "ContTest_sbj_list.csv").write_text(AGES)
    return tmp_path


@pytest.fixture
def score(truth):
    def run(text):
        (truth / "mine.csv").write_text(text, encoding="utf-8")
        return mlc2014.score(truth / "mine.csv", truth / "BinaryTest_sbj_list.csv")

    return run


def zipped(folder, members):
    with zipfile.ZipFile(folder / "entry.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return folder / "entry.zip"


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("accuracy", lambda t, p: metrics.accuracy_score(t, p > 0.5)),
        ("auc", metrics.roc_auc_score),
        ("rmse", metrics.root_mean_squared_error),
        ("r", lambda t, p: stats.pearsonr(t, p).statistic),
    ],
)
def test_values_and_intervals_agree_with_scikit_learn_and_scipy(monkeypatch, name, reference):
    monkeypatch.setattr(mlc2014, "RESAMPLES", 100)
    rng, binary = np.random.default_rng(1), name in mlc2014.METRICS["binary"]
    t = rng.integers(2, size=500) if binary else rng.normal(1e6, 10, 500)
    p = (rng.integers(7, size=500) + 3 * t) / 9 if binary else t + rng.normal(3, 10, 500)
    found = (mlc2014.score_binary if binary else mlc2014.score_continuous)(p, t, seed=5).metrics[name]
    resampled = [reference(t[i], p[i]) for i in np.random.default_rng(5).integers(500, size=(100, 500))]
    expected = [reference(t, p), *np.percentile(resampled, [2.5, 97.5])]
    assert [found.value, found.low, found.high] == pytest.approx(expected, abs=1e-10)


def test_the_coin_is_fair_and_seeded():
    first, again, other = (mlc2014.score_binary([0.5] * 200, [0] + [1] * 199, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert (first.ties, first.expected_accuracy, first.metrics["auc"].value) == (200, 0.5, 0.5)
    assert first.metrics["accuracy"].value == pytest.approx(0.5, abs=0.1)


def test_undefined_resamples_are_dropped_and_counted():
    r = mlc2014.score_continuous([0.1, 0.2, 0.7], [1, 2, 3]).metrics["r"]
    assert r.dropped == pytest.approx(10_000 / 9, rel=0.1)
    assert mlc2014.score_continuous([0.1] * 3, [1, 2, 3]).metrics["r"].value is None
    assert mlc2014.score_binary([0.1, 0.7], [1, 1]).metrics["auc"] == mlc2014.Estimate(None, None, None, 10_000)


def test_a_spreadsheets_copy_gives_the_same_result(score):
    header, *rows = PREDICTED.upper().replace(",", ";").replace(".", ",").splitlines()
    clean = score(PREDICTED)
    assert score("\r\n".join(["\ufeffMy entry", "", header, ";", *rows[::-1]])) == clean
    assert clean.tasks["binary"].metrics["auc"].value == pytest.approx(5 / 6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Sbj2,0.6\n", "", r"list\.csv, row 3: SID 'Sbj2' is missing from .*mine\.csv"),
        ("Sbj2", "Sbj9", r"mine\.csv, row 3: SID 'Sbj9' is not in"),
        ("Sbj2", "sbj1", "row 3: SID 'sbj1' is already in row 2"),
        ("0.6", "NaN", "row 3: Label is not filled in"),
        ("0.6", "60", r"row 3: a probability must lie in \[0, 1\]"),
    ],
)
def test_bad_rows_are_named(score, old, new, message):
    with pytest.raises(InputError, match=message):
        score(PREDICTED.replace(old, new))


def test_predictions_are_not_scored_against_the_other_tasks_truth(truth):
    (truth / "Pred_ContTest_sbj_list.csv").write_text(PREDICTED)
    with pytest.raises(InputError, match=r"for the continuous task and .* for the binary task"):
        mlc2014.score(truth / "Pred_ContTest_sbj_list.csv", truth / "BinaryTest_sbj_list.csv")


def test_a_submission_zip(cli, truth):
    arguments = ("challenge", "mlc2014", zipped(truth, SUBMISSION), truth)
    result = json.loads(cli(*arguments, "--json").stdout)
    claims = [
        (c["metric"], c["difference"], c["within_interval"]) for t in result["tasks"].values() for c in t["claims"]
    ]
    assert claims[1:] == [
        ("auc", pytest.approx(0.9 - 5 / 6), True),
        ("rmse", 1, False),
        ("r", pytest.approx(-0.2), False),
    ]
    assert result["warnings"] == []
    assert "0.8333" in cli(*arguments).stdout
    assert list(mlc2014.score(truth / "entry.zip", truth / "ContTest_sbj_list.csv").tasks) == ["continuous"]


def test_what_a_zip_lacks_is_pointed_out(truth):
    warnings = mlc2014.score(zipped(truth, {"pred_binarytest_sbj_list.csv": PREDICTED}), truth).warnings
    assert "continuous task is not scored" in warnings[0] and "Description" in warnings[1]
    with pytest.raises(InputError, match="inside a folder"):
        mlc2014.score(zipped(truth, {f"team/{name}": text for name, text in SUBMISSION.items()}), truth)
    (truth / "entry.zip").write_bytes(b"PK")
    with pytest.raises(InputError, match="not a readable zip"):
        mlc2014.score(truth / "entry.zip", truth)


@pytest.mark.parametrize(
    ("text", "description"),
    [
        ("0.7,0.8", ""),
        ("ACC;AUC\r\n0,7;0,8;\r\n;\r\n", "ACC;AUC"),
        ('"0,7","0,8"', ""),
        ("SVM; 10 folds: 0.7, 0.8\nThanks", "SVM; 10 folds"),
        ("AUC,Accuracy\n0.8,0.7", "AUC,Accuracy"),
    ],
)
def test_estimates_as_people_write_them(text, description):
    assert read_estimates(Text("e.csv", text)) == (description, [0.7, 0.8])


@pytest.mark.parametrize("text", ["0,7,0,8", "0,7, 0,8", "0.7", "0,7", "0.7,0.8,0.9"])
def test_ambiguous_estimates_are_refused(text):
    with pytest.raises(InputError, match=r"e\.csv"):
        read_estimates(Text("e.csv", text))


def test_the_training_list_is_not_taken_for_the_truth(truth):
    (truth / "mine.csv").write_text(PREDICTED)
    training = (truth / "BinaryTest_sbj_list.csv").rename(truth / "BinaryTrain_sbj_list.csv")
    with pytest.raises(InputError, match="is the training list"):
        mlc2014.score(truth / "mine.csv", training)

import json

import numpy as np
import pytest
from sklearn import dummy, metrics, model_selection

from sheetlab import InputError
from sheetlab.challenges import medico

RNG = np.random.default_rng(0)
ACTUAL = {
    "motility": (100 * RNG.dirichlet([8, 5, 6], 20)).round(1),
    "morphology": RNG.uniform([2, 10, 85], [20, 30, 95], (20, 3)).round(1),
}
PREDICTED = {task: (values[::-1] + values).round(1) / 2 for task, values in ACTUAL.items()}
HEADER = (
    "ID;Sperm concentration (x10⁶/mL);Head defects (%);Midpiece and neck defects (%);Tail defects (%);"
    "Progressive motility (%);Non progressive sperm motility (%);Immotile sperm (%);DNA fragmentation index, DFI (%)"
)
TRACKS = """video,viewpoint,track,frame,x,y
1,1,steady,0,0,0
1,1,steady,99,60,0
1,1,steady,50,30,40
1,1,burst,10,0,0
1,1,burst,12,6,8
1,2,burst,13,500,500
2,1,still,0,5,5
"""


def lines(values):
    return [f"{i},{a},{b},{c},{i / 1000}" for i, (a, b, c) in enumerate(values, 1)]


@pytest.fixture
def saved(tmp_path):
    def save(rows, name="entry.csv"):
        (tmp_path / name).write_text("\n".join(rows), encoding="utf-8")
        return tmp_path / name

    return save


@pytest.fixture
def truth(saved):
    table = np.hstack([ACTUAL["morphology"][:, ::-1], ACTUAL["motility"]])
    rows = [f"{i};1;{';'.join(map(str, row))};".replace(".", ",") for i, row in enumerate(table, 1)]
    return saved([HEADER, *rows], "truth.csv")


@pytest.mark.parametrize("task", medico.TASKS)
def test_errors_folds_and_baseline_agree_with_scikit_learn(saved, truth, task):
    t, p, split = ACTUAL[task], PREDICTED[task], np.arange(20) % 3
    result = medico.score(saved(lines(p)), truth)
    folds = model_selection.PredefinedSplit(split)
    zero_r = model_selection.cross_val_predict(dummy.DummyRegressor(), t, t, cv=folds)
    references = (metrics.mean_absolute_error, metrics.root_mean_squared_error, metrics.mean_squared_error)
    for found, guess in ((result.submission, p), (result.baseline, zero_r)):
        by_fold = [[error(t[split == k], guess[split == k]) for error in references] for k in range(3)]
        expected = [[error(t, guess) for error in references], *by_fold, np.mean(by_fold, axis=0)]
        parts = [found.overall, *found.folds.values(), found.mean_of_folds]
        np.testing.assert_allclose([(part.mae, part.rmse, part.mse) for part in parts], expected, rtol=1e-12)
        assert found.overall.pooled_rmse == pytest.approx(metrics.root_mean_squared_error(t.ravel(), guess.ravel()))
    assert (result.task, result.generated_folds, result.warnings) == (task, True, [])


def test_given_folds_and_frame_times(cli, saved, truth):
    folds = saved(["ID,fold", *(f"{i},{'ABC'[i // 8]}" for i in range(1, 21))], "folds.csv")
    arguments = ("challenge", "medico", saved(lines(PREDICTED["motility"])), truth, "--folds", folds)
    result = json.loads(cli(*arguments, "--json").stdout)
    expected = np.abs(PREDICTED["motility"] - ACTUAL["motility"])[:7].mean()
    assert result["submission"]["folds"]["a"]["mae"] == pytest.approx(expected)
    assert list(result["frame_time"].values()) == [0.001, pytest.approx(0.0105), 0.02, "per-video averages", True]
    output = cli(*arguments, "--frame-log", saved(["seconds", "0.01", "0.09"], "log.csv")).stdout
    assert "average 0.05 s, maximum 0.09 s (slower" in output


@pytest.mark.parametrize(
    ("log", "row"),
    [
        (["seconds", "0.01", "", "0.09"], 3),
        (["seconds", "", "0.01", "0.09"], 2),
        (["seconds", "0.01", '""', "0.09"], 3),
        (["seconds", "0.01", "0.09", '""', ""], 4),
        (["seconds", "0.01", "0.09", "", ""], None),
        (["My run", "", "", "seconds", "", "0.01", "", "0.09"], None),
        (["frame,seconds", "1,0.01", "", "2,0.09"], None),
    ],
)
def test_an_empty_cell_in_a_frame_log_is_no_empty_row(saved, truth, log, row):
    entry, log = saved(lines(PREDICTED["motility"])), saved(log, "log.csv")
    if row:
        with pytest.raises(InputError, match=rf"log.csv, row {row}: seconds is empty"):
            medico.score(entry, truth, frame_log=log)
    else:
        assert medico.score(entry, truth, frame_log=log).frame_time.average == pytest.approx(0.05)


@pytest.mark.parametrize("header", [[], ["\ufeffRun 2", "ID;TAIL;Midpiece;Head;secs", ";;"]])
def test_a_spreadsheets_copy_gives_the_same_result(saved, truth, header):
    clean = lines(PREDICTED["morphology"])
    rows = ["00" + row.replace(",", ";").replace(".", ",") for row in clean[::-1]]
    results = [medico.score(saved(text), truth, task="morphology") for text in (clean, [*header, *rows])]
    assert results[0] == results[1]


def test_a_table_saved_by_numpy(tmp_path, truth):
    table = np.column_stack([np.arange(1, 21), ACTUAL["motility"], np.zeros(20)])
    np.savetxt(tmp_path / "entry.csv", table, delimiter=",")
    assert medico.score(tmp_path / "entry.csv", truth).submission.overall.mae == 0


def test_swapped_head_and_tail(saved, truth):
    swapped = lines(ACTUAL["morphology"][:, ::-1])
    assert "swapping head and tail" in medico.score(saved(swapped), truth).warnings[0]
    named = saved(["ID,head,midpiece,tail,time", *swapped])
    assert medico.score(named, truth).submission.overall.mae == 0
    with pytest.raises(InputError, match="header is for the morphology task"):
        medico.score(named, truth, task="motility")


def test_values_that_resemble_neither_task_need_it_named(saved, truth):
    rows = lines(np.full((20, 3), 150))
    with pytest.raises(InputError, match="task="):
        medico.score(saved(rows), truth)
    warnings = medico.score(saved(rows, "motility.csv"), truth).warnings
    assert "outside 0-100" in warnings[0] and "sum to about 100" in warnings[1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("", r"truth\.csv, row 2: ID '1' is missing"),
        ("99,1,2,3,0", "row 1: ID '99' is not in"),
        ("02,1,2,3,0", "row 2: ID '2' is already in row 1"),
        ("1,1,,3,0", "row 1: non_progressive is not filled in"),
        ("1,,,,", "row 1: progressive is not filled in"),
        ("1,1,2,3,-1", "row 1: a frame time cannot be negative"),
        ("1,1,5,2,3,0", "row 1: 6 values for 5 columns"),
    ],
)
def test_bad_rows_are_named(saved, truth, row, message):
    with pytest.raises(InputError, match=message):
        medico.score(saved([row, *lines(ACTUAL["motility"])[1:]]), truth, task="motility")


def test_the_fastest_sperm(cli, saved):
    tracks = saved([TRACKS])
    result = medico.fastest_sperm(tracks)
    steady, burst = result.overall.by_average_speed, result.overall.by_top_speed
    assert (steady.track, steady.distance, steady.average_speed) == ("steady", 100, 50)
    assert (burst.track, burst.top_speed, result.videos["2"].by_top_speed.top_speed) == ("burst", 250, 0)
    lengths = saved(["video,frames", "01,500", "02,500"], "lengths.csv")
    assert medico.fastest_sperm(tracks, lengths=lengths, scale=0.5).overall.by_average_speed.average_speed == 5
    assert "250.0000" in cli("challenge", "medico-fastest", tracks).stdout
    with pytest.raises(InputError, match=r"row 9: .* already in row 2"):
        medico.fastest_sperm(saved([TRACKS + "1,1,steady,0,1,1"]))


def test_a_fold_is_one_fold_however_it_is_spelt(tmp_path):
    truth, predictions, folds = (tmp_path / name for name in ("truth.csv", "motility.csv", "folds.csv"))
    truth.write_text("ID,progressive,non_progressive,immotile\n1,50,20,30\n2,20,30,50\n3,35,25,40\n4,10,10,80\n")
    predictions.write_text("".join(f"{number},40,30,30,0.01\n" for number in range(1, 5)))
    folds.write_text("ID,fold\n1,1\n2,2\n3,1.0\n4,\uff11\n", encoding="utf-8")
    assert list(medico.score(predictions, truth, folds=folds).submission.folds) == ["1", "2"]
    folds.write_text("ID,fold\n1,1\n2,2\n3,about 1\n4,1\n")
    with pytest.raises(InputError, match="row 4: the fold is 'about 1'"):
        medico.score(predictions, truth, folds=folds)

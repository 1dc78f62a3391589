import csv
import io
import json
import re
import shutil
import sys
import types
import zipfile
from importlib.machinery import ModuleSpec
from pathlib import Path

import numpy as np
import pytest
import tifffile

import sheetlab
from sheetlab import topometrics
from sheetlab.cli import main
from sheetlab.simulate import simulate_case


@pytest.fixture
def cases(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    volumes = {name: simulate_case(seed, 48) for seed, name in enumerate(["007", "=1+1"])}
    for folder, part in [("predictions", 0), ("labels", 1)]:
        (tmp_path / folder).mkdir()
        for name, case in volumes.items():
            np.save(tmp_path / folder / f"{name}.npy", case[part])
    return volumes


@pytest.fixture
def score(cli, cases):
    return lambda *options: cli("score", "predictions", "labels", "--workers", 0, *options)


def test_json_holds_each_strategys_cases_and_mean(score, cases):
    data = json.loads(score("--json", "-s", "raw", "-s", "median_vote", "--workers", 2).stdout)
    for name, result in data.items():
        expected = {i: sheetlab.score(sheetlab.load_strategy(name)(p), label) for i, (p, label) in cases.items()}
        assert result["cases"] == json.loads(json.dumps({i: s.to_data() for i, s in expected.items()}))
        assert result["mean"]["score"] == pytest.approx(np.mean([s.score for s in expected.values()]))
    assert list(data) == ["raw", "median_vote"]


def test_every_metric_setting_has_an_option(score, cases):
    options = "--weights 1,2,3 --tolerance 1 --spacing 2,1,1 --dims 0,1 --topo-weights 1,3,1 --voi-connectivity 6"
    data = json.loads(
        score("--json", *options.split(), "--voi-transform", "exp", "--voi-alpha", 1, "--threshold", 0.7).stdout
    )
    expected = sheetlab.score(
        *cases["007"],
        combine_weights=(1, 2, 3),
        surface_tolerance=1,
        spacing=(2, 1, 1),
        dims=(0, 1),
        topo_weights=(1, 3, 1),
        voi_connectivity=6,
        voi_transform="exp",
        voi_alpha=1,
        fg_threshold=0.7,
    )
    assert data["raw"]["cases"]["007"]["score"] == expected.score


def test_the_table_shows_steps_and_skipped_labels(score):
    shutil.copy("labels/007.npy", "labels/spare.npy")
    result = score("-s", "public_notebook", "--steps")
    assert "=1+1" in result.stdout
    assert "anisotropic_closing(" in result.stdout
    assert "skipped: 1" in result.stderr


def test_steps_run_from_raw_to_the_strategy(cases):
    result = sheetlab.score_cases("predictions", "labels", ["raw", "median_vote"], steps=True, workers=0)
    steps = result["median_vote"].steps
    assert (steps[0][1].score, steps[-1][1].score) == (result["raw"].mean, result["median_vote"].mean)


def test_csv_has_the_official_columns(score, cases, tmp_path):
    assert score("--csv", "scores.csv").returncode == 0
    first, second = csv.DictReader((tmp_path / "scores.csv").read_text(encoding="utf-8-sig").splitlines())
    assert list(first)[:6] == ["case", "leaderboard", "toposcore", "topoF1_0", "topoF1_1", "topoF1_2"]
    assert (first["case"], float(first["leaderboard"])) == ("007", sheetlab.score(*cases["007"]).score)
    assert not second["case"].startswith("=")
    assert "would change the input" in score("--csv", "labels/007.npy").stderr


def test_swapped_axes_are_pointed_out(score, cases):
    assert "swapped" not in score().stderr
    np.save("predictions/007.npy", cases["007"][0].transpose(2, 1, 0))
    assert "007.npy: the axes look swapped" in score().stderr


@pytest.mark.parametrize(
    ("name", "volume", "cause"),
    [
        ("007", np.zeros((48, 48, 40), np.float32), "does not match"),
        ("new", np.zeros((48, 48, 48), np.float32), "no label"),
        ("007", np.full((48, 48, 48), -4.5, np.float32), "not probabilities"),
    ],
)
def test_a_bad_case_fails_the_command_by_name(score, name, volume, cause):
    np.save(f"predictions/{name}.npy", volume)
    result = score()
    assert result.returncode == 1
    assert f"{name}.npy" in result.stderr
    assert cause in result.stderr
    assert "mean" not in result.stdout


@pytest.mark.parametrize(("error", "code"), [(0, 0), (1e-6, 1)])
def test_verify_fails_on_any_difference(score, monkeypatch, error, code):
    def compute(*volumes, **settings):
        report = topometrics.compute_leaderboard_score(*volumes, **settings)
        report.surface_dice += error
        return report

    stand_in = types.SimpleNamespace(compute_leaderboard_score=compute, __spec__=ModuleSpec("topometrics", None))
    monkeypatch.setitem(sys.modules, "topometrics", stand_in)
    result = score("--verify")
    assert result.returncode == code
    assert ("surface_dice is" if error else "gives the same scores") in result.stderr


def test_every_command_with_labels_stops_on_swapped_axes_and_ingest_mends_them(cli, cases):
    np.save("predictions/007.npy", cases["007"][0].transpose(1, 2, 0))
    Path("sweep.yaml").write_text("steps: [threshold]\ntrials: 2\nbaselines: [raw]\nholdout: 0\n")
    given = ["--labels", "labels", "--out", "out", "--workers", 0]
    for command in (["analyze", "predictions"], ["sweep", "sweep.yaml", "--predictions", "predictions"]):
        result = cli(*command, *given)
        assert result.returncode == 1 and "--transpose 2,0,1" in result.stderr
    assert cli("ingest", "predictions/007.npy", "--transpose", "2,0,1", "--workers", 0).returncode == 0
    mended = sheetlab.score_cases("predictions-cache", "labels", workers=0)
    assert mended["raw"].mean.score == sheetlab.score(*cases["007"]).score


def test_a_folder_of_models_is_scored_side_by_side(cases):
    for name, power in [("backup", 3), ("final", 1)]:
        Path("models", name).mkdir(parents=True)
        np.save(f"models/{name}/007.npy", cases["007"][0] ** power)
    probabilities, label = cases["007"]
    result = sheetlab.score_cases("models", "labels", workers=0)
    assert {name: scores.cases["007"] for name, scores in result.strategies.items()} == {
        "backup": sheetlab.score(probabilities**3, label),
        "final": sheetlab.score(probabilities, label),
    }
    Path("both.yaml").write_text("fusion: {weights: {backup: 1, final: 1}}\nsteps: [threshold]")
    result = sheetlab.score_cases("models", "labels", ["raw", "both.yaml"], workers=0)
    assert list(result.strategies) == ["backup: raw", "final: raw", "both.yaml"]
    with pytest.raises(sheetlab.InputError, match=r"^the strategy fuses the sources [^\n]*$"):
        sheetlab.score_cases("predictions", "labels", "both.yaml", workers=0)
    np.save("models/backup/007.npy", probabilities.T)
    with pytest.raises(sheetlab.InputError, match=r"backup/007\.npy: the axes look swapped"):
        sheetlab.score_cases("models", "labels", workers=0)


def test_a_submission_never_gets_a_score_that_kaggle_would_not_give(cases):
    probabilities, label = cases["007"]

    def submit(volume, name="007.tif"):
        tifffile.imwrite("entry.tif", volume)
        with zipfile.ZipFile("submission.zip", "w") as archive:
            archive.write("entry.tif", name)
        return sheetlab.score_cases("submission.zip", "labels", workers=0)["raw"].cases["007"]

    mask = probabilities > 0.5
    assert submit(mask * np.uint8(255)) == submit(mask.astype(np.uint8)) == sheetlab.score(mask, label)
    for volume in (probabilities, (255 * probabilities).astype(np.uint8), mask):
        with pytest.raises(sheetlab.InputError, match="not a mask to Kaggle"):
            submit(volume)
    with pytest.raises(sheetlab.InputError, match="at the zip's root"):
        submit(mask.astype(np.uint8), "masks/007.tif")


def test_an_empty_mask_gets_no_advice_on_its_boundary(score):
    assert "Hardly any of the labelled surface is found" in score("--threshold", 1).stdout


def test_csv_replaces_only_its_own_unedited_table(score):
    Path("train.csv").write_text("id,scroll_id\n")
    assert "did not write it" in score("--csv", "train.csv").stderr
    assert [score("--csv", "scores.csv").returncode for _ in range(2)] == [0, 0]
    Path("scores.csv").write_text("my notes")
    assert "has changed" in score("--csv", "scores.csv").stderr


def test_no_dimensions_is_one_clear_line(cases):
    with pytest.raises(sheetlab.InputError, match=r"^[^\n]*list at least one of the dimensions[^\n]*$"):
        sheetlab.sweep(
            {"steps": ["threshold"], "metric": {"dims": []}}, "run", predictions="predictions", labels="labels"
        )


def test_an_id_that_the_terminal_cannot_show_is_spelt_out(cases, monkeypatch):
    for folder in ("predictions", "labels"):
        Path(folder, "007.npy").rename(Path(folder, "\u5dfb.npy"))
    terminal = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setattr(sys, "argv", ["sheetlab", "score", "predictions", "labels", "--workers", "0"])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert b"\\u5dfb" in terminal.buffer.getvalue()


def test_rows_are_compared_with_the_best_case_by_case_and_scroll_by_scroll(score, cases):
    Path("train.csv").write_text("id,scroll_id\n007,A\n=1+1,B\n")
    options = "-s", "raw", "--threshold", 0.95, "--groups", "train.csv"
    raw, strict = ([sheetlab.score(p > level, label) for p, label in cases.values()] for level in (0.5, 0.95))
    data = json.loads(score(*options, "--json").stdout)
    against = data["p>0.95"]["against_best"]
    assert against["gain"] == pytest.approx(np.mean([a.score - b.score for a, b in zip(strict, raw, strict=True)]))
    assert (against["baseline"], against["wins"], against["losses"], against["verdict"]) == (
        "raw",
        0,
        2,
        "too few cases",
    )
    assert {group: mean["score"] for group, mean in data["raw"]["groups"].items()} == {
        "A": raw[0].score,
        "B": raw[1].score,
    }

    text = " ".join(score(*options).stdout.split())
    tunnels = np.mean([case.counts[1][1] for case in raw])
    assert (
        re.search(rf"raw( [\d.]+){{5}} {tunnels:.1f} ", text)
        and f"A 1 {raw[0].score:.4f} {strict[0].score:.4f}" in text
    )
    assert f"{against['gain']:+.4f} {against['interval'][0]:+.4f} to" in text
    assert "007 raw" not in text and "007 raw" in " ".join(score(*options, "--per-case").stdout.split())


def test_what_is_lost_to_the_labels_own_tunnels_is_not_blamed_on_the_prediction(cli, tmp_path):
    sheets = np.zeros((24, 24, 24), np.uint8)
    sheets[3:6] = sheets[15:18] = 1
    np.save(tmp_path / "p.npy", sheets)
    sheets[3:6, 5, 5] = 0
    np.save(tmp_path / "l.npy", sheets)
    said = cli("score", tmp_path / "p.npy", tmp_path / "l.npy", "--workers", 0).stdout
    assert "in 1 of 1 cases, which cost 0.3000" in said and "sheetlab audit" in said
    assert "post-processing" not in said and "repair" not in said


def test_whole_sheets_are_counted_for_each_case_and_in_all(score, cases):
    expected = {case: sheetlab.whole_sheets(*volumes) for case, volumes in cases.items()}
    whole, total = np.sum(list(expected.values()), axis=0)
    data = json.loads(score("--whole-sheets", "--json").stdout)["raw"]
    assert {case: tuple(found["whole_sheets"].values()) for case, found in data["cases"].items()} == expected
    assert data["mean"]["whole_sheets"] == {"whole": whole, "total": total} and total > 0
    text = score("--whole-sheets", "--per-case").stdout
    assert f"{whole} of {total}" in text and expected["007"].text in text and "whole sheets" not in score().stdout
    comparison = sheetlab.score_cases("predictions", "labels", whole_sheets=True, workers=0)
    assert f"{whole} of {total}" in comparison._repr_html_() and expected["007"].text in comparison["raw"]._repr_html_()

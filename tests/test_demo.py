import importlib

import pytest

import sheetlab
from sheetlab.io.claim import claim_folder
from sheetlab.kernels.threads import limit_threads
from sheetlab.search.resuming import RUN

module = importlib.import_module("sheetlab.api.demo")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


@pytest.fixture
def tiny(monkeypatch):
    for name, value in {"CASES": 2, "SIZE": 24, "TRIALS": 1}.items():
        monkeypatch.setattr(module, name, value)
    with limit_threads(1):
        yield


@pytest.fixture
def stopped(tmp_path, tiny):
    """The folder of a demo that was interrupted once it had written its cases."""

    def interrupt(stage):
        if stage.startswith("Analysing"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sheetlab.demo(tmp_path, announce=interrupt)
    return tmp_path


def test_the_demo_gains_on_held_out_cases(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(module, "TRIALS", 4)
    result = cli("demo")
    assert result.returncode == 0, result.stderr
    (gain,) = (gain for gain in sheetlab.Run.open("sheetlab-demo/run").gains if gain.baseline == "raw")
    assert gain.verdict == "better" and f"{gain.gain:+.4f}" in result.stdout and "simulated" in result.stdout
    for name in ("run/report.html", "analysis/analysis.html", "plan.yaml"):
        assert f"sheetlab-demo/{name}" in result.stdout and (tmp_path / "sheetlab-demo" / name).exists()


def test_another_release_replaces_only_the_demos_files(tmp_path, tiny, monkeypatch):
    monkeypatch.setattr(module, "CASES", 3)
    sheetlab.demo(tmp_path)
    mine = [tmp_path / name for name in ("notes.txt", "run/notes.txt", "predictions/notes.txt")]
    for path in mine:
        path.write_text("mine")
    monkeypatch.setattr(module, "CASES", 2)
    monkeypatch.setattr(module, "SIZE", 28)
    assert [case.files.shape for case in sheetlab.demo(tmp_path).run.cases] == [(28, 28, 28)] * 2
    assert not (tmp_path / "labels" / "case03.tif").exists()
    assert all(path.read_text() == "mine" for path in mine)


@pytest.mark.parametrize("name", ["plan.yaml", "predictions/1101.tif", "run/best.yaml"])
def test_a_users_files_are_in_its_way(cli, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    result = cli("demo", "--out", tmp_path)
    assert result.returncode == 1 and "sheetlab did not write it" in result.stderr
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


@pytest.mark.parametrize("name", ["sweep.yaml", "predictions/case01.zarr/notes.txt", "plan.yaml"])
def test_what_a_user_changed_is_theirs(stopped, name):
    (stopped / name).write_text("mine")
    before = contents(stopped)
    with pytest.raises(sheetlab.InputError, match=r"has changed|did not write it"):
        sheetlab.demo(stopped)
    assert contents(stopped) == before


def test_a_killed_demo_runs_again_and_reaches_nothing_outside(tmp_path, tiny):
    folder, outside = tmp_path / "demo", tmp_path / "outside.txt"
    with claim_folder(folder, module._DEMO) as demo, claim_folder(demo.reserve("run"), RUN) as run:
        run.reserve("run.db").write_text("half")
    outside.write_text("mine")
    assert sheetlab.demo(folder).report_page.exists() and outside.exists()


def test_two_demos_cannot_share_a_folder(stopped):
    with claim_folder(stopped, module._DEMO), pytest.raises(sheetlab.InputError, match="another command"):
        sheetlab.demo(stopped)

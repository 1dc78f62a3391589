import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial

import optuna
import psutil
import pytest
from processes import wait_until, wait_until_gone

import sheetlab
from sheetlab import InputError, Run, SheetlabError
from sheetlab.io.claim import claim_folder
from sheetlab.registry import operation as registry
from sheetlab.search.resuming import RUN
from sheetlab.search.storage import Storage


def stored_results(folder):
    if not (folder / "run.db").exists():
        return 0
    with closing(sqlite3.connect(folder / "run.db", timeout=60)) as db:
        return db.execute("SELECT count(*) FROM results").fetchone()[0]


def test_a_killed_run_finishes_with_other_workers_as_if_undisturbed(base, finished, sweep, outcome, tmp_path):
    (tmp_path / "sweep.yaml").write_text(json.dumps(base))
    command = [sys.executable, "-m", "sheetlab", "sweep", "sweep.yaml", "--out", "run", "--workers", "2"]
    parent = psutil.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL)
    wait_until(lambda: stored_results(tmp_path / "run") > 30)
    family = parent.children(recursive=True)
    parent.send_signal(signal.SIGKILL)
    parent.wait()
    wait_until_gone(family)
    assert outcome(sweep(workers=3)) == outcome(finished)


def test_a_run_interrupted_again_and_again_loses_nothing(finished, sweep, outcome, monkeypatch, tmp_path):
    add, added = Storage.add, []

    def add_then_interrupt(storage, key, case, result, features):
        add(storage, key, case, result, features)
        added.append((key, case, features is None))
        if len(added) % 45 == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(Storage, "add", add_then_interrupt)
    while True:
        try:
            run = sweep()
            break
        except KeyboardInterrupt:
            with pytest.raises(InputError, match="has not finished"):
                _ = Run.open(tmp_path / "run").winner
    assert outcome(run) == outcome(finished)
    assert len(set(added)) == len(added) > 90
    assert len(optuna.load_study(study_name=None, storage=f"sqlite:///{run.path}/study.db").trials) == 37


def test_an_extended_run_has_the_trials_of_a_longer_one(finished, sweep, tmp_path):
    sweep(trials=21)
    (tmp_path / "run/study.db").unlink()
    extended = sweep()
    with Storage.open(extended.path) as ours, Storage.open(finished.path) as theirs:
        facts = [[(t.round, t.parameters, t.state, t.value) for t in storage.trials()] for storage in (ours, theirs)]
    assert facts[0] == facts[1]
    assert len(optuna.load_study(study_name=None, storage=f"sqlite:///{extended.path}/study.db").trials) == 37


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"seed": 1}, "seed changed from 0 to 1"),
        ({"split_seed": 1}, "split_seed changed from 0 to 1"),
        ({"prune": False}, "prune changed"),
        ({"metric": {"voi_alpha": 1}}, "voi_alpha changed from 0.3 to 1.0"),
        ({"steps": [{"threshold": {"level": [0.4, 0.5]}}]}, "the range of threshold.level changed"),
        ({"baselines": ["raw", "median_vote"]}, "the baseline median_vote is new"),
        ({"cases": ["case01", "case02"]}, "case case03 is gone"),
    ],
)
def test_a_changed_config_is_refused_by_name_and_the_run_is_untouched(base, finished, keys, message):
    before = (finished.path / "run.db").read_bytes()
    with pytest.raises(InputError, match=message):
        sheetlab.sweep(base | keys, finished.path, workers=0)
    assert (finished.path / "run.db").read_bytes() == before


def test_data_and_a_run_that_were_copied_without_their_times_resume(data, sweep, tmp_path):
    sweep(trials=1)
    copy = shutil.copytree(data, tmp_path / "copy", copy_function=shutil.copyfile)
    shutil.copytree(tmp_path / "run", tmp_path / "other", copy_function=shutil.copyfile)
    assert len(sweep("other", trials=2, predictions=str(copy / "predictions"), labels=str(copy / "labels")).trials) == 3


@pytest.mark.parametrize("name", ["best.yaml", "scores.csv", "modules/mine.py"])
def test_a_file_of_the_run_that_was_edited_is_kept(sweep, module, name):
    modules = module("")
    path = sweep(trials=1, modules=modules).path / name
    edited = path.read_text() + "# mine\n"
    path.write_text(edited)
    with pytest.raises(InputError, match=f"{name}: has changed"):
        sweep(trials=2, modules=modules)
    assert path.read_text() == edited


def test_another_version_of_sheetlab_reads_a_run_but_does_not_extend_it(base, finished, monkeypatch):
    monkeypatch.setattr("sheetlab.search.resuming.package_digest", lambda: "upgraded")
    with pytest.raises(InputError, match="another version of sheetlab began it"):
        sheetlab.sweep(base | {"trials": 40}, finished.path, workers=0)
    assert sheetlab.rerank(finished.path, voi_alpha=1.0).ranking and Run.open(finished.path).winner


def test_a_change_to_a_class_that_an_operation_uses_is_refused(sweep, module):
    source = "class Rule:\n flip = {}\n@operation\ndef mine(mask: Mask) -> Mask:\n return mask ^ Rule.flip"
    sweep(modules=module(source.format(False)), steps=["threshold", "mine"], trials=1)
    with pytest.raises(InputError, match="the operation mine changed"):
        sweep(modules=module(source.format(True)), steps=["threshold", "mine"], trials=2)


def test_a_full_disk_under_the_study_is_one_line_and_loses_nothing(sweep, monkeypatch, tmp_path):
    connect = sqlite3.connect

    def nearly_full(path, **options):
        connection = connect(path, **options)
        if str(path).endswith("study.db"):
            connection.execute("PRAGMA max_page_count = 4")
        return connection

    with monkeypatch.context() as patch, pytest.raises(SheetlabError, match=r"run/study\.db: .*disk is full; [^\n]*$"):
        patch.setattr(sqlite3, "connect", nearly_full)
        sweep(trials=1)
    assert (tmp_path / "run/best.yaml").exists()
    assert (sweep(trials=1).path / "study.db").exists()


def test_any_of_optunas_samplers_drives_a_sweep_and_resumes(sweep, outcome):
    sampler = partial(optuna.samplers.NSGAIISampler, population_size=4, seed=1)
    whole = sweep("whole", sampler=sampler(), trials=20)
    sweep(sampler=sampler(), trials=11)
    assert outcome(sweep(sampler=sampler(), trials=20))[0] == outcome(whole)[0]
    assert whole.config["sampler"] == "NSGAIISampler"
    steps = [{"threshold": {"level": [0.4, 0.5, 0.6]}}]
    exhausted = sweep("few", sampler=optuna.samplers.GridSampler({"threshold.level": [0.4, 0.5, 0.6]}), steps=steps)
    assert len({trial.key for trial in exhausted.trials}) == 3


def test_data_may_move_but_not_change(data, sweep, tmp_path):
    sweep(trials=1)
    labels = shutil.copytree(data / "labels", tmp_path / "labels")
    assert sweep(trials=1, labels=str(labels)).cases[0].files.label.path == labels / "case01.tif"
    shutil.copyfile(labels / "case01.tif", labels / "case04.tif")
    with pytest.raises(InputError, match="the data of case case04 changed"):
        sweep(trials=1, labels=str(labels))


def test_a_change_to_an_operations_helper_is_refused_by_name(sweep, module):
    source = "def keep(mask):\n return {}mask\n@operation\ndef mine(mask: Mask) -> Mask:\n return keep(mask)"
    sweep(modules=module(source.format("")), steps=["threshold", "mine"], trials=1)
    del registry._operations["mine"]
    with pytest.raises(InputError, match="the operation mine changed"):
        sweep(modules=module(source.format("~")), steps=["threshold", "mine"], trials=1)


def test_a_folder_in_use_or_with_other_files_is_refused(sweep, data, tmp_path):
    with claim_folder(tmp_path / "run", RUN), pytest.raises(InputError, match="another command is writing it"):
        sweep()
    (tmp_path / "run").mkdir(exist_ok=True)
    (tmp_path / "run/best.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"best\.yaml: exists, and sheetlab did not write it"):
        sweep()
    with pytest.raises(InputError, match="would change the input"):
        sweep(out=data / "predictions")
    assert (tmp_path / "run/best.yaml").read_text() == "mine"
    assert not (data / "predictions/.sheetlab").exists()


def test_what_is_no_run_or_a_later_one_is_refused(finished, tmp_path):
    with pytest.raises(InputError, match="not a sweep's folder"):
        Run.open(tmp_path)
    with closing(sqlite3.connect(shutil.copy(finished.path / "run.db", tmp_path))) as db:
        db.execute("PRAGMA user_version = 3")
    with pytest.raises(InputError, match="later sheetlab"):
        Run.open(tmp_path)

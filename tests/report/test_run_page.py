import html
import re
import shlex
import shutil

import pytest

import sheetlab
from sheetlab.registry import modules
from sheetlab.registry import operation as registry
from sheetlab.report import charts
from sheetlab.search.storage import Storage
from sheetlab.simulate import write_cases


def text_of(path):
    markup = re.sub(r"<style>.*?</style>", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split()).replace("\N{MINUS SIGN}", "-")


def report_of(run):
    return text_of(run.path / "report.html")


def test_it_gives_the_runs_figures(run):
    text, top = report_of(run), run.ranking[0].search
    assert " ".join(f"{value:.4f}" for value in (top.score, top.surface_dice, top.voi_score, top.topo_score)) in text
    assert all(f"{effect.adds:+.4f}" in text for effect in run.winner.effects if effect.adds)
    assert re.search(r"threshold\. ?level 0\.1 to 0\.95 [\d.]+ (edge )?\d+%", text)
    scores = run.scores(run.winner)
    worst = sorted(scores, key=lambda case: scores[case].score)[:3]
    assert re.findall(r"After: ([\d.]+)", text) == [f"{scores[case].score:.4f}" for case in worst]
    assert f"Before: {run.scores(run.baselines[0])[worst[0]].score:.4f}" in text


def test_it_counts_the_whole_sheets_of_the_winner_and_the_baselines(run, data):
    strategies = [run.best_path, "raw"]
    scored = sheetlab.score_cases(data / "predictions", data / "labels", strategies, whole_sheets=True, workers=0)
    for trial, result in zip((run.winner, run.baselines[0]), scored.strategies.values(), strict=True):
        assert run.whole_sheets(trial) == result.whole_sheets
        assert f"{trial.name} {result.whole_sheets.text}" in report_of(run)


def test_its_command_applies_the_winner(run, cli, tmp_path, monkeypatch):
    markup = (run.path / "report.html").read_text(encoding="utf-8")
    words = shlex.split(html.unescape(re.search("<code>(sheetlab apply .*?)</code>", markup)[1]))
    monkeypatch.chdir(tmp_path)
    assert cli(*words[1:], "--workers", 0).returncode == 0
    assert str(run.best_path) in words and (tmp_path / "submission.zip").exists()


def test_rebuilding_gives_the_same_page(run, cli):
    page = run.path / "report.html"
    written = page.read_bytes()
    page.unlink()
    result = cli("report", run.path)
    assert (result.returncode, result.stderr) == (0, "") and str(page) in result.stdout
    assert page.read_bytes() == written


def test_a_folder_that_is_no_run_is_refused(cli, tmp_path):
    result = cli("report", tmp_path)
    assert result.returncode == 1 and "not a sweep's folder" in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"cases": ["case02"], "trials": 1, "baselines": []}, "No case was held out"),
        ({"holdout": 0}, "No case was held out"),
        ({"holdout": 0.25}, "no interval from one case"),
        ({"baselines": []}, "No baseline was scored"),
        ({"trials": 0}, "The best strategy is the baseline raw"),
        ({"steps": [{"threshold": {"level": 0.6}}], "trials": 1}, "No parameter was searched"),
    ],
)
def test_small_runs_say_what_they_lack(sweep, tmp_path, changes, says):
    text = report_of(sweep(tmp_path, **changes))
    assert says in text and "After: " in text
    assert not re.search(r"\b(None|nan)\b", text)


def test_it_says_what_the_winner_is_and_how_it_does_on_each_model_and_scroll(data, tmp_path, hostile_id):
    groups = tmp_path / "train.csv"
    groups.write_text(f"id,scroll_id\n{hostile_id},<i>\ncase02,<i>\ncase03,B\ncase04,B\n", encoding="utf-8")
    (tmp_path / "strict.yaml").write_text("name: strict\nsteps: [{threshold: {level: 0.99}}]")
    config = {"steps": [{"threshold": {"level": 0.5}}], "baselines": [str(tmp_path / "strict.yaml")], "trials": 1}
    models = dict.fromkeys("ab", data / "predictions")
    run = sheetlab.sweep(config, tmp_path / "run", predictions=models, labels=data / "labels", groups=groups, workers=0)
    text, scores = report_of(run), run.scores(run.winner)
    assert re.search(r"The best strategy is \S+strict.yaml with level 0.5 \(was 0.99\) ", text)
    assert "Model Weight Adds a 1.0 +0.0000 b 1.0 +0.0000" in text
    assert re.search(rf"B (held out )?2 {(scores['case03'].score + scores['case04'].score) / 2:.4f} \+", text)


def test_an_unfinished_run_names_no_winner(run, tmp_path):
    folder = shutil.copytree(run.path, tmp_path / "run")
    with Storage.open(folder) as storage:
        storage.set_facts(conclusion=None)
    text = text_of(sheetlab.build_report(folder).path)
    assert f"unfinished, with {run.ranking[0].name} ahead" in text and "After: " in text
    assert "sheetlab apply" not in text

    with Storage.open(folder) as storage:
        storage._db.execute("DELETE FROM trials")
    assert "no result yet" in text_of(sheetlab.build_report(folder).path)


def test_volumes_that_changed_or_moved_are_left_out(sweep, cli, tmp_path):
    write_cases(tmp_path / "data", count=2, size=40, seed=2)
    run = sweep(tmp_path / "run", tmp_path / "data")
    shutil.rmtree(tmp_path / "data/predictions/case01.zarr")
    write_cases(tmp_path / "data", count=1, size=32, seed=3)
    (changed,) = sheetlab.build_report(run.path).left_out
    assert "case01" in changed and "changed" in changed
    assert changed in report_of(run) and report_of(run).count("After: ") == 1

    (tmp_path / "data").rename(tmp_path / "moved")
    result = cli("report", run.path)
    assert result.returncode == 0 and "have moved" in result.stderr
    assert "have moved" in report_of(run) and "After: " not in report_of(run) and "Ranking" in report_of(run)


MODULE = """
import pathlib
import sheetlab

pathlib.Path({witness!r}).touch()

@sheetlab.operation
def cut_for_the_report(probabilities: sheetlab.Probabilities) -> sheetlab.Mask:
    '''A plain cut.'''
    return probabilities > 0.6
"""


def test_a_runs_own_code_is_run_only_on_trust(sweep, cli, tmp_path, monkeypatch):
    def forget_the_module():
        monkeypatch.setattr(registry, "_operations", dict(built_in))
        monkeypatch.setattr(modules, "_latest", {})
        witness.unlink(missing_ok=True)

    witness, module = tmp_path / "imported", tmp_path / "mine.py"
    module.write_text(MODULE.format(witness=str(witness)))
    built_in = registry.all_operations()
    forget_the_module()
    needs = sweep(tmp_path / "needs", modules=[str(module)], steps=["cut_for_the_report"], baselines=[], trials=1)
    names = sweep(tmp_path / "names", modules=[str(module)])
    assert "After: " in report_of(needs)

    forget_the_module()
    assert sheetlab.build_report(names.path, workers=0).left_out == ()
    result = cli("report", needs.path)
    assert result.returncode == 0 and "modules/mine.py" in result.stderr and "--trust" in result.stderr
    assert "After: " not in report_of(needs) and not witness.exists()

    assert cli("report", needs.path, "--trust", "--workers", 1).returncode == 0
    assert "After: " in report_of(needs) and witness.exists()


def test_a_failing_report_loses_no_sweep(sweep, tmp_path, monkeypatch, caplog):
    sweep(tmp_path, trials=1)
    monkeypatch.setattr(charts, "progress", lambda *_: 1 / 0)
    run = sweep(tmp_path, trials=2)
    assert run.finished and run.best_path.exists()
    assert "ZeroDivisionError" in caplog.text
    assert not (tmp_path / "report.html").exists(), "the old page would tell of another winner"


def test_a_reranking_gets_a_page_beside_its_strategy(run, tmp_path, caplog):
    before = report_of(run)
    reranking = sheetlab.rerank(run, out=tmp_path / "dice.yaml", combine_weights=(0, 1, 0))
    text = text_of(tmp_path / "dice.html")
    assert f"{reranking.ranking[0].name} ranks first" in text and "dice.yaml" in text
    assert f"Search score {reranking.ranking[0].search.surface_dice:.4f}" in text
    assert report_of(run) == before

    (tmp_path / "mine.html").write_text("mine")
    sheetlab.rerank(run, out=tmp_path / "mine.yaml", voi_alpha=1.0)
    assert (tmp_path / "mine.html").read_text() == "mine" and "mine.html was not written" in caplog.text

import csv
import json
import shutil
from statistics import fmean

import numpy as np
import optuna
import pytest
import tifffile

import sheetlab
from sheetlab import InputError, Run, SheetlabError
from sheetlab.search.scoring import CaseScorer
from sheetlab.search.split import hold_out
from sheetlab.search.verdicts import by_group
from sheetlab.volumes.read import read_array
from sheetlab.workers.pool import CasesFailed

CUT = {"threshold": {"level": [0.4, 0.5, 0.6]}}


def official(cli, base, strategy, *options):
    done = cli("score", base["predictions"], base["labels"], "--strategy", strategy, "--json", "--workers", 0, *options)
    (result,) = json.loads(done.stdout).values()
    return {case: score["score"] for case, score in result["cases"].items()}


def test_the_command_reports_what_score_reproduces(cli, base, tmp_path):
    (tmp_path / "sweep.yaml").write_text(json.dumps(base))
    done = cli("sweep", tmp_path / "sweep.yaml", "--out", tmp_path / "a run?", "--trials", 5, "--workers", 0)
    run = Run.open(tmp_path / "a run?")
    scores = official(cli, base, run.best_path)
    assert run.winner.search.score == fmean(scores[case] for case in run.search_ids)
    assert run.winner.held_out.score == fmean(scores[case] for case in run.held_out_ids)
    assert run.gains[0].gain == pytest.approx(run.winner.held_out.score - run.baselines[0].held_out.score)
    assert (done.returncode, len(run.trials)) == (0, 6)
    assert f"{run.winner.held_out.score:.4f} on the held-out cases" in done.stdout
    assert "Too few cases" in done.stdout


def test_the_files_agree_and_partly_scored_trials_never_rank(finished):
    with (finished.path / "scores.csv").open() as file:
        rows = {(int(row["trial"]), row["case"]): float(row["score"]) for row in csv.DictReader(file)}
    assert rows == {(t.number, case): s.score for t in finished.trials for case, s in finished.scores(t).items()}
    assert {trial.state for trial in finished.trials} == {"complete", "pruned"}
    assert all(finished.scores(trial).keys() >= set(finished.search_ids) for trial in finished.ranking)
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{finished.path}/study.db")
    assert [(t.state.name.lower(), t.params) for t in study.trials] == [
        (t.state, t.parameters) for t in finished.trials
    ]
    assert study.best_value == finished.ranking[0].objective


def test_the_shortlist_is_scored_and_described_on_every_case(finished):
    ids = [case.id for case in finished.cases]
    assert len({candidate.text for candidate in finished.shortlist}) == len(finished.shortlist) >= 3
    assert list(finished.features()) == ids
    for candidate in finished.shortlist:
        assert list(finished.scores(candidate)) == list(finished.features(candidate)) == ids


def test_held_out_labels_choose_no_trial(finished, data, sweep, tmp_path):
    labels = shutil.copytree(data / "labels", tmp_path / "labels")
    for case in finished.held_out_ids:
        tifffile.imwrite(labels / f"{case}.tif", tifffile.imread(labels / f"{case}.tif")[::-1, ::-1])
    other = sweep(labels=str(labels))
    assert [c.text for c in other.trials] == [c.text for c in finished.trials]
    assert (other.refused or other.winner).text == (finished.refused or finished.winner).text
    assert {c.number for c in other.shortlist[1:]} <= {c.number for c in finished.shortlist}
    assert other.winner.held_out.score < finished.winner.held_out.score


def test_no_strategy_is_scored_twice_on_a_case(sweep, monkeypatch):
    calls, score = [], CaseScorer.score
    monkeypatch.setattr(CaseScorer, "score", lambda *a: calls.append((a[0].case.id, *a[1:])) or score(*a))
    run = sweep(steps=[CUT], trials=20, sampler="random")
    assert (len(run.trials), len({trial.key for trial in run.trials})) == (21, 3)
    assert len(calls) == len(set(calls))
    calls.clear()
    sweep(steps=[CUT], trials=20, sampler="random")
    assert not calls


def test_a_baseline_that_wins_is_the_winner(sweep):
    run = sweep(steps=[{"threshold": {"level": [0.97, 0.99]}}], trials=2)
    assert sheetlab.load_strategy(run.best_path) == sheetlab.load_strategy("raw")
    assert "Nothing that was tried beat the baseline raw" in run.verdict


def slabs(folder, needs):
    """A case for each level: two sheets that only a cut near that level gives whole and alone. None takes any cut."""
    label = np.zeros((16, 16, 16), np.uint8)
    label[2:5] = label[10:13] = 1
    for name in ("predictions", "labels"):
        (folder / name).mkdir(parents=True)
    for number, level in enumerate(needs):
        low, high = (0.01, 0.99) if level is None else (level - 0.05, level + 0.05)
        np.save(folder / f"predictions/{number}.npy", np.where(label, high, low).astype(np.float32))
        np.save(folder / f"labels/{number}.npy", label)
    return {"predictions": str(folder / "predictions"), "labels": str(folder / "labels"), "sampler": "grid"}


HELD_OUT = sorted(map(int, hold_out({str(case): str(case) for case in range(8)}, 0.25, 0)))
LOW_OR_PLAIN = [{"threshold": {"level": [0.3, 0.5]}}]


def test_a_trial_that_the_held_out_cases_find_worse_is_never_handed_over(sweep, tmp_path):
    run = sweep(**slabs(tmp_path, [0.5 if case in HELD_OUT else 0.3 for case in range(8)]), steps=LOW_OR_PLAIN)
    assert run.ranking[0].text == run.refused.text == "threshold(level=0.3)"
    assert sheetlab.load_strategy(run.best_path) == sheetlab.load_strategy("raw")
    assert "Keep raw" in run.verdict and "did worse on the 2 held-out cases" in run.verdict
    assert sheetlab.recommend(tmp_path / "predictions", run, workers=0).single_best == run.winner.name == "raw"


def test_a_gain_on_one_case_leaves_the_baseline_and_a_gain_on_all_does_not(sweep, tmp_path):
    lucky = min(set(range(8)) - set(HELD_OUT))
    run = sweep(**slabs(tmp_path / "a", [0.3 if case == lucky else None for case in range(8)]), steps=LOW_OR_PLAIN)
    assert (run.ranking[0].text, run.winner.name) == ("threshold(level=0.3)", "raw")
    run = sweep("all", **slabs(tmp_path / "b", [0.3] * 8), steps=LOW_OR_PLAIN)
    assert run.headline == "raw with level 0.3 (was 0.5)"


def test_a_change_that_makes_no_difference_is_set_back_to_the_baseline(sweep, tmp_path):
    (tmp_path / "mine.yaml").write_text("steps: [{hysteresis: {low: 0.5, high: 0.9}}, {keep_top_k: {k: 3}}]")
    steps = [{"hysteresis": {"low": [0.3, 0.5], "high": [0.32, 0.9]}}, {"keep_top_k": {"k": {"min": 2, "max": 40}}}]
    keys = slabs(tmp_path, [0.3] * 8) | {"trials": 24, "baselines": [str(tmp_path / "mine.yaml")], "steps": steps}
    run = sweep(**keys)
    assert run.trials[run.winner.number].parameters["keep_top_k.k"] != 3
    assert run.winner.parameters == {"hysteresis.low": 0.3, "hysteresis.high": 0.32, "keep_top_k.k": 3}


def test_the_sampler_learns_from_a_baseline_that_its_chain_can_give(sweep):
    told = []

    class Spy(optuna.samplers.RandomSampler):
        def before_trial(self, study, trial):
            told.append([(t.params, t.value) for t in study.trials if t.value])

    run = sweep(sampler=Spy(0), steps=["threshold"], trials=2)
    assert told[0] == [({"threshold.level": 0.5}, run.baselines[0].objective)]


def test_steps_that_add_nothing_are_dropped(sweep):
    steps = [CUT, {"keep_top_k": {"k": 500}}, {"anisotropic_closing": {"z_radius": 3, "plane_radius": 1}}]
    run = sweep(steps=steps, sampler="grid", baselines=[])
    assert run.winner.dropped == ("keep_top_k(k=500)",)
    assert [step.name for step in sheetlab.load_strategy(run.best_path).steps] == ["threshold", "anisotropic_closing"]
    assert run.winner.effects[1].adds > 0
    assert "No baseline" in run.verdict


def test_a_safeguard_stays_though_it_adds_nothing(sweep):
    guard = {"repair_tunnels": {"plug_radius": 2, "tiles": True}}
    run = sweep(steps=[{"threshold": {"level": 1}}, guard, "fill_cavities"], sampler="grid", baselines=[])
    assert [step.name for step in sheetlab.load_strategy(run.best_path).steps] == ["threshold", "repair_tunnels"]


def test_one_case_is_searched_and_the_verdict_says_what_that_is_worth(sweep):
    run = sweep(cases=["case01"], trials=3)
    assert (run.held_out_ids, run.gains, run.winner.held_out) == ((), (), None)
    assert "No case was held out" in run.verdict


def test_groups_are_held_out_together(sweep, tmp_path):
    (tmp_path / "train.csv").write_text("id,scroll_id\n" + "".join(f"case0{n},s{n % 4}\n" for n in range(1, 9)))
    run = sweep(groups=str(tmp_path / "train.csv"), trials=1)
    (group,) = {case.group for case in run.cases if case.held_out}
    assert len(run.held_out_ids) == 2
    assert group in run.verdict
    (row,) = (row for row in by_group(run) if row.held_out)
    assert (row.name, row.cases, row.score) == (group, 2, pytest.approx(run.winner.held_out.score))


def test_the_search_is_not_rewarded_for_planting_a_cavity(sweep, module, tmp_path):
    label = np.zeros((24, 24, 24), np.uint8)
    label[2:9] = label[14:21] = 1
    prediction = label.astype(np.float32)
    prediction[23, ::3, ::3] = 1  # dust, which keeps TopoScore below 1/3
    np.save(tmp_path / "p.npy", prediction)
    np.save(tmp_path / "l.npy", label)
    keys = {
        "predictions": str(tmp_path / "p.npy"),
        "labels": str(tmp_path / "l.npy"),
        "modules": module("@operation\ndef plant(mask: Mask) -> Mask:\n m = mask.copy(); m[5, 5, 5] = False; return m"),
        "steps": [{"threshold": {"level": 0.5}}, {"optional": "plant"}],
        "sampler": "grid",
    }
    assert "plant" in sweep("official", objective="official", **keys).winner.text
    run = sweep(**keys)
    assert "plant" not in run.winner.text
    assert max(trial.search.score for trial in run.trials) > run.winner.search.score


def test_fusion_weights_are_searched_and_best_yaml_keeps_them(cli, base, data, sweep, tmp_path):
    shutil.copytree(data / "predictions", tmp_path / "models/good")
    (tmp_path / "models/noisy").mkdir()
    for path in (data / "predictions").iterdir():
        np.save(tmp_path / f"models/noisy/{path.stem}.npy", np.random.default_rng(0).permuted(read_array(path)))
    sources = {name: str(tmp_path / "models" / name) for name in ("good", "noisy")}
    run = sweep(predictions=sources, steps=[{"threshold": {"level": 0.5}}], trials=16)
    weights = dict(sheetlab.load_strategy(run.best_path).fusion.weights)
    assert weights["good"] > weights["noisy"]
    assert [baseline.name for baseline in run.baselines] == ["raw", "raw on good", "raw on noisy"]
    assert run.gains[0].baseline == "raw on good" and run.gains[0].gain >= 0
    assert [effect.step for effect in run.winner.source_effects] == ["good", "noisy"]
    scores = official(cli, base | {"predictions": tmp_path / "models"}, run.best_path)
    assert scores == {case: score.score for case, score in run.scores(run.winner).items()}


def test_reranking_equals_scoring_under_the_new_weights(cli, base, finished, tmp_path):
    reranking = sheetlab.rerank(finished.path, combine_weights=(0, 1, 1), voi_alpha=1.0, out=tmp_path / "other.yaml")
    scores = official(cli, base, tmp_path / "other.yaml", "--weights", "0,1,1", "--voi-alpha", 1)
    assert reranking.ranking[0].search.score == fmean(scores[case] for case in finished.search_ids)
    assert reranking.ranking[0].search.score == max(trial.search.score for trial in reranking.ranking)
    assert "Pruning may have hidden" in cli("rerank", finished.path, "--weights", "0,1,0").stdout
    assert sheetlab.rerank(finished).caveat == ""
    (tmp_path / "sweep.yaml").write_text("trials: 5")
    assert "did not write it" in cli("rerank", finished.path, "--out", tmp_path / "sweep.yaml").stderr
    assert (tmp_path / "sweep.yaml").read_text() == "trials: 5"
    with pytest.raises(InputError, match="takes a new sweep"):
        sheetlab.rerank(finished, surface_tolerance=1)


def test_metric_settings_come_from_the_config(cli, base, sweep):
    run = sweep(metric={"surface_tolerance": 0, "dims": [0, 1]}, trials=2)
    scores = official(cli, base, run.best_path, "--tolerance", 0, "--dims", "0,1")
    assert scores == {case: score.score for case, score in run.scores(run.winner).items()}


def test_slow_and_raising_trials_are_recorded_and_never_rank(sweep, module):
    source = """
@operation
def moody(mask: Mask, mood: Annotated[int, Range(0, 2)] = 0) -> Mask:
    time.sleep(600 * (mood == 1))
    return mask if 1 / (mood - 2) else mask
"""
    steps = [{"threshold": {"level": 0.5}}, {"moody": {"mood": [0, 1, 2]}}]
    run = sweep(modules=module(source), steps=steps, sampler="grid", max_seconds=0.5, baselines=[], cases=["case01"])
    by_mood = {trial.parameters["moody.mood"]: trial for trial in run.trials}
    assert [by_mood[mood].state for mood in range(3)] == ["complete", "slow", "failed"]
    assert run.ranking == (by_mood[0],)
    assert by_mood[2].error.startswith("case case01: ZeroDivisionError")
    with pytest.raises(SheetlabError, match=r"every trial failed.*\n.*ZeroDivisionError.*mine\.py, line 9"):
        sweep("other", modules=module(source), steps=[CUT, {"moody": {"mood": 2}}], trials=999)


def test_a_case_that_kills_its_worker_is_named(sweep, module):
    modules = module("@operation\ndef crash(mask: Mask) -> Mask:\n os._exit(3)")
    with pytest.raises(CasesFailed, match=r"case case02: its worker died with exit code 3.*\n.*crash\(\)"):
        sweep(modules=modules, steps=[CUT, "crash"], workers=1, cases=["case02"])


def test_a_run_keeps_a_copy_of_the_users_module(sweep, module, tmp_path):
    source = "@operation\ndef thicken(mask: Mask) -> Mask:\n m = mask.copy(); m[1:] |= mask[:-1]; return m"
    run = sweep(modules=module(source), steps=[{"threshold": {"level": 0.93}}, "thicken"], trials=1, baselines=[])
    (tmp_path / "mine.py").unlink()
    moved = run.path.rename(tmp_path / "moved")
    assert "modules: [modules/mine.py]" in (moved / "best.yaml").read_text()
    assert sheetlab.load_strategy(moved / "best.yaml") == Run.open(moved).strategy(Run.open(moved).winner)


def test_two_operations_of_one_name_are_refused(sweep, module, tmp_path):
    for name, level in {"a": 0.3, "b": 0.7}.items():
        (tmp_path / name).mkdir()
        source = f"from sheetlab import *\n@operation\ndef cut(p: Probabilities) -> Mask:\n return p > {level}"
        (tmp_path / name / "ops.py").write_text(source.replace("*", "Mask, Probabilities, operation"))
        (tmp_path / name / "best.yaml").write_text("modules: [ops.py]\nsteps: [cut]")
    with pytest.raises(InputError, match=r"ops\.py.*ops\.py both define 'cut'; rename one"):
        sweep(baselines=[str(tmp_path / name / "best.yaml") for name in "ab"])


def test_an_operation_that_best_yaml_could_not_find_is_pointed_out_before_any_work(sweep, module, caplog, monkeypatch):
    sweep(modules=module("@operation\ndef filed(mask: Mask) -> Mask:\n return mask"), steps=[CUT, "filed"], trials=1)
    assert not caplog.text

    @sheetlab.operation
    def typed_here(mask: sheetlab.Mask) -> sheetlab.Mask:
        return mask

    monkeypatch.setattr(CaseScorer, "score", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sweep("other", steps=[CUT, "typed_here"])
    assert "'typed_here' is not from a file under `modules`" in caplog.text


def test_uncovered_voxels_are_background_as_they_will_be_in_the_submission(sweep, tmp_path):
    label = np.zeros((16, 16, 16), np.uint8)
    label[:, 4:7] = 1
    (tmp_path / "patches").mkdir()
    np.save(tmp_path / "patches/a_z0_y0_x0.npy", label[:8].astype(np.float32))
    np.save(tmp_path / "a.npy", label)
    sheetlab.ingest(tmp_path / "patches", tmp_path / "cache", stitch=True, shape=label.shape, workers=0)
    run = sweep(predictions=str(tmp_path / "cache"), labels=str(tmp_path / "a.npy"), trials=1)
    sheetlab.apply(tmp_path / "cache", run.best_path, tmp_path / "submission.zip", workers=0)
    (scored,) = sheetlab.score_cases(tmp_path / "submission.zip", tmp_path / "a.npy", workers=0).strategies.values()
    assert run.winner.search.score == scored.mean.score < 0.9


def test_the_channel_that_is_asked_for_is_swept_and_remembered(sweep, tmp_path):
    label = np.zeros((16, 16, 16), np.uint8)
    label[:, 4:7] = 1
    np.save(tmp_path / "l.npy", label)
    np.save(tmp_path / "p.npy", np.stack([1 - label, 0 * label, label]).astype(np.float32))
    run = sweep(predictions=str(tmp_path / "p.npy"), labels=str(tmp_path / "l.npy"), channel=2, trials=1)
    assert run.winner.search.score == 1
    assert run.apply_command("P", "S") == "sheetlab apply P --strategy S --channel 2 --out submission.zip"
    assert np.array_equal(Run.open(run.path).cases[0].files.load_probabilities(), label)


def test_a_spent_time_budget_still_gives_a_winner(sweep):
    assert sweep(trials=None, time_budget=1e-6).winner.name == "raw"
    assert len(sweep("other", trials=None, time_budget=1e-6, baselines=[]).trials) == 8

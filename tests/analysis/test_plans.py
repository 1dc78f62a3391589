from dataclasses import replace

import numpy as np
import pytest
import tifffile

import sheetlab
from sheetlab.simulate import simulate_case

OPERATIONS = '''
import sheetlab

@sheetlab.operation
def cut_sharply(probabilities: sheetlab.Probabilities) -> sheetlab.Mask:
    """A strict cut."""
    return probabilities > 0.9
'''


def write_mixed(folder, seeds):
    """Even seeds over-predict, and odd ones under-predict."""
    for seed in seeds:
        volume, label = simulate_case(seed, 64, -1.5 if seed % 2 else 1.5)
        for name, array in {"predictions": volume, "labels": label}.items():
            (folder / name).mkdir(parents=True, exist_ok=True)
            np.save(folder / name / f"{seed % 100:03}.npy", array)
    return folder / "predictions", folder / "labels"


def sweep_of(folder, predictions, labels, strategies):
    for name, text in strategies.items():
        (folder / f"{name}.yaml").write_text(text)
    config = {"steps": ["threshold"], "trials": 0, "baselines": [str(folder / f"{name}.yaml") for name in strategies]}
    return sheetlab.sweep(config, folder / "run", predictions=predictions, labels=labels, workers=0)


def cutting(level):
    return f"steps:\n- threshold: {{level: {level}}}\n- remove_small_objects: {{min_size: 200}}\n"


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    predictions, labels = write_mixed(folder, range(12))
    sweep_of(folder, predictions, labels, {"lenient": cutting(0.25), "strict": cutting(0.9)})
    sheetlab.recommend(predictions, folder / "run", out=folder / "plan.yaml", workers=0)
    return folder


def edited(learned, tmp_path, cases):
    """The learned plan with other entries."""
    head, rest = (learned / "plan.yaml").read_text().split("cases:\n", 1)
    (tmp_path / "plan.yaml").write_text(f"{head}cases:\n{cases}\n{rest[rest.index('single_best:') :]}")
    return tmp_path / "plan.yaml"


def applied(predictions, plan, out):
    result = sheetlab.apply(predictions, plan, out, workers=0)
    return {name: case.strategy for name, case in result.cases.items()}


def test_a_plan_gets_most_of_the_way_to_hindsight_on_new_cases(learned, tmp_path):
    plan = sheetlab.load_strategy(learned / "plan.yaml")
    tested = plan.validation
    assert tested.chooser - tested.single_best >= 0.8 * (tested.hindsight - tested.single_best) > 0
    assert all(entry.reason and "\n" not in entry.reason for entry in plan.cases.values())
    predictions, labels = write_mixed(tmp_path, range(20, 28))
    scores = sheetlab.score_cases(predictions, labels, [plan, *plan.strategies.values()], workers=0)
    single = max(scores[name].mean.score for name in plan.strategies)
    hindsight = np.max([[s.score for s in scores[name].cases.values()] for name in plan.strategies], axis=0).mean()
    assert scores["plan"].mean.score - single >= 0.8 * (hindsight - single) > 0
    assert scores.notes == ()


def test_score_says_when_the_plan_has_seen_the_cases(learned, tmp_path, cli):
    (tmp_path / "ids.txt").write_text("000\n001\n")
    options = "--strategy", learned / "plan.yaml", "--cases", tmp_path / "ids.txt", "--workers", 1
    result = cli("score", learned / "predictions", learned / "labels", *options)
    assert "learned from 2 of these 2 cases" in result.stdout + result.stderr
    (note,) = sheetlab.score_cases(*write_mixed(tmp_path, [101]), learned / "plan.yaml", workers=0).notes
    assert "other predictions with the ids of 1" in note


def test_an_entry_is_not_applied_to_another_volume_with_its_id(learned, tmp_path, caplog):
    (tmp_path / "other").mkdir()
    np.save(tmp_path / "other/000.npy", simulate_case(77, 64, -1.5)[0])
    assert applied(tmp_path / "other", learned / "plan.yaml", tmp_path / "masks") == {"000": "lenient"}
    assert "made for another prediction" in caplog.text


def test_edited_entries_hold_for_files_and_arrays(learned, tmp_path, caplog):
    (tmp_path / "mine.yaml").write_text(cutting(0.6))
    known = sheetlab.load_strategy(learned / "plan.yaml").cases["000"].checksum
    path = edited(learned, tmp_path, f"  '000': {{Strategy: RAW, checksum: {known}}}\n  '001': mine.yaml")
    chosen = applied(learned / "predictions", path, tmp_path / "masks")
    assert [chosen[case] for case in ("000", "001", "002", "003")] == ["raw", "mine.yaml", "strict", "lenient"]
    assert "'001' gets 'mine.yaml' by its id alone" in caplog.text
    plan = sheetlab.load_strategy(path)
    for case in ("000", "003"):
        mask = plan(np.load(learned / f"predictions/{case}.npy"))
        assert mask.dtype == bool
        assert np.array_equal(mask, tifffile.imread(tmp_path / f"masks/{case}.tif"))
    (tmp_path / "mine.yaml").unlink()
    assert sheetlab.load_strategy(tmp_path / "masks/applied-strategy.yaml") == plan


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        ("  '000': strickt", r"line \d+ \(cases.000\): unknown strategy 'strickt'; did you mean 'strict'"),
        ("  007: raw", "put the case id 7 in quotes"),
        ("  '000': {stratgy: raw}", "did you mean 'strategy'"),
        ("  '000': gone.yaml", "gone.yaml: No such file"),
    ],
)
def test_bad_entries_are_named(learned, tmp_path, cases, message):
    with pytest.raises(sheetlab.InputError, match=message):
        sheetlab.load_strategy(edited(learned, tmp_path, cases))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("format: 1", "format: 2", "later sheetlab"), ("    bimodality:", "    bimodal:", "unknown signal 'bimodal'")],
)
def test_bad_plans_are_refused(learned, tmp_path, old, new, message):
    (tmp_path / "plan.yaml").write_text((learned / "plan.yaml").read_text().replace(old, new))
    with pytest.raises(sheetlab.InputError, match=message):
        sheetlab.load_strategy(tmp_path / "plan.yaml")


@pytest.mark.parametrize("typed", ["'1'", "001.npy", "' 001'"])
def test_an_entry_for_no_case_is_pointed_out(learned, tmp_path, caplog, typed):
    with pytest.raises(sheetlab.InputError, match="which is no case; write '001'"):
        applied(learned / "predictions", edited(learned, tmp_path, f"  {typed}: raw"), tmp_path / "masks")
    plan = edited(learned, tmp_path, "  other: raw\n  '002': raw")
    sheetlab.score_cases(learned / "predictions", learned / "labels", plan, cases=["000"], workers=0)
    assert "entries for 'other', but no prediction" in caplog.text


def test_only_an_unedited_plan_is_replaced(learned, tmp_path, cli):
    arguments = "recommend", learned / "predictions/000.npy", "--run", learned / "run", "--workers", 0, "--out"
    for _ in range(2):
        result = cli(*arguments, tmp_path / "plan.yaml")
        assert result.returncode == 0
    assert "hindsight" in result.stdout
    for path in (edited(learned, tmp_path, "  '000': raw"), learned / "run/best.yaml", learned / "predictions/001.npy"):
        before = path.read_bytes()
        assert cli(*arguments, path).returncode == 1
        assert path.read_bytes() == before


def test_it_falls_back_to_the_single_best_and_says_so(learned, tmp_path):
    run = sweep_of(tmp_path, learned / "predictions", learned / "labels", {"fair": cutting(0.5), "none": cutting(1)})
    plan = sheetlab.recommend(learned / "predictions", run, workers=0)
    assert (list(plan.strategies), plan.chooser) == (["fair"], None)
    assert "did not beat the single best" in plan.verdict


def test_fusion_and_users_operations_work_in_workers(tmp_path):
    _, labels = write_mixed(tmp_path / "one", range(12))
    write_mixed(tmp_path / "two", range(12))
    sources = {name: tmp_path / name / "predictions" for name in ("one", "two")}
    (tmp_path / "sharp_operations.py").write_text(OPERATIONS)
    sharp = "modules: [sharp_operations.py]\nsteps: [cut_sharply, {remove_small_objects: {min_size: 200}}]"
    fused = "fusion: {how: mean, weights: {two: 1}}\n" + cutting(0.25)
    run = sweep_of(tmp_path, sources, labels, {"sharp": sharp, "fused": fused})
    (tmp_path / "sharp_operations.py").unlink()
    plan = sheetlab.recommend(sources, run, out=tmp_path / "plan.yaml", cases=["000"], workers=1)
    assert set(plan.strategies) == {"sharp", "fused"}
    result = sheetlab.apply(sources, tmp_path / "plan.yaml", tmp_path / "masks", cases=["000", "001", "002"], workers=1)
    assert [case.strategy for case in result.cases.values()] == ["sharp", "fused", "sharp"]
    with pytest.raises(sheetlab.InputError, match="fuses the sources"):
        sheetlab.recommend(sources["one"], run)


@pytest.mark.parametrize("with_run", [False, True])
def test_empty_constant_and_binary_predictions(learned, tmp_path, with_run):
    volume = simulate_case(5, 48)[0]
    (tmp_path / "p").mkdir()
    for name, array in {"empty": volume * 0, "constant": volume * 0 + 0.6, "binary": volume > 0.5}.items():
        np.save(tmp_path / f"p/{name}.npy", array)
    plan = sheetlab.recommend(tmp_path / "p", learned / "run" if with_run else None, workers=0)
    for name, words in {"empty": "is empty", "constant": "same probability", "binary": "Already a mask"}.items():
        assert words in plan.cases[name].reason
    masks = sheetlab.apply(tmp_path / "p", plan, tmp_path / "masks", workers=0).cases
    assert masks["empty"].surface_share == 0
    assert masks["binary"].surface_share == pytest.approx((volume > 0.5).mean(), rel=0.4)


def test_the_built_in_plan_repairs_faults_and_leaves_a_clean_mask_alone():
    from sheetlab.plans.plan import BUILT_IN

    plan = sheetlab.load_strategy(BUILT_IN)
    volume, label = simulate_case(3, 64)
    assert sheetlab.score(plan(volume), label).score > sheetlab.score(volume, label).score + 0.05
    clean = np.pad(label[3:-3, 3:-3, 3:-3] == 1, 3, "edge")
    assert sheetlab.score(plan(clean), label).score > 0.99


def test_any_case_id_survives_saving(learned, tmp_path):
    plan = sheetlab.load_strategy(learned / "plan.yaml")
    ids = ["007", "1e3", "null", "yes", "2024-01-02", "<b>=1+1", "a: b #c", "ü📜", "two\nlines", "=", "<<"]
    plan = replace(plan, cases=dict.fromkeys(ids, plan.cases["000"]), learned_from=dict.fromkeys(ids, 0))
    plan.save(tmp_path / "plan.yaml")
    assert sheetlab.load_strategy(tmp_path / "plan.yaml") == plan

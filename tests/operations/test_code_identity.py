"""Two versions of an operation, or two operations of one name, are never taken for each other."""

import linecache
import pickle
import sys

import cloudpickle
import pytest

import sheetlab
from sheetlab import InputError, Step
from sheetlab.registry import modules
from sheetlab.registry import operation as registry
from sheetlab.simulate import write_cases

CUT = """
import sheetlab
{}
@sheetlab.operation
def own_cut(probabilities: sheetlab.Probabilities) -> sheetlab.Mask:
    return probabilities > Rule().level
"""
RULE = "class Rule:\n    level = {}\n"


@pytest.fixture(autouse=True)
def own_registry(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_operations", registry.all_operations())
    monkeypatch.setattr(modules, "_latest", {})
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in "own_rules", "own_ops":
        sys.modules.pop(name, None)


def sweep(**keys):
    config = {"predictions": "predictions", "labels": "labels", "baselines": [], "trials": 1, "steps": ["own_cut"]}
    return sheetlab.sweep(config | keys, "run", workers=0)


@pytest.mark.parametrize("where", ["ops.py", "own_rules.py"])
def test_an_edit_to_a_class_stops_a_sweep_from_resuming(tmp_path, monkeypatch, where):
    monkeypatch.setattr("sheetlab.api.sweep.report_sweep", lambda *_, **__: None)

    def write(level):
        (tmp_path / "own_rules.py").write_text(RULE.format(level if where == "own_rules.py" else 0.5))
        rule = RULE.format(level) if where == "ops.py" else "from own_rules import Rule"
        (tmp_path / "ops.py").write_text(CUT.format(rule))
        modules._latest.clear()  # as in a new process

    write_cases(tmp_path, count=2, size=24, seed=0)
    write(0.5)
    scores = sweep(modules=["ops.py"]).winner.search
    write(0.5)
    assert sweep(modules=["ops.py"]).winner.search == scores
    write(0.7)
    with pytest.raises(InputError, match="the operation own_cut changed"):
        sweep(modules=["ops.py"])
    assert sheetlab.Run.open("run").winner.search == scores


def test_a_notebooks_operation_is_known_by_what_it_uses_and_not_by_its_cell(monkeypatch):
    def digest(cell, level):
        source = CUT.format(f"LEVEL = {level}").replace("Rule().level", "LEVEL")
        monkeypatch.setitem(linecache.cache, cell, (len(source), None, source.splitlines(True), cell))
        exec(compile(source, cell, "exec"), {"__name__": "__main__"})
        return registry.find_operation("own_cut").digest()

    assert digest("/kernel_1/cell.py", 0.5) == digest("/kernel_2/cell.py", 0.5) != digest("/kernel_2/cell.py", 0.7)


def test_a_worker_with_another_copy_of_an_installed_module_is_refused(tmp_path):
    (tmp_path / "own_ops.py").write_text(CUT.format(RULE.format(0.5)))
    sheetlab.list_operations()
    __import__("own_ops")
    sent = cloudpickle.dumps(Step.of("own_cut"))
    assert pickle.loads(sent) == Step.of("own_cut")
    (tmp_path / "own_ops.py").write_text(CUT.format(RULE.format(0.75)))
    del sys.modules["own_ops"]
    with pytest.raises(InputError, match="another version of own_ops"):
        pickle.loads(sent)


def test_two_modules_with_one_operation_name_are_scored_apart_or_refused(tmp_path):
    write_cases(tmp_path, count=2, size=24, seed=0)
    for name, level in ("a", 0.5), ("b", 0.95):
        (tmp_path / name).mkdir()
        (tmp_path / name / "ops.py").write_text(CUT.format(RULE.format(level)))
        (tmp_path / name / f"{name}.yaml").write_text("modules: [ops.py]\nsteps: [own_cut]")
    result = sheetlab.score_cases("predictions", "labels", ["a/a.yaml", "b/b.yaml", "raw"], workers=0)
    assert result["raw"].mean == result["a/a.yaml"].mean != result["b/b.yaml"].mean
    with pytest.raises(InputError, match=r"a/ops\.py and \S+b/ops\.py both define 'own_cut'"):
        sweep(baselines=["a/a.yaml", "b/b.yaml"], steps=["threshold"])
    (tmp_path / "both.yaml").write_text("modules: [a/ops.py, b/ops.py]\nsteps: [own_cut]")
    with pytest.raises(InputError, match="both define"):
        sheetlab.load_strategy("both.yaml")

"""The named strategies, the two listings, strategy files that are refused, and a user's own operation."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from operations.scenes import SHAPE, betti, same, sheet
from scipy import ndimage
from skimage import morphology

import sheetlab
from sheetlab.simulate import simulate_case, write_cases
from sheetlab.volumes.fusion import Fusion

ROOT = Path(__file__).parents[2]
OURS = [strategy.name for strategy in sheetlab.list_strategies() if strategy.family != "repair"]


def without_small(mask, size):
    labels, _ = ndimage.label(mask)
    return mask & (np.bincount(labels.ravel()) >= size)[labels]


def test_published_recipes_are_their_plain_scipy_selves():
    p, _ = simulate_case(0, 48)
    cylinder = np.repeat(morphology.disk(2)[None], 7, axis=0)
    seeded = ndimage.binary_propagation(p > 0.9, np.ones((3, 3, 3)), p > 0.5)
    closed = ndimage.binary_closing(np.pad(seeded, 3), cylinder)[3:-3, 3:-3, 3:-3]
    assert same(sheetlab.load_strategy("public_notebook")(p), without_small(closed, 100))
    voted = without_small(p > 0.5, 3000)
    for _ in range(8):
        voted = ndimage.median_filter(voted, 3)
    assert voted.any() and same(sheetlab.load_strategy("median_vote")(p), voted)


@pytest.mark.parametrize("name", OURS)
def test_a_named_strategy_keeps_a_clean_sheet(name):
    clean = np.tile(sheet(), (3, 2, 1))
    assert same(sheetlab.load_strategy(name)(clean), clean)
    assert betti(sheetlab.load_strategy(name)(np.zeros(SHAPE))) == (0, 0, 0)


@pytest.mark.parametrize(
    ("command", "listing", "expected"),
    [
        ("operations", sheetlab.list_operations, "level = 0.5 (0 to 1; searched 0.2 to 0.8)"),
        ("strategies", sheetlab.list_strategies, "hysteresis(low=0.5, high=0.9)"),
    ],
)
def test_listings(cli, command, listing, expected):
    names = [item.name for item in listing()]
    assert [item["name"] for item in json.loads(cli(command, "--json").stdout)] == names
    text = cli(command).stdout
    assert expected in text and all(f"\n{name}" in text for name in names)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["threshold", "median_vot"], r"line 3 \(steps\[1\]\): unknown operation .*did you mean 'median_vote'"),
        (["threshold: {levl: 0.5}"], r"line 2 \(steps\[0\].threshold.levl\): .*did you mean 'level'"),
        (["threshold", "median_vote: {rounds: 99}"], r"line 3 \(steps\[1\].median_vote.rounds\): .*from 0 to 64"),
        (["threshold", "fill_cavities: {connectivity: 8}"], r"line 3 .*connectivity must be one of 6, 26"),
        (["hysteresis: {low: 0.9, high: 0.6}"], r"line 2 .*low \(0.9\) must not be above high"),
        (["gaussian_smoothing"], r"line 1 \(steps\): the chain must end in a mask; add a step such as threshold"),
        (["median_vote"], r"line 2 \(steps\[0\]\): median_vote works on a mask"),
        (["threshold", "sheetness"], r"line 3 \(steps\[1\]\): sheetness works on probabilities"),
    ],
)
@pytest.mark.parametrize("command", ["score", "apply"])
def test_a_bad_chain_is_refused_before_any_volume_is_read(cli, tmp_path, command, steps, message):
    unreadable, strategy = tmp_path / "case.tif", tmp_path / "bad.yaml"
    unreadable.write_text("not a volume")
    strategy.write_text("steps:\n" + "".join(f"  - {step}\n" for step in steps))
    rest = [unreadable] if command == "score" else ["--out", tmp_path / "masks"]
    result = cli(command, unreadable, *rest, "--strategy", strategy)
    assert result.returncode == 1 and re.search(rf"bad\.yaml, {message}", result.stderr), result.stderr


def test_the_docs_example_of_a_users_operation_runs_in_workers(tmp_path):
    page = (ROOT / "docs/strategies.md").read_text(encoding="utf-8")
    for name, text in re.findall(r'^```\w+ title="(.+?)"\n(.*?)^```', page, re.MULTILINE | re.DOTALL):
        (tmp_path / name).write_text(text, encoding="utf-8")
    write_cases(tmp_path, count=2, size=32, seed=0)
    program = """
import sheetlab
sheetlab.apply("predictions", "confident.yaml", "masks", workers=2)
scores = [sheetlab.score_cases("predictions", "labels", "confident.yaml", workers=n) for n in (0, 2)]
assert scores[0].to_data() == scores[1].to_data()
assert sheetlab.list_operations()[-1].name == "near_confident"
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert [tifffile.imread(path).any() for path in (tmp_path / "masks").glob("*.tif")] == [True, True]


def test_the_docs_tables_are_current():
    check = subprocess.run([sys.executable, ROOT / "docs/regenerate.py", "check"], capture_output=True, text=True)
    assert check.returncode == 0, check.stderr


def test_a_strategy_that_fuses_takes_an_array_for_each_source():
    a, b = np.random.default_rng(0).random((2, 6, 6, 6), np.float32)
    fusing = sheetlab.Strategy("fusing", (sheetlab.Step.of("threshold"),), Fusion.of("max", {"a": 1, "b": 1}))
    assert same(fusing({"a": a, "b": b}), np.maximum(a, b) > 0.5)
    for wrong, message in (a, "a dict of their arrays"), ({"a": a}, "a dict of"), ({"a": a, "b": b[1:]}, "in shape"):
        with pytest.raises(sheetlab.InputError, match=message):
            fusing(wrong)
    with pytest.raises(sheetlab.InputError, match="fuses no sources"):
        sheetlab.load_strategy("raw")({"a": a, "b": b})

"""Files that a release wrote must open, whole, in every later one. Never regenerate those under data/format-1."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import sheetlab
from sheetlab.volumes.cases import find_cases

WINNER = "threshold(level=0.55) > anisotropic_closing(z_radius=1, plane_radius=1)"
WINNERS_SCORE = 0.744951161007853


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parent / "data" / "format-1", tmp_path / "stored")


def test_a_run_opens_and_is_reported(stored):
    run = sheetlab.Run.open(stored / "run")
    assert (len(run.trials), run.search_ids, run.held_out_ids) == (4, ("case02",), ("case01",))
    assert (str(run.strategy(run.winner)), run.winner.search.score) == (WINNER, WINNERS_SCORE)
    assert "trial 3" in sheetlab.build_report(stored / "run", workers=0).path.read_text(encoding="utf-8")


def test_a_run_is_ranked_again_and_learned_from_but_not_extended(stored):
    assert sheetlab.rerank(stored / "run", combine_weights=(0.3, 0.35, 0.35)).ranking[0].text == WINNER
    assert (
        sheetlab.recommend(stored / "cache", stored / "run", out=stored / "plan.yaml", workers=0).single_best
        == "trial 3"
    )
    before = {path: path.read_bytes() for path in (stored / "run").iterdir()}
    with pytest.raises(sheetlab.InputError, match="another version of sheetlab began it"):
        sheetlab.sweep({"steps": ["threshold"]}, stored / "run", predictions=stored / "cache", labels=stored / "labels")
    assert {path: path.read_bytes() for path in (stored / "run").iterdir()} == before


@pytest.mark.parametrize("name", ["run/best.yaml", "plan.yaml"])
def test_a_strategy_and_a_plan_give_their_score_on_a_cache(stored, name):
    result = sheetlab.score_cases(stored / "cache", stored / "labels", stored / name, workers=0)
    assert result[result.best].cases["case02"].score == pytest.approx(WINNERS_SCORE, abs=1e-12)


def test_a_plans_chooser_still_chooses(stored):
    probabilities = find_cases(stored / "cache")[0].load_probabilities()
    mask = sheetlab.load_strategy(stored / "plan-with-chooser.yaml")(probabilities)
    assert any(np.array_equal(mask, sheetlab.load_strategy(name)(probabilities)) for name in ("raw", "default"))

import math
from itertools import groupby, product

import pytest

from sheetlab import InputError, Strategy
from sheetlab.registry.operation import all_operations
from sheetlab.search.config import load_config, set_up
from sheetlab.search.samplers import GridSampler, Study
from sheetlab.search.winner import _omissions
from sheetlab.strategy.catalogue import family_members, named_strategy


@pytest.fixture
def read(base, tmp_path):
    def from_text(text, **options):
        (tmp_path / "sweep.yaml").write_text(text)
        paths = {key: base[key] for key in ("predictions", "labels")}
        return set_up(load_config(tmp_path / "sweep.yaml", paths | options))

    return from_text


def draw(setup, count):
    return Study(setup.chains, "tpe", 0).ask(count)


def test_a_grid_holds_every_valid_combination_of_every_branch_once(read):
    setup = read("""
sampler: grid
steps:
  - one_of:
      - threshold: {level: {min: 0.3, max: 0.55, step: 0.1}}
      - hysteresis: {low: [0.4, 0.8], high: 0.7}
  - optional: [{median_vote: {rounds: [1, 2]}}, {keep_top_k: {k: 3}}]
""")
    cuts = ["threshold(level=0.3)", "threshold(level=0.4)", "threshold(level=0.5)", "hysteresis(low=0.4, high=0.7)"]
    tails = ["", *(f" > median_vote(rounds={rounds}) > keep_top_k(k=3)" for rounds in (1, 2))]
    drawn = [str(point.strategy) for point in GridSampler(setup.chains, 5).ask(99)]
    assert sorted(drawn) == sorted(map("".join, product(cuts, tails)))
    grid = GridSampler(setup.chains, 5)
    assert [str(point.strategy) for point in grid.ask(7) + grid.ask(99)] == drawn


def test_ranges_default_to_the_operations_own(read):
    (variable,) = read("steps: [threshold]").chains[0].variables
    declared = all_operations()["threshold"].parameters["level"].range
    assert (variable.name, variable.distribution.low, variable.distribution.high) == (
        "threshold.level",
        *declared.search,
    )


def test_named_strategies_are_first_tried_as_they_are(read):
    setup = read("strategies: [first_place]\nfamilies: [threshold]")
    expected = [named_strategy("first_place"), *family_members("threshold")]
    assert [point.strategy for point in draw(setup, len(expected))] == expected


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_trials_in_a_row_share_a_tracing_and_all_that_comes_before_it(read, sampler):
    setup = read("steps: [{optional: gaussian_smoothing}, refit_sheets, repair_tunnels]")
    study = Study(setup.chains, sampler, 0)
    strategies = [point.strategy for point in study.ask(8) + study.ask(8)]
    tracings = [(*strategy.steps[:-2], strategy.steps[-2].first_stage) for strategy in strategies]
    assert len(set(strategies)) == 16 and [len(list(run)) for _, run in groupby(tracings)] == [4] * 4


def test_a_plain_cut_stands_in_unmended_only_for_a_step_that_separates_sheets():
    (cut, how), (unmended, _) = _omissions(named_strategy("default"))
    assert cut == named_strategy("raw") and how == "threshold(level=0.5) and no repair_tunnels"
    assert unmended == Strategy.of(["refit_sheets"])
    assert _omissions(Strategy.of(["hysteresis", "repair_tunnels"]))[0][0] == Strategy.of(
        ["threshold", "repair_tunnels"]
    )


def test_a_tracing_with_little_left_to_vary_is_not_repeated(read):
    setup = read("steps: [{refit_sheets: {thickness: [3, 4], clearance: 5}}]")
    assert len({point.strategy for point in draw(setup, 8)}) == 8


def test_every_chain_starts_from_its_defaults_and_keeps_its_safeguards(base):
    setup = set_up(load_config("repair", {key: base[key] for key in ("predictions", "labels")}))
    assert draw(setup, 1)[0].strategy == named_strategy("default")
    for name in ("repair", "everything"):
        setup = set_up(load_config(name, {key: base[key] for key in ("predictions", "labels")}))
        assert not [v.name for v in setup.variables if ("tiles" in v.name or "use_repair" in v.name) and not v.is_fixed]


def test_a_strategy_is_located_in_a_chain_that_can_give_it(read):
    setup = read("steps: [{one_of: [hysteresis, threshold]}, {optional: median_vote}, {optional: median_vote}]")
    assert all(setup.locate(point.strategy).strategy == point.strategy for point in draw(setup, 16))
    assert setup.locate(named_strategy("raw")).parameters["threshold.level"] == 0.5
    assert setup.locate(named_strategy("default")) is None
    assert read("steps: [{threshold: {level: [0.3, 0.7]}}]").locate(named_strategy("raw")) is None


def test_a_time_budget_that_is_asked_for_lifts_the_configs_count(read):
    assert read("trials: 5\nsteps: [threshold]", time_budget=60).trials > 10_000
    assert read("trials: 5\nsteps: [threshold]", time_budget=60, trials=7).trials == 7
    assert read("trials: 5\ntime_budget: 60\nsteps: [threshold]").trials == 5


def test_the_split_has_its_own_seed(read):
    first, *others = (read("steps: [threshold]", **seed).search_ids for seed in ({}, {"seed": 1}, {"split_seed": 1}))
    assert [ids == first for ids in others] == [True, False]


def test_points_are_valid_new_and_the_same_however_many_are_drawn(read):
    setup = read("steps: [{hysteresis: {low: {min: 0.3, max: 0.9}, high: {min: 0.3, max: 0.9}}}]")
    points = draw(setup, 16)
    assert len({point.strategy for point in points}) == 16
    assert all(point.parameters["hysteresis.low"] <= point.parameters["hysteresis.high"] for point in points)
    assert draw(setup, 5) == points[:5]


def test_ranges_without_a_valid_point_are_refused(read):
    with pytest.raises(InputError, match=r"no valid strategy: low .* must not be above high"):
        draw(read("steps: [{hysteresis: {low: [0.8, 0.9], high: 0.5}}]"), 1)


@pytest.mark.parametrize("name", ["public-notebook", "families", "everything"])
def test_the_ready_configs_give_strategies(base, name):
    setup = set_up(load_config(name, {key: base[key] for key in ("predictions", "labels")}))
    assert len({point.strategy for point in draw(setup, 16)}) > 12
    assert [b.name for b in setup.baselines] == [*(s.name for s in family_members("published")), "default"]
    if name == "everything":
        left_out = {n for n, o in all_operations().items() if o.family != "user"} - {o.name for o in setup.operations}
        assert left_out == {"mark_faults"}  # its mask is for looking at
    if name == "public-notebook":
        assert math.isfinite(setup.chains[0].size)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "trails: 5\nsteps: [threshold]",
            r"sweep.yaml, line 1 \(trails\): unknown key 'trails'; did you mean 'trials'",
        ),
        ("steps:\n- threshold:\n    levl: 1", r"line 3 .*did you mean 'level'"),
        ("steps:\n- threshold: {level: [0.5, 2]}", r"line 2 .*level must be a number from 0 to 1, not 2"),
        ("steps:\n- threshold: {level: {min: 0.6, max: 0.4}}", r"min \(0.6\) is above max"),
        ("steps:\n- threshold: {level: {low: 0.1, high: 0.4}}", r"line 2 .*min.*max"),
        ("steps:\n- optional: threshold\n- median_vote", r"line 3 .*median_vote works on a mask"),
        ("steps:\n- one_of: [threshold, gaussian_smoothing]", r"must end in a mask"),
        ("steps:\n- one_of: threshold", r"list the steps"),
        ("families: [ribon]", r"did you mean 'ribbon'"),
        ("baselines: [rwa]\nsteps: [threshold]", r"line 1 .*unknown strategy 'rwa'"),
        ("trials: 5", r"nothing to search"),
        ("holdout: 25\nsteps: [threshold]", r"holdout.*less than 1"),
        ("cases: [00123]\nsteps: [threshold]", r"ids in quotes"),
        ("fusion: {how: max}\nsteps: [threshold]", r"only one source"),
        (
            "sampler: grid\nsteps: [{threshold: {level: {min: 0.1234, max: 0.5}}}]",
            r"needs a step or a list for threshold.level",
        ),
        ("sampler: grid\nstrategies: [public_notebook]", r"the grid has [\d,]+ points"),
        ("metric: {dims: []}\nsteps: [threshold]", r"line 1 \(metric.dims\): list at least one"),
        ("steps:\n- threshold: {level: {min: 0.3, max: 0.6, step: 1e-9}}", r"line 2 .*a step of 1e-09 gives over"),
        ("sampler: tep\nsteps: [threshold]", r"line 1 .*did you mean 'tpe'"),
        ("format: 2\nnovelty: 1", r"later sheetlab"),
    ],
)
def test_a_bad_config_is_refused_with_its_line_and_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_paths_are_relative_to_the_config_and_options_win(data, tmp_path, monkeypatch):
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/a.yaml").write_text("Predictions: p\nlabels: l\ntrials: 5\nSampler: TPE")
    monkeypatch.chdir(tmp_path)
    config = load_config("configs/a.yaml", {"labels": "mine", "trials": 0, "seed": None}).config
    assert (config.predictions, config.labels) == (tmp_path / "configs/p", tmp_path / "mine")
    assert (config.trials, config.seed, config.sampler) == (0, 0, "tpe")

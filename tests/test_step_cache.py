import time
from itertools import product

import numpy as np
import pytest

import sheetlab
from sheetlab import Step, Strategy
from sheetlab.operations import repair
from sheetlab.registry import operation as registry
from sheetlab.simulate import simulate_case
from sheetlab.strategy.cache import StepCache

RAMP = np.linspace(0, 1, 512, dtype=np.float32).reshape(8, 8, 8)
MODULE = """
import sheetlab

@sheetlab.operation
def edited_cut(probabilities: sheetlab.Probabilities) -> sheetlab.Mask:
    return probabilities > {}
"""


def test_chains_share_their_common_start():
    loads = []
    cache = StepCache(lambda fusion: loads.append(fusion) or RAMP)
    cut = Step.of("threshold", level=0.4)
    first = cache.run(Strategy("first", (cut, Step.of("fill_cavities"))))
    second = cache.run(Strategy("second", (cut, Step.of("median_vote"))))
    assert len(loads) == 1
    assert first.step_seconds[0] == second.step_seconds[0]


def test_what_is_kept_stays_within_a_few_volumes():
    cache = StepCache(lambda _: RAMP)
    for sigma in np.linspace(0.5, 2, 20):
        strategy = Strategy("blur", (Step.of("probability_diffusion", sigma=sigma), Step.of("threshold")))
        assert np.array_equal(cache.run(strategy).mask.unpack(), strategy(RAMP))
        assert cache._bytes_kept() <= 4 * RAMP.nbytes


def test_strategies_that_only_draw_or_mend_differently_share_a_tracing(monkeypatch):
    probabilities, _ = simulate_case(3, 48)
    strategies = [
        Strategy.of([{"refit_sheets": refit}, {"repair_tunnels": {"plug_radius": radius}}])
        for refit, radius in [({}, 6), ({"level": 0.4}, 6), ({"thickness": 5}, 6), ({"clearance": 2}, 2), ({}, 0)]
    ]
    alone = [strategy(probabilities) for strategy in strategies]
    tracings, trace = [], repair.trace
    monkeypatch.setattr(repair, "trace", lambda *a, **k: tracings.append(trace(*a, **k)) or tracings[-1])
    cache = StepCache(lambda _: probabilities)
    for strategy, expected in zip(strategies, alone, strict=True):
        outcome = cache.run(strategy)
        assert np.array_equal(outcome.mask.unpack(), expected) and len(outcome.step_seconds) == 2
    assert len(tracings) == 2 and not np.array_equal(alone[0], alone[2])
    assert cache._bytes_kept() > probabilities.nbytes + sum(tracing.neighbours.nbytes for tracing in tracings)


def test_a_first_stage_counts_towards_the_budget_and_towards_each_steps_time(own_registry):
    def raised(probabilities, power):
        time.sleep(0.005)
        return {"raised": probabilities**power}

    def cut(begun, level):
        return begun["raised"] > level

    @sheetlab.operation(stages=(raised, cut))
    def raised_cut(probabilities: sheetlab.Probabilities, power: int = 1, level: float = 0.5) -> sheetlab.Mask:
        return cut(raised(probabilities, power), level)

    cache = StepCache(lambda _: RAMP)
    for power, level in product(range(1, 8), (0.2, 0.6)):
        outcome = cache.run(Strategy.of([{"raised_cut": {"power": power, "level": level}}]))
        assert np.array_equal(outcome.mask.unpack(), RAMP**power > level) and outcome.seconds >= 0.005
    assert sum(outcome.state.begun is not None for outcome in cache._kept.values()) <= 3
    with pytest.raises(sheetlab.InputError, match="must name each of its parameters"):
        sheetlab.operation(stages=(raised, raised))(raised_cut)


@pytest.fixture
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_operations", registry.all_operations())


def test_an_edited_module_is_loaded_again_and_shares_nothing_with_its_old_self(tmp_path, own_registry):
    (tmp_path / "mine.yaml").write_text("modules: [edited.py]\nsteps: [edited_cut]")
    cache = StepCache(lambda _: RAMP)
    for level in (0.25, 0.75, 0.25):
        (tmp_path / "edited.py").write_text(MODULE.format(level))
        mask = cache.run(sheetlab.load_strategy(tmp_path / "mine.yaml")).mask
        assert np.array_equal(mask.unpack(), level < RAMP)


def test_nan_from_a_users_operation_is_not_taken_for_background(own_registry):
    @sheetlab.operation
    def stretched(probabilities: sheetlab.Probabilities) -> sheetlab.Probabilities:
        with np.errstate(invalid="ignore"):
            return probabilities / probabilities.max(axis=0)

    strategy = Strategy("stretched", (Step.of("stretched"), Step.of("threshold")))
    assert strategy(RAMP).any() and not strategy(0 * RAMP).any()
    with pytest.raises(sheetlab.InputError, match="'stretched' returned NaN"):
        strategy(RAMP * (np.arange(8) > 0).astype(np.float32))

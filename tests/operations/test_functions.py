"""Operations and strategies as Python calls on arrays."""

import inspect
import json
import pickle

import numpy as np
import pytest
from operations.scenes import hole, same, sheet

import sheetlab
from sheetlab import InputError, Mask, Step, Strategy, ops
from sheetlab.registry.operation import FAMILIES, _operations
from sheetlab.simulate import simulate_case

PROBABILITIES = simulate_case(3, 40)[0]
BUILT_IN = [operation for operation in sheetlab.list_operations() if operation.family in FAMILIES]


@pytest.mark.parametrize("operation", BUILT_IN, ids=lambda operation: operation.name)
def test_a_function_equals_its_step(operation):
    volumes = {"probabilities": PROBABILITIES.copy(), "mask": PROBABILITIES > 0.5}
    result = getattr(ops, operation.name)(*(volumes[kind] for kind in operation.input_kinds))
    assert result.flags.writeable and not any(np.shares_memory(result, volume) for volume in volumes.values())
    assert same(volumes["probabilities"], PROBABILITIES) and same(volumes["mask"], PROBABILITIES > 0.5)
    if operation.gives == "probabilities":
        assert result.dtype == np.float32
        for level in (0.2, 0.5, 0.8):
            assert same(result > level, Strategy.of([operation.name, {"threshold": {"level": level}}])(PROBABILITIES))
    else:
        cut = ["threshold"] if operation.takes == "mask" else []
        assert result.dtype == bool and same(result, Strategy.of([*cut, operation.name])(PROBABILITIES))


def test_arguments_go_by_position_or_name_and_are_checked():
    assert same(ops.threshold(PROBABILITIES, 0.25), PROBABILITIES > 0.25)
    assert same(ops.threshold(level=np.float32(0.25), probabilities=PROBABILITIES), PROBABILITIES > 0.25)
    with pytest.raises(InputError, match="median_vote: rounds must be a whole number from 0 to 64, not -1"):
        ops.median_vote(sheet(), rounds=-1)
    with pytest.raises(TypeError, match=r"median_vote\(mask, rounds\).*'round'"):
        ops.median_vote(sheet(), round=1)
    with pytest.raises(InputError, match="the mask has shape"):
        ops.repair_tunnels(sheet(), PROBABILITIES)
    with pytest.raises(AttributeError, match="did you mean 'median_vote'"):
        ops.median_vot  # noqa: B018


def test_a_step_that_changes_nothing_still_gives_a_copy():
    assert not np.shares_memory(ops.probability_diffusion(PROBABILITIES, rounds=0), PROBABILITIES)


def test_a_mask_may_have_any_type_and_order_but_only_two_values():
    mask = sheet() & ~hole(1)
    for given in (mask.astype(np.uint8) * 255, mask.astype(np.int64), mask.astype(float), np.asfortranarray(mask)):
        assert same(ops.median_vote(given, 1), sheet())
    for wrong in (PROBABILITIES, mask + 2 * sheet(40), mask * 0.4, np.where(mask, 1, np.nan)):
        with pytest.raises(InputError, match="takes a mask"):
            ops.median_vote(wrong)


def test_functions_describe_themselves_and_pickle():
    assert {operation.name for operation in BUILT_IN} <= set(dir(ops))
    assert inspect.signature(ops.median_vote).parameters["rounds"].default == 8
    assert "rounds : 0 to 64" in ops.median_vote.__doc__
    assert pickle.loads(pickle.dumps(ops.median_vote)) is ops.median_vote


def test_a_strategy_from_a_list(tmp_path):
    strategy = Strategy.of([Step.of("threshold", level=0.4), {"median_vote": {"rounds": 3}}, "fill_cavities"])
    strategy.save(tmp_path / "mine.yaml")
    assert sheetlab.load_strategy(tmp_path / "mine.yaml") == strategy
    assert sheetlab.load_strategy(strategy.to_data()["steps"]) == strategy
    assert {Strategy("listed", list(strategy.steps))} == {strategy}
    for wrong, cause in [("threshold", "as a list"), ([ops.threshold], "write a step as"), (["median_vote"], "before")]:
        with pytest.raises(InputError, match=cause):
            Strategy.of(wrong)


def test_a_strategy_from_a_list_can_fuse():
    other = PROBABILITIES[::-1]
    fusing = Strategy.of(["threshold"], weights={"a": 1, "b": 1}, fuse="max")
    assert same(fusing({"a": PROBABILITIES, "b": other}), np.maximum(PROBABILITIES, other) > 0.5)


def test_a_users_numbers_need_no_range_until_they_are_swept(tmp_path, cli, caplog, request):
    request.addfinalizer(lambda: _operations.pop("slid"))

    @sheetlab.operation
    def slid(mask: Mask, by: int = 1, axis=2) -> Mask:
        return np.roll(mask, by, axis)

    assert same(ops.slid(sheet(20), by=-3), sheet(17))
    for wrong in (0.5, np.inf, np.nan, "1"):
        with pytest.raises(InputError, match="by must be a whole number, not"):
            ops.slid(sheet(), by=wrong)
    assert json.loads(cli("operations", "--json").stdout)[-1]["parameters"][0]["high"] is None

    np.save(tmp_path / "case.npy", sheet(16))
    (tmp_path / "labels").mkdir()
    np.save(tmp_path / "labels/case.npy", sheet(20).astype(np.uint8))
    (tmp_path / "slide.yaml").write_text("sampler: grid\nsteps: [{threshold: {level: 0.5}}, {slid: {by: [0, 4]}}]")
    run = sheetlab.sweep(
        tmp_path / "slide.yaml",
        predictions=tmp_path / "case.npy",
        labels=tmp_path / "labels",
        out=tmp_path / "run",
        workers=0,
    )
    assert max(run.scores(trial)["case"].score for trial in run.trials) == 1
    assert "slid.axis is not searched" in caplog.text and "slid.by" not in caplog.text

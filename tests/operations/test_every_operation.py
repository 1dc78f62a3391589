"""What holds for the whole catalogue."""

from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from operations.scenes import X, Y, Z, betti, hole, run, same, sheet, within
from scipy import ndimage

from shapes import seeds
from sheetlab.kernels.bits import BitMask
from sheetlab.registry.operation import FAMILIES, Selection, all_operations

BUILT_IN = {name: op for name, op in all_operations().items() if op.family in FAMILIES}
CATALOGUE = [name for name, op in BUILT_IN.items() if op.family != "repair"]
LOCAL = [name for name, op in BUILT_IN.items() if op.reach != "window"]
DROP_THE_SMALL = {"remove_small_objects", "size_and_extent_filter", "sheetness"}
CLEAN = {
    "across x": sheet(),
    "across y": abs(Y - 20) <= 1,
    "across z": abs(Z - 9) <= 1,
    "beside a face": sheet(x=2),
    "slanting": sheet(slope=0.5),
    "diagonal": sheet(slope=1),
    "curved": abs(X - 30 - 5 * np.sin(Y / 9) - 0.3 * Z) < 1.8,
}


def as_mask(result):
    return result if result.dtype == bool else result > 0.5


def field(seed, shape):
    """Probabilities with noise, blobs or both, that saturate in places."""
    rng = np.random.default_rng(seed)
    smooth = ndimage.gaussian_filter(rng.normal(size=shape), rng.choice([0, 1, 2, 4]), mode="wrap")
    values = smooth / smooth.std() + rng.choice([0, 0.4]) * rng.normal(size=shape) + rng.uniform(-1.3, 1)
    return np.clip(0.5 + 0.4 * values, 0, 1).astype(np.float32)


def searched(parameter):
    """The values that a sweep may try."""
    if parameter.range is None:
        return list(parameter.choices)
    if parameter.range.search is None:
        return [parameter.default]
    low, high = parameter.range.search
    step = parameter.range.step or 1
    assert (high - low) / step == pytest.approx(round((high - low) / step))
    return [parameter.type(round(value, 6)) for value in np.linspace(low, high, round((high - low) / step) + 1)]


@pytest.mark.parametrize("name", CATALOGUE)
def test_a_clean_sheet_stays_whole_up_to_the_faces(name):
    for pose, clean in CLEAN.items():
        if (name, pose) == ("size_and_extent_filter", "across z"):  # what it is there to drop
            continue
        result = as_mask(run(name, clean))
        assert betti(result) == (1, 0, 0), pose
        normal = {"across z": 0, "across y": 1}.get(pose, 2)
        assert (result & clean).any(axis=normal).all(), pose
        if pose.startswith(("across", "beside")):
            assert same(result, ndimage.binary_dilation(clean) if name == "aggressive_connection" else clean), pose


@pytest.mark.parametrize("name", CATALOGUE)
def test_empty_full_and_thin_volumes(name):
    for shape in [(1, 1, 1), (1, 24, 64), (24, 1, 65), (24, 24, 1), (9, 9, 9)]:
        assert not run(name, np.zeros(shape)).any()
        assert as_mask(run(name, np.ones(shape))).all() or name in DROP_THE_SMALL
        result = run(name, np.random.default_rng(0).random(shape))
        assert result.shape == shape and 0 <= result.min() <= result.max() <= 1


@pytest.mark.parametrize("name", CATALOGUE)
def test_a_sweep_may_combine_any_default_ranges(name):
    operation = BUILT_IN[name]
    grids = {key: searched(parameter) for key, parameter in operation.parameters.items()}
    for corner in product(*({grid[0], grid[-1]} for grid in grids.values())):
        values = dict(zip(grids, corner, strict=True))
        assert operation.fill(values) == values
    assert all(operation.parameters[key].default in grid for key, grid in grids.items())


def test_no_two_operations_are_twins_and_none_is_idle():
    tangle = np.concatenate([field(seed, (40, 40, 40)) for seed in range(8)], axis=2)
    tangle[:, :, ::20] = tangle[:, :, 1::20] = 0
    slit, holed, hollow = sheet() & (abs(Y - 20) > 1), sheet() & ~hole(9), sheet() & ~within((2, 30), (2, 30), (21, 22))
    scraps = [sheet(40) & within((1, 31), (1, 9)), sheet(50) & within((1, 12), (1, 39)), sheet(60) & within(y=(0, 3))]
    scene = np.concatenate([tangle[:32], slit, holed, hollow, sum(scraps)], axis=2)
    results = {name: run(name, scene) for name in CATALOGUE}
    assert [pair for pair in combinations(results, 2) if same(*map(results.get, pair))] == []
    assert [name for name, result in results.items() if same(result, scene)] == []


def outputs(operation, probabilities, values):
    probabilities = np.ascontiguousarray(probabilities)
    result = operation.call(probabilities, BitMask.above(probabilities, 0.5), values)
    if isinstance(result, Selection):
        return [mask.unpack() for mask in (result.among, result.seeds, result.onto) if mask is not None]
    return [result.unpack() if isinstance(result, BitMask) else result]


@pytest.mark.parametrize("name", LOCAL)
@settings(max_examples=15)
@given(seed=seeds, axis=st.integers(0, 2), data=st.data())
def test_a_block_with_a_halo_of_the_declared_reach_is_exact(name, seed, axis, data):
    operation = BUILT_IN[name]
    values = {key: data.draw(st.sampled_from(searched(parameter))) for key, parameter in operation.parameters.items()}
    reach = operation.reach_for(values)
    shape = [22, 22, 22]
    shape[axis] = 2 * reach + 21
    volume = field(seed, shape)

    def part(array, start, stop):
        return array.take(range(start, stop), axis)

    block = part(volume, 7, 2 * reach + 12)
    for whole, alone in zip(outputs(operation, volume, values), outputs(operation, block, values), strict=True):
        assert same(part(whole, reach + 7, reach + 12), part(alone, reach, reach + 5))

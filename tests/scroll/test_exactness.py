"""Block by block, a strategy gives its in-memory result."""

from pathlib import Path

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scrolls import chain, field, in_blocks, read, store

import sheetlab
from shapes import random_mask, seeds
from sheetlab import Mask, Probabilities, Strategy
from sheetlab.kernels.bits import BitMask
from sheetlab.kernels.topology import Topology
from sheetlab.registry import operation as registry
from sheetlab.registry.operation import all_operations
from sheetlab.scroll import grid
from sheetlab.scroll.passes import Work
from sheetlab.simulate import simulate_case
from sheetlab.volumes import pyramid
from sheetlab.volumes.fusion import Fusion

EXACT = [name for name, op in all_operations().items() if op.family != "user" and op.reach != "window"]
SMALL = {"min_size": 40, "min_z_span": 6, "max_elongation": 1.5, "rounds": 2}

selections = st.one_of(
    st.tuples(
        st.just("remove_small_objects"),
        st.fixed_dictionaries(
            {
                "min_size": st.sampled_from([2, 9, 100, 700, 10**6]),
                "connectivity": st.sampled_from([6, 18, 26]),
                "spare_corners": st.booleans(),
            }
        ),
    ),
    st.tuples(st.just("fill_cavities"), st.fixed_dictionaries({"connectivity": st.sampled_from([6, 26])})),
    st.tuples(st.just("fill_small_holes"), st.fixed_dictionaries({"max_size": st.sampled_from([3, 70, 300])})),
    st.just(("size_and_extent_filter", {"min_size": 3, "min_z_span": 5, "max_elongation": 1.5})),
)


@pytest.fixture
def own_operations(monkeypatch):
    all_operations()
    monkeypatch.setattr(registry, "_operations", dict(registry._operations))


@pytest.fixture
def visits(monkeypatch):
    seen, run = [], Work.run
    monkeypatch.setattr(Work, "run", lambda work, index, *rest: seen.append(index) or run(work, index, *rest))
    return seen


@pytest.mark.parametrize("name", ["public_notebook", "median_vote"])
@pytest.mark.parametrize("block", [29, 65])
def test_published_strategies(name, block):
    values = np.rint(255 * simulate_case(3, 70)[0]).astype(np.uint8)
    expected = sheetlab.load_strategy(name)(values)
    assert expected.any()
    assert np.array_equal(in_blocks(store("p.zarr", values, 35), name, block), expected)


@pytest.mark.parametrize("name", EXACT)
def test_every_operation_that_is_not_windowed(name):
    operation = all_operations()[name]
    step = name, {key: value for key, value in SMALL.items() if key in operation.parameters}
    steps = [step, "threshold"] if operation.gives == "probabilities" else [step]
    strategy = chain(*(["threshold"] if operation.takes == "mask" else []), *steps)
    values = field(1, (30, 33, 70))
    assert np.array_equal(in_blocks(store("p.zarr", values, 70), strategy, 24), strategy(values))


@settings(max_examples=40)
@given(seeds, st.tuples(*[st.integers(1, 3)] * 3), st.integers(1, 6), st.lists(selections, min_size=1, max_size=2))
def test_components_join_across_faces_edges_corners_and_uniform_blocks(seed, counts, block, steps):
    rng = np.random.default_rng(seed)
    kinds = np.kron(rng.integers(4, size=counts), np.ones((block,) * 3, int))
    kinds = kinds[tuple(slice(n - rng.integers(block)) for n in kinds.shape)]
    values = np.where(kinds > 1, random_mask(seed, kinds.shape), kinds).astype(np.uint8)
    strategy = chain("threshold", *steps)
    assert np.array_equal(in_blocks(store("p.zarr", values, block + 2), strategy, block), strategy(values))


@pytest.mark.parametrize("connectivity", [6, 18, 26])
def test_sparse_voxels_that_meet_only_diagonally(connectivity):
    values = (np.random.default_rng(0).random((8, 8, 8)) < {6: 0.3, 18: 0.13, 26: 0.1}[connectivity]).astype(np.uint8)
    strategy = chain("threshold", ("remove_small_objects", {"min_size": 4, "connectivity": connectivity}))
    assert np.array_equal(in_blocks(store("p.zarr", values), strategy, 2), strategy(values))


def test_a_seed_reaches_round_a_bend_through_earlier_layers():
    values = np.zeros((20, 4, 20), np.uint8)
    values[:, 1, [1, 9, 17]] = values[-1, 1, 1:9] = values[0, 1, 9:17] = values[:, 3, 5] = 150
    values[-1, 1, 17] = 255
    result = in_blocks(store("p.zarr", values), chain("hysteresis"), 4)
    assert result[0, 1, 1]
    assert not result[:, 3].any()


def test_a_cavity_of_absent_chunks_is_filled():
    values = np.zeros((40, 40, 48), np.uint8)
    values[3:37, 3:37, 3:37] = 255
    expected = values > 0
    values[4:36, 4:36, 4:36] = 0
    assert np.array_equal(in_blocks(store("p.zarr", values), chain("threshold", "fill_cavities"), 8), expected)


@pytest.mark.parametrize("fill", [100, 200, 255])
def test_absent_chunks_hold_the_fill_value(fill):
    values = np.full((40, 24, 24), fill, np.uint8)
    values[:8, :8, :8] = field(2, (8, 8, 8))
    strategy = chain("hysteresis", ("median_vote", {"rounds": 1}), ("remove_small_objects", {"min_size": 20_000}))
    assert np.array_equal(in_blocks(store("p.zarr", values, fill_value=fill), strategy, 12), strategy(values))


def test_chains_that_make_something_of_nothing(own_operations):
    @sheetlab.operation(reach=0)
    def invert(probabilities: Probabilities) -> Probabilities:
        return 1 - probabilities

    @sheetlab.operation(reach=1)
    def outline(mask: Mask) -> Mask:
        return mask & ~np.pad(mask, 1)[:-2, 1:-1, 1:-1]

    values = np.zeros((32, 24, 16), np.uint8)
    values[9:14, 9:14, 1:6] = 255
    for strategy in chain("invert", "threshold"), chain("invert", "threshold", "fill_cavities", "outline"):
        assert np.array_equal(in_blocks(store("p.zarr", values), strategy, 8), strategy(values))


def test_a_late_step_sees_the_filtered_probabilities(own_operations):
    @sheetlab.operation(reach=1)
    def rising(mask: Mask, probabilities: Probabilities) -> Mask:
        return mask & (np.diff(probabilities, axis=1, prepend=0) > 0)

    values, strategy = field(4, (20, 30, 20)), chain("gaussian_smoothing", "hysteresis", "rising")
    assert np.array_equal(in_blocks(store("p.zarr", values, 30), strategy, 11), strategy(values))


@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 2},
        {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
        {"chunk_key_encoding": {"name": "default", "separator": "."}},
        {"shards": (32, 32, 32)},
        {"shards": {"shape": (16, 32, 48), "index_location": "start"}},
    ],
)
def test_only_blocks_with_chunks_are_visited_or_written(options, visits, monkeypatch):
    monkeypatch.setattr(pyramid, "CHUNK", 8)
    values = np.zeros((40, 44, 48), np.uint8)
    values[9, 41, 20] = values[39, 0, 47] = 255
    assert np.array_equal(in_blocks(store("p.zarr", values, **options), "raw", 8), values > 0)
    assert visits == [(1, 5, 2), (4, 0, 5)]
    assert len(list(Path("out.zarr/0").glob("*/*/*"))) == 2


def test_a_store_of_whole_scroll_shape(visits):
    values = field(5, (48, 48, 48))
    scroll = zarr.create_array("p.zarr", shape=(24_000, 8000, 8000), chunks=(16, 400, 400), dtype="u1", zarr_format=2)
    place = np.s_[12_000:12_048, 4000:4048, 4000:4048]
    scroll[place] = values
    strategy = chain("hysteresis", "fill_cavities")
    sheetlab.apply("p.zarr", strategy, "out.zarr", block=200, workers=0)
    assert np.array_equal(zarr.open_array("out.zarr/0")[place] // 255, strategy(np.pad(values, 1))[1:-1, 1:-1, 1:-1])
    assert len(visits) <= 6


def test_a_class_axis_and_fused_sources():
    first, second = field(6, (20, 20, 20)), field(7, (20, 20, 20))
    first[:10], second[:, :10] = 0, 0
    store("p/a/x.zarr", np.stack([255 - first, first]), (1, 10, 10, 10))
    store("p/b/x.zarr", second, 5)
    strategy = Strategy("fused", chain("hysteresis").steps, Fusion.of("mean", {"a": 1, "b": 6}))
    sheetlab.apply("p", strategy, "whole.zarr", workers=0)
    expected = read("whole.zarr")
    assert expected[:10].any()
    assert np.array_equal(in_blocks("p", strategy, 10), expected)


def test_the_encoding_is_decided_for_the_whole_store():
    values = np.ones((400, 4, 4), np.uint8)
    values[-1] = 255
    path = store("p.zarr", values, 100)
    assert not in_blocks(path, "raw", 50, region=":100,:,:").any()
    values[-1] = 1
    assert in_blocks(store(path, values, 100), "raw", 200).all()
    values[-1] = 2
    with pytest.raises(sheetlab.InputError, match=r"p\.zarr: holds only the values 0, 1 and 2"):
        in_blocks(store(path, values, 100), "raw", 200)
    assert np.array_equal(in_blocks(path, "raw", 200, encoding="class1"), values == 1)


@pytest.mark.parametrize("binary", [False, True])
def test_default_on_one_cube_is_its_in_memory_result(binary):
    values = np.rint(255 * simulate_case(1, 64)[0]).astype(np.uint8)
    values = (values > 127).astype(np.uint8) if binary else values
    expected = sheetlab.load_strategy("default")(values)
    assert expected.any()
    assert np.array_equal(in_blocks(store("p.zarr", values, 32), "default", 40), expected)


def test_windows_judge_each_cube_alone_and_are_announced(monkeypatch, capsys):
    monkeypatch.setattr(grid, "WINDOW", 24)
    monkeypatch.setattr(grid, "MARGIN", 4)
    values = np.zeros((8, 8, 72), np.uint8)
    values[:4, :, 8::16] = 255  # one in each window, with a speck beside it
    expected = values > 0
    values[6, 3, 8::16] = 255
    for block in 7, 50:
        assert np.array_equal(
            in_blocks(store("p.zarr", values), chain("threshold", ("keep_top_k", {"k": 1})), block), expected
        )
        assert "alone: keep_top_k." in capsys.readouterr().err


def test_windows_shrink_to_what_is_present_unless_their_steps_fill_the_void(own_operations, monkeypatch):
    monkeypatch.setattr(grid, "WINDOW", 40)
    monkeypatch.setattr(grid, "MARGIN", 4)
    shapes = []

    @sheetlab.operation(reach="window")
    def swell(mask: Mask, probabilities: Probabilities) -> Mask:
        shapes.append(mask.shape)
        return ndimage.binary_dilation(mask, iterations=2) & (probabilities < 1)

    @sheetlab.operation(reach="window")
    def negate(mask: Mask) -> Mask:
        return ~mask

    values = np.zeros((40, 40, 104), np.uint8)
    values[16:24, 16:24, 32:40] = field(9, (8, 8, 8))
    for strategy in chain("threshold", "swell"), chain("gaussian_smoothing", "threshold", "swell", "negate", "swell"):
        expected = strategy(values)
        shapes.clear()
        assert np.array_equal(in_blocks(store("p.zarr", values), strategy, 40), expected)
        assert min(shapes) < (40, 40, 40)


def test_a_seam_joins_each_sheet_to_itself_alone(own_operations, monkeypatch):
    monkeypatch.setattr(grid, "WINDOW", 40)
    monkeypatch.setattr(grid, "MARGIN", 8)

    @sheetlab.operation(reach="window", separates=True)
    def two_sheets(probabilities: Probabilities) -> Mask:
        """The second window bends the lower sheet up for a stretch, to where the first has the upper one."""
        mask = np.zeros(probabilities.shape, bool)
        mask[:, [4, 8]] = True
        if probabilities[0, 0, 0] > 0.5:
            mask[:6] = False
            mask[:5, 8] = mask[4, 4:9] = mask[5, 4] = True
            mask[:7, 12] = mask[6, 8:13] = True
        else:
            mask[:, 16, 30:] = True  # a sheet in the margin, whose end reaches into the part that is kept
        return mask

    values = np.full((20, 20, 64), 0.1, np.float32)
    values[:, :, 24:] = 0.9
    labels, count = ndimage.label(in_blocks(store("p.zarr", values, 64), chain("two_sheets"), 64), np.ones((3, 3, 3)))
    assert count == 2
    assert labels[15, [4, 8], 0].tolist() == labels[15, [4, 8], -1].tolist() == [1, 2]


@pytest.mark.parametrize("start", [19, 25, 29])
@pytest.mark.parametrize("weakest", [0, -1])
def test_a_loop_across_a_seam_is_cut_once_wherever_it_is_weakest(start, weakest, monkeypatch):
    monkeypatch.setattr(grid, "WINDOW", 40)
    monkeypatch.setattr(grid, "MARGIN", 8)
    # The seam is at 32, and the windows end at 40 and start at 24. So one or both of them see the whole loop.
    values = np.zeros((8, 20, 64), np.uint8)
    loop = values[3:5, 2:18, start : start + 15]
    loop[...] = 255
    loop[:, 8, weakest] = 140
    loop[:, 1:-1, 1:-1] = 0
    strategy = chain("threshold", ("repair_tunnels", {"plug_radius": 0, "tiles": False, "rim": 0}))
    mask = in_blocks(store("p.zarr", values, 64), strategy, 64) > 0
    assert Topology(BitMask.pack(mask)).betti == (1, 0, 0) and not (mask & (values == 0)).any()


def test_a_loop_is_not_cut_at_a_face_that_lies_inside_the_volume(monkeypatch):
    monkeypatch.setattr(grid, "WINDOW", 40)
    monkeypatch.setattr(grid, "MARGIN", 8)
    values = np.zeros((8, 20, 64), np.float32)
    values[3:5, 2:18, 10:] = 0.8
    values[3:5, 3:17, 11:39] = 0  # only the first window sees all round it
    values[3:5, 8, 39] = 0.6
    strategy = chain("threshold", ("repair_tunnels", {"plug_radius": 0, "tiles": False, "rim": 0}))
    assert Topology(BitMask.pack(in_blocks(store("p.zarr", values, 64), strategy, 64) > 0)).betti == (1, 0, 0)


def test_what_reads_windowed_probabilities_joins_their_window(capsys):
    values, strategy = field(8, (20, 20, 20)), chain("adaptive_equalisation", "hysteresis", "fill_cavities")
    assert np.array_equal(in_blocks(store("p.zarr", values, 20), strategy, 12), strategy(values))
    assert "alone: adaptive_equalisation, hysteresis." in capsys.readouterr().err


def test_an_operation_without_a_reach_is_refused(own_operations):
    @sheetlab.operation
    def mystery(mask: Mask) -> Mask:
        return mask

    with pytest.raises(sheetlab.InputError, match="'mystery' does not declare how far it reaches"):
        in_blocks(store("p.zarr", field(0, (8, 8, 8))), chain("threshold", "mystery"), 4)
    assert [path.name for path in Path().iterdir()] == ["p.zarr"]

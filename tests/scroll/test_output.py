"""The one format of a .zarr mask, and what `apply` reads from a scroll's stores."""

import json
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
import yaozarrs
import zarr
from scipy import special
from scrolls import chain, field, in_blocks, read, store
from skimage.measure import block_reduce

import sheetlab
from sheetlab import InputError
from sheetlab.volumes import pyramid
from sheetlab.volumes.read import open_store

VALUES = field(0, (37, 41, 70), 2)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(pyramid, "CHUNK", 6)


def published(path, values, **meta):
    """As predictions are published: OME-Zarr with a scale of 1, and the true voxel size beside the levels."""
    datasets = [{"path": str(n), "coordinateTransformations": [{"type": "scale", "scale": [2**n] * 3}]} for n in (0, 1)]
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    group = zarr.create_group(path, zarr_format=2, attributes={"multiscales": [{"axes": axes, "datasets": datasets}]})
    for level in 0, 1:
        group.create_array(str(level), data=values[:: 2**level, :: 2**level, :: 2**level], chunks=(16, 16, 16))
    Path(path, "meta.json").write_text(json.dumps(meta))
    return path


@pytest.mark.parametrize("options", [{}, {"block": 25}, {"region": "3:36,19:,7:64", "block": 20}])
def test_a_mask_is_what_vc3d_and_ome_zarr_ask_for(small_chunks, options):
    sheetlab.apply(published("p.zarr", VALUES, voxelsize=7.91), "raw", "m.zarr", workers=0, **options)
    expected = VALUES > 127
    if "region" in options:
        expected = np.pad(expected[3:36, 19:, 7:64], [(3, 1), (19, 0), (7, 6)])
    yaozarrs.validate_zarr_store("m.zarr")
    (multiscale,) = json.loads(Path("m.zarr/.zattrs").read_text())["multiscales"]
    for level, dataset in zip(range(6), multiscale["datasets"], strict=True):
        array = zarr.open_array(f"m.zarr/{level}", mode="r", zarr_format=2)
        assert array.dtype == np.uint8
        assert np.array_equal(array[...], 255 * block_reduce(expected, 2**level, np.max))
        assert dataset["coordinateTransformations"] == [{"type": "scale", "scale": [2**level] * 3}]
    meta = {"type": "vol", "format": "zarr", "uuid": "m", "slices": 37, "height": 41, "width": 70, "voxelsize": 7.91}
    assert json.loads(Path("m.zarr/meta.json").read_text()).items() >= meta.items()
    assert open_store("m.zarr", 1).voxel_size == (15.82,) * 3


def test_a_mask_is_the_same_in_memory_and_in_blocks_and_so_is_its_effect(small_chunks):
    values = VALUES.copy()
    values[5:30, 5:30, 10:50] = 255
    strategy = chain("hysteresis", ("median_vote", {"rounds": 1}))
    whole, blocks = (
        sheetlab.apply(store("p.zarr", values), strategy, f"{block}/m.zarr", block=block, workers=0).cases["p"]
        for block in (None, 18)
    )
    assert astuple(whole.effect)[:4] == astuple(blocks.effect)[:4]
    assert min(astuple(blocks.effect)[:4]) > 0
    for path in Path("None/m.zarr").rglob("*"):
        if path.is_file() and path.name != ".zattrs":
            assert path.read_bytes() == Path("18", *path.parts[1:]).read_bytes()


@pytest.mark.parametrize(("options", "size"), [({"level": 1}, 4.0), ({"level": 1, "voxel_size": 3}, 6.0)])
def test_the_voxel_size_is_the_levels(options, size):
    sheetlab.apply(published("p.zarr", VALUES, voxelsize=2), "raw", "m.zarr", workers=0, **options)
    sheetlab.apply("m.zarr", "raw", "again.zarr", workers=0)
    assert [json.loads(Path(name, "meta.json").read_text())["voxelsize"] for name in ("m.zarr", "again.zarr")] == [
        size
    ] * 2
    assert np.array_equal(read("again.zarr"), VALUES[::2, ::2, ::2] > 127)


@pytest.mark.parametrize("block", [[], ["--block", 40]])
def test_the_command_ends_with_what_it_changed(cli, block):
    done = cli("apply", store("p.zarr", VALUES), "--strategy", "raw", "--out", "m.zarr", *block, "--workers", 0)
    assert f"{np.count_nonzero(VALUES > 127):,}" in done.stdout
    assert "--voxel-size" in done.stderr


def test_kaggles_tiles_and_rim_play_no_part_on_a_scroll():
    strategy = chain("threshold", "repair_tunnels")
    plain = chain("threshold", ("repair_tunnels", {"tiles": False, "rim": 0}))
    assert not np.array_equal(strategy(VALUES[:30]), plain(VALUES[:30]))
    assert np.array_equal(in_blocks(store("p.zarr", VALUES, 40), strategy, 70, region=":30,:,:"), plain(VALUES[:30]))
    assert sheetlab.load_strategy("out.zarr.applied-strategy.yaml") == plain


@pytest.mark.parametrize("block", [None, 30])
@pytest.mark.parametrize(("activation", "channel"), [("softmax", None), ("softmax", 2), ("sigmoid", 0)])
def test_logits_are_activated_and_what_was_never_predicted_is_background(block, activation, channel):
    logits = np.stack([(field(seed, VALUES.shape, 2) - 100.5) / 20 for seed in range(3)]).astype(np.float16)
    logits[:, :20, :, 40:] = 0
    wide = logits.astype(np.float32)
    probabilities = (special.softmax(wide, 0) if activation == "softmax" else special.expit(wide))[
        1 if channel is None else channel
    ]
    probabilities[:20, :, 40:] = 0
    strategy, path = chain(("threshold", {"level": 0.3})), store("p.zarr", logits, (1, 20, 41, 20))
    assert np.array_equal(
        in_blocks(path, strategy, block, activation=activation, channel=channel), strategy(probabilities)
    )


def test_logits_without_an_activation_and_probabilities_with_one_are_refused():
    with pytest.raises(InputError, match=r"if they are logits, add `activation="):
        in_blocks(store("p.zarr", VALUES - np.float32(99), 40), "raw", 40)
    for values in VALUES, VALUES / np.float32(255):
        with pytest.raises(InputError, match="leave `activation=` out"):
            in_blocks(store("p.zarr", values, 40), "raw", 40, activation="sigmoid")


@pytest.mark.parametrize("block", [None, 30])
@pytest.mark.parametrize(("step", "fill"), [(1, 0), (4, 0), (1, 255)])
def test_no_surface_is_left_where_the_masked_scan_is_0(block, step, fill):
    scan = (field(1, [-(-length // step) for length in VALUES.shape], 3 / step) > 40) * np.uint16(300)
    inside = np.kron(scan > 0, np.ones((step,) * 3, bool))[:37, :41, :70]
    values = VALUES.copy()
    values[:, :, 30:] = fill
    strategy = chain("threshold", "anisotropic_closing")
    assert (strategy(values * inside) & ~inside).any()
    path, options = store("p.zarr", values, 30, fill_value=fill), {"mask": store("scan.zarr", scan, 30), "block": block}
    effect = sheetlab.apply(path, strategy, "out.zarr", workers=0, **options).cases["p"].effect
    assert np.array_equal(read("out.zarr"), strategy(values * inside) & inside)
    assert effect.dropped == np.count_nonzero((values > 127) & ~inside)


def test_a_scans_pyramid_gives_the_matching_level_and_the_voxel_size_but_another_scan_is_refused():
    scan = published("scan.zarr", np.uint8(np.indices(VALUES.shape)[2] < 40), voxelsize=5)
    half = VALUES[::2, ::2, ::2]
    assert np.array_equal(in_blocks(store("p.zarr", half), "raw", 20, mask=scan), (half > 127) & (np.arange(35) < 20))
    assert open_store("out.zarr").voxel_size == (10, 10, 10)
    with pytest.raises(InputError, match="do not match the prediction's"):
        in_blocks(store("p.zarr", VALUES[:30]), "raw", 20, mask=scan)

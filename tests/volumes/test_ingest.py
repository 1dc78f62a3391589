import errno
import itertools
import shutil

import numpy as np
import pytest
import tifffile
import zarr
from scipy import special

import sheetlab
from sheetlab.errors import InputError, SheetlabError
from sheetlab.volumes import cache
from sheetlab.volumes.cases import find_cases

BYTES = np.random.default_rng(0).integers(0, 256, (10, 12, 14), np.uint8)
FLOATS = (BYTES / 255).astype(np.float32)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        (tmp_path / name).mkdir()


def cached(folder="predictions-cache"):
    return {case.id: case.load_probabilities() for case in find_cases(folder)}


def test_the_cache_gives_back_the_same_probabilities_and_their_origin(cli, tmp_path):
    tifffile.imwrite("a/01.tif", BYTES)
    np.savez("a/02.npz", probabilities=np.stack([1 - FLOATS, FLOATS]).astype(">f2"))
    np.save("b/03.npy", BYTES / 255)
    np.save("b/04.npy", (BYTES > 99).astype(int))
    assert "Wrote 4 cases to predictions-cache" in cli("ingest", "a", "b", "--workers", 1).stdout
    np.testing.assert_equal(cached(), cached("a") | cached("b"))
    stored = zarr.open_array("predictions-cache/02.zarr", mode="r")
    assert stored.dtype == np.float16
    assert stored.attrs["sheetlab"]["origin"]["inputs"] == [str(tmp_path / "a/02.npz")]


@pytest.mark.parametrize("encoding", ["nonzero", "class1", "uint8", "uint16"])
def test_the_cache_remembers_the_encoding(encoding):
    np.save("a/01.npy", BYTES % 3)
    sheetlab.ingest("a", encoding=encoding, workers=0)
    assert np.array_equal(cached()["01"], find_cases("a", encoding=encoding)[0].load_probabilities())


def test_logits_are_refused_until_an_activation_is_named(cli):
    logits = np.stack([FLOATS * -3, FLOATS * 8 - 4])
    np.save("a/01.npy", logits)
    refusal = cli("ingest", "a", "--workers", 0)
    assert refusal.returncode == 1 and "01.npy" in refusal.stderr and "--activation" in refusal.stderr
    for activation, expected in {"softmax": special.softmax(logits, 0), "sigmoid": special.expit(logits)}.items():
        sheetlab.ingest("a", activation=activation, workers=0)
        np.testing.assert_allclose(cached()["01"], expected[1], atol=1e-6)


def test_fusing(cli):
    np.save("a/01.npy", BYTES)
    np.save("b/01.npy", FLOATS[::-1])
    assert "--fuse" in cli("ingest", "a", "b").stderr
    assert "1 weights for 2 sources" in cli("ingest", "a", "b", "--fuse", "mean", "--source-weights", "1").stderr
    assert cli("ingest", "b", "a", "--fuse", "mean", "--source-weights", "3,1", "--workers", 0).returncode == 0
    np.testing.assert_allclose(cached()["01"], 0.25 * FLOATS + 0.75 * FLOATS[::-1], atol=1e-6)


def cut_patches(volume, skip=None):
    for z, y, x in itertools.product([0, 3], [0, 5], [0, 4, 7]):
        if (z, y, x) != skip:
            np.save(f"a/case_01_z{z}_y{y}_x{x}.npy", volume[z : z + 7, y : y + 7, x : x + 7])


def test_patches_stitch_back_exactly_under_one_encoding():
    volume = BYTES.copy()
    volume[:7, :7, :7] %= 2
    cut_patches(volume)
    assert sheetlab.ingest("a", stitch=True, workers=0).uncovered == {}
    assert np.array_equal(cached()["case_01"], (volume / 255).astype(np.float32))
    assert find_cases("predictions-cache")[0].load_uncovered() is None


def test_uncovered_voxels_are_counted_and_are_background(cli):
    from sheetlab.metrics.composite import MetricSettings
    from sheetlab.strategy.evaluate import Evaluator

    cut_patches(BYTES, skip=(0, 0, 0))
    gap = np.zeros(BYTES.shape, bool)
    gap[:3, :5, :4] = True
    assert "no patch covered 60 voxels" in cli("ingest", "a", "--stitch", "--workers", 0).stdout
    sheetlab.ingest("predictions-cache", "copy", workers=0)
    np.save("b/case_01.npy", (BYTES > 127) | gap)
    (case,) = find_cases("copy", "b")
    assert np.array_equal(case.load_uncovered(), gap)
    result = Evaluator(case, MetricSettings()).evaluate(sheetlab.load_strategy("raw"))
    assert result.score == sheetlab.score((BYTES > 127) & ~gap, (BYTES > 127) | gap)
    sheetlab.apply("copy", "raw", "submission.zip", workers=0)
    assert sheetlab.score_cases("submission.zip", "b", workers=0)["raw"].mean.score == result.score.score < 1


def test_a_stitched_volume_takes_the_given_shape():
    cut_patches(BYTES)
    assert sheetlab.ingest("a", stitch=True, shape=(11, 12, 13), workers=0).uncovered == {"case_01": 12 * 13}
    with pytest.raises(InputError, match=r"x7\.npy: the corner .* lies outside"):
        sheetlab.ingest("a", stitch=True, shape=(11, 12, 7), workers=0)
    np.save("a/case_01_z0_y0_x99999999.npy", BYTES)
    with pytest.raises(InputError, match="past the limit"):
        sheetlab.ingest("a", stitch=True)
    np.save("a/whole.npy", BYTES)
    with pytest.raises(InputError, match=r"whole\.npy: its name gives no corner"):
        sheetlab.ingest("a", stitch=True)


def test_a_rerun_does_only_what_changed_and_keeps_other_models():
    for name in ("a/01.npy", "a/02.npy"):
        np.save(name, BYTES)
    np.save("b/01.npy", BYTES[::-1])
    sheetlab.ingest("a", workers=0)
    np.save("a/02.npy", FLOATS / 2)
    result = sheetlab.ingest("a", workers=0)
    assert (result.written, result.skipped) == (("02",), ("01",))
    with pytest.raises(InputError, match=r"other inputs.*overwrite="):
        sheetlab.ingest("b")
    assert sheetlab.ingest("b", overwrite=True, workers=0).written == ("01",)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_full_disk_or_an_interruption_loses_nothing_and_leaves_no_half_case(monkeypatch, failure):
    np.save("a/01.npy", BYTES)
    sheetlab.ingest("a", workers=0)
    np.save("a/01.npy", FLOATS / 2)
    np.save("a/02.npy", BYTES)

    def write_half(path, array):
        zarr.create_array(path, shape=array.shape, dtype=array.dtype)
        assert list(cached()) == ["01"]  # as a killed process would leave it
        raise failure

    monkeypatch.setattr(cache, "_write", write_half)
    with pytest.raises((SheetlabError, KeyboardInterrupt), match=r"^$|01\.zarr: No space left"):
        sheetlab.ingest("a", workers=0)
    np.testing.assert_equal(cached(), {"01": FLOATS})


def test_inputs_and_other_files_are_never_replaced():
    zarr.create_array("a/01.zarr", data=BYTES)
    zarr.create_array("b/01.zarr", data=FLOATS)
    for out in ("a", "a/01.zarr", "a/01.zarr/c"):
        with pytest.raises(InputError, match="would change the input"):
            sheetlab.ingest("a", out, overwrite=True)
    with pytest.raises(InputError, match="would change the input"):
        sheetlab.ingest(".", "fused", fuse="mean")
    with pytest.raises(InputError, match="sheetlab did not write it"):
        sheetlab.ingest("a", "b", overwrite=True)


def test_a_cache_is_not_redone_for_a_copy_of_its_input():
    np.save("a/01.npy", BYTES)
    sheetlab.ingest("a", workers=0)
    shutil.copyfile("a/01.npy", "b/01.npy")
    assert sheetlab.ingest("b", workers=0).skipped == ("01",)


def test_an_edited_case_is_kept():
    np.save("a/01.npy", BYTES)
    sheetlab.ingest("a", workers=0)
    zarr.open_array("predictions-cache/01.zarr", mode="r+")[0] = 7
    with pytest.raises(InputError, match="has changed since"):
        sheetlab.ingest("a", overwrite=True, workers=0)


@pytest.mark.parametrize("values", [FLOATS, np.stack([1 - FLOATS, FLOATS]), BYTES, BYTES > 9])
@pytest.mark.parametrize("stitch", [False, True])
def test_probabilities_are_never_activated_again(values, stitch):
    np.save("a/01_z0_y0_x0.npy", values)
    with pytest.raises(InputError, match=r"x0\.npy: holds probabilities or a mask already"):
        sheetlab.ingest("a", activation="sigmoid", stitch=stitch, workers=0)


def test_logits_that_were_never_predicted_are_uncovered():
    logits = np.stack([4 - 8 * FLOATS, 8 * FLOATS - 4])
    logits[:, :4] = 0
    logits[0, 5] = 0
    zarr.create_array("a/01.zarr", data=logits, chunks=(1, 4, 12, 14))
    assert sheetlab.ingest("a", activation="softmax", workers=0).uncovered == {"01": 4 * 12 * 14}
    assert not cached()["01"][:4].any()
    np.testing.assert_allclose(cached()["01"][4:], special.softmax(logits, 0)[1, 4:], atol=1e-6)


def save_tasks(data, *names):
    tasks = {name: {"start_channel": 2 * n, "end_channel": 2 * n + 2} for n, name in enumerate(names)}
    zarr.create_array("a/01.zarr", data=data, attributes={"is_multi_task": True, "target_info": tasks}, overwrite=True)


def test_of_several_tasks_the_surface_is_taken_by_name_or_by_channel():
    save_tasks(np.stack([BYTES, BYTES[::-1]]), "surface", "ink")
    assert np.array_equal(cached("a")["01"], FLOATS)
    logits = np.stack([FLOATS, 9 * FLOATS, -3 * FLOATS, 8 * FLOATS - 4])
    save_tasks(logits, "ink", "surface")
    sheetlab.ingest("a", activation="softmax", workers=0)
    np.testing.assert_allclose(cached()["01"], special.softmax(logits[2:], 0)[1], atol=1e-6)
    save_tasks(np.stack([BYTES, BYTES[::-1]]), "first", "second")
    with pytest.raises(InputError, match=r"the tasks 'first', 'second'.*channel="):
        find_cases("a")
    sheetlab.ingest("a", channel=0, workers=0)
    assert np.array_equal(cached()["01"], FLOATS)
    for options in ({}, {"block": 8}):
        sheetlab.apply("a", "raw", "mask.zarr", channel=0, workers=0, **options)
        assert np.array_equal(cached("mask.zarr")["mask"], FLOATS > 0.5)


def test_patches_of_air_take_the_encoding_of_the_other_cases():
    np.save("a/air_z0_y0_x0.npy", BYTES % 2)
    np.save("a/v1.5_z0_y0_x0.npy", BYTES)
    sheetlab.ingest("a", stitch=True, workers=0)
    assert (cached()["air"].max(), cached()["v1.5"].max()) == (np.float32(1 / 255), 1)

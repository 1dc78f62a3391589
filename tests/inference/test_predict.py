import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import sheetlab
from shapes import seeds
from sheetlab.errors import InputError, SheetlabError
from sheetlab.inference.stitching import Stitcher
from sheetlab.inference.windows import Sliding
from sheetlab.volumes.cache import read_stamp
from sheetlab.volumes.read import read_array

SCANS = {f"0{n}": np.random.default_rng(n).integers(0, 256, (10 + n, 6, 17), np.uint8) for n in range(3)}
sizes = st.tuples(*[st.integers(1, 9)] * 3)


@pytest.fixture
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()
    for name, scan in SCANS.items():
        tifffile.imwrite(f"scans/{name}.tif", scan)


@given(seeds)
def test_the_stitcher_is_a_gaussian_weighted_mean(seed):
    rng = np.random.default_rng(seed)
    stitcher, total, weights = Stitcher((9, 9, 9)), np.zeros((20, 20, 20)), np.zeros((20, 20, 20))
    for _ in range(6):
        patch, corner = rng.random(rng.integers(1, 9, 3), np.float32), rng.integers(0, 6, 3)
        stitcher.add(patch, corner)
        bell = np.einsum("i,j,k->ijk", *(signal.windows.gaussian(n, n / 8) for n in patch.shape))
        box = tuple(map(slice, corner, corner + patch.shape))
        total[box] += bell * patch
        weights[box] += bell
    mean, uncovered = stitcher.finish()
    assert np.array_equal(uncovered, weights[:9, :9, :9] == 0)
    np.testing.assert_allclose(mean, (total / np.maximum(weights, 1e-300))[:9, :9, :9], atol=1e-6)


@given(seeds, sizes, sizes, st.sampled_from([0, 0.25, 0.5]), st.booleans())
def test_windows_of_any_size_give_back_a_voxelwise_model_exactly(seed, shape, window, overlap, mirror):
    volume = np.random.default_rng(seed).random(shape, np.float32)

    def square(values):
        assert values.shape == window and values.flags.c_contiguous
        return values**2

    assert np.array_equal(Sliding(window, overlap, mirror).predict(square, volume), volume**2)


def test_mirroring_averages_out_a_lopsided_model():
    def lopsided(window):
        return np.broadcast_to(np.linspace(0, 1, 6), window.shape)

    np.testing.assert_allclose(Sliding((4, 5, 6), mirror=True).predict(lopsided, np.zeros((4, 5, 6))), 0.5)


def test_zscore_is_of_the_whole_scan():
    scan = SCANS["00"]
    result = Sliding((4, 4, 4), normalize="zscore", activation="sigmoid").predict(lambda window: window, scan)
    np.testing.assert_allclose(result, 1 / (1 + np.exp((scan.mean() - scan) / scan.std())), atol=1e-6)


def test_a_stopped_run_resumes_and_a_changed_one_starts_again(scans):
    def model(window):
        if Path("out/02.zarr").exists() and Path("fault").exists():
            raise RuntimeError("out of memory")
        return np.stack([1 - window, window])

    Path("fault").touch()
    with pytest.raises(SheetlabError, match=r"01\.tif: the model .* line \d+: RuntimeError: out of memory"):
        sheetlab.predict(model, "scans", "out", window=8, normalize="unit")
    Path("fault").unlink()
    result = sheetlab.predict(model, "scans", "out", window=8, normalize="unit")
    assert (result.written, result.skipped) == (("00", "01"), ("02",))
    for name, scan in SCANS.items():
        assert np.array_equal(read_array(f"out/{name}.zarr"), (scan / 255).astype(np.float32))
    assert sheetlab.predict(model, "scans", "out", window=9, normalize="unit").skipped == ()
    with pytest.raises(InputError, match="other inputs"):
        sheetlab.predict(lambda window: window, "scans", "out")


def test_each_device_has_one_process_and_its_share_of_the_cases(scans, cli):
    Path("model.py").write_text(
        "import os, pathlib\n"
        "def run(window, device):\n"
        "    pathlib.Path(f'{device}-{os.getpid()}.seen').touch()\n"
        "    return window * 0 + int(device[-1])\n"
    )
    assert cli("predict", "model.py:run", "scans", "--devices", "fake0,fake1", "--window", "8,6,8").returncode == 0
    devices, processes = zip(*sorted(path.stem.split("-") for path in Path().glob("*.seen")), strict=True)
    assert devices == ("fake0", "fake1") and len(set(processes)) == 2
    assert [read_array(f"predictions-cache/{name}.zarr").mean() for name in SCANS] == [1, 1, 0]
    assert read_stamp(Path("predictions-cache/00.zarr"))["origin"]["window"] == [8, 6, 8]
    assert "Kept 3" in cli("predict", "model.py:run", "scans", "--window", "8,6,8").stdout


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda window: window, {}, "not probabilities"),
        (lambda window: window - 0.5, {}, "logits"),
        (lambda window: window[1:], {}, "does not match"),
        (lambda window: None, {}, "not a 3D volume"),
        (lambda window: window, {"activation": "softmax"}, "no class axis"),
        (lambda window: window, {"devices": "cuda:0"}, "`device` parameter"),
        (lambda window: window, {"overlap": 1}, "overlap"),
        (lambda window: window / 255, {"activation": "sigmoid"}, "probabilities or a mask already"),
        (lambda window: {"ink": window, "fibres": window}, {}, "return only the surface's"),
        ("numpy:sqr", {}, "did you mean"),
        ("model.py", {}, "name the function"),
        ("absent.pt2", {}, "No such file"),
    ],
)
def test_refusals(scans, model, options, message):
    with pytest.raises(InputError, match=message):
        sheetlab.predict(model, "scans", window=8, **options)
    assert not Path("predictions-cache").exists()


def test_a_model_file_can_import_its_neighbours(scans, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("code").mkdir()
    Path("code/neighbour_of_model.py").write_text("SCALE = 255")
    Path("code/model.py").write_text("from neighbour_of_model import SCALE\nrun = lambda window: window / SCALE")
    assert sheetlab.predict("code/model.py:run", "scans", window=8).written == tuple(SCANS)


def test_an_unreadable_scan_costs_only_itself(scans):
    np.save("scans/big.npy", np.full((20, 20, 20), np.nan))
    with pytest.raises(InputError, match=r"big\.npy: holds NaN"):
        sheetlab.predict(lambda window: window / 255, "scans", "out", window=8)
    assert sorted(path.stem for path in Path("out").iterdir()) == list(SCANS)


@pytest.mark.parametrize("only", [None, ["air"]])
def test_a_model_that_returns_bytes_has_one_encoding(scans, only):
    np.save("scans/air.npy", SCANS["00"] % 2)
    np.save("scans/half.npy", np.concatenate([SCANS["00"] % 2, SCANS["00"]]))
    written = sheetlab.predict(lambda window: window.astype(np.uint8), "scans", "out", window=6, cases=only).written
    for name in {"air", "half"}.intersection(written):
        assert np.array_equal(read_array(f"out/{name}.zarr"), (np.load(f"scans/{name}.npy") / 255).astype(np.float32))
    sheetlab.predict(lambda window: (window > 99).astype(np.uint8), "scans", "masks", window=6, cases=["00"])
    assert np.array_equal(read_array("masks/00.zarr"), SCANS["00"] > 99)


def test_retraining_makes_the_cache_stale(scans):
    Path("retrained.py").write_text("import numpy\ndef run(window):\n    return window * numpy.load('weights.npy')")
    for weight, written in [(0.001, tuple(SCANS)), (0.001, ()), (0.002, tuple(SCANS))]:
        np.save("weights.npy", weight)
        assert sheetlab.predict("retrained.py:run", "scans", window=20).written == written
    assert read_array("predictions-cache/00.zarr").max() == pytest.approx(0.002 * SCANS["00"].max())


def test_of_named_outputs_the_surface_is_taken(scans):
    sheetlab.predict(lambda window: {"ink": window * 0, "surface": window / 255}, "scans", window=20, cases=["00"])
    assert np.array_equal(read_array("predictions-cache/00.zarr"), (SCANS["00"] / 255).astype(np.float32))

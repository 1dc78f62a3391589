"""Reading each format, and `ingest`, `predict` and `apply`."""

import itertools
import zipfile
from functools import partial

import nibabel
import nrrd
import numpy as np
import tifffile
import zarr

import sheetlab
from sheetlab.inference.windows import Sliding
from sheetlab.simulate import write_cases
from sheetlab.volumes.cache import write_volume
from sheetlab.volumes.cases import find_cases
from sheetlab.volumes.encoding import as_probabilities
from sheetlab.volumes.fusion import WAYS, Fusion

from .harness import Bench

MANY_CASES = 1600  # ten times the usual 160


def run(bench: Bench) -> None:
    scratch = bench.scratch / "volumes"
    scratch.mkdir()
    _time_arrays(bench)
    _time_formats(bench, scratch)
    _time_listing(bench, scratch)
    write_cases(scratch / "small", count=2, size=48, seed=0)
    for size, predictions in (("small", scratch / "small/predictions"), ("large", bench.predictions)):
        _time_commands(bench, predictions, scratch / f"{size}-out", size)
    _time_stitching(bench, scratch)


def _time_arrays(bench):
    probabilities = bench.case[0]
    as_bytes = np.rint(probabilities * 255).astype(np.uint8)
    bench.call("as_probabilities, float32", partial(as_probabilities, probabilities))
    bench.call("as_probabilities, uint8", partial(as_probabilities, as_bytes))
    volumes = {"a": probabilities, "b": probabilities[::-1].copy()}
    for how in WAYS:
        bench.call(f"fuse two models, {how}", partial(Fusion.of(how, {"a": 2, "b": 1}), volumes))


def _time_formats(bench, scratch):
    probabilities = bench.case[0]
    as_bytes = np.rint(probabilities * 255).astype(np.uint8)

    def save_zip(path):
        with zipfile.ZipFile(path, "w") as archive:
            archive.write(scratch / "lzw.tif", "lzw.tif")

    def save_nnunet(path):
        np.savez_compressed(path, probabilities=np.stack([1 - probabilities, probabilities]).astype(np.float16))

    for name, save in {
        "cache.zarr": lambda path: write_volume(path, as_bytes),
        "format2.zarr": lambda path: zarr.create_array(path, data=probabilities, zarr_format=2),
        "lzw.tif": lambda path: tifffile.imwrite(path, as_bytes, compression="lzw", metadata=None),
        "float32.npy": lambda path: np.save(path, probabilities),
        "nnunet.npz": save_nnunet,
        "uint8.nii.gz": lambda path: nibabel.save(nibabel.Nifti1Image(as_bytes.T, np.eye(4)), path),
        "uint8.nrrd": lambda path: nrrd.write(str(path), as_bytes, index_order="C", compression_level=1),
        "submission.zip": save_zip,
    }.items():
        save(scratch / name)
        bench.call(f"read {name}", find_cases(scratch / name)[0].load_probabilities)
    bench.call("read a label", find_cases(bench.predictions, bench.labels)[0].load_label)


def _time_listing(bench, scratch):
    bench.call("find_cases", partial(find_cases, bench.predictions, bench.labels))
    folder = scratch / "many"
    folder.mkdir()
    tifffile.imwrite(scratch / "tall.tif", np.zeros((320, 8, 8), np.float32), compression="lzw", metadata=None)
    for number in range(MANY_CASES):
        (folder / f"{number}.tif").hardlink_to(scratch / "tall.tif")
    bench.call(f"find_cases, {MANY_CASES} TIFFs of 320 pages", partial(find_cases, folder))


def _time_commands(bench, predictions, out, size):
    cases = find_cases(predictions)
    label = f"{len(cases)} {size} cases"
    bench.command(f"ingest, {label}", "ingest", predictions, "--out", out / "cache")
    bench.command(f"ingest again, {label}", "ingest", predictions, "--out", out / "cache")
    bench.command(
        f"ingest --fuse, {label}", "ingest", predictions, out / "cache", "--fuse=mean", "--out", out / "fused"
    )
    for target in ("masks", "submission.zip"):
        bench.command(f"apply raw to {target}, {label}", "apply", predictions, "--strategy=raw", "--out", out / target)
    first = cases[0].paths[0]
    (out / "model.py").write_text("def scale(window):\n    return window / 255\n")
    bench.command(f"predict, one {size} case", "predict", f"{out}/model.py:scale", first, "--out", out / "predicted")
    for name, call in {
        "ingest": partial(sheetlab.ingest, first, out / "one", overwrite=True, workers=0),
        "apply": partial(sheetlab.apply, first, "raw", out / "one.zip", workers=0),
    }.items():
        bench.call(f"sheetlab.{name}, one {size} case", call)


def _time_stitching(bench, scratch):
    probabilities = bench.case[0]
    sliding = Sliding((128, 128, 128))
    corners = sliding.corners(probabilities.shape)
    bench.call(
        "sliding windows, without a model's own time",
        partial(sliding.predict, lambda window: window, probabilities),
        note=f"{len(corners)} windows",
    )
    folder = scratch / "patches"
    folder.mkdir()
    for z, y, x in itertools.product(*(range(0, length - 32, 96) for length in probabilities.shape)):
        np.save(folder / f"case_z{z}_y{y}_x{x}.npy", probabilities[z : z + 128, y : y + 128, x : x + 128])
    bench.command("ingest --stitch, one large case", "ingest", folder, "--stitch", "--out", scratch / "stitched")

import dataclasses
import errno
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageSequence
from scipy import ndimage

import sheetlab
from sheetlab.errors import InputError, SheetlabError
from sheetlab.kernels.bits import BitMask
from sheetlab.plans.chooser import Choice
from sheetlab.plans.plan import Plan
from sheetlab.volumes.cache import read_stamp
from sheetlab.volumes.cases import find_cases
from sheetlab.volumes.fusion import Fusion
from sheetlab.volumes.masks import write_mask
from sheetlab.volumes.read import read_array
from sheetlab.volumes.stored import Stored


def blobs(seed, shape=(9, 12, 15)):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1)
    return (0.5 + 0.5 * field / np.abs(field).max()).astype(np.float32)


STRICT = sheetlab.Strategy("strict", (sheetlab.Step.of("threshold", level=0.6),))


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p").mkdir()
    np.save("p/007.npy", blobs(7))
    np.save("p/008.npy", blobs(8))


def files(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_submission_read_as_kaggle_reads_it_equals_the_masks(cli):
    for number, shape in enumerate([(3, 8, 9), (4, 8, 3), (1, 8, 9), (5, 8, 1), (5, 1, 4), (3, 3, 3)]):
        np.save(f"p/{number}.npy", blobs(number, shape))
    assert cli("apply", "p", "--strategy", "raw", "--out", "submission.zip", "--workers", 1).returncode == 0
    expected = {case.id: case.load_probabilities() > 0.5 for case in find_cases("p")}
    with zipfile.ZipFile("submission.zip") as archive:
        assert archive.namelist() == [f"{name}.tif" for name in expected]
        for name, mask in expected.items():
            with Image.open(archive.open(f"{name}.tif")) as image:
                pages = np.stack([np.array(page) for page in ImageSequence.Iterator(image)])
            np.testing.assert_array_equal(pages, mask.astype(np.uint8), strict=True)
    np.testing.assert_equal({case.id: case.load_probabilities() for case in find_cases("submission.zip")}, expected)


@pytest.mark.parametrize(
    ("predictions", "out", "format"),
    [
        ("p", "masks", None),
        ("p", "masks", "zarr"),
        ("p", "p/submission.zip", None),
        ("p/007.npy", "007.zarr", None),
        ("p/007.npy", "deep/mask.TIF", None),
    ],
)
def test_each_output_reads_back_records_its_strategy_and_can_be_redone(predictions, out, format):
    sheetlab.apply(predictions, "raw", out, format=format, workers=0)
    result = sheetlab.apply(predictions, STRICT, out, format=format, workers=0)
    assert np.array_equal(find_cases(out)[0].load_probabilities(), blobs(7) > 0.6)
    assert sheetlab.load_strategy(result.record) == STRICT
    assert sheetlab.apply(predictions, result.record, out, format=format, workers=0) == result
    assert result.cases["007"].surface_share == (blobs(7) > 0.6).mean()
    assert not list(Path().rglob(".partial*"))


def test_a_saved_fusion_is_reproduced_from_subfolders():
    for name, seed in (("unet", 1), ("swin", 2), ("unused", 3)):
        Path("models", name).mkdir(parents=True)
        np.save(f"models/{name}/007.npy", blobs(seed))
    dataclasses.replace(STRICT, fusion=Fusion.of("mean", {"unet": 3, "swin": 1})).save("best.yaml")
    sheetlab.apply("models", "best.yaml", "masks", workers=0)
    assert np.array_equal(read_array("masks/007.tif"), 0.75 * blobs(1) + 0.25 * blobs(2) > 0.6)
    with pytest.raises(InputError, match="one subfolder for each"):
        sheetlab.apply("p", "best.yaml", "other")


def test_a_plan_gives_each_case_its_own_strategy():
    strategies = {"strict": STRICT, "raw": sheetlab.load_strategy("raw")}
    result = sheetlab.apply(
        "p", Plan("plan", strategies, "raw", cases={"008": Choice(strategy="strict")}), "masks", workers=0
    )
    assert [case.strategy for case in result.cases.values()] == ["raw", "strict"]
    assert np.array_equal(read_array("masks/007.tif"), blobs(7) > 0.5)
    assert np.array_equal(read_array("masks/008.tif"), blobs(8) > 0.6)
    assert read_stamp(Path("masks/008.tif"))["strategy"] == STRICT.to_data()


def test_inputs_and_other_files_are_never_replaced():
    Path("labels").mkdir()
    tifffile.imwrite("labels/007.tif", np.ones((9, 12, 15), np.uint8))
    Path("notes").mkdir()
    Path("notes/applied-strategy.yaml").write_text("mine")
    with zipfile.ZipFile("mine.zip", "w") as archive:
        archive.writestr("thesis.txt", "mine")
    sheetlab.apply("p", "raw", "masks", workers=0)
    sheetlab.apply("p", "raw", "masks.zip", workers=0)
    before = files()
    for predictions, out, options in [
        ("p", "p", {}),
        ("p", "labels", {}),
        ("p", "labels", {"format": "zarr"}),
        ("p", "notes", {}),
        ("p", "mine.zip", {}),
        ("p", "p/007.npy", {}),
        ("p", "one.zarr", {}),
        ("p", "masks", {"cases": ["007"]}),
        ("p/007.npy", "labels/007.tif", {}),
        ("p/007.npy", "p", {}),
        ("masks", "masks", {}),
        ("masks/007.tif", "masks", {}),
        ("masks.zip", "masks.zip", {}),
    ]:
        with pytest.raises(InputError):
            sheetlab.apply(predictions, STRICT, out, workers=0, **options)
    assert files() == before


@pytest.mark.parametrize("out", ["masks", "submission.zip"])
def test_a_failed_case_or_a_full_disk_leaves_the_old_output(out, monkeypatch):
    sheetlab.apply("p", "raw", out, workers=0)
    np.save("p/009.npy", np.full((4, 4, 4), np.nan))
    before = files()
    with pytest.raises(InputError, match=r"009\.npy: holds NaN"):
        sheetlab.apply("p", STRICT, out, workers=0)

    def fill_the_disk(path, *arguments, **options):
        path.write_bytes(b"II*")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tifffile, "imwrite", fill_the_disk)
    with pytest.raises(SheetlabError, match="No space left") as failure:
        sheetlab.apply("p", STRICT, out, cases=["007", "008"], workers=0)
    assert "Traceback" not in str(failure.value)
    assert files() == before


def test_masks_and_a_cache_never_replace_each_other():
    sheetlab.ingest("p", "cache", workers=0)
    sheetlab.apply("p", "raw", "masks", format="zarr", workers=0)
    shutil.copytree(Path(__file__).parents[1] / "data/format-1/cache", "old")
    before = files()
    for predictions, out, options in [
        ("p", "cache", {"format": "zarr"}),
        ("p", "cache", {}),
        ("p", "old", {}),
        ("p/007.npy", "cache/007.zarr", {}),
        ("p/007.npy", "old/case01.zarr", {}),
        ("cache/008.zarr", "cache/007.zarr", {"block": 8}),
        ("p/008.npy", "masks/007.zarr", {}),
    ]:
        with pytest.raises(InputError, match="choose another output"):
            sheetlab.apply(predictions, "raw", out, workers=0, **options)
    with pytest.raises(InputError, match="choose another output"):
        sheetlab.ingest("p", "masks", overwrite=True, workers=0)
    assert files() == before


def test_two_models_masks_are_never_mixed():
    Path("q").mkdir()
    np.save("q/007.npy", blobs(1))
    sheetlab.apply("p", "raw", "masks", workers=0)
    sheetlab.apply("p", "raw", "masks", cases=["007"], workers=0)
    assert "008.tif" in Path("masks/applied-strategy.yaml").read_text()
    with pytest.raises(InputError, match=r"holds 008\.tif from another strategy or other predictions"):
        sheetlab.apply("q", "raw", "masks", workers=0)
    np.save("p/008.npy", blobs(2))  # retrained, into the same folder
    with pytest.raises(InputError, match=r"holds 008\.tif from another"):
        sheetlab.apply("p", "raw", "masks", cases=["007"], workers=0)


def test_the_masks_zip_and_record_of_format_1_can_be_replaced():
    Path("masks").mkdir()
    write_mask(Path("masks/007.tif"), BitMask.pack(blobs(1) > 0.5), {"strategy": {"name": "raw"}})
    Path("masks/applied-strategy.yaml").write_text("# Written by `sheetlab apply`: what made the masks beside it.\n")
    with zipfile.ZipFile("submission.zip", "w") as archive:
        archive.comment = b"sheetlab masks, format 1"
    for out in ("masks", "submission.zip"):
        sheetlab.apply("p", "raw", out, workers=0)
        assert np.array_equal(find_cases(out)[0].load_probabilities(), blobs(7) > 0.5)


@pytest.mark.parametrize("out", ["x.nrrd", "x.nii.gz", "x.OBJ", "x.npy", "x.zarr.zip"])
def test_an_output_named_for_another_format_is_refused(out):
    with pytest.raises(InputError, match="cannot be written in that format"):
        sheetlab.apply("p/007.npy", "raw", out)
    with pytest.raises(InputError, match="this output is a folder"):
        sheetlab.ingest("p", out)


def test_an_output_that_cannot_be_written_fails_once_before_any_work(cli):
    np.save("p/009.npy", np.full((4, 4, 4), np.nan))
    Path("file").write_text("mine")
    result = cli("apply", "p", "--strategy", "raw", "--out", "file/masks", "--workers", 0)
    assert result.stderr == "error: file/masks: cannot be written: Not a directory\n"


def test_several_sources_are_fused_only_when_asked():
    for name in ("final", "backup"):
        shutil.copytree("p", f"models/{name}")
    for command in (
        partial(sheetlab.apply, "models", "raw", "masks"),
        partial(sheetlab.analyze, "models"),
        partial(sheetlab.recommend, "models"),
    ):
        with pytest.raises(InputError, match="'backup', 'final'; name the folder of one, or fuse them"):
            command(workers=0)


def test_the_record_tells_apart_inputs_options_and_versions():
    Path("classes").mkdir()
    records = set()
    for seed, encoding in [(1, "class1"), (1, "nonzero"), (2, "nonzero")]:
        np.save("classes/007.npy", np.digitize(blobs(seed), [0.5, 0.6]).astype(np.uint8))
        result = sheetlab.apply("classes", "raw", "masks", encoding=encoding, workers=0)
        records.add(record := result.record.read_text())
        assert all(
            word in record for word in (str(Path("classes").resolve()), "007.npy", encoding, version("sheetlab"))
        )
        assert str(Path.cwd()).encode() not in Path("masks/007.tif").read_bytes()
    assert len(records) == 3


def test_class_2_is_said_to_become_background(cli):
    np.save("p/007.npy", np.digitize(blobs(7), [0.5, 0.6]).astype(np.uint8))
    result = cli("apply", "p/007.npy", "--strategy", "raw", "--encoding", "class1", "--out", "a.tif", "--workers", 0)
    assert "audit --repair" in result.stderr


def test_what_was_kept_dropped_added_and_left_is_reported(cli):
    volume = np.zeros((20, 20, 40), np.float32)
    volume[..., 2] = volume[2:18, 2:18, 20:36] = 0.9
    volume[10, 10, 2] = volume[3, 3, 21] = 0
    np.save("p/007.npy", volume)
    effect = sheetlab.apply("p/007.npy", "raw", "raw.tif", workers=0).cases["007"].effect
    opened = ndimage.binary_opening(volume > 0.5, np.ones((13, 13, 13)))
    assert dataclasses.astuple(effect) == (399 + 16**3 - 1, 0, 0, opened.sum(), 1, 1)
    result = cli("apply", "p/007.npy", "--strategy", "median_vote", "--out", "voted.tif", "--workers", 0)
    mask, start = read_array("voted.tif") > 0, volume > 0.5
    counts = [f"{part.sum():,}" for part in (mask & start, start & ~mask, mask & ~start)]
    assert ["007", *counts] in [line.split()[:4] for line in result.stdout.splitlines()]
    assert "too thick" in cli("apply", "p/007.npy", "--strategy", "raw", "--out", "raw.tif", "--workers", 0).stderr
    np.save("p/007.npy", volume[..., :10])
    assert (
        "100% of the surface was dropped"
        in cli("apply", "p/007.npy", "--strategy", "median_vote", "--out", "voted.tif", "--workers", 0).stderr
    )


@pytest.mark.parametrize("command", [partial(sheetlab.apply, strategy="raw"), sheetlab.ingest])
def test_a_second_command_into_one_folder_is_refused(monkeypatch, command):
    shutil.copytree("p", "q")
    refusals, read = [], Stored.read_surface

    def start_another(stored):
        with ThreadPoolExecutor(1) as pool:
            refusals.append(str(pool.submit(command, "q", out="out", workers=0).exception()))
        return read(stored)

    monkeypatch.setattr(Stored, "read_surface", start_another)
    command("p", out="out", workers=0)
    assert refusals == ["out: another command is writing it now; wait, or choose another output"] * 2

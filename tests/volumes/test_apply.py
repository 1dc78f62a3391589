import dataclasses
import errno
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageSequence
from scipy import ndimage

import sheetlab
from sheetlab.errors import InputError, SheetlabError
from sheetlab.plans.plan import Entry, Plan
from sheetlab.volumes.cache import read_stamp
from sheetlab.volumes.cases import find_cases
from sheetlab.volumes.fusion import Fusion
from sheetlab.volumes.read import read_array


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
    result = sheetlab.apply("p", Plan("plan", strategies, "raw", cases={"008": Entry("strict")}), "masks", workers=0)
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

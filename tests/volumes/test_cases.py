import os
import pickle
import zipfile

import nibabel
import numpy as np
import pytest
import tifffile

import sheetlab
from sheetlab.errors import InputError
from sheetlab.io.identity import fingerprint, is_unchanged
from sheetlab.volumes.cases import find_cases
from sheetlab.volumes.fusion import Fusion

SHAPE = (5, 6, 7)


def folder(path, value=0.25, names=("007", "010"), shape=SHAPE):
    path.mkdir(parents=True, exist_ok=True)
    for name in names:
        np.save(path / f"{name}.npy", np.full(shape, value))
    return path


def test_an_nnunet_folder_works_as_it_is(tmp_path):
    np.savez(tmp_path / "007.npz", probabilities=np.stack([np.full(SHAPE, 0.75), np.full(SHAPE, 0.25)]).astype("f2"))
    tifffile.imwrite(tmp_path / "007.tif", np.zeros(SHAPE, np.uint8))
    for name in ("007.pkl", "007.json", "plans.json", ".DS_Store", "._007.npz"):
        (tmp_path / name).write_text("not for sheetlab")
    (tmp_path / "logs").mkdir()
    (case,) = pickle.loads(pickle.dumps(find_cases(tmp_path)))
    assert case.id == "007"
    assert (case.load_probabilities() == 0.25).all()


def test_two_files_that_claim_one_id(tmp_path):
    tifffile.imwrite(folder(tmp_path) / "007.tif", np.ones(SHAPE, np.uint8))
    with pytest.raises(InputError, match=r"007\.npy and .*007\.tif both claim.*rename"):
        find_cases(tmp_path)


@pytest.mark.parametrize("entry", ["../a.tif", "/a.tif", "x/../../a.txt", "..\\a.tif", "C:\\a.tif"])
def test_a_zip_entry_that_points_outside(tmp_path, entry):
    with zipfile.ZipFile(tmp_path / "submission.zip", "w") as archive:
        archive.writestr(entry, "")
    with pytest.raises(InputError, match=r"submission\.zip: its entry .* points outside"):
        find_cases(tmp_path / "submission.zip")


def test_pairing(tmp_path):
    predictions, labels = folder(tmp_path / "p"), folder(tmp_path / "l", 1, ["007", "010", "011"])
    cases = find_cases(predictions, labels)
    assert ([case.id for case in cases], cases.unused_labels) == (["007", "010"], 1)
    assert find_cases(predictions / "007.npy", labels / "011.npy")[0].paths[1].name == "011.npy"
    folder(predictions, names=["7"])
    with pytest.raises(InputError, match=r"7\.npy: no label in .* for case '7'"):
        find_cases(predictions, labels)
    assert len(find_cases(predictions, labels, only=["010"])) == 1


@pytest.mark.parametrize(("shape", "remedy"), [((5, 6, 8), "same voxel grid"), ((7, 6, 5), "axes")])
def test_mismatched_shapes(tmp_path, shape, remedy):
    with pytest.raises(InputError, match=rf"p/007\.npy: its shape, 5 x 6 x 7, does not match .*l/007\.npy.*{remedy}"):
        find_cases(folder(tmp_path / "p"), folder(tmp_path / "l", 1, shape=shape))


def test_an_empty_folder(tmp_path):
    with pytest.raises(InputError, match="holds no volumes"):
        find_cases(tmp_path)


@pytest.mark.parametrize(
    ("value", "ignore", "accepted"),
    [
        (np.uint8(2), 2, True),
        (2.0, 2, True),
        (True, None, True),
        (np.uint8(255), 255, True),
        (-1, -1, True),
        (np.uint8(2), 255, False),
        (np.uint8(2), None, False),
        (np.uint8(255), 2, False),
        (np.uint8(255), -1, False),
        (258, 2, False),
        (0.5, 2, False),
        (np.nan, 2, False),
    ],
)
def test_label_values(tmp_path, value, ignore, accepted):
    case = find_cases(folder(tmp_path / "p"), folder(tmp_path / "l", value))[0]
    if accepted:
        label = case.load_label(ignore_label=ignore)
        assert (label == value).all() and label.dtype == (np.int16 if ignore == -1 else np.uint8)
    else:
        with pytest.raises(InputError, match=r"l/007\.npy: the label has stray values .* in 210 voxels"):
            case.load_label(ignore_label=ignore)


@pytest.mark.parametrize(
    "text",
    [
        "007\n012\n",
        "\ufeff012\r\n\r\n 007 \r\n",
        "# held out, for now\n007.tif\n012.tif",
        'Fold 1\nScroll;"ID"\n010;"007"\n;\n010;012\n',
        "007\n# cases\n012\n",
        "# ids\n007\n  # case, id\n012\n",
        "# id,scroll_id\n007,26002\n# 010,26002\n012,26002\n",
        "scroll,id\n26002,007\n#26002,010\n26002,012\n",
        "id,scroll_id\n007,26002\n012,26002\n",
    ],
)
def test_lists_of_ids_as_people_save_them(tmp_path, text):
    (tmp_path / "ids.csv").write_text(text, encoding="utf-8", newline="")
    cases = find_cases(folder(tmp_path, names=["007", "010", "012"]), only=tmp_path / "ids.csv")
    assert [case.id for case in cases] == ["007", "012"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("7", "leading zeros"), ("x", "the ids are"), ("\n", "lists no ids"), ("007\ncases\n010", "reads as a header")],
)
def test_bad_lists_of_ids(tmp_path, text, message):
    (tmp_path / "ids.txt").write_text(text)
    with pytest.raises(InputError, match=rf"ids\.txt.*{message}"):
        find_cases(folder(tmp_path), only=tmp_path / "ids.txt")


def test_subfolders_are_sources(tmp_path):
    a, b = folder(tmp_path / "a", 0.25), folder(tmp_path / "b", 0.75)
    case = find_cases(tmp_path)[0]
    assert case == find_cases({"a": a, "b": b})[0]
    assert (case.load_probabilities() == 0.5).all()
    assert (case.load_probabilities(Fusion.of("mean", {"a": 3, "b": 1})) == 0.375).all()
    assert (case.load_probabilities(Fusion.of("min", {"b": 1})) == 0.75).all()
    with pytest.raises(InputError, match="one subfolder for each"):
        find_cases(a)[0].load_probabilities(Fusion.of("mean", {"a": 1, "b": 1}))
    with pytest.raises(InputError, match="labels would count as a source"):
        find_cases(tmp_path, b)
    (b / "010.npy").unlink()
    with pytest.raises(InputError, match="b: no prediction for case '010'"):
        find_cases(tmp_path)


def test_the_fingerprint_follows_the_data_not_the_folder(tmp_path):
    before = fingerprint(find_cases(folder(tmp_path / "a"))[0].paths)
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert is_unchanged(find_cases(moved)[0].paths, before)
    os.utime(folder(moved, 0.5) / "007.npy", (1, 1))
    assert not is_unchanged(find_cases(moved)[0].paths, before)


def test_an_id_is_the_name_less_its_known_suffixes(tmp_path):
    names = ["PHerc1_7.91um_z100", "PHerc1_7.91um_z200"]
    predictions, labels = folder(tmp_path / "p", names=names), folder(tmp_path / "l", 1, ["PHerc1_7.91um_z900"])
    tifffile.imwrite(predictions / "v1.2.OME.TIFF", np.zeros(SHAPE, "f4"))
    assert [case.id for case in find_cases(predictions)] == [*names, "v1.2"]
    assert [case.id for case in find_cases(predictions, only=[f"{names[1]}.npy", "v1.2"])] == [names[1], "v1.2"]
    with pytest.raises(InputError, match="no label"):
        find_cases(predictions, labels, only=names)
    for name in names:
        sheetlab.apply(predictions / f"{name}.npy", "raw", tmp_path / "masks", workers=0)
    assert [case.id for case in find_cases(tmp_path / "masks")] == names


@pytest.mark.parametrize("name", ["9.zarr", "9.tif", "9.zarr.zip", "9.npy.gz", "9.h5", "9.tif.part"])
def test_a_case_that_cannot_be_read_is_never_passed_over(tmp_path, name):
    path = folder(tmp_path) / name
    path.write_bytes(b"PK") if name.count(".") > 1 or name.endswith("h5") else path.symlink_to("nowhere")
    (tmp_path / "007.npy.gz").write_bytes(b"a packed copy of a case that is there")
    with pytest.raises(InputError, match=name):
        find_cases(tmp_path)
    assert len(find_cases(tmp_path, only=["007", "010"])) == 2


def test_nnunets_folds_are_pooled_as_one_model(tmp_path):
    for fold, names in {"0": ["007"], "1": ["010", "011"], "all": ["007", "010", "011"]}.items():
        folder(tmp_path / "trainer" / f"fold_{fold}" / "validation", 0.75 if fold == "all" else 0.25, names)
    for path in (tmp_path, tmp_path / "trainer"):
        cases = find_cases(path)
        assert (cases.sources, list(cases.by_id)) == (("trainer",), ["007", "010", "011"])
        assert all((case.load_probabilities() == 0.25).all() for case in cases)
    folder(tmp_path / "trainer/fold_2/validation", names=["007"])
    with pytest.raises(InputError, match=r"fold_0.*fold_2.*both claim"):
        find_cases(tmp_path)


BLOB = np.random.default_rng(0).random((6, 6, 6), np.float32)


@pytest.mark.parametrize(
    "probabilities",
    [[1 - BLOB.T, BLOB.T], [BLOB, 1 - BLOB], [1 - BLOB[1:], BLOB[1:]], [BLOB, BLOB / 4]],
    ids=["reoriented", "stale", "cropped", "regions"],
)
def test_nnunets_probabilities_must_agree_with_its_mask(tmp_path, probabilities):
    tifffile.imwrite(tmp_path / "007.tif", (BLOB > 0.5).astype(np.uint8))
    np.savez(tmp_path / "007.npz", probabilities=np.array([1 - BLOB, BLOB], "f2"))
    assert np.array_equal(find_cases(tmp_path)[0].load_probabilities(), BLOB.astype("f2"))
    np.savez(tmp_path / "007.npz", probabilities=probabilities)
    with pytest.raises(InputError, match=r"007\.npz: disagrees with the mask 007\.tif"):
        find_cases(tmp_path)[0].load_probabilities()


@pytest.mark.parametrize(("dtype", "encoding"), [("uint8", None), ("float32", "uint8")])
@pytest.mark.parametrize("only", [None, ["air"]])
def test_a_folder_has_one_encoding(tmp_path, dtype, encoding, only):
    air = np.random.default_rng(0).integers(0, 2, SHAPE)
    np.save(tmp_path / "air.npy", air.astype(dtype))
    np.save(tmp_path / "papyrus.npy", np.random.default_rng(1).integers(0, 256, SHAPE).astype(dtype))
    expected = (air / 255).astype(np.float32)
    assert np.array_equal(find_cases(tmp_path, only=only, encoding=encoding)[0].load_probabilities(), expected)
    sheetlab.ingest(tmp_path, tmp_path / "cache", cases=only, encoding=encoding, workers=0)
    assert np.array_equal(find_cases(tmp_path / "cache")[0].load_probabilities(), expected)


def test_a_folder_of_masks_stays_masks_unless_they_are_of_two_kinds(tmp_path):
    mask = (BLOB > 0.5).astype(np.uint8)
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", mask)
    assert np.array_equal(find_cases(tmp_path)[0].load_probabilities(), mask)
    np.save(tmp_path / "b.npy", 255 * mask)
    with pytest.raises(InputError, match="ambiguous"):
        find_cases(tmp_path)


def test_a_zips_list_of_entries_is_read_once(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for path in folder(tmp_path / "p", names=range(30)).iterdir():
            archive.write(path, path.name)
    opened, original = [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda path: opened.append(path) or original(path))
    assert len([case.load_probabilities() for case in find_cases(tmp_path / "all.zip")]) == 30
    assert len(opened) <= 3


def test_a_prediction_saved_in_another_orientation_is_refused(tmp_path):
    volume = np.random.default_rng(0).random((10, 12, 14), np.float32)
    nibabel.save(nibabel.Nifti1Image((volume > 0.5).astype(np.uint8).T, np.diag([-1, -1, 1, 1.0])), tmp_path / "l.nii")
    image = nibabel.Nifti1Image(volume.T, np.diag([-1, -1, 1, 1.0]))
    nibabel.save(image, tmp_path / "same.nii")
    nibabel.save(nibabel.as_closest_canonical(image), tmp_path / "canonical.nii")
    assert sheetlab.score_cases(tmp_path / "same.nii", tmp_path / "l.nii", workers=0)["raw"].mean.surface_dice == 1
    with pytest.raises(InputError, match=r"canonical\.nii: the axes look mirrored"):
        sheetlab.score_cases(tmp_path / "canonical.nii", tmp_path / "l.nii", workers=0)

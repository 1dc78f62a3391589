import os
import pickle
import zipfile

import numpy as np
import pytest
import tifffile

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
    tifffile.imwrite(tmp_path / "007.tif", np.ones(SHAPE, np.uint8))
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
        "id,scroll_id\n007,26002\n012,26002\n",
    ],
)
def test_lists_of_ids_as_people_save_them(tmp_path, text):
    (tmp_path / "ids.csv").write_text(text, encoding="utf-8", newline="")
    cases = find_cases(folder(tmp_path, names=["007", "010", "012"]), only=tmp_path / "ids.csv")
    assert [case.id for case in cases] == ["007", "012"]


@pytest.mark.parametrize(("text", "message"), [("7", "leading zeros"), ("x", "the ids are"), ("\n", "lists no ids")])
def test_bad_lists_of_ids(tmp_path, text, message):
    (tmp_path / "ids.txt").write_text(text)
    with pytest.raises(InputError, match=rf"ids\.txt: .*{message}"):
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

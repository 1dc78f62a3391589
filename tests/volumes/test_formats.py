import gzip
import json
import pickle
import shutil
import sys
import zipfile

import nibabel
import numcodecs
import numpy as np
import pytest
import SimpleITK
import tifffile
import zarr
from PIL import Image

import sheetlab
from sheetlab.errors import InputError, SheetlabError
from sheetlab.volumes.cache import write_volume
from sheetlab.volumes.cases import find_cases
from sheetlab.volumes.read import open_store, read_array

BYTES = np.random.default_rng(0).integers(0, 256, (7, 9, 11), np.uint8)
FLOATS = (BYTES / 255).astype(np.float32)
CLASSES = np.stack([1 - FLOATS, FLOATS])


def save_npy(path, array):
    with path.open("wb") as file:
        np.save(file, array)


def save_itk(path, array, vector=False, compress=False):
    lower = path.with_name(path.name.lower())
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(array, isVector=vector), lower, compress)
    lower.rename(path)


def save_pillow(path, array, compression="tiff_lzw"):
    first, *rest = map(Image.fromarray, array)
    first.save(path, format="TIFF", save_all=True, append_images=rest, compression=compression)


def save_pages(path, array):
    with tifffile.TiffWriter(path) as tiff:
        for page in array:
            tiff.write(page)


def save_ome(path, array, version=2, axes="tczyx"):
    levels = [
        {"path": f"s{n}", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 8 << n, 4 << n, 2 << n]}]}
        for n in range(2)
    ]
    pyramid = {"multiscales": [{"axes": [{"name": n, "unit": "micrometer"} for n in axes], "datasets": levels}]}
    group = zarr.create_group(path, zarr_format=version, attributes=pyramid if version == 2 else {"ome": pyramid})
    group.create_array("s0", data=array[None, None])
    group.create_array("s1", data=array[None, None, ::2, ::2, ::2])


def save_zip(path, array):
    tifffile.imwrite(path.with_name("inner.tif"), array)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path.with_name("inner.tif"), "masks/007.TIF")
        archive.writestr("__MACOSX/masks/._007.TIF", "litter")
        archive.writestr("readme.txt", "side file")


FORMS = {
    "007.v2.zarr": lambda path: zarr.create_array(path, data=BYTES, zarr_format=2),
    "007.v3.ZARR": lambda path: zarr.create_array(path, data=CLASSES, chunks=(1, 4, 4, 4)),
    "007.bare-group": lambda path: zarr.create_group(path).create_array("volume", data=FLOATS),
    "007.ome4.zarr": lambda path: save_ome(path, BYTES),
    "007.ome5.zarr": lambda path: save_ome(path, FLOATS, 3),
    "007.cache.zarr": lambda path: write_volume(path, BYTES),
    "007.lzw.tif": lambda path: tifffile.imwrite(path, BYTES, compression="lzw"),
    "007.big.TIFF": lambda path: tifffile.imwrite(path, FLOATS, byteorder=">", bigtiff=True),
    "007.classes.tif": lambda path: tifffile.imwrite(path, CLASSES),
    "007.imagej.tif": lambda path: tifffile.imwrite(path, CLASSES.swapaxes(0, 1), imagej=True),
    "007.one-directory.tif": lambda path: tifffile.imwrite(path, BYTES, imagej=True, truncate=True),
    "007.ome.tif": lambda path: tifffile.imwrite(path, BYTES, metadata={"axes": "ZYX"}),
    "007.pillow.tif": lambda path: save_pillow(path, BYTES),
    "007.pages.tif": lambda path: save_pages(path, FLOATS),
    "007.itk.tif": lambda path: save_itk(path, BYTES),
    "007.NPY": lambda path: save_npy(path, (BYTES / 255).astype(">f8")),
    "007.fortran.npy": lambda path: save_npy(path, np.asfortranarray(FLOATS[None, ..., None])),
    "007.three.npz": lambda path: np.savez_compressed(path, probabilities=[*CLASSES, FLOATS * 0], other=[1]),
    "007.old.npz": lambda path: np.savez(path, softmax=CLASSES),
    "007.sole.npz": lambda path: np.savez(path, np.moveaxis(CLASSES, 0, -1)),
    "007.nii": lambda path: save_itk(path, BYTES),
    "007.NII.GZ": lambda path: save_itk(path, FLOATS),
    "007.Nii.gz": lambda path: save_itk(path, FLOATS),
    "007.4d.nii.gz": lambda path: save_itk(path, CLASSES),
    "007.vector.nii": lambda path: save_itk(path, np.moveaxis(CLASSES, 0, -1), vector=True),
    "007.NRRD": lambda path: save_itk(path, FLOATS, compress=True),
    "007.vector.nrrd": lambda path: save_itk(path, np.moveaxis(CLASSES, 0, -1), vector=True),
    "007.MHA": lambda path: save_itk(path, BYTES, compress=True),
    "007.mhd": lambda path: save_itk(path, FLOATS),
    "submission.ZIP": lambda path: save_zip(path, BYTES),
}


@pytest.mark.parametrize("name", FORMS)
def test_one_prediction_reads_the_same_in_every_form(tmp_path, name):
    FORMS[name](tmp_path / name)
    (case,) = find_cases(tmp_path / name)
    assert (case.id.partition(".")[0], case.shape) == ("007", BYTES.shape)
    assert np.array_equal(case.load_probabilities(), FLOATS)


def test_every_form_gives_one_score(tmp_path):
    label = (np.roll(FLOATS, 1) > 0.3).astype(np.uint8)
    scores = set()
    for name, save in FORMS.items():
        save(tmp_path / name)
        scores.add(sheetlab.score(find_cases(tmp_path / name)[0].load_probabilities(), label).score)
    assert scores == {sheetlab.score(BYTES > 127, label).score}


@pytest.mark.parametrize("kept", [0, 0.02, 0.3, 0.6, 0.9])
@pytest.mark.parametrize("name", [name for name in FORMS if "zarr" not in name.lower() and "group" not in name])
def test_a_cut_off_file_is_never_read_as_something_else(tmp_path, name, kept):
    path = tmp_path / name
    FORMS[name](path)
    victim = path.with_suffix(".raw") if name.endswith(".mhd") else path
    victim.write_bytes(victim.read_bytes()[: int(victim.stat().st_size * kept)])
    with pytest.raises(InputError, match=f"{name}.*(cut off|missing)"):
        find_cases(path)[0].load_probabilities()


def test_a_cut_off_chunk_or_store(tmp_path):
    write_volume(tmp_path / "a.zarr", BYTES)
    chunk = tmp_path / "a.zarr/c/0/0/0"
    chunk.write_bytes(chunk.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"a\.zarr.*cut off"):
        read_array(tmp_path / "a.zarr")
    (tmp_path / "a.zarr/zarr.json").unlink()
    with pytest.raises(InputError, match=r"a\.zarr.*no zarr metadata"):
        find_cases(tmp_path)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha", "a.tif"])
def test_nan_reaches_the_check_in_every_format(tmp_path, name):
    save_itk(tmp_path / name, np.where(BYTES[0, 0, 0] == BYTES, np.nan, FLOATS))
    with pytest.raises(InputError, match=f"{name}: holds NaN"):
        find_cases(tmp_path)[0].load_probabilities()


def test_pickles_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}], object))
    np.savez(tmp_path / "b.npz", probabilities=np.array([{}], object))
    (tmp_path / "c.npy").write_bytes(pickle.dumps(FLOATS))
    zarr.create_array(tmp_path / "d.zarr", shape=(2, 2, 2), dtype=str, zarr_format=2, compressors=numcodecs.Pickle())
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"{path.name}: holds pickled objects"):
            read_array(path)


def test_headers_that_claim_an_absurd_size(tmp_path):
    huge = (30_000,) * 3
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": huge})
    with zipfile.ZipFile(tmp_path / "b.npz", "w") as archive:
        archive.write(tmp_path / "a.npy", "probabilities.npy")
    zarr.create_array(tmp_path / "c.zarr", shape=huge, chunks=(192,) * 3, dtype="uint8")
    zarr.create_array(tmp_path / "h.zarr", shape=(999,) * 3, chunks=(1, 1, 1), dtype="uint8")
    header = nibabel.Nifti1Header()
    header.set_data_shape(huge)
    (tmp_path / "d.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4)))
    (tmp_path / "e.nrrd").write_text("NRRD0004\ntype: float\ndimension: 3\nsizes: 30000 30000 30000\nencoding: raw\n\n")
    (tmp_path / "f.mha").write_text(
        "ObjectType = Image\nNDims = 3\nDimSize = 30000 30000 30000\nElementType = MET_FLOAT\nElementDataFile = LOCAL\n"
    )
    save_pillow(tmp_path / "g.tif", BYTES)
    with tifffile.TiffFile(tmp_path / "g.tif", mode="r+b") as tiff:
        for tag in ("ImageWidth", "ImageLength"):
            tiff.pages[0].tags[tag].overwrite(60_000)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"{path.name}: .* the limit"):
            find_cases(path)


def test_tiff_pages_of_different_sizes(tmp_path):
    save_pages(tmp_path / "a.tif", [BYTES[0], BYTES[1], BYTES[2].T])
    with pytest.raises(InputError, match="differ in size"):
        read_array(tmp_path / "a.tif")


def test_read_array_leaves_values_and_axes_alone(tmp_path):
    image = BYTES[0].astype(np.uint16) * 200
    tifffile.imwrite(tmp_path / "cell.ome.tiff", image)
    save_pillow(tmp_path / "plain.tif", image[None])
    for path in tmp_path.iterdir():
        assert read_array(path).dtype == np.uint16
        assert np.array_equal(read_array(path), image)


def test_missing_files_formats_and_extras(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"typo\.zarr: No such file"):
        read_array(tmp_path / "typo.zarr")
    assert not any(tmp_path.iterdir())
    (tmp_path / "a.png").touch()
    with pytest.raises(InputError, match="use one of"):
        read_array(tmp_path / "a.png")
    save_itk(tmp_path / "a.mha", BYTES)
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    with pytest.raises(SheetlabError, match="pip install SimpleITK"):
        read_array(tmp_path / "a.mha")


@pytest.mark.parametrize("version", [2, 3])
def test_a_pyramid_opens_lazily_at_a_level(tmp_path, version):
    save_ome(tmp_path / "scroll.zarr", BYTES, version)
    store = open_store(tmp_path / "scroll.zarr", 1)
    assert (store.shape, store.voxel_size, store.units) == ((4, 5, 6), (16, 8, 4), ("micrometer",) * 3)
    assert np.array_equal(store.read(np.s_[1:3, :, 2:]), BYTES[::2, ::2, ::2][1:3, :, 2:])
    with pytest.raises(InputError, match="no level 2; choose from 0 to 1"):
        open_store(tmp_path / "scroll.zarr", 2)


def test_a_pyramid_with_its_axes_in_another_order(tmp_path):
    save_ome(tmp_path / "a.zarr", BYTES, axes="tcxyz")
    with pytest.raises(InputError, match="order xyz"):
        read_array(tmp_path / "a.zarr")


def test_a_volume_of_many_chunks_comes_back_whole(tmp_path):
    volume = np.random.default_rng(0).random((161, 2, 330), np.float32)
    write_volume(tmp_path / "a.zarr", volume)
    assert np.array_equal(read_array(tmp_path / "a.zarr"), volume)


def test_a_cache_from_a_later_release(tmp_path):
    write_volume(tmp_path / "a.zarr", BYTES, {"format": 2})
    with pytest.raises(InputError, match="later sheetlab"):
        read_array(tmp_path / "a.zarr")


def test_a_chunk_lost_from_the_cache_is_noticed(tmp_path):
    volume = np.zeros((170, 4, 330), np.uint8)
    volume[:, :, :200] = 200  # the last third is empty, so zarr writes no chunk for it
    write_volume(tmp_path / "a.zarr", volume)
    assert np.array_equal(read_array(tmp_path / "a.zarr"), volume)
    (tmp_path / "a.zarr/c/1/0/1").unlink()
    with pytest.raises(InputError, match=r"a\.zarr: has lost chunks, and holds 3 of 4"):
        read_array(tmp_path / "a.zarr")
    with pytest.raises(InputError, match="lost chunks"):
        sheetlab.apply(tmp_path / "a.zarr", "raw", tmp_path / "mask.zarr", block=64, workers=0)


@pytest.mark.parametrize(("actual", "declared"), [("/", None), ("/", "."), (".", "/")])
def test_chunks_are_found_whatever_separator_is_declared(tmp_path, actual, declared):
    keys = {"name": "v2", "separator": actual}
    zarr.create_array(tmp_path / "a.zarr", data=BYTES, chunks=(4, 4, 4), zarr_format=2, chunk_key_encoding=keys)
    metadata = json.loads((tmp_path / "a.zarr/.zarray").read_text())
    del metadata["dimension_separator"]
    (tmp_path / "a.zarr/.zarray").write_text(
        json.dumps(metadata | ({"dimension_separator": declared} if declared else {}))
    )
    assert np.array_equal(read_array(tmp_path / "a.zarr"), BYTES)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_a_level_that_only_consolidated_metadata_has(tmp_path, version):
    save_ome(tmp_path / "a.zarr", BYTES, version)
    zarr.consolidate_metadata(tmp_path / "a.zarr")
    shutil.rmtree(tmp_path / "a.zarr/s0")
    with pytest.raises(InputError, match="level 0 is listed but absent"):
        read_array(tmp_path / "a.zarr")
    assert open_store(tmp_path / "a.zarr", 1).shape == (4, 5, 6)


@pytest.mark.parametrize("options", [{}, {"imagej": True, "metadata": {"axes": "ZYX"}}])
def test_a_tiff_of_two_series_is_never_read_in_part(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", BYTES[:5], **options)
    tifffile.imwrite(tmp_path / "a.tif", BYTES[2:], append="force", photometric="minisblack")
    with pytest.raises(InputError, match="only 5 of its 10 pages"):
        find_cases(tmp_path)


@pytest.mark.parametrize("listed", [["2", "3"], ["3", "2"], None])
def test_levels_go_by_name_and_scales_follow_from_shapes(tmp_path, listed):
    pyramid = {"multiscales": [{"datasets": [{"path": name} for name in listed]}]} if listed else {}
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=2, attributes=pyramid)
    group.create_array("2", data=BYTES)
    group.create_array("3", data=BYTES[:, ::2, ::2])
    finest, next_one = open_store(tmp_path / "a.zarr"), open_store(tmp_path / "a.zarr", 3)
    assert (finest.level, finest.shape, finest.voxel_size) == (2, BYTES.shape, (4, 4, 4))
    assert (next_one.shape, next_one.voxel_size) == ((7, 5, 6), (4, 8, 8))
    with pytest.raises(InputError, match="no level 0; choose from 2 to 3"):
        open_store(tmp_path / "a.zarr", 0)


def named_zarr(array, names):
    return lambda path: zarr.create_array(path.with_suffix(".zarr"), data=array, dimension_names=names)


def named_tiff(array, axes, **options):
    return lambda path: tifffile.imwrite(path, array, metadata={"axes": axes}, **options)


THIN = FLOATS[:2]


@pytest.mark.parametrize(
    "save",
    [
        named_zarr(np.stack([1 - THIN, THIN], 3), ["z", "y", "x", "c"]),
        named_zarr(np.stack([1 - THIN, THIN], 1)[None], ["time", "Z", "channel", "Y", "X"]),
        named_tiff(np.stack([1 - THIN, THIN], 1), "ZCYX", imagej=True),
        named_tiff(np.stack([1 - THIN, THIN], 1), "ZCYX", ome=True),
    ],
)
def test_named_axes_are_followed_where_lengths_would_mislead(tmp_path, save):
    save(tmp_path / "a.tif")
    assert np.array_equal(find_cases(tmp_path)[0].load_probabilities(), THIN)


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (named_zarr(FLOATS, ["x", "y", "z"]), "order xyz"),
        (named_zarr(CLASSES, ["t", "z", "y", "x"]), "as time"),
        (named_zarr(FLOATS[:3], ["c", "y", "x"]), "one 2D image"),
        (named_tiff(CLASSES, "TZYX", imagej=True), "as time"),
        (named_tiff(CLASSES, "TZYX", ome=True), "as time"),
        (lambda path: save_itk(path.with_suffix(".nrrd"), BYTES[..., :3], vector=True), "one 2D image"),
        (lambda path: save_itk(path.with_suffix(".mha"), BYTES[..., :3], vector=True), "one 2D image"),
        (named_tiff(FLOATS, "XYZ"), "order xyz"),
        (lambda path: tifffile.imwrite(path, BYTES[..., :3], photometric="rgb"), "one 2D image with 3 colours"),
        (lambda path: Image.fromarray(BYTES[..., :4].copy()).save(path), "one 2D image with 4 colours"),
    ],
)
def test_named_axes_that_make_no_volume_are_refused(tmp_path, save, message):
    save(tmp_path / "a.tif")
    with pytest.raises(InputError, match=message):
        find_cases(tmp_path)

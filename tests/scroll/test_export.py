"""`sheetlab sheets`: ids, their table, and surfaces as tifxyz and OBJ."""

import csv
import json
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
import tifffile
import trimesh
import vesuvius_reader
import yaozarrs
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import KDTree
from scrolls import chain, store

import sheetlab
from shapes import seeds
from sheetlab import InputError
from sheetlab.api import sheets as api
from sheetlab.kernels.bits import BitMask
from sheetlab.scroll.passes import without_kaggle
from sheetlab.sheets import table
from sheetlab.sheets.flattening import flatten
from sheetlab.sheets.surfaces import STEP
from sheetlab.volumes import pyramid

SHAPE = 64, 72, 80


def height(z, x, base):
    return base + 7 * np.sin(x / 14) + z / 8


def two_sheets():
    """Wavy and 3 voxels thick. The first has a hole around (z, x) = (32, 40)."""
    z, y, x = np.indices(SHAPE)
    first, second = (np.exp(-(((y - height(z, x, base)) / 2) ** 2)) for base in (18, 46))
    return np.rint(255 * np.maximum(first * (np.hypot(z - 32, x - 40) > 8), second)).astype(np.uint8)


@pytest.fixture(scope="module")
def traced():
    return sheetlab.trace_sheets(two_sheets())


def read_ids(folder):
    return zarr.open_array(f"{folder}/ids.zarr/0", mode="r")[...]


def read_points(folder):
    points = np.stack([tifffile.imread(folder / f"{axis}.tif") for axis in "zyx"], axis=-1)
    assert points.dtype == np.float32
    return np.where(points == -1, np.nan, points)


def steps_of(points):
    steps = np.concatenate([np.linalg.norm(np.diff(points, axis=axis), axis=-1).ravel() for axis in (0, 1)])
    return steps[~np.isnan(steps)]


def assert_same_sheets(ids, rows, expected_ids, expected_rows):
    """Up to renaming."""
    pairs = np.unique([ids.ravel(), expected_ids.ravel()], axis=1)[:, int(not ids.all()) :]
    assert np.array_equal(ids > 0, expected_ids > 0)
    assert pairs.shape[1] == len(rows) == len(expected_rows) == ids.max()
    for ours, theirs in pairs.T:
        row, expected = rows[ours - 1], expected_rows[theirs - 1]
        assert astuple(row)[:5] == (ours, *astuple(expected)[1:5])
        assert (row.mean_probability, row.interpolated) == pytest.approx(astuple(expected)[5:7], abs=1e-3)
        assert ids[row.seed] == ours


def test_each_sheet_has_an_id_a_row_and_an_even_surface(traced):
    assert [sheet.id for sheet in traced.table] == [1, 2] == sorted({surface.sheet for surface in traced.surfaces})
    assert np.array_equal(traced.ids > 0, without_kaggle(sheetlab.load_strategy("default"))(two_sheets()))
    holed, whole = traced.table
    slopes = np.gradient(height(*np.indices((64, 80)), 0))
    assert whole.area == pytest.approx(np.sqrt(1 + slopes[0] ** 2 + slopes[1] ** 2).sum(), rel=0.08)
    assert 0.005 < holed.interpolated < 0.05 and whole.interpolated == 0
    assert whole.mean_probability == pytest.approx(two_sheets()[traced.ids == 2].mean() / 255, abs=1e-3)
    for sheet in traced.table:
        assert traced.ids[sheet.seed] == sheet.id and two_sheets()[sheet.seed] > 200
        assert ndimage.find_objects(traced.ids)[sheet.id - 1] == tuple(map(slice, sheet.start, sheet.stop))
    for surface in traced.surfaces:
        z, y, x = surface.points[surface.valid].T
        assert np.abs(y - height(z, x, (18, 46)[surface.sheet - 1])).max() < 1.5
        assert np.abs(steps_of(surface.points) / STEP - 1).max() < 0.05
        assert np.nanmean(np.diff(surface.points[..., 0], axis=0)) > 0.9 * STEP  # rows run down z
        from_hole = np.hypot(z - 32, x - 40) if surface.sheet == 1 else np.full_like(z, 99)
        assert surface.interpolated[surface.valid][from_hole < 3].all()
        assert not surface.interpolated[surface.valid][from_hole > 16].any()
        assert (surface.confidence[surface.valid][from_hole < 5] < 0.1).all()
        assert (surface.confidence[surface.valid][from_hole > 12] > 0.7).all()
    assert sum(surface.interpolated.sum() for surface in traced.surfaces) > 3
    assert sum(surface.valid.sum() for surface in traced.surfaces) * STEP**2 > 0.9 * (holed.area + whole.area)


def rolled(radius, length, width=60, pitch=0.0):
    """Surfels 3 voxels apart on a sheet that is rolled around z, with a little noise, and their neighbours."""
    places = np.mgrid[0:width:3, 0:length:3].reshape(2, -1)
    z, along = places + np.random.default_rng(0).uniform(-0.5, 0.5, places.shape)
    angles = along / radius
    normals = np.column_stack([0 * z, np.sin(angles), np.cos(angles)])
    positions = normals * (radius + pitch * (angles - angles.mean()) / (2 * np.pi))[:, None] + np.outer(z, [1, 0, 0])
    distances, near = KDTree(positions).query(positions, range(2, 14))
    return positions, normals, np.where(distances < 5, near, -1)


@pytest.mark.parametrize(("radius", "turns", "pitch", "most_charts"), [(8, 0.6, 0, 1), (40, 2.3, 7, 1), (40, 1, 0, 4)])
def test_a_fold_a_spiral_and_a_closed_tube_are_laid_flat_with_even_steps(radius, turns, pitch, most_charts):
    positions, normals, neighbours = rolled(radius, turns * 2 * np.pi * radius, pitch=pitch)
    charts = flatten(positions, normals, neighbours, 3)
    grids = [chart.sample(STEP, 3)[0] for chart in charts]
    assert (1 if turns != 1 else 2) <= len(charts) <= most_charts
    points = np.concatenate([grid[~np.isnan(grid[..., 0])] for grid in grids])
    assert KDTree(points).query(positions)[0].max() < 0.75 * STEP
    for grid in grids:
        assert np.quantile(np.abs(steps_of(grid) / STEP - 1), 0.99) < 0.06
        assert np.nanmean(np.diff(grid[..., 0], axis=0)) > 0.99 * STEP
    if not pitch:
        assert np.quantile(np.abs(np.hypot(points[:, 1], points[:, 2]) - radius), 0.9) < 0.5


def test_a_region_of_a_level_is_exported_in_the_scrolls_coordinates(cli, traced):
    group = zarr.create_group("scroll.zarr", zarr_format=2)
    group.create_array("0", shape=(600, 400, 400), dtype="u1")
    group.create_array("1", shape=(300, 200, 200), dtype="u1", chunks=(64,) * 3)[101:165, 100:172, 60:140] = (
        two_sheets()
    )
    options = "--level 1 --region 101:165,100:172,60:140 --voxel-size 5 --out out"
    done = cli("sheets", "scroll.zarr", *options.split())
    assert done.returncode == 0, done.stderr
    yaozarrs.validate_zarr_store("out/scroll/ids.zarr")
    assert np.array_equal(read_ids("out/scroll"), np.pad(traced.ids, [(101, 135), (100, 28), (60, 60)]))
    rows = list(csv.DictReader(Path("out/scroll/sheets.csv").read_text().splitlines()))
    assert [read_ids("out/scroll")[tuple(int(row[f"seed_{axis}"]) for axis in "zyx")] for row in rows] == [1, 2]
    assert float(rows[0]["area_cm2"]) == pytest.approx(float(rows[0]["area"]) * 1e-6, rel=1e-3)
    assert (rows[0]["z_start"], rows[0]["z_stop"]) == ("101", "165")

    folders = sorted(Path("out/scroll/tifxyz").iterdir())
    assert folders[0].name == "scroll_z101_y100_x60_sheet001_1"
    for folder, surface in zip(folders, traced.surfaces, strict=True):
        points, meta = read_points(folder), json.loads((folder / "meta.json").read_text())
        assert np.allclose(points, 2 * (surface.points + np.array([101, 100, 60])) + 0.5, equal_nan=True)
        box = [pick(points, axis=(0, 1))[::-1].tolist() for pick in (np.nanmin, np.nanmax)]
        assert meta == {"format": "tifxyz", "type": "seg", "uuid": folder.name, "scale": [0.125] * 2, "bbox": box}
        assert np.array_equal(tifffile.imread(folder / "interpolated.tif"), 255 * surface.interpolated)
        assert np.array_equal(tifffile.imread(folder / "confidence.tif"), surface.confidence)
        mesh = trimesh.load_mesh(f"out/scroll/obj/{folder.name}.obj", process=False)
        assert np.allclose(mesh.bounds, box, atol=1e-3) and mesh.is_winding_consistent
        assert mesh.area == pytest.approx(len(mesh.faces) * 32, rel=0.03)
        assert mesh.visual.uv.shape == (surface.valid.sum(), 2)


@pytest.mark.skipif(not vesuvius_reader.PACKAGE, reason="needs `pip install --no-deps vesuvius`")
def test_the_vesuvius_reader_opens_every_surface():
    tifffile.imwrite("cube.tif", two_sheets())
    (case,) = sheetlab.export_sheets("cube.tif", "out", workers=0).values()
    assert len(case.surfaces) >= 2
    for name in case.surfaces:
        points, step = vesuvius_reader.read_tifxyz(case.folder / "tifxyz" / name)
        assert np.array_equal(points, read_points(case.folder / "tifxyz" / name), equal_nan=True)
        assert step == pytest.approx(np.median(steps_of(points)), rel=0.02)


def test_block_wise_ids_are_the_in_memory_ones(traced, monkeypatch):
    monkeypatch.setattr(pyramid, "CHUNK", 11)
    (case,) = sheetlab.export_sheets(store("p.zarr", two_sheets(), 40), "out", block=40, workers=0).values()
    assert_same_sheets(read_ids(case.folder), case.table, traced.ids, traced.table)
    assert sorted(path.name for path in Path("out").glob("[!.]*/*")) == ["ids.zarr", "sheets.csv"]


@settings(max_examples=6)
@given(seeds, st.sampled_from([0.05, 0.12, 0.6, 1.0]))
def test_ids_join_across_tiles_whatever_the_mask(seed, density):
    rng = np.random.default_rng(seed)
    values = ((rng.random((17, 13, 14)) < density) * rng.uniform(0.11, 1, (17, 13, 14))).astype(np.float32)
    part = np.ascontiguousarray(values[1:, 3:])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pyramid, "CHUNK", 2)
        patch.setattr(api, "_strategy", lambda: chain(("threshold", {"level": 0.1})))
        (case,) = sheetlab.export_sheets(
            store("p.zarr", values, 20), "out", region="1:,3:,:", block=9, workers=0
        ).values()
    expected, _ = ndimage.label(np.pad(part > 0, [(1, 0), (3, 0), (0, 0)]), np.ones((3, 3, 3)))
    _, rows = table.measure(BitMask.pack(part > 0), part, tuple(slice(0, n) for n in part.shape), (0, 0, 0), part.shape)
    assert_same_sheets(read_ids(case.folder), case.table, expected, table.sheets_of(rows, part.shape, (1, 3, 0)))


@pytest.mark.parametrize("normal", [(1, 0, 0), (1, 1, 0), (1, 1, 1), (1, 2, 5)])
def test_the_area_of_a_disc_at_any_tilt(normal):
    places = np.moveaxis(np.indices((131,) * 3), 0, -1) - 65.2
    disc = (np.abs(places @ normal / np.linalg.norm(normal)) < 1.5) & (np.linalg.norm(places, axis=-1) < 60)
    _, rows = table.measure(BitMask.pack(disc), disc.astype(np.float32), (slice(0, 131),) * 3, (0, 0, 0), disc.shape)
    with_half_the_rim = np.pi * 60**2 + np.pi * 60 * 3
    assert table.sheets_of(rows, disc.shape)[0].area == pytest.approx(with_half_the_rim, rel=0.08)


@pytest.mark.parametrize("block", [None, 20])
def test_an_empty_volume_has_no_sheets_and_an_edited_output_is_kept(block):
    path = store("p.zarr", np.zeros((20, 20, 20), np.uint8), 20)
    for _ in range(2):
        assert sheetlab.export_sheets(path, "out", block=block, workers=0)["p"].table == ()
    assert not read_ids("out/p").any()
    Path("out/p/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="has changed since sheetlab wrote it"):
        sheetlab.export_sheets(path, "out", block=block, workers=0)

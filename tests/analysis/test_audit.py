"""Finding and mending the faults of labels."""

import csv
from itertools import combinations

import cc3d
import numpy as np
import pytest
import tifffile
from operations.scenes import X, Y, Z, betti, hole, pieces, sheet, within
from scipy import ndimage

import sheetlab
from sheetlab import InputError
from sheetlab.kernels.bits import BitMask
from sheetlab.sheets.bridges import _minimum_cuts
from sheetlab.sheets.mending import mend_label
from sheetlab.simulate import simulate_case

PAIR = sheet(20) | sheet(28)
BRIDGE = within((9, 12), (9, 12), (23, 28))


def mend(surface, ignored=None):
    nothing = np.zeros_like(surface)
    mended, faults = mend_label(BitMask.pack(surface), BitMask.pack(nothing if ignored is None else ignored))
    return mended.unpack(), faults


def audit(tmp_path, label, **options):
    np.save(tmp_path / "case.npy", label)
    result = sheetlab.audit(tmp_path / "case.npy", out=tmp_path / "out", repair=True, workers=0, **options)
    return tifffile.imread(tmp_path / "out/labels/case.tif"), result["case"]


@pytest.mark.parametrize("seed", range(12))
def test_a_bridge_and_a_hole_in_any_direction_are_found_and_mended(seed):
    rng = np.random.default_rng(seed)
    normal = rng.normal(size=3)
    normal /= np.linalg.norm(normal)
    points = np.moveaxis(np.indices((48, 48, 48)), 0, -1) - 23.3
    height, pitch = points @ normal, rng.uniform(5.5, 12)
    along = np.cross(normal, rng.normal(size=3))
    along *= 7 / np.linalg.norm(along)

    def rod(centre, radius):
        return np.linalg.norm(np.cross(points - centre, normal), axis=-1) <= radius

    clean = abs(abs(height) - pitch / 2) <= 1.5
    pinhole, bridge = rod(along, rng.uniform(1, 3)) & (height > 0), rod(-along, rng.uniform(0.9, 2.5))
    faulty = (clean & ~pinhole) | (bridge & (abs(height) < pitch / 2))
    assert mend(clean)[1] == []
    mended, faults = mend(faulty)
    found = {fault.kind: np.subtract(fault.position, 23.3) for fault in faults}
    assert len(faults) == 2 and np.linalg.norm(found["bridge"] + along) <= 3
    assert np.linalg.norm(found["hole"] - along - normal * pitch / 2) <= 3
    assert betti(mended) == betti(clean) and pieces(mended) == 2
    assert (mended ^ faulty).sum() == sum(fault.voxels for fault in faults) <= (clean ^ faulty).sum()
    assert mend(mended)[1] == []


@pytest.mark.parametrize("seed", range(5))
def test_a_cut_is_as_small_as_trying_every_one_finds(seed):
    mask = np.ones((3, 3, 6), bool)
    mask[..., 1:-1] = np.random.default_rng(seed).random((3, 3, 4)) < 0.4
    voxels = np.argwhere(mask)

    def parts(cut):
        rest = mask.copy()
        rest[tuple(voxels[list(cut)].T)] = False
        labels = ndimage.label(rest, np.ones((3, 3, 3)))[0]
        return labels[0, 0, 0] != labels[0, 0, -1]

    free = np.flatnonzero(voxels[:, 2] % 5)
    fewest = next(size for size in range(10) if any(map(parts, combinations(free, size))))
    cuts = list(_minimum_cuts(voxels, voxels[:, 2] == 0, voxels[:, 2] == 5, 10))
    assert len(cuts) == 2 and all(cut.sum() == fewest and parts(np.flatnonzero(cut)) for cut in cuts)


def test_two_bridges_make_a_tunnel_that_is_cut_and_not_plugged():
    mended, faults = mend(PAIR | BRIDGE | np.roll(BRIDGE, 6, 1))
    assert [fault.kind for fault in faults] == ["bridge", "bridge"] and betti(mended) == (2, 0, 0)
    assert mended[PAIR].all()


def test_cavities_specks_and_cracks():
    void, speck = within((8, 10), (8, 10), (21, 22)), within((5, 7), (5, 7), (50, 52))
    crack = within((20, 21), (4, 36))
    mended, faults = mend((sheet() & ~void & ~crack) | speck)
    assert sorted(fault.kind for fault in faults) == ["cavity", "hole", "speck"]
    assert betti(mended) == (1, 0, 0) and not mended[~sheet()].any()


def test_what_only_looks_like_a_fault_is_left_alone():
    waist = sheet() & ~((abs(Y - 20) < 2) & (abs(Z - 10) > 1))
    corner, thin = within((0, 2), (0, 2), (60, 62)), sheet(slope=1, thickness=0.7)
    grazing = ((X + Y) // 4 == 10) | ((X + Y - 1) // 4 == 11)
    assert (betti(grazing)[0], pieces(grazing)) == (2, 1)
    for surface in (
        waist,
        grazing,
        sheet() | corner,
        thin,
        sheet(thickness=6),
        np.zeros_like(waist),
        np.ones_like(waist),
    ):
        assert mend(surface)[1] == []
    assert mend(sheet() | within((5, 7), (5, 7), (50, 52)), ignored=X >= 52)[1] == []
    for seed in range(3):
        label = simulate_case(seed, 64)[1]
        assert mend(label == 1, label == 2)[1] == []


def test_what_no_small_change_mends_is_only_listed():
    island, fused = hole(5) & sheet(), sheet(23) & within((4, 20), (4, 20))
    for surface, ignored, kind in [
        (sheet() & ~island, island, "tunnel"),
        (sheet() | sheet(40) | fused, None, "contact"),
    ]:
        mended, faults = mend(surface, ignored)
        assert [(fault.kind, fault.repairable) for fault in faults] == [(kind, False)]
        assert np.array_equal(mended, surface)


def test_the_command_lists_the_worst_first_and_writes_mended_copies(tmp_path, cli):
    (labels := tmp_path / "labels").mkdir()
    ignore = 2 * (X > 60).astype(np.uint8)
    masks = {
        "clean": PAIR,
        "holed": PAIR & ~(hole(2) & sheet()),
        "<i>both": (PAIR & ~(hole(2, y=26) & sheet())) | BRIDGE,
    }
    for name, mask in masks.items():
        tifffile.imwrite(labels / f"{name}.tif", mask + ignore, photometric="minisblack")
    out = tmp_path / "out"
    assert "Add --repair" in cli("audit", labels, "--out", out, "--workers", 0).stdout and not (out / "labels").exists()
    assert (
        "faults in 2 of 3 labels" in cli("audit", "--labels", labels, "--out", out, "--repair", "--workers", 1).stdout
    )
    rows = list(csv.DictReader((out / "faults.csv").open()))
    assert [(row["case"], row["kind"]) for row in rows] == [
        ("<i>both", "bridge"),
        ("<i>both", "hole"),
        ("holed", "hole"),
    ]
    assert [rows[0][axis] for axis in "zyx"] == ["10", "10", "25"]
    page = (out / "audit.html").read_text()
    assert "<i>both" not in page and "&lt;i&gt;both" in page and page.count("<img") == 9
    assert (out / "labels/clean.tif").read_bytes() == (labels / "clean.tif").read_bytes()
    for name in masks:
        mended = tifffile.imread(out / f"labels/{name}.tif")
        assert betti(mended == 1) == (2, 0, 0) and np.array_equal(mended == 2, ignore == 2)
    again = sheetlab.audit(out / "labels", workers=0)
    assert not again.faulty and "None of the 3 labels" in again._repr_html_()
    assert "would change the input" in cli("audit", labels, "--out", tmp_path, "--repair").stderr


def test_instance_labels_say_which_sheets_touch(tmp_path):
    ids = np.zeros(PAIR.shape, np.uint16)
    ids[sheet(20) & ~hole(2, y=28) | BRIDGE], ids[sheet(28)] = 2, 300
    ids[sheet(50, thickness=1)], ids[sheet(51, thickness=1)] = 5, 6
    mended, label = audit(tmp_path, ids)
    contacts = {fault.sheets: fault.repairable for fault in label.faults if fault.kind == "contact"}
    assert contacts.keys() == cc3d.contacts(ids).keys() == {(2, 300), (5, 6)}
    assert [fault.sheets for fault in label.faults if fault.kind == "hole"] == [(2,)]
    assert mended.dtype == ids.dtype and cc3d.contacts(mended).keys() == {
        pair for pair in contacts if not contacts[pair]
    }
    assert contacts[2, 300] and all(betti(mended == value) == (1, 0, 0) for value in (2, 5, 6, 300))


def test_noise_is_refused_by_name_and_not_searched_in_part(tmp_path):
    np.save(tmp_path / "a.npy", (np.random.default_rng(0).random((80, 80, 80)) < 0.2).astype(np.uint8))
    with pytest.raises(InputError, match=r"^case a: .*the limit is 2,000"):
        sheetlab.audit(tmp_path / "a.npy", workers=0)


def test_values_that_could_mean_two_things_are_refused(tmp_path):
    holed = sheet() & ~hole(2)
    mended, label = audit(tmp_path, holed * np.uint8(255))
    assert not label.instances and np.unique(mended).tolist() == [0, 255] and betti(mended > 0) == (1, 0, 0)
    rimmed = np.where(Z < 2, 255, holed).astype(np.uint8)
    with pytest.raises(InputError, match="ignore_label=255"):
        audit(tmp_path, rimmed)
    mended, label = audit(tmp_path, rimmed, ignore_label=255)
    assert not label.instances and np.array_equal(mended == 255, Z < 2) and betti(mended == 1) == (1, 0, 0)
    for values in (holed * 0.7, holed * 3.5 + sheet(40), holed * 7, (255 * simulate_case(0, 32)[0]).astype(np.uint8)):
        with pytest.raises(InputError, match=r"case\.npy"):
            audit(tmp_path, values)

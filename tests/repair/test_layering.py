"""Stacks of sheets with bundles, gaps and solids: where `default` must carry a sheet on, and where it must not."""

import subprocess
import sys

import cc3d
import numpy as np
import pytest
from repair.sheets import POSES, count, grid, stray
from scipy import ndimage

import sheetlab
from sheetlab.sheets.tracing import trace
from sheetlab.simulate import simulate_case

default = sheetlab.load_strategy("default")
each_pose = pytest.mark.parametrize("pose", ["square", "tilted"])
SIZE = 96


def ridge(distance, thickness=3.5):
    return 0.95 * np.exp(-((2 * distance / thickness) ** 4))


def stack(pose, pressed=0.0):
    """The coordinates, and the distance from each of four wavy sheets. They are 16 apart, less `pressed` at y = 0."""
    z, y, x = grid(pose, SIZE)
    spacing = 16 - pressed * np.exp(-((y / 26) ** 4))
    return (z, y, x), np.array([x - 3 * np.sin(y / 20) - k * spacing for k in (-1.5, -0.5, 0.5, 1.5)])


def assert_whole(result, distances, within=1.5):
    """Each sheet is one component of its own, in its place."""
    pieces, count = cc3d.connected_components(result, return_N=True)
    nearest = abs(distances).argmin(axis=0)
    assert count == len(distances) == len(set(zip(pieces[result], nearest[result], strict=True)))
    assert stray(result, abs(distances).min(axis=0) < within) < 0.01
    assert stray(abs(distances).min(axis=0) < 0.5, ndimage.binary_dilation(result)) < 0.01


@each_pose
@pytest.mark.parametrize("form", ["probabilities", "mask", "dim"])
def test_the_sheets_that_enter_a_bundle_leave_it_in_order(pose, form):
    _, distances = stack(pose, pressed=9.5)
    plateau = np.minimum(ridge(distances, 7).sum(axis=0) * 1.5, 0.95)
    assert count(plateau > 0.9) == 1
    assert_whole(default({"probabilities": plateau, "mask": plateau > 0.5, "dim": 0.35 * plateau}[form]), distances)


@each_pose
def test_sheets_that_break_off_where_they_converge_are_carried_between_their_neighbours(pose):
    (_, y, _), distances = stack(pose, pressed=8)
    seen = ridge(distances)
    seen[1:3] *= abs(y) > 25
    assert_whole(default(seen.max(axis=0) > 0.5), distances)
    tracing = trace(seen.max(axis=0).astype(np.float32), level=0.25, longest_gap=220, min_area=3000, stiffness=0.5)
    along = abs(ndimage.map_coordinates(y, tracing.surfels.positions.T, order=1, mode="nearest"))
    inner = np.isin(tracing.surfels.sheets, (1, 2))
    assert (
        tracing.interpolated[inner & (along < 18)].all() and tracing.interpolated[~inner | (along > 28)].mean() < 0.02
    )


@pytest.mark.parametrize("pose", POSES)
@pytest.mark.parametrize("ending", [[1], [0, 1, 2, 3]])
def test_a_sheet_that_ends_stays_ended(pose, ending):
    (_, y, _), distances = stack(pose)
    seen = ridge(distances)
    seen[ending] *= y < 5
    result = default(seen.max(axis=0))
    assert count(result) == 4 and stray(result, seen.max(axis=0) > 0.5) < 0.02


def test_a_gap_in_one_sheet_is_no_reason_to_extend_another_that_ends():
    (_, y, _), distances = stack("tilted")
    seen = ridge(distances)
    seen[1] *= abs(y) > 25
    seen[2] *= y < 5
    result = default(seen.max(axis=0))
    assert count(result) == 4 and not result[(abs(distances[2]) < 5) & (y > 20)].any()


def test_a_sheet_that_fades_out_at_a_face_twice_is_not_bridged_along_it():
    _, y, x = grid("square", SIZE)
    result = default(np.maximum(ridge(x + 43) * (abs(y) > 24), ridge(abs(x + 20) - 8)))
    assert count(result) == 4 and not result[(abs(y) < 12) & (x < -35)].any()


def test_a_faint_echo_beside_a_clear_sheet_is_no_sheet():
    _, distances = stack("tilted")
    assert_whole(default(np.maximum(ridge(distances).max(axis=0), 0.3 * ridge(distances[3] - 7))), distances)


def test_sheets_are_found_beside_a_bright_speck_or_a_mass_of_blobs():
    (z, y, x), distances = stack("tilted")
    seen = ridge(distances).max(axis=0)
    assert_whole(default(np.maximum(0.35 * seen, np.sqrt(z**2 + y**2 + (x - 42) ** 2) < 4)), distances)
    blobs = ndimage.gaussian_filter(np.random.default_rng(0).random(x.shape), 2) > 0.505
    result = default(np.where(x > -12, blobs, seen))
    assert stray(abs(distances[0]) < 1, result) < 0.01


def test_a_gap_is_not_bridged_past_the_longest_allowed():
    (_, y, _), distances = stack("tilted")
    seen = ridge(distances)
    seen[1] *= abs(y) > 20
    short = sheetlab.Strategy.of([{"refit_sheets": {"longest_gap": 20}}])
    assert count(default(seen.max(axis=0))) == 4 and count(short(seen.max(axis=0))) == 5


@each_pose
def test_a_solid_slab_across_the_sheets_fuses_none(pose):
    (_, y, _), distances = stack(pose)
    assert_whole(default(np.maximum(ridge(distances).max(axis=0), 0.95 * (abs(y) < 8))), distances)


def test_two_sheets_that_touch_along_a_band_stay_two():
    _, y, x = grid("tilted")
    half = np.clip(1.9 + 0.22 * (abs(y) - 10), 1.9, 7)
    distances = np.array([x - half, x + half])
    assert_whole(
        default(np.minimum(np.exp(-(distances**2) / 5).sum(axis=0) + (abs(x) < 2) * (half < 2), 0.97)), distances, 2
    )


@pytest.mark.parametrize("zoom", [0.5, 2])
@pytest.mark.parametrize("thickness", [3.5, 7])
def test_the_scale_is_taken_from_the_prediction(zoom, thickness):
    _, distances = stack("tilted", pressed=8)
    crop = (slice(32, 64), slice(None), slice(None))
    seen = ndimage.zoom(np.minimum(ridge(distances, thickness).sum(axis=0), 0.95)[crop], zoom, order=1, mode="nearest")
    zoomed = [zoom * ndimage.zoom(distance[crop], zoom, order=1, mode="nearest") for distance in distances]
    assert_whole(default(seen), np.array(zoomed), 2)


def test_air_and_shapeless_blobs_make_no_sheets():
    noise = np.random.default_rng(0).random((64, 64, 64))
    assert not default(0.15 * noise).any() and not default(ndimage.gaussian_filter(noise, 2) > 0.51).any()


@pytest.mark.parametrize("model", ["thick", "broken"])
def test_the_simulated_hard_models_lose_sheets_that_the_default_recovers(model):
    probabilities, label = simulate_case(5, SIZE, model=model)
    raw, repaired = (sheetlab.whole_sheets(mask, label) for mask in (probabilities > 0.5, default(probabilities)))
    assert raw.whole <= raw.total - 2 and repaired.whole == repaired.total >= 4


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_default_reserves_little_more_address_space_than_it_uses():
    """Clusters limit the address space, so memory that is reserved and never touched counts too."""
    program = """
import numpy as np, re, sheetlab
peak = lambda: 1024 * int(re.search(r"VmPeak:\\s*(\\d+)", open("/proc/self/status").read())[1])
default, volume = sheetlab.load_strategy("default"), np.zeros((256, 256, 256), np.float32)
volume[:, :, 20::60] = volume[:, :, 21::60] = volume[:, :, 22::60] = 1
default(volume[:64, :64, :64])
before = peak()
assert default(volume).any()
print((peak() - before) / volume.size)
"""
    environment = {"OMP_NUM_THREADS": "1"}
    assert float(subprocess.check_output([sys.executable, "-c", program], env=environment)) < 10

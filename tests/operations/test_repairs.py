"""Each operation on the fault that it is for."""

import numpy as np
import pytest
from operations.scenes import SHAPE, X, Y, Z, betti, hole, pieces, run, same, sheet, within
from scipy import ndimage

SHEET = sheet()
SPECK = within((5, 8), (5, 8), (50, 53))
VOID = within((10, 13), (10, 13), (21, 22))
PIERCED = SHEET & ~hole(1)
FAINT_SPOT = np.where(hole(2), 0.45, 1) * SHEET


@pytest.mark.parametrize(
    ("name", "faulty"),
    [
        ("threshold", 0.6 * SHEET + 0.5 * SPECK),
        ("hysteresis", FAINT_SPOT + 0.8 * SPECK),
        ("connected_threshold", np.where(hole(2), 0.8, 1) * SHEET + 0.8 * SPECK + 0.3 * sheet(23, thickness=1)),
        ("probabilistic_closing", FAINT_SPOT),
        ("edge_preserving_diffusion", SHEET - 0.55 * VOID),
        ("gaussian_smoothing", PIERCED | within((5, 6), (5, 6), (50, 51))),
        ("probability_diffusion", FAINT_SPOT),
        ("sheetness", SHEET | (np.hypot(Y - 20, X - 50) < 2) & within((4, 28))),
        ("morphological_cleanup", SHEET | within((5, 6), (5, 8), (23, 40))),
        ("median_vote", PIERCED | SPECK),
        ("remove_small_objects", SHEET | SPECK),
        ("fill_small_holes", SHEET & ~VOID),
        ("fill_cavities", SHEET & ~within((2, 30), (2, 30), (21, 22))),
        ("anisotropic_closing", SHEET & ~within((10, 16))),
        ("slice_continuity", (SHEET & ~within((10, 12))) | within((20, 21), x=(30, 60))),
        ("directional_hole_filling", SHEET & ~hole(5)),
        ("component_refinement", SHEET + 0.55 * sheet(23, thickness=1) + 0.55 * sheet(50)),
        ("height_map_patching", SHEET & ~hole(12)),
        ("size_and_extent_filter", SHEET | (sheet(40) & within((0, 8))) | SPECK),
        ("remove_fragments", SHEET | SPECK),
        ("edge_spanning_filter", SHEET | (sheet(40) & within((0, 30), (2, 38)))),
        ("sheet_thinning", sheet(18, thickness=7)),
        ("graph_merging", SHEET & ~within(y=(18, 23))),
        ("watershed_extension", np.where(hole(5), 0.4, 1) * SHEET),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_fault_is_repaired_to_the_clean_sheet(name, faulty):
    result = run(name, faulty) > 0.5
    assert not same(faulty, SHEET)
    if name in {"gaussian_smoothing", "sheetness", "probability_diffusion", "morphological_cleanup"}:  # rounder
        assert betti(result) == (1, 0, 0) and (result ^ SHEET).sum() < 12
    else:
        assert same(result, SHEET)


def test_calibration_keeps_the_stated_share_within_its_limits():
    halo = np.exp(-(((X - 21) / 6) ** 2))
    assert same(run("calibrated_threshold", halo, share=3 / SHAPE[2]), SHEET)
    assert same(run("calibrated_threshold", SHEET, share=0.01), SHEET)
    assert same(run("calibrated_threshold", SHEET + 0.01 * ~SHEET, share=1), SHEET)


def test_topology_picks_a_cut_between_holes_and_bridges():
    volume = FAINT_SPOT + sheet(30) + 0.35 * (hole(2) & within(x=(23, 30)))
    assert same(run("topology_threshold", volume), SHEET | sheet(30))


def test_equalisation_lifts_a_faint_sheet_and_keeps_the_order():
    volume = SHEET * np.random.default_rng(0).uniform(0.3, 0.45, SHAPE)
    result = run("adaptive_equalisation", volume, clip=0.001, tile=128)
    assert result[SHEET].mean() > volume[SHEET].mean()
    assert (np.diff(result.ravel()[volume.argsort(axis=None)]) >= 0).all()


def test_small_pieces_in_corners_can_be_spared():
    corner = abs(Y + X - 4) <= 1
    assert same(run("remove_small_objects", corner | SPECK, spare_corners=True), corner)
    assert not run("remove_small_objects", corner | SPECK).any()


def test_only_small_voids_are_small_holes():
    hollow = SHEET & ~within((16, 30), (2, 30), (21, 22))
    assert same(run("fill_small_holes", hollow & ~VOID), hollow)


@pytest.mark.parametrize("name", ["per_sheet_closing", "adaptive_closing"])
def test_closing_each_sheet_alone_fuses_no_neighbours(name):
    mask = (SHEET & ~hole(2)) | sheet(24)
    assert pieces(run("anisotropic_closing", mask)) == 1
    assert betti(run(name, mask)) == (2, 0, 0)


def test_adaptive_closing_leaves_a_sound_sheet_alone():
    dented = SHEET & ~within((9, 11), (9, 11), (20, 22))
    assert same(run("adaptive_closing", dented), dented)
    assert not same(run("per_sheet_closing", dented), dented)


def test_a_patch_keeps_clear_of_what_passes_through_the_hole():
    mask = (SHEET & ~hole(12)) | within((19, 21), (23, 25))
    result = run("height_map_patching", mask)
    assert pieces(result) == 2 and result.sum() > mask.sum()


@pytest.mark.parametrize("slope", [0.3, 0.7, 1])
@pytest.mark.parametrize(
    ("name", "damage"), [("height_map_patching", hole(12)), ("graph_merging", within(y=(18, 21)))], ids=["hole", "slit"]
)
def test_a_slanting_sheet_is_mended_along_its_surface(name, damage, slope):
    result = run(name, sheet(slope=slope) & ~damage)
    assert betti(result) == (1, 0, 0)
    assert not (result & ~ndimage.binary_dilation(sheet(slope=slope))).any()


def test_diagonal_contacts_become_face_contacts():
    staircase = X == Y
    assert betti(staircase)[0] == SHAPE[1]
    assert betti(run("diagonal_plugging", staircase)) == (1, 0, 0)


def test_holes_are_filled_only_along_the_chosen_axes_and_up_to_the_width():
    assert same(run("directional_hole_filling", PIERCED, axes="zy"), PIERCED)
    assert same(run("directional_hole_filling", SHEET & ~hole(7)), SHEET & ~hole(7))


def test_threads_are_dropped():
    thread = within((3, 5), (3, 5))
    assert not run("size_and_extent_filter", thread, min_size=0, min_z_span=0).any()


def test_the_largest_are_kept():
    assert same(run("keep_top_k", sheet(5, thickness=2) | SHEET | SPECK, k=1), SHEET)


def test_opposite_faces_can_be_required():
    corner = abs(Z + Y + X - 9) <= 1
    assert same(run("edge_spanning_filter", SHEET | corner), SHEET | corner)
    assert same(run("edge_spanning_filter", SHEET | corner, opposite=True), SHEET)


def test_growing_sheets_stop_short_of_each_other_in_the_valley():
    profile = np.zeros(SHAPE[2])
    profile[20:30] = [1, 1, 1, 0.49, 0.45, 0.41, 0.36, 1, 1, 1]
    volume = np.broadcast_to(profile, SHAPE)
    assert pieces(run("hysteresis", volume)) == 1
    assert same(run("watershed_extension", volume), volume > 0.4)


@pytest.mark.parametrize("slope", [0, 0.5, 1])
def test_merged_sheets_are_cut_along_the_valley(slope):
    valley = sheet(20 + 3 * np.hypot(1, slope), slope, thickness=2)
    volume = sheet(slope=slope, thickness=8) - 0.3 * valley
    result = run("merge_prevention", volume)
    assert pieces(result) == 2 and result[volume == 1].all()


def test_a_dip_in_one_sheet_is_no_valley():
    assert same(run("merge_prevention", np.where(within(y=(18, 20)), 0.6, 1) * SHEET), SHEET)


@pytest.mark.parametrize("slope", [0.3, 0.6])
def test_the_weaker_branch_of_a_fork_goes(slope):
    branch = sheet(20 - 14 * slope, slope) & (Y >= 14) & ~SHEET
    result = run("anti_bifurcation", SHEET + 0.7 * branch)
    assert betti(result) == (1, 0, 0) and result[SHEET].all() and not (result & (X > 26)).any()
    assert pieces(run("anti_bifurcation", SHEET + 0.7 * branch, max_branch=100)) == 2


def test_a_fold_is_no_fork():
    fold = (SHEET | sheet(25) | within(y=(8, 11), x=(20, 28))) & (Y >= 8)
    assert same(run("anti_bifurcation", fold), fold)


@pytest.mark.parametrize(
    "other", [sheet(25), sheet(26) & (Y > 20), within(y=(21, 24), x=(24, 60))], ids=["parallel", "offset", "crosswise"]
)
def test_pieces_that_do_not_continue_each_other_are_not_bridged(other):
    mask = (SHEET & (Y < 19)) | other
    assert same(run("graph_merging", mask), mask)


def test_a_wide_gap_is_crossed_where_closing_fails():
    broken = SHEET & ~within(y=(17, 23))
    assert pieces(run("anisotropic_closing", broken)) == 2
    assert betti(run("aggressive_connection", broken)) == (1, 0, 0)

"""Clean sheets with known holes, folds and contacts."""

from collections import Counter

import numpy as np
import pytest
from repair.sheets import POSES, count, fold, grid, joins, run, slab, stray
from scipy import ndimage

import sheetlab
from sheetlab.kernels.bits import BitMask
from sheetlab.kernels.topology import Topology
from sheetlab.simulate import simulate_case

default = sheetlab.load_strategy("default")
each_pose = pytest.mark.parametrize("pose", POSES)


def holes(z, y, x):
    """For each name, the true sheets and what is missing from them."""
    return {
        "pinhole": (slab(x), np.hypot(z, y) < 1.2),
        "wide hole": (slab(x), np.hypot(z, y) < 14),
        "torn across": (slab(x), abs(y) < 3),
        "hole in a wave": (slab(x - 4 * np.sin(y / 9)), np.hypot(z, y) < 6),
        "hole in a fold's side": (slab(fold(y, x, 8)), (np.hypot(z, y + 8) < 6) & (x > 0)),
        "hole in a fold's tip": (slab(fold(y, x, 8)), (np.hypot(z, x) < 4) & (y > 0)),
    }


def folds(z, y, x):
    there_and_back = np.minimum(
        abs(fold(y, x - 5, 5)) + 9 * (y < -8) * (x < 5), abs(fold(-y, x + 5, 5)) + 9 * (y > 8) * (x > -5)
    )
    return {
        **{f"U of radius {radius}": slab(fold(y, x, radius)) for radius in (3, 6, 12)},
        "S": slab(there_and_back),
        "V": slab((y + 15 - 2 * abs(x)) / 5**0.5),
        "C": slab(np.hypot(y, x) - 18) & (abs(np.arctan2(y, x)) < 2),
        "pleats": slab((x - 10 * np.sin(y / 5)) / np.hypot(1, 2 * np.cos(y / 5))),
        "free edges": slab(x) & (abs(y) < 18) & (abs(z) < 18),
    }


def contacts(z, y, x):
    """For each name, two true sheets and what joins them."""
    two = slab(abs(x) - 4)
    return {
        "rods": (two, (abs(x) < 4) & (np.hypot(abs(z) - 10, y) < 2.5)),
        "blob": (two, (abs(x) < 4) & (np.hypot(z, y) < 8)),
        "kiss": (slab(abs(x) - 6 + 4.5 * np.exp(-(z**2 + y**2) / 150)), False),
        "dip": (slab(x + 4) | slab(x - 6 + 10 * np.exp(-(z**2 + y**2) / 150), 3.5), False),
    }


def check(name, damaged, truth, sheets):
    """The right number of sheets, in the right place, and not by way of a slit."""
    refitted, result = run("refit_sheets", damaged), default(damaged)
    assert count(result) == sheets, name
    assert Topology(BitMask.pack(result)).betti == (sheets, 0, 0), name
    assert not (refitted & ~result).any(), name
    assert stray(truth, result) < 0.03 and stray(result, truth) < 0.07, name


@each_pose
def test_holes_are_plugged(pose):
    for name, (truth, missing) in holes(*grid(pose)).items():
        check(name, truth & ~missing, truth, 1)


@each_pose
def test_a_folded_sheet_stays_one(pose):
    for name, truth in folds(*grid(pose)).items():
        check(name, truth, truth, 1)


@each_pose
def test_touching_sheets_are_parted(pose):
    for name, (truth, joint) in contacts(*grid(pose)).items():
        touching = truth | joint
        assert count(touching) == 1, name
        check(name, touching, truth, 2)
        separated = run("separate_sheets", touching)
        assert count(separated) == 2 and (separated <= touching).all(), name


def test_separation_leaves_a_single_sheet_and_dust_alone():
    for name, sheet in folds(*grid("tilted")).items():
        sheet[2:4, 2:4, 2:4] = True
        assert np.array_equal(run("separate_sheets", sheet), sheet), name


@pytest.mark.parametrize("thickness", [2, 3, 5])
def test_a_rough_fat_sheet_is_redrawn_smooth_at_the_thickness_asked_for(thickness):
    _, y, x = grid("tilted")
    height = x - 3 * np.sin(y / 15)
    roughness = 5 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=x.shape), 1.2)
    result, truth = run("refit_sheets", slab(height + roughness, 4.5), thickness=thickness), slab(height, thickness)
    assert (result & truth).sum() / (result | truth).sum() > 0.85


def test_thick_rough_layers_become_one_thin_sheet_each():
    z, y, x = grid("tilted")
    rough = 25 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=x.shape), 2)
    layers = slab(abs(x + rough) - 9, 14) & ~slab(x, 5) & (np.hypot(z, y) > 2)
    result = default(layers)
    assert not joins(layers, result) and count(result) == 2
    assert stray(result, slab(abs(x) - 9.3)) < 0.01 and stray(slab(abs(x) - 9.3), result) < 0.01


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 40, 64), (40, 2, 65), (9, 9, 9)])
def test_empty_and_full_volumes(shape):
    assert not default(np.zeros(shape)).any() and default(np.ones(shape)).all()
    assert sheetlab.locate_faults(np.zeros(shape)) == sheetlab.locate_faults(np.ones(shape)) == []


def test_mere_noise_makes_no_sheets():
    assert not default(np.random.default_rng(0).random((48, 48, 48))).any()


@pytest.mark.parametrize("bias", [-1.5, 0, 1.5])
def test_the_default_beats_the_published_recipes_on_any_form_of_a_simulated_case(bias):
    probabilities, label = simulate_case(3, 80, bias)
    noise = np.random.default_rng(0).normal(0, 0.15, label.shape)
    for form, truth in [
        (probabilities, label),
        (probabilities > 0.5, label),
        (np.clip(probabilities + noise, 0, 1), label),
        (probabilities.T, label.T),
    ]:
        scorer = sheetlab.Scorer(truth)
        others = [
            scorer(sheetlab.load_strategy(name)(form)).score for name in ("raw", "median_vote", "public_notebook")
        ]
        assert scorer(default(form)).score > max(others)


def test_faults_are_located_and_told_apart():
    z, y, x = grid()
    mask = slab(abs(x) - 6, 5) & ~((np.hypot(z, y - 18) < 3) & (x > 0))
    mask |= (abs(x) < 6) & (np.hypot(abs(z) - 10, y) < 2.5)
    mask[10, 10, 25] = False
    faults = sheetlab.locate_faults(mask)
    assert Counter((fault.kind, fault.cause) for fault in faults) == {
        ("tunnel", "hole"): 1,
        ("tunnel", "contact"): 1,
        ("cavity", "hole"): 1,
        ("bridge", "contact"): 2,
    }
    where = {(fault.kind, fault.cause): fault.position for fault in faults}
    assert where["cavity", "hole"] == (10, 10, 25)
    assert where["tunnel", "hole"] == pytest.approx((31, 49, 37), abs=4)
    assert [fault.position for fault in faults if fault.kind == "bridge"] == [(21, 31, 31), (41, 31, 31)]
    marks = run("mark_faults", mask, cause="hole", radius=0)
    assert set(map(tuple, np.argwhere(marks))) == {where["cavity", "hole"], where["tunnel", "hole"]}


def test_a_threshold_that_is_no_probability_is_refused():
    with pytest.raises(sheetlab.InputError, match="from 0 to 1"):
        sheetlab.locate_faults(np.zeros((4, 4, 4)), threshold=128)

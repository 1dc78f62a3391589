"""A volume that holds the scroll's axis."""

import cc3d
import numpy as np
import pytest
from repair.sheets import betti, count, grid, stray

import sheetlab
from shapes import spiral
from sheetlab.kernels import threads
from sheetlab.simulate import simulate_case

default = sheetlab.load_strategy("default")
SHAPE = 48, 150, 150


def wound(pitch=14, **form):
    """Four or five turns with a hole through all of them: the probabilities, the distance, and the radius."""
    distance, radius = spiral(SHAPE, pitch, **form)
    distance[radius > 64] = 99
    probabilities = 0.95 * np.exp(-((distance / 1.75) ** 4))
    probabilities[16:32, 66:82, 100:] = 0
    return probabilities, distance, radius


@pytest.mark.parametrize(
    ("form", "order"), [({}, (0, 1, 2)), ({"lean": 0.25}, (2, 0, 1)), ({"pitch": 20, "squash": 1.6}, (1, 2, 0))]
)
def test_a_spiral_is_one_sheet_on_its_ridge(form, order):
    probabilities, distance, radius = (volume.transpose(order) for volume in wound(**form))
    result, turns = default(probabilities), (radius > 20) & (radius < 56)
    assert len(np.unique(cc3d.connected_components(result, 26)[result & turns])) == 1
    assert stray(result & turns, distance < 1.5) < 0.005
    assert stray((distance < 0.5) & turns, result) < 0.005
    assert betti(result)[1:] == (0, 0)


def test_a_spiral_is_unrolled_as_one_surface():
    probabilities, distance, _ = wound()
    surface = sheetlab.trace_sheets(probabilities).surfaces[0]
    assert surface.valid.sum() * surface.step**2 > 0.85 * np.count_nonzero(distance < 0.5)
    assert len(surface.points) * surface.step < 1.5 * SHAPE[0]


def test_parting_sheets_leaves_the_turns_of_a_spiral_joined():
    mask = wound()[0] > 0.5
    parted = sheetlab.ops.separate_sheets(mask, mask)
    assert count(parted) == count(mask) and parted.sum() > 0.99 * mask.sum()


def test_tubes_inside_each_other_stay_apart():
    _, y, x = grid("square", 96)
    assert count(default((abs(np.hypot(y, x) % 14 - 12) < 1.7) & (np.hypot(y, x) < 44))) == 3


@pytest.mark.parametrize("make", [lambda: wound()[0], lambda: simulate_case(3, 96, model="broken")[0]])
def test_threads_change_no_result(make, monkeypatch):
    for name, value in {"_FEWEST_VOXELS": 0, "_FEWEST_ROWS": 100}.items():
        monkeypatch.setattr(threads, name, value)
    probabilities = make()
    one, *others = (threads.call_with_threads(n, lambda: sheetlab.trace_sheets(probabilities)) for n in (1, 2, 5))
    for other in others:
        assert np.array_equal(one.ids, other.ids)
        for ours, theirs in zip(one.surfaces, other.surfaces, strict=True):
            assert np.array_equal(ours.points, theirs.points, equal_nan=True)

import base64

import imagecodecs
import numpy as np
import pytest

from sheetlab import Step, Strategy
from sheetlab.metrics.composite import MetricSettings
from sheetlab.report.slices import COLOURS, slice_case
from sheetlab.volumes.cases import find_cases

DUSTING = Strategy("dust", (Step.of("threshold", level=0.5), Step.of("remove_small_objects", min_size=10)))


def slice_of(folder, prediction, label):
    np.save(folder / "prediction.npy", prediction.astype(np.float32))
    np.save(folder / "label.npy", label.astype(np.uint8))
    (case,) = find_cases(folder / "prediction.npy", folder / "label.npy")
    return slice_case(case, DUSTING, MetricSettings())


def pixels(panel):
    return imagecodecs.png_decode(base64.b64decode(panel.image.partition(",")[2]))


@pytest.mark.parametrize(("order", "axis"), [((0, 1, 2), 0), ((1, 0, 2), 1)])
def test_the_slice_cuts_across_the_sheet_at_its_faults(tmp_path, order, axis):
    label = np.zeros((200, 40, 200), bool)
    label[:, 8:11] = True
    prediction = label.copy()
    prediction[31, :, 170] = prediction[:, 10, 50] = False  # a hole and a groove, which stay
    prediction[31:33, 16, 160] = prediction[150, 16, 20] = True  # dust, which goes
    drawn = slice_of(tmp_path, prediction.transpose(order), label.transpose(order))

    assert (drawn.axis, drawn.shape) == (axis, (40, 200)) and drawn.index in (31, 32)
    *_, before, after = drawn.panels
    *dust, tunnel = sorted((fault.dimension, row, column) for row, column, fault in before.marks)
    assert dust == [(0, 16, 160)] and tunnel[0] == 1 and np.allclose(tunnel[1:], (9, 170), atol=2)
    assert [fault.dimension for _, _, fault in after.marks] == [1]
    assert tuple(pixels(before)[16, 160]) == COLOURS["added"] and tuple(pixels(after)[16, 160]) == (255, 255, 255)
    assert tuple(pixels(after)[10, 50]) == COLOURS["missed"]
    column, _, width, height = drawn.close_up
    assert column < 160 and 170 < column + width <= 200 and height == 40


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 9, 700), (6, 6, 6)])
def test_an_empty_case_shows_its_middle(tmp_path, shape):
    drawn = slice_of(tmp_path, np.zeros(shape), np.zeros(shape))
    assert drawn.index == shape[0] // 2 and not any(panel.marks for panel in drawn.panels)

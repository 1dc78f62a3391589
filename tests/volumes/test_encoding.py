import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special

from shapes import seeds
from sheetlab.errors import InputError
from sheetlab.volumes.encoding import activate, as_probabilities, decide_encoding, decode
from sheetlab.volumes.fusion import WAYS, Fusion
from sheetlab.volumes.stored import Axes


def row(values, dtype):
    return np.array(values, dtype).reshape(1, 1, -1)


@pytest.mark.parametrize(("dtype", "top"), [("uint8", 255), ("uint16", 65535)])
def test_integers_give_the_same_float32_as_their_ratio_saved_as_a_float(dtype, top):
    values = row(range(top + 1), dtype)
    expected = (values / top).astype(np.float32)
    assert np.array_equal(as_probabilities(values, dtype), expected)
    assert np.array_equal(as_probabilities(values / top), expected)


def test_clean_float32_is_not_copied_and_other_layouts_become_c_ordered():
    volume = np.random.default_rng(0).random((3, 4, 5), np.float32)
    assert as_probabilities(volume) is volume
    for other in (volume.T, volume.astype(">f4"), (volume * 255).astype(np.uint8).T, (volume > 0.5).T):
        result = as_probabilities(other)
        assert result.flags.c_contiguous and result.dtype == np.dtype("=f4")


@pytest.mark.parametrize(
    ("values", "dtype", "encoding", "expected"),
    [
        ([0, 1], "int64", None, [0, 1]),
        ([0, 1], "uint8", None, [0, 1]),
        ([0, 255], "uint8", None, [0, 1]),
        ([0, 1], "bool", "uint8", [0, 1]),
        ([0, 1, 2], "uint8", "nonzero", [0, 1, 1]),
        ([0, 1, 2], ">i2", "Class1", [0, 1, 0]),
        ([0, 1, 2], "float32", "class1", [0, 1, 0]),
        ([0, 0.25, 1], "float16", "nonzero", [0, 0.25, 1]),
        ([-1e-7, -0.0, 1.0000001], "float32", None, [0, 0, 1]),
    ],
)
def test_meanings(values, dtype, encoding, expected):
    assert as_probabilities(row(values, dtype), encoding).tobytes() == row(expected, "float32").tobytes()


@pytest.mark.parametrize(
    ("values", "dtype", "encoding", "message"),
    [
        ([0, 1, 2], "uint8", None, "only the values 0, 1 and 2.*encoding="),
        ([0, 255], "int32", None, "ambiguous.*encoding="),
        ([-1, 1], "int8", None, "ambiguous"),
        ([0, 255], "float32", None, "not probabilities.*encoding="),
        ([-3.5, 4], "float32", None, "logits.*activation="),
        ([0, np.inf], "float64", None, "not probabilities"),
        ([0, 1e300], "float64", None, "not probabilities"),
        ([0.5, np.nan], "float16", None, "NaN in 1 "),
        ([-3.5, 4], "float32", "nonzero", "do not fit"),
        ([0, 300], "uint16", "uint8", "do not fit"),
        ([0, 1], "complex64", None, "not real numbers"),
        ([0, 1], "uint8", "bytes", "unknown encoding"),
    ],
)
def test_refusals(values, dtype, encoding, message):
    with pytest.raises(InputError, match=message):
        as_probabilities(row(values, dtype), encoding)


def test_a_dim_block_takes_the_encoding_of_its_store():
    dim, bright = row([0, 1], "uint8"), row([0, 200], "uint8")
    blocks = iter([dim, bright, dim])
    encoding = decide_encoding(blocks)
    assert decode(dim, encoding).max() == np.float32(1 / 255)
    assert len(list(blocks)) == 1
    with pytest.raises(InputError, match="do not fit"):
        decode(bright, decide_encoding([dim]))


@pytest.mark.parametrize(
    ("stored", "shape", "classes"),
    [
        ((2, 5, 6), (2, 5, 6), None),
        ((1, 1, 1, 5, 6), (1, 5, 6), None),
        ((4, 5, 6, 1), (4, 5, 6), None),
        ((4, 1, 5, 6), (4, 5, 6), None),
        ((1, 4, 5, 3), (4, 5, 3), None),
        ((3, 4, 5, 2), (4, 5, 2), 0),
        ((2, 1, 5, 6), (1, 5, 6), 0),
        ((2, 1, 4, 5, 6), (4, 5, 6), 0),
        ((1, 3, 4, 5, 6), (4, 5, 6), 1),
        ((4, 2, 5, 6), (4, 5, 6), 1),
        ((4, 5, 6, 2), (4, 5, 6), 3),
    ],
)
def test_axes(stored, shape, classes):
    axes = Axes.of(stored)
    assert (axes.shape, axes.classes, np.zeros(stored)[axes.index()].shape) == (shape, classes, shape)


@pytest.mark.parametrize("stored", [(), (5, 6), (0, 5, 6), (4, 5, 6, 7), (2, 2, 5, 6, 7)])
def test_arrays_that_are_no_volume(stored):
    with pytest.raises(InputError, match="save it as"):
        Axes.of(stored)


@given(seeds, st.sampled_from([2, 3]), st.sampled_from([1, 10, 1000]))
def test_activations_agree_with_scipy(seed, classes, scale):
    logits = (np.random.default_rng(seed).normal(size=(classes, 4, 5, 6)) * scale).astype(np.float16)
    exact = logits.astype(float)
    np.testing.assert_allclose(activate(logits, "softmax"), special.softmax(exact, axis=0)[1], atol=1e-6)
    np.testing.assert_allclose(activate(logits[0], "sigmoid"), special.expit(exact[0]), atol=1e-6)


@given(seeds, st.floats(0.1, 10))
def test_fusions_follow_their_formulas(seed, weight):
    a, b = np.random.default_rng(seed).uniform(0.01, 0.99, (2, 41, 41, 41)).astype(np.float32)
    share = weight / (weight + 1)
    expected = {
        "mean": share * a + (1 - share) * b,
        "logit": special.expit(share * special.logit(a) + (1 - share) * special.logit(b)),
        "geometric": a**share * b ** (1 - share),
        "max": np.maximum(a, b),
        "min": np.minimum(a, b),
    }
    for how in WAYS:
        fused = Fusion.of(how, {"a": weight, "b": 1, "absent": 0})({"a": a, "b": b})
        assert np.abs(fused - expected[how]).max() < 1e-6


@pytest.mark.parametrize("how", WAYS)
def test_models_that_agree_fuse_to_their_own_value(how):
    volume = as_probabilities(row(range(256), "uint8"))
    fused = Fusion.of(how, {"a": 0.3, "b": 1, "c": 7})(dict.fromkeys("abc", volume))
    assert np.array_equal(fused, volume)


def test_opposite_certainties_cancel_in_logits():
    assert Fusion.of("logit", {"a": 1, "b": 1})({"a": row([0], "f4"), "b": row([1], "f4")}) == 0.5


def test_a_fusion_survives_yaml_and_refuses_bad_weights():
    fusion = Fusion.of("Logit", {"b": 1, "a": 2})
    assert fusion.model_dump(mode="json") == {"how": "logit", "weights": {"a": 2, "b": 1}}
    assert {Fusion.model_validate(fusion.model_dump(mode="json"))} == {fusion}
    for weights in ({}, {"a": 0}, {"a": -1}, {"a": np.nan}, {"a": True}, {"a": "1"}, {1: 1}):
        with pytest.raises(InputError):
            Fusion.of("mean", weights)


Z, Y, X = np.indices((12, 24, 120))
SHEETS, NUMBER = X % 6 < 2, X // 6 + 20 * (Z // 6)


@pytest.mark.parametrize(
    "values",
    [
        np.array([1, 3])[NUMBER % 2],
        NUMBER + 1,
        5 * (X // 6) + 120,
        np.random.default_rng(0).integers(0, 101, NUMBER.shape),
        np.array([127, 255])[NUMBER % 2],
        np.array([85, 170, 255])[NUMBER % 3],
        np.array([1, 255])[NUMBER % 2],
    ],
    ids=["classes", "ids", "many ids", "percent", "stretched", "stretched thrice", "ignore"],
)
def test_bytes_that_are_not_plainly_probabilities_are_refused(values):
    volume = (SHEETS * values).astype(np.uint8)
    with pytest.raises(InputError, match=r"ambiguous.*encoding="):
        as_probabilities(volume)
    assert np.array_equal(as_probabilities(volume, "nonzero"), volume != 0)


@pytest.mark.parametrize("sigma", [0.5, 2])
def test_sharp_and_soft_probabilities_in_bytes_are_read(sigma):
    wavy = np.abs((X + 3 * np.sin(Z / 3)) % 12 - 6) < 2
    volume = (255 * ndimage.gaussian_filter(wavy.astype(float), sigma)).astype(np.uint8)
    assert np.array_equal(as_probabilities(volume), (volume / 255).astype(np.float32))


def test_the_ids_of_slanting_sheets_that_touch_are_refused():
    number, depth = np.divmod(X + 2 * Z, 7)
    ids = np.where((depth < 5) | (number % 3 == 0), 11 * number + 5, 0).astype(np.uint8)
    with pytest.raises(InputError, match="look like classes or ids"):
        as_probabilities(ids)


@pytest.mark.parametrize(("scale", "step"), [(10, 1e-6), (30, 1e-6), (300, 1e-6), (30, 0.15)])
def test_the_bytes_of_a_saturated_model_are_read(scale, step):
    noise = np.random.default_rng(0).normal(size=X.shape)
    logits = 4 * (2 - np.abs((X + 3 * np.sin(Z / 3)) % 12 - 6)) + noise
    volume = np.rint(255 * special.expit(scale * step * np.rint(logits / step))).astype(np.uint8)
    assert np.array_equal(as_probabilities(volume), (volume / 255).astype(np.float32))


@pytest.mark.parametrize("values", [SHEETS * (NUMBER + 1), (X + Z + Y) % 7 == 0], ids=["ids", "thin and slanting"])
def test_sheets_beside_a_large_region_of_255_are_refused(values):
    with pytest.raises(InputError, match="look like classes or ids"):
        as_probabilities(np.where(X > 60, 255, values).astype(np.uint8))

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from sheetlab.kernels.bits import BitMask
from sheetlab.kernels.histograms import Tally
from sheetlab.kernels.surface import exposed_faces
from sheetlab.morphology.features import checksum, kind_of, mask_features, prediction_features, thickness

shapes = st.tuples(st.integers(1, 20), st.integers(1, 20), st.sampled_from([1, 5, 63, 64, 65, 130]))
seeds = st.integers(0, 1000)


@given(shapes, seeds, st.sampled_from([20, 255, 1000, 10**7]))
def test_a_tally_counts_what_a_threshold_would(shape, seed, steps):
    rng = np.random.default_rng(seed)
    volume = (rng.integers(0, steps + 1, shape) / steps).astype(np.float32)
    among = rng.random(shape) < 0.5
    tally = Tally.of(volume, BitMask.pack(among))
    for threshold in (0, 0.001, 0.15, 0.3, 0.5, 0.7, 0.999, 1):
        assert tally.above(threshold) == np.count_nonzero(volume[among] > threshold)
    coarse = tally.binned(20)
    assert coarse.counts.sum() == among.sum()
    assert coarse.counts[10:].sum() == np.count_nonzero(volume[among] > 0.5)
    assert coarse.sums.sum() == pytest.approx(volume[among].sum(dtype=float))


@given(shapes, seeds)
def test_exposed_faces_are_the_changes_along_each_axis(shape, seed):
    mask = np.random.default_rng(seed).random(shape) < 0.4
    assert exposed_faces(BitMask.pack(mask)).sum(axis=0).tolist() == [np.diff(mask, axis=a).sum() for a in range(3)]


@pytest.mark.parametrize("normal", [(0, 1, 0), (1, 0, 0), (0, 1, 1), (1, 2, 3)])
@pytest.mark.parametrize("expected", [3, 5])
def test_thickness_does_not_depend_on_the_tilt(normal, expected):
    height = np.moveaxis(np.indices((64, 64, 64)), 0, -1) @ (normal / np.linalg.norm(normal))
    assert thickness(BitMask.pack((height + 5.01) % 13 < expected)) == pytest.approx(expected, rel=0.08)


def test_prediction_features_follow_their_definitions():
    volume = np.random.default_rng(0).beta(0.3, 0.9, (20, 21, 22)).astype(np.float32)
    values, cut = volume.ravel().astype(float), volume > 0.5
    expected = {
        "foreground": cut.mean(),
        "decisiveness": (volume > 0.7).sum() / (volume > 0.15).sum(),
        "middle_band": ((volume > 0.3) & (volume <= 0.7)).mean(),
        "bimodality": (stats.skew(values) ** 2 + 1) / stats.kurtosis(values, fisher=False),
        "entropy": stats.entropy([values, 1 - values], base=2).mean(),
        "continuity": 2 * (cut[1:] & cut[:-1]).sum() / (cut[1:].sum() + cut[:-1].sum()),
    }
    features = prediction_features(volume)
    assert {name: features[name] for name in expected} == pytest.approx(expected, rel=1e-3)


def test_mask_features_count_faults_and_departures():
    probabilities = np.zeros((40, 40, 40), np.float32)
    probabilities[:, 8:11] = probabilities[:, 28:31] = 0.8
    mask = np.zeros(probabilities.shape, bool)
    mask[:, 8:11] = True
    mask[10, 8:11, 10] = mask[30, 9, 30] = False  # a tunnel and a cavity
    mask[1, 8:11, 10] = False  # in the rim, which no label scores
    mask[10, 16, 10] = True
    features = mask_features(BitMask.pack(mask), probabilities)
    counts = {name: features[name] for name in ("pieces", "sheets", "specks", "tunnels", "cavities")}
    assert counts == {"pieces": 2, "sheets": 4, "specks": 1, "tunnels": 1, "cavities": 1}
    assert features["dropped"] == 0.5
    assert features["invented"] == 1 / mask.sum()
    assert features["confidence"] == pytest.approx(probabilities[mask].mean())
    sizes = np.bincount(ndimage.label(mask, np.ones((3, 3, 3)))[0].ravel())[1:]
    assert features["piece_entropy"] == pytest.approx(stats.entropy(sizes, base=2))


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 9, 9), (14, 14, 14)])
@pytest.mark.parametrize(("value", "kind"), [(0, "empty"), (0.5, "constant"), (1, "constant")])
def test_features_of_flat_volumes_are_finite(shape, value, kind):
    volume = np.full(shape, value, np.float32)
    features = [*prediction_features(volume).values(), *mask_features(BitMask.above(volume, 0.5), volume).values()]
    assert np.isfinite(features).all()
    assert kind_of(Tally.of(volume)) == kind


def test_the_checksum_sees_one_voxel_and_the_shape():
    volume = np.zeros((4, 6, 8), np.float32)
    other = volume.copy()
    other[3, 5, 7] = 1
    assert len({checksum(volume), checksum(other), checksum(volume.reshape(8, 6, 4))}) == 3
    assert checksum(np.asfortranarray(other)) == checksum(other)

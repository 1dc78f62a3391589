"""The score in a validation loop."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest

import sheetlab
from sheetlab import InputError, Meter
from sheetlab.metrics.composite import mean_score
from sheetlab.simulate import simulate_case

PROBABILITIES, LABELS = map(np.stack, zip(*(simulate_case(seed, 32) for seed in range(3)), strict=True))
PROBABILITIES[:, 6:8, 6:8] = PROBABILITIES[:, 6:8, :, 6:8] = 0  # tunnels
LOGITS = np.log((PROBABILITIES + 1e-6) / (1 - PROBABILITIES + 1e-6))
SCORES = [sheetlab.score(*pair) for pair in zip(PROBABILITIES, LABELS, strict=True)]


def scores(predictions, labels, **options):
    meter = Meter(**options)
    meter.update(predictions, labels)
    return meter.scores


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_the_dict_is_flat_and_names_the_counts():
    meter, other = Meter(), Meter()
    meter.update(PROBABILITIES[:2], LABELS[:2])
    other.update(PROBABILITIES[2], LABELS[2])
    meter.merge(pickle.loads(pickle.dumps(other)))
    result, mean = meter.compute(), mean_score(SCORES)
    assert all(type(value) in (int, float) for value in result.values())
    assert [result[term] for term in ("score", "surface_dice", "voi_score", "topo_score")] == list(mean.terms)
    for name, counts in zip(("components", "tunnels", "cavities"), mean.counts, strict=True):
        assert (result[f"matched_{name}"], result[name], result[f"label_{name}"]) == counts == getattr(mean, name)
    assert result["tunnels"] == mean.tunnels.predicted > 0 and result["cases"] == 3
    meter.reset()
    assert meter.compute().keys() == result.keys() and math.isnan(meter.compute()["score"])


def test_every_layout_of_a_batch_gives_the_same_scores():
    both = np.stack([1 - PROBABILITIES, PROBABILITIES], axis=1)
    for predictions in (PROBABILITIES[:, None], both, np.moveaxis(both, 1, -1), list(both), PROBABILITIES > 0.5):
        for labels in (LABELS, LABELS[:, None].astype(np.float32), list(LABELS)):
            assert scores(predictions, labels) == SCORES
    assert scores(both[:, ::-1], LABELS, channel=0) == SCORES
    assert scores(both[0], LABELS[0]) == SCORES[:1]


def test_tensors_with_gradients_score_as_their_arrays_do(torch):
    logits = torch.tensor(LOGITS[:, None], requires_grad=True) * 1
    labels = torch.tensor(LABELS[:, None]).long()
    assert scores(logits, labels, activation="sigmoid") == SCORES
    assert scores(torch.cat([-logits / 2, logits / 2], 1), labels, activation="softmax") == SCORES
    assert scores(logits.sigmoid(), labels) == scores(list(logits.sigmoid()), list(labels)) == SCORES
    for half in (torch.float16, torch.bfloat16):
        assert scores(logits.to(half), labels, activation="sigmoid") == SCORES
    assert sheetlab.score(logits[0, 0].sigmoid(), labels[0, 0]) == SCORES[0]
    assert np.array_equal(sheetlab.ops.threshold(logits[0, 0].sigmoid()), PROBABILITIES[0] > 0.5)
    logits.sum().backward()


def test_torch_is_not_imported():
    program = "import sys, sheetlab; sheetlab.Meter; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_wholly_ignored_patch_is_skipped():
    meter = Meter()
    meter.update(PROBABILITIES[:2], np.stack([LABELS[0], np.full_like(LABELS[0], 2)]))
    result = meter.compute()
    assert (result["score"], result["cases"], result["skipped"]) == (SCORES[0].score, 1, 1)


def test_a_strategy_and_the_metrics_settings():
    steps = ["threshold", {"median_vote": {"rounds": 2}}]
    expected = sheetlab.score(sheetlab.Strategy.of(steps)(PROBABILITIES[0]), LABELS[0], dims=[1])
    meter = Meter(strategy=steps, dims=[1])
    meter.update(PROBABILITIES[0], LABELS[0])
    assert meter.scores == [expected] and "components" not in meter.compute()
    assert meter.compute()["tunnels"] == expected.counts[0][1]
    with pytest.raises(AttributeError, match="only some"):
        expected.components  # noqa: B018


@pytest.mark.parametrize(
    ("predictions", "labels", "remedy"),
    [
        (LOGITS, LABELS, "make the meter with `activation='sigmoid'`"),
        (PROBABILITIES, LABELS[:2], "3 predictions, but 2 labels"),
        (PROBABILITIES[:, 1:], LABELS, "but its label has"),
        (PROBABILITIES, np.stack([LABELS == 0, LABELS == 1], 1), "argmax"),
        ([PROBABILITIES[:, None]], [LABELS[:, None]], "deep supervision"),
        (LABELS.astype(np.int64), LABELS, "`encoding=`"),
        (PROBABILITIES, [LABELS[0], LABELS[1], LABELS[2] * 3], "stray values"),
    ],
)
def test_a_bad_batch_is_refused_whole(predictions, labels, remedy):
    meter = Meter()
    with pytest.raises(InputError, match=remedy):
        meter.update(predictions, labels)
    assert meter.scores == []


def test_probabilities_that_are_activated_again_get_a_warning():
    meter = Meter(activation="sigmoid")
    meter.update(PROBABILITIES[0], LABELS[0])
    with pytest.warns(UserWarning, match="leave activation out"):
        meter.compute()

from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest

from sheetlab.plans.training import Example, fit_chooser, folds, train

PREDICTION = {"thickness": 3.0, "decisiveness": 0.6, "bimodality": 0.9}
OUTPUT = {
    **{"foreground": 0.1, "thickness": 3.0, "pieces": 9, "piece_entropy": 3.0, "sheets": 40, "specks": 0},
    **{"tunnels": 0, "cavities": 0, "agreement": 0.9, "confidence": 0.8, "dropped": 0.0, "invented": 0.0},
}


def example(scores, outputs=None, **prediction):
    features = {name: OUTPUT | (outputs or {}).get(name, {}) for name in scores}
    return Example(PREDICTION | prediction, features, scores, scores)


def learn(examples, **options):
    return train(examples, dict.fromkeys(examples[0].scores, 1.0), **options)


def tunnel_examples(count=24):
    """`a` is better unless it leaves a tunnel; `twin` is nearly `a`, and `poor` never wins."""
    rng, examples = np.random.default_rng(0), []
    for index in range(count):
        level, tunnels = rng.uniform(0.5, 0.8), int(index % 3 == 0)
        a = level + 0.03 - 0.06 * tunnels
        scores = {"poor": level - 0.2, "b": level, "twin": a - 0.001, "a": a}
        examples.append(example(scores, {name: {"tunnels": tunnels} for name in ("a", "twin")}))
    return examples


def test_it_picks_complementary_strategies_and_reads_their_outputs():
    plan = learn(tunnel_examples())
    assert list(plan.chooser.offsets) == ["a", "b"]
    assert plan.validation.chooser == plan.validation.hindsight == pytest.approx(plan.validation.single_best + 0.01)
    choice = plan.chooser.choose(PREDICTION, {"a": OUTPUT | {"tunnels": 7}, "b": OUTPUT})
    assert choice.strategy == "b"
    assert "above a: tunnels 0 against 7." in choice.reason


def test_it_reads_the_prediction_where_outputs_look_alike():
    examples = [example({"low": 0.7 - 0.03 * (t - 3), "high": 0.7}, thickness=t) for t in np.linspace(2, 4.5, 60)]
    chooser = learn(examples).chooser
    picks = [chooser.choose(PREDICTION | {"thickness": t}, examples[0].outputs).strategy for t in (1.9, 2.2, 4, 4.6)]
    assert picks == ["low", "low", "high", "high"]
    for thickness in (1, 300):
        choice = chooser.choose(PREDICTION | {"thickness": thickness}, examples[0].outputs)
        assert choice.strategy == "high" and "unlike any that was learned from" in choice.reason


def test_on_noise_it_mostly_falls_back_and_promises_no_gain():
    rng, plans = np.random.default_rng(0), []
    for _ in range(10):
        examples = [
            example(
                dict(zip("abcd", rng.normal([0.71, 0.7, 0.7, 0.7], 0.01).tolist(), strict=True)),
                {name: {"tunnels": rng.integers(3), "agreement": rng.random()} for name in "abcd"},
                thickness=rng.uniform(2, 5),
            )
            for _ in range(10)
        ]
        plans.append(learn(examples))
    assert sum(plan.chooser is not None for plan in plans) <= 2
    assert fmean(plan.validation.chooser - plan.validation.single_best for plan in plans) < 0.001


def test_a_strategy_that_wins_one_case_is_not_picked_for_that_case():
    examples = [example({"a": 0.7, "lucky": 0.69}) for _ in range(9)]
    examples.append(example({"a": 0.7, "lucky": 0.75}, {"a": {"tunnels": 5}}))
    plan = learn(examples)
    assert (plan.single_best, plan.chooser) == ("a", None)
    assert (plan.validation.chooser, plan.validation.hindsight) == (0.7, 0.705)


def test_a_gain_within_noise_gives_the_single_best():
    plan = learn(tunnel_examples(9))
    assert plan.validation.chooser > plan.validation.single_best and plan.chooser is None


def test_groups_stay_together():
    examples = [replace(e, group="xy"[i % 3 == 0]) for i, e in enumerate(tunnel_examples())]
    assert [({e.group for e in a}, {e.group for e in b}) for a, b in folds(examples)] == [
        ({"x"}, {"y"}),
        ({"y"}, {"x"}),
    ]
    plan = learn(examples)  # all the tunnels are in one group, so nothing learned from the other carries over
    assert (plan.chooser, plan.validation.grouped) == (None, True)
    assert len(folds([replace(e, group="x") for e in examples])) == 20
    many = tunnel_examples(45)
    assert sorted(id(e) for _, tested in folds(many) for e in tested) == sorted(map(id, many))


def test_too_few_cases_or_too_little_time_give_the_single_best():
    assert learn(tunnel_examples(5)).validation is None
    hurried = learn(tunnel_examples(), budget=1.5)
    assert (hurried.single_best, hurried.chooser) == ("a", None)


def test_an_empty_mask_is_never_chosen_over_one_with_sheets():
    chooser = fit_chooser(tunnel_examples(), ["a", "b"])
    empty = OUTPUT | {"foreground": 0}
    assert chooser.choose(PREDICTION, {"a": empty, "b": OUTPUT | {"tunnels": 50}}).strategy == "b"
    assert chooser.choose(PREDICTION, {"a": empty, "b": empty}).strategy == "a"

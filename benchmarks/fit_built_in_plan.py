"""Fit the plan that `sheetlab recommend` uses without a run: `python -m benchmarks.fit_built_in_plan`.

It learns from simulated cases alone. Run it again when a named strategy or the simulator changes.
"""

import numpy as np
from scipy import ndimage

from sheetlab.io.documents import to_yaml
from sheetlab.io.files import write_text
from sheetlab.metrics.scorer import Scorer
from sheetlab.morphology.features import mask_features, prediction_features
from sheetlab.plans.plan import BUILT_IN, FORMAT
from sheetlab.plans.training import Example, train, verdict
from sheetlab.search.trials import guarded_score
from sheetlab.simulate import simulate_case
from sheetlab.strategy.cache import StepCache
from sheetlab.strategy.catalogue import named_strategy
from sheetlab.workers.pool import map_cases

CASES, STRAIGHT, SIZE, FIRST_SEED = 162, 27, 112, 900_000
MODELS = ("clean", "thick", "broken")
CANDIDATES = ("default", "raw")


def as_it_is(probabilities, label, rng):
    return probabilities, label


def already_cut(probabilities, label, rng):
    return (probabilities > 0.5).astype(np.float32), label


def turned(probabilities, label, rng):
    return probabilities.swapaxes(0, 2), label.swapaxes(0, 2)


def folded(probabilities, label, rng):
    """Each sheet meets its own mirror image, and so turns back."""
    half = slice(SIZE // 2)
    return [np.concatenate([volume[:, half], volume[:, half][:, ::-1]], axis=1) for volume in (probabilities, label)]


def noisy(probabilities, label, rng):
    return np.clip(probabilities + rng.normal(0, 0.12, probabilities.shape), 0, 1), label


def timid(probabilities, label, rng):
    return probabilities * rng.uniform(0.4, 0.8), label


def faultless(probabilities, label, rng):
    """The label itself, run on through the rim that it ignores."""
    sheets = np.pad(label[3:-3, 3:-3, 3:-3] == 1, 3, "edge")
    return ndimage.gaussian_filter(sheets.astype(np.float32), rng.uniform(0, 1)), label


def crumpled(probabilities, label, rng):
    coarse = rng.normal(0, rng.uniform(1, 4), (3, 5, 5, 5))
    places = np.indices(label.shape) + [ndimage.zoom(field, SIZE / 5) for field in coarse]
    return (
        ndimage.map_coordinates(probabilities, places, order=1, mode="mirror"),
        ndimage.map_coordinates(label, places, order=0, mode="mirror"),
    )


def patchy(probabilities, label, rng):
    missing = ndimage.zoom(rng.normal(size=(7, 7, 7)), SIZE / 7) > rng.uniform(0.5, 1.5)
    return np.where(missing, probabilities / 5, probabilities), label


def straight(probabilities, label, rng):
    """One slice all the way through. Its gaps and bridges make no tunnel, so it looks more faultless than it is."""
    z = rng.integers(3, SIZE - 3)
    plane = probabilities[z] > 0.5 if rng.random() < 0.5 else probabilities[z]
    return np.tile(plane, (SIZE, 1, 1)), np.tile(label[z], (SIZE, 1, 1))


VARIATIONS = (as_it_is, already_cut, turned, folded, noisy, timid, faultless, crumpled, patchy)


def example(seed: int) -> Example:
    rng = np.random.default_rng(seed)
    vary = VARIATIONS[seed % len(VARIATIONS)] if seed < FIRST_SEED + CASES - STRAIGHT else straight
    model = MODELS[seed // len(VARIATIONS) % len(MODELS)]
    varied, label = vary(*simulate_case(seed, SIZE, rng.uniform(-2.5, 2.5), model), rng)
    probabilities = np.ascontiguousarray(varied, np.float32)
    cache, scorer = StepCache(lambda _: probabilities), Scorer(np.ascontiguousarray(label))
    masks = {name: cache.run(named_strategy(name)).mask for name in CANDIDATES}
    scores = {name: scorer(mask) for name, mask in masks.items()}
    return Example(
        prediction=prediction_features(probabilities),
        outputs={name: mask_features(mask, probabilities) for name, mask in masks.items()},
        objectives={name: guarded_score(score, scorer.settings) for name, score in scores.items()},
        scores={name: score.score for name, score in scores.items()},
    )


def main() -> None:
    seeds = {f"seed {seed}": seed for seed in range(FIRST_SEED, FIRST_SEED + CASES)}
    examples = list(map_cases(example, seeds, description="Simulating").values())
    plan = train(examples, dict.fromkeys(CANDIDATES, 0.0), single_best="default")
    said = verdict(plan, f"{CASES} simulated cases")
    said += " A sweep on your own cases, given as --run, is a better guide."
    data = {"format": FORMAT, "verdict": said, "single_best": plan.single_best}
    for key, value in {"chooser": plan.chooser, "validation": plan.validation}.items():
        data |= {key: value.model_dump(mode="json")} if value else {}
    write_text(BUILT_IN, f"# Written by `python -m benchmarks.fit_built_in_plan`.\n{to_yaml(data)}")
    print(said)


if __name__ == "__main__":
    main()

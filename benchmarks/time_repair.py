"""Repair: its speed and memory, and its score and whole sheets on hard cases, real sections and altered inputs."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy import ndimage

import sheetlab
from sheetlab.kernels.threads import limit_threads
from sheetlab.simulate import simulate_case
from sheetlab.volumes.cases import find_cases
from tests.shapes import spiral

from .harness import Bench, run_python

Pair = tuple[np.ndarray, np.ndarray]
RIVALS = ("raw", "public_notebook", "median_vote", "first_place")


def run(bench: Bench) -> None:
    default = sheetlab.load_strategy("default")
    for model in ("thin", "thick"):
        case = bench.hard_case(model)
        probabilities = case.load_probabilities()
        bench.call(f"`default`, hard {model}", lambda p=probabilities: default(p), target=1 / 25)
    bench.threads("`default`, hard thick", lambda: default(probabilities))
    arguments = "apply", case.paths[0], "--strategy", "default", "--out", bench.scratch / "repaired.tif"
    usage = run_python("-m", "sheetlab", *arguments, OMP_NUM_THREADS="1")
    bench.row(
        "`apply --strategy default`, hard thick, one thread", usage.seconds, note=f"{usage.peak_megabytes:.0f} MB"
    )

    probabilities, _ = bench.case
    small = probabilities[:64, :64, :64].copy()
    bench.call("`default`", lambda: default(probabilities))
    bench.call("`default`, 64 cubed", lambda: default(small))
    bench.call("`repair_in_place`", lambda: sheetlab.load_strategy("repair_in_place")(probabilities))
    bench.call("`locate_faults`", lambda: sheetlab.locate_faults(probabilities))
    mirrored = np.pad(probabilities, [(0, n) for n in probabilities.shape], mode="symmetric")
    started = time.perf_counter()
    with limit_threads(1):
        default(mirrored)
    bench.row(f"`default`, mirrored to {len(mirrored)} cubed", time.perf_counter() - started)
    bench.call("`trace_sheets`", lambda: sheetlab.trace_sheets(probabilities))
    for side in 208, 448:
        wound = np.exp(-((spiral((side,) * 3, pitch=18, lean=0.1)[0] / 1.75) ** 4))
        bench.call(f"`default`, a spiral of {side}³", partial(default, wound))
        bench.call(f"`trace_sheets`, a spiral of {side}³", partial(sheetlab.trace_sheets, wound))


def run_long(bench: Bench) -> None:
    """The tables of docs/repair.md. Real sections are used if a `real-sections` folder stands beside the hard cases."""
    compare(bench, "the easy cases", pairs(bench.predictions, bench.labels), RIVALS)
    for model in ("thin", "thick"):
        compare(bench, f"hard {model}", pairs(*bench.hard(model)), RIVALS)
        for form in (dim, as_mask, noisy):
            compare(bench, f"hard {model}, every third, {form.__name__}", pairs(*bench.hard(model), form, step=3))
        compare(bench, f"hard {model}, every third", pairs(*bench.hard(model), step=3))
    for folder in sorted(bench.hard_data.parent.glob("real-sections/*")) if bench.hard_data else []:
        folders = folder / "predictions", folder / "labels"
        compare(bench, f"{folder.name} sections", pairs(*folders), RIVALS)
        for form in (tilted, swapped):
            compare(bench, f"{folder.name} sections, {form.__name__}", pairs(*folders, form))
    for simulated in ("thick", "broken"):
        cases = (simulate_case(seed, 192, model=simulated) for seed in range(100, 108))
        compare(bench, f"the simulator's {simulated} model", cases)


def pairs(predictions: Path, labels: Path, form: Callable[..., Pair] | None = None, step: int = 1) -> Iterable[Pair]:
    for case in list(find_cases(predictions, labels))[::step]:
        pair = case.load_probabilities(), case.load_label()
        yield form(*pair) if form else pair


def compare(bench: Bench, name: str, cases: Iterable[Pair], rivals: Iterable[str] = ("raw",)) -> None:
    scores, whole, seconds = defaultdict(list), defaultdict(list), []
    for probabilities, label in cases:
        scorer = sheetlab.Scorer(label)
        for strategy in (*rivals, "default"):
            started = time.perf_counter()
            mask = sheetlab.load_strategy(strategy)(probabilities)
            taken = time.perf_counter() - started
            scores[strategy].append(scorer(mask))
            whole[strategy].append(sheetlab.whole_sheets(mask, label))
        seconds.append(taken)
    notes = [
        f"`{strategy}` {fmean(s.score for s in found):.4f}, SurfaceDice {fmean(s.surface_dice for s in found):.3f}, "
        + "{} of {} whole".format(*np.sum(whole[strategy], axis=0))
        for strategy, found in scores.items()
    ]
    least = min(ours.score - raw.score for ours, raw in zip(scores["default"], scores["raw"], strict=True))
    bench.row(f"`default`, {name}", fmean(seconds), note=f"{'; '.join(notes)}; least gain over `raw` {least:+.3f}")


def dim(probabilities: np.ndarray, label: np.ndarray) -> Pair:
    return 0.4 * probabilities, label


def as_mask(probabilities: np.ndarray, label: np.ndarray) -> Pair:
    return probabilities > 0.5, label


def noisy(probabilities: np.ndarray, label: np.ndarray) -> Pair:
    noise = np.random.default_rng(0).standard_normal(label.shape, np.float32)
    return np.clip(probabilities + 0.15 * noise, 0, 1), label


def swapped(probabilities: np.ndarray, label: np.ndarray) -> Pair:
    return probabilities.transpose(2, 0, 1).copy(), label.transpose(2, 0, 1).copy()


def tilted(probabilities: np.ndarray, label: np.ndarray) -> Pair:
    """Sheared by 16 degrees, so that no two slices are alike, and cut down to what is still known."""
    shear = np.array([[1, 0, 0], [0.25, 1, 0], [0.15, 0, 1]])
    shape = tuple((label.shape - (shear[:, 0] - [1, 0, 0]) * len(label)).astype(int))
    label = ndimage.affine_transform(label, shear, output_shape=shape, order=0, mode="nearest")
    label = np.pad(label[3:-3, 3:-3, 3:-3], 3, constant_values=2)
    return ndimage.affine_transform(probabilities, shear, output_shape=shape, order=1, mode="nearest"), label

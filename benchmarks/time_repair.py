"""Topology repair: its speed and memory, its cross-validated score, and how it stands up to other inputs."""

import time
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

import numpy as np

import sheetlab
from sheetlab.kernels.bits import BitMask
from sheetlab.kernels.components import label
from sheetlab.kernels.filters import gaussian
from sheetlab.simulate import simulate_case
from sheetlab.volumes.cases import find_cases

from .harness import Bench

RIVALS = ("raw", "median_vote")
SEARCHES = {
    # Drawn from the operations' ranges, so that the shipped values get no head start.
    "repair": {"steps": ["refit_sheets", {"repair_tunnels": {"tiles": True}}], "trials": 8},
    "published recipes": {"families": ["published"], "trials": 48},
}


def run(bench: Bench) -> None:
    speed(bench)


def run_long(bench: Bench) -> None:
    other_inputs(bench)
    thick_geometry(bench)
    cross_validation(bench)


def speed(bench: Bench) -> None:
    default, (probabilities, _) = sheetlab.load_strategy("default"), bench.case
    small = probabilities[:64, :64, :64].copy()
    bench.call("`default`", lambda: default(probabilities), target=1 / 10)
    bench.call("`default`, 64 cubed", lambda: default(small))
    bench.call("`repair_in_place`", lambda: sheetlab.load_strategy("repair_in_place")(probabilities))
    bench.call("`locate_faults`", lambda: sheetlab.locate_faults(probabilities))
    bench.call("`locate_faults`, 64 cubed", lambda: sheetlab.locate_faults(small))
    first = sorted(bench.predictions.iterdir())[0]
    out = bench.scratch / "repaired"
    bench.command("`apply --strategy default`, one case", "apply", first, "--strategy", "default", "--out", out)


def other_inputs(bench: Bench) -> None:
    """Every third case in each form, and cases of the demo's simulator."""
    strategies = {name: sheetlab.load_strategy(name) for name in ("default", *RIVALS)}
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    seconds = defaultdict(list)
    for form, probabilities, truth in _inputs(bench):
        scorer = sheetlab.Scorer(truth)
        for name, strategy in strategies.items():
            started = time.perf_counter()
            mask = strategy(probabilities)
            if name == "default":
                seconds[form].append(time.perf_counter() - started)
            scores[form][name].append(scorer(mask).score)
    for form, by_name in scores.items():
        note = ", ".join(f"`{name}` {fmean(values):.3f}" for name, values in by_name.items())
        bench.row(f"`default`, {form}", fmean(seconds[form]), note=note)


def _inputs(bench: Bench) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for case in list(find_cases(bench.predictions, bench.labels))[::3]:
        probabilities, truth = case.load_probabilities(), case.load_label()
        noise = np.random.default_rng(0).standard_normal(truth.shape, np.float32)
        blotches = gaussian(noise, 2)
        yield "as stored", probabilities, truth
        yield "axes swapped", probabilities.transpose(2, 0, 1).copy(), truth.transpose(2, 0, 1).copy()
        yield "white noise of 0.15", np.clip(probabilities + 0.15 * noise, 0, 1), truth
        yield "blotches of 0.2", np.clip(probabilities + 0.2 / blotches.std() * blotches, 0, 1), truth
        yield "continuous", np.clip(probabilities + 0.005 * noise, 0, 1), truth
        yield "saturated", probabilities**8 / (probabilities**8 + (1 - probabilities) ** 8), truth
        yield "binary", probabilities > 0.5, truth
    for seed in range(100, 112):
        yield "the demo's simulator, 128 cubed", *simulate_case(seed, 128, bias=1.5 * (seed % 3 - 1))


def thick_geometry(bench: Bench) -> None:
    """Masks of real papyrus, where a `real-sheets` folder stands beside the data."""
    if not (folder := bench.data.parent / "real-sheets" / "predictions").is_dir():
        return
    for case in find_cases(folder):
        mask = case.load_probabilities() > 0.5
        started = time.perf_counter()
        result = sheetlab.load_strategy("default")(mask)
        seconds = time.perf_counter() - started
        old, new = (label(BitMask.pack(m), 26).to_array()[mask & result].astype(np.int64) for m in (mask, result))
        joins = len(np.unique(old << 32 | new)) - len(np.unique(new))
        note = f"SurfaceDice {sheetlab.score(result, mask).surface_dice:.3f} against its input, {joins} sheets joined"
        bench.row(f"`default`, thick real sheets ({case.id})", seconds, note=note)


def cross_validation(bench: Bench) -> None:
    """Sweep on each half of the cases, and score the winner on the other half."""
    data = {"predictions": bench.predictions, "labels": bench.labels}
    ids = [case.id for case in find_cases(**data)]
    raw = sheetlab.score_cases(**data)["raw"].mean.score
    for name, search in SEARCHES.items():
        started, scores = time.perf_counter(), []
        for fold in (0, 1):
            out = bench.scratch / f"{name}-{fold}"
            config = {**search, "baselines": ["raw"], "holdout": 0, "shortlist": 1, "seed": fold}
            sheetlab.sweep(config, out, cases=ids[fold::2], **data)
            result = sheetlab.score_cases(**data, strategies=out / "best.yaml", cases=ids[1 - fold :: 2])
            scores += result[result.best].cases.values()
        score, dice = fmean(s.score for s in scores), fmean(s.surface_dice for s in scores)
        note = f"{score:.3f} on the other half, {score - raw:+.3f} over `raw`; SurfaceDice {dice:.3f}"
        bench.row(f"two sweeps of {name}, {search['trials']} trials each", time.perf_counter() - started, note=note)

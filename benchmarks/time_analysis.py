"""`analyze` and `recommend`: their speed, and the cross-validated figures of docs/recommend.md."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

import sheetlab
from sheetlab.metrics.bootstrap import bootstrap_interval
from sheetlab.plans.training import examples_of, folds, pick, train
from sheetlab.simulate import simulate_case
from sheetlab.volumes.cases import find_cases

from .harness import Bench

SWEEPS = {
    "`default`, tuned": {"strategies": ["default"], "trials": 8, "baselines": ["raw", "median_vote", "default"]},
    "no repair": {
        "families": ["threshold", "precision", "micro-hole"],
        "trials": 24,
        "baselines": ["raw", "median_vote", "public_notebook"],
    },
}
MIXED_SIZE = 96


def run(bench: Bench) -> None:
    _time_analyze(bench)


def run_long(bench: Bench) -> None:
    _time_odd_volumes(bench)
    rows = []
    for title, data in {"given": bench.data, "mixed-40": _write_mixed(bench.scratch, 40)}.items():
        rows += [_swept(bench, title, data, sweep) for sweep in SWEEPS]
        rows.append(_row(title, "none: built-in plan", *_built_in(data)))
    rows.append(_swept(bench, "mixed-120", _write_mixed(bench.scratch, 120), "no repair"))
    _time_recommend(bench, bench.scratch / "given, no repair", bench.scratch / "mixed-40, no repair")
    print("\n| Cases | Sweep | Single best | Plan | Hindsight | Way gone | Plan less single best, 95% interval |")
    print("|---|---|--:|--:|--:|--:|---|", *rows, "", sep="\n")


def _swept(bench: Bench, title: str, data: Path, sweep: str) -> str:
    out = bench.scratch / f"{title}, {sweep}"
    run = sheetlab.sweep(SWEEPS[sweep], out, predictions=data / "predictions", labels=data / "labels")
    return _row(title, sweep, *cross_validated(run))


def cross_validated(run: sheetlab.Run) -> tuple[Sequence[float], ...]:
    """Each fold learns a whole plan without its cases, the decision to fall back included."""
    examples = examples_of(run)
    seconds = dict.fromkeys(examples[0].scores, 0.0)
    scores = []
    for training, testing in folds(examples):
        plan = train(training, seconds, single_best=next(iter(seconds)))
        scores += [(e.scores[plan.single_best], e.scores[pick(plan, e)], max(e.scores.values())) for e in testing]
    return tuple(zip(*scores, strict=True))


def _built_in(data: Path) -> tuple[Sequence[float], ...]:
    """It has seen none of these cases. Hindsight is among its own strategies."""
    plan = sheetlab.recommend(data / "predictions")
    scored = sheetlab.score_cases(data / "predictions", data / "labels", list(plan.strategies.values()))
    cases = [
        (entry, {name: scored[name].cases[case].score for name in plan.strategies})
        for case, entry in plan.cases.items()
    ]
    return tuple(zip(*((s[plan.single_best], s[entry.strategy], max(s.values())) for entry, s in cases), strict=True))


def _row(cases: str, sweep: str, *scores: Sequence[float]) -> str:
    single, plan, hindsight = map(fmean, scores)
    low, high = bootstrap_interval(np.subtract(scores[1], scores[0]).tolist())
    way = f"{(plan - single) / (hindsight - single):.0%}" if hindsight > single else "-"
    return f"| {cases} | {sweep} | {single:.4f} | {plan:.4f} | {hindsight:.4f} | {way} | {low:+.4f} to {high:+.4f} |"


def _write_mixed(scratch: Path, count: int) -> Path:
    folder = scratch / f"mixed-{count}"
    for name in ("predictions", "labels"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        probabilities, label = simulate_case(7000 + number, MIXED_SIZE, 1.5 if number % 2 else -1.5)
        np.save(folder / f"predictions/{number:02}.npy", np.rint(255 * probabilities).astype(np.uint8))
        np.save(folder / f"labels/{number:02}.npy", label)
    return folder


def _time_analyze(bench: Bench) -> None:
    cases, out = find_cases(bench.predictions, bench.labels), bench.scratch / "analysis"
    prediction, label = cases[0].paths
    bench.call("`analyze`, 320³", lambda: sheetlab.analyze(prediction, workers=0), target=1 / 10)
    bench.call("`analyze`, 320³ with labels", lambda: sheetlab.analyze(prediction, label, workers=0), target=1 / 10)
    bench.command("`sheetlab analyze`, one case", "analyze", prediction, "--out", out)
    arguments = "analyze", bench.predictions, "--labels", bench.labels, "--out", out
    bench.command(f"`sheetlab analyze`, {len(cases)} cases with labels", *arguments, target=len(cases) / 10)


def _time_odd_volumes(bench: Bench) -> None:
    stored, out = np.rint(255 * bench.case[0]).astype(np.uint8), bench.scratch / "analysis"
    volumes = {
        "64³": stored[:64, :64, :64],
        "700³": np.pad(stored, [(0, 700 - n) for n in stored.shape], "symmetric"),
        "320³ of noise": np.random.default_rng(0).integers(256, size=stored.shape, dtype=np.uint8),
    }
    for name, volume in volumes.items():
        np.save(path := bench.scratch / "volume.npy", volume)
        bench.command(f"`sheetlab analyze`, {name}", "analyze", path, "--out", out)


def _time_recommend(bench: Bench, run: Path, mixed_run: Path) -> None:
    out, first = bench.scratch / "plan.yaml", find_cases(bench.predictions)[0].paths[0]
    bench.command("`sheetlab recommend`, 320³, without a run", "recommend", first, "--out", out)
    bench.command("`sheetlab recommend --run`, all cases", "recommend", bench.predictions, "--run", run, "--out", out)
    examples = examples_of(sheetlab.Run.open(mixed_run))
    seconds = dict.fromkeys(examples[0].scores, 0.0)
    for copies in (1, 20):
        bench.call(
            f"Learning a plan from {copies * len(examples)} cases", lambda n=copies: train(examples * n, seconds)
        )
    plan = sheetlab.recommend(first, mixed_run, workers=0)
    unseen = bench.case[0][::-1].copy()
    bench.call(f"A plan of {len(plan.strategies)} strategies on an unseen 320³ case", lambda: plan(unseen))

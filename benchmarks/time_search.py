"""The worker pool and sweeps: speed, what pruning costs and saves, growth with size, and surviving kills."""

import csv
import random
import resource
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import optuna
import psutil

import sheetlab
from sheetlab.kernels.jit import clock
from sheetlab.metrics.composite import MetricSettings
from sheetlab.simulate import write_cases
from sheetlab.strategy.evaluate import Evaluator
from sheetlab.workers.pool import map_cases

from .harness import Bench, run_python

_PARENT_ALONE = """
import resource, sys, sheetlab
sheetlab.sweep("public-notebook", sys.argv[1], predictions=sys.argv[2], labels=sys.argv[3], trials=int(sys.argv[4]))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1e-6 if sys.platform == "darwin" else 1e-3))
"""


def run(bench: Bench) -> None:
    shared_tracing(bench)
    repair_sweep(bench)


def run_long(bench: Bench) -> None:
    bench.call("`map_cases`, 100 empty tasks", lambda: map_cases(abs, dict(enumerate(range(100)))))
    full_size(bench)
    pruning(bench)
    growth(bench)
    kills(bench)


def shared_tracing(bench: Bench) -> None:
    """The mean over a spread of what `sweep repair` tries, since thick sheets take longer to draw and to mend."""
    evaluator = Evaluator(bench.hard_case("thin"), MetricSettings())
    evaluator.evaluate(sheetlab.load_strategy("default"))
    steps, scoring = [], []
    for thickness, clearance, radius in [(2.4, 4, 4), (3, 2, 8), (3.6, 7, 2), (4.6, 5, 6), (5.8, 3, 0), (7, 6, 4)]:
        refit = {"thickness": thickness, "clearance": clearance}
        strategy = sheetlab.Strategy.of([{"refit_sheets": refit}, {"repair_tunnels": {"plug_radius": radius}}])
        started = clock()
        mask = evaluator.cache.run(strategy).mask
        steps.append(clock() - started)
        evaluator.scorer(mask)
        scoring.append(clock() - started - steps[-1])
    note = f"the mean of six, from {min(steps):.2f} to {max(steps):.2f}; {fmean(scoring):.3f} of it is the score"
    name = "A trial that changes only how sheets are drawn or mended"
    bench.row(name, fmean(steps) + fmean(scoring), target=1 / 80, note=note)


def repair_sweep(bench: Bench) -> None:
    (predictions, labels), out = bench.hard("thin"), bench.scratch / "repair-sweep"
    arguments = "sweep", "repair", "--predictions", predictions, "--labels", labels, "--out", out, "--workers", 2
    usage = run_python("-m", "sheetlab", *arguments)
    run = sheetlab.Run.open(out)
    note = f"{len(run.cases)} cases, {_evaluations(run)} evaluations, {usage.peak_megabytes:.0f} MB; {run.headline}"
    bench.row("`sweep repair`, 48 trials on hard thin, two workers", usage.seconds, target=4, note=note)
    bench.command("`sweep` again: start-up and writing, with nothing to score", *arguments)


def full_size(bench: Bench) -> None:
    out = bench.scratch / "full-size"
    arguments = [*_sweep(bench.data, out), "--no-prune", "--holdout", 0, "--workers", 2]
    before = _children_cpu()
    usage = bench.command("`sweep`, 96 trials on every case, unpruned, two workers", *arguments, target=6)
    idle = 1 - (_children_cpu() - before) / (2 * usage.seconds)
    bench.row("the two cores stood idle", idle * usage.seconds, note=f"{idle:.0%} of the time")
    bench.command("`rerank`", "rerank", out, "--weights", "1,1,1")


def pruning(bench: Bench) -> None:
    data = _cases(bench, 60)
    losses, shares, seconds = [], [], 0.0
    for seed in range(5):
        options = {"predictions": data / "predictions", "labels": data / "labels", "seed": seed}
        full = sheetlab.sweep("public-notebook", bench.scratch / f"full{seed}", prune=False, **options)
        started = time.perf_counter()
        pruned = sheetlab.sweep("public-notebook", bench.scratch / f"pruned{seed}", **options)
        seconds += (time.perf_counter() - started) / 5
        losses.append(_best_drawn(full) - _best_drawn(pruned))
        shares.append(_evaluations(pruned) / _evaluations(full))
    note = (
        f"over five seeds, {sum(losses) / 5:+.4f} below the unpruned best (at worst {max(losses):+.4f}) with "
        f"{sum(shares) / 5:.0%} of its evaluations (at most {max(shares):.0%}), baselines and shortlist included"
    )
    bench.row("`sheetlab.sweep`, 96 trials, 60 cases of 48³, pruned", seconds, note=note)


def growth(bench: Bench) -> None:
    for cases, trials in [(12, 200), (120, 200), (12, 2000)]:
        data, out = _cases(bench, cases), bench.scratch / f"growth-{cases}-{trials}"
        usage = run_python("-c", _PARENT_ALONE, out, data / "predictions", data / "labels", trials)
        note = f"{_evaluations(sheetlab.Run.open(out)):,} evaluations; parent {float(usage.stdout):.0f} MB"
        bench.row(f"`sheetlab.sweep`, {trials:,} trials, {cases} cases of 48³", usage.seconds, note=note)
    bench.call("`sheetlab.rerank`, 2,000 trials", lambda: sheetlab.rerank(out, combine_weights=(1, 1, 1)))


def kills(bench: Bench) -> None:
    data, calm, stormy = _cases(bench, 12), bench.scratch / "calm", bench.scratch / "stormy"
    seconds = run_python("-m", "sheetlab", *_sweep(data, calm), "--trials", 500).seconds
    command = [sys.executable, "-m", "sheetlab", *map(str, _sweep(data, stormy)), "--trials", "500"]
    started, rng, killed = time.perf_counter(), random.Random(0), 0
    for _ in range(10):
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            process.wait(rng.uniform(0.05, 0.2) * seconds)
        except (psutil.TimeoutExpired, subprocess.TimeoutExpired):
            killed += 1
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()
    run_python(*command[1:])
    same = _contents(calm) == _contents(stormy)
    note = f"trials, scores and winner {'the same as' if same else 'DIFFERENT from'} undisturbed ({seconds:.0f} s)"
    bench.row(f"`sweep`, 500 trials, killed {killed} times", time.perf_counter() - started, note=note)


def _sweep(data: Path, out: Path) -> list[object]:
    return [
        "sweep",
        "public-notebook",
        "--predictions",
        data / "predictions",
        "--labels",
        data / "labels",
        "--out",
        out,
    ]


def _cases(bench: Bench, count: int) -> Path:
    folder = bench.scratch / f"small-{count}"
    if not folder.exists():
        write_cases(folder, count=count, size=48, seed=41)
    return folder


def _children_cpu() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _best_drawn(run: sheetlab.Run) -> float:
    return next(trial.objective or 0 for trial in run.ranking if not trial.baseline)


def _evaluations(run: sheetlab.Run) -> int:
    return sum({trial.key: len(run.scores(trial)) for trial in run.trials}.values())


def _contents(folder: Path) -> tuple[object, ...]:
    with (folder / "scores.csv").open(newline="") as file:
        rows = [row | {"seconds": ""} for row in csv.DictReader(file)]
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{folder}/study.db")
    return rows, [(t.state, t.params, t.value) for t in study.trials], (folder / "best.yaml").read_text()

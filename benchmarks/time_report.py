"""The two pages, and the demo."""

import random
from dataclasses import replace
from functools import partial
from pathlib import Path

import sheetlab
from sheetlab.report.analysis_page import write_analysis_page
from sheetlab.search.storage import Storage
from sheetlab.simulate import write_cases
from sheetlab.volumes.cases import find_cases

from .harness import Bench, run_python

CONFIG = {"strategies": ["public_notebook"], "baselines": ["raw", "public_notebook"], "prune": False}
FIRST_DEMO = 20 / 21  # 20 s where Y is 21 s


def run(bench: Bench) -> None:
    small, many = bench.scratch / "report-small", bench.scratch / "report-many"
    write_cases(small, count=6, size=48, seed=7)
    write_cases(many, count=120, size=32, seed=8)

    _time_report(bench, "16 trials, 6 cases of 48³", _sweep(small, small / "run", trials=16))
    ids = [case.id for case in find_cases(bench.predictions)][:4]
    full_size = _sweep(bench.data, bench.scratch / "report-large", trials=1, cases=ids, workers=None)
    _time_report(bench, "with slices of the benchmark's cases", full_size)
    folder = _sweep(many, many / "run", trials=4, workers=None)
    _pad(folder, 2000)
    _time_report(bench, "2,000 trials, 120 cases", folder, target=30 / bench.yardstick)

    analysis, page = sheetlab.analyze(small / "predictions", small / "labels", workers=0), small / "analysis.html"
    copies = tuple(replace(case, id=f"{case.id}-{number}") for case in analysis.cases for number in range(20))
    for shown in analysis, replace(analysis, cases=analysis.cases + copies[len(analysis.cases) :]):
        bench.call(f"the page of an analysis, {len(shown.cases)} cases", partial(write_analysis_page, shown, page))

    demo, cache = ("-m", "sheetlab", "demo", "--out", bench.scratch / "demo"), str(bench.scratch / "kernels")
    bench.row("sheetlab demo, compiling included", run_python(*demo, NUMBA_CACHE_DIR=cache).seconds, target=FIRST_DEMO)
    bench.row("sheetlab demo, again", run_python(*demo, NUMBA_CACHE_DIR=cache).seconds)


def _sweep(data: Path, out: Path, workers: int | None = 0, **options: object) -> Path:
    paths = {"predictions": data / "predictions", "labels": data / "labels"}
    return sheetlab.sweep(CONFIG, out, **paths, workers=workers, **options).path


def _time_report(bench: Bench, name: str, folder: Path, target: float | None = None) -> None:
    bench.command(f"sheetlab report, {name}", "report", folder, target=target)
    size = f"a page of {(folder / 'report.html').stat().st_size / 1e6:.2f} MB"
    bench.call(f"build_report, {name}", lambda: sheetlab.build_report(folder), note=size)


def _pad(folder: Path, count: int) -> None:
    """Bring a run up to `count` trials with altered copies of its own, each stored in full on every case."""
    rng = random.Random(count)
    with Storage.open(folder) as storage:
        trials = storage.trials()
        originals = [trial for trial in trials if trial.round]
        everywhere = storage.results(trials[0].key)
        for number in range(len(trials), count + len(CONFIG["baselines"])):
            trial, loss = rng.choice(originals), rng.uniform(0.001, 0.05)
            data = storage.data_of(trial.key)
            key = storage.add_strategy(
                {**data, "steps": [*data["steps"], {"remove_small_objects": {"min_size": number}}]}
            )
            for case, result in (everywhere | storage.results(trial.key)).items():
                score = replace(result.score, score=result.score.score - loss)
                storage.add(key, case, replace(result, score=score, objective=result.objective - loss), None)
            storage.add_trials([replace(trial, number=number, key=key, value=trial.value - loss)])

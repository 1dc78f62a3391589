"""The score, through Python and the command line, beside the official scorer where that is installed."""

import importlib.util
import time
import warnings

import numpy as np

import sheetlab
from sheetlab.topometrics import compute_leaderboard_score
from sheetlab.volumes.cases import find_cases

from .harness import Bench, run_python, seconds_for

_ONE_SCORE = """
import statistics, sys, time, numpy as np, sheetlab
mask, label = np.load(sys.argv[1]), np.load(sys.argv[2])
sheetlab.score(mask[:64, :64, :64], label[:64, :64, :64])
times = []
while len(times) < 3 and sum(times) < 10:
    started = time.perf_counter()
    sheetlab.score(mask, label)
    times.append(time.perf_counter() - started)
print(statistics.median(times))
"""


def run(bench: Bench) -> None:
    probabilities, label = bench.case
    mask = probabilities > 0.5
    whole = bench.call("`score`, 320³", lambda: sheetlab.score(mask, label), target=1 / 80)
    scorer = sheetlab.Scorer(label)
    candidate = bench.call("`Scorer`, each further candidate", lambda: scorer(mask), target=1 / 280)
    bench.call("`Scorer`, from float32 probabilities", lambda: scorer(probabilities))
    bench.call("`Scorer.unmatched`", lambda: scorer.unmatched(mask))
    bench.call("`compute_leaderboard_score`", lambda: compute_leaderboard_score(mask, label, voi_alpha=0.3))
    bench.call("`score`, 64³", lambda: sheetlab.score(mask[:64, :64, :64], label[:64, :64, :64]))
    _official(bench, mask, label, whole, candidate)

    usual = _in_fresh_process(bench, "`score`, 320³, in a fresh process", mask, label)
    mirrored = [np.pad(volume, [(0, 700 - n) for n in volume.shape], "symmetric") for volume in (mask, label)]
    large = _in_fresh_process(bench, "`score`, 700³ (10.5 times the voxels)", *mirrored)
    print(
        f"| 700³ against 320³ | | | at most 13 | time x{large[0] / usual[0]:.1f}, memory x{large[1] / usual[1]:.1f} |"
    )
    noise = np.random.default_rng(0).integers(2, size=(2, 320, 320, 320), dtype=np.uint8)
    _in_fresh_process(bench, "`score`, 320³ noise against noise", *noise)

    real = bench.data.with_name("real-sheets")
    for case in find_cases(real / "predictions", real / "labels") if real.is_dir() else ():
        pair = case.load_probabilities() > 0.5, case.load_label()
        bench.call(f"`score`, real sheets {case.id}", lambda pair=pair: sheetlab.score(*pair), target=1 / 25)

    cases = find_cases(bench.predictions, bench.labels)
    bench.command("`sheetlab score`, one case", "score", *cases[0].paths)
    bench.command(f"`sheetlab score`, {len(cases)} cases", "score", bench.predictions, bench.labels, target=1 / 2)
    bench.row("`sheetlab --help`", seconds_for(lambda: run_python("-m", "sheetlab", "--help")))


def _in_fresh_process(bench: Bench, name: str, mask: np.ndarray, label: np.ndarray) -> tuple[float, float]:
    paths = bench.scratch / "mask.npy", bench.scratch / "label.npy"
    np.save(paths[0], mask)
    np.save(paths[1], label)
    usage = run_python("-c", _ONE_SCORE, *paths)
    bench.row(name, float(usage.stdout), note=f"{usage.peak_megabytes:.0f} MB")
    return float(usage.stdout), usage.peak_megabytes


def _official(bench: Bench, mask: np.ndarray, label: np.ndarray, whole: float, candidate: float) -> None:
    if importlib.util.find_spec("topometrics") is None:
        return
    import topometrics

    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        report = topometrics.compute_leaderboard_score(mask, label, voi_alpha=0.3)
    seconds = time.perf_counter() - started
    difference = abs(report.score - sheetlab.score(mask, label).score)
    note = (
        f"{seconds / whole:,.0f} times `score`, {seconds / candidate:,.0f} times `Scorer`; differs by {difference:.0e}"
    )
    bench.row("The official scorer", seconds, note=note)

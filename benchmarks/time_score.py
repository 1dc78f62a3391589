"""The score, through Python and the command line, beside the official scorer where that is installed."""

import importlib.util
import time
import warnings
from functools import partial
from statistics import fmean

import numpy as np

import sheetlab
from sheetlab.topometrics import compute_leaderboard_score
from sheetlab.volumes.cases import find_cases

from .harness import Bench, run_python, seconds_in_turn

PINHOLES, HOLES = 12, 30

_ONE_SCORE = """
import statistics, sys, time, numpy as np, sheetlab
mask, label = np.load(sys.argv[1]), np.load(sys.argv[2])
sheetlab.score(mask[:64, :64, :64], label[:64, :64, :64])
times, outcome = [], "scored"
while len(times) < 3 and sum(times) < 3:
    started = time.perf_counter()
    try:
        sheetlab.score(mask, label)
    except sheetlab.InputError:
        outcome = "refused"
    times.append(time.perf_counter() - started)
print(statistics.median(times), outcome)
"""


def run(bench: Bench) -> None:
    _hard_cases(bench)
    probabilities, label = bench.case
    mask = probabilities > 0.5
    bench.call("`score`, 320³", lambda: sheetlab.score(mask, label), target=1 / 80)
    scorer = sheetlab.Scorer(label)
    bench.call("`Scorer`, each further candidate", lambda: scorer(mask), target=1 / 280)
    bench.call("`Scorer`, from float32 probabilities", lambda: scorer(probabilities))
    bench.call("`Scorer.unmatched`", lambda: scorer.unmatched(mask))
    bench.call("`compute_leaderboard_score`", lambda: compute_leaderboard_score(mask, label, voi_alpha=0.3))
    bench.call("`score`, 64³", lambda: sheetlab.score(mask[:64, :64, :64], label[:64, :64, :64]))

    usual = _in_fresh_process(bench, "`score`, 320³, in a fresh process", mask, label)
    mirrored = [np.pad(volume, [(0, 700 - n) for n in volume.shape], "symmetric") for volume in (mask, label)]
    large = _in_fresh_process(bench, "`score`, 700³ (10.5 times the voxels)", *mirrored)
    print(
        f"| 700³ against 320³ | | | at most 13 | time x{large[0] / usual[0]:.1f}, memory x{large[1] / usual[1]:.1f} |"
    )
    _noise(bench, with_holes(label, HOLES, seed=0))

    real = bench.data.with_name("real-sheets")
    for case in find_cases(real / "predictions", real / "labels") if real.is_dir() else ():
        pair = case.load_probabilities() > 0.5, case.load_label()
        bench.call(f"`score`, real sheets {case.id}", lambda pair=pair: sheetlab.score(*pair), target=1 / 25)

    cases = find_cases(bench.predictions, bench.labels)
    bench.quick_command("`sheetlab score`, one hard case", "score", *bench.hard_case("thin").paths, target=1 / 20)
    bench.command(f"`sheetlab score`, {len(cases)} cases", "score", bench.predictions, bench.labels, target=1 / 2)
    for command in "--help", "operations", "strategies":
        bench.quick_command(f"`sheetlab {command}`", command)


def with_holes(label: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A copy with balls of 7 voxels across taken out of its sheets, at random."""
    holed, ball = label.copy(), (np.mgrid[-3:4, -3:4, -3:4] ** 2).sum(axis=0) <= 13
    corners = np.argwhere(label[4:-4, 4:-4, 4:-4] == 1) + 1
    for z, y, x in corners[np.random.default_rng(seed).choice(len(corners), count)]:
        part = holed[z : z + 7, y : y + 7, x : x + 7]
        part[ball & (part == 1)] = 0
    return holed


def _hard_cases(bench: Bench) -> None:
    case = bench.hard_case("thin")
    mask, clean = case.load_probabilities() > 0.5, case.load_label()
    given = (bench.hard_data or bench.scratch) / f"{case.id}-pinholes.tif"
    pinholes = sheetlab.read(given) if given.exists() else with_holes(clean, PINHOLES, seed=0)
    name = "`Scorer`, a further hard candidate"
    # The time depends on how many holes the prediction happens to leave open.
    labels = [pinholes, clean, *(with_holes(clean, HOLES, seed) for seed in range(5))]
    candidate, no_holes, *times = seconds_in_turn(
        [partial(sheetlab.Scorer(label), mask) for label in labels], rounds=21
    )
    bench.row(f"{name}, {PINHOLES} holes", candidate, target=1 / 300)
    note = f"the mean of five labels, from {min(times):.3f} to {max(times):.3f}"
    bench.row(f"{name}, {HOLES} holes", fmean(times), target=1 / 300, note=note)
    bench.row(f"{name}, no holes", no_holes, target=1 / 600)
    whole = bench.call(f"`score`, hard, {PINHOLES} holes", partial(sheetlab.score, mask, pinholes))
    bench.call("`whole_sheets`, hard", partial(sheetlab.whole_sheets, mask, clean))
    bench.call("`whole_sheets`, beside every sheet", partial(sheetlab.whole_sheets, np.roll(mask, 6, (1, 2)), clean))
    logits = 8 * case.load_probabilities() - 4
    bench.call("`Meter`, hard, from logits", partial(sheetlab.Meter(activation="sigmoid").update, logits, clean))
    bench.threads(f"{name}, {PINHOLES} holes", partial(sheetlab.Scorer(pinholes), mask))
    bench.threads(f"`score`, hard, {PINHOLES} holes", partial(sheetlab.score, mask, pinholes))
    _official(bench, mask, pinholes, whole, candidate)


def _noise(bench: Bench, label: np.ndarray) -> None:
    first, second = np.random.default_rng(0).random((2, *label.shape), np.float32)
    _in_fresh_process(bench, "`score`, 30% noise against 30% noise", first < 0.3, second < 0.3)
    for share in 0.5, 0.85:
        _in_fresh_process(bench, f"`score`, {share:.0%} noise against a label with holes", first < share, label)


def _in_fresh_process(bench: Bench, name: str, mask: np.ndarray, label: np.ndarray) -> tuple[float, float]:
    paths = bench.scratch / "mask.npy", bench.scratch / "label.npy"
    np.save(paths[0], mask)
    np.save(paths[1], label)
    usage = run_python("-c", _ONE_SCORE, *paths, OMP_NUM_THREADS="1")
    seconds, outcome = usage.stdout.split()
    bench.row(name, float(seconds), note=f"{outcome} in {usage.peak_megabytes:.0f} MB")
    return float(seconds), usage.peak_megabytes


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
    bench.row(f"The official scorer, hard, {PINHOLES} holes", seconds, note=note)

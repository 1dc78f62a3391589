"""What the seams between windows cost `default`: its score in windows, less its score in memory."""

import time
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import numpy as np
import zarr

import sheetlab
from sheetlab.scroll.grid import Grid
from sheetlab.simulate import simulate_case
from sheetlab.volumes.cases import find_cases

from .harness import Bench

SIMULATED_SIDE, SIMULATED_SEEDS = 448, (101, 102)


def eight_windows(shape: tuple[int, ...]) -> Grid:
    """Seams off centre: the scorer cuts a volume in half along each axis, and would not see a seam there."""
    return Grid(tuple((0, length * 7 // 16, length) for length in shape))


def both_scores(probabilities: np.ndarray, label: np.ndarray, scratch: Path) -> tuple[float, float]:
    store, out, scorer = scratch / "seams.zarr", scratch / "seams-mask.zarr", sheetlab.Scorer(label)
    zarr.create_array(store, data=probabilities, chunks=(192,) * 3, overwrite=True)
    with patch.object(Grid, "of_windows", eight_windows):
        sheetlab.apply(store, "default", out, level=0, workers=0)
    whole, stitched = sheetlab.load_strategy("default")(probabilities), zarr.open_array(out / "0")[...] > 0
    return scorer(whole).score, scorer(stitched).score


def run_long(bench: Bench) -> None:
    cases = find_cases(bench.predictions, bench.labels)
    groups = {
        "the cases": ((case.load_probabilities(), case.load_label()) for case in cases),
        "the cases as masks": ((case.load_probabilities() > 0.5, case.load_label()) for case in cases),
        f"simulated {SIMULATED_SIDE}³": (simulate_case(seed, SIMULATED_SIDE) for seed in SIMULATED_SEEDS),
    }
    for name, volumes in groups.items():
        started = time.perf_counter()
        scores = [both_scores(probabilities, label, bench.scratch) for probabilities, label in volumes]
        changes = [stitched - whole for whole, stitched in scores]
        note = (
            f"{fmean(whole for whole, _ in scores):.4f} in memory, {fmean(changes):+.4f} in windows"
            f" ({'met' if fmean(changes) > -0.01 else 'MISSED'}); each: {' '.join(f'{c:+.3f}' for c in changes)}"
        )
        bench.row(f"seams of default, {name}", time.perf_counter() - started, note=note)

"""What the seams between windows cost `default`: its score in windows, less its score in memory."""

import time
from collections.abc import Iterable
from pathlib import Path
from unittest.mock import patch

import numpy as np
import zarr

import sheetlab
from sheetlab.kernels.bits import BitMask
from sheetlab.kernels.topology import Topology
from sheetlab.scroll.grid import Grid
from sheetlab.simulate import simulate_case

from .harness import Bench
from .time_repair import as_mask, pairs

SIMULATED_SIDE, SIMULATED_SEEDS = 448, (101, 102)


def eight_windows(shape: tuple[int, ...]) -> Grid:
    """Seams off centre: the scorer cuts a volume in half along each axis, and would not see a seam there."""
    return Grid(tuple((0, length * 7 // 16, length) for length in shape))


def both_results(probabilities: np.ndarray, label: np.ndarray, scratch: Path) -> list[tuple[float, int, int]]:
    """The score, the whole sheets, and the tunnels and cavities: in memory, and in windows."""
    store, out, scorer = scratch / "seams.zarr", scratch / "seams-mask.zarr", sheetlab.Scorer(label)
    zarr.create_array(store, data=probabilities, chunks=(192,) * 3, overwrite=True)
    with patch.object(Grid, "of_windows", eight_windows):
        sheetlab.apply(store, "default", out, level=0, workers=0)
    masks = sheetlab.load_strategy("default")(probabilities), zarr.open_array(out / "0")[...] > 0
    faults = [sum(Topology(BitMask.pack(mask)).betti[1:]) for mask in masks]
    return [(scorer(m).score, sheetlab.whole_sheets(m, label)[0], n) for m, n in zip(masks, faults, strict=True)]


def seams(bench: Bench, name: str, volumes: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
    started = time.perf_counter()
    results = np.array([both_results(probabilities, label, bench.scratch) for probabilities, label in volumes])
    scores, (sheets, faults) = results[:, :, 0], results.sum(axis=0).T[1:].astype(int)
    changes = scores[:, 1] - scores[:, 0]
    note = (
        f"{scores[:, 0].mean():.4f} in memory, {changes.mean():+.4f} in windows "
        f"({'met' if changes.mean() > -0.01 else 'MISSED'}); whole sheets {sheets[0]} to {sheets[1]}; "
        f"tunnels and cavities {faults[0]} to {faults[1]}; each: {' '.join(f'{c:+.3f}' for c in changes)}"
    )
    bench.row(f"seams of default, {name}", time.perf_counter() - started, note=note)


def run(bench: Bench) -> None:
    seams(bench, "the cases", pairs(bench.predictions, bench.labels))


def run_long(bench: Bench) -> None:
    seams(bench, "the cases as masks", pairs(bench.predictions, bench.labels, as_mask))
    seams(bench, "hard thin", pairs(*bench.hard("thin")))
    seams(bench, f"simulated {SIMULATED_SIDE}³", (simulate_case(seed, SIMULATED_SIDE) for seed in SIMULATED_SEEDS))

"""What every benchmark shares: the cases, the yardstick, and timing a call or a command."""

import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import psutil


@dataclass(frozen=True)
class Usage:
    """What a command took."""

    seconds: float
    peak_megabytes: float
    """Of the largest single process among the command and its workers."""
    stdout: str


@dataclass
class Bench:
    """`data` holds `predictions/` and `labels/`; its first case sets the yardstick."""

    data: Path
    scratch: Path
    given_yardstick: float | None = None

    @property
    def predictions(self) -> Path:
        return self.data / "predictions"

    @property
    def labels(self) -> Path:
        return self.data / "labels"

    @cached_property
    def case(self) -> tuple[np.ndarray, np.ndarray]:
        """The first case's float32 probabilities and its label."""
        from sheetlab.volumes.cases import find_cases

        first = next(iter(find_cases(self.predictions, self.labels)))
        return first.load_probabilities(), first.load_label()

    @cached_property
    def yardstick(self) -> float:
        """Y: the seconds that the surface-distance package takes for SurfaceDice on the first case at p > 0.5."""
        if self.given_yardstick:
            return self.given_yardstick
        import surface_distance

        probabilities, label = self.case
        mask, truth = (probabilities > 0.5) & (label != 2), label == 1
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            started = time.perf_counter()
            distances = surface_distance.compute_surface_distances(truth, mask, (1, 1, 1))
            surface_distance.compute_surface_dice_at_tolerance(distances, 2.0)
            return time.perf_counter() - started

    def row(self, name: str, seconds: float, *, target: float | None = None, note: str = "") -> None:
        """Print one row of the table. `target` is the most that it may take, in Y."""
        share = seconds / self.yardstick
        verdict = "" if target is None else f"{in_yardsticks(target)} {'met' if share <= target else 'MISSED'}"
        print(f"| {name} | {seconds:.3g} | {in_yardsticks(share)} | {verdict} | {note} |", flush=True)

    def call(self, name: str, function: Callable[[], object], *, target: float | None = None, note: str = "") -> float:
        seconds = seconds_for(function)
        self.row(name, seconds, target=target, note=note)
        return seconds

    def command(self, name: str, *arguments: object, target: float | None = None) -> Usage:
        """Time one `sheetlab` command, start-up included."""
        usage = run_python("-m", "sheetlab", *arguments)
        self.row(name, usage.seconds, target=target, note=f"{usage.peak_megabytes:.0f} MB")
        return usage


def in_yardsticks(share: float) -> str:
    return f"{share:.3g} Y" if share >= 1 else f"Y/{1 / share:.{0 if share <= 0.1 else 1}f}"


def seconds_for(function: Callable[[], object], repeats: int = 5, budget: float = 2.0) -> float:
    """The median of up to `repeats` calls, after one that loads or compiles the kernels."""
    function()
    times: list[float] = []
    while len(times) < repeats and sum(times) < budget:
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def run_python(*arguments: object) -> Usage:
    """Run a fresh interpreter, sampling the resident memory of it and its descendants."""
    peak = 0
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        started = time.perf_counter()
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=stdout, stderr=stderr)
        while process.poll() is None:
            try:
                peak = max(peak, *(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
                process.wait(0.05)
            except (psutil.Error, subprocess.TimeoutExpired):
                continue
        seconds = time.perf_counter() - started
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            raise RuntimeError(f"{' '.join(map(str, arguments))} failed:\n{stderr.read()}")
        return Usage(seconds, peak / 1e6, stdout.read())

"""What every benchmark shares: the cases, the yardstick, and timing a call or a command."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from pathlib import Path

import numpy as np
import psutil

from sheetlab.io.machine import usable_cpus
from sheetlab.kernels.threads import call_with_threads
from sheetlab.simulate import write_cases
from sheetlab.volumes.cases import Case, find_cases

STAND_INS = {"thin": "broken", "thick": "thick"}
"""For each hard model, the simulator's model that takes its place when no hard cases are given."""


@dataclass(frozen=True)
class Usage:
    """What a command took."""

    seconds: float
    peak_megabytes: float
    """Of the largest single process among the command and its workers."""
    stdout: str


@dataclass
class Bench:
    """`data` holds `predictions/` and `labels/`; its first case sets the yardstick.

    `hard_data` holds `labels/`, and predictions in `thin/` and `thick/`.
    """

    data: Path
    scratch: Path
    given_yardstick: float | None = None
    hard_data: Path | None = None

    @property
    def predictions(self) -> Path:
        return self.data / "predictions"

    @property
    def labels(self) -> Path:
        return self.data / "labels"

    @cached_property
    def case(self) -> tuple[np.ndarray, np.ndarray]:
        """The first case's float32 probabilities and its label."""
        first = next(iter(find_cases(self.predictions, self.labels)))
        return first.load_probabilities(), first.load_label()

    def hard(self, model: str) -> tuple[Path, Path]:
        """The folders of the `thin` or the `thick` model's predictions, and of their labels."""
        if self.hard_data:
            return self.hard_data / model, self.hard_data / "labels"
        folder = self.scratch / f"stand-in-{model}"
        if not folder.exists():
            write_cases(folder, count=2, size=320, seed=2025, models=[STAND_INS[model]])
        return folder / "predictions", folder / "labels"

    def hard_case(self, model: str) -> Case:
        """The largest of that model's cases."""
        return max(find_cases(*self.hard(model)), key=lambda case: prod(case.shape))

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

    def threads(self, name: str, function: Callable[[], object], *, target: float = 1.6) -> None:
        """Time a call with two threads, and say how many times faster that is than one.

        A shared host's speed shifts by half for seconds at a time, so the two take turns and are compared in pairs.
        A turn is several calls, since a core that has been idle is slow for the first tenth of a second.
        """
        if usable_cpus() < 2:
            return
        call_with_threads(2, function)
        pairs: list[list[float]] = []
        started = time.perf_counter()
        while len(pairs) < 3 or time.perf_counter() - started < 6:
            pairs.append([_median(partial(call_with_threads, count, function), 25, 0.4) for count in (1, 2)])
        gain, seconds = statistics.median(one / two for one, two in pairs), statistics.median(two for _, two in pairs)
        verdict = "met" if gain >= target else "MISSED"
        self.row(f"{name}, two threads", seconds, note=f"{gain:.2f} times one thread; {target} {verdict}")

    def quick_command(self, name: str, *arguments: object, target: float | None = None) -> None:
        """Time a command that is mostly start-up: several times, and without watching its memory, which takes CPU."""
        command = [sys.executable, "-m", "sheetlab", *map(str, arguments)]
        run = partial(subprocess.run, command, check=True, capture_output=True, env=_environment({}))
        self.row(name, seconds_for(run, repeats=9, budget=10), target=target)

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
    return _median(function, repeats, budget)


def _median(function: Callable[[], object], repeats: int, budget: float) -> float:
    times: list[float] = []
    while len(times) < repeats and sum(times) < budget:
        times.append(_timed(function))
    return statistics.median(times)


def seconds_in_turn(functions: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Each function's median. Taking turns spreads the calls over seconds, past a shared host's slow spells."""
    times = [[_timed(function) for function in functions] for _ in range(1 + rounds)]
    return list(np.median(times[1:], axis=0))


def _timed(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def _environment(variables: dict[str, str]) -> dict[str, str]:
    """An installed package has its bytecode, so a checkout is allowed to keep its own."""
    return {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **variables}


def run_python(*arguments: object, **variables: str) -> Usage:
    """Run a fresh interpreter with these environment variables, sampling the memory of it and its descendants."""
    peak = 0
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        started = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        process = psutil.Popen(command, stdout=stdout, stderr=stderr, env=_environment(variables))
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

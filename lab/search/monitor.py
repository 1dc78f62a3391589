"""Telling the user how a sweep is going."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import Progress, TextColumn

from ..workers.progress import progress_bar
from .config import MAX_TRIALS

_LOG_SECONDS = 20.0


class Monitor:
    """A bar with the best score so far and the time left. Where stderr is no terminal, a line now and then."""

    def __init__(self, bar: Progress, trials: int, deadline: float | None) -> None:
        self._bar, self._trials, self._deadline = bar, trials, deadline
        self._line = bar.add_task("Baselines", total=None if trials == MAX_TRIALS else trials, status="")
        self._scores = 0
        self._status = ""
        self._first: tuple[int, float] | None = None
        self._ends = deadline
        self._logged = time.monotonic()

    def scored(self) -> None:
        self._scores += 1
        self._bar.update(self._line, status=self._describe())

    def reached(self, trials: int, best: float | None) -> None:
        now = time.monotonic()
        self._first = self._first or (trials, now)
        if done := trials - self._first[0]:
            ends = now + (now - self._first[1]) / done * (self._trials - trials)
            self._ends = min(ends, self._deadline or ends)
        self._status = "" if best is None else f"best {best:.4f}, "
        self._bar.update(self._line, description="Trials", completed=trials, status=self._describe())
        if self._bar.disable and now - self._logged > _LOG_SECONDS:
            print(f"{trials} trials: {self._describe()}", file=sys.stderr, flush=True)
            self._logged = now

    def concluding(self) -> None:
        self._ends = None
        self._bar.update(self._line, description="Shortlist")

    def _describe(self) -> str:
        left = f", {timedelta(seconds=max(0, round(self._ends - time.monotonic())))} left" if self._ends else ""
        return f"{self._status}{self._scores:,} scores{left}"


@contextmanager
def monitoring(trials: int, deadline: float | None) -> Iterator[Monitor]:
    with progress_bar(TextColumn("{task.fields[status]}", markup=False)) as bar:
        yield Monitor(bar, trials, deadline)

"""The charts of a run."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..search.records import Trial
from ..search.run import Run
from .charts import BLUE, GREY, INK, PALE, VERMILION, chart, plain_log_ticks

_FASTEST = 1e-4


@chart
def progress(axes: Axes, run: Run, objectives: Mapping[int, float]) -> None:
    drawn = [trial for trial in run.trials if not trial.baseline]
    numbers = np.array([trial.number for trial in drawn])
    values = np.array([objectives.get(trial.number, np.nan) for trial in drawn])
    complete = np.array([trial.state == "complete" for trial in drawn])
    bar = max((trial.objective or 0 for trial in run.baselines if trial.state == "complete"), default=None)
    floor = _frame(axes, values[np.isfinite(values)], [] if bar is None else [bar])
    stopped = ~complete & np.isfinite(values)
    _dots(axes, numbers[stopped], values[stopped], floor, PALE, "stopped early", len(drawn))
    _dots(axes, numbers[complete], values[complete], floor, BLUE, "complete", len(drawn))
    best = np.fmax.accumulate(np.where(complete, values, np.nan))
    axes.plot(numbers, best, INK, drawstyle="steps-post", linewidth=1.4, label="best so far")
    if bar is not None:
        axes.axhline(bar, color=VERMILION, linestyle="--", linewidth=1.4, label="best baseline")
    axes.set(xlabel="Trial", ylabel="Objective on the search cases")
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))


@chart
def score_against_time(axes: Axes, ranking: Sequence[Trial]) -> None:
    seconds = np.array([max(trial.seconds or 0, _FASTEST) for trial in ranking])
    scores = np.array([trial.search.score for trial in ranking if trial.search])
    baseline = np.array([trial.baseline for trial in ranking])
    floor = _frame(axes, scores, scores[baseline].tolist())
    order = np.argsort(seconds)
    front = np.maximum.accumulate(scores[order])
    _dots(axes, seconds[~baseline], scores[~baseline], floor, BLUE, "trial", len(ranking))
    if baseline.any():
        axes.plot(seconds[baseline], scores[baseline], "s", color=VERMILION, markersize=6, label="baseline")
    for rank in np.flatnonzero(baseline).tolist():
        name = ranking[rank].name  # the chart's font may lack a user's letters, and has no room for a path
        text = name if name.isascii() and name.isidentifier() and len(name) < 20 else f"#{rank + 1}"
        side = -1 if seconds[rank] ** 2 > seconds.min() * seconds.max() else 1
        place = seconds[rank], scores[rank]
        align = "left" if side > 0 else "right"
        axes.annotate(text, place, (5 * side, -10), textcoords="offset points", ha=align, color=GREY, fontsize=9)
    axes.plot(seconds[0], scores[0], "o", color=INK, fillstyle="none", markersize=12, label="ranked first")
    axes.plot(seconds[order], front, INK, drawstyle="steps-post", linewidth=1.1, zorder=1.9, label="best in that time")
    axes.set(xlabel="Seconds a case (log scale)", ylabel="Score on the search cases", xscale="log")
    axes.set_xlim(seconds.min() / 2, seconds.max() * 2)
    plain_log_ticks(axes.xaxis)


def _frame(axes: Axes, values: np.ndarray, kept: Sequence[float]) -> float:
    """Set the vertical range so that a few very poor trials do not flatten the rest, and give its lowest value."""
    top, lower_quartile = max([values.max(), *kept]), np.quantile(values, 0.25)
    floor = min([max(values.min(), lower_quartile - 2 * max(top - lower_quartile, 0.01)), *kept])
    margin = max(0.08 * (top - floor), 0.001)
    axes.set_ylim(floor - margin, top + margin)
    return float(floor)


def _dots(axes: Axes, x: np.ndarray, y: np.ndarray, floor: float, colour: str, label: str, crowd: int) -> None:
    """Points below the floor become triangles on it."""
    style = {"color": colour, "markersize": 5.5 if crowd < 300 else 3, "markeredgewidth": 0, "alpha": 0.8}
    if len(x):
        axes.plot(x[y >= floor], y[y >= floor], "o", label=label, **style)  # type: ignore[arg-type]
        axes.plot(x[y < floor], np.maximum(y[y < floor], floor), "v", **style)  # type: ignore[arg-type]

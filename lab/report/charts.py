"""The charts of both pages, and the look that they share."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from io import BytesIO
from typing import Concatenate, ParamSpec

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, PercentFormatter
from numpy.typing import ArrayLike, NDArray

from ..analysis.description import HISTOGRAM_BINS, THRESHOLDS, Analysis, Calibration, Region
from ..metrics.composite import FEATURES, Score
from ..morphology.features import NOTICED, SURE
from ..search.run import Run
from ..search.trials import Trial
from .page import data_uri

P = ParamSpec("P")

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
BLUE, VERMILION, GREEN, PURPLE = "#0072b2", "#d55e00", "#009e73", "#cc79a7"
INK, GREY, PALE = "#1b2430", "#5b6675", "#aeb7c2"

_INCHES = 5.2, 3.5
_STYLE = {
    "axes.edgecolor": PALE,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelcolor": GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.sans-serif": ["Inter", "Segoe UI", "Helvetica Neue", "Arial", "DejaVu Sans"],
    "font.size": 10.5,
    "grid.color": "#e9ecf0",
    "legend.columnspacing": 0.9,
    "legend.fontsize": 10,
    "legend.frameon": False,
    "legend.handlelength": 1.3,
    "legend.handletextpad": 0.35,
    "lines.linewidth": 2,
    "lines.markersize": 5,
    "svg.fonttype": "none",
    "svg.hashsalt": "sheetlab",  # the same results give the same bytes
    "text.color": INK,
    "text.parse_math": False,
    "xtick.color": GREY,
    "xtick.major.size": 0,
    "xtick.major.pad": 6,
    "ytick.color": GREY,
    "ytick.major.size": 0,
}


def chart(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, str]:
    """Turn a function that draws on axes into one that returns the picture, with a legend of what it labelled."""

    @wraps(draw)
    def render(*args: P.args, **kwargs: P.kwargs) -> str:
        with matplotlib.style.context(["default", _STYLE]):
            figure = Figure(figsize=_INCHES)
            # Fixed margins: a layout engine would draw everything twice.
            axes = figure.add_axes((0.17, 0.15, 0.8, 0.74))
            draw(axes, *args, **kwargs)
            if axes.get_legend_handles_labels()[0]:
                figure.legend(loc="upper right", ncols=4, borderaxespad=0.1)
            picture = BytesIO()
            figure.savefig(picture, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        return data_uri("image/svg+xml", picture.getvalue())

    return render


def plain_log_ticks(axis: Axis) -> None:
    """Ordinary numbers on a log axis that holds its data already."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 150 * low else (1, 2, 5), numticks=9))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda value, _: np.format_float_positional(value, precision=8, trim="-"))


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


_LEAST_SHARE = 1e-6
_LINEAR_COUNTS = 60


@chart
def histogram(axes: Axes, analysis: Analysis) -> None:
    shares = np.maximum([case.histogram for case in analysis.cases], _LEAST_SHARE)
    edges = np.linspace(0, 1, HISTOGRAM_BINS + 1)
    axes.axvspan(NOTICED, SURE, color="#fdf3e1", linewidth=0, zorder=0, label="ambiguous")
    _each_case(axes, analysis, np.repeat(edges, 2)[1:-1], 100 * np.repeat(shares, 2, axis=1))
    axes.set(xlabel="Probability", ylabel="Share of the volume (%)", xlim=(0, 1), yscale="log")
    axes.set_ylim(min(1, 50 * shares.min()), 150)
    plain_log_ticks(axes.yaxis)


@chart
def against_threshold(axes: Axes, analysis: Analysis, measure: str) -> None:
    values = np.array([[getattr(cut, measure) for cut in case.cuts] for case in analysis.cases])
    _each_case(axes, analysis, THRESHOLDS, values)
    axes.set(xlabel="Threshold", xticks=THRESHOLDS)
    if measure == "foreground":
        axes.set(ylabel="Share of the volume", ylim=(0, 1.05 * values.max() or 1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    elif values.max() <= _LINEAR_COUNTS:
        top = max(1, values.max())
        axes.set(ylabel=f"{measure.capitalize()} in a case", ylim=(-0.03 * top, 1.05 * top))
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    else:
        axes.set_yscale("symlog", linthresh=1, linscale=0.4)
        axes.set(ylabel=f"{measure.capitalize()} in a case", ylim=(-0.1, 1.5 * values.max()))
        axes.yaxis.set_major_formatter("{x:,.0f}")


def _each_case(axes: Axes, analysis: Analysis, x: ArrayLike, rows: ArrayLike) -> None:
    """A thin line for each case, and their median."""
    values, outlying = np.asarray(rows, float), _outlying(analysis)
    if len(values) > 1:
        for chosen, colour, label in ((~outlying, PALE, "each case"), (outlying, VERMILION, "outlying")):
            if chosen.any():
                # As one line with gaps, which draws far faster than hundreds.
                broken = np.pad(values[chosen], [(0, 0), (0, 1)], constant_values=np.nan).ravel()
                axes.plot(np.resize(np.append(x, np.nan), len(broken)), broken, colour, linewidth=0.9, label=label)
    axes.plot(x, np.median(values, axis=0), BLUE, linewidth=2.4, label="median" if len(values) > 1 else None)


@chart
def confidence(axes: Axes, analysis: Analysis) -> None:
    shares = np.array([(case.confident, case.ambiguous) for case in analysis.cases])
    outlying, top = _outlying(analysis), 1.1 * shares.max() or 1
    axes.plot([0, top], [0, top], PALE, linewidth=1, linestyle="--")
    for chosen, marker, colour, label in ((~outlying, "o", BLUE, "case"), (outlying, "D", VERMILION, "outlying")):
        if chosen.any():
            axes.plot(*shares[chosen].T, marker, color=colour, alpha=0.8, markeredgewidth=0, clip_on=False, label=label)
    axes.set(xlabel="Confident share of the volume", ylabel="Ambiguous share", xlim=(0, top), ylim=(0, top))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1))


def _outlying(analysis: Analysis) -> NDArray[np.bool_]:
    return np.isin([case.id for case in analysis.cases], [outlier.case for outlier in analysis.outliers])


@chart
def scores(axes: Axes, means: Sequence[Score]) -> None:
    for term, label, colour, marker in (
        ("score", "score", INK, "o"),
        ("surface_dice", "SurfaceDice", BLUE, "s"),
        ("voi_score", "VoiScore", GREEN, "^"),
        ("topo_score", "TopoScore", VERMILION, "D"),
    ):
        values, width = [getattr(mean, term) for mean in means], 2.6 if term == "score" else 1.4
        axes.plot(THRESHOLDS, values, colour, marker=marker, markersize=4, linewidth=width, label=label)
    axes.set(xlabel="Threshold", ylabel="Mean over the cases", xticks=THRESHOLDS, ylim=(-0.02, 1.02))


@chart
def calibration(axes: Axes, bins: Calibration) -> None:
    used = np.array(bins.voxels) > 0
    axes.plot([0, 1], [0, 1], PALE, linewidth=1, linestyle="--", label="calibrated")
    axes.plot(np.array(bins.predicted)[used], np.array(bins.observed)[used], BLUE, marker="o", label="observed")
    axes.set(xlabel="Predicted probability", ylabel="Share labelled surface", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


@chart
def persistence(axes: Axes, region: Region) -> None:
    axes.plot([0, 1], [0, 1], PALE, linewidth=1)
    for name, points, colour, marker in zip(FEATURES, region.diagram, (BLUE, VERMILION, PURPLE), "soD", strict=True):
        axes.plot(*points.T, marker, color=colour, alpha=0.75, markeredgewidth=0, markersize=5.5, label=name)
    axes.set(xlabel="Appears below this threshold", ylabel="Is gone below this threshold")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.03, 1.02))

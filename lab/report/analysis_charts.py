"""The charts of an analysis."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike, NDArray

from ..analysis.description import HISTOGRAM_BINS, THRESHOLDS, Analysis, Calibration, Region
from ..metrics.composite import Score
from ..metrics.reading import FEATURES
from ..morphology.features import NOTICED, SURE
from .charts import BLUE, GREEN, INK, PALE, PURPLE, VERMILION, chart, plain_log_ticks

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

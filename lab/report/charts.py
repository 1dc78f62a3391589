"""The look that every chart shares."""

from collections.abc import Callable
from functools import wraps
from io import BytesIO
from typing import Concatenate, ParamSpec

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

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

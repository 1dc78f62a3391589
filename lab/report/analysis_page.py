"""The page of `sheetlab analyze`."""

from pathlib import Path
from statistics import median

import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray

from ..analysis.description import MEASURES, MIDDLE, THRESHOLDS, Analysis, CaseAnalysis
from ..io.files import PathLike
from ..morphology.features import NOTICED, SURE
from . import charts
from .page import png_uri, write_page

_CLOSE_LOOKS = 12


def write_analysis_page(analysis: Analysis, path: PathLike) -> None:
    means = analysis.mean_scores or ()
    outliers = {outlier.case: outlier.reasons for outlier in analysis.outliers}
    by_interest = sorted(analysis.cases, key=lambda case: (case.id not in outliers, -case.ambiguous))
    best = max(range(len(means)), key=lambda cut: (means[cut].score, -abs(cut - MIDDLE)), default=None)
    write_page(
        "analysis.html",
        Path(path),
        analysis=analysis,
        outliers=outliers,
        measures=MEASURES,
        medians={name: median(case.measures[name] for case in analysis.cases) for name in MEASURES},
        middle=MIDDLE,
        noticed=NOTICED,
        sure=SURE,
        best=None if best is None else {"threshold": THRESHOLDS[best], "score": means[best].score},
        charts=charts,
        close_looks=by_interest[:_CLOSE_LOOKS],
        maps=_maps,
    )


def _maps(case: CaseAnalysis) -> list[dict[str, object]]:
    """Each on a scale of its own: a share of a column is seldom more than a fraction."""
    return [
        {"name": name, "image": _shaded(shares, colours), "most": shares.max() / 255}
        for name, shares, colours in (
            ("Confident", case.picture.confident, "Blues"),
            ("Ambiguous", case.picture.ambiguous, "Oranges"),
        )
    ]


def _shaded(shares: NDArray[np.uint8], colours: str) -> str:
    return png_uri(np.asarray(colormaps[colours](shares / max(1, shares.max()), bytes=True))[..., :3])

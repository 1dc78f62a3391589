"""The page of `sheetlab analyze`."""

from pathlib import Path
from statistics import median

import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray

from ..analysis import candidates
from ..analysis.description import MEASURES, MIDDLE, THRESHOLDS, Analysis, CaseAnalysis
from ..io.files import PathLike
from ..morphology.features import NOTICED, SURE
from . import charts
from .page import png_uri, write_page

_CLOSE_LOOKS = 12
_KEPT, _DROPPED, _ADDED = (59, 70, 86), (110, 185, 235), (230, 140, 20)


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
        candidate_measures=candidates.MEASURES,
        candidate_means=candidates.mean_measures(analysis.candidates),
        slice_image=_slice_image,
    )


def _slice_image(changes: NDArray[np.uint8]) -> str:
    colours = np.full((4, 3), 255, np.uint8)
    colours[[candidates.KEPT, candidates.DROPPED, candidates.ADDED]] = _KEPT, _DROPPED, _ADDED
    return png_uri(colours[changes])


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

"""What `analyze` finds, as plain data and as CSV files. Every number is finite, so all of it can be printed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median

import numpy as np
from numpy.typing import NDArray

from ..io.display import counted, html_table
from ..io.tables import write_table
from ..metrics.composite import Score

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
"""The cuts, p > t, that every curve is measured at."""
MIDDLE = THRESHOLDS.index(0.5)
HISTOGRAM_BINS = 20
"""Equal bins from 0 to 1, for the histogram and for calibration."""


@dataclass(frozen=True)
class Measure:
    """How to present one of a case's `measures`."""

    title: str
    meaning: str
    format: str
    """For `format(value, ...)`."""


MEASURES = {
    "foreground": Measure("Foreground", "Share of the volume above 0.5.", ".1%"),
    "decisiveness": Measure("Decisiveness", "Share of the voxels above 0.15 that are above 0.7.", ".2f"),
    "middle_band": Measure("Middle band", "Share of the volume between 0.3 and 0.7.", ".1%"),
    "bimodality": Measure("Bimodality", "Sarle's coefficient: 1 for two values, 5/9 for an even spread.", ".2f"),
    "entropy": Measure("Entropy", "Mean bits of doubt in a voxel: 0 for a mask, 1 if all are 0.5.", ".3f"),
    "thickness": Measure("Thickness", "Of the sheets at 0.5, in voxels; labelled sheets have about 3.", ".1f"),
    "continuity": Measure("Continuity", "Dice overlap of each z slice with the next, at 0.5.", ".2f"),
    "components": Measure("Components", "Face-connected pieces at 0.5.", ",.0f"),
    "tunnels": Measure("Tunnels", "Holes through sheets and loops between them, at 0.5.", ",.0f"),
    "cavities": Measure("Cavities", "Enclosed voids at 0.5.", ",.0f"),
    "contacts": Measure("Contacts", "Places where the mask at 0.5 joins two of the sheets that default finds.", ",.0f"),
}
"""The single figures of a case, in the order of the CSV's columns."""


@dataclass(frozen=True)
class Cut:
    """The mask p > `threshold`, over the whole volume."""

    threshold: float
    foreground: float
    """Its share of the volume."""
    components: int
    tunnels: int
    cavities: int
    score: Score | None
    """With labels. The four scores are its `score`, `topo_score`, `surface_dice` and `voi_score`."""


@dataclass(frozen=True)
class Repaired:
    """What the strategy `default` makes of a case."""

    components: int
    tunnels: int
    cavities: int
    score: Score | None
    """With labels."""


@dataclass(frozen=True, eq=False)
class Region:
    """The most ambiguous box of a case, and its persistence as the cut falls from 1 to 0."""

    corner: tuple[int, int, int]
    """Its first voxel, (z, y, x)."""
    shape: tuple[int, int, int]
    ambiguous: float
    """The share of its voxels that are ambiguous."""
    diagram: tuple[NDArray[np.float32], ...]
    """For components, tunnels and cavities, an (n, 2) array of (birth, death), the longest-lived first, n at most 200.

    A feature exists for death <= t < birth, so points lie below the diagonal; one that never dies has death 0.
    """


@dataclass(frozen=True, eq=False)
class Picture:
    """Where a prediction is confident and where ambiguous. Each is a (y, x) uint8 image, at most 160 pixels a side."""

    z: int
    """The slice through the middle of the most ambiguous region."""
    probabilities: NDArray[np.uint8]
    """That slice, as probability x 255."""
    confident: NDArray[np.uint8]
    """The share of each column along z that is confident surface, x 255."""
    ambiguous: NDArray[np.uint8]
    """The share of each column along z that is ambiguous, x 255."""
    step: int
    """Pixel (j, i) is voxel (y, x) = (j * step, i * step)."""


@dataclass(frozen=True)
class Calibration:
    """Probability against truth in each histogram bin, over the voxels that the label does not ignore."""

    voxels: tuple[int, ...]
    predicted: tuple[float, ...]
    """The mean probability in each bin. Like `observed`, it is 0 where a bin has no voxels: leave those out."""
    observed: tuple[float, ...]
    """The share of each bin's voxels that are labelled surface."""

    @property
    def error(self) -> float:
        """The mean gap between the two, over the voxels above the first bin: plain background would drown it."""
        gaps = np.abs(np.subtract(self.predicted, self.observed))
        return float(gaps[1:] @ self.voxels[1:] / max(1, sum(self.voxels[1:])))


@dataclass(frozen=True, eq=False)
class CaseAnalysis:
    """One prediction, described."""

    id: str
    shape: tuple[int, int, int]
    kind: str
    """`probabilities`, or one that no threshold changes: `empty` (all 0), `constant` or `binary` (only 0 and 1)."""
    measures: Mapping[str, float]
    """By the keys of `MEASURES`."""
    histogram: tuple[float, ...]
    """The share of the volume in each of the `HISTOGRAM_BINS`. The first is nearly all, so plot it on a log scale."""
    confident: float
    """The share of the volume that is confident surface."""
    ambiguous: float
    """The share of the volume that is ambiguous."""
    cuts: tuple[Cut, ...]
    """One for each of `THRESHOLDS`."""
    default: Repaired
    picture: Picture
    region: Region | None
    """None if no voxel is ambiguous, or all are the same."""
    calibration: Calibration | None
    """With labels."""

    @property
    def best_cut(self) -> Cut | None:
        """With labels, the cut that scores highest; of equals, the nearest to 0.5."""
        scored = [(cut.score.score, -abs(cut.threshold - 0.5), i) for i, cut in enumerate(self.cuts) if cut.score]
        return self.cuts[max(scored)[2]] if scored else None


@dataclass(frozen=True)
class Outlier:
    """A case that is unlike the others, or that no strategy can do much with."""

    case: str
    reasons: tuple[str, ...]
    """Each a sentence, such as `Tunnels: 412, where most cases have about 85.`"""


@dataclass(frozen=True)
class Advice:
    """The family of strategies that is worth sweeping."""

    family: str | None
    """One of `catalogue.FAMILIES`. None when no post-processing can help, as when every prediction is empty."""
    reason: str
    """A sentence or two, with the figures that decided it."""
    command: str | None
    """The `sheetlab sweep` command that does it, with the config that `analyze` wrote beside the page."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """What one strategy made of one case."""

    measures: Mapping[str, float]
    """By the keys of `candidates.MEASURES`."""
    slice: NDArray[np.uint8]
    """The middle of the middle z slice, against p > 0.5."""


Candidates = Mapping[str, Mapping[str, Candidate]]
"""By case id, then by the strategy's name."""


@dataclass(frozen=True, eq=False)
class Analysis:
    """A set of predictions, described."""

    predictions: str
    """Where they are, as the user gave it."""
    cases: tuple[CaseAnalysis, ...]
    """Sorted by id; never empty."""
    outliers: tuple[Outlier, ...]
    """In the order of `cases`."""
    advice: Advice
    calibration: Calibration | None
    """With labels: of all the cases' voxels together."""
    mean_scores: tuple[Score, ...] | None
    """With labels: the mean over the cases at each of `THRESHOLDS`."""
    notes: tuple[str, ...] = ()
    """What a reader should know, such as how many labels had no prediction."""
    candidates: Candidates = field(default_factory=dict)
    """Empty unless strategies were compared."""

    def __getitem__(self, case: str) -> CaseAnalysis:
        return {analysis.id: analysis for analysis in self.cases}[case]

    @property
    def default_score(self) -> float | None:
        """With labels, the mean score of the strategy `default`."""
        scores = [case.default.score.score for case in self.cases if case.default.score]
        return fmean(scores) if scores else None

    @property
    def with_default(self) -> str:
        """What the strategy `default` would give, in a sentence or two."""
        changes = [
            f"{name} from {median(case.measures[name] for case in self.cases):,.0f} "
            f"to {median(getattr(case.default, name) for case in self.cases):,.0f}"
            for name in ("components", "tunnels", "cavities")
        ]
        text = f"The strategy default would take a typical case's {changes[0]}, its {changes[1]} and its {changes[2]}."
        if self.mean_scores:
            text += f" It would score {self.default_score:.4f}, against {self.mean_scores[MIDDLE].score:.4f} at 0.5."
        return text

    def table(self) -> tuple[list[str], list[list[str]]]:
        """A header, and each measure's lowest, median and highest value."""
        rows = []
        for name, measure in MEASURES.items():
            values = [case.measures[name] for case in self.cases]
            rows.append([measure.title, *(format(pick(values), measure.format) for pick in (min, median, max))])
        return [counted(len(self.cases), "case"), "lowest", "median", "highest"], rows

    def __repr__(self) -> str:
        return f"<Analysis of {len(self.cases)} cases: {self.advice.reason}>"

    def _repr_html_(self) -> str:
        return html_table(*self.table(), [self.with_default, self.advice.reason, *self.notes])


_Row = dict[str, object]


def write_cases_table(analysis: Analysis, path: Path) -> None:
    """A row for each case."""
    flags = {outlier.case: " ".join(outlier.reasons) for outlier in analysis.outliers}
    _write(path, [_case_row(case) | {"outlier": flags.get(case.id)} for case in analysis.cases])


def write_thresholds_table(analysis: Analysis, path: Path) -> None:
    """A row for each case and threshold."""
    columns = ("threshold", "foreground", "components", "tunnels", "cavities")
    rows = [
        {"case": case.id, **{name: getattr(cut, name) for name in columns}, **_scores(cut.score)}
        for case in analysis.cases
        for cut in case.cuts
    ]
    _write(path, rows)


def _case_row(case: CaseAnalysis) -> _Row:
    row: _Row = {"case": case.id, "shape": "x".join(map(str, case.shape)), "kind": case.kind}
    row |= {name: case.measures[name] for name in MEASURES}
    row |= {"confident": case.confident, "ambiguous": case.ambiguous}
    row |= zip(("region_z", "region_y", "region_x"), case.region.corner if case.region else [None] * 3, strict=True)
    row |= {f"default_{name}": getattr(case.default, name) for name in ("components", "tunnels", "cavities")}
    row |= _scores(case.cuts[MIDDLE].score)
    if case.default.score:
        row["default_score"] = case.default.score.score
    if case.calibration and (best := case.best_cut) and best.score:
        row |= {"best_threshold": best.threshold, "best_score": best.score.score}
        row |= {"calibration_error": case.calibration.error}
    return row


def _scores(score: Score | None) -> _Row:
    return {name: getattr(score, name) for name in ("score", "topo_score", "surface_dice", "voi_score") if score}


def _write(path: Path, rows: Sequence[_Row]) -> None:
    write_table(path, list(rows[0]), (list(row.values()) for row in rows))

"""An analysis as CSV files."""

from collections.abc import Sequence
from pathlib import Path

from ..io.tables import write_table
from ..metrics.composite import Score
from .description import MEASURES, MIDDLE, Analysis, CaseAnalysis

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
    row |= _scores(case.cuts[MIDDLE].score)
    if case.calibration and (best := case.best_cut) and best.score:
        row |= {"best_threshold": best.threshold, "best_score": best.score.score}
        row |= {"calibration_error": case.calibration.error}
    return row


def _scores(score: Score | None) -> _Row:
    return {name: getattr(score, name) for name in ("score", "topo_score", "surface_dice", "voi_score") if score}


def _write(path: Path, rows: Sequence[_Row]) -> None:
    write_table(path, list(rows[0]), (list(row.values()) for row in rows))

"""`sheetlab analyze`: describing a set of predictions, with or without labels."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from ..analysis.advice import family_to_sweep, find_outliers
from ..analysis.describing import describe_case, pooled
from ..analysis.description import THRESHOLDS, Advice, Analysis, write_cases_table, write_thresholds_table
from ..io.claim import Kind, claim_folder
from ..io.documents import write_yaml
from ..io.files import PathLike
from ..metrics.composite import mean_score
from ..volumes.cases import Cases, find_cases, require_fusion
from ..volumes.listing import CaseIds, Sources
from ..workers.pool import map_cases

PAGE, CASES_TABLE, THRESHOLDS_TABLE = "analysis.html", "analysis.csv", "thresholds.csv"

_ANALYSIS = Kind("an analysis")
_TRIALS = 96


def analyze(
    predictions: Sources,
    labels: PathLike | None = None,
    *,
    out: PathLike | None = None,
    cases: CaseIds | None = None,
    encoding: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Analysis:
    """Describe each prediction, flag outliers and name the family of strategies to sweep.

    Parameters
    ----------
    predictions
        A volume, or a folder of them.
    labels
        With them, it adds calibration and the scores against the threshold.
    out
        A folder for the page, the tables and a config for the advised sweep. Without it, nothing is written.
    """
    found = find_cases(predictions, labels, only=cases, encoding=encoding)
    require_fusion(None, found.sources)
    given = list(predictions.values()) if isinstance(predictions, Mapping) else [predictions]
    if out is None:
        return _analyze(found, given, workers, scheduler)
    inputs = [Path(path) for path in (*given, labels, cases) if isinstance(path, str | Path)]
    with claim_folder(Path(out), _ANALYSIS, [PAGE, CASES_TABLE, THRESHOLDS_TABLE], inputs=inputs) as claim:
        from ..report.analysis_page import write_analysis_page  # matplotlib is slow to import

        analysis = _analyze(found, given, workers, scheduler)
        if family := analysis.advice.family:
            config = Path(out, f"sweep-{family}.yaml")
            if not config.exists():  # one that is there already may have been edited
                families = list(dict.fromkeys([family, "repair"]))
                write_yaml(claim.drafts / config.name, {"format": 1, "trials": _TRIALS, "families": families})
            command = _sweep_command(config, predictions, labels, cases, encoding)
            analysis = replace(analysis, advice=replace(analysis.advice, command=command))
        write_cases_table(analysis, claim.drafts / CASES_TABLE)
        write_thresholds_table(analysis, claim.drafts / THRESHOLDS_TABLE)
        write_analysis_page(analysis, claim.drafts / PAGE)
        claim.publish()
    return analysis


def _analyze(found: Cases, given: Iterable[PathLike], workers: int | None, scheduler: str | None) -> Analysis:
    described = map_cases(
        describe_case,
        found.by_id,
        workers=workers,
        scheduler=scheduler,
        voxels=found.voxels,
        description="Analysing",
    )
    results = tuple(described.values())

    notes = []
    if found.unused_labels:
        notes.append(f"Labels without a prediction, skipped: {found.unused_labels}.")
    calibrations = [case.calibration for case in results if case.calibration]
    scores = ([score for case in results if (score := case.cuts[i].score)] for i in range(len(THRESHOLDS)))
    return Analysis(
        predictions=", ".join(map(str, given)),
        cases=results,
        outliers=find_outliers(results),
        advice=Advice(*family_to_sweep(results), command=None),
        calibration=pooled(calibrations) if calibrations else None,
        mean_scores=tuple(map(mean_score, scores)) if calibrations else None,
        notes=tuple(notes),
    )


def _sweep_command(config: Path, predictions: Sources, labels: object, cases: object, encoding: str | None) -> str:
    options = {
        "--predictions": "PREDICTIONS" if isinstance(predictions, Mapping) else predictions,
        "--labels": labels or "LABELS",
        "--cases": cases if isinstance(cases, str | Path) else None,
        "--encoding": encoding,
        "--out": config.with_suffix(""),
    }
    words = (word for pair in options.items() if pair[1] for word in pair)
    return shlex.join(map(str, ["sheetlab", "sweep", config, *words]))

"""`sheetlab analyze`: describing a set of predictions, with or without labels."""

import shlex
from collections.abc import Iterable, Mapping
from math import prod
from pathlib import Path

from ..analysis.advice import family_to_sweep, find_outliers
from ..analysis.describing import describe_case, pooled
from ..analysis.description import THRESHOLDS, Advice, Analysis, write_cases_table, write_thresholds_table
from ..errors import InputError
from ..io.documents import write_yaml
from ..io.files import PathLike, refuse_overwriting
from ..metrics.composite import mean_score
from ..volumes.cases import find_cases
from ..volumes.listing import Sources
from ..volumes.outputs import refuse_inputs
from ..workers.pool import map_cases

PAGE, CASES_TABLE, THRESHOLDS_TABLE = FILES = "analysis.html", "analysis.csv", "thresholds.csv"

_TRIALS = 96


def analyze(
    predictions: Sources,
    labels: PathLike | None = None,
    *,
    out: PathLike | None = None,
    cases: PathLike | Iterable[str] | None = None,
    encoding: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Analysis:
    """Describe each prediction, flag outliers and name the family to sweep. The folder `out` gets a page and tables."""
    found = find_cases(predictions, labels, only=cases, encoding=encoding)
    if out is not None:
        _check_folder(Path(out), [predictions] if labels is None else [predictions, labels], cases)
    described = map_cases(
        describe_case,
        {case.id: case for case in found},
        workers=workers,
        scheduler=scheduler,
        voxels=max(prod(case.shape) * len(case.sources) for case in found),
        description="Analysing",
    )
    results = tuple(described.values())

    notes = []
    if len(found.sources) > 1:
        notes.append(f"This describes the mean of the sources {', '.join(found.sources)}.")
    if found.unused_labels:
        notes.append(f"Labels without a prediction, skipped: {found.unused_labels}.")
    family, reason = family_to_sweep(results)
    command = None
    if family and out is not None:
        command = _sweep_command(_write_config(Path(out), family), predictions, labels, cases, encoding)
    calibrations = [case.calibration for case in results if case.calibration]
    scores = ([score for case in results if (score := case.cuts[i].score)] for i in range(len(THRESHOLDS)))
    analysis = Analysis(
        predictions=", ".join(map(str, predictions.values() if isinstance(predictions, Mapping) else [predictions])),
        cases=results,
        outliers=find_outliers(results),
        advice=Advice(family, reason, command),
        calibration=pooled(calibrations) if calibrations else None,
        mean_scores=tuple(map(mean_score, scores)) if calibrations else None,
        notes=tuple(notes),
    )
    if out is not None:
        from ..report.analysis_page import write_analysis_page

        write_cases_table(analysis, Path(out, CASES_TABLE))
        write_thresholds_table(analysis, Path(out, THRESHOLDS_TABLE))
        write_analysis_page(analysis, Path(out, PAGE))
    return analysis


def _check_folder(out: Path, volumes: list[Sources], cases: object) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: is a file, not a folder; choose another output")
    refuse_inputs(out, FILES, volumes)
    for name in FILES:
        refuse_overwriting(out / name, [Path(cases)] if isinstance(cases, str | Path) else [])


def _write_config(folder: Path, family: str) -> Path:
    """One that is there already may have been edited, so it stays."""
    from ..search.config import FORMAT  # Optuna is slow to import

    path = folder / f"sweep-{family}.yaml"
    if not path.exists():
        write_yaml(path, {"format": FORMAT, "trials": _TRIALS, "families": list(dict.fromkeys([family, "repair"]))})
    return path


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

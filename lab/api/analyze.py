"""`sheetlab analyze`: describing a set of predictions, with or without labels."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..analysis.advice import family_to_sweep, find_outliers
from ..analysis.candidates import USUAL, try_strategies, write_strategies_table
from ..analysis.describing import describe_case, pooled
from ..analysis.description import (
    THRESHOLDS,
    Advice,
    Analysis,
    Candidate,
    CaseAnalysis,
    write_cases_table,
    write_thresholds_table,
)
from ..errors import InputError
from ..io.claim import Claim, Kind, claim_folder
from ..io.display import command_line
from ..io.documents import to_yaml
from ..io.files import PathLike
from ..metrics.composite import MetricSettings, mean_score
from ..plans.plan import load_by_name
from ..strategy.chain import Strategy
from ..strategy.evaluate import Evaluator
from ..volumes.cases import Case, find_cases, require_fusion
from ..volumes.listing import CaseIds, Sources, find_predictions, find_stores, is_remote, single_store
from ..volumes.stored import path_or_url
from ..workers.pool import fits_in_memory, map_cases

PAGE, CASES_TABLE, THRESHOLDS_TABLE = "analysis.html", "analysis.csv", "thresholds.csv"
STRATEGIES_TABLE = "strategies.csv"

_ANALYSIS = Kind("an analysis")
_TRIALS = 96
_CUBES = 6

_Studied = tuple[CaseAnalysis, dict[str, Candidate]]


def analyze(
    predictions: Sources,
    labels: PathLike | None = None,
    *,
    out: PathLike | None = None,
    cases: CaseIds | None = None,
    encoding: str | None = None,
    channel: int | None = None,
    strategies: Iterable[PathLike | Strategy] | None = None,
    region: str | Sequence[Any] | None = None,
    level: int | None = None,
    activation: str | None = None,
    mask: PathLike | None = None,
    cubes: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Analysis:
    """Describe each prediction, flag outliers and name the family of strategies to sweep.

    Parameters
    ----------
    predictions
        A volume, a folder of them, or the address of a zarr store.
    labels
        With them, it adds calibration and the scores against the threshold.
    out
        A folder for the page, the tables and a config for the advised sweep. Without it, nothing is written.
    strategies
        Those to compare without labels. For cubes of a store, the default is `default` and the published ones.
    region, level, activation, mask, cubes
        As for `apply`, and how many cubes to sample. With any of them, or if it is remote or too large for memory, the
        cases are cubes of one zarr store.
    """
    given = list(predictions.values()) if isinstance(predictions, Mapping) else [predictions]
    on_store = is_remote(predictions) or any(value is not None for value in (region, level, activation, mask, cubes))
    if not on_store:
        listing = find_predictions(predictions, cases, channel)
        on_store = not fits_in_memory(*(store.shape for store in single_store(listing))) and not labels
    if on_store and labels:
        raise InputError("labels belong to whole cases on a disk; leave them out to analyse cubes of a store")
    recipes = load_by_name(USUAL if strategies is None and on_store else strategies or ())
    candidates = {name: recipe for name, recipe in recipes.items() if isinstance(recipe, Strategy)}
    if plans := recipes.keys() - candidates.keys():
        raise InputError(f"{min(plans)}: is a plan, and only strategies are compared; name one of its strategies")

    with ExitStack() as stack:
        claim = None
        if out is not None:
            inputs = [Path(path) for path in (*given, labels, cases, mask) if isinstance(path, str | Path)]
            names = [PAGE, CASES_TABLE, THRESHOLDS_TABLE, *([STRATEGIES_TABLE] if candidates else [])]
            claim = stack.enter_context(claim_folder(Path(out), _ANALYSIS, names, inputs=inputs))
        if on_store:
            from ..scroll.cubes import save_cubes  # zarr is slow to import
            from ..scroll.passes import without_kaggle
            from ..scroll.source import Options, Source

            _, stores = find_stores(predictions, cases, "taking cubes")
            require_fusion(None, stores)
            source = Source.open(stores, None, Options(region, level, channel, encoding, activation, mask))
            # Beside the output, where a cluster's workers can see them.
            folder = Path(stack.enter_context(TemporaryDirectory(dir=claim.drafts.parent if claim else None)))
            notes = save_cubes(source, _CUBES if cubes is None else cubes, folder, workers=workers, scheduler=scheduler)
            found, candidates = find_cases(folder), {name: without_kaggle(s) for name, s in candidates.items()}
        else:
            found = find_cases(listing, labels, encoding=encoding)
            require_fusion(None, found.sources)
            notes = found.notes
        study = partial(_study, candidates)
        studied = map_cases(
            study, found.by_id, workers=workers, scheduler=scheduler, voxels=found.voxels, description="Analysing"
        )
        analysis = _summarise(studied, given, notes)
        if claim and out is not None:
            config = Path(out, f"sweep-{analysis.advice.family}.yaml")
            if analysis.advice.family and not on_store:
                command = _sweep_command(config, predictions, labels, cases, encoding)
                analysis = replace(analysis, advice=replace(analysis.advice, command=command))
            _publish(analysis, claim, config)
    return analysis


def _publish(analysis: Analysis, claim: Claim, config: Path) -> None:
    from ..report.analysis_page import write_analysis_page  # matplotlib is slow to import

    if analysis.advice.command and not config.exists():  # one that is there already may have been edited
        families = list(dict.fromkeys([analysis.advice.family, "repair"]))
        claim.write_text(config.name, to_yaml({"format": 1, "trials": _TRIALS, "families": families}))
    write_cases_table(analysis, claim.drafts / CASES_TABLE)
    write_thresholds_table(analysis, claim.drafts / THRESHOLDS_TABLE)
    if analysis.candidates:
        write_strategies_table(analysis.candidates, claim.drafts / STRATEGIES_TABLE)
    write_analysis_page(analysis, claim.drafts / PAGE)
    is_stale = not analysis.candidates and STRATEGIES_TABLE in claim.owned()
    claim.publish(remove=[STRATEGIES_TABLE] if is_stale else [])


def _study(strategies: Mapping[str, Strategy], case: Case) -> _Studied:
    evaluator = Evaluator(case, MetricSettings())
    return describe_case(evaluator), try_strategies(strategies, case, evaluator.cache)


def _summarise(studied: Mapping[str, _Studied], given: Iterable[PathLike], notes: tuple[str, ...]) -> Analysis:
    results = tuple(described for described, _ in studied.values())
    calibrations = [case.calibration for case in results if case.calibration]
    scores = ([score for case in results if (score := case.cuts[i].score)] for i in range(len(THRESHOLDS)))
    return Analysis(
        predictions=", ".join(str(path_or_url(path)) for path in given),
        cases=results,
        outliers=find_outliers(results),
        advice=Advice(*family_to_sweep(results), command=None),
        calibration=pooled(calibrations) if calibrations else None,
        mean_scores=tuple(map(mean_score, scores)) if calibrations else None,
        notes=notes,
        candidates={case: tried for case, (_, tried) in studied.items() if tried},
    )


def _sweep_command(config: Path, predictions: Sources, labels: object, cases: object, encoding: str | None) -> str:
    return command_line(
        "sweep",
        config,
        predictions="PREDICTIONS" if isinstance(predictions, Mapping) else predictions,
        labels=labels or "LABELS",
        cases=cases if isinstance(cases, str | Path) else None,
        encoding=encoding,
        out=config.with_suffix(""),
    )

"""`sheetlab score`: several strategies side by side, on every labelled case."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from math import prod
from pathlib import Path
from typing import Any

from ..analysis.comparing import ComparedCase, Comparing, Entrant, gather
from ..analysis.comparison import Comparison
from ..errors import InputError
from ..io.claim import Kind, claim_file
from ..io.files import PathLike
from ..metrics.composite import MetricSettings
from ..metrics.diagnosis import require_official
from ..plans.plan import Plan, Recipe, check_entries, fusions_of, load_by_name
from ..search.split import read_groups
from ..volumes.cases import Cases, find_cases, require_fusion
from ..volumes.listing import CaseIds, Sources, find_predictions
from ..workers.pool import CasesFailed, map_cases

_OFFICIAL_MEMORY = 4  # the official scorer needs about this many times a worker's usual memory

_Row = tuple[Recipe, str | None]
"""A recipe, and the one source that it runs on if it does not take the case as it is."""


def score_cases(
    predictions: Sources,
    labels: PathLike,
    strategies: PathLike | Recipe | Iterable[PathLike | Recipe] = "raw",
    *,
    steps: bool = False,
    whole_sheets: bool = False,
    verify: bool = False,
    csv: PathLike | None = None,
    groups: PathLike | None = None,
    group_column: str | None = None,
    cases: CaseIds | None = None,
    encoding: str | None = None,
    channel: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **settings: Any,
) -> Comparison:
    """Score each strategy on each case, with the competition's exact metric.

    Parameters
    ----------
    predictions, labels
        Each a volume, or a folder or zip of volumes. They are paired by id. Several sources of predictions are
        scored side by side, unless a strategy fuses them.
    strategies
        One or several: names, files, or what `load_strategy` gave.
    steps
        Also score after each step.
    whole_sheets
        Also count the labels' sheets that each strategy recovers whole, as `whole_sheets` does.
    verify
        Also run the official package, and fail on any difference.
    csv
        A file for each case's figures, in the official columns.
    groups, group_column
        A CSV that gives each id's scroll, as Kaggle's train.csv does, and its column if that is not `scroll_id`.
    cases
        Only these ids, or those that this file lists.
    encoding
        What the predictions' integers mean, where that is ambiguous.
    channel
        Which of several channels is the surface, where that is not class 1 of 2 or 3.
    workers, scheduler
        How many processes, with 0 for this one; or the address of a Dask scheduler.
    **settings
        Of the metric, as for `score`.

    Raises
    ------
    CasesFailed
        Once the other cases are finished. It holds their scores in `results`.
    """
    metric = MetricSettings.of(**settings)
    recipes = load_by_name(strategies)
    if not recipes:
        raise InputError("name at least one strategy")
    planned = any(isinstance(recipe, Plan) for recipe in recipes.values())
    if steps and planned:
        raise InputError("`steps=True` needs one chain for all cases, which a plan is not; name one of its strategies")
    if verify:
        require_official()
    listing = find_predictions(predictions, cases, channel)
    for recipe in recipes.values():
        check_entries(recipe, listing)
    found = find_cases(listing, labels, encoding=encoding)
    scrolls = read_groups(Path(groups), group_column, list(found.by_id)) if groups else {}
    rows = _side_by_side(recipes, found.sources)
    entrants = {name: Entrant(recipe.choose, source) for name, (recipe, source) in rows.items()}
    comparing = Comparing(entrants, metric, steps, verify, planned, whole_sheets)
    inputs = [path for case in found for path in case.paths]
    with claim_file(Path(csv), Kind("a table of scores"), inputs=inputs) if csv else nullcontext() as claim:
        try:
            results = map_cases(
                comparing.score,
                found.by_id,
                workers=workers,
                scheduler=scheduler,
                voxels=max(prod(case.shape) for case in found) * (_OFFICIAL_MEMORY if verify else 1),
                description="Scoring",
            )
        except CasesFailed as failure:
            failure.results = {
                case: {name: evaluation.score for name, evaluation in result.evaluations.items()}
                for case, result in failure.results.items()
            }
            raise
        scores = {name: gather(name, results) for name in rows}
        comparison = Comparison(scores, metric, _notes(rows.values(), results, found, verify), scrolls)
        if csv and claim:
            comparison.write_csv(claim.drafts / Path(csv).name)
            claim.publish()
    return comparison


def _side_by_side(recipes: Mapping[str, Recipe], sources: Sequence[str]) -> dict[str, _Row]:
    """A row for each recipe or, if it does not fuse the sources, for each of those."""
    rows: dict[str, _Row] = {}
    for name, recipe in recipes.items():
        fusions = fusions_of(recipe)
        if len(sources) > 1 and not any(fusions):
            rows |= {source if len(recipes) == 1 else f"{source}: {name}": (recipe, source) for source in sources}
            continue
        for fusion in fusions:
            require_fusion(fusion, sources)
        rows[name] = recipe, None
    return rows


def _notes(rows: Iterable[_Row], results: Mapping[str, ComparedCase], found: Cases, verified: bool) -> tuple[str, ...]:
    notes = [note for result in results.values() for note in result.notes]
    for plan, source in rows:
        if isinstance(plan, Plan):
            notes += plan.caveats({case: result.checksums[source] for case, result in results.items()})
    notes += found.notes
    if verified:
        notes.append("The official package gives the same scores.")
    return tuple(dict.fromkeys(notes))

"""Pictures of the cases where a strategy does worst: the one part of a report that needs more than the RUN folder."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from ..errors import InputError
from ..search.records import Candidate
from ..search.run import Run
from ..strategy import Strategy
from ..workers.pool import CasesFailed, map_cases
from .slices import Slice, slice_case

SHOWN = 3
_REPOINT = "If the volumes have moved, run the sweep again with their new place: it keeps its scores."


@dataclass(frozen=True)
class WorstCases:
    slices: Mapping[str, Slice] = field(default_factory=dict)
    """By case id, the worst first."""
    left_out: tuple[str, ...] = ()
    """What is missing and why, in sentences."""


def picture_worst_cases(
    run: Run, candidate: Candidate, *, trust: bool, workers: int | None, scheduler: str | None
) -> WorstCases:
    """Run `candidate` again on its worst cases. Modules that the run names are imported only with `trust`."""
    modules = candidate.data.get("modules")
    try:
        strategy = run.strategy(candidate) if trust else _without_modules(run, candidate)
    except InputError as error:
        if modules and not trust:
            why = (
                f"drawing them runs the code in {', '.join(modules)}. "
                "If you trust it, build the report again with `sheetlab report RUN --trust`."
            )
        else:
            why = f"the strategy no longer loads: {error}"
        return WorstCases(left_out=(f"The slices are left out, since {why}",))

    stored, files = run.scores(candidate), {case.id: case.files for case in run.cases}
    worst = {case: files[case] for case in sorted(stored, key=lambda case: stored[case].score)[:SHOWN]}
    try:
        slices, failures = (
            map_cases(
                partial(slice_case, strategy=strategy, settings=run.settings),
                worst,
                workers=workers,
                scheduler=scheduler,
                voxels=max(math.prod(case.shape) for case in worst.values()),
                description="Drawing the worst cases",
            ),
            {},
        )
    except CasesFailed as failed:
        slices, failures = failed.results, failed.failures

    # The score says whether these are still the data and operations that were swept; a file's time changes with a copy.
    left_out = [f"Case {case} is left out: {why.splitlines()[-1]}" for case, why in failures.items()]
    for case, drawn in list(slices.items()):
        if not math.isclose(drawn.after.score, stored[case].score, abs_tol=1e-9):
            del slices[case]
            left_out.append(
                f"Case {case} is left out: it scored {stored[case].score:.6f} in the sweep and {drawn.after.score:.6f} "
                "now, so its volumes or an operation have changed."
            )
    if not all(path.exists() for case in failures for path in worst[case].paths):
        left_out.append(_REPOINT)
    return WorstCases(slices, tuple(left_out))


def _without_modules(run: Run, candidate: Candidate) -> Strategy:
    """A run names all of its config's modules, even for a strategy that needs none of them."""
    return run.strategy(replace(candidate, data={**candidate.data, "modules": []}))

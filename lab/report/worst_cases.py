"""Pictures of the cases where a strategy does worst: the one part of a report that needs more than the RUN folder."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from ..errors import InputError
from ..search.records import Candidate
from ..search.run import Run
from ..workers.pool import CasesFailed, map_cases
from .slices import Slice, slice_case

_SHOWN = 3
_SMALL_VOXELS = 128**3  # such cases are drawn in less time than a pool takes to start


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
        # A run names all of its config's modules, even for a strategy that needs none of them.
        strategy = run.strategy(candidate if trust else replace(candidate, data={**candidate.data, "modules": []}))
    except InputError as error:
        why = f"the strategy no longer loads: {error}"
        if modules and not trust:
            why = f"drawing them runs the code in {', '.join(modules)}. If you trust it: sheetlab report RUN --trust"
        return WorstCases(left_out=(f"The slices are left out, since {why}",))

    stored, files = run.scores(candidate), {case.id: case.files for case in run.cases}
    worst = {case: files[case] for case in sorted(stored, key=lambda case: stored[case].score)[:_SHOWN]}
    voxels = max(math.prod(case.shape) for case in worst.values())
    if voxels <= _SMALL_VOXELS and not modules:
        workers, scheduler = 0, None
    draw = partial(slice_case, strategy=strategy, settings=run.settings)
    try:
        slices = map_cases(draw, worst, workers=workers, scheduler=scheduler, voxels=voxels, description="Drawing")
        reasons = {}
    except CasesFailed as failed:
        slices, reasons = failed.results, {case: why.splitlines()[-1] for case, why in failed.failures.items()}

    # The score tells whether these are still the data and operations that were swept; files' times change in a copy.
    for case, drawn in slices.items():
        then, now = stored[case].score, drawn.after.score
        if not math.isclose(then, now, abs_tol=1e-9):
            reasons[case] = f"it scored {then:.6f} and now {now:.6f}, so its volumes or an operation have changed."
    left_out = [f"Case {case} is left out: {why}" for case, why in reasons.items()]
    if not all(path.exists() for case in reasons for path in worst[case].paths):
        left_out.append("If the volumes have moved, run the sweep again with their new place; it keeps its scores.")
    return WorstCases({case: drawn for case, drawn in slices.items() if case not in reasons}, tuple(left_out))

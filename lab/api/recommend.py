"""`sheetlab recommend`: a strategy for each case."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..errors import InputError
from ..io.claim import claim_file
from ..io.documents import Document
from ..io.files import PathLike
from ..morphology.features import checksum
from ..plans.chooser import Choice
from ..plans.plan import BUILT_IN, PLAN, Plan, read_plan
from ..plans.training import learn_plan
from ..search.run import Run
from ..strategy.cache import StepCache
from ..volumes.cases import Case, find_cases, require_fusion
from ..volumes.listing import CaseIds, Sources
from ..workers.pool import map_cases

MAX_CASES = 4000
"""More entries would take a plan over the limit for a YAML file."""


def recommend(
    predictions: Sources,
    run: PathLike | Run | None = None,
    *,
    out: PathLike | None = None,
    cases: CaseIds | None = None,
    encoding: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Plan:
    """Choose a strategy for each case, without labels.

    Parameters
    ----------
    predictions
        A volume, or a folder of them.
    run
        A sweep to learn from. Without one, the choice is among the built-in strategies.
    out
        A YAML file to save the plan as.

    Returns
    -------
    Plan
        It also works on cases that it has no entry for, and serves wherever a strategy does.
    """
    if out is not None and Path(out).suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{out}: name a .yaml file for the plan")
    found = find_cases(predictions, only=cases, encoding=encoding)
    if len(found) > MAX_CASES:
        raise InputError(
            f"{len(found):,} cases are over a plan's limit of {MAX_CASES:,}; pick some with `cases=`, "
            "and the plan will choose for the others when it is applied"
        )
    if run is None:
        plan = read_plan(Document.read(BUILT_IN))
    else:
        plan = learn_plan(run if isinstance(run, Run) else Run.open(run))
    for strategy in plan.strategies.values():
        require_fusion(strategy.fusion, found.sources)
    path = Path(out or "plan.yaml")
    with claim_file(path, PLAN) if out else nullcontext() as claim:
        choose = partial(_entry_for, plan)
        entries = map_cases(
            choose, found.by_id, workers=workers, scheduler=scheduler, voxels=found.voxels, description="Choosing"
        )
        plan = replace(plan, name=path.stem, cases=entries)
        if claim:
            claim.write_text(path.name, plan.to_yaml(path.parent))
            claim.publish()
    return plan


def _entry_for(plan: Plan, case: Case) -> Choice:
    cache = StepCache(case.load_probabilities, case.id)
    return plan.decide(cache).model_copy(update={"checksum": checksum(cache.probabilities())})

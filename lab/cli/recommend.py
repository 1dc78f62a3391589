"""`sheetlab recommend`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from .options import Cases, Encoding, Predictions, Scheduler, Workers
from .output import print_table, say

_CASES_SHOWN = 20


def recommend(
    predictions: Predictions,
    out: Annotated[Path, Option(metavar="PLAN.yaml", help="The plan, which score and apply take as a strategy.")],
    run: Annotated[
        Path | None, Option("--run", metavar="RUN", help="Learn from this sweep. By default, use built-in strategies.")
    ] = None,
    cases: Cases = None,
    encoding: Encoding = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Choose a strategy for each case, without labels, and write the plan."""
    from ..api.recommend import recommend

    plan = recommend(predictions, run, out=out, cases=cases, encoding=encoding, workers=workers, scheduler=scheduler)
    rows = [(case, entry.strategy, entry.reason) for case, entry in plan.cases.items()]
    print_table(["case", "strategy", "reason"], rows[:_CASES_SHOWN])
    if len(rows) > _CASES_SHOWN:
        say(f"The plan lists {len(rows) - _CASES_SHOWN} more.")
    say()
    if run and (tested := plan.validation):
        kept = ", each group left out whole" if tested.grouped else ""
        say(
            f"Mean scores in {tested.folds} folds{kept}: single best {tested.single_best:.4f}, "
            f"choosing by case {tested.chooser:.4f}, best choice with hindsight {tested.hindsight:.4f}."
        )
    say(plan.verdict)
    command = [
        "sheetlab",
        "apply",
        str(predictions),
        "--strategy",
        str(out),
        *(["--encoding", encoding] if encoding else []),
    ]
    say(f"Wrote {out}. To use it:\n  {shlex.join(command)} --out masks")

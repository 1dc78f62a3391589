"""`sheetlab apply`."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from .options import Cases, Encoding, Predictions, Scheduler, Workers
from .output import note, say


def apply(
    context: Context,
    predictions: Predictions,
    strategy: Annotated[str, Option(metavar="S", help="A registered name, a strategy file or a plan.")],
    out: Annotated[Path, Option(metavar="PATH", help="A folder, submission.zip or, for one case, a .tif or .zarr.")],
    format: Annotated[
        str | None, Option(metavar="tif|zarr", help="What a folder is filled with; tif by default.")
    ] = None,
    cases: Cases = None,
    encoding: Encoding = None,
    block: Annotated[
        int | None, Option(metavar="N", help="Work through a zarr volume in blocks of this side, whatever its size.")
    ] = None,
    region: Annotated[
        str | None, Option(metavar="Z0:Z1,Y0:Y1,X0:X1", help="Only this part of a zarr volume, in the level's voxels.")
    ] = None,
    level: Annotated[int | None, Option(metavar="N", help="The level of an OME-Zarr pyramid; 0 by default.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Run a strategy or a plan on unlabelled cases, and write the masks."""
    from ..api.apply import apply

    result = apply(**context.params)
    if len(result.sources) > 1:
        note(f"Sources: {', '.join(result.sources)}. A strategy without a fusion takes their mean.")
    for name, case in result.cases.items():
        if not case.surface_share:
            note(f"{name}: the mask is empty.")
        if case.uncovered:
            note(f"{name}: no patch covered {case.uncovered:,} voxels; the strategy saw probability 0 there.")
    count = len(result.cases)
    say(f"Wrote {count} mask{'' if count == 1 else 's'} to {result.out}, and the strategy to {result.record}.")

"""`sheetlab report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import options
from .output import note, say


def report(
    run: Annotated[Path, Argument(metavar="RUN", help="A sweep's folder.")],
    trust: Annotated[
        bool, Option("--trust", help="Run the Python modules that the run names, if its slices need them.")
    ] = False,
    workers: options.Workers = None,
) -> None:
    """Build a sweep's report.html again."""
    from ..api.report import build_report

    built = build_report(run, trust=trust, workers=workers)
    for sentence in built.left_out:
        note(sentence)
    say(f"Report: {built.path}")

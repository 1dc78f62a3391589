"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Predictions = Annotated[Path, Argument(metavar="PREDICTIONS", help="A volume, or a folder of volumes.")]
Workers = Annotated[
    int | None, Option(min=0, help="Worker processes; 0 runs in this one. By default, as CPUs and memory allow.")
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this dask.distributed scheduler.")]
Cases = Annotated[Path | None, Option(metavar="FILE", help="Use only the case ids that this file lists.")]
Encoding = Annotated[str | None, Option(help="What a prediction's integers mean, where that is ambiguous.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]

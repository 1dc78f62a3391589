"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..errors import InputError

Predictions = Annotated[Path, Argument(metavar="PREDICTIONS", help="A volume, or a folder of volumes.")]
Workers = Annotated[
    int | None, Option(min=0, help="Worker processes; 0 runs in this one. By default, as CPUs and memory allow.")
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this dask.distributed scheduler.")]
Cases = Annotated[Path | None, Option(metavar="FILE", help="Use only the case ids that this file lists.")]
Encoding = Annotated[str | None, Option(help="What a prediction's integers mean, where that is ambiguous.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]


def numbers(option: str, text: str | None, count: int | None = None) -> tuple[float, ...] | None:
    """An option's value such as `0.3,0.35,0.35`. Whole numbers come back as integers."""
    if text is None:
        return None
    try:
        values = [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        values = []
    if not values or len(values) != (count or len(values)):
        wanted = "a number" if count == 1 else f"{count or 'some'} numbers with commas between"
        raise InputError(f"{option} takes {wanted}, not {text!r}")
    return tuple(int(value) if value.is_integer() else value for value in values)

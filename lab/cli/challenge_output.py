"""What the `challenge` commands share."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated

from typer import Option

from .output import note, print_table

if TYPE_CHECKING:
    from ..metrics.bootstrap import Estimate

Seed = Annotated[int, Option(min=0, help="For everything random.")]


def print_estimates(estimates: Mapping[str, "Estimate"], title: str) -> None:
    rows = [(name, found.value, found.low, found.high, found.dropped) for name, found in estimates.items()]
    print_table(("metric", "value", "95% from", "to", "resamples dropped"), rows, title=title)


def print_remarks(warnings: Iterable[str], readings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"warning: {warning}")
    for reading in readings:
        note(f"our reading: {reading}")

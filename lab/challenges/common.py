"""What the scorers share: pairing by id, working through many files, and summing up warnings."""

import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..errors import InputError, some
from ..io.tables import Row

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8  # each holds a few volumes or images in memory


def paired_rows(rows: Mapping[str, Row], truth: Mapping[str, Row], column: str) -> list[Row]:
    """`rows` in the order of `truth`, which must hold the same ids."""
    given, wanted = (next(iter(table.values())).table.path for table in (rows, truth))
    for these, those, lack in ((rows, truth, f"is not in {wanted}"), (truth, rows, f"is missing from {given}")):
        if odd := [row for key, row in these.items() if key not in those]:
            others = f"; likewise {some([row[column] for row in odd[1:]])}" if odd[1:] else ""
            raise InputError(f"{odd[0].where}: {column} {odd[0][column]!r} {lack}{others}")
    return [rows[key] for key in truth]


def summarise_warnings(warnings: Iterable[tuple[str, str]]) -> list[str]:
    """One line for each message among (name, message) pairs."""
    names: dict[str, list[str]] = {}
    for name, message in warnings:
        names.setdefault(message, []).append(name)
    return [f"{some(group)}: {message}" for message, group in names.items()]


def in_threads(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Results in order; the first failure stops the rest. Decoding and filtering release the GIL."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return list(pool.map(function, items))

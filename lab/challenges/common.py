"""What the scorers share: tables of numbers, working through many files, and ranked items under resampling."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, some
from ..io import tables
from ..io.files import PathLike
from ..io.tables import Table, is_number, read_text
from ..kernels.threads import limit_threads, map_in_threads, thread_count

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8  # each holds a few volumes or images in memory
_MAYBE_THOUSANDS = re.compile(r"[-+\u2212]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def summarise_warnings(warnings: Iterable[tuple[str, str]]) -> list[str]:
    """One line for each message among (name, message) pairs."""
    names: dict[str, list[str]] = {}
    for name, message in warnings:
        names.setdefault(message, []).append(name)
    return [f"{some(group)}: {message}" for message, group in names.items()]


def in_threads(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Results in order; the first failure stops the rest."""
    with limit_threads(min(thread_count(), _MOST_THREADS)):
        return map_in_threads(function, items)


Floats: TypeAlias = NDArray[np.float64]


def seeded(seed: int) -> np.random.Generator:
    if seed < 0:
        raise InputError(f"the seed must be 0 or more, not {seed}")
    return np.random.default_rng(seed)


class Ranking:
    """Scored items, each positive or negative, as a threshold descends through their distinct scores.

    Item i takes its weight from column `subjects[i]`; by default each item is a subject.
    """

    def __init__(self, scores: Floats, positive: NDArray[np.bool_], subjects: NDArray[np.intp] | None = None) -> None:
        self.thresholds = np.unique(scores)[::-1]
        subjects = np.arange(len(scores)) if subjects is None else subjects
        order = np.argsort(-scores)
        self._sides = [
            (subjects[side], np.searchsorted(-scores[side], -self.thresholds, side="right"))
            for side in (order[positive[order]], order[~positive[order]])
        ]

    def totals(self, weights: Floats) -> tuple[Floats, Floats]:
        """The weight of the positives, and of the negatives, at or above each threshold: both (n, thresholds)."""
        totals = []
        for columns, reached in self._sides:
            running = np.zeros((len(weights), len(columns) + 1))
            np.cumsum(weights.take(columns, axis=1), axis=1, out=running[:, 1:])
            totals.append(running.take(reached, axis=1))
        return totals[0], totals[1]

    def auc(self, weights: Floats) -> Floats:
        """The area under the ROC curve, so a tie counts one half."""
        true, false = self.totals(weights)
        area = false[:, 0] * true[:, 0] + np.einsum("ij,ij->i", np.diff(false), true[:, 1:] + true[:, :-1])
        return np.asarray(area / (2 * true[:, -1] * false[:, -1]))


@dataclass(frozen=True, slots=True, eq=False)
class Row(tables.Row):
    """A row whose cells can also be read as numbers."""

    decimal_marks: set[str]
    """Of those numbers in the table that can be read in only one way."""

    def number(self, column: str) -> float:
        """The cell as a finite number, with a decimal point or a decimal comma."""
        text = self[column]
        if not is_number(text):
            raise InputError(f"{self.where}: {column} must be a plain number, found {text[:40]!r}")
        if _MAYBE_THOUSANDS.fullmatch(text) and self.decimal_marks != {text[-4]}:
            raise InputError(
                f"{self.where}: the {text[-4]!r} in {column} {text!r} may mark decimals or thousands; "
                "write every number with a decimal point and no thousands separator"
            )
        value = to_number(text)
        if not math.isfinite(value):
            raise InputError(f"{self.where}: {column} is too large, found {text[:40]!r}")
        return value

    def integer(self, column: str) -> int:
        value = self.number(column)
        if not value.is_integer() or abs(value) > 2**53:
            raise InputError(f"{self.where}: {column} must be a whole number, found {self[column][:40]!r}")
        return int(value)


def read_table(
    path: PathLike,
    columns: Sequence[str],
    *,
    aliases: Mapping[str, Sequence[str]] | None = None,
    by_position: bool = False,
    text: str | None = None,
) -> list[Row]:
    """As `io.tables.read_table`, for a table of numbers.

    With `by_position`, one without a header is read in the order of `columns`. `text` stands in for the file's content.
    """
    table = Table(path, read_text(path) if text is None else text, columns, aliases)
    rows = table.under_header()
    rows = table.require(_by_position(table), "rows of") if rows is None and by_position else table.require(rows)
    _refuse_empty_cells(table)
    cells = [cell for row in rows for cell in row.cells.values()]
    marks = {mark for mark in ".," if any(mark in cell and _is_unambiguous(cell) for cell in cells)} or {"."}
    return [Row(row.path, row.line, row.cells, marks) for row in rows]


def paired_rows(rows: Mapping[str, Row], truth: Mapping[str, Row], column: str) -> list[Row]:
    """`rows` in the order of `truth`, which must hold the same ids."""
    given, wanted = (next(iter(table.values())).path for table in (rows, truth))
    for these, those, lack in ((rows, truth, f"is not in {wanted}"), (truth, rows, f"is missing from {given}")):
        if odd := [row for key, row in these.items() if key not in those]:
            others = f"; likewise {some([row[column] for row in odd[1:]])}" if odd[1:] else ""
            raise InputError(f"{odd[0].where}: {column} {odd[0][column]!r} {lack}{others}")
    return [rows[key] for key in truth]


def to_number(text: str) -> float:
    """The value of a text that `is_number`; a comma is its decimal mark."""
    return float(text.replace(",", ".").replace("\u2212", "-"))


def _refuse_empty_cells(table: Table) -> None:
    """In a table of one column, an empty cell looks like an empty row. Only those between all the rows are spacing."""
    if table.header is None or len(table.header[2]) > 1:
        return
    separator, start, (name,) = table.header
    lines = [line for line, _ in table.records(separator) if line >= start]
    spacing = min(after - before for before, after in pairwise(lines))
    empty = [before + spacing for before, after in pairwise(lines) if after - before > spacing]
    if table.text.rstrip().endswith('\n""'):  # as pandas writes an empty cell
        empty.append(lines[-1] + spacing)
    if empty:
        raise InputError(f"{table.path}, row {empty[0]}: {name} is empty; fill it in, or remove the row")


def _is_unambiguous(text: str) -> bool:
    return is_number(text) and not _MAYBE_THOUSANDS.fullmatch(text)


def _by_position(table: Table) -> list[tables.Row] | None:
    places = {column: place for place, column in enumerate(table.columns)}
    mostly_numbers = (row for row in table.openings() if 2 * sum(map(is_number, row[2])) > len(places))
    separator, first_full, _ = next(mostly_numbers, ("", 0, []))
    if not separator:
        return None
    records = list(table.records(separator))
    start = next(at for at, (line, cells) in enumerate(records) if line == first_full or is_number(cells[0]))
    for line, cells in records[:start]:
        for place, cell in enumerate(cells):
            column = table.column_named(cell)
            if column and places[column] != place and len(cells) >= len(places):
                raise InputError(
                    f"{table.path}, row {line}: {cell!r} is out of place; name or order the columns {', '.join(places)}"
                )
    return table.rows(records[start:], places, len(places))

"""Tables of numbers, as entrants save them: with decimal points or commas, and with or without a header."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..errors import InputError, some
from ..io.files import PathLike
from ..io.tables import Row, Table, is_number, read_text

_MAYBE_THOUSANDS = re.compile(r"[-+\u2212]?[1-9][0-9]{0,2}[.,][0-9]{3}")


@dataclass(frozen=True, slots=True, eq=False)
class NumberRow(Row):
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


def read_number_table(
    path: PathLike,
    columns: Sequence[str],
    *,
    aliases: Mapping[str, Sequence[str]] | None = None,
    by_position: bool = False,
    text: str | None = None,
) -> list[NumberRow]:
    """As `io.tables.read_table`, for a table of numbers.

    With `by_position`, one without a header is read in the order of `columns`. `text` stands in for the file's content.
    """
    table = Table(path, read_text(path) if text is None else text, columns, aliases)
    rows = table.under_header()
    rows = table.require(_by_position(table), "rows of") if rows is None and by_position else table.require(rows)
    _refuse_empty_cells(table)
    cells = [cell for row in rows for cell in row.cells.values()]
    marks = {mark for mark in ".," if any(mark in cell and _is_unambiguous(cell) for cell in cells)} or {"."}
    return [NumberRow(row.path, row.line, row.cells, marks) for row in rows]


def paired_rows(rows: Mapping[str, NumberRow], truth: Mapping[str, NumberRow], column: str) -> list[NumberRow]:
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


def _by_position(table: Table) -> list[Row] | None:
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

"""CSV files: reading them as people save them, with errors that give the row, and writing them for spreadsheets."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from ..errors import InputError
from .files import PathLike, replacing

MAX_BYTES = 64_000_000
MAX_TITLE_ROWS = 50
ID_HEADERS = ("id", "ids", "case", "cases", "case_id", "case_ids", "subject", "subject_id")

# The comma comes last because it is the only one that may also stand inside a number.
_SEPARATORS = "\t;|,"
_NUMBER = re.compile(r"[-+\u2212]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+\u2212]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_FORMULA = re.compile(r"'*\s*[-=+@]")
_NEEDS_QUOTES = re.compile(r'["\r\n,;\t]')
_LONGEST_NUMBER = 400

_Record = tuple[int, list[str]]
"""A row's number, as a spreadsheet counts, and its cells."""


@dataclass(eq=False)
class _Table:
    path: PathLike
    places: dict[str, int]
    """Where each wanted column stands."""
    rows: list["Row"] = field(default_factory=list, repr=False)

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks of those numbers that can be read in only one way."""
        numbers = filter(is_number, (row.cells[place] for row in self.rows for place in self.places.values()))
        return {mark for text in numbers if not _MAYBE_THOUSANDS.fullmatch(text) for mark in ".," if mark in text}


@dataclass(frozen=True, slots=True, eq=False)
class Row:
    """One row. `row[column]` is a cell's text, so an id such as 007 stays as typed; an empty cell is an error."""

    table: _Table
    line: int
    cells: list[str]

    @property
    def where(self) -> str:
        """For example `train.csv, row 7`, to begin a message with."""
        return f"{self.table.path}, row {self.line}"

    def get(self, column: str) -> str | None:
        """The cell's text, or None where it is empty or an optional column is absent."""
        place = self.table.places.get(column)
        return None if place is None else self.cells[place] or None

    def __getitem__(self, column: str) -> str:
        text = self.get(column)
        if text is None:
            raise InputError(f"{self.where}: {column} is not filled in")
        return text

    def number(self, column: str) -> float:
        """The cell as a finite number, with a decimal point or a decimal comma."""
        text = self[column]
        if not is_number(text):
            cause = "is not filled in" if text.lower() in ("nan", "na", "n/a") else "must be a plain number"
            raise InputError(f"{self.where}: {column} {cause}, found {text[:40]!r}")
        if _MAYBE_THOUSANDS.fullmatch(text) and (self.table.decimal_marks or {"."}) != {text[-4]}:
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
    optional: Sequence[str] = (),
    aliases: Mapping[str, Sequence[str]] | None = None,
    by_position: bool = False,
    text: str | None = None,
) -> list[Row]:
    """The rows under the header that names all of `columns`; there is at least one.

    Headers match whatever their order, case, spaces and punctuation, or by one of their `aliases`. Other columns,
    empty rows and titles above the header are skipped. With `by_position`, a table of numbers that lacks such a header
    is read in the order of `columns`. `text` stands in for the file's content.
    """
    text = read_text(path) if text is None else text
    names = {_key(name): column for column in (*columns, *optional) for name in (aliases or {}).get(column, ())}
    names |= {_key(column): column for column in (*columns, *optional)}
    rows = _under_header(path, text, columns, names)
    if rows is None and by_position:
        rows = _by_position(path, text, columns, names)
    if rows is None:
        raise InputError(_no_header(path, text, columns, names, by_position))
    if not rows:
        raise InputError(f"{path}: no rows under the header")
    return rows


def read_ids(path: PathLike) -> list[str]:
    """The distinct ids, in order, of a CSV with an id column or of a plain list with one id a line."""
    text = read_text(path)
    rows = _under_header(path, text, ["id"], {_key(name): "id" for name in ID_HEADERS})
    if rows is not None:
        ids = [row["id"] for row in rows]
    else:
        ids = []
        for line, cells in _records(path, text, next((mark for mark in _SEPARATORS if mark in text), ",")):
            filled = [cell for cell in cells if cell]
            if filled[0].startswith("#"):
                continue
            if len(filled) > 1:
                raise InputError(f"{path}, row {line}: expected one id a line, or a header with a column named 'id'")
            ids += filled
    if not ids:
        raise InputError(f"{path}: lists no ids")
    return list(dict.fromkeys(ids))


def rows_by_id(rows: Iterable[Row], column: str, key: Callable[[str], str] = str) -> dict[str, Row]:
    """Rows by `key` of their id, refusing a repeated one."""
    found: dict[str, Row] = {}
    for row in rows:
        first = found.setdefault(key(row[column]), row)
        if first is not row:
            raise InputError(f"{row.where}: {column} {row[column]!r} is already in row {first.line}")
    return found


def read_text(path: PathLike, content: bytes | None = None) -> str:
    """The text of a UTF-8 file within the size limit. `content` stands in for its bytes."""
    if content is None:
        try:
            with Path(path).open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: over the limit of {MAX_BYTES:,} bytes for a table")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8')") from None


def is_number(text: str) -> bool:
    return len(text) <= _LONGEST_NUMBER and _NUMBER.fullmatch(text) is not None


def to_number(text: str) -> float:
    """The value of a text that `is_number`; a comma is its decimal mark."""
    return float(text.replace(",", ".").replace("\u2212", "-"))


def write_table(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV whole or not at all. None is an empty cell.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which the readers here take off again.
    """
    with replacing(Path(path)) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.writelines(",".join(map(_cell, row)) + "\n" for row in chain([header], rows))


def _cell(value: object) -> str:
    text = "" if value is None else str(value)
    if _FORMULA.match(text) and not is_number(text) and text != "-inf":
        text = "'" + text
    # Semicolons and tabs are quoted too: a spreadsheet that split there would find the start of a new cell.
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _key(header: str) -> str:
    return "".join(filter(str.isalnum, header.casefold()))


def _records(path: PathLike, text: str, separator: str, *, strict: bool = True) -> Iterator[_Record]:
    """The rows that are not empty, without the empty cells at their ends."""
    line = 0
    # Strict, so that an unclosed quotation mark cannot swallow the rows after it.
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for line, raw in enumerate(reader, 1):
            cells = [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
    except csv.Error as error:
        if strict:
            raise InputError(f"{path}, row {line + 1}: not valid CSV: {error}") from None


def _openings(path: PathLike, text: str) -> Iterator[tuple[str, int, list[str]]]:
    """The first rows as each separator would split them."""
    for separator in _SEPARATORS:
        for line, cells in islice(_records(path, text, separator, strict=False), MAX_TITLE_ROWS + 1):
            yield separator, line, cells


def _under_header(path: PathLike, text: str, columns: Sequence[str], names: Mapping[str, str]) -> list[Row] | None:
    headers = [row for row in _openings(path, text) if {names.get(_key(cell)) for cell in row[2]} >= set(columns)]
    if not headers:
        return None
    # A header of one word fits every separator, and may be a title above the real one.
    separator, start, header = max(headers, key=lambda row: (len(row[2]), -row[1], row[0] in text))
    places: dict[str, int] = {}
    for column in dict.fromkeys(names.values()):
        found = [place for place, cell in enumerate(header) if names.get(_key(cell)) == column]
        found = [place for place in found if _key(header[place]) == _key(column)] or found
        if len(found) > 1:
            raise InputError(f"{path}, row {start}: {len(found)} columns could be {column}; keep one")
        if found:
            places[column] = found[0]
    body = (record for record in _records(path, text, separator) if record[0] > start and record[1] != header)
    return _rows(_Table(path, places), body, len(header))


def _by_position(path: PathLike, text: str, columns: Sequence[str], names: Mapping[str, str]) -> list[Row] | None:
    full = (row for row in _openings(path, text) if 2 * sum(map(is_number, row[2])) > len(columns))
    separator, first_full, _ = next(full, ("", 0, []))
    if not separator:
        return None
    records = list(_records(path, text, separator))
    start = next(line for line, cells in records if line == first_full or is_number(cells[0]))
    for line, cells in (record for record in records if record[0] < start and len(record[1]) >= len(columns)):
        for place, cell in enumerate(cells):
            column = names.get(_key(cell))
            if column and columns.index(column) != place:
                raise InputError(
                    f"{path}, row {line}: {cell!r} is out of place; name or order the columns {', '.join(columns)}"
                )
    table = _Table(path, {column: place for place, column in enumerate(columns)})
    return _rows(table, (record for record in records if record[0] >= start), len(columns))


def _rows(table: _Table, records: Iterable[_Record], width: int) -> list[Row]:
    needed = max(table.places.values()) + 1
    for line, cells in records:
        if len(cells) > width:
            raise InputError(
                f"{table.path}, row {line}: {len(cells)} values for {width} columns; "
                "if numbers have decimal commas, separate the columns with semicolons"
            )
        table.rows.append(Row(table, line, cells + [""] * (needed - len(cells))))
    return table.rows


def _no_header(path: PathLike, text: str, columns: Sequence[str], names: Mapping[str, str], by_position: bool) -> str:
    openings = [(line, cells, {names.get(_key(cell)) for cell in cells}) for _, line, cells in _openings(path, text)]
    if not openings:
        return f"{path}: the file is empty"
    line, cells, named = max(openings, key=lambda row: (len(row[2] - {None}), -row[0], len(row[1])))
    wanted = "rows of" if by_position else "a header with the columns"
    missing = [column for column in columns if column not in named]
    found = f"lacks {', '.join(missing)}" if len(missing) < len(columns) else f"holds {', '.join(cells)[:80]!r}"
    return f"{path}: expected {wanted} {', '.join(columns)}; row {line} {found}"

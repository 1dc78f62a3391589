"""CSV files: reading them as people save them, with errors that give the row, and writing them for spreadsheets."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from ..errors import InputError
from .files import PathLike, replacing

MAX_BYTES = 64_000_000
MAX_TITLE_ROWS = 50
ID_HEADERS = ("id", "ids", "case", "cases", "case_id", "case_ids", "subject", "subject_id")

# The comma comes last because it is the only one that may also stand inside a number.
_SEPARATORS = "\t;|,"
_NUMBER = re.compile(r"[-+\u2212]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_FORMULA = re.compile(r"'*\s*[-=+@]")
_NEEDS_QUOTES = re.compile(r'["\r\n,;\t]')
_NO_VALUE = re.compile(r"nan|n/?a|#n/a|#(div/0|ref|value|num|null)!|#name\?", re.IGNORECASE)  # as programs write it
_COMMENT = re.compile(r'^\s*"?#[^\r\n]*')
_ONE_WORD = re.compile(r"[\w.-]+")
_LONGEST_NUMBER = 400

Record = tuple[int, list[str]]
"""A row's number, as a spreadsheet counts, and its cells."""


@dataclass(frozen=True, slots=True, eq=False)
class Row:
    """One row. `row[column]` is a cell's text, so an id such as 007 stays as typed; an empty cell is an error."""

    path: PathLike
    line: int
    cells: Mapping[str, str]

    @property
    def where(self) -> str:
        """For example `train.csv, row 7`, to begin a message with."""
        return f"{self.path}, row {self.line}"

    def __getitem__(self, column: str) -> str:
        text = self.cells.get(column, "")
        if not text or _NO_VALUE.fullmatch(text):
            raise InputError(f"{self.where}: {column} is not filled in" + (f", found {text!r}" if text else ""))
        return text


R = TypeVar("R", bound=Row)


class Table:
    """A CSV's text, whose separator and header are not yet known, and the columns that are wanted of it."""

    def __init__(
        self, path: PathLike, text: str, columns: Sequence[str], aliases: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        self.path, self.text, self.columns = path, text, columns
        self._names = {_key(name): column for column in columns for name in (aliases or {}).get(column, ())}
        self._names |= {_key(column): column for column in columns}

    def column_named(self, header: str) -> str | None:
        return self._names.get(_key(header))

    def records(self, separator: str, *, strict: bool = True) -> Iterator[Record]:
        """The rows that are not empty, without the empty cells at their ends."""
        line, stream = 0, io.StringIO(self.text, newline="")
        # Strict, so that an unclosed quotation mark cannot swallow the rows after it.
        reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=strict)
        try:
            for line, raw in enumerate(reader, 1):
                cells = [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell.strip() for cell in raw]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield line, cells
        except csv.Error as error:
            if strict:
                raise InputError(f"{self.path}, row {line + 1}: not valid CSV: {error}") from None

    def openings(self) -> Iterator[tuple[str, int, list[str]]]:
        """The first rows as each separator would split them."""
        for separator in _SEPARATORS:
            for line, cells in islice(self.records(separator, strict=False), MAX_TITLE_ROWS + 1):
                yield separator, line, cells

    @cached_property
    def header(self) -> tuple[str, int, list[str]] | None:
        """The separator, row and cells of the header that names every column, if there is one."""
        headers = [row for row in self.openings() if set(map(self.column_named, row[2])) >= set(self.columns)]
        # A header of one word fits every separator, and may be a title above the real one.
        return max(headers, key=lambda row: (len(row[2]), -row[1], row[0] in self.text), default=None)

    def under_header(self) -> list[Row] | None:
        if self.header is None:
            return None
        separator, start, header = self.header
        places = {}
        for column in self.columns:
            found = [place for place, cell in enumerate(header) if self.column_named(cell) == column]
            found = [place for place in found if _key(header[place]) == _key(column)] or found
            if len(found) > 1:
                raise InputError(f"{self.path}, row {start}: {len(found)} columns could be {column}; keep one")
            places[column] = found[0]
        body = ((line, cells) for line, cells in self.records(separator) if line > start and cells != header)
        return self.rows(body, places, len(header))

    def rows(self, records: Iterable[Record], places: Mapping[str, int], width: int) -> list[Row]:
        rows = []
        for line, cells in records:
            if len(cells) > width:
                raise InputError(
                    f"{self.path}, row {line}: {len(cells)} values for {width} columns; "
                    "if numbers have decimal commas, separate the columns with semicolons"
                )
            rows.append(Row(self.path, line, {name: cells[at] for name, at in places.items() if at < len(cells)}))
        return rows

    def require(self, rows: list[Row] | None, wanted: str = "a header with the columns") -> list[Row]:
        """`rows` if there are any. Otherwise an error that says what the file lacks."""
        if rows:
            return rows
        if rows is not None:
            raise InputError(f"{self.path}: no rows under the header")
        openings = [(line, cells, set(map(self.column_named, cells)) - {None}) for _, line, cells in self.openings()]
        if not openings:
            raise InputError(f"{self.path}: the file is empty")
        line, cells, named = max(openings, key=lambda row: (len(row[2]), -row[0], len(row[1])))
        missing = [column for column in self.columns if column not in named]
        found = f"lacks {', '.join(missing)}" if named else f"holds {', '.join(cells)[:80]!r}"
        raise InputError(f"{self.path}: expected {wanted} {', '.join(self.columns)}; row {line} {found}")


def read_table(
    path: PathLike, columns: Sequence[str], *, aliases: Mapping[str, Sequence[str]] | None = None
) -> list[Row]:
    """The rows under the header that names all of `columns`; there is at least one.

    Headers match whatever their order, case, spaces and punctuation, or by one of their `aliases`. Other columns,
    empty rows and titles above the header are skipped.
    """
    table = Table(path, read_text(path), columns, aliases)
    return table.require(table.under_header())


def read_ids(path: PathLike) -> list[str]:
    """The distinct ids, in order, of a CSV with an id column or of a plain list with one id a line."""
    text = read_text(path)
    # A comment is never a header, as `# cases` would be, unless it names several columns at the top, as NumPy's does.
    first, *rest = text.splitlines(keepends=True) or [""]
    opening = Table(path, first, ["id"], {"id": ID_HEADERS})
    is_header = opening.under_header() is not None and any(len(cells) > 1 for _, _, cells in opening.openings())
    lines = [_COMMENT.sub("", line) for line in (first, *rest)]
    table = Table(path, "".join([first, *lines[1:]] if is_header else lines), ["id"], {"id": ID_HEADERS})
    records = table.records(next((mark for mark in _SEPARATORS if mark in table.text), ","))
    rows = table.under_header()
    ids = _plain_ids(path, records) if rows is None else [row["id"] for row in rows]
    if rows:
        _refuse_ids_above_header(table, records)
    if not ids:
        raise InputError(f"{path}: lists no ids")
    return list(dict.fromkeys(ids))


def _plain_ids(path: PathLike, records: Iterable[Record]) -> list[str]:
    ids = []
    for line, cells in records:
        filled = [cell for cell in cells if cell]
        if len(filled) > 1:
            raise InputError(f"{path}, row {line}: expected one id a line, or a header with a column named 'id'")
        ids += filled
    return ids


def _refuse_ids_above_header(table: Table, records: Iterable[Record]) -> None:
    """In a plain list, a line such as `cases` would make titles of the ids above it."""
    above: list[str] = []
    for line, cells in records:
        if any(map(table.column_named, cells)):
            if above and len(cells) == 1:
                raise InputError(
                    f"{table.path}, row {line}: {cells[0]!r} reads as a header, but {above[0]!r} above it may be "
                    "an id; remove one, or make it a comment with #"
                )
            return
        above += [cell for cell in cells if _ONE_WORD.fullmatch(cell)]


def rows_by_id(rows: Iterable[R], column: str, key: Callable[[str], str] = str) -> dict[str, R]:
    """Rows by `key` of their id, refusing a repeated one."""
    found: dict[str, R] = {}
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

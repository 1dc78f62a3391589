"""Printing. Results go to stdout and the rest to stderr, and users' text is never read as markup or control codes."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..metrics.bootstrap import Gain

from ..io.display import cell_text

_NUMBER = re.compile(r"[-+]?\d[\d,.]*")
_KEYWORD = re.compile(r"`([a-z_]+)=([^`]*)`")
_CALL = re.compile(r"`sheetlab\.([a-z_]+)(?:\(([^`]*)\))?`")
_COMMAND_LINE_NAMES = {"build_report": "report", "score_cases": "score", "extractor": "extract"}


def printable(text: str) -> str:
    """The text with control characters, other than line ends, spelt out."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def say(text: str = "") -> None:
    print(printable(text))


def note(text: str) -> None:
    print(printable(with_flags(text)), file=sys.stderr)


def with_flags(text: str) -> str:
    """The library's messages name options as Python does. This gives the same words as they are typed in a shell."""

    def flag(keyword: re.Match[str]) -> str:
        name, value = _COMMAND_LINE_NAMES.get(keyword[1], keyword[1]).replace("_", "-"), keyword[2].strip("'()")
        return f"--{name}" if value in ("", "True", "...") else f"--{name} {value}"

    def command(call: re.Match[str]) -> str:
        options = _KEYWORD.sub(flag, f" `{call[2]}`") if call[2] else ""
        return f"`sheetlab {_COMMAND_LINE_NAMES.get(call[1], call[1])}{options}`"

    return _KEYWORD.sub(flag, _CALL.sub(command, text))


def complain(text: str) -> None:
    note(f"error: {text}")


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, title: str | None = None) -> None:
    """Floats get four decimals, None a dash, and columns of numbers align right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    body = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, name in enumerate(header):
        numeric = column > 0 and any(_NUMBER.fullmatch(_cell(row[column])) for row in body)
        table.add_column(Text(printable(name)), justify="right" if numeric else "left", overflow="fold")
    for row in body:
        table.add_row(*(Text(_cell(value)) for value in row))
    if title:
        say(title)
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def print_gains(title: str, gains: Mapping[str, "Gain"]) -> None:
    """Paired differences in score, a row for each name."""
    rows = []
    for name, gain in gains.items():
        interval = " to ".join(map(signed, gain.interval)) if gain.interval else None
        rows.append([name, signed(gain.gain), interval, gain.wins, gain.losses, gain.verdict])
    print_table([title, "gain", "95% interval", "wins", "losses", "verdict"], rows)


def signed(value: float | None) -> str:
    return "-" if value is None else f"{value:+z.4f}"


def _cell(value: object) -> str:
    return printable(cell_text(value))

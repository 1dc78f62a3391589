"""Values as people read them: counts, cells, commands to copy, and a table for a notebook."""

import shlex
from collections.abc import Iterable, Sequence
from html import escape

_MOST_ROWS = 30


def html_table(header: Sequence[str], rows: Iterable[Sequence[object]], notes: Iterable[str] = ()) -> str:
    """A table and the sentences under it, for `_repr_html_`. Every value is shown as text, never as markup."""
    listed = list(rows)
    if len(listed) > _MOST_ROWS:
        listed[_MOST_ROWS // 2 : -_MOST_ROWS // 2] = [["..."] * len(header)]
    body = "".join(_row("td", row) for row in listed)
    table = f"<table><thead>{_row('th', header)}</thead><tbody>{body}</tbody></table>" if body else ""
    return table + "".join(f"<p>{escape(note)}</p>" for note in notes if note)


def _row(tag: str, values: Iterable[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell_text(value))}</{tag}>' for value in values)}</tr>"


def cell_text(value: object) -> str:
    """Floats get four decimals, and None a dash."""
    if value is None:
        return "-"
    return f"{value:.4f}" if isinstance(value, float) else str(value)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def command_line(*words: object, **options: object) -> str:
    """A sheetlab command for a shell. Options that are None are left out."""
    flags = [word for name, value in options.items() if value is not None for word in (f"--{name}", value)]
    return shlex.join(map(str, ["sheetlab", *words, *flags]))

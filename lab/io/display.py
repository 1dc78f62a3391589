"""How a result looks in a notebook."""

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

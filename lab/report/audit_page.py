"""The page of `sheetlab audit`."""

from pathlib import Path

from ..analysis.audit import Audit, CloseUp
from ..sheets.mending import KINDS
from .page import png_uri, write_page
from .slices import COLOURS, coloured

_PICTURED = 24


def write_audit_page(audit: Audit, path: Path, *, labels: str, out: str, repaired: bool) -> None:
    write_page(
        "audit.html",
        path,
        audit=audit,
        labels=labels,
        mended=str(Path(out, "labels")) if repaired else None,
        kinds=KINDS,
        totals={kind: sum(label.counts[kind] for label in audit.faulty) for kind in KINDS},
        pictured=audit.faulty[:_PICTURED],
        pictures=_pictures,
        colours=COLOURS,
    )


def _pictures(close_up: CloseUp) -> list[str]:
    return [png_uri(coloured(*planes)) for planes in zip(close_up.after, close_up.before, close_up.scored, strict=True)]

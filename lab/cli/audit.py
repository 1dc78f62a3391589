"""`sheetlab audit`."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from .options import Cases, Labels, LabelsArgument, Scheduler, Workers, given_labels, keywords
from .output import print_table, say


def audit(
    context: Context,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the page and the CSV file.")],
    labels_argument: LabelsArgument = None,
    labels: Labels = None,
    repair: Annotated[bool, Option("--repair", help="Also write mended copies of the labels, to DIR/labels.")] = False,
    cases: Cases = None,
    instances: Annotated[
        bool | None, Option("--instances", help="Each value is a sheet's id. By default, the values decide.")
    ] = None,
    ignore_label: Annotated[
        int | None, Option(help="The value of ignored voxels. By default 2, or none in instance labels.")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Find and mend the faults of labels. Those are holes, cavities, bridges, specks and touching sheets."""
    from ..api.audit import MENDED, PAGE, TABLE, audit

    result = audit(given_labels(labels_argument, labels), **keywords(context, "labels_argument", "labels"))
    header, rows = result.table()
    if rows:
        print_table(header, rows)
        if len(result.faulty) > len(rows):
            say(f"The page lists {len(result.faulty) - len(rows):,} more.")
        say()
    if any(label.instances for label in result.labels.values()):
        say("These were read as instance labels: each value is one sheet.")
    say(result.summary)
    say(f"Wrote {Path(out, PAGE)} and {Path(out, TABLE)}.")
    if repair:
        say(f"Every label, mended where it can be, is in {Path(out, MENDED)}.")
    elif any(label.changed_voxels for label in result.faulty):
        say("Add --repair to write mended copies.")

"""`sheetlab audit`: listing the faults of labels, and mending them."""

import math
from heapq import nlargest
from pathlib import Path

from ..analysis.audit import Audit
from ..analysis.auditing import Auditing
from ..errors import InputError
from ..io.claim import Kind, claim_folder
from ..io.files import PathLike
from ..volumes.listing import CaseIds, by_case, list_volumes
from ..volumes.read import Location
from ..workers.pool import map_cases

PAGE, TABLE, MENDED = "audit.html", "faults.csv", "labels"

_HEADERS_READ = 8


def audit(
    labels: PathLike,
    *,
    out: PathLike | None = None,
    repair: bool = False,
    cases: CaseIds | None = None,
    instances: bool | None = None,
    ignore_label: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Audit:
    """Find each label's holes, cavities, bridges, specks and touching sheets.

    Parameters
    ----------
    labels
        A label, or a folder or zip of them.
    out
        A folder for `faults.csv` and `audit.html`. Without it, nothing is written.
    repair
        Also write every label to `out/labels/`, with its faults mended in the fewest voxels.
    instances
        Whether each value is a sheet's id. By default that is so if there are several values besides 0, 1 and 2.
    ignore_label
        The value that marks ignored voxels. By default it is 2, but in instance labels there is none.
    cases, workers, scheduler
        As for `score_cases`.
    """
    if repair and out is None:
        raise InputError("say where to write the mended labels, with `out=`")
    if ignore_label == 0 or (ignore_label == 1 and not instances):
        raise InputError(f"`ignore_label=` cannot be {ignore_label}: 0 is background and 1 is surface")
    found = list_volumes(Path(labels))
    chosen = {case: found[case].absolute() for case in by_case({"": found}, cases, {"": Path(labels)})}
    if out is None:
        return _audit(chosen, Auditing(instances, ignore_label, None), workers, scheduler)
    names = [PAGE, TABLE, MENDED] if repair else [PAGE, TABLE]
    inputs = [location.path for location in found.values()]
    with claim_folder(Path(out), Kind("an audit"), names, inputs=inputs) as claim:
        from ..report.audit_page import write_audit_page  # matplotlib is slow to import

        if repair:
            (claim.drafts / MENDED).mkdir()
        auditing = Auditing(instances, ignore_label, claim.drafts / MENDED if repair else None)
        result = _audit(chosen, auditing, workers, scheduler)
        result.write_csv(claim.drafts / TABLE)
        write_audit_page(result, claim.drafts / PAGE, labels=str(labels), out=str(out), repaired=repair)
        claim.publish()
    return result


def _audit(chosen: dict[str, Location], auditing: Auditing, workers: int | None, scheduler: str | None) -> Audit:
    # Reading every header would take a twentieth of the time, and on one core. These are enough to size the pool.
    largest = nlargest(_HEADERS_READ, chosen.values(), key=lambda location: location.path.stat().st_size)
    voxels = max(math.prod(location.header.axes.shape) for location in largest)
    tasks = {case: (case, location) for case, location in chosen.items()}
    audited = map_cases(
        auditing.audit, tasks, workers=workers, scheduler=scheduler, voxels=voxels, description="Auditing"
    )
    examples = {label.instances: chosen[case] for case, label in audited.items()}
    if len(examples) > 1:
        raise InputError(
            f"{examples[True]}: holds values like sheet ids, but {examples[False]} does not; if all are instance "
            "labels, give `instances=True`, and otherwise remove the stray values"
        )
    return Audit(dict(sorted(audited.items(), key=lambda item: -len(item[1].faults))))

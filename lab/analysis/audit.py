"""What an audit of labels found."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ..io.display import html_table
from ..io.files import PathLike
from ..io.tables import write_table
from ..kernels.bits import Mask
from ..sheets.mending import KINDS, LabelFault

_ROWS_SHOWN = 10


@dataclass(frozen=True, eq=False)
class CloseUp:
    """Three slices through a fault, one across each axis, as (3, n, n) arrays."""

    fault: LabelFault
    before: Mask
    after: Mask
    scored: Mask


@dataclass(frozen=True)
class AuditedLabel:
    """One label's faults.

    Attributes
    ----------
    id : str
    faults : tuple of LabelFault
        The worst first.
    instances : bool
        Whether its values were read as sheet ids.
    tunnels, tunnels_left : int
        The tunnels that the score counts in it, before and after mending.
    changed_voxels : int
        How many voxels mending changes.
    """

    id: str
    faults: tuple[LabelFault, ...]
    instances: bool
    tunnels: int
    tunnels_left: int
    changed_voxels: int
    close_ups: tuple[CloseUp, ...] = field(default=(), repr=False, compare=False)

    @property
    def counts(self) -> dict[str, int]:
        """How many faults there are of each kind."""
        found = Counter(fault.kind for fault in self.faults)
        return {kind: found[kind] for kind in KINDS}


@dataclass(frozen=True)
class Audit:
    """The faults of a set of labels. `audit["case id"]` gives one label's.

    Attributes
    ----------
    labels : dict of AuditedLabel
        By case id. The label with most faults comes first.
    """

    labels: dict[str, AuditedLabel]

    def __getitem__(self, case: str) -> AuditedLabel:
        return self.labels[case]

    @property
    def faulty(self) -> list[AuditedLabel]:
        """The labels that have a fault, the worst first."""
        return [label for label in self.labels.values() if label.faults]

    @property
    def summary(self) -> str:
        """What was found and what can be mended, in a few sentences."""
        total, labels = len(self.labels), self.labels.values()
        faults = [fault for label in labels for fault in label.faults]
        if not faults:
            return "The label has no fault." if total == 1 else f"None of the {total:,} labels has a fault."
        holed, left = sum(label.tunnels > 0 for label in labels), sum(label.tunnels_left > 0 for label in labels)
        where = (
            "The label has faults" if total == 1 else f"There are faults in {len(self.faulty):,} of {total:,} labels"
        )
        text = f"{where}: {len(faults):,} in all, of which {sum(fault.repairable for fault in faults):,} can be mended."
        return (
            f"{text} The score finds a tunnel in {holed:,} of the labels, and in {left:,} after mending."
            if holed
            else text
        )

    def table(self, most: int = _ROWS_SHOWN) -> tuple[list[str], list[list[Any]]]:
        """A header, and a row for each of the worst labels."""
        rows = [[label.id, *label.counts.values(), label.changed_voxels] for label in self.faulty[:most]]
        return ["case", *KINDS, "voxels to change"], rows

    def write_csv(self, path: PathLike) -> None:
        """A row for each fault, the worst first."""
        rows = (
            [
                label.id,
                fault.kind,
                *fault.position,
                fault.voxels,
                "yes" if fault.repairable else "no",
                *(*fault.sheets, None, None)[:2],
            ]
            for label in self.labels.values()
            for fault in label.faults
        )
        write_table(path, ["case", "kind", "z", "y", "x", "voxels", "repairable", "sheet", "other_sheet"], rows)

    def __repr__(self) -> str:
        return f"<Audit: {self.summary}>"

    def _repr_html_(self) -> str:
        return html_table(*self.table(), notes=[self.summary])

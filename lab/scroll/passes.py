"""Dividing a strategy into passes over the volume, from what each operation declares."""

from dataclasses import dataclass, replace
from typing import Literal

from ..errors import InputError
from ..kernels.bits import Probabilities
from ..registry.selection import Selection
from ..strategy.chain import Step, Strategy

_WIDEST_HALO = 48  # past this, another pass over a packed mask costs less than the halo does


@dataclass(frozen=True)
class Pass:
    """Steps that one visit to a block can run. With none, it only draws a selection or writes the output."""

    steps: tuple[Step, ...] = ()
    kind: Literal["local", "selection", "window"] = "local"
    """A selection's last step keeps or drops whole components."""
    filters: tuple[Step, ...] = ()
    """The chain's opening steps from probabilities to probabilities. Each pass that needs them runs them again."""

    @property
    def halo(self) -> int:
        return 0 if self.kind == "window" else sum(map(_reach, self.steps))

    @property
    def filter_halo(self) -> int:
        return sum(map(_reach, self.filters)) if self.reads_probabilities else 0

    @property
    def reads_probabilities(self) -> bool:
        return any(map(_reads_probabilities, self.steps))


def divide(strategy: Strategy) -> list[Pass]:
    """The last pass is a local one, as is the one after each selection, which has no halo besides."""
    steps = list(strategy.steps)
    for step in steps:
        _check_reach(step)
    filters: list[Step] = []
    while steps[0].operation.gives == "probabilities" and not _is_windowed(steps[0]):
        filters.append(steps.pop(0))

    passes: list[Pass] = []
    if steps[0].operation.gives == "probabilities":
        # Probabilities that differ from window to window are never stored, so all that reads them joins the window.
        end = 1 + max(number for number, step in enumerate(steps) if _reads_probabilities(step))
        passes.append(Pass(tuple(steps[:end]), "window"))
        del steps[:end]
    pending = Pass()
    for step in steps:
        draws = bool(passes) and passes[-1].kind == "selection"
        fits = not _is_windowed(step) and (not _reach(step) or (not draws and pending.halo < _WIDEST_HALO))
        if not fits and (pending.steps or draws):
            passes.append(pending)
            pending = Pass()
        pending = Pass((*pending.steps, step))
        if _is_windowed(step) or step.operation.output is Selection:
            passes.append(replace(pending, kind="window" if _is_windowed(step) else "selection"))
            pending = Pass()
    return [replace(part, filters=tuple(filters)) for part in (*passes, pending)]


def _check_reach(step: Step) -> None:
    reach = step.operation.reach_for(step.parameters)
    if reach != "window" and not (isinstance(reach, int) and reach >= 0):
        found = "does not declare how far it reaches" if reach is None else f"declares a reach of {reach!r}"
        raise InputError(
            f"the operation {step.name!r} {found}, so it cannot run block by block; write "
            '@sheetlab.operation(reach=N) if it looks at most N voxels away, or reach="window" if it needs a whole cube'
        )


def _is_windowed(step: Step) -> bool:
    return step.operation.reach == "window"


def _reach(step: Step) -> int:
    return int(step.operation.reach_for(step.parameters) or 0)


def _reads_probabilities(step: Step) -> bool:
    return Probabilities in step.operation.inputs

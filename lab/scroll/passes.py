"""Dividing a strategy into passes over the volume, and what a worker does with one block in one pass."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ..errors import InputError
from ..kernels.bits import BitMask, Box, Probabilities
from ..kernels.components import label
from ..registry.operation import Selection
from ..strategy.chain import State, Step, Strategy, run_chain
from . import grid
from .components import SelectedFiles, cropped, label_block, summarise
from .grid import Index, box_between, common, corner_of, grown, hull, relative, shape_of, whole
from .output import OutputFiles
from .source import Source
from .workspace import Block, Fill, MaskFiles, Scratch, Summary

_WIDEST_HALO = 48  # past this, another pass over a packed mask costs less than the halo does
_PROBE_INSIDE = 8  # voxels of a probe that are out of reach of its faces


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
        return grid.MARGIN if self.kind == "window" else sum(map(_reach, self.steps))

    @property
    def filter_halo(self) -> int:
        return sum(map(_reach, self.filters)) if self.reads_probabilities else 0

    @property
    def reads_probabilities(self) -> bool:
        return any(map(_reads_probabilities, self.steps))


@dataclass(frozen=True)
class Work:
    """All that a pass's blocks have in common."""

    part: Pass
    source: Source
    before: MaskFiles | SelectedFiles | None
    """The mask so far."""
    after: MaskFiles | OutputFiles | Scratch
    """A selection's parts go to a `Scratch`."""
    on_nothing: Summary | None = None
    """What the steps make of an empty mask and absent chunks, if that is all one value."""

    def extent(self, box: Box) -> Box:
        return grown(box, self.part.halo, self.source.shape)

    def run(self, index: Index, box: Box, around: list[Block], present: list[Box] | None) -> Summary:
        """Save a block's result, given the blocks of the mask so far in its extent.

        With `present`, the boxes around its chunks, a window runs only as far as its margin past those and its mask.
        """
        whole_extent = self.extent(box)
        mask = self.before.read(around, whole_extent) if self.before else None
        if mask and self.on_nothing and not self.part.reads_probabilities and not mask.any():
            return self.on_nothing  # most neighbours of a block that holds anything
        extent = self._trimmed(whole_extent, mask, present)
        if extent is None:
            return Summary(Fill.EMPTY)
        probabilities, checksum = self._probabilities(extent)
        result = self._steps(probabilities, mask.crop(relative(extent, whole_extent)) if mask else None)
        if isinstance(self.after, Scratch):
            summary = label_block(cropped(result, relative(box, extent)), index, box, self.source.shape, self.after)
        else:
            summary = self.after.save(index, box, result.window(corner_of(relative(box, extent)), shape_of(box)))
        return summary._replace(checksum=checksum)

    def checksum(self, box: Box, present: list[Box] | None) -> int:
        """What `run` would report now for a block of the first pass."""
        extent = self._trimmed(self.extent(box), None, present)
        return self.source.read(grown(extent, self.part.filter_halo, self.source.shape))[1] if extent else 0

    def _trimmed(self, extent: Box, mask: BitMask | None, present: list[Box] | None) -> Box | None:
        if present is None:
            return extent
        if mask and mask.any():
            corners = label(mask, 26).boxes + corner_of(extent)
            present = [*present, box_between(corners[:, 0].min(axis=0), corners[:, 1].max(axis=0))]
        reach = self.part.halo + self.part.filter_halo
        return common(extent, grown(hull(present), reach, self.source.shape)) if present else None

    def probe(self, fill: Fill) -> Summary | None:
        """The result where no chunk is present and the mask so far is all `fill`, or None if it takes a visit.

        A small volume like that stands for every such block, as it has faces, edges, corners and an inside too.
        """
        reach = self.part.halo + self.part.filter_halo
        side = grid.WINDOW if self.part.kind == "window" else 2 * reach + _PROBE_INSIDE
        box = whole([min(side, length) for length in self.source.shape])
        probabilities, _ = self._probabilities(box, absent=True)
        result = self._steps(probabilities, fill.mask(shape_of(box)) if self.before else None)
        summary = summarise(result) if isinstance(result, Selection) else Summary(Fill.of(result))
        needs_files = summary.fill == Fill.MIXED or (summary.fill == Fill.FULL and isinstance(self.after, OutputFiles))
        return None if needs_files else summary

    def _probabilities(self, extent: Box, *, absent: bool = False) -> tuple[Probabilities, int]:
        if not self.part.reads_probabilities:
            return np.broadcast_to(np.float32(0), shape_of(extent)), 0  # only its shape is looked at
        wider = extent if absent else grown(extent, self.part.filter_halo, self.source.shape)
        stored, checksum = self.source.read(wider, absent=absent)
        state = run_chain(self.part.filters, State(stored))
        return np.ascontiguousarray(state.probabilities[relative(extent, wider)]), checksum

    def _steps(self, probabilities: Probabilities, mask: BitMask | None) -> Any:
        """The mask after the pass's steps or, in a selection's pass, the `Selection` that is still to be resolved."""
        state, steps = State(probabilities, mask), self.part.steps
        if self.part.kind == "selection":
            return steps[-1].call(run_chain(steps[:-1], state))
        return run_chain(steps, state).mask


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
        takes_more_halo = not draws and pending.halo < _WIDEST_HALO
        fits = not _is_windowed(step) and (takes_more_halo or not _reach(step))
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

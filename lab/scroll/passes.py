"""Dividing a strategy into passes over the volume, and what a worker does with one block in one pass."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ..errors import InputError
from ..io.heap import keep_freed_memory
from ..kernels.bits import BitMask, Box, Probabilities
from ..kernels.boxes import box_between, common, corner_of, grown, hull, is_empty, moved, relative, shape_of, whole
from ..registry.operation import Selection
from ..strategy.chain import State, Step, Strategy, run_chain
from . import grid
from .components import SelectedFiles, cropped, label_block, summarise
from .grid import Index, box_around
from .seams import clear_of_faces, sure_outside, with_changes
from .source import Reading, Source
from .workspace import Block, Fill, MaskFiles, Scratch, Summary

_WIDEST_HALO = 48  # past this, another pass over a packed mask costs less than the halo does
_ON_A_SCROLL = {"tiles": False, "rim": 0}
_GLANCE = 8  # voxels between those that are looked at first
_PROBE_INSIDE = 8  # voxels of a probe that are out of reach of its faces


@dataclass(frozen=True)
class Pass:
    """Steps that one visit to a block can run. With none, it only draws a selection or cuts to the scan."""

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
    def is_safeguard(self) -> bool:
        """Whether it only mends a mask's faults, so that it may see what it has mended already."""
        return all(step.operation.safeguard and step.operation.takes == "mask" for step in self.steps)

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
    after: MaskFiles | Scratch
    """A selection's parts go to a `Scratch`."""
    cuts_to_scan: bool = False
    """In the last pass, since a step may have grown the mask out of the scan."""
    keeps_margin: bool = False
    """For windows that are stitched afterwards."""
    takes_turns: bool = False
    """For such windows: each starts from its earlier neighbours' changes, and saves only the voxels that it changes."""
    predicted: MaskFiles | None = None
    """Where the first pass saves p > 0.5, to which the result is compared in the end."""
    on_nothing: Summary | None = None
    """What the steps make of an empty mask and absent chunks, if that is all one value."""

    def extent(self, box: Box) -> Box:
        return grown(box, self.part.halo, self.source.shape)

    def reach(self, box: Box) -> Box:
        """All the probabilities that a block's result depends on."""
        return self._wider(self.extent(box))

    def read(self, box: Box, present: Box | None = None) -> Reading:
        wider = self.reach(box)
        if not self.part.reads_probabilities:
            return Reading(np.broadcast_to(np.float32(0), shape_of(wider)), 0, False)  # only its shape is looked at
        return self.source.read(wider, present)

    def checksum(self, box: Box) -> int:
        return self.read(box).checksum

    def run(self, index: Index, box: Box, around: list[Block], present: Box, earlier: list[Block]) -> Summary:
        """Save a block's result.

        `around` are the blocks of the mask so far in its extent, `present` is where its chunks lie, and `earlier` are
        the neighbouring windows that have had their turn.
        """
        keep_freed_memory()
        extent = self.extent(box)
        mask = self.before.read(around, extent) if self.before else None
        if mask and isinstance(self.after, MaskFiles):
            mask = with_changes(mask, extent, earlier, self.after)
        if self.on_nothing and mask and is_empty(present) and not mask.any():
            return self.on_nothing
        reading, wider = self.read(box, present), self._wider(extent)
        probabilities, checksum = reading.probabilities, reading.checksum
        if self.on_nothing and not reading.occupied and not (mask and mask.any()):
            return self.on_nothing._replace(checksum=checksum)
        predicted = Fill.EMPTY
        if self.predicted:
            predicted = self.predicted.save(index, reading.predicted(relative(box, wider))).fill
        del reading  # so that the unfiltered probabilities can go
        if self.part.kind == "window" and self.on_nothing and self.on_nothing.fill == Fill.EMPTY:
            trimmed = self._trimmed(extent, mask, probabilities[relative(present, wider)], present)
            if trimmed is None:
                return Summary(Fill.EMPTY, predicted=predicted, checksum=checksum)
            mask = mask.crop(relative(trimmed, extent)) if mask else None
            probabilities = probabilities[relative(self._wider(trimmed), wider)]
            extent, wider = trimmed, self._wider(trimmed)
        probabilities = self._filtered(probabilities, relative(extent, wider))
        inner = grown(box, self.part.halo * 3 // 4, self.source.shape)
        if self.takes_turns and self.part.reads_probabilities:
            probabilities = sure_outside(probabilities, relative(inner, extent))
        result = self._steps(probabilities, mask)
        if isinstance(self.after, Scratch):
            summary = label_block(cropped(result, relative(box, extent)), index, box, self.source.shape, self.after)
        else:
            saved = self.extent(box) if self.keeps_margin else box
            result = result.window(corner_of(relative(saved, extent)), shape_of(saved))
            if self.takes_turns:
                result = clear_of_faces(result, saved, inner)
            if self.cuts_to_scan and result.any():
                result &= BitMask.pack(self.source.inside(box))
            summary = self.after.save(index, result)
        return summary._replace(predicted=predicted, checksum=checksum)

    def probe(self, fill: Fill) -> Summary | None:
        """The result where no chunk is present and the mask so far is all `fill`, or None if it takes a visit.

        A small volume like that stands for every such block, as it has faces, edges, corners and an inside too.
        """
        reach = self.part.halo + self.part.filter_halo
        side = grid.WINDOW if self.part.kind == "window" else 2 * reach + _PROBE_INSIDE
        box = whole([min(side, length) for length in self.source.shape])
        background = self.source.background() if self.part.reads_probabilities else 0.0
        if background is None:
            return None
        # Zeros take no memory until they are written to.
        uniform = np.full(shape_of(box), background, np.float32) if background else np.zeros(shape_of(box), np.float32)
        probabilities = self._filtered(uniform, box)
        result = self._steps(probabilities, fill.mask(shape_of(box)) if self.before else None)
        summary = summarise(result) if isinstance(result, Selection) else Summary(Fill.of(result))
        if summary.fill == Fill.MIXED or (summary.fill == Fill.FULL and self.cuts_to_scan):
            return None
        return summary._replace(predicted=Fill.FULL if background > 0.5 else Fill.EMPTY)

    def _wider(self, extent: Box) -> Box:
        return grown(extent, self.part.filter_halo, self.source.shape)

    def _trimmed(self, window: Box, mask: BitMask | None, stored: Probabilities, present: Box) -> Box | None:
        """Steps that make nothing of nothing need to run only as far as a margin past the mask and what is `stored`."""
        boxes = [moved(box_around(mask), corner_of(window))] if mask and mask.any() else []
        reach = self.part.halo + self.part.filter_halo

        def needed() -> Box | None:
            return common(window, grown(hull(boxes), reach, self.source.shape)) if boxes else None

        # A few voxels usually show that the whole window is needed.
        for step in (_GLANCE, 1) if self.part.reads_probabilities and not is_empty(present) else ():
            if needed() != window:
                found = BitMask.where(stored[::step, ::step, ::step], np.not_equal, self.source.background())
                if found.any():
                    box, corner = box_around(found), corner_of(present)
                    last = step * np.add(corner_of(box), shape_of(box)) - step
                    boxes.append(box_between(step * np.array(corner_of(box)) + corner, last + 1 + corner))
        return needed()

    def _filtered(self, probabilities: Probabilities, extent: Box) -> Probabilities:
        if not self.part.reads_probabilities:
            return probabilities[extent]
        state = run_chain(self.part.filters, State(np.ascontiguousarray(probabilities)))
        return np.ascontiguousarray(state.probabilities[extent])

    def _steps(self, probabilities: Probabilities, mask: BitMask | None) -> Any:
        """The mask after the pass's steps or, in a selection's pass, the `Selection` that is still to be resolved."""
        state, steps = State(probabilities, mask), self.part.steps
        if self.part.kind == "selection":
            return steps[-1].call(run_chain(steps[:-1], state))
        result = run_chain(steps, state).mask
        return result ^ mask if self.takes_turns and result and mask else result


def without_kaggle(strategy: Strategy) -> Strategy:
    """The strategy with no care for the scorer's tiles and its labels' ignored rim, which a scroll does not have."""
    steps = []
    for step in strategy.steps:
        changes = {name: value for name, value in _ON_A_SCROLL.items() if name in step.parameters and not step.origin}
        steps.append(Step.of(step.name, **step.parameters | changes) if changes else step)
    return replace(strategy, steps=tuple(steps))


def divide(strategy: Strategy, *, cuts_to_scan: bool) -> list[Pass]:
    """A local pass follows each selection, with no halo, and one comes last if the result is cut to a scan."""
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
    if pending.steps or cuts_to_scan or passes[-1].kind == "selection":
        passes.append(pending)
    return [replace(part, filters=tuple(filters)) for part in passes]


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

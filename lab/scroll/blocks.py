"""What a worker does with one block in one pass."""

from dataclasses import dataclass

import numpy as np

from ..kernels.bits import BitMask, Box, Probabilities
from ..kernels.components import label
from ..registry.selection import Selection
from ..strategy.chain import State, run_chain
from .components import SelectedFiles, cropped, label_block, selection_state
from .grid import Index, box_between, common, corner_of, grown, hull, relative, shape_of, whole
from .layers import EMPTY, MIXED, Cell, MaskFiles, state_of, uniform
from .output import OutputFiles
from .passes import Pass
from .scratch import Scratch
from .source import Source


@dataclass(frozen=True)
class Work:
    """All that a pass's blocks have in common."""

    part: Pass
    source: Source
    halo: int
    before: MaskFiles | SelectedFiles | None
    """The mask so far."""
    after: MaskFiles | OutputFiles | Scratch
    """A selection's parts go to a `Scratch`."""
    on_nothing: int = MIXED
    """The state that the steps make of an empty mask and absent chunks."""

    def extent(self, box: Box) -> Box:
        return grown(box, self.halo, self.source.shape)

    def run(self, index: Index, box: Box, cells: list[Cell]) -> int:
        """Save a block's result, given the cells of the mask so far in its extent. Returns what the parent records."""
        extent = self.extent(box)
        mask = self.before.read(cells, extent) if self.before else None
        if mask and self.on_nothing != MIXED and not self.part.reads_probabilities and not mask.any():
            return self.on_nothing  # most neighbours of a block that holds anything
        result = self._steps(self._probabilities(extent), mask)
        if isinstance(result, Selection):
            assert isinstance(self.after, Scratch)
            return label_block(cropped(result, relative(box, extent)), index, box, self.source.shape, self.after)
        return self._save(index, box, result, extent)

    def run_trimmed(self, index: Index, box: Box, cells: list[Cell], present: list[Box]) -> int:
        """Run a window whose steps make nothing of nothing, only as far as its margin past its chunks and its mask."""
        window, mask = self.extent(box), None
        if self.before:
            mask = self.before.read(cells, window)
            if len(corners := label(mask, 26).boxes + corner_of(window)):
                present = [*present, box_between(corners[:, 0].min(axis=0), corners[:, 1].max(axis=0))]
        if not present:
            return EMPTY
        extent = common(window, grown(hull(present), self.halo + self.part.filter_halo, self.source.shape))
        result = self._steps(self._probabilities(extent), mask and mask.crop(relative(extent, window)))
        assert isinstance(result, BitMask)
        return self._save(index, box, result, extent)

    def _save(self, index: Index, box: Box, result: BitMask, extent: Box) -> int:
        mask = result if box == extent else result.window(corner_of(relative(box, extent)), shape_of(box))
        if isinstance(self.after, OutputFiles):
            return self.after.save(box, mask)
        assert isinstance(self.after, MaskFiles)
        return self.after.save(index, mask)

    def probe(self, side: int, state: int) -> int:
        """The state of the result where no chunk is present and the mask so far is all in one state.

        A small volume like that stands for every such block, as it has faces, edges, corners and an inside too.
        """
        box = whole([min(side, length) for length in self.source.shape])
        mask = uniform(state, shape_of(box)) if self.before else None
        result = self._steps(self._probabilities(box, absent=True), mask)
        return selection_state(result) if isinstance(result, Selection) else state_of(result)

    def _probabilities(self, extent: Box, *, absent: bool = False) -> Probabilities:
        if not self.part.reads_probabilities:
            return np.broadcast_to(np.float32(0), shape_of(extent))  # only its shape is looked at
        wider = extent if absent else grown(extent, self.part.filter_halo, self.source.shape)
        state = run_chain(self.part.filters, State(self.source.read(wider, absent=absent)))
        return np.ascontiguousarray(state.probabilities[relative(extent, wider)])

    def _steps(self, probabilities: Probabilities, mask: BitMask | None) -> BitMask | Selection:
        state, steps = State(probabilities, mask), self.part.steps
        selects = self.part.kind == "selection"
        state = run_chain(steps[: len(steps) - selects], state)
        result = (
            steps[-1].operation.call(state.probabilities, state.mask, steps[-1].parameters) if selects else state.mask
        )
        assert isinstance(result, BitMask | Selection)
        return result

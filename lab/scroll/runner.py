"""Running the passes in turn: which blocks each must visit, and what it leaves for the next."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..kernels.bits import BitMask
from ..operations.parts import Selection
from . import windows
from .blocks import Work
from .chunks import Chunks
from .components import SelectedFiles, link_block
from .crew import Crew
from .grid import Grid, Index, corner_of, flagged, grown
from .joining import join
from .journal import TODO, Journal, Progress
from .layers import EMPTY, FULL, MIXED, Layer, MaskFiles, States
from .output import OutputFiles
from .passes import Pass
from .scratch import Scratch
from .source import Source

_PROBE_INSIDE = 8  # voxels of a probe that are out of reach of its faces


@dataclass(frozen=True)
class Runner:
    source: Source
    chunks: Sequence[Chunks]
    blocks: Grid
    crew: Crew
    journal: Journal

    def run(self, passes: Sequence[Pass], chunk_side: int) -> int:
        """Write the output's chunks, and return how many of its voxels are on."""
        layer: Layer | None = None
        before: MaskFiles | SelectedFiles | None = None
        for number, part in enumerate(passes, 1):
            scratch = self.journal.scratch(number)
            after: MaskFiles | OutputFiles | Scratch = scratch
            if number == len(passes):
                after = OutputFiles(self.journal.output, chunk_side, scratch)
            elif part.kind != "selection":
                after = MaskFiles(scratch, rim=passes[number].halo)
            windowed = part.kind == "window"
            grid = windows.window_grid(self.source.shape) if windowed else self.blocks
            work = Work(part, self.source, windows.MARGIN if windowed else part.halo, before, after)
            title = f"Pass {number} of {len(passes)}"
            layer = self._visit(work, grid, layer, scratch, title)
            if before:
                shutil.rmtree(before.scratch.folder, ignore_errors=True)  # a worker given up for lost may still write
            if isinstance(after, MaskFiles):
                before = after
            elif isinstance(after, Scratch):
                layer, before = self._decide(part, layer, scratch, f"{title}, joining")
        assert layer
        return int(layer.states.sum(dtype=np.int64))

    def _visit(self, work: Work, grid: Grid, layer: Layer | None, scratch: Scratch, title: str) -> Layer:
        def call(index: Index) -> Callable[[], int]:
            box = grid.box(index)
            return partial(work.run, index, box, layer.cells_in(work.extent(box)) if layer else [])

        progress = self.journal.progress(scratch.folder.name, grid.counts, lambda: self._foreseen(work, grid, layer))
        self._finish(progress, call, title)
        return Layer(grid, progress.states)

    def _foreseen(self, work: Work, grid: Grid, layer: Layer | None) -> States:
        """The state of each block that needs no visit, because all that it would read is of one value."""
        idle = np.ones(grid.counts, np.bool_)
        reach = work.halo + work.part.filter_halo
        for chunks in self.chunks if work.part.reads_probabilities else ():
            placed = chunks.grid.shifted([-start for start in corner_of(self.source.region)])
            idle &= ~placed.reached(chunks.present, grid, reach)
        side = windows.SIDE if work.part.kind == "window" else 2 * reach + _PROBE_INSIDE
        states = np.full(grid.counts, TODO, np.int32)
        for state in (EMPTY, FULL) if layer else (EMPTY,):
            alike = idle & ~layer.grid.reached(layer.states != state, grid, work.halo) if layer else idle
            if alike.any():
                ((_, result),) = self.crew.run([(None, partial(work.probe, side, state))], 1)
                if result == EMPTY or (result != MIXED and not isinstance(work.after, OutputFiles)):
                    states[alike] = result
        return states

    def _decide(self, part: Pass, layer: Layer, scratch: Scratch, title: str) -> tuple[Layer, SelectedFiles]:
        step, shape, counts = part.steps[-1], self.source.shape, layer.grid.counts
        # Its rule depends on its parameters alone, so any volume will bring it out.
        selection = step.operation.call(np.zeros((1, 1, 1), np.float32), BitMask.empty((1, 1, 1)), step.parameters)
        assert isinstance(selection, Selection)

        def call(index: Index) -> Callable[[], int]:
            around = layer.cells_in(grown(layer.grid.box(index), 1, shape))
            return partial(link_block, index, around, selection.connectivity, scratch)

        name = scratch.folder.name
        unlinked = self.journal.progress(f"{name}-links", counts, lambda: np.where(layer.states == MIXED, TODO, EMPTY))
        self._finish(unlinked, call, title)
        joined = self.journal.progress(f"{name}-joined", counts, lambda: join(layer, selection, shape, scratch))
        return Layer(layer.grid, joined.states), SelectedFiles(scratch, selection.connectivity)

    def _finish(self, progress: Progress, call: Callable[[Index], Callable[[], int]], title: str) -> None:
        todo = progress.states == TODO
        for index, state in self.crew.run(((index, call(index)) for index in flagged(todo)), int(todo.sum()), title):
            self.journal.output.mkdir(exist_ok=True)
            progress.record(index, state)

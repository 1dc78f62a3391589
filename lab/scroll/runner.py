"""Running the passes in turn: which blocks each must visit, and what it leaves for the next."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..kernels.bits import BitMask
from ..registry.selection import Selection
from . import windows
from .blocks import Work
from .chunks import Chunks
from .components import SelectedFiles, link_block
from .crew import Crew
from .grid import Grid, Index, flagged, grown, whole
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
    """Each source's, placed as the region sees them."""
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
            layer = self._visit(work, grid, layer, scratch.folder.name, title)
            if before:
                shutil.rmtree(before.scratch.folder, ignore_errors=True)  # a worker given up for lost may still write
            if isinstance(after, MaskFiles):
                before = after
            elif isinstance(after, Scratch):
                layer, before = self._decide(part, layer, scratch, f"{title}, joining")
        assert layer
        return int(layer.states.sum(dtype=np.int64))

    def _visit(self, work: Work, grid: Grid, layer: Layer | None, name: str, title: str) -> Layer:
        windowed, several = work.part.kind == "window", max(grid.counts) > 1
        if several and (not work.part.reads_probabilities or (windowed and self._lacks_chunks)):
            work = replace(work, on_nothing=self._probe(work, name, EMPTY))
        # A volume that is one window stays whole, and so gets exactly its in-memory result.
        trims = windowed and work.on_nothing == EMPTY

        def call(index: Index) -> Callable[[], int]:
            box = grid.box(index)
            extent = work.extent(box)
            cells = layer.cells_in(extent) if layer else []
            if not trims:
                return partial(work.run, index, box, cells)
            wider = grown(extent, work.part.filter_halo, self.source.shape)
            present = [found for chunks in self._read_by(work) if (found := chunks.present_in(wider))]
            return partial(work.run_trimmed, index, box, cells, present)

        progress = self.journal.progress(name, grid.counts, lambda: self._foreseen(work, grid, layer, name))
        self._finish(progress, call, title)
        return Layer(grid, progress.states)

    @property
    def _lacks_chunks(self) -> bool:
        region = whole(self.source.shape)
        return not any(chunks.present[chunks.grid.span(region)].all() for chunks in self.chunks)

    def _read_by(self, work: Work) -> Sequence[Chunks]:
        return self.chunks if work.part.reads_probabilities else ()

    def _foreseen(self, work: Work, grid: Grid, layer: Layer | None, name: str) -> States:
        """The state of each block that needs no visit, because all that it would read is of one value."""
        idle = np.ones(grid.counts, np.bool_)
        for chunks in self._read_by(work):
            idle &= ~chunks.grid.reached(chunks.present, grid, work.halo + work.part.filter_halo)
        states = np.full(grid.counts, TODO, np.int32)
        for state in (EMPTY, FULL) if layer else (EMPTY,):
            alike = idle & ~layer.grid.reached(layer.states != state, grid, work.halo) if layer else idle
            if alike.any() and (result := self._probe(work, name, state)) != MIXED:
                states[alike] = result
        return states

    def _probe(self, work: Work, name: str, state: int) -> int:
        """The state of a block whose input is all in `state`, or MIXED if such a block must be visited."""
        side = windows.SIDE if work.part.kind == "window" else 2 * (work.halo + work.part.filter_halo) + _PROBE_INSIDE
        calls = [(state, partial(work.probe, side, state))]
        result: int = self.journal.remembered(f"{name}-probe{state}", lambda: dict(self.crew.run(calls, 1))[state])
        return MIXED if result == FULL and isinstance(work.after, OutputFiles) else result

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

"""Applying a strategy to a store block by block: the checks before the start, and running the passes in turn."""

import math
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from ..errors import InputError
from ..io.claim import Claim
from ..io.identity import digest
from ..kernels.bits import BitMask, Mask, Shape
from ..kernels.boxes import corner_of, grown
from ..kernels.components import Connectivity
from ..registry.modules import package_digest
from ..registry.operation import Selection
from ..strategy.chain import State, Strategy
from ..volumes.stored import MAX_VOXELS, shape_text
from ..volumes.transport import trim_cache
from ..workers.pool import TaskStream, open_pool, timeout_for
from .chunks import Chunks, present_in
from .components import SelectedFiles, join_selection, link_block
from .grid import WINDOW, Grid, Index, flagged, turns
from .passes import Pass, Work, divide
from .seams import Window, save_changed, stitch_window
from .source import Source
from .workspace import (
    Fill,
    Layout,
    MaskFiles,
    Progress,
    Scratch,
    StoredMask,
    Summary,
    Workspace,
    different_job,
    open_workspace,
)

MAX_BLOCK = 1024

_USUAL_BLOCK = 384
_WIDEST_USUAL_BLOCK = 512
_TRIM_SECONDS = 30.0


@contextmanager
def open_job(
    source: Source,
    strategy: Strategy,
    claim: Claim,
    name: str,
    *,
    block: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator["BlockJob"]:
    """Start or resume the job whose output the claim will publish as `name`."""
    passes = divide(strategy, cuts_to_scan=bool(source.scan))
    block = _usual_block(source) if block is None else block
    if not 1 <= block <= MAX_BLOCK:
        raise InputError(f"a block's side must be from 1 to {MAX_BLOCK} voxels, not {block}")
    blocks, voxels = Grid.regular(source.shape, [block] * 3, "block"), _most_voxels(passes, block, source.shape)
    chunks, options = source.list_chunks(), source.options
    identity = {
        "input": [listed.layout for listed in chunks.values()],
        "strategy": [str(strategy), *(step.operation.digest() for step in strategy.steps if step.origin)],
        "region": [(axis.start, axis.stop) for axis in source.region],
        **{key: getattr(options, key) for key in ("level", "channel", "encoding", "activation")},
        "scan": source.scan.step if source.scan else None,
        "block": block,
        "version of sheetlab": package_digest(),
    }
    with (
        open_workspace(claim, f"{name}.unfinished", identity) as workspace,
        closing(open_pool(workers, scheduler, voxels, keep_cases=True)) as pool,
    ):
        _announce(passes, source.shape, block, resuming=workspace.output.is_dir())
        source, tasks = source.cached_in(workspace.downloads), TaskStream(pool, timeout_for(voxels))
        encodings = workspace.recall("encodings") or source.find_encodings(chunks, tasks)
        workspace.remember("encodings", encodings)
        placed = [listed.seen_from(source.region) for listed in chunks.values()]
        yield BlockJob(replace(source, encodings=tuple(encodings)), passes, placed, blocks, tasks, workspace)


@dataclass
class BlockJob:
    """Which blocks each pass must visit, and what it leaves for the next."""

    source: Source
    passes: Sequence[Pass]
    chunks: Sequence[Chunks]
    """Each source's, placed as the region sees them."""
    blocks: Grid
    tasks: TaskStream
    workspace: Workspace
    checksum: str = ""
    """Once it has run: of what the blocks with surface read, so it also depends on their size."""
    _trimmed_at: float = field(default_factory=time.monotonic)

    def run(self, rim: int) -> tuple[StoredMask, StoredMask]:
        """The strategy's mask, stored for reading with a halo of `rim`, and that of p > 0.5. Both lie in the level."""
        predicted = MaskFiles(self.workspace.scratch("predicted"), rim=0)
        layouts: list[Layout] = []
        before: MaskFiles | SelectedFiles | None = None
        for number, part in enumerate(self.passes, 1):
            name, title = f"pass{number}", f"Pass {number} of {len(self.passes)}"
            scratch, is_last = self.workspace.scratch(name), number == len(self.passes)
            files = MaskFiles(scratch, rim=rim if is_last else self.passes[number].halo)
            work = Work(part, self.source, before, scratch if part.kind == "selection" else files)
            work = replace(
                work, cuts_to_scan=is_last and bool(self.source.scan), predicted=None if before else predicted
            )
            grid = Grid.of_windows(self.source.shape) if part.kind == "window" else self.blocks
            has_seams = part.kind == "window" and max(grid.counts) > 1
            if has_seams and (part.steps[-1].operation.separates or part.is_safeguard):
                windows = MaskFiles(self.workspace.scratch(f"{name}-windows"), rim=2 * part.halo)
                work = replace(work, after=windows, keeps_margin=True, takes_turns=part.is_safeguard)
            progress = self._visit(work, grid, layouts[-1] if before else None, name, title)
            if not before:
                layouts.append(Layout(progress.grid, progress.predicted))
                self.checksum = digest(progress.checksum[progress.predicted != Fill.EMPTY].tobytes())
            if work.takes_turns:
                progress = self._gather(work, progress, layouts[-1], files, f"{title}, stitching")
            elif work.keeps_margin:
                progress = self._stitch(work, progress, files, f"{title}, stitching")
            if before:
                shutil.rmtree(before.scratch.folder, ignore_errors=True)  # a worker given up for lost may still write
            before = files
            if part.kind == "selection":
                progress, before = self._decide(part, progress, scratch, f"{title}, joining")
            layouts[1:] = [progress.layout]
        corner = corner_of(self.source.region)
        first, last = (replace(layout, grid=layout.grid.shifted(corner)) for layout in layouts)
        return StoredMask(files, last), StoredMask(predicted, first)

    def finish(
        self, progress: Progress, call: Callable[[Index], Callable[[], Summary]], title: str, among: Mask | bool = True
    ) -> None:
        """Have the workers make the `call` of each block that is not done yet."""
        todo = ~progress.done & among
        for index, summary in self.tasks.run(((i, call(i)) for i in flagged(todo)), int(todo.sum()), title):
            self.workspace.output.mkdir(exist_ok=True)
            progress.record(index, summary)
            self._trim_downloads()

    def link(self, blocks: Progress, connectivity: Connectivity, scratch: Scratch, title: str) -> None:
        """Find which of the open components that the blocks saved in `scratch` touch each other."""

        def call(index: Index) -> Callable[[], Summary]:
            around = blocks.layout.blocks_in(grown(blocks.grid.box(index), 1, self.source.frame.shape))
            return partial(link_block, index, around, connectivity, scratch)

        def skip_uniform(progress: Progress) -> None:
            progress.settle(blocks.fill != Fill.MIXED, Summary(Fill.EMPTY))

        self.finish(self.workspace.progress(f"{scratch.folder.name}-links", blocks.grid, skip_uniform), call, title)

    def _visit(self, work: Work, grid: Grid, so_far: Layout | None, name: str, title: str) -> Progress:
        part = work.part
        probe = cache(partial(self._probe, work))

        def skip_idle(progress: Progress) -> None:
            """A block needs no visit if all that it would read is of one value."""
            idle = np.ones(grid.counts, np.bool_)
            for listed in self.chunks if part.reads_probabilities else ():
                idle &= ~listed.grid.reached(listed.present, grid, part.halo + part.filter_halo)
            for fill in (Fill.EMPTY, Fill.FULL) if so_far else (Fill.EMPTY,):
                alike = idle & so_far.all_of(fill, grid, part.halo) if so_far else idle
                if alike.any() and (summary := probe(fill)):
                    progress.settle(alike, summary)

        def call(index: Index) -> Callable[[], Summary]:
            box = grid.box(index)
            around = so_far.blocks_in(work.extent(box)) if so_far else []
            neighbours = self._windows_around(work, progress.layout, index) if work.takes_turns else []
            earlier = [window.whole for window in neighbours if order[window.whole.index] < order[index]]
            return partial(work.run, index, box, around, present_in(work.reach(box), self.chunks), earlier)

        order = turns(grid.counts) if work.takes_turns else np.zeros((), np.int64)
        progress = self.workspace.progress(name, grid, skip_idle)
        if not so_far:
            self._require_same_input(work, progress)
        # A volume that is one window stays whole, and so gets exactly its in-memory result.
        if max(grid.counts) > 1 and not progress.done.all():
            work = replace(work, on_nothing=probe(Fill.EMPTY))
        for turn in np.unique(order):
            self.finish(progress, call, f"{title}, turn {turn + 1}" if work.takes_turns else title, order == turn)
        return progress

    def _require_same_input(self, work: Work, first_pass: Progress) -> None:
        """If any file may have changed, read again what the finished blocks read. The rest may have been mended."""
        signatures = [listed.signature for listed in self.chunks]
        if all(signatures) and not self.source.scan and signatures == self.workspace.recall("signatures"):
            return
        read = first_pass.checksum != 0
        calls = ((index, partial(work.checksum, first_pass.grid.box(index))) for index in flagged(read))
        for index, found in self.tasks.run(calls, int(read.sum()), "Checking the input"):
            if found != first_pass.checksum[index]:
                raise different_job(self.workspace.folder.parent, "input")
            self._trim_downloads()
        self.workspace.remember("signatures", signatures)

    def _probe(self, work: Work, fill: Fill) -> Summary | None:
        return dict(self.tasks.run([(fill, partial(work.probe, fill))], 1, "Probing"))[fill]

    def _stitch(self, work: Work, windows: Progress, after: MaskFiles, title: str) -> Progress:
        saved, layout = work.after, windows.layout
        assert isinstance(saved, MaskFiles)

        def call(index: Index) -> Callable[[], Summary]:
            found = {window.whole.index: window for window in self._windows_around(work, layout, index)}
            return partial(stitch_window, found.pop(index), list(found.values()), saved, after)

        def skip_empty(progress: Progress) -> None:
            progress.settle(windows.fill == Fill.EMPTY, Summary(Fill.EMPTY))

        stitched = self.workspace.progress(f"{after.scratch.folder.name}-stitched", layout.grid, skip_empty)
        self.finish(stitched, call, title)
        shutil.rmtree(saved.scratch.folder, ignore_errors=True)
        return stitched

    def _gather(self, work: Work, changes: Progress, so_far: Layout, after: MaskFiles, title: str) -> Progress:
        """The mask so far with the changes of all the windows."""
        before, saved, grid = work.before, work.after, changes.grid
        assert before and isinstance(saved, MaskFiles)

        def call(index: Index) -> Callable[[], Summary]:
            box, windows = grid.box(index), self._windows_around(work, changes.layout, index)
            read = partial(before.read, so_far.blocks_in(box), box)
            return partial(save_changed, read, index, box, [window.whole for window in windows], saved, after)

        def skip_empty(progress: Progress) -> None:
            empty = so_far.all_of(Fill.EMPTY, grid) & changes.layout.all_of(Fill.EMPTY, grid, 1)
            progress.settle(empty, Summary(Fill.EMPTY))

        gathered = self.workspace.progress(f"{after.scratch.folder.name}-stitched", grid, skip_empty)
        self.finish(gathered, call, title)
        shutil.rmtree(saved.scratch.folder, ignore_errors=True)
        return gathered

    def _windows_around(self, work: Work, layout: Layout, index: Index) -> list[Window]:
        """A window and its neighbours, if they have saved anything."""
        around = layout.blocks_in(grown(layout.grid.box(index), 1, self.source.shape))
        return [Window(replace(b, box=work.extent(b.box)), b.box) for b in around if b.fill != Fill.EMPTY]

    def _decide(self, part: Pass, blocks: Progress, scratch: Scratch, title: str) -> tuple[Progress, SelectedFiles]:
        # Its rule depends on its parameters alone, so any volume will bring it out.
        selection = part.steps[-1].call(State(np.zeros((1, 1, 1), np.float32), BitMask.empty((1, 1, 1))))
        assert isinstance(selection, Selection)
        self.link(blocks, selection.connectivity, scratch, title)
        join = partial(join_selection, blocks, selection, self.source.shape, scratch)
        joined = self.workspace.progress(f"{scratch.folder.name}-joined", blocks.grid, join)
        return joined, SelectedFiles(scratch, selection.connectivity)

    def _trim_downloads(self) -> None:
        if self.source.is_remote and time.monotonic() - self._trimmed_at > _TRIM_SECONDS:
            trim_cache(self.workspace.downloads)
            self._trimmed_at = time.monotonic()


def _usual_block(source: Source) -> int:
    """A whole number of the input's chunks where they allow it, so that none is decompressed twice."""
    store = source.store(next(iter(source.paths)))
    side = math.lcm(*(store.array.chunks[axis] for axis in store.axes.spatial))
    if side > _WIDEST_USUAL_BLOCK:
        return _USUAL_BLOCK
    return max(1, _USUAL_BLOCK // side) * side


def _most_voxels(passes: Sequence[Pass], block: int, shape: Shape) -> int:
    """Of any block or window with its halo."""
    side = max((WINDOW if p.kind == "window" else block + 2 * p.halo) + 2 * p.filter_halo for p in passes)
    voxels = math.prod(min(side, length) for length in shape)
    if voxels > MAX_VOXELS:
        raise InputError(
            f"with the strategy's reach a block is {side} voxels wide, past the limit of {MAX_VOXELS:,} voxels in "
            "memory; choose a smaller `block=`, or steps that reach less far"
        )
    return voxels


def _announce(passes: Sequence[Pass], shape: Shape, block: int, *, resuming: bool) -> None:
    verb = "Resuming" if resuming else "Working through"
    print(f"{verb} {shape_text(shape)} voxels in blocks of {block}.", file=sys.stderr)
    if names := dict.fromkeys(step.name for part in passes if part.kind == "window" for step in part.steps):
        print(
            f"These steps run on overlapping windows of up to {WINDOW} voxels a side, and judge each window "
            f"alone: {', '.join(names)}. Any others are exact across blocks.",
            file=sys.stderr,
        )

"""Applying a strategy to a store block by block, from the checks before the start to the finished output."""

import math
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..io.claim import Claim
from ..kernels.bits import BitMask, Box, Shape
from ..registry.modules import package_digest, package_version
from ..registry.operation import Selection
from ..strategy.chain import State, Strategy
from ..volumes.cases import check_fusion
from ..volumes.encoding import known_encoding
from ..volumes.fusion import Fusion
from ..volumes.read import open_store, reading
from ..volumes.stored import MAX_VOXELS, shape_text
from ..volumes.stores import FORMAT, Store, check_chunks, count_chunks
from ..workers.pool import TaskStream, open_pool, timeout_for
from .components import SelectedFiles, join, link_block
from .grid import WINDOW, Grid, Index, flagged, grown, shape_of, whole
from .output import OutputFiles, chunk_side, write_metadata
from .passes import Pass, Work, divide
from .source import Chunks, Region, Source, find_encoding, list_chunks, region_box
from .workspace import Fill, MaskFiles, Progress, Scratch, Summary, Workspace, different_job, open_workspace

MAX_BLOCK = 1024

_USUAL_BLOCK = 384
_WIDEST_USUAL_BLOCK = 512


def apply_in_blocks(
    paths: Mapping[str, Path],
    strategy: Strategy,
    out: Path,
    claim: Claim,
    *,
    block: int | None = None,
    region: Region | None = None,
    level: int | None = None,
    channel: int | None = None,
    encoding: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> float:
    """Write the mask of the stores at `paths`, one for each source, to `out`. Returns the share that is surface."""
    passes, encoding = divide(strategy), known_encoding(encoding)
    check_fusion(strategy.fusion, paths)
    fusion = strategy.fusion or Fusion.of("mean", dict.fromkeys(paths, 1))
    paths = {name: paths[name].absolute() for name in fusion.sources}
    stores = [open_store(path, level, channel) for path in paths.values()]
    if len(shapes := {store.shape for store in stores}) > 1:
        raise InputError(f"{', '.join(map(str, paths.values()))}: their shapes differ; save them on one voxel grid")
    level = stores[0].level
    box = region_box(region, shapes.pop())
    shape, block = shape_of(box), _usual_block(stores[0]) if block is None else block
    if not 1 <= block <= MAX_BLOCK:
        raise InputError(f"a block's side must be from 1 to {MAX_BLOCK} voxels, not {block}")
    blocks, voxels = Grid.regular(shape, [block] * 3, "block"), _most_voxels(passes, block, shape)
    chunks = {}
    for (name, path), store in zip(paths.items(), stores, strict=True):
        with reading(path):
            check_chunks(store)
            chunks[name] = list_chunks(store, box)

    bounds = [(axis.start, axis.stop) for axis in box]
    job = {
        "input": [listed.layout for listed in chunks.values()],
        "strategy": [str(strategy), *(step.operation.digest() for step in strategy.steps if step.origin)],
        "region": bounds,
        "level": level,
        "channel": channel,
        "block": block,
        "encoding": encoding,
        "version of sheetlab": package_digest(),
    }
    unfinished = f"{out.name}.unfinished"
    with (
        open_workspace(claim, unfinished, job) as workspace,
        closing(open_pool(workers, scheduler, voxels, keep_cases=True)) as pool,
    ):
        _announce(passes, shape, block, resuming=workspace.output.is_dir())
        tasks = TaskStream(pool, timeout_for(voxels))
        encodings = workspace.recall("encodings")
        if not encodings:
            encodings = {
                name: find_encoding(paths[name], level, channel, chunks[name], encoding, tasks) for name in paths
            }
            workspace.remember("encodings", encodings)
        source = Source(paths, encodings, level, box, fusion, channel)
        placed = [listed.seen_from(box) for listed in chunks.values()]
        count = BlockJob(source, placed, blocks, tasks, workspace).run(passes, chunk_side(block))
        stamp = {"format": FORMAT, "encoding": "mask", "strategy": strategy.to_data(), "level": level, "region": bounds}
        (workspace.output / "0").mkdir(parents=True, exist_ok=True)
        stamp |= {
            "inputs": {"names": [path.name for path in paths.values()], "encodings": list(encodings.values())},
            "version": package_version(),
            "chunks": count_chunks(workspace.output / "0"),
        }
        write_metadata(workspace.output, chunk_side(block), stores[0], box, stamp)
        claim.publish(made_at={out.name: workspace.output}, remove=[unfinished])
    return count / math.prod(shape)


@dataclass(frozen=True)
class BlockJob:
    """Runs the passes in turn: which blocks each must visit, and what it leaves for the next."""

    source: Source
    chunks: Sequence[Chunks]
    """Each source's, placed as the region sees them."""
    blocks: Grid
    tasks: TaskStream
    workspace: Workspace

    def run(self, passes: Sequence[Pass], chunk_side: int) -> int:
        """Write the output's chunks, and return how many of its voxels are on."""
        so_far: Progress | None = None
        before: MaskFiles | SelectedFiles | None = None
        for number, part in enumerate(passes, 1):
            name, title = f"pass{number}", f"Pass {number} of {len(passes)}"
            scratch = self.workspace.scratch(name)
            after: MaskFiles | OutputFiles | Scratch = scratch
            if number == len(passes):
                after = OutputFiles(self.workspace.output, chunk_side, scratch)
            elif part.kind != "selection":
                after = MaskFiles(scratch, rim=passes[number].halo)
            so_far = self._visit(Work(part, self.source, before, after), so_far, name, title)
            if before:
                shutil.rmtree(before.scratch.folder, ignore_errors=True)  # a worker given up for lost may still write
            if isinstance(after, MaskFiles):
                before = after
            elif isinstance(after, Scratch):
                so_far, before = self._decide(part, so_far, scratch, f"{title}, joining")
        assert so_far
        return int(so_far.voxels.sum())

    def _visit(self, work: Work, so_far: Progress | None, name: str, title: str) -> Progress:
        windowed = work.part.kind == "window"
        grid = Grid.of_windows(self.source.shape) if windowed else self.blocks
        chunks = self.chunks if work.part.reads_probabilities else ()
        probe = cache(partial(self._probe, work))

        def skip_idle(progress: Progress) -> None:
            """A block needs no visit if all that it would read is of one value."""
            idle = np.ones(grid.counts, np.bool_)
            for listed in chunks:
                idle &= ~listed.grid.reached(listed.present, grid, work.part.halo + work.part.filter_halo)
            for fill in (Fill.EMPTY, Fill.FULL) if so_far else (Fill.EMPTY,):
                alike = idle & ~so_far.grid.reached(so_far.fill != fill, grid, work.part.halo) if so_far else idle
                if alike.any() and (summary := probe(fill)):
                    progress.settle(alike, summary)

        progress = self.workspace.progress(name, grid, skip_idle)
        # A volume that is one window stays whole, and so gets exactly its in-memory result.
        if max(grid.counts) > 1 and (not chunks or (windowed and self._lacks_chunks)):
            work = replace(work, on_nothing=probe(Fill.EMPTY))

        def present(index: Index) -> list[Box] | None:
            if not windowed or work.on_nothing != Summary(Fill.EMPTY):
                return None
            wider = grown(work.extent(grid.box(index)), work.part.filter_halo, self.source.shape)
            return [found for listed in chunks if (found := listed.present_in(wider))]

        def call(index: Index) -> Callable[[], Summary]:
            around = so_far.blocks_in(work.extent(grid.box(index))) if so_far else []
            return partial(work.run, index, grid.box(index), around, present(index))

        if not so_far:
            self._require_same_input(progress, lambda index: partial(work.checksum, grid.box(index), present(index)))
        self._finish(progress, call, title)
        return progress

    def _require_same_input(self, first_pass: Progress, checksum: Callable[[Index], Callable[[], int]]) -> None:
        """If any file was touched, read again what the finished blocks read. The rest may have been mended."""
        signatures = [listed.signature for listed in self.chunks]
        if not all(signatures) or signatures != self.workspace.recall("signatures"):
            read = first_pass.checksum != 0
            calls = ((index, checksum(index)) for index in flagged(read))
            for index, found in self.tasks.run(calls, int(read.sum()), "Checking the input"):
                if found != first_pass.checksum[index]:
                    raise different_job(self.workspace.folder.parent, "input")
            self.workspace.remember("signatures", signatures)

    @property
    def _lacks_chunks(self) -> bool:
        region = whole(self.source.shape)
        return not any(chunks.present[chunks.grid.span(region)].all() for chunks in self.chunks)

    def _probe(self, work: Work, fill: Fill) -> Summary | None:
        return dict(self.tasks.run([(fill, partial(work.probe, fill))], 1))[fill]

    def _decide(self, part: Pass, blocks: Progress, scratch: Scratch, title: str) -> tuple[Progress, SelectedFiles]:
        # Its rule depends on its parameters alone, so any volume will bring it out.
        selection = part.steps[-1].call(State(np.zeros((1, 1, 1), np.float32), BitMask.empty((1, 1, 1))))
        assert isinstance(selection, Selection)
        name, grid, shape = scratch.folder.name, blocks.grid, self.source.shape

        def call(index: Index) -> Callable[[], Summary]:
            around = blocks.blocks_in(grown(grid.box(index), 1, shape))
            return partial(link_block, index, around, selection.connectivity, scratch)

        def skip_uniform(progress: Progress) -> None:
            progress.settle(blocks.fill != Fill.MIXED, Summary(Fill.EMPTY))

        self._finish(self.workspace.progress(f"{name}-links", grid, skip_uniform), call, title)
        joined = self.workspace.progress(f"{name}-joined", grid, partial(join, blocks, selection, shape, scratch))
        return joined, SelectedFiles(scratch, selection.connectivity)

    def _finish(self, progress: Progress, call: Callable[[Index], Callable[[], Summary]], title: str) -> None:
        todo = ~progress.done
        for index, summary in self.tasks.run(((i, call(i)) for i in flagged(todo)), int(todo.sum()), title):
            self.workspace.output.mkdir(exist_ok=True)
            progress.record(index, summary)


def _usual_block(store: Store) -> int:
    """A whole number of the input's chunks where they allow it, so that none is decompressed twice."""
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
            "memory; choose a smaller --block, or steps that reach less far"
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

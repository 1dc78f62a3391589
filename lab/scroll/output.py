"""A job's outputs: its mask as a pyramid with a count of what changed, or an id for each sheet with their table."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from ..kernels.bits import BitMask, Box, Mask
from ..kernels.boxes import common, corner_of, grown, relative
from ..kernels.components import label
from ..kernels.words import Indices
from ..morphology.features import SOLID_REACH, Effect, solid_parts
from ..sheets import table
from ..volumes import pyramid
from .apply import BlockJob
from .components import describe_open, join
from .grid import Grid, Index, flagged
from .source import Source
from .workspace import Fill, Layout, MaskFiles, Progress, Scratch, StoredMask, Summary

_TILE_CHUNKS = 3  # a tile is a whole number of the output's chunks, so that no two workers share one

Reader = Callable[[], BitMask]


def write_mask_in_blocks(job: BlockJob) -> Effect:
    """Run the job, and write its mask's chunks as the workspace's output, with the region in its place in the level."""
    folder = job.workspace.output
    mask, predicted = job.run(rim=SOLID_REACH)
    effect = _measure_effect(job, mask, predicted)
    for level in range(pyramid.LEVELS):
        mask = _write_level(job, mask, level, folder)
    return effect


def write_ids_in_blocks(job: BlockJob, folder: Path) -> list[table.Sheet]:
    """Run the job, and write into `folder` the chunks of a number for each 26-connected component of its mask."""
    mask, predicted = job.run(rim=table.HALO)
    shutil.rmtree(predicted.files.scratch.folder, ignore_errors=True)
    source, scratch, tiles = job.source, job.workspace.scratch("ids"), _tiles_of(mask, even=False)

    def measure(index: Index) -> Callable[[], Summary]:
        extent = common(grown(tiles.box(index), table.HALO, source.frame.shape), source.region)
        return partial(_measure_tile, mask.reader(extent), source, index, tiles.box(index), extent, scratch)

    def paint(index: Index) -> Callable[[], Summary]:
        return partial(_paint_tile, mask.reader(tiles.box(index)), index, tiles.box(index), folder, scratch)

    measured = job.workspace.progress("measured", tiles, partial(_skip_empty, [mask]))
    job.finish(measured, measure, "Measuring sheets")
    job.link(measured, 26, scratch, "Joining sheets")
    painted = job.workspace.progress("painted", tiles, partial(_number_sheets, measured, source, scratch))
    job.finish(painted, paint, "Writing ids")
    with scratch.open("sheets", [0]) as saved:
        return table.sheets_of(saved("rows"), source.shape, corner_of(source.region))


def _tiles_of(mask: StoredMask, *, even: bool) -> Grid:
    """Tiles that will be halved start on even voxels."""
    bounds = mask.layout.grid.bounds
    z, y, x = (slice(axis.start - axis.start % 2 if even else axis.start, axis.stop) for axis in bounds)
    return Grid.aligned((z, y, x), _TILE_CHUNKS * pyramid.CHUNK)


def _skip_empty(masks: list[StoredMask], progress: Progress) -> None:
    empty = np.logical_and.reduce([mask.layout.all_of(Fill.EMPTY, progress.grid) for mask in masks])
    progress.settle(empty, Summary(Fill.EMPTY))


def _measure_effect(job: BlockJob, mask: StoredMask, predicted: StoredMask) -> Effect:
    scratch, blocks = job.workspace.scratch("effect"), mask.layout.grid

    def call(index: Index) -> Callable[[], Summary]:
        box = blocks.box(index)
        extent = grown(box, SOLID_REACH, job.source.frame.shape)
        return partial(_count_block, mask.reader(extent), predicted.reader(box), index, relative(box, extent), scratch)

    counted = job.workspace.progress("effect", blocks, partial(_skip_empty, [mask, predicted]))
    job.finish(counted, call, "Counting changes")
    shutil.rmtree(predicted.files.scratch.folder, ignore_errors=True)
    total = np.zeros(4, np.int64)
    for index in flagged(counted.fill == Fill.MIXED):
        with scratch.open("counts", index) as saved:
            total += saved("counts")
    return Effect(*total.tolist())


def _count_block(read: Reader, read_predicted: Reader, index: Index, block: Box, scratch: Scratch) -> Summary:
    wider, start = read(), read_predicted()
    if not wider.any() and not start.any():
        return Summary(Fill.EMPTY)
    mask = wider.crop(block)
    counts = [part.count() for part in (start & mask, start - mask, mask - start, solid_parts(wider).crop(block))]
    scratch.save("counts", index, {"counts": np.array(counts)})
    return Summary(Fill.MIXED)


def _write_level(job: BlockJob, mask: StoredMask, level: int, folder: Path) -> StoredMask:
    """Returns the next level."""
    name, tiles = f"level{level}", _tiles_of(mask, even=True)
    halves = MaskFiles(job.workspace.scratch(name), rim=0)

    def call(index: Index) -> Callable[[], Summary]:
        return partial(_write_tile, mask.reader(tiles.box(index)), index, tiles.box(index), level, folder, halves)

    progress = job.workspace.progress(name, tiles, partial(_skip_empty, [mask]))
    job.finish(progress, call, f"Writing level {level}")
    shutil.rmtree(mask.files.scratch.folder, ignore_errors=True)
    return StoredMask(halves, Layout(tiles.halved(), progress.fill))


def _write_tile(read: Reader, index: Index, box: Box, level: int, folder: Path, halves: MaskFiles) -> Summary:
    mask = read()
    if not mask.any():
        return Summary(Fill.EMPTY)
    for key, content in pyramid.mask_chunks(mask, corner_of(box), level):
        halves.scratch.write(folder / key, content)
    return halves.save(index, pyramid.halved(mask))


def _measure_tile(read: Reader, source: Source, index: Index, box: Box, extent: Box, scratch: Scratch) -> Summary:
    mask, block = read(), relative(box, extent)
    if not mask.crop(block).any():
        return Summary(Fill.EMPTY)
    probabilities = source.read(relative(extent, source.region)).probabilities
    parts, rows = table.measure(mask, probabilities, block, corner_of(relative(box, source.region)), source.shape)
    # Every component goes through the join, which is what numbers them.
    scratch.save("parts", index, describe_open(parts, rows, np.ones(parts.count, np.bool_)))
    return Summary(Fill.MIXED)


def _number_sheets(measured: Progress, source: Source, scratch: Scratch, painted: Progress) -> None:
    """Give each sheet the next id when the sweep along z leaves it, and save their rows in that order."""
    finished = [np.empty((0, table.COLUMNS), np.int64)]

    def number(rows: Indices, complete: Mask) -> Indices:
        ids = sum(map(len, finished)) + np.cumsum(complete)
        finished.append(rows[complete])
        return np.asarray(ids)

    no_groups = np.zeros(measured.grid.counts, np.int64)
    in_region = Layout(measured.grid.shifted([-start for start in corner_of(source.region)]), measured.fill)
    join(in_region, no_groups, finished[0], number, scratch)
    scratch.save("sheets", [0], {"rows": np.concatenate(finished)})
    painted.settle(measured.fill == Fill.EMPTY, Summary(Fill.EMPTY))


def _paint_tile(read: Reader, index: Index, box: Box, folder: Path, scratch: Scratch) -> Summary:
    with scratch.open("verdicts", index) as saved:
        ids = np.r_[0, saved("verdicts")].astype(np.uint32)
    for key, content in pyramid.id_chunks(label(read(), 26).to_array(), corner_of(box), ids):
        scratch.write(folder / key, content)
    return Summary(Fill.MIXED)

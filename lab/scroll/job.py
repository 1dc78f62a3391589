"""Applying a strategy to a store block by block, from the checks before the start to the finished output."""

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from ..errors import InputError
from ..kernels.bits import Shape
from ..strategy.chain import Strategy
from ..volumes.cases import check_fusion
from ..volumes.encoding import known_encoding
from ..volumes.fusion import Fusion
from ..volumes.read import open_store, reading
from ..volumes.stored import MAX_VOXELS, shape_text
from ..volumes.stores import FORMAT, Store
from ..workers.pool import open_pool, timeout_for
from . import windows
from .chunks import list_chunks
from .crew import Crew
from .grid import Grid, shape_of
from .journal import Journal
from .output import chunk_side, write_metadata
from .passes import Pass, divide
from .runner import Runner
from .source import Region, Source, find_encoding, region_box

MAX_BLOCK = 1024

_USUAL_BLOCK = 384


def apply_in_blocks(
    paths: Mapping[str, Path],
    strategy: Strategy,
    out: Path,
    *,
    block: int | None = None,
    region: Region | None = None,
    level: int = 0,
    encoding: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> float:
    """Write the mask of the stores at `paths`, one for each source, to `out`. Returns the share that is surface."""
    passes, encoding = divide(strategy), known_encoding(encoding)
    check_fusion(strategy.fusion, paths)
    fusion = strategy.fusion or Fusion.of("mean", dict.fromkeys(paths, 1))
    paths = {name: paths[name].absolute() for name in fusion.sources}
    stores = [open_store(path, level) for path in paths.values()]
    if len(shapes := {store.shape for store in stores}) > 1:
        raise InputError(f"{', '.join(map(str, paths.values()))}: their shapes differ; save them on one voxel grid")
    box = region_box(region, shapes.pop())
    shape, block = shape_of(box), _usual_block(stores[0]) if block is None else block
    if not 1 <= block <= MAX_BLOCK:
        raise InputError(f"a block's side must be from 1 to {MAX_BLOCK} voxels, not {block}")
    blocks, voxels = Grid.regular(shape, [block] * 3, "block"), _most_voxels(passes, block, shape)
    chunks = {}
    for (name, path), store in zip(paths.items(), stores, strict=True):
        with reading(path):
            chunks[name] = list_chunks(store)

    journal, bounds = Journal(out), [(axis.start, axis.stop) for axis in box]
    job = {
        "input": [listed.fingerprint for listed in chunks.values()],
        "strategy": [
            str(strategy),
            str(strategy.fusion),
            [step.operation.digest() for step in strategy.steps],
        ],
        "region": bounds,
        "level": level,
        "block": block,
        "encoding": encoding,
        "version of sheetlab": version("sheetlab"),
    }
    with journal.held(job), closing(open_pool(workers, scheduler, voxels, keep_cases=True)) as pool:
        _announce(passes, shape, block, resuming=journal.output.is_dir())
        crew = Crew(pool, timeout_for(voxels))
        encodings = journal.remembered(
            "encodings",
            lambda: {name: find_encoding(path, level, chunks[name], encoding, crew) for name, path in paths.items()},
        )
        source = Source(paths, encodings, level, box, fusion)
        placed = [listed.seen_from(box) for listed in chunks.values()]
        count = Runner(source, placed, blocks, crew, journal).run(passes, chunk_side(block))
        stamp = {"format": FORMAT, "encoding": "mask", "strategy": strategy.to_data(), "level": level, "region": bounds}
        journal.output.mkdir(exist_ok=True)
        write_metadata(journal.output, chunk_side(block), stores[0], box, stamp)
        journal.publish()
    return count / math.prod(shape)


def _usual_block(store: Store) -> int:
    """A whole number of the input's chunks where they allow it, so that none is decompressed twice."""
    side = math.lcm(*(store.array.chunks[axis] for axis in store.axes.spatial))
    return _USUAL_BLOCK // side * side or (side if side <= 512 else _USUAL_BLOCK)


def _most_voxels(passes: Sequence[Pass], block: int, shape: Shape) -> int:
    """Of any block or window with its halo."""
    side = max((windows.SIDE if p.kind == "window" else block) + 2 * (p.halo + p.filter_halo) for p in passes)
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
            f"These steps run on overlapping windows of up to {windows.SIDE} voxels a side, and judge each window "
            f"alone: {', '.join(names)}. Any others are exact across blocks.",
            file=sys.stderr,
        )

"""Taking parts of a store into memory: a region whole, or cubes sampled from where it has surface."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..kernels.bits import BitMask, Box, Probabilities
from ..kernels.boxes import box_between, corner_of, moved, shape_of, whole
from ..morphology.features import Effect
from ..strategy.cache import StepCache
from ..strategy.chain import Strategy
from ..volumes.fusion import Fusion
from ..workers.pool import TaskStream, open_pool, timeout_for
from .chunks import Chunks
from .grid import CUBE, Grid
from .source import Reading, Source

SIDE = 256


_LEAST_SURFACE = 0.005  # of a cube's voxels; a scroll's inside has about a tenth
_MOST_TRIES = 2000


@contextmanager
def decided(source: Source, tasks: TaskStream) -> Iterator[tuple[Source, list[Chunks]]]:
    """The source with its encodings and a folder for its downloads, and its chunks as its region sees them."""
    with tempfile.TemporaryDirectory(prefix="sheetlab-downloads-") as folder:
        source = source.cached_in(Path(folder))
        chunks = source.list_chunks()
        placed = [listed.seen_from(source.region) for listed in chunks.values()]
        yield replace(source, encodings=source.find_encodings(chunks, tasks)), placed


def read_whole(source: Source) -> Reading:
    """All of the region, in this process."""
    with decided(source, TaskStream(open_pool(0, None, 0), 0)) as (source, _):
        return source.read(whole(source.shape))


def apply_whole(
    source: Source, choose: Callable[[StepCache], Strategy], case: str
) -> tuple[Strategy, BitMask, Effect, str]:
    """Run what a plan or a strategy chooses in memory, so that a small store gives one mask wherever it lies."""
    readings: dict[Fusion | None, Reading] = {}

    def load(fusion: Fusion | None) -> Probabilities:
        readings[fusion] = read_whole(Source.open(source.paths, fusion, source.options))
        return readings[fusion].probabilities

    cache, everything = StepCache(load, case), whole(source.shape)
    strategy = choose(cache)
    mask = cache.run(strategy).mask
    if source.scan:
        mask &= BitMask.pack(source.inside(everything))
    reading = readings[strategy.fusion]
    return strategy, mask, Effect.of(reading.predicted(everything), mask), f"{reading.checksum:08x}"


def save_cubes(
    source: Source, count: int, folder: Path, *, workers: int | None, scheduler: str | None
) -> tuple[str, ...]:
    """Save the region as one `.npy` if it is at most `CUBE` cubed, or else `count` cubes of it that hold surface.

    Each is named after its first voxel in the level. The same store and region give the same cubes.
    Returns what the user should know.
    """
    if count < 1:
        raise InputError(f"cubes must be 1 or more, not {count}")
    with closing(open_pool(workers, scheduler, CUBE**3, keep_cases=True)) as pool:
        tasks = TaskStream(pool, timeout_for(CUBE**3))
        with decided(source, tasks) as (source, chunks):
            if math.prod(source.shape) <= CUBE**3:
                _save_cube(source, whole(source.shape), folder, 0)
                return ()
            places, saved = islice(_places(source, chunks), _MOST_TRIES), list[Path]()
            while len(saved) < count and (batch := list(islice(places, max(count - len(saved), pool.size)))):
                calls = [partial(_save_cube, source, box, folder, _LEAST_SURFACE) for box in batch]
                paths = dict(tasks.run(enumerate(calls), len(calls), "Sampling"))
                saved += [path for _, path in sorted(paths.items()) if path]
    if not saved:
        names = ", ".join(map(str, source.paths.values()))
        raise InputError(f"{names}: none of the cubes that were tried holds surface; give a `region=` that does")
    for path in saved[count:]:
        path.unlink()
    shortfall = f"Only {len(saved)} of the cubes that were tried held surface, where {count} were wanted."
    return (shortfall,) if len(saved) < count else ()


def _places(source: Source, chunks: list[Chunks]) -> Iterator[Box]:
    """Every cube that has chunks, in a seeded random order. One at a far face is moved inwards to stay whole."""
    grid = Grid.regular(source.shape, [SIDE] * 3, "cube")
    present = np.logical_or.reduce([listed.grid.reached(listed.present, grid, 0) for listed in chunks])
    # All the cubes are shuffled, so that a store that cannot be listed gives the same ones.
    order = np.random.default_rng(0).permutation(present.size)
    for index in zip(*np.unravel_index(order[present.flat[order]], present.shape), strict=True):
        stop = [axis.stop for axis in grid.box(index)]
        yield box_between(np.maximum(np.subtract(stop, SIDE), 0), stop)


def _save_cube(source: Source, box: Box, folder: Path, least_surface: float) -> Path | None:
    probabilities = source.read(box).probabilities
    if np.count_nonzero(probabilities > 0.5) < least_surface * math.prod(shape_of(box)):
        return None
    z, y, x = corner_of(moved(box, corner_of(source.region)))
    path = folder / f"z{z}_y{y}_x{x}.npy"
    np.save(path, probabilities)
    return path

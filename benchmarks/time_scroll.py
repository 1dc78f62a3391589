"""Block-wise `apply`: its speed and memory beside the in-memory run's, and a nearly empty scroll."""

import os
import shutil
import time
from itertools import product
from pathlib import Path

import numpy as np
import zarr
from numcodecs import Blosc

import sheetlab
from sheetlab.simulate import simulate_case
from tests.servers import serving

from .harness import Bench, run_python

CHUNK = 192
GAP = 12  # between copies in y and x, where mirroring would fold every sheet into a tube
SCROLL = 24_000, 8000, 8000
SPARSE = {
    "together": list(product(range(61, 64), range(19, 22), range(19, 22))),
    "apart": list(product((10, 61, 112), (7, 20, 33), (7, 20, 33))),
}
LARGE, TENTH = 1280, 594
STRATEGIES = "public_notebook", "median_vote"


def write_store(
    path: Path, cube: np.ndarray, shape: tuple[int, ...], chunks: list | None = None, *, mirrored: bool = False
) -> Path:
    """A store laid out as scrolls are, of copies of a cube: mirrored along z, or along every axis, so sheets run on."""
    array = zarr.create_array(
        path, shape=shape, dtype="u1", chunks=(CHUNK,) * 3, zarr_format=2, compressors=Blosc("zstd", 1)
    )
    cube = cube if mirrored else np.pad(cube, [(0, 0), (0, GAP), (0, GAP)])
    modes = ["symmetric"] * 3 if mirrored else ["symmetric", "wrap", "wrap"]
    sources = [np.pad(np.arange(n), (0, to), mode)[:to] for n, to, mode in zip(cube.shape, shape, modes, strict=True)]
    for index in chunks or np.ndindex(array.cdata_shape):
        z, y, x = (source[CHUNK * i : CHUNK * (i + 1)] for source, i in zip(sources, index, strict=True))
        array.blocks[index] = cube.take(z, 0).take(y, 1).take(x, 2)
    return path


def in_memory_speed(store: Path, strategy: str, out: Path) -> float:
    """Voxels a CPU second from file to file, without start-up."""
    sheetlab.load_strategy(strategy)(zarr.open_array(store)[:64, :64, :64])
    started = time.process_time()
    sheetlab.apply(store, strategy, out, workers=0)
    return zarr.open_array(store).size / (time.process_time() - started)


def in_blocks(bench: Bench, name: str, store: Path, strategy: str, in_memory: float | None = None) -> None:
    """In one process, so that its CPU time and peak memory, start-up included, are those of one worker."""
    before = sum(os.times()[2:4])
    options = "--strategy", strategy, "--out", bench.scratch / "mask.zarr", "--level", 0, "--workers", 0
    usage = run_python("-m", "sheetlab", "apply", store, *options)
    seconds = sum(os.times()[2:4]) - before
    note = f"{seconds:.1f} CPU s, {usage.peak_megabytes:.0f} MB"
    if in_memory:
        speed = zarr.open_array(store).size / seconds
        note += f", {speed / 1e6:.1f} Mvoxel/s, {speed / in_memory:.2f} of in memory ({in_memory / 1e6:.1f})"
    bench.row(f"apply {strategy} in blocks, {name}", usage.seconds, note=note)


def over_http(bench: Bench, store: Path) -> None:
    """Against the same command on the local store, in wall time, with 50 ms added to each request."""
    options = "--strategy", "default", "--out", bench.scratch / "mask.zarr", "--level", 0
    local = run_python("-m", "sheetlab", "apply", store, *options)
    with serving(store.parent, delay=0.05) as server:
        remote = run_python("-m", "sheetlab", "apply", f"{server.url}/{store.name}", *options)
    note = f"{local.seconds / remote.seconds:.2f} of the local speed, {server.requests.total()} requests"
    bench.row("apply default in blocks, over HTTP", remote.seconds, note=note)


def hard_volume(bench: Bench) -> None:
    """The largest hard case, mirrored. Each mirror creases the sheets and closes some, which no scroll does."""
    cube = np.rint(255 * bench.hard_case("thin").load_probabilities()).astype(np.uint8)
    store = write_store(bench.scratch / "scroll" / "hard.zarr", cube, (LARGE,) * 3, mirrored=True)
    options = "--strategy", "default", "--out", bench.scratch / "mask.zarr", "--level", 0, "--workers", 0
    usage = run_python("-m", "sheetlab", "apply", store, *options, OMP_NUM_THREADS="1")
    note = f"{LARGE**3 / usage.seconds / 1e6:.1f} million voxels a second, against 20; {usage.peak_megabytes:.0f} MB"
    name = f"Block-wise `default`, hard thin mirrored to {LARGE}³, one core"
    bench.row(name, usage.seconds, target=LARGE**3 / 20e6 / bench.yardstick, note=note)


def sparse(bench: Bench, layout: str, strategy: str) -> None:
    store, out = bench.scratch / "scroll" / f"{layout}.zarr", bench.scratch / "mask.zarr"
    if not store.exists():
        write_store(store, np.rint(255 * bench.case[0]).astype(np.uint8), SCROLL, SPARSE[layout])
    title = f"apply {strategy}, a scroll with 27 chunks {layout}"
    bench.command(title, "apply", store, "--strategy", strategy, "--out", out, target=60 / bench.yardstick)


def run(bench: Bench) -> None:
    hard_volume(bench)
    sparse(bench, "apart", "default")


def run_long(bench: Bench) -> None:
    sparse(bench, "together", "default")
    for layout in SPARSE:
        sparse(bench, layout, STRATEGIES[0])
    cube, folder = np.rint(255 * bench.case[0]).astype(np.uint8), bench.scratch / "scroll"
    small, out = write_store(folder / "small.zarr", cube, cube.shape), bench.scratch / "mask.zarr"
    arguments = "apply", small, "--strategy", STRATEGIES[0], "--out", out, "--block", 128
    bench.command("apply --block 128, one cube", *arguments)
    tenth, large = (write_store(folder / f"{side}.zarr", cube, (side,) * 3) for side in (TENTH, LARGE))
    for strategy in STRATEGIES:
        in_blocks(bench, f"{TENTH}³", tenth, strategy)
        in_blocks(bench, f"{LARGE}³", large, strategy, in_memory_speed(small, strategy, out))
    title = f"apply {STRATEGIES[0]}, {LARGE}³, every core"
    bench.command(title, "apply", large, "--strategy", STRATEGIES[0], "--out", out)

    # The time that repairs take depends on the faults that they find, so copies of a cube would not be a fair load.
    sheets = np.rint(255 * simulate_case(101, TENTH)[0]).astype(np.uint8)
    simulated = write_store(folder / "simulated.zarr", sheets, sheets.shape)
    in_blocks(bench, f"simulated {TENTH}³", simulated, "default", in_memory_speed(simulated, "default", out))
    over_http(bench, simulated)
    shutil.rmtree(folder)

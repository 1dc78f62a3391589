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
LARGE, TENTH = 1280, 594
STRATEGIES = "public_notebook", "median_vote"


def write_store(path: Path, cube: np.ndarray, shape: tuple[int, ...], chunks: list | None = None) -> Path:
    """A store laid out as scrolls are, of copies of a cube: mirrored along z, so that its sheets run on."""
    array = zarr.create_array(
        path, shape=shape, dtype="u1", chunks=(CHUNK,) * 3, zarr_format=2, compressors=Blosc("zstd", 1)
    )
    cube = np.pad(cube, [(0, 0), (0, GAP), (0, GAP)])
    modes = "symmetric", "wrap", "wrap"
    sources = [np.pad(np.arange(n), (0, to), mode)[:to] for n, to, mode in zip(cube.shape, shape, modes, strict=True)]
    for index in chunks or np.ndindex(array.cdata_shape):
        z, y, x = (source[CHUNK * i : CHUNK * (i + 1)] for source, i in zip(sources, index, strict=True))
        array.blocks[index] = cube[z][:, y][:, :, x]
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


def run(bench: Bench) -> None:
    cube, folder = np.rint(255 * bench.case[0]).astype(np.uint8), bench.scratch / "scroll"
    out = bench.scratch / "mask.zarr"
    small = write_store(folder / "small.zarr", cube, cube.shape)
    bench.command(
        "apply --block 128, one cube", "apply", small, "--strategy", STRATEGIES[0], "--out", out, "--block", 128
    )

    together = list(product(range(61, 64), range(19, 22), range(19, 22)))
    apart = list(product((10, 61, 112), (7, 20, 33), (7, 20, 33)))
    for name, chunks in ("together", together), ("apart", apart):
        store = write_store(folder / f"{name}.zarr", cube, SCROLL, chunks)
        for strategy in STRATEGIES[0], "default":
            title = f"apply {strategy}, a scroll with 27 chunks {name}"
            bench.command(title, "apply", store, "--strategy", strategy, "--out", out, target=60 / bench.yardstick)


def run_long(bench: Bench) -> None:
    cube, folder = np.rint(255 * bench.case[0]).astype(np.uint8), bench.scratch / "scroll"
    small, out = folder / "small.zarr", bench.scratch / "mask.zarr"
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

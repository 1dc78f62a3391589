"""Every operation at its defaults, beside the plain SciPy or scikit-image way, and the published recipes."""

import statistics
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import ndimage
from skimage import exposure, feature, morphology

import sheetlab
from sheetlab.kernels.bits import BitMask
from sheetlab.strategy.chain import State, run_chain

from .harness import Bench, seconds_for

CUBE = np.ones((3, 3, 3), bool)
SMALL = 128
PLAIN_SECONDS = 0.25  # a plain way that takes longer on the small volume is not run on the large one
MAX_MEGABYTES = 1500
MORPHOLOGY = ("morphological_cleanup", "anisotropic_closing", "probabilistic_closing", "aggressive_connection")


def repeated(function: Callable[[np.ndarray], np.ndarray], volume: np.ndarray, rounds: int) -> np.ndarray:
    for _ in range(rounds):
        volume = function(volume)
    return volume


def by_size(mask: np.ndarray, keep: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    labels, _ = ndimage.label(mask, CUBE)
    return np.append(False, keep(np.bincount(labels.ravel())[1:]))[labels]


def each_closed(mask: np.ndarray) -> np.ndarray:
    labels, _ = ndimage.label(by_size(mask, lambda sizes: sizes >= 100), CUBE)
    result = mask.copy()
    for number, box in enumerate(ndimage.find_objects(labels), 1):
        result[box] |= ndimage.binary_closing(labels[box] == number, morphology.ball(3))
    return result


def slices_filled(mask: np.ndarray) -> np.ndarray:
    result = mask.copy()
    for axis in range(3):
        for source, target in zip(np.moveaxis(mask, axis, 0), np.moveaxis(result, axis, 0), strict=True):
            target |= ndimage.binary_fill_holes(source)
    return result


PLAIN: dict[str, Callable[[np.ndarray, np.ndarray], object]] = {
    "threshold": lambda p, m: p > 0.5,
    "calibrated_threshold": lambda p, m: p > np.quantile(p, 0.9),
    "hysteresis": lambda p, m: ndimage.binary_propagation(p > 0.85, CUBE, p > 0.3),
    "probability_diffusion": lambda p, m: repeated(lambda v: np.maximum(v, ndimage.gaussian_filter(v, 1)), p, 2),
    "sheetness": lambda p, m: feature.hessian_matrix_eigvals(
        feature.hessian_matrix(p, 2, use_gaussian_derivatives=False)
    ),
    "gaussian_smoothing": lambda p, m: ndimage.gaussian_filter(p, 1, truncate=3),
    "adaptive_equalisation": lambda p, m: exposure.equalize_adapthist(p.copy(), 48, clip_limit=0.03),
    "morphological_cleanup": lambda p, m: ndimage.binary_closing(ndimage.binary_opening(m)),
    "median_vote": lambda p, m: repeated(lambda v: ndimage.uniform_filter(v, 3, np.float32) > 0.5, m, 8),
    "remove_small_objects": lambda p, m: by_size(m, lambda sizes: sizes >= 1000),
    "fill_small_holes": lambda p, m: morphology.remove_small_holes(m, max_size=64, connectivity=3),
    "anisotropic_closing": lambda p, m: ndimage.binary_closing(m, np.repeat(morphology.disk(2)[None], 7, axis=0)),
    "per_sheet_closing": lambda p, m: each_closed(m),
    "probabilistic_closing": lambda p, m: ndimage.grey_closing(p, 3),
    "fill_cavities": lambda p, m: ndimage.binary_fill_holes(m, CUBE),
    "slice_continuity": lambda p, m: ndimage.uniform_filter1d(m, 5, 0, np.float32) > 0.5,
    "directional_hole_filling": lambda p, m: slices_filled(m),
    "keep_top_k": lambda p, m: by_size(m, lambda sizes: sizes >= np.sort(sizes)[-12:][0]),
    "remove_fragments": lambda p, m: by_size(m, lambda sizes: sizes >= 0.02 * sizes.max()),
    "aggressive_connection": lambda p, m: ndimage.binary_erosion(
        ndimage.binary_dilation(m, morphology.ball(4)), morphology.ball(3)
    ),
}


def peak_megabytes(function: Callable[[], object]) -> float:
    """What a call allocates. Kernels allocate nothing themselves, so NumPy's tracing sees it all."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def time_all(bench: Bench, title: str, volume: np.ndarray, plain_before: dict[str, float]) -> dict[str, float]:
    """Print a row for each operation, and return what the plain ways took."""
    large = len(volume) > SMALL
    state, mask = State(volume, BitMask.above(volume, 0.5)), volume > 0.5
    times, plain = [], {}
    for operation in sheetlab.list_operations():
        if operation.family == "repair":
            continue
        name, call = operation.name, partial(run_chain, [sheetlab.Step.of(operation.name)], state)
        times.append(seconds_for(call, repeats=3, budget=0.3))
        notes = []
        if large:
            megabytes = peak_megabytes(call) + volume.nbytes / 1e6
            notes.append(f"{megabytes:.0f} MB with its input{' MISSED' * (megabytes > MAX_MEGABYTES)}")
        if name in plain_before and plain_before[name] < PLAIN_SECONDS:
            started = time.perf_counter()
            PLAIN[name](volume, mask)
            plain[name] = time.perf_counter() - started
            gain = plain[name] / times[-1]
            notes.append(f"plain {plain[name]:.3g} s, {gain:.1f}x{' MISSED' * (name in MORPHOLOGY and gain < 10)}")
        bench.row(f"{name}, {title}", times[-1], target=1 / 10 if large else None, note="; ".join(notes))
    bench.row(f"the median operation, {title}", statistics.median(times), target=1 / 100 if large else None)
    return plain


def time_functions(bench: Bench, volume: np.ndarray) -> None:
    """What `sheetlab.ops` adds to a step, for checking, packing and unpacking its arrays."""
    given = {"probabilities": volume, "mask": volume > 0.5}
    state = State(volume, BitMask.pack(given["mask"]))
    # One quick operation for each form of input and result.
    for name, values in {
        "threshold": {},
        "edge_preserving_diffusion": {"rounds": 1},
        "median_vote": {"rounds": 1},
        "merge_prevention": {"max_thickness": 5},
    }.items():
        step = sheetlab.Step.of(name, **values)
        call = partial(getattr(sheetlab.ops, name), *(given[kind] for kind in step.operation.input_kinds), **values)
        bench.row(f"`ops.{name}`, beyond its step", seconds_for(call) - seconds_for(partial(run_chain, [step], state)))


def run(bench: Bench) -> None:
    sheets = bench.case[0]
    time_functions(bench, sheets)
    for name, target in {"public_notebook": 1 / 100, "median_vote": 1 / 100, "first_place": 1 / 20}.items():
        bench.call(f"strategy {name}, array in and out", partial(sheetlab.load_strategy(name), sheets), target=target)
    bench.call("list_operations", sheetlab.list_operations)
    bench.call("list_strategies", sheetlab.list_strategies)
    time_all(bench, f"{len(sheets)}³ sheets", sheets, {})


def run_long(bench: Bench) -> None:
    sheets = bench.case[0]
    noise = np.random.default_rng(0).random(sheets.shape, np.float32)
    # Even noise is one sponge; with a tenth above 0.5, it is on the verge of joining up and has the most components.
    for kind, volume in {"sheets": sheets, "noise": noise, "sparse noise": noise**7}.items():
        small = np.ascontiguousarray(volume[:SMALL, :SMALL, :SMALL])
        compared = {} if kind == "sparse noise" else dict.fromkeys(PLAIN, 0.0)
        plain = time_all(bench, f"{SMALL}³ {kind}", small, compared)
        time_all(bench, f"{len(volume)}³ {kind}", volume, plain)

"""Pictures of the cases where a strategy does worst: the slice that best shows their faults, before and after it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..kernels.bits import BitMask, Mask
from ..kernels.topology import tiles
from ..metrics.composite import MetricSettings, Score
from ..metrics.matching import Feature
from ..search.run import Run
from ..search.trials import Trial
from ..strategy.chain import Strategy
from ..strategy.evaluate import Evaluator
from ..volumes.cases import Case
from ..workers.pool import CasesFailed, map_cases
from .page import png_uri

REACH = 2
"""A fault is marked on the slices within this many voxels of it."""
COLOURS = {"surface": (59, 70, 86), "missed": (158, 208, 238), "added": (240, 200, 120), "ignored": (226, 229, 234)}

_CLOSE_UP = 96
_MOST_PIXELS = 512
_MOST_MARKS = 150


@dataclass(frozen=True)
class Panel:
    image: str
    marks: tuple[tuple[int, int, Feature], ...] = ()
    """Row, column and fault."""


@dataclass(frozen=True)
class Slice:
    axis: int
    index: int
    shape: tuple[int, ...]
    panels: tuple[Panel, ...]
    """Probability, label, before and after."""
    close_up: tuple[int, int, int, int] | None
    """Column, row, width and height of the part with most faults, if the slice is too large to show them well."""
    seams: tuple[int, ...]
    """The row and the column where the scorer's tiles meet."""
    before: Score
    after: Score


def slice_case(case: Case, strategy: Strategy, settings: MetricSettings) -> Slice:
    evaluator = Evaluator(case, settings)
    probabilities, scorer = evaluator.cache.probabilities(strategy.fusion), evaluator.scorer
    masks = BitMask.above(probabilities, 0.5), evaluator.cache.run(strategy).mask
    faults = [scorer.unmatched(mask) for mask in masks]
    positions, weights = _weigh(*faults)
    axis = axis_across_sheets(scorer.label.surface)
    index = fullest_slice(positions[:, axis], weights, probabilities.shape[axis])

    truth, scored = _plane(scorer.label.surface, axis, index), _plane(scorer.label.scored, axis, index)
    grey = np.rint(255 * probabilities.take(index, axis)).astype(np.uint8)
    panels = [Panel(_image(grey)), Panel(_image(coloured(truth, truth, scored)))]
    for mask, found in zip(masks, faults, strict=True):
        panels.append(Panel(_image(coloured(_plane(mask, axis, index), truth, scored)), _marks(found, axis, index)))
    near = np.abs(positions[:, axis] - index) <= REACH
    close_up = _close_up(np.delete(positions[near], axis, 1), weights[near], grey.shape)
    seams = tuple(span.stop for other, span in enumerate(next(tiles(masks[0].shape))) if other != axis)
    return Slice(axis, index, grey.shape, tuple(panels), close_up, seams, scorer(masks[0]), scorer(masks[1]))


def _weigh(before: Sequence[Feature], after: Sequence[Feature]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """What the strategy leaves matters most, and is usually far outnumbered by what it mends."""
    weights = [1 / len(before) for _ in before] + [2 / len(after) for _ in after]
    return np.array([fault.position for fault in (*before, *after)], np.int64).reshape(-1, 3), np.array(weights)


def axis_across_sheets(surface: BitMask) -> int:
    """Slices along the axis that crosses fewest sheets show them edge on. Of near equals, the first."""
    planes = [_plane(surface, axis, length // 2) for axis, length in enumerate(surface.shape)]
    edges = [(np.diff(plane, axis=0).sum() + np.diff(plane, axis=1).sum()) / plane.size for plane in planes]
    return next(axis for axis, share in enumerate(edges) if share >= 0.7 * max(edges))


def fullest_slice(indices: NDArray[np.int64], weights: NDArray[np.float64], length: int) -> int:
    if not len(indices):
        return length // 2
    nearness = 1 / (1 + np.abs(np.arange(-REACH, REACH + 1)))
    return int(np.convolve(np.bincount(indices, weights, length), nearness)[REACH:-REACH].argmax())


def _close_up(
    points: NDArray[np.int64], weights: NDArray[np.float64], shape: tuple[int, ...]
) -> tuple[int, int, int, int] | None:
    if max(shape) <= 1.5 * _CLOSE_UP:
        return None
    size = np.minimum(shape, _CLOSE_UP)
    centres = points[:: 1 + len(points) // _MOST_MARKS] if len(points) else np.array([shape]) // 2
    covered = [weights[(np.abs(points - centre) < 0.45 * size).all(axis=1)].sum() for centre in centres]
    row, column = np.clip(centres[np.argmax(covered)] - size // 2, 0, shape - size).tolist()
    return column, row, int(size[1]), int(size[0])


def _marks(faults: Sequence[Feature], axis: int, index: int) -> tuple[tuple[int, int, Feature], ...]:
    near = [fault for fault in faults if abs(fault.position[axis] - index) <= REACH]
    near.sort(key=lambda fault: abs(fault.position[axis] - index))
    down, across = (other for other in range(3) if other != axis)
    return tuple((fault.position[down], fault.position[across], fault) for fault in near[:_MOST_MARKS])


def _plane(mask: BitMask, axis: int, index: int) -> Mask:
    corner, shape = [0, 0, 0], list(mask.shape)
    corner[axis], shape[axis] = index, 1
    return mask.window(corner, shape).unpack().squeeze(axis)


def coloured(mask: Mask, truth: Mask, scored: Mask) -> NDArray[np.uint8]:
    pixels = np.full((*mask.shape, 3), 255, np.uint8)
    pixels[truth & ~mask] = COLOURS["missed"]
    pixels[mask & ~truth] = COLOURS["added"]
    pixels[mask & truth] = COLOURS["surface"]
    pixels[~scored] = COLOURS["ignored"]
    return pixels


def _image(pixels: NDArray[Any]) -> str:
    step = -(-max(pixels.shape) // _MOST_PIXELS)
    return png_uri(pixels[::step, ::step])


_SHOWN = 3
_SMALL_VOXELS = 128**3  # such cases are drawn in less time than a pool takes to start


@dataclass(frozen=True)
class WorstCases:
    slices: Mapping[str, Slice] = field(default_factory=dict)
    """By case id, the worst first."""
    left_out: tuple[str, ...] = ()
    """What is missing and why, in sentences."""


def picture_worst_cases(
    run: Run, candidate: Trial, *, trust: bool, workers: int | None, scheduler: str | None
) -> WorstCases:
    """Run `candidate` again on its worst cases. Modules that the run names are imported only with `trust`."""
    modules = candidate.data.get("modules")
    try:
        # A run names all of its config's modules, even for a strategy that needs none of them.
        strategy = run.strategy(candidate if trust else replace(candidate, data={**candidate.data, "modules": []}))
    except InputError as error:
        why = f"the strategy no longer loads: {error}"
        if modules and not trust:
            why = f"drawing them runs the code in {', '.join(modules)}. If you trust it: sheetlab report RUN --trust"
        return WorstCases(left_out=(f"The slices are left out, since {why}",))

    stored, files = run.scores(candidate), {case.id: case.files for case in run.cases}
    worst = {case: files[case] for case in sorted(stored, key=lambda case: stored[case].score)[:_SHOWN]}
    voxels = max(math.prod(case.shape) for case in worst.values())
    if voxels <= _SMALL_VOXELS and not modules:
        workers, scheduler = 0, None
    draw = partial(slice_case, strategy=strategy, settings=run.settings)
    try:
        slices = map_cases(draw, worst, workers=workers, scheduler=scheduler, voxels=voxels, description="Drawing")
        reasons = {}
    except CasesFailed as failed:
        slices, reasons = failed.results, {case: why.splitlines()[-1] for case, why in failed.failures.items()}

    # The score tells whether these are still the data and operations that were swept; files' times change in a copy.
    for case, drawn in slices.items():
        then, now = stored[case].score, drawn.after.score
        if not math.isclose(then, now, abs_tol=1e-9):
            reasons[case] = f"it scored {then:.6f} and now {now:.6f}, so its volumes or an operation have changed."
    left_out = [f"Case {case} is left out: {why}" for case, why in reasons.items()]
    if not all(path.exists() for case in reasons for path in worst[case].paths):
        left_out.append("If the volumes have moved, run the sweep again with their new place; it keeps its scores.")
    return WorstCases({case: drawn for case, drawn in slices.items() if case not in reasons}, tuple(left_out))

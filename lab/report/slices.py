"""The slice of a case that best shows its faults, before and after a strategy. This runs in a worker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernels.bits import BitMask, Mask
from ..kernels.topology import tiles
from ..metrics.composite import Score
from ..metrics.scorer import Feature
from ..metrics.settings import MetricSettings
from ..strategy.chain import Strategy
from ..strategy.evaluate import Evaluator
from ..volumes.cases import Case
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
    probabilities, scorer = evaluator.bench.probabilities(strategy.fusion), evaluator.scorer
    masks = BitMask.above(probabilities, 0.5), evaluator.bench.run(strategy).mask
    faults = [scorer.unmatched(mask) for mask in masks]
    positions, weights = _weigh(*faults)
    axis = _axis_across_sheets(scorer.label.surface)
    index = _fullest_slice(positions[:, axis], weights, probabilities.shape[axis])

    truth, scored = _plane(scorer.label.surface, axis, index), _plane(scorer.label.scored, axis, index)
    grey = np.rint(255 * probabilities.take(index, axis)).astype(np.uint8)
    panels = [Panel(_image(grey)), Panel(_image(_coloured(truth, truth, scored)))]
    for mask, found in zip(masks, faults, strict=True):
        panels.append(Panel(_image(_coloured(_plane(mask, axis, index), truth, scored)), _marks(found, axis, index)))
    near = np.abs(positions[:, axis] - index) <= REACH
    close_up = _close_up(np.delete(positions[near], axis, 1), weights[near], grey.shape)
    seams = tuple(span.stop for other, span in enumerate(next(tiles(masks[0].shape))) if other != axis)
    return Slice(axis, index, grey.shape, tuple(panels), close_up, seams, scorer(masks[0]), scorer(masks[1]))


def _weigh(before: Sequence[Feature], after: Sequence[Feature]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """What the strategy leaves matters most, and is usually far outnumbered by what it mends."""
    weights = [1 / len(before) for _ in before] + [2 / len(after) for _ in after]
    return np.array([fault.position for fault in (*before, *after)], np.int64).reshape(-1, 3), np.array(weights)


def _axis_across_sheets(surface: BitMask) -> int:
    """Slices along the axis that crosses fewest sheets show them edge on. Of near equals, the first."""
    planes = [_plane(surface, axis, length // 2) for axis, length in enumerate(surface.shape)]
    edges = [(np.diff(plane, axis=0).sum() + np.diff(plane, axis=1).sum()) / plane.size for plane in planes]
    return next(axis for axis, share in enumerate(edges) if share >= 0.7 * max(edges))


def _fullest_slice(indices: NDArray[np.int64], weights: NDArray[np.float64], length: int) -> int:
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


def _coloured(mask: Mask, truth: Mask, scored: Mask) -> NDArray[np.uint8]:
    pixels = np.full((*mask.shape, 3), 255, np.uint8)
    pixels[truth], pixels[mask], pixels[mask & truth] = COLOURS["missed"], COLOURS["added"], COLOURS["surface"]
    pixels[~scored] = COLOURS["ignored"]
    return pixels


def _image(pixels: NDArray[Any]) -> str:
    step = -(-max(pixels.shape) // _MOST_PIXELS)
    return png_uri(pixels[::step, ::step])

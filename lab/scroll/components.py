"""A selection's work in one block: deciding the components inside it, and describing those that reach a face.

A selection's `keep` is therefore asked about some of the components at a time, and must judge each by its own row.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernels.bits import BitMask, Box, Shape
from ..kernels.components import Components, Connectivity, faces_touched, label
from ..kernels.words import Indices
from ..registry.selection import Selection
from .grid import Index, corner_of, shape_of
from .layers import EMPTY, MIXED, Cell, state_of, uniform
from .scratch import Arrays, Scratch

AMONG, MARKED, ONTO = 1, 2, 4
"""The state of a block in which each of a selection's masks is all one value: the sum of those that are full."""

MOST_AXES = {6: 1, 18: 2, 26: 3}
"""For each connectivity, along how many axes two neighbours may differ."""


@dataclass(frozen=True, eq=False)
class Totals:
    """`Parts` as a table with a row for each component: size, marked voxels, first corner, end."""

    shape: Shape
    table: Indices

    @property
    def sizes(self) -> Indices:
        return self.table[:, 0]

    @property
    def marked(self) -> Indices:
        return self.table[:, 1]

    @property
    def boxes(self) -> Indices:
        return self.table[:, 2:].reshape(-1, 2, 3)


def cropped(selection: Selection, box: Box) -> Selection:
    if shape_of(box) == selection.among.shape:
        return selection
    marked, onto = (mask and mask.crop(box) for mask in (selection.marked, selection.onto))
    return Selection(selection.among.crop(box), selection.keep, selection.connectivity, marked, onto)


def selection_state(selection: Selection) -> int:
    states = [EMPTY if mask is None else state_of(mask) for mask in (selection.among, selection.marked, selection.onto)]
    return MIXED if MIXED in states else int(np.dot(states, [AMONG, MARKED, ONTO]))


def label_block(selection: Selection, index: Index, box: Box, shape: Shape, scratch: Scratch) -> int:
    """Settle the components that touch none of the block's faces, and leave the open ones to be joined."""
    if (state := selection_state(selection)) != MIXED:
        return state
    parts = selection.parts()
    marked = np.zeros_like(parts.sizes) if selection.marked is None else parts.marked
    table = np.column_stack([parts.sizes, marked, (parts.boxes + corner_of(box)).reshape(-1, 6)])
    is_open = np.asarray(faces_touched(parts.boxes, parts.shape).any(axis=(1, 2)))
    numbers = np.cumsum(is_open).astype(np.min_scalar_type(is_open.sum()))
    arrays = {
        "settled": selection.draw(parts, selection.keep(Totals(shape, table)) & ~is_open).words,
        "open": parts.components.select(is_open).words,
        "table": table[is_open],
        **{f"{axis},{side}": _face(parts.components, numbers, axis, side) for axis in range(3) for side in (-1, 1)},
    }
    scratch.save("parts", index, arrays)
    return MIXED


def _face(components: Components, numbers: NDArray[Any], axis: int, side: int) -> NDArray[Any]:
    """A slab one voxel thick that holds each open component's number, counted from 1."""
    corner, shape = [0, 0, 0], list(components.mask.shape)
    corner[axis], shape[axis] = shape[axis] - 1 if side > 0 else 0, 1
    points = components.mask.window(corner, shape).points()
    face = np.zeros(shape, numbers.dtype)
    face[tuple(points.T)] = numbers[components.at(points + corner)]
    return face


def is_flooded(state: Any) -> Any:
    """Whether one component fills a block of this state."""
    return state & AMONG > 0


def link_block(index: Index, around: list[Cell], connectivity: Connectivity, scratch: Scratch) -> int:
    """Save rows of (an open component, a neighbouring block's z, y, x, a component of that block which it touches)."""
    links = [np.empty((0, 5), np.int64)]
    with scratch.open("parts", index) as ours:
        for cell in around:
            step = np.subtract(cell.index, index)
            if not 0 < np.count_nonzero(step) <= MOST_AXES[connectivity]:
                continue
            if is_flooded(cell.state):
                near = _contact(ours, step)
                pairs = _touching(near, np.ones_like(near), step, 0)
            elif cell.state == MIXED and cell.index < index:  # the later of two blocks links them
                with scratch.open("parts", cell.index) as theirs:
                    slack = MOST_AXES[connectivity] - int(np.count_nonzero(step))
                    pairs = _touching(_contact(ours, step), _contact(theirs, -step), step, slack)
            else:
                continue
            links.append(np.column_stack([pairs[:, 0], np.tile(cell.index, (len(pairs), 1)), pairs[:, 1]]))
        scratch.save("links", index, {"table": ours["table"], "links": np.concatenate(links)})
    return MIXED


def _contact(block: Arrays, step: Indices) -> NDArray[Any]:
    """The face, edge or corner of a block that lies towards its neighbour at `step`."""
    axis = np.flatnonzero(step)[0]
    ends = {-1: slice(0, 1), 0: slice(None), 1: slice(-1, None)}
    return block[f"{axis},{step[axis]}"][tuple(ends[side] for side in step)]


def _touching(ours: NDArray[Any], theirs: NDArray[Any], step: Indices, slack: int) -> Indices:
    """The distinct pairs of numbers, counted from 0, that face each other or lie askew along up to `slack` axes."""
    found = []
    for here, there in _alignments(step, slack):
        a, b = ours[here], theirs[there]
        both = (a > 0) & (b > 0)
        codes = a[both].astype(np.int64) << 32 | b[both]
        found.append(codes[np.diff(codes, prepend=0) != 0])  # runs are long, and sorting them all would be slow
    return np.asarray(np.column_stack(np.divmod(np.unique(np.concatenate(found)), 1 << 32)) - 1)


def _alignments(step: Indices, slack: int) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
    trimmed = {-1: slice(1, None), 0: slice(None), 1: slice(None, -1)}
    for shift in product(*([0] if side else [-1, 0, 1] for side in step)):
        if np.count_nonzero(shift) <= slack:
            yield tuple(trimmed[by] for by in shift), tuple(trimmed[-by] for by in shift)


@dataclass(frozen=True)
class SelectedFiles:
    """A selection's result once its components are joined. It is read a whole block at a time."""

    scratch: Scratch
    connectivity: Connectivity

    def read(self, cells: list[Cell], box: Box) -> BitMask:
        (cell,) = cells
        if cell.state != MIXED:
            return uniform(cell.state, shape_of(box))
        width = shape_of(box)[2]
        with self.scratch.open("parts", cell.index) as parts, self.scratch.open("keep", cell.index) as verdicts:
            settled, undecided, keep = BitMask(parts["settled"], width), BitMask(parts["open"], width), verdicts["keep"]
        if not keep.any():
            return settled
        # Components are numbered in raster order, so labelling the open ones alone keeps their order.
        return settled | (undecided if keep.all() else label(undecided, self.connectivity).select(keep))

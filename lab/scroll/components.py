"""Exact components across blocks, for the operations that keep or drop them whole.

1. `label_block` decides the components inside a block, and describes the *open* ones, which touch one of its faces.
2. `link_block` finds which open components of neighbouring blocks touch.
3. `join` sweeps along z with one layer of blocks in memory, adds up the linked components, and decides each when the
   sweep leaves it. A sweep back hands the verdicts to the blocks.

Full blocks have no files. Each group of them that touch, such as absent background, is one node of the graph.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import cc3d
import numpy as np
import scipy
from numpy.typing import NDArray

from ..kernels.bits import BitMask, Box, Mask, Shape
from ..kernels.boxes import box_between, corner_of, shape_of
from ..kernels.components import Components, Connectivity, faces_touched, label
from ..kernels.words import Indices
from ..registry.operation import Selection
from .grid import Index
from .workspace import Arrays, Block, Fill, Layout, Progress, Scratch, Summary

_MOST_AXES = {6: 1, 18: 2, 26: 3}
"""For each connectivity, along how many axes two neighbours may differ."""
_COMBINING = (np.add, slice(0, 2)), (np.minimum, slice(2, 5)), (np.maximum, slice(5, 9)), (np.add, slice(9, None))
"""How the rows of joined components become one. Only the table of sheets goes on past the columns of `Totals`."""

Decide = Callable[[Indices, Mask], NDArray[Any]]
"""Gives a verdict for each row of a table. It counts only for those that the mask marks as complete."""


@dataclass(frozen=True, eq=False)
class Totals:
    """`Parts` as a table with a row for each component: size, seeds held, first corner, end."""

    shape: Shape
    table: Indices

    @property
    def sizes(self) -> Indices:
        return self.table[:, 0]

    @property
    def boxes(self) -> Indices:
        return self.table[:, 2:].reshape(-1, 2, 3)

    def verdicts(self, selection: Selection) -> Mask:
        return self.table[:, 1] > 0 if isinstance(selection.keep, BitMask) else selection.keep(self)


def cropped(selection: Selection, box: Box) -> Selection:
    masks = {name: mask.crop(box) for name, mask in vars(selection).items() if isinstance(mask, BitMask)}
    return replace(selection, **masks)  # type: ignore[arg-type]


def summarise(selection: Selection) -> Summary:
    """A block counts as mixed if any of the selection's masks is."""
    masks = selection.among, selection.seeds, selection.onto
    among, seeds, onto = (Fill.EMPTY if mask is None else Fill.of(mask) for mask in masks)
    if Fill.MIXED in (among, seeds, onto):
        return Summary(Fill.MIXED)
    return Summary(among, seeds == Fill.FULL, onto == Fill.FULL)


def label_block(selection: Selection, index: Index, box: Box, shape: Shape, scratch: Scratch) -> Summary:
    """Settle the components that touch none of the block's faces, and leave the open ones to be joined."""
    summary = summarise(selection)
    if summary.fill != Fill.MIXED:
        return summary
    parts = label(selection.among, selection.connectivity)
    seeds = parts.overlap(selection.seeds) if selection.seeds else np.zeros_like(parts.sizes)
    table = np.column_stack([parts.sizes, seeds, (parts.boxes + corner_of(box)).reshape(-1, 6)])
    is_open = np.asarray(faces_touched(parts.boxes, parts.shape).any(axis=(1, 2)))
    settled = selection.draw(parts, Totals(shape, table).verdicts(selection) & ~is_open)
    arrays = {"settled": settled.words, "open": parts.select(is_open).words}
    scratch.save("parts", index, arrays | describe_open(parts, table, is_open))
    return summary


def describe_open(parts: Components, table: Indices, is_open: Mask) -> dict[str, NDArray[Any]]:
    """What `link_block` needs among a block's "parts"."""
    numbers = np.cumsum(is_open).astype(np.min_scalar_type(is_open.sum()))
    faces = {f"{axis},{side}": _face(parts, numbers, axis, side) for axis in range(3) for side in (-1, 1)}
    return {"table": table[is_open], **faces}


def _face(components: Components, numbers: NDArray[Any], axis: int, side: int) -> NDArray[Any]:
    """A slab one voxel thick that holds each open component's number, counted from 1."""
    corner, shape = [0, 0, 0], list(components.mask.shape)
    corner[axis], shape[axis] = shape[axis] - 1 if side > 0 else 0, 1
    points = components.mask.window(corner, shape).points()
    face = np.zeros(shape, numbers.dtype)
    face[tuple(points.T)] = numbers[components.at(points + corner)]
    return face


def link_block(index: Index, around: list[Block], connectivity: Connectivity, scratch: Scratch) -> Summary:
    """Save rows of (an open component, a neighbouring block's z, y, x, a component of that block which it touches)."""
    links = [np.empty((0, 5), np.int64)]
    with scratch.open("parts", index) as ours:
        for block in around:
            step = np.subtract(block.index, index)
            if block.fill == Fill.FULL:
                near = _contact(ours, step)
                pairs = _touching(near, np.ones_like(near), step, connectivity)
            elif block.fill == Fill.MIXED and block.index < index:  # the later of two blocks links them
                with scratch.open("parts", block.index) as theirs:
                    pairs = _touching(_contact(ours, step), _contact(theirs, -step), step, connectivity)
            else:
                continue
            links.append(np.column_stack([pairs[:, 0], np.tile(block.index, (len(pairs), 1)), pairs[:, 1]]))
        scratch.save("links", index, {"table": ours("table"), "links": np.concatenate(links)})
    return Summary(Fill.MIXED)


def _contact(block: Arrays, step: Indices) -> NDArray[Any]:
    """The face, edge or corner of a block that lies towards its neighbour at `step`."""
    axis = np.flatnonzero(step)[0]
    ends = {-1: slice(0, 1), 0: slice(None), 1: slice(-1, None)}
    return block(f"{axis},{step[axis]}")[tuple(ends[side] for side in step)]


def _touching(ours: NDArray[Any], theirs: NDArray[Any], step: Indices, connectivity: Connectivity) -> Indices:
    """The pairs of numbers, counted from 0, that touch when two contacts lie `step` apart."""
    offset = int(ours.max())
    both = np.zeros(ours.shape + np.abs(step), np.uint32, order="F")
    both[box_between((0, 0, 0), ours.shape)] = ours
    both[box_between(np.abs(step), both.shape)] = np.where(theirs > 0, theirs.astype(np.uint32) + offset, 0)
    pairs = np.array(sorted(cc3d.region_graph(both, connectivity=connectivity)), np.int64).reshape(-1, 2)
    return np.asarray(np.sort(pairs, axis=1) - (1, offset + 1))


@dataclass(frozen=True)
class SelectedFiles:
    """A selection's result once its components are joined. It is read a whole block at a time."""

    scratch: Scratch
    connectivity: Connectivity

    def read(self, blocks: list[Block], box: Box) -> BitMask:
        (block,) = blocks
        if block.fill != Fill.MIXED:
            return block.fill.mask(shape_of(box))
        width = shape_of(box)[2]
        with self.scratch.open("parts", block.index) as parts, self.scratch.open("verdicts", block.index) as saved:
            settled = BitMask(parts("settled"), width)
            undecided = BitMask(parts("open"), width)
            keep = saved("verdicts")
        if not keep.any():
            return settled
        # Components are numbered in raster order, so labelling the open ones alone keeps their order.
        return settled | (undecided if keep.all() else label(undecided, self.connectivity).select(keep))


def join_selection(blocks: Progress, selection: Selection, shape: Shape, scratch: Scratch, result: Progress) -> None:
    """Save each mixed block's verdicts, and settle in `result` what each block of the selection's result holds."""
    structure = scipy.ndimage.generate_binary_structure(3, _MOST_AXES[selection.connectivity])
    groups, count = scipy.ndimage.label(blocks.fill == Fill.FULL, structure)

    def decide(table: Indices, _: Mask) -> Mask:
        return Totals(shape, table).verdicts(selection)

    kept = np.r_[False, join(blocks.layout, groups, _group_table(blocks, groups, count), decide, scratch)][groups]
    result.settle(kept | blocks.onto, Summary(Fill.FULL))
    result.settle(blocks.fill == Fill.MIXED, Summary(Fill.MIXED))


def join(blocks: Layout, groups: Indices, group_table: Indices, decide: Decide, scratch: Scratch) -> NDArray[Any]:
    """Save the "verdicts" of each mixed block's open components, and return those of the groups of full blocks."""
    _sweep(blocks, groups, group_table, decide, scratch)
    return _sweep_back(blocks, scratch)


def _group_table(blocks: Progress, groups: Indices, count: int) -> Indices:
    """A row of `Totals` for each group of full blocks."""
    table = np.zeros((count, 8), np.int64)
    depths, heights, widths = map(np.diff, blocks.grid.edges)
    for depth, numbers, seeded in zip(depths, groups, blocks.seeded, strict=True):
        full = numbers > 0
        sizes = depth * np.outer(heights, widths)[full]
        np.add.at(table[:, 0], numbers[full] - 1, sizes)
        np.add.at(table[:, 1], numbers[full] - 1, np.where(seeded[full], sizes, 0))
    for row, cells in zip(table, scipy.ndimage.find_objects(groups), strict=True):
        bounds = [(edges[span.start], edges[span.stop]) for edges, span in zip(blocks.grid.edges, cells, strict=True)]
        row[2:] = np.transpose(bounds).ravel()
    return table


def _sweep(blocks: Layout, groups: Indices, carried: Indices, decide: Decide, scratch: Scratch) -> None:
    """Save, for each layer's nodes, their verdicts or else their numbers among the nodes `carried` to the next."""
    group_nodes = np.arange(len(carried))
    earlier_starts, earlier_onward = np.zeros(groups.shape[1:], np.int64), np.empty(0, np.int64)
    for z, end in enumerate(blocks.grid.edges[0][1:]):
        tables, links, starts = _read_layer(blocks, z, len(carried), scratch)
        nodes, place, theirs = links[:, 0], links[:, 1:4], links[:, 4]
        group = groups[tuple(place.T)]
        others = starts[place[:, 1], place[:, 2]] + theirs
        behind = (place[:, 0] < z) & (group == 0)
        others[behind] = earlier_onward[earlier_starts[place[behind, 1], place[behind, 2]] + theirs[behind]]
        others[group > 0] = group_nodes[group[group > 0] - 1]

        table, sets = _merged(np.concatenate([carried, *tables]), nodes, others)
        goes_on = table[:, 5] >= end
        goes_on[sets[group_nodes]] = True
        goes_on &= end < blocks.grid.edges[0][-1]
        onward = (np.cumsum(goes_on) - 1)[sets]
        counts = np.array([len(carried), *map(len, tables)])
        saved = {
            "verdicts": decide(table, ~goes_on)[sets],
            "goes_on": goes_on[sets],
            "onward": onward,
            "counts": counts,
        }
        scratch.save("layer", [z], saved)
        carried, group_nodes = table[goes_on], onward[group_nodes]
        earlier_starts, earlier_onward = starts, onward


def _read_layer(blocks: Layout, z: int, start: int, scratch: Scratch) -> tuple[list[Indices], Indices, Indices]:
    """Each mixed block's table, all their links, and each block's first node, counting on from `start`."""
    tables, links = [], [np.empty((0, 5), np.int64)]
    starts = np.zeros(blocks.grid.counts[1:], np.int64)
    for y, x in np.argwhere(blocks.fill[z] == Fill.MIXED).tolist():
        with scratch.open("links", (z, y, x)) as block:
            tables.append(block("table"))
            links.append(block("links"))
        links[-1][:, 0] += start
        starts[y, x] = start
        start += len(tables[-1])
    return tables, np.concatenate(links), starts


def _merged(table: Indices, nodes: Indices, others: Indices) -> tuple[Indices, Indices]:
    """The table of the sets that the links make, and each node's set."""
    graph = scipy.sparse.coo_array((np.ones(len(nodes), np.bool_), (nodes, others)), shape=(len(table),) * 2)
    count, sets = scipy.sparse.csgraph.connected_components(graph, directed=False)
    merged = np.zeros((count, table.shape[1]), np.int64)
    merged[:, 2:5] = np.iinfo(np.int64).max
    for combine, columns in _COMBINING:
        combine.at(merged[:, columns], sets, table[:, columns])
    return merged, sets


def _sweep_back(blocks: Layout, scratch: Scratch) -> NDArray[Any]:
    """Returns the verdicts of the nodes carried into the first layer, which are the groups of full blocks."""
    carried: NDArray[Any] = np.empty(0, np.bool_)
    for z in reversed(range(blocks.grid.counts[0])):
        with scratch.open("layer", [z]) as saved:
            verdicts, goes_on = saved("verdicts"), saved("goes_on")
            verdicts[goes_on] = carried[saved("onward")[goes_on]]
            carried, *by_block = np.split(verdicts, np.cumsum(saved("counts"))[:-1])
        for (y, x), own in zip(np.argwhere(blocks.fill[z] == Fill.MIXED).tolist(), by_block, strict=True):
            scratch.save("verdicts", (z, y, x), {"verdicts": own})
    return carried

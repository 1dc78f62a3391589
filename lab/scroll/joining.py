"""Joining the blocks' open components and deciding each once, with one layer of blocks in memory at a time.

A sweep along z adds up the components and decides each when the sweep leaves it. A sweep back hands the verdicts to
the blocks. Touching blocks that one component fills, such as absent background, form a *sea*: one node with no files.
"""

import numpy as np
import scipy

from ..kernels.bits import Mask, Shape
from ..kernels.words import Indices
from ..registry.selection import Selection
from .components import MARKED, MOST_AXES, ONTO, Totals, is_flooded
from .layers import EMPTY, FULL, MIXED, Layer, States
from .scratch import Scratch

_KEPT, _DROPPED = -1, -2  # a node's fate, unless that is its number among the nodes carried to the next layer


def join(layer: Layer, selection: Selection, shape: Shape, scratch: Scratch) -> States:
    """Save each mixed block's verdicts, and return the states of the selection's result."""
    structure = scipy.ndimage.generate_binary_structure(3, MOST_AXES[selection.connectivity])
    seas, count = scipy.ndimage.label(is_flooded(layer.states), structure)
    _sweep(layer, seas, _sea_table(layer, seas, count), selection, shape, scratch)
    kept = np.r_[False, _sweep_back(layer, scratch)][seas] | (layer.states & ONTO > 0)
    return np.where(layer.states == MIXED, MIXED, np.where(kept, FULL, EMPTY)).astype(np.int32)


def _sea_table(layer: Layer, seas: Indices, count: int) -> Indices:
    table = np.zeros((count, 8), np.int64)
    depths, heights, widths = map(np.diff, layer.grid.edges)
    for depth, numbers, states in zip(depths, seas, layer.states, strict=True):
        flooded = numbers > 0
        sizes = depth * np.outer(heights, widths)[flooded]
        np.add.at(table[:, 0], numbers[flooded] - 1, sizes)
        np.add.at(table[:, 1], numbers[flooded] - 1, sizes * (states[flooded] & MARKED > 0))
    for row, cells in zip(table, scipy.ndimage.find_objects(seas), strict=True):
        row[2:] = np.transpose([(e[s.start], e[s.stop]) for e, s in zip(layer.grid.edges, cells, strict=True)]).ravel()
    return table


def _sweep(layer: Layer, seas: Indices, carried: Indices, selection: Selection, shape: Shape, scratch: Scratch) -> None:
    sea_nodes = np.arange(len(carried))
    earlier_starts, earlier_fates = np.zeros(seas.shape[1:], np.int64), np.empty(0, np.int64)
    for z, end in enumerate(layer.grid.edges[0][1:]):
        tables, links, starts = _read_layer(layer, z, len(carried), scratch)
        nodes, place, theirs = links[:, 0], links[:, 1:4], links[:, 4]
        sea = seas[tuple(place.T)]
        others = starts[place[:, 1], place[:, 2]] + theirs
        behind = (place[:, 0] < z) & (sea == 0)
        others[behind] = earlier_fates[earlier_starts[place[behind, 1], place[behind, 2]] + theirs[behind]]
        others[sea > 0] = sea_nodes[sea[sea > 0] - 1]

        table, sets = _merged(np.concatenate([carried, *tables]), nodes, others)
        totals = Totals(shape, table)
        alive = totals.boxes[:, 1, 0] >= end
        alive[sets[sea_nodes]] = True
        alive &= end < shape[0]
        fates = np.where(alive, np.cumsum(alive) - 1, np.where(selection.keep(totals), _KEPT, _DROPPED))[sets]
        scratch.save("fates", [z], {"fates": fates, "counts": np.array([len(carried), *map(len, tables)])})
        carried, sea_nodes, earlier_starts, earlier_fates = table[alive], fates[sea_nodes], starts, fates


def _read_layer(layer: Layer, z: int, start: int, scratch: Scratch) -> tuple[list[Indices], Indices, Indices]:
    """Each mixed block's table, all their links, and each block's first node, counting on from `start`."""
    tables, links, starts = [], [np.empty((0, 5), np.int64)], np.zeros(layer.states.shape[1:], np.int64)
    for y, x in np.argwhere(layer.states[z] == MIXED).tolist():
        with scratch.open("links", (z, y, x)) as block:
            tables.append(block["table"])
            links.append(block["links"])
        links[-1][:, 0] += start
        starts[y, x] = start
        start += len(tables[-1])
    return tables, np.concatenate(links), starts


def _merged(table: Indices, nodes: Indices, others: Indices) -> tuple[Indices, Indices]:
    """The table of the sets that the links make, and each node's set."""
    graph = scipy.sparse.coo_array((np.ones(len(nodes), np.bool_), (nodes, others)), shape=(len(table),) * 2)
    count, sets = scipy.sparse.csgraph.connected_components(graph, directed=False)
    merged = np.zeros((count, 8), np.int64)
    merged[:, 2:5] = np.iinfo(np.int64).max
    for combine, columns in ((np.add, slice(0, 2)), (np.minimum, slice(2, 5)), (np.maximum, slice(5, 8))):
        combine.at(merged[:, columns], sets, table[:, columns])
    return merged, sets


def _sweep_back(layer: Layer, scratch: Scratch) -> Mask:
    """Returns the verdicts of the nodes carried into the first layer, which are the seas."""
    carried = np.empty(0, np.bool_)
    for z in reversed(range(len(layer.states))):
        with scratch.open("fates", [z]) as saved:
            verdicts = np.r_[carried, False, True][saved["fates"]]  # _DROPPED and _KEPT count from the end
            carried, *blocks = np.split(verdicts, np.cumsum(saved["counts"])[:-1])
        for (y, x), keep in zip(np.argwhere(layer.states[z] == MIXED).tolist(), blocks, strict=True):
            scratch.save("keep", (z, y, x), {"keep": keep})
    return carried

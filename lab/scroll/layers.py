"""A mask of the whole volume, kept as packed cells on disk. A cell that is all one value has no file."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..kernels.bits import BitMask, Box, Shape
from .grid import Grid, Index, corner_of, relative, shape_of, whole
from .scratch import Scratch

States = NDArray[np.int32]

EMPTY, FULL, MIXED = 0, 1, 8
"""A cell's state. Those between FULL and MIXED belong to selections."""


def state_of(mask: BitMask) -> int:
    count = mask.count()
    return EMPTY if not count else FULL if count == mask.size else MIXED


def uniform(state: int, shape: Shape) -> BitMask:
    return ~BitMask.empty(shape) if state == FULL else BitMask.empty(shape)


@dataclass(frozen=True)
class Cell:
    index: Index
    box: Box
    state: int


@dataclass(frozen=True, eq=False)
class Layer:
    """The parent's table of a mask's cells."""

    grid: Grid
    states: States

    def cells_in(self, box: Box) -> list[Cell]:
        return [Cell(index, self.grid.box(index), int(self.states[index])) for index in self.grid.cells_in(box)]


@dataclass(frozen=True)
class MaskFiles:
    """Cells are cut `rim` voxels inside each face, so that a neighbour's halo decompresses no more than it needs."""

    scratch: Scratch
    rim: int

    def save(self, index: Index, mask: BitMask) -> int:
        """Returns the cell's state."""
        if (state := state_of(mask)) == MIXED:
            grid = self._pieces(mask.shape)
            pieces = {str(piece): mask.crop(grid.box(piece)).words for piece in grid.cells_in(whole(mask.shape))}
            self.scratch.save("mask", index, pieces)
        return state

    def read(self, cells: list[Cell], box: Box) -> BitMask:
        mask = BitMask.empty(shape_of(box))
        for cell in cells:
            if cell.state == FULL:
                mask.paste(uniform(FULL, shape_of(cell.box)), corner_of(relative(cell.box, box)))
            elif cell.state == MIXED:
                grid, wanted = self._pieces(shape_of(cell.box)), relative(box, cell.box)
                with self.scratch.open("mask", cell.index) as pieces:
                    for piece in grid.cells_in(wanted):
                        place = relative(grid.box(piece), wanted)
                        mask.paste(BitMask(pieces[str(piece)], shape_of(place)[2]), corner_of(place))
        return mask

    def _pieces(self, shape: Shape) -> Grid:
        return Grid(tuple((0, self.rim, n - self.rim, n) if 0 < 2 * self.rim < n else (0, n) for n in shape))

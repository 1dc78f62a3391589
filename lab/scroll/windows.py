"""Where the overlapping windows lie, for steps that need a whole cube at once."""

import numpy as np

from ..kernels.bits import Shape
from .grid import Grid

SIDE = 384
"""The longest side of a window: that of the competition's largest cube, which therefore runs whole."""
MARGIN = 32
"""How far a window sees past the part of its result that is kept."""


def window_grid(shape: Shape) -> Grid:
    """The kept parts of the fewest windows, of nearly one size, that cover the volume."""
    edges = []
    for length in shape:
        count = max(1, -(-(length - 2 * MARGIN) // (SIDE - 2 * MARGIN)))
        seams = np.linspace(MARGIN, length - MARGIN, count + 1)[1:-1].astype(int)
        edges.append((0, *seams.tolist(), length))
    return Grid(tuple(edges))

"""A label's own tunnels, and a quick proof that a prediction covers them.

Most are small holes in a sheet. If a hole's loop is filled in a box around it, it is filled in the whole tile too,
and can match nothing. Only the rest need the reduction of a whole tile.
"""

from dataclasses import dataclass

import numpy as np

from ..kernels.bits import BitMask
from ..kernels.components import Components, label
from ..kernels.threads import cached
from ..kernels.topology import Topology
from ..kernels.tunnels import Tunnels
from ..kernels.words import Indices

_REACH = 12  # how far a box extends from the rim of its hole
_MOST_BOXES = 20  # with more, some tunnel is nearly always open, and the boxes only add to the work


@dataclass(frozen=True)
class Boxes:
    """Parts of a tile, which can be cut out of any mask and laid in a row along y."""

    corners: Indices
    shapes: Indices

    @cached
    def _starts(self) -> Indices:
        return np.asarray(np.r_[0, np.cumsum(self.shapes[:, 1] + 1)])

    def cut_out(self, mask: BitMask) -> BitMask:
        row = BitMask.empty((self.shapes[:, 0].max(), self._starts[-1], self.shapes[:, 2].max()))
        for corner, shape, start in zip(self.corners.tolist(), self.shapes.tolist(), self._starts, strict=False):
            row.paste(mask.window(corner, shape), (0, start, 0))
        return row

    def put_back(self, voxels: Indices) -> Indices:
        """Where voxels of the row are in the tile."""
        boxes = np.searchsorted(self._starts, voxels[:, 1], side="right") - 1
        return np.asarray(voxels + self.corners[boxes] - np.outer(self._starts[boxes], [0, 1, 0]))


class LabelTile(Topology):
    """One tile of a label."""

    def open_tunnels(self, union: BitMask) -> Indices:
        """(n, 3): voxels of `union`, with one at least in each component in which a loop of the label is not filled."""
        if self.betti[1] > _MOST_BOXES:
            return self.components.first_voxels
        boxes, own, wide = self._holes
        row = Topology(boxes.cut_out(union))
        if not row.betti[1]:
            return wide
        tunnels = Tunnels(row.components)
        return np.concatenate([wide, boxes.put_back(tunnels.voxels[tunnels.from_within(own)])])

    @cached
    def _holes(self) -> tuple[Boxes, Components, Indices]:
        """Boxes around the tunnels, the label in them, and a voxel at each tunnel whose loop is too wide for them."""
        tunnels, near = Tunnels(self.components), BitMask.empty(self.mask.shape)
        cube = ~BitMask.empty((2 * _REACH + 1,) * 3)
        for position in tunnels.positions:
            near.paste(cube, position - _REACH)
        corners, ends = label(near, 6).boxes.transpose(1, 0, 2)
        boxes = Boxes(corners, ends - corners)
        return boxes, label(boxes.cut_out(self.mask), 6), tunnels.voxels[~tunnels.from_within(self.mask & near)]

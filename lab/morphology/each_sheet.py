"""Working on each sheet alone, inside its own box."""

from collections.abc import Callable

import numpy as np

from ..kernels.bits import BitMask
from ..kernels.components import label
from ..kernels.morphology import dilate
from ..kernels.topology import Topology, euler_characteristic
from .shaping import NEIGHBOURS


def grow_each_sheet(mask: BitMask, min_size: int, grow: Callable[[BitMask], BitMask]) -> BitMask:
    """Let `grow` add to each 26-connected component of at least `min_size` voxels, short of touching another."""
    components = label(mask, 26)
    result = mask.copy()
    for component in np.flatnonzero(components.sizes >= min_size).tolist():
        sheet = components.cut_out(component)
        added = grow(sheet) - sheet
        if not added.any():
            continue
        sheet, added, corner = sheet.pad((1, 1, 1)), added.pad((1, 1, 1)), components.boxes[component, 0] - 1
        near_others = dilate(result.window(corner, sheet.shape) - sheet, NEIGHBOURS)
        if (added & near_others).any():
            pieces = label(sheet | (added - near_others), 26)
            added = pieces.select(pieces.overlap(sheet) > 0)  # or keeping clear could leave islands
        result.paste(added, corner)
    return result


def faults(mask: BitMask, pieces: int | None = None) -> int:
    """Tunnels and cavities together: a true sheet has neither. `pieces` saves counting the 6-connected components."""
    topology = Topology(mask)
    pieces = topology.components.count if pieces is None else pieces
    return pieces + 2 * int(topology.is_cavity.sum()) - euler_characteristic(mask)

"""Where a mask's tunnels, cavities and bridges are, and what causes each."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..kernels.bits import BitMask, Mask
from ..kernels.components import label
from ..kernels.topology import Topology
from ..kernels.tunnels import Tunnels
from ..kernels.words import Indices
from .tunnels import cavity_positions

Kind = Literal["tunnel", "cavity", "bridge"]


@dataclass(frozen=True)
class Fault:
    kind: Kind
    cause: Literal["hole", "contact"]
    """A hole in one sheet, or a contact between two."""
    position: tuple[int, int, int]
    """The (z, y, x) of a tunnel's opening, of a cavity's first voxel, or of a bridge's middle."""


def find_faults(mask: BitMask, separated: BitMask) -> list[Fault]:
    """What parts the sheets is a bridge. A tunnel or cavity that outlasts their parting is a hole."""
    tunnels, cavities, apart = Tunnels(mask), cavity_positions(Topology(mask)), Topology(separated)
    bridges = (label(mask - separated, 26).boxes.sum(axis=1) - 1) // 2
    return [
        *_faults("tunnel", tunnels.positions, tunnels.from_within(separated)),
        *_faults("cavity", cavities, apart.is_cavity[apart.background.at(cavities)]),
        *_faults("bridge", bridges, np.zeros(len(bridges), np.bool_)),
    ]


def _faults(kind: Kind, positions: Indices, holes: Mask) -> list[Fault]:
    return [
        Fault(kind, "hole" if hole else "contact", tuple(at))
        for at, hole in zip(positions.tolist(), holes, strict=True)
    ]

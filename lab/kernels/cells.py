"""The cubical complex of one mask relative to another inside it, with nearly all its cells paired off.

A cell is numbered 8 * position + kind, after its lowest corner. The kinds are the vertex, the edges along z, y and x,
the squares normal to z, y and x, and the cube; so numbers sort as the official scorer's cells do.

A cell and one of its faces are an *apparent pair* when the face is the cell's last and the cell is the face's first
coface. Such a pair cancels in any reduction, so only the few *critical* cells left over need work.
"""

from typing import NamedTuple

import numpy as np

from .bits import BitMask, Shape
from .jit import helper, kernel
from .words import ONE, Indices, Words, across

EDGES, SQUARES, CUBES = (1, 2, 3), (4, 5, 6), (7,)
_SPANS = [set(), {0}, {1}, {2}, {1, 2}, {0, 2}, {0, 1}, {0, 1, 2}]


class Pairing(NamedTuple):
    """Bits by (kind, position), and for each kind the steps in cell number to its neighbours, ended by a 0."""

    present: Words
    with_coface: Words
    with_face: Words
    faces: Indices
    """Last first."""
    cofaces: Indices
    """First first."""


class Lattice:
    """Positions in a volume, with background around it so that any neighbour is a fixed step away."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.strides = ((shape[1] + 1) * (shape[2] + 1), shape[2] + 1, 1)
        self.incidences = [
            (kind, _SPANS.index(span - {axis}), offset)
            for kind, span in enumerate(_SPANS)
            for axis in span
            for offset in (0, self.strides[axis])
        ]

    def complex(self, mask: BitMask | None = None) -> Words:
        """The cells whose corners all lie in `mask` or, without one, in the volume."""
        depth, height, width = self.shape
        voxels = np.zeros(-(-(depth + 2) * self.strides[0] // 64) * 64, np.bool_)
        inside = voxels[self.strides[0] : (depth + 1) * self.strides[0]].reshape(depth, height + 1, width + 1)
        inside[:, :height, :width] = True if mask is None else mask.unpack()
        cells = np.empty((8, len(voxels) // 64), np.uint64)
        cells[0] = np.packbits(voxels, bitorder="little").view(np.uint64)
        for kind, (face, offset) in {kind: (face, offset) for kind, face, offset in self.incidences}.items():
            cells[kind] = _and_shifted(cells[face], cells[face], offset)
        return cells

    def pair(self, present: Words) -> Pairing:
        """Find the apparent pairs among `present`, the cells of one complex that are not in a smaller one."""
        faces, cofaces = np.zeros((2, 8, 7), np.int64)
        last_face, unclaimed = {}, present.copy()
        for kind, face, offset in sorted(self.incidences, key=lambda i: (-i[2], -i[1])):
            last_face[kind, face, offset] = _and_shifted(unclaimed[kind], present[face], offset)
            unclaimed[kind] ^= last_face[kind, face, offset]
            faces[kind, np.count_nonzero(faces[kind])] = 8 * offset + face - kind
        with_coface, with_face, unclaimed = np.zeros_like(present), np.zeros_like(present), present.copy()
        for kind, face, offset in sorted(self.incidences, key=lambda i: (-i[2], i[0])):
            first_coface = _and_shifted(unclaimed[face], present[kind], -offset)
            unclaimed[face] ^= first_coface
            with_coface[face] |= _and_shifted(first_coface, last_face[kind, face, offset], -offset)
            with_face[kind] |= _and_shifted(last_face[kind, face, offset], first_coface, offset)
            cofaces[face, np.count_nonzero(cofaces[face])] = kind - face - 8 * offset
        return Pairing(present, with_coface, with_face, faces, cofaces)

    def corners(self, cells: Indices) -> Indices:
        """The (z, y, x) of each cell's lowest corner."""
        depth, height, width = self.shape
        return np.column_stack(np.unravel_index((cells >> 3) - self.strides[0], (depth, height + 1, width + 1)))


def critical(pairing: Pairing, kinds: tuple[int, ...]) -> Indices:
    """The unpaired cells of these kinds, in order."""
    span = slice(kinds[0], kinds[-1] + 1)
    unpaired = pairing.present[span] ^ pairing.with_coface[span] ^ pairing.with_face[span]
    points = BitMask(unpaired[None], 64 * unpaired.shape[1]).points()
    return np.sort(8 * points[:, 2] + points[:, 1] + kinds[0], kind="stable")


@helper
def has(bits: Words, cell: int) -> bool:
    return bool((bits[cell & 7, cell >> 9] >> np.uint64((cell >> 3) & 63)) & ONE)


@helper
def first_present(present: Words, steps: Indices, cell: int) -> int:
    """With `faces` a cell's last face, and with `cofaces` its first coface: its partner, if it is paired that way."""
    k = 0
    while not has(present, cell + steps[cell & 7, k]):
        k += 1
    return int(cell + steps[cell & 7, k])


def _and_shifted(here: Words, there: Words, offset: int) -> Words:
    """At each position, `here` and `there` at `offset` further on."""
    both = np.empty_like(here)
    _fill_and_shifted(here, there, offset, both)
    return both


@kernel
def _fill_and_shifted(here: Words, there: Words, offset: int, both: Words) -> None:
    words, shift, size = offset >> 6, offset & 63, len(here)
    start, stop = max(0, -words), min(size, size - words - 1)
    own, low, high, target = here[start:], there[start + words :], there[start + words + 1 :], both[start:]
    for i in range(stop - start):
        target[i] = own[i] & across(low[i], high[i], shift)
    for i in range(start):
        both[i] = here[i] & across(np.uint64(0), there[0], shift) if i == start - 1 else 0
    for i in range(stop, size):
        both[i] = here[i] & (there[size - 1] >> np.uint64(shift)) if i == stop else 0

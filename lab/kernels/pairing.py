"""The cells of a cubical complex, with nearly all of them paired off by bit operations.

A cell is numbered 8 * position + kind, after its lowest corner. The kinds are the vertex, the edges along z, y and x,
the squares normal to z, y and x, and the cube; so numbers sort as the official scorer's cells do.

A cell and one of its faces are an *apparent pair* when the face is the cell's last and the cell is the face's first
coface. Such a pair cancels in any reduction, so only the few *critical* cells left over need work.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from .bits import BitMask, Mask, Shape
from .jit import helper, kernel
from .words import FULL, ONE, ZERO, Indices, Words, across, lowest_bit, popcount, trailing_zeros

EDGES, SQUARES = range(1, 4), range(4, 7)
_SPANS = [set(), {0}, {1}, {2}, {1, 2}, {0, 2}, {0, 1}, {0, 1, 2}]
_STAY = 3  # in place of an axis, for a face that shares its cell's lowest corner

_INCIDENCES = sorted(
    (
        (step, kind, _SPANS.index(span - {axis}))
        for kind, span in enumerate(_SPANS)
        for axis in span
        for step in (axis, _STAY)
    ),
    key=lambda incidence: (incidence[0], incidence[1], -incidence[2]),
)
"""(axis, kind, face). This one order meets each cell's faces last first, and its cofaces first first."""

# The rows of bits that `_pair` keeps for a plane. Each name has eight, one for each kind.
_OUTER, _INNER, _PRESENT, _NO_FACE_YET, _NO_COFACE_YET, _UP, _DOWN, _ROWS = range(0, 64, 8)
_FACE_ROWS, _COFACE_ROWS = (_NO_FACE_YET, _UP), (_NO_COFACE_YET, _DOWN)
_AHEAD = 64  # added to a row, for the next plane's
_SET, _SET_WITHOUT, _CLEAR = range(3)
_LINE = 8  # words in a cache line


class Pairing(NamedTuple):
    """`up` and `down` hold a bit for each (kind, position). A critical cell has both, and an absent one neither."""

    up: Words
    """The cells that are not paired with a face."""
    down: Words
    """The cells that are not paired with a coface."""
    critical: Indices
    """In order."""
    first_critical: Indices
    """For each word of positions, how many critical cells come before it."""
    faces: Indices
    """For each kind, the steps in cell number to its faces, last first."""
    cofaces: Indices
    """For each kind, the steps in cell number to its cofaces, first first."""
    strides: Indices
    """The steps in position along z, y and x."""

    def critical_of(self, kinds: range) -> Mask:
        """Which critical cells are of these kinds."""
        own = self.critical & 7
        return (own >= kinds.start) & (own < kinds.stop)

    def dual(self) -> "Pairing":
        """With faces and cofaces swapped, so that cubes are vertices and squares are the edges between them."""
        return self._replace(up=self.down, down=self.up, faces=self.cofaces, cofaces=self.faces)


def strides_of(shape: Shape) -> Indices:
    """Positions leave background around the volume, so that any neighbour is a fixed step away."""
    row = 64 * (shape[2] // 64 + 1)
    return np.array([(shape[1] + 1) * row, row, 1])


def pair_cells(outer: BitMask, inner: BitMask) -> Pairing:
    """Pair off the cells whose corners all lie in `outer`, but not all in `inner`."""
    depth, height, width = outer.shape
    strides = strides_of(outer.shape)
    steps = np.append(strides, 0)
    length = strides[1] // 64
    padded = np.zeros((2, depth + 2, height + 1, length), np.uint64)
    for words, mask in zip(padded, (outer, inner), strict=True):
        BitMask(words, width + 1).paste(mask, (0, 0, 0))
    voxels = padded.reshape(2, depth + 2, -1)
    size, margin = voxels.shape[2], _whole_lines(length + 1)
    bits = np.empty((2, 8, depth + 2, size), np.uint64)
    bits[:, :, 0] = bits[:, :, -1] = 0
    counts = np.zeros((depth + 2) * size + 1, np.int64)
    rows = _aligned_zeros(2 * _AHEAD, _whole_lines(size) + 2 * margin)
    _pair(voxels, _program(), steps, margin, rows, bits, counts[1:].reshape(depth + 2, size))
    up, down = bits.reshape(2, 8, -1)
    first_critical = np.cumsum(counts, out=counts)
    critical = np.empty(first_critical[-1], np.int64)
    _list_critical(up, down, first_critical, critical)
    return Pairing(up, down, critical, first_critical, *_neighbours(*strides[:2].tolist()), strides)


def _whole_lines(words: int) -> int:
    return -(-words // _LINE) * _LINE


def _aligned_zeros(rows: int, words: int) -> Words:
    """Starting at a cache line, since a vector that straddles two takes twice as long to load."""
    spare = np.zeros(rows * words + _LINE, np.uint64)
    return spare[-spare.ctypes.data // 8 % _LINE :][: rows * words].reshape(rows, words)


@lru_cache(64)
def _neighbours(plane: int, row: int) -> tuple[Indices, Indices]:
    """The tables of faces and of cofaces, for these steps along z and y."""
    steps, (faces, cofaces) = (plane, row, 1, 0), np.zeros((2, 8, 6), np.int64)
    for cell in range(8):
        own_faces = [8 * steps[axis] + face - kind for axis, kind, face in _INCIDENCES if kind == cell]
        own_cofaces = [kind - face - 8 * steps[axis] for axis, kind, face in _INCIDENCES if face == cell]
        faces[cell, : len(own_faces)], cofaces[cell, : len(own_cofaces)] = own_faces, own_cofaces
    return faces, cofaces


def corners(cells: Indices, strides: Indices) -> Indices:
    """The (z, y, x) of each cell's lowest corner."""
    z, in_plane = np.divmod(cells >> 3, strides[0])
    return np.column_stack([z - 1, *np.divmod(in_plane, strides[1])])


def cells_at(voxels: Indices, kinds: Indices, strides: Indices) -> Indices:
    return np.asarray(8 * (voxels @ strides + strides[0]) + kinds)


@helper
def has(bits: Words, cell: int) -> bool:
    return bool((bits[cell & 7, cell >> 9] >> np.uint64((cell >> 3) & 63)) & ONE)


@helper
def partner(bits: Words, steps: Indices, cell: int) -> int:
    """With `up` and `faces`, the face that a cell is paired with; with `down` and `cofaces`, the coface."""
    k = 0
    while not has(bits, cell + steps[cell & 7, k]):
        k += 1
    return int(cell + steps[cell & 7, k])


@helper
def critical_index(pairing: Pairing, cell: int) -> int:
    index = pairing.first_critical[cell >> 9]
    while pairing.critical[index] != cell:
        index += 1
    return int(index)


@cache
def _program() -> Indices:
    """The work on one plane, as rows of (operation, target, one, other, axis, sign).

    `other` is read a step further along the axis, or back with a negative sign. The target is set to `one & other`
    or `one & ~other`, or has `one & other` cleared. One loop over this table compiles far sooner than its steps would.
    """
    program = []
    for mask in (_AHEAD + _OUTER, _AHEAD + _INNER):
        for kind in range(2, 8):
            axis = max(_SPANS[kind])
            face = mask + _SPANS.index(_SPANS[kind] - {axis})
            program.append((_SET, mask + kind, face, face, axis, 1))
    program += [(_SET_WITHOUT, _PRESENT + k, _OUTER + k, _INNER + k, _STAY, 1) for k in range(_AHEAD, _AHEAD + 8)]
    for axis, kind, face in _INCIDENCES:
        if axis == 0:  # nothing comes before these, so they pair off wherever both are present
            ahead = face + _AHEAD
            for cell, other, cut, whole in (
                (kind, ahead, _FACE_ROWS, _COFACE_ROWS),
                (ahead, kind, _COFACE_ROWS, _FACE_ROWS),
            ):
                program += [(_SET_WITHOUT, row + cell, _PRESENT + cell, _PRESENT + other, _STAY, 1) for row in cut]
                program += [(_SET, row + cell, _PRESENT + cell, _PRESENT + cell, _STAY, 1) for row in whole]
            continue
        program += [
            (_CLEAR, _UP + kind, _NO_FACE_YET + kind, _NO_COFACE_YET + face, axis, 1),
            (_CLEAR, _DOWN + face, _NO_COFACE_YET + face, _NO_FACE_YET + kind, axis, -1),
            (_CLEAR, _NO_FACE_YET + kind, _PRESENT + kind, _PRESENT + face, axis, 1),
            (_CLEAR, _NO_COFACE_YET + face, _PRESENT + face, _PRESENT + kind, axis, -1),
        ]
    # Some rows are never read again once their cell's last neighbour has been met.
    needed = {row + kind for row in (_UP, _DOWN) for kind in range(8)} | set(range(_AHEAD, 2 * _AHEAD))
    kept = []
    for line in reversed(program):
        if line[1] in needed:
            kept.append(line)
            needed |= {line[2], line[3]}
    return np.array(kept[::-1])


@kernel
def _pair(
    voxels: Words, program: Indices, steps: Indices, margin: int, rows: Words, bits: Words, counts: Indices
) -> None:
    """Two planes' rows stay in the processor's cache, and swap places at each step. Plane z goes to `bits` at z + 1."""
    size = voxels.shape[2]
    for z in range(voxels.shape[1] - 1):
        swap = _AHEAD * (z & 1)
        for mask in range(2):
            row = (_AHEAD + _OUTER + 8 * mask) ^ swap
            here, ahead = voxels[mask, z], voxels[mask, z + 1]
            vertices, edges = rows[row, margin:], rows[row + 1, margin:]
            for i in range(size):
                vertices[i], edges[i] = here[i], here[i] & ahead[i]
        for k in range(len(program)):
            target, one = rows[program[k, 1] ^ swap, margin:], rows[program[k, 2] ^ swap, margin:]
            step = steps[program[k, 4]] * program[k, 5]
            other, shift = rows[program[k, 3] ^ swap, margin + (step >> 6) :], step & 63
            fresh = ZERO if program[k, 0] == _CLEAR else FULL
            flip = FULL if program[k, 0] == _SET_WITHOUT else ZERO
            if shift:
                for i in range(size):
                    both = one[i] & (across(other[i], other[i + 1], shift) ^ flip)
                    target[i] = (target[i] | fresh) & (both ^ ~fresh)
            else:
                for i in range(size):
                    target[i] = (target[i] | fresh) & ((one[i] & (other[i] ^ flip)) ^ ~fresh)
        for kind in range(8):
            up, down = rows[(_UP + kind) ^ swap, margin:], rows[(_DOWN + kind) ^ swap, margin:]
            all_up, all_down, count = bits[0, kind, z], bits[1, kind, z], counts[z]
            for i in range(size):
                all_up[i], all_down[i] = up[i], down[i]
                count[i] += popcount(up[i] & down[i])


@kernel
def _list_critical(up: Words, down: Words, first: Indices, critical: Indices) -> None:
    for word in range(len(first) - 1):
        found = first[word]
        if found == first[word + 1]:
            continue
        positions = ZERO
        for kind in range(8):
            positions |= up[kind, word] & down[kind, word]
        while positions:
            bit = lowest_bit(positions)
            positions ^= bit
            for kind in range(8):
                if up[kind, word] & down[kind, word] & bit:
                    critical[found] = 8 * (64 * word + trailing_zeros(bit)) + kind
                    found += 1

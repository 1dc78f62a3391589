"""Where a mask's tunnels close, and which tunnels of a mask come from a smaller one.

This is the persistent homology that the official scorer runs, on a cubical complex with most cells paired off.
A cell is numbered 8 * position + kind, after its lowest corner. The kinds are the vertex, the edges along z, y and x,
the squares normal to z, y and x, and the cube; so numbers sort as the official scorer's cells do.

A cell and one of its faces are an *apparent pair* when the face is the cell's last and the cell is the face's first
coface. Such a pair cancels in any reduction, so only the few *critical* cells left over need work.
"""

import heapq
from typing import NamedTuple

import numpy as np

from .bits import BitMask, Mask, Shape
from .jit import helper, kernel
from .words import ONE, Indices, Words, across

EDGES, SQUARES, CUBES = (1, 2, 3), (4, 5, 6), (7,)
_SPANS = [set(), {0}, {1}, {2}, {1, 2}, {0, 2}, {0, 1}, {0, 1, 2}]

_GIVEN, _STORED, _SQUARE = range(3)  # where the edges that are next added to a column come from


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


class Chains(NamedTuple):
    """Sets of edges, end to end: chain i is `edges[bounds[i] : bounds[i + 1]]`."""

    bounds: Indices
    edges: Indices


class Tunnels:
    """A mask's tunnels, in the order that they close as the rest of the volume fills in raster order."""

    def __init__(self, mask: BitMask) -> None:
        self._lattice = Lattice(mask.shape)
        self._cells = self._lattice.complex(mask)
        self.positions, self._loops = _closings(self._lattice, self._cells, with_loops=True)
        """(n, 3): where each tunnel closes, at the rim of its opening."""

    def from_within(self, inner: BitMask) -> Mask:
        """For each tunnel, whether its closing also closes one of `inner`, a part of the mask."""
        between = self._lattice.pair(self._cells ^ self._lattice.complex(inner))
        filled = _boundaries(between, _loop_closing_squares(between))
        columns = Chains(
            np.concatenate([filled.bounds[:-1], filled.bounds[-1] + self._loops.bounds]),
            np.concatenate([filled.edges, self._loops.edges]),
        )
        return _reduced(between, columns, keep_rest=False)[0][len(filled.bounds) - 1 :]


def tunnel_positions(mask: BitMask) -> Indices:
    """(n, 3): a point at the rim of each tunnel's opening."""
    lattice = Lattice(mask.shape)
    return _closings(lattice, lattice.complex(mask), with_loops=False)[0]


def _closings(lattice: Lattice, cells: Words, *, with_loops: bool) -> tuple[Indices, Chains]:
    """Where each tunnel closes and, if asked for, a loop of edges around it."""
    outside = lattice.pair(lattice.complex() ^ cells)
    squares = _loop_closing_squares(outside)
    closes_tunnel, loops = _reduced(outside, _boundaries(outside, squares), keep_rest=with_loops)
    return lattice.corners(squares[closes_tunnel]), loops


def _loop_closing_squares(pairing: Pairing) -> Indices:
    """The critical squares, less those that shut off a region of cubes: their columns would only reduce to nothing."""
    squares, cubes = critical(pairing, SQUARES), critical(pairing, CUBES)
    separates = np.zeros(len(squares), np.bool_)
    _mark_separating(pairing, squares, cubes, np.arange(len(cubes) + 1), separates)
    return squares[~separates]


def _boundaries(pairing: Pairing, squares: Indices) -> Chains:
    edges = squares[:, None] + pairing.faces[squares & 7, :4]
    # In noise, loops run to hundreds of edges each, and they are most of the memory.
    narrow = np.int32 if 64 * pairing.present.size < 2**31 else np.int64
    return Chains(4 * np.arange(len(squares) + 1), edges.reshape(-1).astype(narrow))


def _reduced(pairing: Pairing, columns: Chains, *, keep_rest: bool) -> tuple[Mask, Chains]:
    """Which columns lose all their present edges; and, with `keep_rest`, the other edges that those are left with."""
    edges = critical(pairing, EDGES)
    owners, bounds = np.full(len(edges), -1), np.zeros(len(columns.bounds), np.int64)
    emptied = np.zeros(len(columns.bounds) - 1, np.bool_)
    odd = np.zeros(pairing.present.size if keep_rest else 0, np.uint64)
    stored = _reduce(pairing, edges, columns.bounds, columns.edges, odd, owners, bounds, emptied)
    lengths = np.diff(bounds)
    return emptied, Chains(np.r_[0, np.cumsum(lengths[emptied])], stored[np.repeat(emptied, lengths)])


@helper
def _index(cells: Indices, cell: int) -> int:
    low, high = 0, len(cells) - 1
    while low < high:
        middle = (low + high) >> 1
        if cells[middle] < cell:
            low = middle + 1
        else:
            high = middle
    return low


@helper
def _region(pairing: Pairing, cubes: Indices, regions: Indices, cube: int) -> int:
    """The region that a cube belongs to so far. The last one stands for everything that is not present."""
    while has(pairing.with_face, cube):
        square = first_present(pairing.present, pairing.faces, cube)
        cube = 2 * square + pairing.cofaces[square & 7, 0] + pairing.cofaces[square & 7, 1] - cube
    region = _index(cubes, cube) if has(pairing.present, cube) else len(cubes)
    while regions[region] != region:
        regions[region] = regions[regions[region]]
        region = regions[region]
    return region


@kernel
def _mark_separating(pairing: Pairing, squares: Indices, cubes: Indices, regions: Indices, separates: Mask) -> None:
    for i in range(len(squares) - 1, -1, -1):
        square = squares[i]
        one = _region(pairing, cubes, regions, square + pairing.cofaces[square & 7, 0])
        other = _region(pairing, cubes, regions, square + pairing.cofaces[square & 7, 1])
        separates[i] = one != other
        regions[min(one, other)] = max(one, other)


@kernel
def _reduce(
    pairing: Pairing,
    critical_edges: Indices,
    given_bounds: Indices,
    given: Indices,
    odd: Words,
    owners: Indices,
    bounds: Indices,
    emptied: Mask,
) -> Indices:
    """Column reduction over GF(2). Returns the reduced columns without their pivots, end to end as `bounds` says.

    The heap holds present edges, negated so that the last comes out first. The others never lead a column, so they
    are only tallied, in the bits of `odd`; where that is empty they are dropped.
    """
    narrow = given.dtype.type
    heap, rest, stored = [0], [0], [narrow(0)]
    heap.pop()
    rest.pop()
    stored.pop()
    for column in range(len(emptied)):
        source, start, stop, square, pivot = _GIVEN, given_bounds[column], given_bounds[column + 1], 0, 0
        emptied[column] = True
        while True:
            for k in range(start, stop):
                if source == _SQUARE:
                    edge = int(square + pairing.faces[square & 7, k])
                else:
                    edge = int(given[k] if source == _GIVEN else stored[k])
                if not has(pairing.present, edge):
                    if len(odd):
                        odd[edge >> 6] ^= ONE << np.uint64(edge & 63)
                        rest.append(edge)
                elif edge != pivot and not has(pairing.with_face, edge):  # an edge paired with a vertex is no pivot
                    heapq.heappush(heap, -edge)
            start = stop = 0
            if not heap:
                break
            top = heapq.heappop(heap)
            if heap and heap[0] == top:
                heapq.heappop(heap)
            elif not emptied[column]:
                stored.append(narrow(-top))
            else:
                pivot = -top
                if has(pairing.with_coface, pivot):
                    source, stop, square = _SQUARE, 4, first_present(pairing.present, pairing.cofaces, pivot)
                else:
                    index = _index(critical_edges, pivot)
                    if owners[index] < 0:
                        owners[index], emptied[column] = column, False
                    else:
                        source, start, stop = _STORED, bounds[owners[index]], bounds[owners[index] + 1]
        while rest:
            edge = rest.pop()
            if odd[edge >> 6] >> np.uint64(edge & 63) & ONE:
                odd[edge >> 6] ^= ONE << np.uint64(edge & 63)
                stored.append(narrow(edge))
        bounds[column + 1] = len(stored)
    return np.array(stored)

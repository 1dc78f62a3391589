"""Binary morphology on packed masks, 64 voxels at a time: dilation, erosion, majority votes and plugging diagonals."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from .bits import BitMask
from .jit import helper, kernel
from .labelling import diagonal_blocks
from .words import FULL, ONE, ZERO, Indices, Word, Words, from_left, from_right, inner_words, lowest_bit, trailing_zeros

Footprint = Indices
"""Rows of (dz, dy, half-width): the footprint holds (dz, dy, dx) for every |dx| up to the half-width."""


def ball(radius: float, spacing: Sequence[float] = (1, 1, 1), within: Sequence[int] | None = None) -> Footprint:
    """The offsets at most `radius` away. Those too long to matter in a volume of shape `within` are left out."""
    limits = within or (np.inf,) * 3
    z, y, x = (int(min(radius / step + 1, limit)) for step, limit in zip(spacing, limits, strict=True))
    dz, dy = np.mgrid[-z : z + 1, -y : y + 1].reshape(2, -1)
    # The same sum in the same order as SciPy's distance transform, so that ties at the radius fall the same way.
    in_plane = (dz * spacing[0]) ** 2 + (dy * spacing[1]) ** 2
    half_widths = np.full(len(dz), -1)
    for dx in range(x + 1):
        half_widths[np.sqrt(in_plane + (dx * spacing[2]) ** 2) <= radius] = dx
    return np.column_stack([dz, dy, half_widths])[half_widths >= 0]


def box(z_radius: int, y_radius: int, x_radius: int) -> Footprint:
    dz, dy = np.mgrid[-z_radius : z_radius + 1, -y_radius : y_radius + 1].reshape(2, -1)
    return np.column_stack([dz, dy, np.full(len(dz), x_radius)])


def disk(radius: float) -> Footprint:
    """A ball's slice at dz = 0."""
    rows = ball(radius)
    return np.asarray(rows[rows[:, 0] == 0])


def dilate(mask: BitMask, *footprints: Footprint) -> BitMask:
    """Dilate by each footprint in turn: a disk and then a line make a cylinder."""
    for footprint in footprints:
        widest_first = np.ascontiguousarray(footprint[np.argsort(-footprint[:, 2])], np.int64)
        depth, height, length = mask.words.shape
        grown = np.zeros((depth, height * length), np.uint64)
        inner = inner_words(height + 1, length)
        _dilate(
            mask.words.reshape(grown.shape), length, widest_first, inner, np.zeros(grown.shape[1] + 2, np.uint64), grown
        )
        mask = BitMask.trimmed(grown.reshape(mask.words.shape), mask.width)
    return mask


def erode(mask: BitMask, *footprints: Footprint) -> BitMask:
    """Erode as if the outside were foreground, so that nothing is eaten from the volume's faces."""
    return ~dilate(~mask, *footprints)


@kernel
def _dilate(planes: Words, row_length: int, footprint: Footprint, inner: Words, padded: Words, grown: Words) -> None:
    """Widest rows first, widening by one between widths: each row of the footprint then costs one OR a word."""
    depth, size = planes.shape
    for z in range(depth):
        plane = grown[z]
        for k in range(len(footprint)):
            source_z, shift = z + footprint[k, 0], footprint[k, 1] * row_length
            if 0 <= source_z < depth and abs(shift) < size:
                source, target = planes[source_z, max(shift, 0) :], plane[max(-shift, 0) :]
                for i in range(size - abs(shift)):
                    target[i] |= source[i]
            for _ in range(footprint[k, 2] - (footprint[k + 1, 2] if k + 1 < len(footprint) else 0)):
                for i in range(size):
                    padded[i + 1] = plane[i]
                for i in range(size):
                    word = padded[i + 1]
                    plane[i] = (
                        word | from_left(word, padded[i] & inner[i]) | from_right(word, padded[i + 2] & inner[i + 1])
                    )


def vote_in_cube(mask: BitMask, rounds: int) -> BitMask:
    """The median of each 3x3x3 neighbourhood, `rounds` times over. The volume's faces repeat outwards."""
    depth, height, length = mask.words.shape
    ends = np.zeros((3, height, length), np.uint64)
    ends[0, :, 0], ends[1, :, -1] = ONE, ONE << np.uint64((mask.width - 1) % 64)
    ends[2] = BitMask.trimmed(np.full((1, height, length), FULL), mask.width).words[0]
    along_z, along_y = np.zeros((2, (height + 2) * length), np.uint64), np.zeros((4, height * length + 2), np.uint64)
    planes = mask.words.reshape(depth, -1)
    buffers = np.empty_like(planes), np.empty_like(planes)
    for index in range(rounds):
        planes = _vote_in_cube(planes, length, ends.reshape(3, -1), along_z, along_y, buffers[index % 2])
    return BitMask(planes.reshape(mask.words.shape), mask.width)


@helper
def _majority(a: Word, b: Word, c: Word) -> Word:
    return (a & b) | (c & (a | b))


@helper
def _add(a: Word, b: Word, c: Word) -> tuple[Word, Word]:
    """The low and the high bit of a + b + c."""
    return a ^ b ^ c, _majority(a, b, c)


@helper
def _add_along_x(words: Words, i: int, first: Word, last: Word) -> tuple[Word, Word]:
    """`words` is shifted by one; `first` and `last` mark the voxels at a row's ends, which count twice."""
    word = words[i + 1]
    left, right = from_left(word, words[i]), from_right(word, words[i + 2])
    return _add(left ^ ((left ^ word) & first), word, right ^ ((right ^ word) & last))


@kernel
def _vote_in_cube(planes: Words, length: int, ends: Words, along_z: Words, along_y: Words, voted: Words) -> Words:
    """Each name's number is what a set bit in it counts for. `ends` marks rows' first, last and valid bits."""
    depth, size = planes.shape
    first, last, valid = ends[0], ends[1], ends[2]
    for z in range(depth):
        behind, here, ahead = planes[max(z - 1, 0)], planes[z], planes[min(z + 1, depth - 1)]
        z1, z2 = along_z[0, length:], along_z[1, length:]
        for i in range(size):
            z1[i], z2[i] = _add(behind[i], here[i], ahead[i])
        for bit in range(2):
            above, row, below = along_z[bit], along_z[bit, length:], along_z[bit, 2 * length :]
            for i in range(length):
                above[i], row[size + i] = row[i], above[size + i]
            low, high = along_y[2 * bit, 1:], along_y[2 * bit + 1, 1:]
            for i in range(size):
                low[i], high[i] = _add(above[i], row[i], below[i])
        y1, y2, other_y2, y4, plane = along_y[0], along_y[1], along_y[2], along_y[3], voted[z]
        for i in range(size):
            _, a2 = _add_along_x(y1, i, first[i], last[i])  # 14 is even, so the ones cannot tip the vote
            b2, a4 = _add_along_x(y2, i, first[i], last[i])
            c2, b4 = _add_along_x(other_y2, i, first[i], last[i])
            c4, a8 = _add_along_x(y4, i, first[i], last[i])
            d2, d4 = _add(a2, b2, c2)
            e4, b8 = _add(a4, b4, c4)
            plane[i] = _majority(a8, b8, _majority(d2, d4, e4)) & valid[i]
    return voted


def vote_along_z(mask: BitMask, radius: int) -> BitMask:
    """The median of each voxel and the `radius` before and after it along z. The end slices repeat outwards."""
    planes = mask.words.reshape(len(mask.words), -1)
    more_than = np.empty((radius + 1, planes.shape[1]), np.uint64)
    return BitMask(_vote_along_z(planes, more_than, np.empty_like(planes)).reshape(mask.words.shape), mask.width)


@kernel
def _vote_along_z(planes: Words, more_than: Words, voted: Words) -> Words:
    """Counts in unary: `more_than[n]` holds the voxels with more than n votes so far."""
    depth, size = planes.shape
    radius = len(more_than) - 1
    for z in range(depth):
        for n in range(radius + 1):
            for i in range(size):
                more_than[n, i] = ZERO
        for voter in range(z - radius, z + radius + 1):
            votes = planes[min(max(voter, 0), depth - 1)]
            for n in range(radius, 0, -1):
                for i in range(size):
                    more_than[n, i] |= more_than[n - 1, i] & votes[i]
            for i in range(size):
                more_than[0, i] |= votes[i]
        for i in range(size):
            voted[z, i] = more_than[radius, i]
    return voted


def plugged(mask: BitMask, rounds: int) -> BitMask:
    """Mend all the blocks at once. What one gains can break its neighbour, so repeat, at most `rounds` times."""
    padded = mask.pad((1, 1, 1))
    for _ in range(rounds):
        before, padded = padded, padded.copy()
        if not _plug(before.words, _additions(), padded.words):
            break
    return padded.window((1, 1, 1), mask.shape)


@cache
def _additions() -> NDArray[np.uint8]:
    """For each block, with its voxel (z, y, x) as bit 4z + 2y + x, the fewest voxels that make it face-connected."""
    blocks = np.arange(256)
    reached = blocks & -blocks
    for _ in range(7):
        for step, low in ((1, 0x55), (2, 0x33), (4, 0x0F)):
            reached |= ((reached & low) << step | reached >> step & low) & blocks
    connected = blocks[reached == blocks]
    holds = blocks[:, None] & ~connected == 0
    smallest = np.where(holds, np.bitwise_count(connected), 9).argmin(axis=1)
    return np.asarray(connected[smallest] ^ blocks, np.uint8)


@helper
def _pair(before: Word, word: Word, bit: Word) -> int:
    return (1 if before & bit else 0) | (2 if word & bit else 0)


@kernel
def _plug(words: Words, additions: NDArray[np.uint8], grown: Words) -> bool:
    """Whether anything was added. The rows are named as in `diagonal_blocks`."""
    added = False
    for z in range(1, words.shape[0]):
        for y in range(1, words.shape[1]):
            a = b = c = d = ZERO
            for w in range(words.shape[2]):
                last_a, last_b, last_c, last_d = a, b, c, d
                a, b, c, d = words[z, y, w], words[z, y - 1, w], words[z - 1, y, w], words[z - 1, y - 1, w]
                a0, b0, c0, d0 = from_left(a, last_a), from_left(b, last_b), from_left(c, last_c), from_left(d, last_d)
                suspects = diagonal_blocks(a, b, c, d, a0, b0, c0, d0, True)
                suspects |= diagonal_blocks(d0, c0, b0, a0, d, c, b, a, False)  # the other three faces
                while suspects:
                    bit = lowest_bit(suspects)
                    suspects ^= bit
                    block = _pair(d0, d, bit) | _pair(c0, c, bit) << 2 | _pair(b0, b, bit) << 4 | _pair(a0, a, bit) << 6
                    missing = np.uint64(additions[block])
                    while missing:
                        voxel = trailing_zeros(missing)
                        missing ^= lowest_bit(missing)
                        x = 64 * w + trailing_zeros(bit) - 1 + (voxel & 1)
                        grown[z - 1 + (voxel >> 2), y - 1 + (voxel >> 1 & 1), x >> 6] |= ONE << np.uint64(x & 63)
                        added = True
    return added

"""Majority votes among neighbouring voxels, counted for 64 voxels at a time with bitwise adders."""

import numpy as np

from .bits import BitMask
from .jit import helper, kernel
from .words import FULL, ONE, ZERO, Word, Words, from_left, from_right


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

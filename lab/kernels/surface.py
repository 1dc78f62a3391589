"""Surface elements: the 2x2x2 blocks that are neither empty nor full.

Block (z, y, x) holds the voxels from (z-1, y-1, x-1) to (z, y, x), so there is one more block than voxels on each axis.
"""

import numpy as np

from .bits import BitMask
from .jit import kernel
from .words import FULL, ONE, TOP, ZERO, Indices, Words, from_left, lowest_bit, popcount, trailing_zeros

_PAIR = np.uint64(3)

_PATCH_SHIFT = 4


class Surface:
    def __init__(self, mask: BitMask) -> None:
        depth, height, width = mask.shape
        self._voxels = mask.window((-1, -1, 0), (depth + 2, height + 2, width + 1)).words
        self.elements = BitMask.empty((depth + 1, height + 1, width + 1))
        length = self._voxels.shape[2]
        _elements(self._voxels.reshape(depth + 2, -1), length, self.elements.words.reshape(depth + 1, -1))

    def count_codes(self, elements: BitMask) -> Indices:
        """How many of `elements` have each code. Bit 4 dz + 2 dy + dx of a code is that voxel of the block."""
        return _count_codes(self._voxels, elements.words, np.zeros(256, np.int64))


@kernel
def _elements(planes: Words, row_length: int, elements: Words) -> None:
    # Rows end in a bit of background, so a plane can be shifted as if it were one long row.
    for z in range(len(elements)):
        a, b, c, d, target = planes[z], planes[z, row_length:], planes[z + 1], planes[z + 1, row_length:], elements[z]
        some_before = all_before = ZERO
        for i in range(len(target)):
            some, every = a[i] | b[i] | c[i] | d[i], a[i] & b[i] & c[i] & d[i]
            target[i] = (some | from_left(some, some_before)) & ~(every & from_left(every, all_before))
            some_before, all_before = some, every


@kernel
def _count_codes(voxels: Words, elements: Words, counts: Indices) -> Indices:
    for z in range(elements.shape[0]):
        for y in range(elements.shape[1]):
            for w in range(elements.shape[2]):
                word = elements[z, y, w]
                if not word:
                    continue
                a, b, c, d = voxels[z, y, w], voxels[z, y + 1, w], voxels[z + 1, y, w], voxels[z + 1, y + 1, w]
                if word & ONE:  # this block begins in the word before
                    code = ZERO
                    for k in range(4):
                        before = voxels[z + (k >> 1), y + (k & 1), w - 1] >> TOP if w else ZERO
                        code |= (before | (voxels[z + (k >> 1), y + (k & 1), w] & ONE) << ONE) << np.uint64(2 * k)
                    counts[code] += 1
                word >>= ONE
                while word:
                    x = np.uint64(trailing_zeros(word))
                    low = (a >> x & _PAIR) | (b >> x & _PAIR) << np.uint64(2)
                    high = (c >> x & _PAIR) | (d >> x & _PAIR) << np.uint64(2)
                    counts[low | high << np.uint64(4)] += 1
                    word ^= lowest_bit(word)
    return counts


def exposed_faces(mask: BitMask) -> Indices:
    """(patches, 3): how many faces between the mask and its background lie across z, y and x in each small box."""
    depth, height, length = mask.words.shape
    faces = np.zeros(((depth >> _PATCH_SHIFT) + 1, (height >> _PATCH_SHIFT) + 1, length, 3), np.int64)
    _count_faces(mask.words, FULL >> np.uint64(-mask.width % 64), faces)
    return faces.reshape(-1, 3)


@kernel
def _count_faces(words: Words, last_word: np.uint64, faces: Indices) -> None:
    length = words.shape[2]
    for z in range(words.shape[0]):
        for y in range(words.shape[1]):
            patches, previous = faces[z >> _PATCH_SHIFT, y >> _PATCH_SHIFT], ZERO
            for w in range(length):
                word = words[z, y, w]
                inner = (last_word if w == length - 1 else FULL) & (FULL if w else ~ONE)
                patches[w, 0] += popcount(word ^ words[max(z - 1, 0), y, w])
                patches[w, 1] += popcount(word ^ words[z, max(y - 1, 0), w])
                patches[w, 2] += popcount((word ^ from_left(word, previous)) & inner)
                previous = word

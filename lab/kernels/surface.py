"""Surface elements: the 2x2x2 blocks that are neither empty nor full.

Block (z, y, x) holds the voxels from (z-1, y-1, x-1) to (z, y, x), so there is one more block than voxels on each axis.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .bits import BitMask
from .jit import helper, kernel
from .words import FULL, ONE, ZERO, Indices, Word, Words, from_left, popcount, trailing_zeros

Areas: TypeAlias = NDArray[np.float64]

_PATCH_SHIFT = 4


def areas_of_threes(areas: Areas) -> Areas:
    """From the area of each block's code, in which bit 4 dz + 2 dy + dx is that voxel, the table for `Surface.area`.

    Elements mostly come several in a row, so three are looked up at once: by four voxels of each of their four rows,
    and by whether the second and the third count.
    """
    nibbles = np.arange(16, dtype=np.uint8)
    rows = np.ix_(nibbles, nibbles, nibbles, nibbles)[::-1]
    first, second, third = (areas[sum((row >> x & 3) << 2 * k for k, row in enumerate(rows))] for x in range(3))
    return np.stack([first, first + second, first + third, first + second + third]).reshape(-1)


class Surface:
    def __init__(self, mask: BitMask) -> None:
        depth, height, width = mask.shape
        self._length = length = width // 64 + 1
        self._planes = np.empty((depth + 2, (height + 2) * length), np.uint64)
        self._planes[[0, -1]] = 0
        self.elements = BitMask(np.empty((depth + 1, height + 1, length), np.uint64), width + 1)
        _elements(mask.words, self._planes, length, self.elements.words.reshape(depth + 1, -1))

    def area(self, threes: Areas, without: BitMask | None = None) -> float:
        """The area of the elements, or of those that are not in `without`."""
        elements = self.elements.words.reshape(len(self._planes) - 1, -1)
        excluded = elements[:0] if without is None else without.words.reshape(elements.shape)
        return _area(
            self._planes, self._length, elements, excluded, threes, np.empty((3, elements.shape[1]), np.uint64)
        )


@kernel
def _elements(words: Words, planes: Words, row_length: int, elements: Words) -> None:
    """Also fills `planes` with the mask, between rows of background."""
    for z in range(len(elements)):
        if z < len(words):
            source, padded = words[z], planes[z + 1]
            for i in range(len(padded)):
                padded[i] = ZERO
            for w in range(source.shape[1]):
                for y in range(source.shape[0]):
                    padded[np.uint64((y + 1) * row_length + w)] = source[y, w]
        # Rows end in a bit of background, so a plane can be shifted as if it were one long row.
        a, b, c, d, target = planes[z], planes[z, row_length:], planes[z + 1], planes[z + 1, row_length:], elements[z]
        some_before = all_before = ZERO
        for i in range(len(target)):
            some, every = a[i] | b[i] | c[i] | d[i], a[i] & b[i] & c[i] & d[i]
            target[i] = (some | from_left(some, some_before)) & ~(every & from_left(every, all_before))
            some_before, all_before = some, every


@helper
def _nibble(word: Word, x: Word, place: int) -> Word:
    return (word >> x & np.uint64(15)) << np.uint64(4 * place)


@helper
def _first_two(row: Words, i: Word, place: int) -> Word:
    """The voxels of a word's first block. Rows end in background, so the word before may be another row's."""
    return _nibble(from_left(row[i], row[i - ONE] if i else ZERO) & np.uint64(3), ZERO, place)


@kernel
def _area(planes: Words, row_length: int, elements: Words, excluded: Words, threes: Areas, scratch: Words) -> float:
    """The words that have elements left are listed, and give up three in each round, which needs no branches."""
    places, rests = scratch[0], scratch[1]
    total = 0.0
    for z in range(len(elements)):
        a, b, c, d = planes[z], planes[z, row_length:], planes[z + 1], planes[z + 1, row_length:]
        chosen = scratch[2] if len(excluded) else elements[z]
        for j in range(len(chosen) if len(excluded) else 0):
            chosen[j] = elements[z, j] & ~excluded[z, j]
        area, count = 0.0, ZERO
        for j in range(len(chosen)):
            places[count] = j
            count += np.uint64(chosen[j] != ZERO)
        left = ZERO
        for k in range(count):
            i = places[k]
            if chosen[i] & ONE:  # this block begins in the word before
                area += threes[_first_two(a, i, 0) | _first_two(b, i, 1) | _first_two(c, i, 2) | _first_two(d, i, 3)]
            places[left], rests[left] = i, chosen[i] >> ONE
            left += np.uint64(chosen[i] > ONE)
        count = left
        while count:
            left = ZERO
            for k in range(count):
                i, word = places[k], rests[k]
                x = np.uint64(trailing_zeros(word))
                code = _nibble(a[i], x, 0) | _nibble(b[i], x, 1) | _nibble(c[i], x, 2) | _nibble(d[i], x, 3)
                area += threes[code | (word >> x & np.uint64(6)) << np.uint64(15)]
                word &= ~np.uint64(7) << x
                places[left], rests[left] = i, word
                left += np.uint64(word != ZERO)
            count = left
        total += area
    return total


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

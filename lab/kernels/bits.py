"""Masks packed to 64 voxels a word along x."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .jit import kernel
from .threads import for_each_slab
from .words import FULL, ZERO, Indices, Words, across, is_set, lowest_bit, popcount, trailing_zeros

Shape: TypeAlias = tuple[int, int, int]
Box: TypeAlias = tuple[slice, slice, slice]
Mask: TypeAlias = NDArray[np.bool_]
Probabilities: TypeAlias = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class BitMask:
    """A 3D mask as C-ordered `words` of shape (z, y, ceil(width / 64)). Bits past `width` are always 0.

    Masks are shared between chains, so only the code that made one may write to it.
    """

    words: Words
    width: int

    @classmethod
    def empty(cls, shape: Sequence[int] | Indices) -> "BitMask":
        depth, height, width = map(int, shape)
        return cls(np.zeros((depth, height, -(-width // 64)), np.uint64), width)

    @classmethod
    def pack(cls, mask: Mask) -> "BitMask":
        return cls._of_slabs(mask, lambda slab: slab)

    @classmethod
    def where(cls, volume: NDArray[Any], compare: np.ufunc, value: Any) -> "BitMask":
        """`compare(volume, value)`, packed without ever holding the whole boolean volume."""
        return cls._of_slabs(volume, lambda slab: compare(slab, value))

    @classmethod
    def _of_slabs(cls, volume: NDArray[Any], to_mask: Callable[[NDArray[Any]], Mask]) -> "BitMask":
        packed = cls.empty(volume.shape)
        for_each_slab(lambda slab: packed._store(slab, to_mask(volume[slab])), volume.shape)
        return packed

    @classmethod
    def above(cls, volume: NDArray[Any], threshold: float) -> "BitMask":
        """`volume > threshold`, compared in a float volume's own precision: a stored 0.3 does not exceed 0.3."""
        return cls.where(volume, np.greater, float(threshold))

    def _store(self, slab: slice, mask: Mask) -> None:
        target = self.words[slab].view(np.uint8)
        if self.width % 8 == 0:  # one long row packs several times faster than many short ones
            packed = np.packbits(mask.reshape(-1), bitorder="little").reshape(*mask.shape[:2], self.width // 8)
        else:
            packed = np.packbits(mask, axis=2, bitorder="little")
        target[:, :, : packed.shape[2]] = packed

    def unpack(self) -> Mask:
        return np.unpackbits(self.words.view(np.uint8), axis=2, count=self.width, bitorder="little").view(np.bool_)

    @property
    def shape(self) -> Shape:
        return self.words.shape[0], self.words.shape[1], self.width

    @property
    def size(self) -> int:
        return int(self.words.shape[0] * self.words.shape[1] * self.width)

    def count(self) -> int:
        return _count(self.words.reshape(-1))

    def any(self) -> bool:
        return bool(self.words.any())

    def points(self) -> Indices:
        """The (z, y, x) of each set voxel, in raster order."""
        return _points(self.words, np.empty((self.count(), 3), np.int64))

    def at(self, points: Indices) -> Mask:
        """Whether each (z, y, x) is set. They must lie inside the volume."""
        return _at(self.words, np.ascontiguousarray(points, np.int64), np.empty(len(points), np.bool_))

    def copy(self) -> "BitMask":
        return BitMask(self.words.copy(), self.width)

    def __and__(self, other: "BitMask") -> "BitMask":
        return BitMask(self.words & other.words, self.width)

    def __or__(self, other: "BitMask") -> "BitMask":
        return BitMask(self.words | other.words, self.width)

    def __xor__(self, other: "BitMask") -> "BitMask":
        return BitMask(self.words ^ other.words, self.width)

    def __sub__(self, other: "BitMask") -> "BitMask":
        words = ~other.words
        words &= self.words
        return BitMask(words, self.width)

    def __invert__(self) -> "BitMask":
        return BitMask.trimmed(~self.words, self.width)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BitMask) and self.width == other.width and np.array_equal(self.words, other.words)

    @classmethod
    def trimmed(cls, words: Words, width: int) -> "BitMask":
        """Take over `words`, clearing the bits past `width`."""
        if width % 64:
            words[:, :, -1] &= FULL >> np.uint64(-width % 64)
        return cls(words, width)

    def window(self, corner: Sequence[int] | Indices, shape: Sequence[int] | Indices) -> "BitMask":
        """The part of `shape` that starts at `corner`. It may reach outside, where it is background."""
        part = BitMask.empty(shape)
        part.paste(self, [-c for c in corner])
        return part

    def crop(self, box: Box) -> "BitMask":
        bounds = [axis.indices(length) for axis, length in zip(box, self.shape, strict=True)]
        return self.window([start for start, _, _ in bounds], [stop - start for start, stop, _ in bounds])

    def pad(self, margin: Sequence[int]) -> "BitMask":
        """With `margin` (z, y, x) voxels of background on both sides."""
        return self.window([-m for m in margin], [n + 2 * m for n, m in zip(self.shape, margin, strict=True)])

    def paste(self, part: "BitMask", corner: Sequence[int]) -> None:
        """Add `part` in place with its first voxel at `corner`; what falls outside is dropped."""
        z, y, x = map(int, corner)
        _paste(self.words, part.words, z, y, x, FULL >> np.uint64(-self.width % 64))


@kernel
def _count(words: Words) -> int:
    total = 0
    for i in range(len(words)):
        total += popcount(words[i])
    return total


@kernel
def _points(words: Words, points: Indices) -> Indices:
    found = 0
    for z in range(words.shape[0]):
        for y in range(words.shape[1]):
            for w in range(words.shape[2]):
                word = words[z, y, w]
                while word:
                    points[found, 0], points[found, 1], points[found, 2] = z, y, 64 * w + trailing_zeros(word)
                    found += 1
                    word ^= lowest_bit(word)
    return points


@kernel
def _at(words: Words, points: Indices, found: Mask) -> Mask:
    for i in range(len(points)):
        found[i] = is_set(words, points[i, 0], points[i, 1], points[i, 2])
    return found


@kernel
def _paste(target: Words, part: Words, z0: int, y0: int, x0: int, last_word: np.uint64) -> None:
    offset, shift, length, row = -x0 >> 6, -x0 & 63, part.shape[2], target.shape[2]
    first_y, end_y = max(0, y0), min(target.shape[1], y0 + part.shape[1])
    for z in range(max(0, z0), min(target.shape[0], z0 + part.shape[0])):
        sources, targets = part[z - z0, first_y - y0 :], target[z, first_y:]
        for w in range(max(0, -offset - 1), min(row, length - offset)):
            # A word beyond either end of the part is read at that end, and masked away.
            low, high = np.uint64(max(w + offset, 0)), np.uint64(min(w + offset + 1, length - 1))
            inside = across(FULL if w + offset >= 0 else ZERO, FULL if w + offset + 1 < length else ZERO, shift)
            inside &= last_word if w == row - 1 else FULL
            for y in range(end_y - first_y if length else 0):
                targets[y, np.uint64(w)] |= across(sources[y, low], sources[y, high], shift) & inside

"""Counting over a mask: the probabilities under it, and the faces that it exposes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .bits import BitMask
from .filters import Floats, kernel_input
from .jit import kernel
from .words import FULL, ONE, ZERO, Indices, Words, from_left, lowest_bit, popcount, trailing_zeros

LEVELS = 1000
_TOPS = (np.arange(LEVELS + 1) / LEVELS).astype(np.float32)
_PATCH_SHIFT = 4


@dataclass(frozen=True, eq=False)
class Tally:
    """A fine histogram. Level 0 is exactly 0, and level k is above (k - 1) / 1000, up to and including k / 1000."""

    counts: Indices
    sums: NDArray[np.float64]

    @classmethod
    def of(cls, probabilities: Floats, among: BitMask | None = None) -> "Tally":
        positive = BitMask.above(probabilities, 0)
        counts, sums = np.zeros((4, LEVELS + 1), np.int64), np.zeros((4, LEVELS + 1))
        _tally((positive & among if among else positive).words, kernel_input(probabilities), _TOPS, counts, sums)
        counts[0, 0] = (among.count() if among else positive.size) - counts.sum()
        return cls(counts.sum(axis=0), sums.sum(axis=0))

    def above(self, threshold: float) -> int:
        """How many voxels `BitMask.above` would set, for a threshold of up to three decimals."""
        return int(self.counts[round(threshold * LEVELS) + 1 :].sum())

    @property
    def values(self) -> NDArray[np.float64]:
        """The mean probability of each level."""
        return self.sums / np.maximum(self.counts, 1)

    def binned(self, bins: int) -> "Tally":
        """In equal bins, whose number divides 1000. The first holds 0 as well."""
        starts = np.r_[0, 1 + np.arange(1, bins) * (LEVELS // bins)]
        return Tally(np.add.reduceat(self.counts, starts), np.add.reduceat(self.sums, starts))


@kernel
def _tally(words: Words, probabilities: Floats, tops: Floats, counts: Indices, sums: NDArray[np.float64]) -> None:
    """Four tables in turn, so that equal values in a row do not wait for each other."""
    for z in range(words.shape[0]):
        for y in range(words.shape[1]):
            for w in range(words.shape[2]):
                word = words[z, y, w]
                while word:
                    x = 64 * w + trailing_zeros(word)
                    word ^= lowest_bit(word)
                    value = min(probabilities[z, y, x], np.float32(1))
                    nearest = np.uint32(value * LEVELS + 0.5)
                    level = np.uint32(nearest + (value > tops[nearest]))
                    counts[x & 3, level] += 1
                    sums[x & 3, level] += value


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

"""Histograms of a volume of probabilities: a fine one, an exact rank, and local equalisation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .bits import BitMask
from .filters import Floats, kernel_input
from .jit import helper, kernel
from .words import Indices, Words, lowest_bit, trailing_zeros

LEVELS = 256
_TOP_LEVEL, _HALF = np.float32(LEVELS - 1), np.float32(0.5)

_TALLY_LEVELS = 1000
_TOPS = (np.arange(_TALLY_LEVELS + 1) / _TALLY_LEVELS).astype(np.float32)


def ranked_value(volume: Floats, rank: int) -> float:
    """The value at `rank` in ascending order, negative ones counting as 0.

    Such floats sort as their bits do, so two histograms of 16 bits find it. `np.partition` takes seconds on a
    volume that is mostly one value.
    """
    bits, found = kernel_input(volume).reshape(-1).view(np.int32), 0
    for shift in (16, 0):
        counts = _count_digits(bits, found, shift, np.zeros((4, 1 << 16), np.int64)).sum(axis=0)
        digit = int(np.searchsorted(np.cumsum(counts), rank, side="right"))
        rank -= int(counts[:digit].sum())
        found = found << 16 | digit
    return float(np.int32(found).view(np.float32))


@kernel
def _count_digits(bits: NDArray[np.int32], prefix: int, shift: int, counts: Indices) -> Indices:
    """Four tables in turn, so that equal values in a row do not wait for each other."""
    for i in range(len(bits)):
        value = max(bits[i], 0) >> shift
        if value >> 16 == prefix:
            counts[i & 3, value & 0xFFFF] += 1
    return counts


@helper
def level_of(probability: np.float32) -> np.uint8:
    """The nearest of 256 levels."""
    return np.uint8(min(max(probability * _TOP_LEVEL + _HALF, _HALF), _TOP_LEVEL))


def equalised(volume: Floats, tile: int, clip: float) -> Floats:
    """Contrast-limited equalisation over tiles about `tile` wide, blended between their centres. 0 and 1 stay.

    No level keeps more than the share `clip` of a tile's voxels; the excess is spread over all the levels.
    """
    volume = kernel_input(volume)
    grid = [max(1, round(n / tile)) for n in volume.shape]
    places = [(np.arange(n) + 0.5) * count / n for n, count in zip(volume.shape, grid, strict=True)]
    z, y, x = (place.astype(np.uint64) for place in places)
    counts = _count_levels(volume, z, y, x, np.zeros((*grid, LEVELS), np.int64))
    shares = np.minimum(counts / counts.sum(axis=-1, keepdims=True), clip)
    shares += (1 - shares.sum(axis=-1, keepdims=True)) / LEVELS
    shares[..., 0] = 0
    tables = np.cumsum(shares, axis=-1, dtype=np.float32)
    tables /= tables[..., -1:].copy()
    tables = np.pad(tables, [(0, 1)] * 3 + [(0, 0)], mode="edge")
    z, y, x = (np.clip(place - 0.5, 0, count - 1).astype(np.float32) for place, count in zip(places, grid, strict=True))
    return _look_up(volume, tables, z, y, x, np.empty_like(tables[0]), np.empty_like(volume))


@kernel
def _count_levels(volume: Floats, z_tiles: Indices, y_tiles: Indices, x_tiles: Indices, counts: Indices) -> Indices:
    for z in range(volume.shape[0]):
        for y in range(volume.shape[1]):
            row = counts[z_tiles[z], y_tiles[y]]
            for x in range(volume.shape[2]):
                row[x_tiles[x], level_of(volume[z, y, x])] += 1
    return counts


@helper
def _blend(low: np.float32, high: np.float32, place: np.float32) -> np.float32:
    return np.float32(low + (high - low) * (place - np.floor(place)))


@kernel
def _look_up(
    volume: Floats, tables: Floats, zs: Floats, ys: Floats, xs: Floats, plane: Floats, result: Floats
) -> Floats:
    """`zs`, `ys` and `xs` place each coordinate among the tables."""
    for z in range(volume.shape[0]):
        behind, ahead = tables[int(zs[z])], tables[int(zs[z]) + 1]
        for j in range(plane.shape[0]):
            for i in range(plane.shape[1]):
                for n in range(LEVELS):
                    plane[j, i, n] = _blend(behind[j, i, n], ahead[j, i, n], zs[z])
        for y in range(volume.shape[1]):
            above, below = plane[int(ys[y])], plane[int(ys[y]) + 1]
            for x in range(volume.shape[2]):
                level, value = level_of(volume[z, y, x]), np.float32(0)
                if level:
                    left = np.uint32(xs[x])
                    upper = _blend(above[left, level], above[left + 1, level], xs[x])
                    value = _blend(upper, _blend(below[left, level], below[left + 1, level], xs[x]), ys[y])
                result[z, y, x] = value
    return result


@dataclass(frozen=True, eq=False)
class Tally:
    """A fine histogram. Level 0 is exactly 0, and level k is above (k - 1) / 1000, up to and including k / 1000."""

    counts: Indices
    sums: NDArray[np.float64]

    @classmethod
    def of(cls, probabilities: Floats, among: BitMask | None = None) -> "Tally":
        positive = BitMask.above(probabilities, 0)
        counts, sums = np.zeros((4, _TALLY_LEVELS + 1), np.int64), np.zeros((4, _TALLY_LEVELS + 1))
        _tally((positive & among if among else positive).words, kernel_input(probabilities), _TOPS, counts, sums)
        counts[0, 0] = (among.count() if among else positive.size) - counts.sum()
        return cls(counts.sum(axis=0), sums.sum(axis=0))

    def above(self, threshold: float) -> int:
        """How many voxels `BitMask.above` would set, for a threshold of up to three decimals."""
        return int(self.counts[round(threshold * _TALLY_LEVELS) + 1 :].sum())

    @property
    def values(self) -> NDArray[np.float64]:
        """The mean probability of each level."""
        return self.sums / np.maximum(self.counts, 1)

    def binned(self, bins: int) -> "Tally":
        """In equal bins, whose number divides 1000. The first holds 0 as well."""
        starts = np.r_[0, 1 + np.arange(1, bins) * (_TALLY_LEVELS // bins)]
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
                    nearest = np.uint32(value * _TALLY_LEVELS + 0.5)
                    level = np.uint32(nearest + (value > tops[nearest]))
                    counts[x & 3, level] += 1
                    sums[x & 3, level] += value

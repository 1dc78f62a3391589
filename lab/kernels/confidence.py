"""Reading the probabilities under a mask: by component, and across valleys."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from .bits import BitMask
from .components import Components
from .filters import Floats, clamped, kernel_input
from .jit import helper, kernel
from .labelling import Runs
from .words import ONE, ZERO, Indices, Words, leading_zeros, lowest_bit, lowest_run, trailing_zeros

DIRECTIONS = np.array([step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)])
"""One of each opposite pair of steps to the 26 neighbours."""


def mean_probabilities(components: Components, probabilities: Floats) -> NDArray[np.float64]:
    sums = _sums(components.mask.words, components.labels, kernel_input(probabilities), np.zeros(components.count))
    return sums / components.sizes


def recut(components: Components, probabilities: Floats, levels: NDArray[np.float64]) -> BitMask:
    """The voxels of each component that are at or above its own level."""
    kept = BitMask.empty(components.mask.shape)
    _recut(components.mask.words, components.labels, kernel_input(probabilities), levels, kept.words)
    return kept


def valleys(among: BitMask, probabilities: Floats, distance: int, depth: float) -> BitMask:
    """The voxels that lie more than `depth` below both of those `distance` steps away in some direction."""
    found = BitMask.empty(among.shape)
    _valleys(among.words, kernel_input(probabilities), DIRECTIONS * distance, depth, found.words)
    return found


@kernel
def _sums(words: Words, labels: Runs, probabilities: Floats, sums: NDArray[np.float64]) -> NDArray[np.float64]:
    run = ZERO
    for z in range(words.shape[0]):
        for y in range(words.shape[1]):
            for w in range(words.shape[2]):
                word = words[z, y, w]
                while word:
                    bits, total = lowest_run(word), 0.0
                    for x in range(trailing_zeros(bits), 64 - leading_zeros(bits)):
                        total += probabilities[z, y, 64 * w + x]
                    sums[labels[run]] += total
                    word ^= bits
                    run += ONE
    return sums


@kernel
def _recut(words: Words, labels: Runs, probabilities: Floats, levels: NDArray[np.float64], kept: Words) -> None:
    run = ZERO
    for z in range(words.shape[0]):
        for y in range(words.shape[1]):
            for w in range(words.shape[2]):
                word = words[z, y, w]
                while word:
                    bits, level = lowest_run(word), np.float32(levels[labels[run]])
                    for x in range(trailing_zeros(bits), 64 - leading_zeros(bits)):
                        kept[z, y, w] |= np.uint64(probabilities[z, y, 64 * w + x] >= level) << np.uint64(x)
                    word ^= bits
                    run += ONE


@helper
def _nearest(volume: Floats, z: int, y: int, x: int) -> float:
    return float(volume[clamped(z, volume.shape[0]), clamped(y, volume.shape[1]), clamped(x, volume.shape[2])])


@kernel
def _valleys(words: Words, probabilities: Floats, offsets: Indices, depth: float, found: Words) -> None:
    for z in range(words.shape[0]):
        for y in range(words.shape[1]):
            for w in range(words.shape[2]):
                word = words[z, y, w]
                while word:
                    bit, x = lowest_bit(word), 64 * w + trailing_zeros(word)
                    word ^= bit
                    rim = probabilities[z, y, x] + depth
                    for k in range(len(offsets) if rim < 1 else 0):
                        dz, dy, dx = offsets[k, 0], offsets[k, 1], offsets[k, 2]
                        ahead = _nearest(probabilities, z + dz, y + dy, x + dx)
                        if ahead > rim and _nearest(probabilities, z - dz, y - dy, x - dx) > rim:
                            found[z, y, w] |= bit
                            break

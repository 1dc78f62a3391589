"""Adding the voxels that make every 2x2x2 block of a mask face-connected."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from .bits import BitMask
from .jit import helper, kernel
from .labelling import diagonal_blocks
from .words import ONE, ZERO, Word, Words, from_left, lowest_bit, trailing_zeros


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

"""How the components of two masks overlap."""

import numpy as np

from .components import Components
from .jit import kernel
from .labelling import Runs, number_runs, run_at
from .words import ONE, Indices, Words, lowest_bit, lowest_run, popcount

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_SMALL_TABLE = 1 << 16


def contingency(one: Components, other: Components) -> tuple[Indices, Indices, Indices]:
    """Each pair of components that overlap, as (component of one, component of the other, voxels shared)."""
    words, other_words = one.mask.words.reshape(-1), other.mask.words.reshape(-1)
    most = one.count * other.count
    if most > _SMALL_TABLE:
        most = min(most, number_runs(words & other_words, np.empty_like(one.first)))
    table = np.zeros((1 << (2 * most).bit_length(), 2), np.uint64)
    _tally(words, one.first, one.labels, other_words, other.first, other.labels, table)
    keys, sizes = table[table[:, 1] > 0].T.astype(np.int64)
    return keys >> 32, keys & 0xFFFFFFFF, sizes


@kernel
def _tally(a: Words, first_a: Runs, labels_a: Runs, b: Words, first_b: Runs, labels_b: Runs, table: Words) -> None:
    """Add each shared run to a hash table of (pair, size), which is never more than half full."""
    last = np.uint64(len(table) - 1)
    for i in range(len(a)):
        shared = a[i] & b[i]
        while shared:
            bit, bits = lowest_bit(shared), lowest_run(shared)
            pair = np.uint64(labels_a[run_at(first_a[i], a[i], bit)]) << _HALF | labels_b[run_at(first_b[i], b[i], bit)]
            slot = (pair * _GOLDEN >> _HALF) & last
            while table[slot, 0] != pair and table[slot, 1]:
                slot = (slot + ONE) & last
            table[slot, 0] = pair
            table[slot, 1] += np.uint64(popcount(bits))
            shared ^= bits

"""Connected components of a packed mask, by union-find over runs.

A run is a stretch of set bits within one word. Runs are numbered in raster order, and `first[word]` is the number
of the word's first run, so a voxel's run is found with one popcount and no volume of labels is ever built.
"""

import numpy as np
from numpy.typing import NDArray

from .jit import helper, kernel
from .words import ONE, TOP, ZERO, Word, Words, from_left, lowest_bit, popcount, run_starts

Runs = NDArray[np.uint32]


@helper
def run_at(first_run: int, word: Word, bit: Word) -> Word:
    """The number of the run of `word` that holds the single set `bit`."""
    return np.uint64(first_run + popcount(run_starts(word) & (bit | (bit - ONE))) - 1)


@helper
def unite(parents: Runs, a: Word, b: Word) -> None:
    """Rem's union with splicing. Parents never exceed their children, so a set's root is its smallest member."""
    parent_a, parent_b = np.uint64(parents[a]), np.uint64(parents[b])
    while parent_a != parent_b:
        if parent_a < parent_b:
            a, b, parent_a, parent_b = b, a, parent_b, parent_a
        parents[a] = parent_b
        if a == parent_a:
            break
        a, parent_a = parent_a, np.uint64(parents[parent_a])


@kernel
def number_runs(words: Words, first: Runs) -> int:
    """Fill `first` for the flat `words`, and return how many runs there are."""
    total = 0
    for i in range(len(words)):
        first[i] = total
        total += popcount(run_starts(words[i]))
    return total


@helper
def _unite_at(parents: Runs, contacts: Word, first_a: int, a: Word, first_b: int, b: Word) -> None:
    while contacts:
        bit = lowest_bit(contacts)
        unite(parents, run_at(first_a, a, bit), run_at(first_b, b, bit))
        contacts ^= bit


@kernel
def join_faces(words: Words, first: Runs, height: int, length: int, parents: Runs) -> None:
    """Unite the runs that share a face. `words` is flat, with `height` rows of `length` words in a plane."""
    row, plane = np.uint64(length), np.uint64(height * length)
    i = ZERO
    for z in range(len(words) // max(1, height * length)):
        for y in range(height):
            previous = ZERO
            for _ in range(length):
                word = words[i]
                if word:
                    above = words[i - row] if y else ZERO
                    if word & above:
                        _unite_at(parents, run_starts(word & above), first[i], word, first[i - row], above)
                    if word & (previous >> TOP):
                        unite(parents, np.uint64(first[i]), np.uint64(first[i]) - ONE)
                    if z:
                        behind = words[i - plane]
                        shared = word & behind
                        # A contact that the row above repeats is joined already. The sum's carry crosses only the
                        # contacts with no such voxel, and stops just past their last.
                        fresh = shared & ~(above & words[i - plane - row]) if y else shared
                        ends = (fresh & ~(fresh + run_starts(shared))) & ~(shared >> ONE)
                        if ends:
                            _unite_at(parents, ends, first[i], word, first[i - plane], behind)
                previous = word
                i += ONE


@helper
def diagonal_blocks(a: Word, b: Word, c: Word, d: Word, a0: Word, b0: Word, c0: Word, d0: Word, corners: bool) -> Word:
    """The 2x2x2 blocks in which two voxels meet only along an edge or, with `corners`, only at a corner.

    a to d are the rows (z, y), (z, y-1), (z-1, y) and (z-1, y-1); a0 to d0 are the same at x - 1. Edge contacts are
    looked for on the three faces that hold a, so each is found in exactly one block.
    """
    found = ((a ^ a0) & ((a ^ b) & (a0 ^ b0) | (a ^ c) & (a0 ^ c0))) | ((a ^ b) & (a ^ c) & (b ^ d))
    if corners:
        ad, da, bc, cb = a | d0, d | a0, b | c0, c | b0
        found |= (a & d0 & ~da | d & a0 & ~ad) & ~(bc | cb) | (b & c0 & ~cb | c & b0 & ~bc) & ~(ad | da)
    return found


@kernel
def join_diagonals(
    words: Words, first: Runs, height: int, length: int, corners: bool, padded: Words, found: Words, parents: Runs
) -> None:
    """After `join_faces`, unite the runs that meet only along an edge or, with `corners`, at a corner.

    `padded` is zeroed scratch for two planes, each at x and at x - 1, with a row of background before each.
    """
    size = height * length
    for z in range(len(words) // max(1, size)):
        plane = words[z * size :]
        here, here0, behind, behind0 = padded[z & 1, 0], padded[z & 1, 1], padded[~z & 1, 0], padded[~z & 1, 1]
        a, a0, c, c0 = here[length:], here0[length:], behind[length:], behind0[length:]
        left = here[length - 1 :]
        for i in range(size):
            a[i] = plane[i]
        for i in range(size):
            a0[i] = from_left(a[i], left[i])
        for y in range(height):
            a0[y * length] &= ~ONE
        total = ZERO
        for i in range(size):
            found[i] = diagonal_blocks(a[i], here[i], c[i], behind[i], a0[i], here0[i], c0[i], behind0[i], corners)
            total |= found[i]
        if not total:
            continue
        for i in range(size):
            blocks = found[i]
            while blocks:
                bit = lowest_bit(blocks)
                blocks ^= bit
                # All the voxels of such a block are neighbours, at least through one of the two.
                anchor, anchored = ZERO, False
                for k in range(4):
                    j = i + (0 if k & 1 else length)
                    word, word0 = (behind[j], behind0[j]) if k & 2 else (here[j], here0[j])
                    if (word | word0) & bit:
                        # For a voxel at x - 1 alone, the last run to start by x is still its own.
                        run = run_at(first[z * size + j - length - (size if k & 2 else 0)], word, bit)
                        if anchored:
                            unite(parents, run, anchor)
                        anchor, anchored = run, True


@kernel
def number_sets(parents: Runs) -> int:
    """Replace each parent by the number of its set, from 0 in order of first member, and return their count."""
    count = 0
    for i in range(len(parents)):
        parent = parents[i]
        if parent == i:
            parents[i] = count
            count += 1
        else:
            parents[i] = parents[parent]
    return count

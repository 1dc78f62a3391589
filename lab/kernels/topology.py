"""Betti numbers of a mask whose foreground is 6-connected and whose background is 26-connected."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from .bits import BitMask, Box, Mask, Shape
from .components import Components, label
from .jit import helper, kernel
from .labelling import Runs, run_at
from .threads import cached
from .words import (
    FULL,
    ONE,
    TOP,
    ZERO,
    Indices,
    Word,
    Words,
    from_left,
    from_right,
    inner_words,
    lowest_bit,
    lowest_run,
    popcount,
)


def tiles(shape: Shape) -> Iterator[Box]:
    """The scorer's eight tiles: each axis in two, the odd voxel in the first half; an axis of 1 is not cut."""
    halves = [[slice(0, (n + 1) // 2), slice((n + 1) // 2, n)][: min(n, 2)] for n in shape]
    return product(halves[0], halves[1], halves[2])


@dataclass(frozen=True, eq=False)
class Topology:
    """The components, tunnels and cavities of one mask, each worked out when first asked for."""

    mask: BitMask

    @cached
    def components(self) -> Components:
        return label(self.mask, 6)

    @cached
    def background(self) -> Components:
        return label(~self.mask, 26)

    @cached
    def is_cavity(self) -> Mask:
        """For each background component, whether it touches no face."""
        parts = self.background
        return _enclosed(parts.mask.words, parts.first, parts.labels, self.mask.width, np.ones(parts.count, np.bool_))

    @cached
    def betti(self) -> tuple[int, int, int]:
        """How many components, tunnels and cavities there are."""
        components, cavities = self.components.count, count_cavities(self.mask)
        return components, components + cavities - euler_characteristic(self.mask), cavities


def euler_characteristic(mask: BitMask) -> int:
    """Vertices - edges + squares - cubes, where a cell exists when all its corners are foreground."""
    depth, height, length = mask.words.shape
    planes = np.zeros((2, (height + 1) * length + 1), np.uint64)
    return _euler(mask.words.reshape(depth, height * length), length, inner_words(height, length), planes)


def euler_characteristics(parts: Components) -> Indices:
    """The same for each 6-connected component."""
    totals, (_, height, length) = np.zeros(parts.count, np.int64), parts.mask.words.shape
    _euler_by_component(parts.mask.words.reshape(-1), parts.labels, height, length, totals)
    return totals


def count_cavities(mask: BitMask) -> int:
    """Without labelling the background: it is only flooded from the few voxels that could be a cavity's first."""
    depth, height, length = mask.words.shape
    planes, flooded = np.zeros((2, (height + 2) * length), np.uint64), np.empty((3, mask.words.size), np.uint64)
    flooded[:2] = 0
    seeds = np.empty((depth, height * length), np.uint64)
    _find_seeds(mask.words.reshape(seeds.shape), length, planes, seeds)
    return _flood(mask.words, mask.width, seeds.reshape(-1), flooded, np.empty((2, mask.words.size), np.int64))


@helper
def _runs(word: Word, previous: Word) -> int:
    return popcount(word & ~from_left(word, previous))


@kernel
def _euler(planes: Words, length: int, inner: Words, padded: Words) -> int:
    """`padded` is zeroed scratch for two planes, with a word and a row of background before each."""
    # Along x, a run of k cells has k - 1 cells between them, so each run adds 1 whatever its length.
    total = 0
    for z in range(len(planes)):
        plane, above, behind_above = planes[z], padded[z & 1], padded[~z & 1]
        here, behind = above[length:], behind_above[length:]
        for i in range(len(plane)):
            here[i + 1] = plane[i]
        for i in range(len(plane)):
            a, a0 = here[i + 1], here[i] & inner[i]
            b, b0, c, c0 = a & above[i + 1], a0 & above[i], a & behind[i + 1], a0 & behind[i]
            d, d0 = b & c & behind_above[i + 1], b0 & c0 & behind_above[i]
            total += _runs(a, a0) - _runs(b, b0) - _runs(c, c0) + _runs(d, d0)
    return total


@helper
def _cell_starts(words: Words, i: int, up: int, back: int, inner: bool) -> Word:
    """Where the runs of word i's cells start, that reach `up` and `back` by so many words."""
    cells, before = words[i] & words[i - up] & words[i - back] & words[i - up - back], ZERO
    if inner:
        before = words[i - 1] & words[i - 1 - up] & words[i - 1 - back] & words[i - 1 - up - back]
    return cells & ~from_left(cells, before)


@kernel
def _euler_by_component(words: Words, labels: Runs, height: int, length: int, totals: Indices) -> None:
    plane, run = height * length, ZERO
    for row in range(len(words) // max(1, length)):
        has_above, has_behind = row % height > 0, row >= height
        for i in range(row * length, (row + 1) * length):
            word, inner = words[i], i > row * length
            if not word:
                continue
            points = _cell_starts(words, i, 0, 0, inner)
            along_y = _cell_starts(words, i, length, 0, inner) if has_above else ZERO
            along_z = _cell_starts(words, i, 0, plane, inner) if has_behind else ZERO
            squares = _cell_starts(words, i, length, plane, inner) if has_above and has_behind else ZERO
            while word:
                bits = lowest_run(word)
                even, odd = popcount(points & bits) + popcount(squares & bits), popcount(along_y & bits)
                totals[labels[run]] += even - odd - popcount(along_z & bits)
                word ^= bits
                run += ONE


@kernel
def _find_seeds(planes: Words, length: int, solid: Words, seeds: Words) -> None:
    """The background voxels with no background among their 13 earlier neighbours, as far as their own word shows.

    `solid` is zeroed scratch for two planes of the voxels with foreground on either side, between rows of background.
    """
    for z in range(len(planes)):
        plane, found, above, behind_above = planes[z], seeds[z], solid[z & 1], solid[~z & 1]
        here, behind, behind_below = above[length:], behind_above[length:], behind_above[2 * length :]
        for i in range(len(plane)):
            here[i] = plane[i] & from_left(plane[i], FULL) & from_right(plane[i], FULL)
        for i in range(len(plane)):
            covered = from_left(plane[i], FULL) & above[i] & behind_above[i] & behind[i] & behind_below[i]
            found[i] = covered & ~plane[i]


@kernel
def _flood(words: Words, width: int, seeds: Words, flooded: Words, lists: Indices) -> int:
    """How many floods end without meeting a face, an earlier word or an earlier flood. No voxel is flooded twice."""
    depth, height, length = words.shape
    earlier, current, waiting, stack, visited = flooded[0], flooded[1], flooded[2], lists[0], lists[1]
    cavities = 0
    for start in range(len(seeds)):
        while seeds[start] and seeds[start] & ~earlier[start]:
            current[start] = waiting[start] = lowest_bit(seeds[start] & ~earlier[start])
            stack[0] = visited[0] = start
            stacked, reached, enclosed = 1, 1, True
            while stacked and enclosed:
                stacked -= 1
                i = stack[stacked]
                row, w = divmod(i, length)
                z, y = divmod(row, height)
                gaps = ~words[z, y, w]
                bits, waiting[i] = waiting[i] | (gaps & ~(gaps + waiting[i])), ZERO  # with the rest of their runs
                current[i] |= bits
                at_end = w == length - 1 and bits >> np.uint64((width - 1) & 63) != ZERO
                enclosed = 0 < z < depth - 1 and 0 < y < height - 1 and not at_end and not (w == 0 and bits & ONE)
                for k in range(27 if enclosed else 0):
                    dz, dy, dw = k // 9 - 1, k // 3 % 3 - 1, k % 3 - 1
                    near = bits | bits << ONE | bits >> ONE if dw == 0 else bits << TOP if dw < 0 else bits >> TOP
                    j = i + (dz * height + dy) * length + dw
                    fresh = near & ~words[z + dz, y + dy, w + dw] & ~current[j] if near else ZERO
                    if fresh and (j < start or fresh & earlier[j]):
                        enclosed = False
                        break
                    if fresh:
                        if not current[j]:
                            visited[reached], reached, waiting[j] = j, reached + 1, ZERO
                        if not waiting[j]:
                            stack[stacked], stacked = j, stacked + 1
                        current[j] |= fresh
                        waiting[j] |= fresh
            cavities += enclosed
            for k in range(reached):
                earlier[visited[k]] |= current[visited[k]]
                current[visited[k]] = ZERO
    return cavities


@kernel
def _enclosed(words: Words, first: Runs, labels: Runs, width: int, enclosed: Mask) -> Mask:
    depth, height, length = words.shape
    last_bit = ONE << np.uint64((width - 1) & 63)
    for z in range(depth):
        for y in range(height if length else 0):
            i = (z * height + y) * length
            if z == 0 or y == 0 or z == depth - 1 or y == height - 1:
                for run in range(first[i], first[i + length] if i + length < len(first) else len(labels)):
                    enclosed[labels[run]] = False
            if words[z, y, 0] & ONE:
                enclosed[labels[first[i]]] = False
            if words[z, y, length - 1] & last_bit:
                enclosed[labels[run_at(first[i + length - 1], words[z, y, length - 1], last_bit)]] = False
    return enclosed

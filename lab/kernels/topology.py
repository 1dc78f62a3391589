"""Betti numbers of a mask whose foreground is 6-connected and whose background is 26-connected."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from .bits import BitMask, Box, Mask, Shape
from .components import Components, label
from .jit import kernel
from .labelling import Runs, run_at
from .threads import cached
from .words import ONE, ZERO, Words, from_left, popcount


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
        components, cavities = self.components.count, int(self.is_cavity.sum())
        return components, components + cavities - euler_characteristic(self.mask), cavities


def euler_characteristic(mask: BitMask) -> int:
    """Vertices - edges + squares - cubes, where a cell exists when all its corners are foreground."""
    return _euler(mask.words)


@kernel
def _euler(words: Words) -> int:
    # Along x, a run of k cells has k - 1 cells between them, so each run adds 1 whatever its length.
    total = 0
    for z in range(words.shape[0]):
        for y in range(words.shape[1]):
            a0 = b0 = c0 = d0 = ZERO
            for w in range(words.shape[2]):
                a = words[z, y, w]
                b = a & words[z, y - 1, w] if y else ZERO
                c = a & words[z - 1, y, w] if z else ZERO
                d = b & c & words[z - 1, y - 1, w] if z and y else ZERO
                total += popcount(a & ~from_left(a, a0)) - popcount(b & ~from_left(b, b0))
                total += popcount(d & ~from_left(d, d0)) - popcount(c & ~from_left(c, c0))
                a0, b0, c0, d0 = a, b, c, d
    return total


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

"""The connected components of a mask: measuring them, looking them up, selecting some, and how two sets overlap."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .bits import BitMask, Box, Mask, Shape
from .jit import kernel
from .labelling import Runs, join_diagonals, join_faces, number_runs, number_sets, run_at
from .threads import cached
from .words import ONE, ZERO, Indices, Words, leading_zeros, lowest_bit, lowest_run, popcount, trailing_zeros

Connectivity = Literal[6, 18, 26]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_SMALL_TABLE = 1 << 16


def label(mask: BitMask, connectivity: Connectivity) -> "Components":
    """Find the components of a mask."""
    _, height, length = mask.words.shape
    words = mask.words.reshape(-1)
    first = np.empty(len(words), np.uint32)
    labels = np.arange(number_runs(words, first), dtype=np.uint32)
    join_faces(words, first, height, length, labels)
    if connectivity != 6:
        padded, found = np.zeros((2, 2, (height + 1) * length), np.uint64), np.empty(height * length, np.uint64)
        join_diagonals(words, first, height, length, connectivity == 26, padded, found, labels)
    return Components(mask, first, labels, number_sets(labels))


def faces_touched(boxes: Indices, shape: Shape) -> Mask:
    """For (n, 2, 3) boxes, whether each reaches the low and the high face of each axis."""
    return np.asarray(boxes == np.array([(0, 0, 0), shape]))


@dataclass(frozen=True, eq=False)
class Components:
    """Components numbered from 0 in raster order of their first voxels. Every table has one row for each."""

    mask: BitMask
    first: Runs
    """The number of each word's first run."""
    labels: Runs
    """Each run's component."""
    count: int

    @property
    def shape(self) -> Shape:
        return self.mask.shape

    @cached
    def sizes(self) -> Indices:
        return _sizes(self.mask.words.reshape(-1), self.labels, np.zeros(self.count, np.int64))

    @cached
    def boxes(self) -> Indices:
        """(n, 2, 3): each bounding box's first corner, and its end (exclusive)."""
        boxes = np.zeros((self.count, 2, 3), np.int64)
        boxes[:, 0] = self.mask.shape
        return _boxes(self.mask.words, self.labels, boxes)

    @cached
    def first_voxels(self) -> Indices:
        """(n, 3): each component's first voxel in raster order."""
        return self._voxels_of(_first_runs(self.labels, np.empty(self.count, np.int64)))

    @cached
    def last_voxels(self) -> Indices:
        """(n, 3): the first voxel of each component's last run, which sorts as its last voxel does."""
        runs = np.zeros(self.count, np.int64)
        np.maximum.at(runs, self.labels, np.arange(len(self.labels)))
        return self._voxels_of(runs)

    def _voxels_of(self, runs: Indices) -> Indices:
        words = np.searchsorted(self.first, runs.astype(np.uint32), side="right") - 1
        return _run_starts(self.mask.words, self.first, words, runs, np.empty((len(runs), 3), np.int64))

    def merging_order(self) -> Indices:
        """The components by the first edge that joins each to the background, as the volume fills in raster order.

        That edge comes from the voxel behind; on the first plane from above, and on its first row from the left.
        """
        # Beyond the first two planes, that is the order that they are numbered in.
        edges = np.full(self.count, 3 * self.mask.size)
        return np.argsort(_first_edges(self.mask.words[:2], self.mask.width, self.labels, edges), kind="stable")

    def box(self, component: int) -> Box:
        (z0, y0, x0), (z1, y1, x1) = self.boxes[component].tolist()
        return slice(z0, z1), slice(y0, y1), slice(x0, x1)

    def overlap(self, other: BitMask) -> Indices:
        """How many voxels of `other` each component holds."""
        counts = np.zeros(self.count, np.int64)
        return _overlap(self.mask.words.reshape(-1), self.first, self.labels, other.words.reshape(-1), counts)

    def at(self, points: Indices) -> Indices:
        """The component at each (z, y, x), or -1 on background."""
        points = np.ascontiguousarray(points, np.int64).reshape(-1, 3)
        return _at(self.mask.words, self.first, self.labels, points, np.full(len(points), -1, np.int64))

    def select(self, keep: Mask) -> BitMask:
        """The components for which `keep` is true."""
        return self._draw(np.ascontiguousarray(keep, np.bool_), (0, 0, 0), self.mask.words.shape, self.mask.width)

    def cut_out(self, component: int) -> BitMask:
        """One component alone, in its bounding box."""
        (z0, y0, x0), (z1, y1, x1) = self.boxes[component].tolist()
        keep = np.zeros(self.count, np.bool_)
        keep[component] = True
        length = -(-x1 // 64) - x0 // 64
        aligned = self._draw(keep, (z0, y0, x0 // 64), (z1 - z0, y1 - y0, length), 64 * length)
        return aligned.window((0, 0, x0 % 64), (z1 - z0, y1 - y0, x1 - x0))

    def points(self, component: int) -> Indices:
        """(n, 3): one component's voxels."""
        return np.asarray(self.cut_out(component).points() + self.boxes[component, 0])

    def _draw(self, keep: Mask, corner: Shape, shape: tuple[int, ...], width: int) -> BitMask:
        words = _select(self.mask.words, self.first, self.labels, keep, corner, np.empty(shape, np.uint64))
        return BitMask(words, width)

    def to_array(self) -> NDArray[np.uint32]:
        """A volume of labels as SciPy numbers them: 0 for background, then component + 1."""
        return _paint(self.mask.words, self.labels, np.zeros(self.mask.shape, np.uint32))


@kernel
def _sizes(words: Words, labels: Runs, sizes: Indices) -> Indices:
    run = ZERO
    for i in range(len(words)):
        word = words[i]
        while word:
            bits = lowest_run(word)
            sizes[labels[run]] += popcount(bits)
            word ^= bits
            run += ONE
    return sizes


@kernel
def _boxes(words: Words, labels: Runs, boxes: Indices) -> Indices:
    run = ZERO
    for z in range(words.shape[0]):
        for y in range(words.shape[1]):
            for w in range(words.shape[2]):
                word = words[z, y, w]
                while word:
                    bits, n = lowest_run(word), labels[run]
                    boxes[n, 0, 0], boxes[n, 1, 0] = min(boxes[n, 0, 0], z), z + 1
                    boxes[n, 0, 1], boxes[n, 1, 1] = min(boxes[n, 0, 1], y), max(boxes[n, 1, 1], y + 1)
                    boxes[n, 0, 2] = min(boxes[n, 0, 2], 64 * w + trailing_zeros(bits))
                    boxes[n, 1, 2] = max(boxes[n, 1, 2], 64 * w + 64 - leading_zeros(bits))
                    word ^= bits
                    run += ONE
    return boxes


@kernel
def _first_runs(labels: Runs, runs: Indices) -> Indices:
    run = 0
    for component in range(len(runs)):
        while labels[run] != component:
            run += 1
        runs[component] = run
    return runs


@kernel
def _run_starts(words: Words, first: Runs, in_words: Indices, runs: Indices, voxels: Indices) -> Indices:
    for i in range(len(runs)):
        row, w = divmod(in_words[i], words.shape[2])
        z, y = divmod(row, words.shape[1])
        word = words[z, y, w]
        for _ in range(runs[i] - first[in_words[i]]):
            word ^= lowest_run(word)
        voxels[i, 0], voxels[i, 1], voxels[i, 2] = z, y, 64 * w + trailing_zeros(word)
    return voxels


@kernel
def _first_edges(words: Words, width: int, labels: Runs, edges: Indices) -> Indices:
    """An edge is numbered 3 * position + axis, after its lower end."""
    run = ZERO
    for z in range(words.shape[0]):
        for y in range(words.shape[1]):
            for w in range(words.shape[2]):
                word = words[z, y, w]
                while word:
                    edge = 3 * (y * width + 64 * w + trailing_zeros(word)) + (0 if z else 1 - 3 * width if y else -1)
                    edges[labels[run]] = min(edges[labels[run]], edge)
                    word ^= lowest_run(word)
                    run += ONE
    return edges


@kernel
def _overlap(words: Words, first: Runs, labels: Runs, other: Words, counts: Indices) -> Indices:
    for i in range(len(words)):
        shared = words[i] & other[i]
        while shared:
            bits = lowest_run(shared)
            counts[labels[run_at(first[i], words[i], lowest_bit(bits))]] += popcount(bits)
            shared ^= bits
    return counts


@kernel
def _at(words: Words, first: Runs, labels: Runs, points: Indices, found: Indices) -> Indices:
    _, height, length = words.shape
    for k in range(len(points)):
        z, y, x = points[k, 0], points[k, 1], points[k, 2]
        word, bit = words[z, y, x >> 6], ONE << np.uint64(x & 63)
        if word & bit:
            found[k] = labels[run_at(first[(z * height + y) * length + (x >> 6)], word, bit)]
    return found


@kernel
def _select(words: Words, first: Runs, labels: Runs, keep: Mask, corner: Shape, kept: Words) -> Words:
    _, height, length = words.shape
    z0, y0, w0 = corner
    for z in range(kept.shape[0]):
        for y in range(kept.shape[1]):
            run = np.uint64(first[((z + z0) * height + y + y0) * length + w0]) if length else ZERO
            for w in range(kept.shape[2]):
                word, chosen = words[z + z0, y + y0, w + w0], ZERO
                while word:
                    bits = lowest_run(word)
                    chosen |= bits if keep[labels[run]] else ZERO
                    word ^= bits
                    run += ONE
                kept[z, y, w] = chosen
    return kept


@kernel
def _paint(words: Words, labels: Runs, volume: NDArray[np.uint32]) -> NDArray[np.uint32]:
    run = ZERO
    for z in range(words.shape[0]):
        for y in range(words.shape[1]):
            for w in range(words.shape[2]):
                word = words[z, y, w]
                while word:
                    bits = lowest_run(word)
                    for x in range(64 * w + trailing_zeros(bits), 64 * w + 64 - leading_zeros(bits)):
                        volume[z, y, x] = labels[run] + 1
                    word ^= bits
                    run += ONE
    return volume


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

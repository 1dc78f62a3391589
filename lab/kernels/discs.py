"""Drawing sheets of surfels as voxels, smoothly, and so that no two sheets touch.

Seen along one axis, a stretch of sheet is a map of heights. Each column of voxels takes a weighted mean of the planes
of the surfels round it. The plain union of their discs would ripple, and a ripple that grazes a border breaks up.
"""

import math
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .bits import BitMask, Shape
from .filters import Floats
from .jit import helper, kernel
from .threads import call_in_threads
from .vectors import Numbers
from .words import ONE, TOP, Indices, Words

BLEND = 1.3
"""Radii, out to which a surfel's plane counts."""
FACING = 0.85
"""Of a normal's largest component, from which a surfel counts as seen along another axis too."""

_ONE_LAYER = 5.0  # voxels between two planes, beyond which they are two layers of a fold
_BLOCK = 8  # columns, which the processor takes as one vector
_0 = np.float32(0)


class _Maps(NamedTuple):
    """One sheet's heights, in blocks of columns. A place has a block for each layer that lies there."""

    heads: Numbers
    """The first block at each place, or 0."""
    links: Numbers
    """For each block: the next at its place, that place, its axis, its row, and its first column."""
    levels: Floats
    """Each block's rough height."""
    sums: Floats
    """Four tables a block: the weights, the weighted heights and half thicknesses, and the claims."""

    @classmethod
    def empty(cls, shape: Shape, blocks: int) -> "_Maps":
        heads = np.zeros(6 * max(shape[:2]) * (max(shape[1:]) // _BLOCK + 1), np.int32)
        links, levels = np.empty((blocks, 5), np.int32), np.empty(blocks, np.float32)
        return cls(heads, links, levels, np.zeros(4 * _BLOCK * blocks, np.float32))


def draw_discs(
    positions: Floats, normals: Floats, thicknesses: Floats, sheets: Numbers, radius: float, shape: Shape
) -> BitMask:
    """Draw the columns within `radius` of each surfel, as seen along the axis that is nearest to its normal.

    Each sheet's surfels follow each other. A voxel that would touch an earlier sheet, even at a corner, is left out.
    """
    # With a word of margin all round, a voxel's neighbours need no test.
    words = np.zeros((2, *np.add(BitMask.empty(shape).words.shape, 2)), np.uint64)
    drawn, near = words.reshape(2, -1)
    steps, sizes = np.array([8 * words.strides[1], 8 * words.strides[2], 1]), np.array(shape)
    bounds = [0, *(np.flatnonzero(np.diff(sheets)) + 1).tolist(), len(sheets)]
    spare = int(3 * (2 * BLEND * radius + 1) * (2 * BLEND * radius / _BLOCK + 2)) + 1  # what one surfel can need
    capacity = 8 * np.diff(bounds).max() + 2 * spare
    idle: list[tuple[_Maps, Words, Indices]] = []  # scratch, which each sheet leaves as it found it

    def draw_alone(start: int, stop: int) -> tuple[Indices, Words]:
        """The words that a sheet has voxels in, and those voxels."""
        try:
            maps, fresh, touched = idle.pop()
        except IndexError:
            maps, fresh, touched = (
                _Maps.empty(shape, capacity),
                np.zeros(len(drawn), np.uint64),
                np.empty(len(drawn) + 1, int),
            )
        count = 0
        while start < stop:  # once, unless the surfels lie so scattered that the blocks run out
            own = positions[start:stop], normals[start:stop], thicknesses[start:stop]
            done, blocks = _blend(*own, np.float32(radius), sizes, maps, capacity - spare)
            start, count = start + done, _fill_columns(maps, blocks, sizes, steps, fresh, touched, count)
        places = touched[:count].copy()
        voxels, fresh[places] = fresh[places], 0
        idle.append((maps, fresh, touched))
        return places, voxels

    calls = (partial(draw_alone, *span) for span in pairwise(bounds))
    for places, voxels in call_in_threads(*calls, voxels=math.prod(shape)):
        _settle(places, voxels, steps, drawn, near)
    return BitMask(words[0, 1:-1, 1:-1, 1:-1].copy(), shape[2])


@helper
def _across(axis: int) -> tuple[int, int]:
    return int(axis == 0), 2 - (axis == 2)


@kernel
def _blend(
    positions: Floats, normals: Floats, thicknesses: Floats, radius: np.float32, shape: Indices, maps: _Maps, most: int
) -> tuple[int, int]:
    """Add surfels to the maps while there are under `most` blocks. Returns how many surfels and blocks that was."""
    heads, links, levels, sums = maps
    reach, blocks, i = radius * np.float32(BLEND), 0, 0
    while i < len(positions) and blocks < most:
        largest = max(abs(normals[i, 0]), abs(normals[i, 1]), abs(normals[i, 2]))
        for axis in range(3):
            rise, (a, b) = normals[i, axis], _across(axis)
            if abs(rise) < FACING * largest:
                continue
            half, claim = thicknesses[i] / (abs(rise) + abs(rise)), radius * radius if abs(rise) == largest else -radius
            at_u, at_v, slope_u, slope_v = positions[i, a], positions[i, b], normals[i, a] / rise, normals[i, b] / rise
            first, last = (
                max(math.ceil(at_v - reach), 0) // _BLOCK,
                min(math.floor(at_v + reach), shape[b] - 1) // _BLOCK,
            )
            for u in range(max(math.ceil(at_u - reach), 0), min(math.ceil(at_u + reach), shape[a])):
                du = np.float32(u) - at_u
                # The two sides of a fold face opposite ways, and have a map each.
                row = (2 * axis + (rise > 0)) * (len(heads) // 6) + u * (shape[b] // _BLOCK + 1)
                for part in range(first, last + 1):
                    start, place = np.float32(part * _BLOCK) - at_v, np.uint64(row + part)
                    level = positions[i, axis] - slope_u * du - slope_v * start
                    block, middle = np.uint64(heads[place]), level - slope_v * np.float32(_BLOCK / 2)
                    while block and abs(levels[block] - middle) > _ONE_LAYER:
                        block = np.uint64(links[block, 0])
                    if not block:
                        blocks += 1
                        block, levels[blocks], links[blocks, 0], heads[place] = (
                            np.uint64(blocks),
                            middle,
                            heads[place],
                            blocks,
                        )
                        links[block, 1], links[block, 2], links[block, 3], links[block, 4] = (
                            place,
                            axis,
                            u,
                            part * _BLOCK,
                        )
                    own = sums[block * np.uint64(4 * _BLOCK) :]
                    for k in range(_BLOCK):
                        dv = np.float32(np.int32(k))
                        distance = du * du + (start + dv) * (start + dv)
                        weight = reach * reach - distance if distance < reach * reach else _0
                        own[k] += weight * weight
                        own[k + _BLOCK] += weight * weight * (level - slope_v * dv)
                        own[k + 2 * _BLOCK] += weight * weight * half
                        own[k + 3 * _BLOCK] += weight if distance <= claim else _0
        i += 1
    return i, blocks


@kernel
def _fill_columns(
    maps: _Maps, blocks: int, shape: Indices, steps: Indices, fresh: Words, touched: Indices, count: int
) -> int:
    """Empty the maps into `fresh`, whose first `count` words are listed in `touched`. `steps` are in bits."""
    heads, links, _, sums = maps
    for block in range(1, blocks + 1):
        heads[links[block, 1]], axis, u, v = 0, links[block, 2], links[block, 3], links[block, 4]
        (a, b), own = _across(axis), sums[4 * _BLOCK * block :]
        step, size, across = steps[axis], shape[axis], steps[b]
        corner = (u + 1) * steps[a] + (v + 1) * across + step + 63
        for k in range(min(_BLOCK, shape[b] - v)):
            if own[k + 3 * _BLOCK] > 0:
                height, half = own[k + _BLOCK] / own[k], own[k + 2 * _BLOCK] / own[k]
                for t in range(max(math.ceil(height - half), 0), min(math.ceil(height + half), size)):
                    bit = np.uint64(corner + k * across + t * step)
                    word = bit >> np.uint64(6)
                    touched[np.uint64(count)] = word
                    count += fresh[word] == 0
                    fresh[word] |= ONE << (bit & TOP)
        for k in range(4 * _BLOCK):
            own[k] = 0
    return count


@kernel
def _settle(places: Indices, voxels: Words, steps: Indices, drawn: Words, near: Words) -> None:
    """Add a sheet to `drawn`, less what is `near` the others, and mark what is near it."""
    for k in range(len(places)):
        voxels[k] &= ~near[np.uint64(places[k])]
    for k in range(len(places)):
        i, word = places[k], voxels[k]
        drawn[i] |= word
        for turn in range(9):
            j = np.uint64(i + ((turn // 3 - 1) * steps[0] + (turn % 3 - 1) * steps[1] >> 6))
            near[j] |= word | word << ONE | word >> ONE
            if word << TOP | word >> TOP:
                near[j - ONE] |= word << TOP
                near[j + ONE] |= word >> TOP

"""Dilation and erosion of packed masks."""

from collections.abc import Sequence

import numpy as np

from .bits import BitMask
from .jit import kernel
from .words import FULL, ZERO, Indices, Words, from_left, from_right

Footprint = Indices
"""Rows of (dz, dy, half-width): the footprint holds (dz, dy, dx) for every |dx| up to the half-width."""


def ball(radius: float, spacing: Sequence[float] = (1, 1, 1), within: Sequence[int] | None = None) -> Footprint:
    """The offsets at most `radius` away. Those too long to matter in a volume of shape `within` are left out."""
    limits = within or (np.inf,) * 3
    z, y, x = (int(min(radius / step + 1, limit)) for step, limit in zip(spacing, limits, strict=True))
    dz, dy = np.mgrid[-z : z + 1, -y : y + 1].reshape(2, -1)
    # The same sum in the same order as SciPy's distance transform, so that ties at the radius fall the same way.
    in_plane = (dz * spacing[0]) ** 2 + (dy * spacing[1]) ** 2
    half_widths = np.full(len(dz), -1)
    for dx in range(x + 1):
        half_widths[np.sqrt(in_plane + (dx * spacing[2]) ** 2) <= radius] = dx
    return np.column_stack([dz, dy, half_widths])[half_widths >= 0]


def box(z_radius: int, y_radius: int, x_radius: int) -> Footprint:
    dz, dy = np.mgrid[-z_radius : z_radius + 1, -y_radius : y_radius + 1].reshape(2, -1)
    return np.column_stack([dz, dy, np.full(len(dz), x_radius)])


def disk(radius: float) -> Footprint:
    """A ball's slice at dz = 0."""
    rows = ball(radius)
    return np.asarray(rows[rows[:, 0] == 0])


def dilate(mask: BitMask, *footprints: Footprint) -> BitMask:
    """Dilate by each footprint in turn: a disk and then a line make a cylinder."""
    for footprint in footprints:
        widest_first = np.ascontiguousarray(footprint[np.argsort(-footprint[:, 2])], np.int64)
        depth, height, length = mask.words.shape
        grown = np.zeros((depth, height * length), np.uint64)
        inner = np.tile(np.where(np.arange(length) > 0, FULL, ZERO), height + 1)
        _dilate(
            mask.words.reshape(grown.shape), length, widest_first, inner, np.zeros(grown.shape[1] + 2, np.uint64), grown
        )
        mask = BitMask.trimmed(grown.reshape(mask.words.shape), mask.width)
    return mask


def erode(mask: BitMask, *footprints: Footprint) -> BitMask:
    """Erode as if the outside were foreground, so that nothing is eaten from the volume's faces."""
    return ~dilate(~mask, *footprints)


@kernel
def _dilate(planes: Words, row_length: int, footprint: Footprint, inner: Words, padded: Words, grown: Words) -> None:
    """Widest rows first, widening by one between widths: each row of the footprint then costs one OR a word.

    `inner` is all ones for each word of a plane that has another before it in its row.
    """
    depth, size = planes.shape
    for z in range(depth):
        plane = grown[z]
        for k in range(len(footprint)):
            source_z, shift = z + footprint[k, 0], footprint[k, 1] * row_length
            if 0 <= source_z < depth and abs(shift) < size:
                source, target = planes[source_z, max(shift, 0) :], plane[max(-shift, 0) :]
                for i in range(size - abs(shift)):
                    target[i] |= source[i]
            for _ in range(footprint[k, 2] - (footprint[k + 1, 2] if k + 1 < len(footprint) else 0)):
                for i in range(size):
                    padded[i + 1] = plane[i]
                for i in range(size):
                    word = padded[i + 1]
                    plane[i] = (
                        word | from_left(word, padded[i] & inner[i]) | from_right(word, padded[i + 2] & inner[i + 1])
                    )

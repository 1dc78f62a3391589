"""Blending overlapping patches into one volume."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from ..errors import InputError
from ..volumes.stored import Shape, shape_text

if TYPE_CHECKING:
    from ..kernels.bits import Mask, Probabilities

_SIGMAS_PER_SIDE = 8  # as in nnU-Net


class Stitcher:
    """A weighted mean of patches. A patch counts most at its centre, where the model saw the most context."""

    def __init__(self, shape: Shape) -> None:
        self._mean = np.zeros(shape, np.float32)
        self._weight = np.zeros(shape, np.float32)

    def add(self, patch: "Probabilities", corner: Sequence[int]) -> None:
        """Blend in a patch whose first voxel is at `corner`. What overhangs the far faces is dropped as padding."""
        if not all(0 <= start < length for start, length in zip(corner, self._mean.shape, strict=True)):
            raise InputError(f"the corner {tuple(corner)} lies outside the volume of {shape_text(self._mean.shape)}")
        box = tuple(slice(start, start + length) for start, length in zip(corner, patch.shape, strict=True))
        mean, total = self._mean[box], self._weight[box]
        inside = tuple(map(slice, mean.shape))
        weight = _bell(patch.shape)[inside]
        # A running mean, unlike a ratio of sums, returns exactly the value that overlapping patches agree on.
        for z, values in enumerate(patch[inside]):  # slice by slice, to stay in the CPU's cache
            total[z] += weight[z]
            mean[z] += (values - mean[z]) * (weight[z] / total[z])

    def finish(self) -> tuple["Probabilities", "Mask | None"]:
        """The blend, which is 0 where no patch covered it, and those voxels if there are any."""
        return np.clip(self._mean, 0, 1, out=self._mean), None if self._weight.all() else self._weight == 0


@lru_cache(maxsize=2)
def _bell(shape: Shape) -> "Probabilities":
    z, y, x = (np.exp(-0.5 * ((np.arange(n) - (n - 1) / 2) * _SIGMAS_PER_SIDE / n) ** 2) for n in shape)
    return np.asarray(z[:, None, None] * np.outer(y, x), np.float32)

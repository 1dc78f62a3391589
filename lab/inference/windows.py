"""Running a model over a volume in sliding windows."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..volumes.encoding import activate, as_probabilities
from ..volumes.stored import Axes, Shape, naming, shape_text
from .stitching import Stitcher

if TYPE_CHECKING:
    from ..kernels.bits import Probabilities

NORMALIZATIONS = ("none", "zscore", "unit")
"""The values as stored; less the volume's mean, over its standard deviation; over the largest of their integer type."""

Network = Callable[[NDArray[np.float32]], Any]
"""A float32 (z, y, x) window in; its prediction out, with or without a class axis."""

_MIRRORINGS = [axes for count in range(4) for axes in itertools.combinations(range(3), count)]


@dataclass(frozen=True)
class Sliding:
    """How a volume is shown to a model, and how its answers are read."""

    window: Shape
    overlap: float = 0.5
    mirror: bool = False
    normalize: str = "none"
    activation: str | None = None

    def corners(self, shape: Shape) -> list[tuple[int, ...]]:
        """Evenly spread windows that reach every face, and overlap by at least `overlap`."""
        starts = []
        for length, side in zip(shape, self.window, strict=True):
            room = max(0, length - side)
            steps = math.ceil(room / max(1, int(side * (1 - self.overlap))))
            starts.append([step * room // max(1, steps) for step in range(steps + 1)])
        return list(itertools.product(*starts))

    def predict(self, network: Network, volume: NDArray[Any]) -> "Probabilities":
        shift, scale = _normalization(volume, self.normalize)
        stitcher = Stitcher(volume.shape)
        for corner in self.corners(volume.shape):
            part = volume[tuple(slice(start, start + side) for start, side in zip(corner, self.window, strict=True))]
            window = np.subtract(part, shift, dtype=np.float32) / scale
            if part.shape != self.window:
                window = np.pad(window, [(0, side - n) for side, n in zip(self.window, part.shape, strict=True)])
            stitcher.add(self._mirrored(network, window) if self.mirror else self._ask(network, window), corner)
        return stitcher.finish()[0]

    def _mirrored(self, network: Network, window: NDArray[np.float32]) -> "Probabilities":
        total = np.zeros(window.shape)
        for axes in _MIRRORINGS:
            total += np.flip(self._ask(network, np.flip(window, axes).copy()), axes)
        return (total / len(_MIRRORINGS)).astype(np.float32)

    def _ask(self, network: Network, window: NDArray[np.float32]) -> "Probabilities":
        answer = np.asarray(network(np.ascontiguousarray(window)))
        with naming("the model's output"):
            axes = Axes.of(answer.shape)
            if axes.shape != window.shape:
                raise InputError(
                    f"has shape {answer.shape}, which does not match its {shape_text(window.shape)} window"
                )
            return activate(answer, self.activation) if self.activation else as_probabilities(answer[axes.index()])


def _normalization(volume: NDArray[Any], how: str) -> tuple[np.float32, np.float32]:
    if how == "zscore":
        mean = volume.mean(dtype=np.float64)
        variance = sum(np.square(plane - mean).sum() for plane in volume) / volume.size
        return np.float32(mean), np.float32(math.sqrt(variance) or 1)
    whole_numbers = how == "unit" and volume.dtype.kind in "iu"
    return np.float32(0), np.float32(np.iinfo(volume.dtype).max if whole_numbers else 1)

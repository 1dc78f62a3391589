"""Running a model over scans in sliding windows."""

import itertools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, SheetlabError
from ..io.claim import Claim
from ..volumes.cache import Origin, add_to_cache
from ..volumes.cases import Case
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


def partition(cases: Sequence[Case], count: int) -> list[list[Case]]:
    """Shares of about equal work: each case, the largest first, joins the share with the fewest voxels."""
    shares: list[list[Case]] = [[] for _ in range(count)]
    voxels = [0] * count
    for case in sorted(cases, key=lambda case: -math.prod(case.shape)):
        lightest = voxels.index(min(voxels))
        shares[lightest].append(case)
        voxels[lightest] += math.prod(case.shape)
    return shares


def predict_share(
    load: Callable[[str], Network],
    sliding: Sliding,
    claim: Claim,
    origins: Mapping[str, Origin],
    task: tuple[str, list[Case]],
) -> list[str]:
    """Predict one device's cases, and list the scans that could not be read. A failing model stops it at once."""
    device, cases = task
    network = load(device)
    problems = []
    for number, case in enumerate(cases, start=1):
        origin = origins[case.id].to_data()
        try:
            volume = _load_scan(case)
        except InputError as error:
            problems.append(str(error))
            continue
        try:
            probabilities = sliding.predict(network, volume)
        except SheetlabError as error:
            raise type(error)(f"{case.sources[0][1]}: {error}") from error.__cause__
        add_to_cache(claim, case.id, origin, (probabilities, "probability", None))
        print(f"{device}: predicted {case.id!r} ({number} of {len(cases)})", file=sys.stderr)
    return problems


def _load_scan(case: Case) -> Any:
    with case.sources[0][1].open() as stored:
        if Axes.of(stored.shape).classes is not None:
            raise InputError(f"has shape {stored.shape}; save the scan as (z, y, x), with one channel")
        volume = stored.read_surface()
        if volume.dtype.kind not in "biuf" or (volume.dtype.kind == "f" and not np.isfinite(volume).all()):
            raise InputError("holds NaN, infinite or non-numeric values; replace them")
        return volume

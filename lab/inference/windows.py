"""Running a model over scans in sliding windows."""

import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, SheetlabError, naming
from ..io.claim import Claim
from ..volumes.cache import Origin, add_to_cache
from ..volumes.encoding import (
    ACTIVATED_ALREADY,
    activate,
    as_probabilities,
    could_be_logits,
    decide_encoding,
    decode,
    within_survey,
)
from ..volumes.read import Location
from ..volumes.stored import Axes, Shape, shape_text
from .models import Model, Network
from .stitching import Stitcher

if TYPE_CHECKING:
    from ..kernels.bits import Probabilities

NORMALIZATIONS = ("none", "zscore", "unit")
"""The values as stored; less the volume's mean, over its standard deviation; over the largest of their integer type."""

_MIRRORINGS = [axes for count in range(4) for axes in itertools.combinations(range(3), count)]


@dataclass(frozen=True)
class Sliding:
    """How a volume is shown to a model, and how its answers are read."""

    window: Shape
    overlap: float = 0.5
    mirror: bool = False
    normalize: str = "none"
    activation: str | None = None
    encoding: str | None = None
    channel: int | None = None

    def corners(self, shape: Shape) -> list[tuple[int, ...]]:
        """Evenly spread windows that reach every face, and overlap by at least `overlap`."""
        starts = []
        for length, side in zip(shape, self.window, strict=True):
            room = max(0, length - side)
            steps = math.ceil(room / max(1, int(side * (1 - self.overlap))))
            starts.append([step * room // max(1, steps) for step in range(steps + 1)])
        return list(itertools.product(*starts))

    def windows(self, volume: NDArray[Any]) -> Iterator[tuple[tuple[int, ...], NDArray[np.float32]]]:
        """Each corner and its window, normalised and padded."""
        shift, scale = _normalization(volume, self.normalize)
        for corner in self.corners(volume.shape):
            part = volume[tuple(slice(start, start + side) for start, side in zip(corner, self.window, strict=True))]
            window = np.subtract(part, shift, dtype=np.float32, order="C") / scale
            if part.shape != self.window:
                window = np.pad(window, [(0, side - n) for side, n in zip(self.window, part.shape, strict=True)])
            yield corner, window

    def predict(
        self, network: Network, volume: NDArray[Any], encoding: Callable[[], str] | None = None
    ) -> "Probabilities":
        """Blend the model's answers. `encoding` gives its encoding if need be; by default this volume decides."""
        encoding = encoding or cache(partial(self.find_encoding, network, [volume]))
        stitcher, any_logits = Stitcher(volume.shape), False
        mirrorings = _MIRRORINGS if self.mirror else _MIRRORINGS[:1]
        with naming("the model's output"):
            for corner, window in self.windows(volume):
                total = np.zeros(window.shape) if self.mirror else None
                for flips in mirrorings:
                    answer, axes = self._ask(network, np.flip(window, flips).copy() if self.mirror else window)
                    any_logits = any_logits or bool(self.activation and could_be_logits(answer))
                    probabilities = self._probabilities(answer, axes, encoding)
                    if total is not None:
                        total += np.flip(probabilities, flips)
                stitcher.add(probabilities if total is None else (total / len(mirrorings)).astype(np.float32), corner)
            if self.activation and not any_logits:
                raise InputError(ACTIVATED_ALREADY)
        return stitcher.finish()[0]

    def find_encoding(self, network: Network, volumes: Iterable[NDArray[Any]]) -> str:
        """Of a model that answers in whole numbers: alone, a window of air would pass for a mask."""
        answers = (self._ask(network, window) for volume in volumes for _, window in self.windows(volume))
        return decide_encoding(within_survey(answer[axes.index()] for answer, axes in answers), self.encoding)

    def _ask(self, network: Network, window: NDArray[np.float32]) -> tuple[NDArray[Any], Axes]:
        answer = np.asarray(network(window))
        axes = Axes.of(answer.shape, channel=self.channel)
        if axes.shape != window.shape:
            raise InputError(f"has shape {answer.shape}, which does not match its {shape_text(window.shape)} window")
        return answer, axes

    def _probabilities(self, answer: NDArray[Any], axes: Axes, encoding: Callable[[], str]) -> "Probabilities":
        if self.activation:
            return activate(answer, self.activation, axes)
        surface = answer[axes.index()]
        return decode(surface, encoding()) if surface.dtype.kind in "iu" or self.encoding else as_probabilities(surface)


def _normalization(volume: NDArray[Any], how: str) -> tuple[np.float32, np.float32]:
    if how == "zscore":
        mean = volume.mean(dtype=np.float64)
        variance = sum(np.square(plane - mean).sum() for plane in volume) / volume.size
        return np.float32(mean), np.float32(math.sqrt(variance) or 1)
    whole_numbers = how == "unit" and volume.dtype.kind in "iu"
    return np.float32(0), np.float32(np.iinfo(volume.dtype).max if whole_numbers else 1)


def partition(scans: Mapping[str, Location], count: int) -> list[list[str]]:
    """Shares of about equal work: each scan, the largest first, joins the share with the fewest voxels."""
    sizes = {name: math.prod(scan.header.axes.shape) for name, scan in scans.items()}
    shares: list[list[str]] = [[] for _ in range(count)]
    voxels = [0] * count
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        lightest = voxels.index(min(voxels))
        shares[lightest].append(name)
        voxels[lightest] += sizes[name]
    return shares


@dataclass(frozen=True)
class Inference:
    """What each device does."""

    model: Model
    sliding: Sliding
    scans: Mapping[str, Location]
    """All of the folder's, so that every device and every run finds the same encoding for the model."""
    origins: Mapping[str, Origin]
    claim: Claim

    def predict_share(self, task: tuple[str, list[str]]) -> list[str]:
        """Predict some cases, and list the scans that could not be read. A failing model stops it at once."""
        device, names = task
        network = self.model.load(device)
        encoding = cache(partial(self.sliding.find_encoding, network, self._readable_scans()))
        problems = []
        for number, name in enumerate(names, start=1):
            origin = self.origins[name].to_data()
            try:
                volume = _load_scan(self.scans[name])
            except InputError as error:
                problems.append(str(error))
                continue
            try:
                probabilities = self.sliding.predict(network, volume, encoding)
            except SheetlabError as error:
                raise type(error)(f"{self.scans[name]}: {error}") from error.__cause__
            origin["model_files"] = self.model.files_read()
            add_to_cache(self.claim, name, origin, (probabilities, "probability", None))
            print(f"{device}: predicted {name!r} ({number} of {len(names)})", file=sys.stderr)
        return problems

    def _readable_scans(self) -> Iterator[NDArray[Any]]:
        for scan in self.scans.values():
            with suppress(InputError):
                yield _load_scan(scan)


def _load_scan(scan: Location) -> NDArray[Any]:
    with scan.open() as stored:
        if stored.axes.classes is not None:
            raise InputError(f"has shape {stored.shape}; save the scan as (z, y, x), with one channel")
        volume = stored.read_surface()
        if volume.dtype.kind not in "biuf" or (volume.dtype.kind == "f" and not np.isfinite(volume).all()):
            raise InputError("holds NaN, infinite or non-numeric values; replace them")
        return volume

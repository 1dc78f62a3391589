"""From a softmax volume to a detection map, by the rules of report-guided-annotation."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...errors import InputError, known_name
from ...kernels.bits import BitMask
from ...kernels.components import Components, label
from ...kernels.morphology import box, dilate
from ..common import Doubles

MODES = ("static", "dynamic-fast", "dynamic", "dynamic-v2")
STATIC_THRESHOLD = 0.1

Volume: TypeAlias = NDArray[Any]

_FAINTEST_PEAK = 0.01


def as_volume(array: ArrayLike) -> Volume:
    volume = np.asarray(array)
    if volume.ndim != 3 or not volume.size or volume.dtype.kind not in "biuf":
        raise InputError(f"expected a 3D volume of real numbers, found {volume.dtype} of shape {volume.shape}")
    if volume.dtype.kind == "f" and not (np.isfinite(volume.min()) and np.isfinite(volume.max())):
        raise InputError("holds NaN or infinite values")
    return volume


@dataclass(frozen=True)
class Blobs:
    """The voxels of a mask's components, so that measuring them costs no further pass over the volume."""

    components: Components
    voxels: tuple[NDArray[np.int64], ...]
    owners: NDArray[np.int64]
    values: Doubles

    @classmethod
    def of(cls, volume: Volume, components: Components, among: NDArray[np.bool_] | None = None) -> "Blobs":
        points = (components.mask if among is None else components.select(among)).points()
        return cls(components, tuple(points.T), components.at(points), volume[tuple(points.T)].astype(np.float64))

    def maxima(self) -> Doubles:
        found = np.full(self.components.count, -np.inf)
        np.maximum.at(found, self.owners, self.values)
        return found

    def means(self) -> Doubles:
        return np.bincount(self.owners, self.values, self.components.count) / self.components.sizes


@dataclass(frozen=True)
class Candidate:
    index: int
    confidence: float
    voxels: int


@dataclass(frozen=True)
class Extraction:
    detection_map: Volume
    candidates: list[Candidate]
    indices: NDArray[np.int32]
    """Each candidate's index in its voxels, and 0 elsewhere."""


@dataclass(frozen=True)
class Extractor:
    """Call it on a softmax volume. The defaults are the reference's."""

    mode: str = "dynamic-fast"
    """One of `MODES`. With the suffix `-mean`, a candidate's confidence is its mean rather than its maximum."""
    threshold: float | None = None
    """For `static` only; 0.1 unless given."""
    min_voxels: int = 10
    """A candidate must have more voxels than this."""
    max_candidates: int = 5
    """For `dynamic` and `dynamic-v2`, as is `remove_adjacent`."""
    factor: float = 2.5
    """The dynamic modes cut at the peak over this."""
    decimals: int | None = None
    remove_adjacent: bool = True

    def __post_init__(self) -> None:
        modes = [mode + suffix for suffix in ("", "-mean") for mode in MODES]
        object.__setattr__(self, "mode", known_name("mode", self.mode, modes))
        if self.threshold is not None and not (self.mode.startswith("static") and 0 <= self.threshold < np.inf):
            raise InputError(
                f"a threshold goes with the static mode and is 0 or more, not {self.threshold} with {self.mode}"
            )
        if not 1.0001 <= self.factor <= 1e6:
            raise InputError(f"the factor must be above 1 (from 1.0001 to a million), not {self.factor}")
        if self.min_voxels < 0 or self.max_candidates < 1 or not 0 <= (self.decimals or 0) <= 15:
            raise InputError("min_voxels must be 0 or more, max_candidates 1 or more, and decimals from 0 to 15")

    def __call__(self, softmax: ArrayLike) -> Extraction:
        volume = as_volume(softmax)
        # Thresholds are taken and compared in the volume's own precision, as the reference does.
        volume = volume.astype(np.float64 if volume.dtype.char in "dg" else np.float32, order="C", copy=False)
        found = Extraction(np.zeros(volume.shape, volume.dtype), [], np.zeros(volume.shape, np.int32))
        if self.mode.startswith("static"):
            self._cut_once(volume, STATIC_THRESHOLD if self.threshold is None else float(self.threshold), found)
        elif self.mode.startswith("dynamic-fast"):
            self._cut_once(volume, volume.max() / float(self.factor), found)
        else:
            self._cut_repeatedly(volume.copy(), found)
        return found

    def _cut(self, volume: Volume, threshold: float) -> tuple[Blobs, Doubles]:
        """The large components at a threshold, and every component's confidence: 0 for the small ones."""
        components = label(
            BitMask.where(volume, *((np.greater_equal, threshold) if threshold > 0 else (np.greater, 0))), 26
        )
        large = components.sizes > self.min_voxels
        blobs = Blobs.of(volume, components, large)
        confidences = np.where(large, blobs.means() if self.mode.endswith("-mean") else blobs.maxima(), 0)
        return blobs, confidences if self.decimals is None else confidences.round(self.decimals)

    def _cut_once(self, volume: Volume, threshold: float, found: Extraction) -> None:
        blobs, confidences = self._cut(volume, threshold)
        found.detection_map[blobs.voxels] = confidences[blobs.owners]
        found.indices[blobs.voxels] = blobs.owners + 1
        sizes = blobs.components.sizes
        for i in np.flatnonzero(sizes > self.min_voxels).tolist():
            found.candidates.append(Candidate(i + 1, float(confidences[i]), int(sizes[i])))

    def _cut_repeatedly(self, working: Volume, found: Extraction) -> None:
        beside_kept = BitMask.empty(working.shape)
        while len(found.candidates) < self.max_candidates and (peak := working.max()) >= _FAINTEST_PEAK:
            threshold = peak / float(self.factor)
            blobs, confidences = self._cut(working, threshold)
            confidences = confidences.astype(working.dtype)  # ties are judged as the map would store them
            best = int(confidences.argmax())
            if confidences[best] == 0:
                if "v2" not in self.mode:
                    break
                working[working > threshold] = 0
                continue
            chosen = blobs.owners == best
            voxels = tuple(axis[chosen] for axis in blobs.voxels)
            working[voxels] = 0
            mask = blobs.components.select(np.arange(len(confidences)) == best)
            if not (self.remove_adjacent and (mask & beside_kept).any()):
                index = len(found.candidates) + 1
                found.candidates.append(Candidate(index, float(confidences[best]), len(voxels[0])))
                found.detection_map[voxels], found.indices[voxels] = confidences[best], index
                beside_kept |= dilate(mask, box(1, 1, 1))

"""Scroll-like cases with the faults of real predictions, for the demo, the tests and the benchmarks."""

from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray

from .io.files import PathLike, replacing
from .kernels.bits import Probabilities
from .volumes.cache import write_volume

Field = NDArray[np.float32]

_HALF_THICKNESS = 1.5
_RIM = 3
_FAULTS_PER_VOXEL = 2.5e-5


def simulate_case(seed: int, size: int, bias: float = 0.0) -> tuple[Probabilities, NDArray[np.uint8]]:
    """A cube of wrapped sheets: a prediction with holes, bridges and dust, and its Kaggle-style label.

    `bias` is added to the prediction's logits: 1.5 makes a model that over-predicts, -1.5 one that under-predicts.
    """
    rng = np.random.default_rng(seed)
    pitch = rng.uniform(11, 15)
    winding = _winding(rng, size, pitch)
    sheet = np.rint(winding)
    distance = (winding - sheet) * pitch

    label = (np.abs(distance) <= _HALF_THICKNESS).astype(np.uint8)
    unlabelled = np.ones(label.shape, np.bool_)
    unlabelled[(slice(_RIM, -_RIM),) * 3] = False
    label[unlabelled | (sheet % 7 == rng.integers(7))] = 2

    distance += 0.4 * _waves(rng, size, 25)
    logits = np.minimum(2.4 * (_HALF_THICKNESS + 0.4 - np.abs(distance)), 3.2) + 0.5 * _waves(rng, size, 9)
    np.maximum(logits, -6, out=logits)
    faults = max(2, round(_FAULTS_PER_VOXEL * size**3))
    for centre in _places(rng, np.abs(distance) < 0.5, faults):  # holes
        _add_blob(logits, centre, rng.uniform(2, 4), -rng.uniform(3.5, 7))
    between = np.abs(distance) > 0.45 * pitch
    for centre in _places(rng, between, faults // 4 + 1):  # bridges
        _raise_to_rod(logits, centre, _normal(winding, centre), pitch / 2, rng.uniform(0.3, 1.5))
    for centre in _places(rng, between, faults):  # dust
        _add_blob(logits, centre, rng.uniform(1, 2), rng.uniform(6.5, 9))
    logits += bias
    # In steps of 1/255, so that the case is the same once it is stored as uint8.
    return (np.rint(255 / (1 + np.exp(-logits))) / 255).astype(np.float32), label


def write_cases(folder: PathLike, *, count: int, size: int, seed: int, bias: float = 0.0) -> None:
    """Write `predictions/caseNN.zarr` and `labels/caseNN.tif` under `folder`."""
    for number in range(1, count + 1):
        probabilities, label = simulate_case(1000 * seed + number, size, bias)
        name = f"case{number:02}"
        write_volume(Path(folder, "predictions", f"{name}.zarr"), np.rint(probabilities * 255).astype(np.uint8))
        with replacing(Path(folder, "labels", f"{name}.tif")) as draft:
            tifffile.imwrite(draft, label, photometric="minisblack", compression="lzw")


def _winding(rng: np.random.Generator, size: int, pitch: float) -> Field:
    """Turns of the scroll from its axis, which runs along z outside the cube. Sheets lie at whole numbers."""
    y, x = np.ogrid[:size, :size]
    angle, away = rng.uniform(0, 2 * np.pi), rng.uniform(1.0, 2.5) * size
    radius = np.hypot(y - size / 2 + away * np.sin(angle), x - size / 2 + away * np.cos(angle)).astype(np.float32)
    return np.asarray((radius + 2.0 * _waves(rng, size, 110) + 0.5 * _waves(rng, size, 40)) / pitch)


def _waves(rng: np.random.Generator, size: int, wavelength: float) -> Field:
    """A smooth random field of unit variance: a sum of products of waves, which one matrix product builds."""
    terms = 12
    frequencies = rng.normal(0, 2 * np.pi / wavelength / np.sqrt(3), (3, terms, 1))
    z, y, x = np.cos(frequencies * np.arange(size) + rng.uniform(0, 2 * np.pi, (3, terms, 1))).astype(np.float32)
    planes = (y[:, :, None] * x[:, None, :]).reshape(terms, -1)
    return np.asarray((z.T * np.float32(np.sqrt(8 / terms))) @ planes).reshape(size, size, size)


def _places(rng: np.random.Generator, allowed: NDArray[np.bool_], count: int) -> NDArray[np.int64]:
    candidates = np.flatnonzero(allowed)
    chosen = rng.choice(candidates, min(count, len(candidates)), replace=False)
    return np.column_stack(np.unravel_index(chosen, allowed.shape))


def _around(volume: Field, centre: NDArray[np.int64], reach: float) -> tuple[Field, NDArray[np.int64]]:
    """A view of the voxels near `centre`, and each one's offset from it."""
    low, high = np.maximum(centre - int(reach), 0), np.minimum(centre + int(reach) + 1, volume.shape)
    view = volume[tuple(map(slice, low, high))]
    return view, np.moveaxis(np.indices(view.shape), 0, -1) + low - centre


def _add_blob(logits: Field, centre: NDArray[np.int64], radius: float, height: float) -> None:
    view, offsets = _around(logits, centre, 2 * radius)
    view += height * np.exp(-(((offsets**2).sum(-1) / radius**2) ** 2))


def _normal(winding: Field, centre: NDArray[np.int64]) -> NDArray[np.float64]:
    slope = np.array([axis.mean() for axis in np.gradient(_around(winding, centre, 1)[0])], np.float64)
    return slope / np.linalg.norm(slope)


def _raise_to_rod(
    logits: Field, centre: NDArray[np.int64], axis: NDArray[np.float64], length: float, peak: float
) -> None:
    view, offsets = _around(logits, centre, length + 4)
    along = np.clip(offsets @ axis, -length, length)
    np.maximum(view, peak - 0.3 * ((offsets - along[..., None] * axis) ** 2).sum(-1), out=view, casting="same_kind")

"""Scroll-like cases with the faults of real predictions, for the demo, the tests and the benchmarks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import tifffile
from numpy.typing import NDArray

from .io.files import PathLike, replacing
from .kernels.bits import Probabilities
from .volumes.cache import write_volume

Field = NDArray[np.float32]
Model = Literal["clean", "thick", "broken"]

_HALF_THICKNESS = 1.5
_THICK = 7.0  # voxels, as the most used public model draws a sheet
_PRESSED = 7.0  # voxels between the middles of the sheets in a bundle
_RIM = 3
_FAULTS_PER_VOXEL = 2.5e-5


def simulate_case(
    seed: int, size: int, bias: float = 0.0, model: Model = "clean"
) -> tuple[Probabilities, NDArray[np.uint8]]:
    """Make a cube of wrapped sheets: a prediction with holes, bridges and dust, and its Kaggle-style label.

    Parameters
    ----------
    seed
        The same seed gives the same case.
    size
        The cube's side, in voxels.
    bias
        Is added to the prediction's logits: 1.5 makes a model that over-predicts, -1.5 one that under-predicts.
    model
        With "clean", the sheets are evenly spaced and each is a thin ridge. With the others, some are pressed into a
        bundle. A "thick" model draws them 7 voxels thick, so that the bundle is a plateau. A "broken" one draws them
        thin, but loses every other one in the bundle, and a long stretch of some others.
    """
    rng = np.random.default_rng(seed)
    pitch = rng.uniform(11, 15) + (model != "clean") * 5
    winding = _winding(rng, size, pitch)
    spacing: Field | float = pitch
    if model != "clean":
        winding, spacing = _pressed(rng, winding, pitch)
    sheet = np.rint(winding)
    distance = (winding - sheet) * spacing

    label = (np.abs(distance) <= _HALF_THICKNESS).astype(np.uint8)
    unlabelled = np.ones(label.shape, np.bool_)
    unlabelled[(slice(_RIM, -_RIM),) * 3] = False
    label[unlabelled | (sheet % 7 == rng.integers(7))] = 2

    distance += 0.4 * _waves(rng, size, 25)
    half_width = _THICK / 2 if model == "thick" else _HALF_THICKNESS + 0.4
    logits = np.minimum(2.4 * (half_width - np.abs(distance)), 3.2)
    in_bundle = np.clip((_PRESSED + 2 - spacing) / 1.5, 0, 1)
    if model == "thick":
        logits += in_bundle * (2.5 - logits)
    if model == "broken":
        logits -= 9 * np.maximum(in_bundle * (sheet % 2 == 0), _long_gaps(rng, sheet))
    logits += 0.5 * _waves(rng, size, 9)
    np.maximum(logits, -6, out=logits)
    faults = max(2, round(_FAULTS_PER_VOXEL * size**3))
    for centre in _places(rng, np.abs(distance) < 0.5, faults):  # holes
        _add_blob(logits, centre, rng.uniform(2, 4), -rng.uniform(3.5, 7))
    between = np.abs(distance) > 0.45 * spacing
    for centre in _places(rng, between, faults // 4 + 1):  # bridges
        _raise_to_rod(logits, centre, _normal(winding, centre), pitch / 2, rng.uniform(0.3, 1.5))
    for centre in _places(rng, between, faults):  # dust
        _add_blob(logits, centre, rng.uniform(1, 2), rng.uniform(6.5, 9))
    logits += bias
    # In steps of 1/255, so that the case is the same once it is stored as uint8.
    return (np.rint(255 / (1 + np.exp(-logits))) / 255).astype(np.float32), label


def write_cases(
    folder: PathLike, *, count: int, size: int, seed: int, bias: float = 0.0, models: Sequence[Model] = ("clean",)
) -> None:
    """Write `predictions/caseNN.zarr` and `labels/caseNN.tif` under `folder`, from each of the `models` in turn."""
    for number in range(1, count + 1):
        probabilities, label = simulate_case(1000 * seed + number, size, bias, models[number % len(models)])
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


def _pressed(rng: np.random.Generator, winding: Field, pitch: float) -> tuple[Field, Field]:
    """The winding with a few turns pressed together along part of their length, and the spacing at each voxel."""
    size, depth = len(winding), 1.5 * _PRESSED / pitch
    centre = rng.uniform(0.35, 0.65, 3) * size
    z, y, x = (
        ((axis - at) ** 2).astype(np.float32) for axis, at in zip(np.ogrid[:size, :size, :size], centre, strict=True)
    )
    across = winding - winding[tuple(centre.astype(int))]
    # Measured along the sheets alone, and slowly along z, so that the bundle is a band.
    away = np.maximum(z / 9 + y + x - (across * pitch) ** 2, 0)
    pressure = np.exp(-away / max(size / 4, 24) ** 2) * (pitch / _PRESSED - 1)
    winding = winding + pressure * depth * np.tanh(across / depth) * np.exp(-((across / 4) ** 2))
    return winding.astype(np.float32), (1 / np.sqrt(sum(slope**2 for slope in np.gradient(winding)))).astype(np.float32)


def _long_gaps(rng: np.random.Generator, sheet: Field) -> Field:
    """1 where one sheet in three is lost for up to a third of the cube, through its whole depth."""
    size, lost = len(sheet), np.zeros_like(sheet)
    y, x = np.ogrid[:size, :size]
    for number in np.unique(sheet[size // 2])[1::3]:
        on_sheet = np.argwhere(sheet[size // 2] == number)
        middle = np.median(on_sheet, axis=0) + rng.uniform(-0.1, 0.1, 2) * size
        radius = rng.uniform(0.1, 1 / 6) * size
        lost += (sheet == number) * np.clip((radius - np.hypot(y - middle[0], x - middle[1])) / 2, 0, 1)
    return lost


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

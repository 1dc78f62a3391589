"""Sheets as evenly spaced grids of points, and writing those as VC3D's tifxyz folders and as OBJ meshes."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import scipy
from numpy.typing import NDArray

from ..kernels.bits import Mask, Probabilities
from ..morphology.features import NOTICED
from .flattening import Chart, Doubles, flatten
from .tracing import Tracing

STEP = 4.0
"""Voxels between neighbouring points."""

_MOST_UNEVEN = 0.2
_FEWEST_POINTS = 9


@dataclass(frozen=True, eq=False)
class Surface:
    """A sheet, or one patch of it, as a grid. Its rows run down the z axis as far as the sheet does.

    Attributes
    ----------
    sheet : int
        The id of the sheet that it lies in.
    points : (rows, columns, 3) array
        Each point's (z, y, x), or NaN where there is none.
    confidence : (rows, columns) array
        The probability at each point.
    interpolated : (rows, columns) bool array
        Where the surface spans a gap in the prediction, or lies where the probability is 0.15 or less.
    step : float
        The distance between neighbouring points.
    """

    sheet: int
    points: Doubles
    confidence: Probabilities
    interpolated: Mask
    step: float = STEP

    @property
    def valid(self) -> Mask:
        return np.asarray(~np.isnan(self.points[..., 0]))

    def moved(self, factors: Sequence[float], offset: Sequence[float]) -> "Surface":
        return replace(self, points=self.points * factors + offset, step=self.step * float(np.mean(factors)))


def surfaces_of(tracing: Tracing, ids: NDArray[np.uint32], probabilities: Probabilities) -> list[Surface]:
    """The traced surfaces, as far as they lie in the sheets of `ids`. They come by sheet, and the largest first."""
    positions, normals = (values.astype(np.float64) for values in (tracing.surfels.positions, tracing.surfels.normals))
    surfaces: list[Surface] = []
    for chart in flatten(positions, normals, tracing.neighbours.astype(np.int64), tracing.scale.stride):
        surfaces += _sampled(chart, tracing, ids, probabilities)
    return sorted(surfaces, key=lambda surface: (surface.sheet, -np.count_nonzero(surface.valid)))


def _sampled(
    chart: Chart, tracing: Tracing, ids: NDArray[np.uint32], probabilities: Probabilities
) -> Iterator[Surface]:
    """A chart as an even grid for each sheet that it lies in, which is nearly always one."""
    points, nearest = chart.sample(STEP, tracing.scale.stride)
    found = ((points >= 0) & (points <= np.subtract(ids.shape, 1))).all(axis=-1) & ~_uneven(points)
    owners, confidence = np.zeros(found.shape, ids.dtype), np.zeros(found.shape, np.float32)
    owners[found] = ids[tuple(np.rint(points[found]).astype(np.int64).T)]
    confidence[found] = scipy.ndimage.map_coordinates(probabilities, points[found].T, order=1)
    invented = tracing.interpolated[nearest] | (confidence <= NOTICED)
    for sheet in np.flatnonzero(np.bincount(owners[owners > 0]) >= _FEWEST_POINTS).tolist():
        # A point that just misses the mask would leave a hole in the surface, and one outside every square is no use.
        valid = scipy.ndimage.binary_fill_holes(owners == sheet) & found
        valid = scipy.ndimage.binary_opening(valid, np.ones((2, 2), np.bool_))
        if np.count_nonzero(valid) >= _FEWEST_POINTS:
            (box,) = scipy.ndimage.find_objects(valid.view(np.uint8))
            shown = np.where(valid[..., None], points, np.nan)
            yield Surface(sheet, shown[box], (confidence * valid)[box], (invented & valid)[box])


def _uneven(points: Doubles) -> Mask:
    """The points that are not about a step from the one before, as at a crease."""
    uneven = np.zeros(points.shape[:2], np.bool_)
    for axis in 0, 1:
        steps = np.linalg.norm(np.diff(points, axis=axis, prepend=np.nan), axis=-1)
        uneven |= np.abs(steps / STEP - 1) >= _MOST_UNEVEN
    return uneven


def write_tifxyz(folder: Path, surface: Surface, uuid: str) -> None:
    """A folder of `x.tif`, `y.tif` and `z.tif`, with -1 where there is no point, two more channels and `meta.json`."""
    import tifffile

    valid = surface.valid & (surface.points[..., 0] > 0)  # readers take any other point for absent
    xyz = np.where(valid[..., None], surface.points[..., ::-1], -1).astype(np.float32)
    channels = dict(zip("xyz", np.moveaxis(xyz, -1, 0), strict=True))
    channels |= {"confidence": surface.confidence, "interpolated": surface.interpolated * np.uint8(255)}
    folder.mkdir(parents=True)
    for name, image in channels.items():
        tifffile.imwrite(folder / f"{name}.tif", image, photometric="minisblack", metadata=None)
    box = [xyz[valid].min(axis=0).tolist(), xyz[valid].max(axis=0).tolist()]
    meta = {"format": "tifxyz", "type": "seg", "uuid": uuid, "scale": [1 / surface.step] * 2, "bbox": box}
    (folder / "meta.json").write_text(json.dumps(meta, indent=2), encoding="utf-8")


def write_obj(path: Path, surface: Surface) -> None:
    """A mesh in (x, y, z), with a texture on its grid: grey for the confidence, and red where it is interpolated."""
    import trimesh
    from PIL import Image

    valid = surface.valid
    number = np.cumsum(valid).reshape(valid.shape) - 1
    is_cell = valid[:-1, :-1] & valid[1:, :-1] & valid[:-1, 1:] & valid[1:, 1:]
    a, b, c, d = (corner[is_cell] for corner in (number[:-1, :-1], number[1:, :-1], number[:-1, 1:], number[1:, 1:]))
    faces = np.concatenate([np.column_stack([a, b, c]), np.column_stack([c, b, d])])
    down, across = ((np.argwhere(valid) + 0.5) / valid.shape).T
    pixels = np.repeat(np.rint(255 * surface.confidence).astype(np.uint8)[..., None], 3, axis=-1)
    pixels[surface.interpolated] = 220, 50, 40
    material = trimesh.visual.material.SimpleMaterial(Image.fromarray(pixels), diffuse=[255] * 4, name=path.stem)
    visual = trimesh.visual.TextureVisuals(np.column_stack([across, 1 - down]), material)
    mesh = trimesh.Trimesh(surface.points[valid][:, ::-1], faces, visual=visual, process=False)
    path.parent.mkdir(exist_ok=True)
    mesh.export(path, include_normals=True, digits=5, mtl_name=f"{path.stem}.mtl", header=None)

"""How well the surfaces of `sheetlab sheets` match their sheets, on a folder of predictions.

    python -m benchmarks.check_surfaces PREDICTIONS

Every surface is opened with the `vesuvius` package's reader.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import zarr
from scipy.spatial import KDTree

import sheetlab
from tests.vesuvius_reader import read_tifxyz


def filled(points: np.ndarray) -> np.ndarray:
    """Points a voxel apart in each cell that has all four corners."""
    shares = np.linspace(0, 1, 5)
    a, b, c, d = points[:-1, :-1], points[1:, :-1], points[:-1, 1:], points[1:, 1:]
    dense = np.array([(a + u * (b - a)) * (1 - v) + (c + u * (d - c)) * v for u in shares for v in shares])
    return dense[~np.isnan(dense[..., 0])]


def measure(folder: Path) -> dict[str, float]:
    ids = zarr.open_array(folder / "ids.zarr/0", mode="r")[...]
    voxels = np.argwhere(ids)
    owners, surfaces = ids[tuple(voxels.T)], sorted(folder.glob("tifxyz/*"))
    distances, steps, covered = [], [], 0
    for sheet in np.unique(owners):
        own = [read_tifxyz(path)[0] for path in surfaces if f"_sheet{sheet:03}_" in path.name]
        if not own:
            continue
        sheet_voxels = voxels[owners == sheet]
        points = np.concatenate([grid[~np.isnan(grid[..., 0])] for grid in own])
        distances.append(KDTree(sheet_voxels).query(points)[0])
        steps += [np.linalg.norm(np.diff(grid, axis=axis), axis=-1).ravel() for grid in own for axis in (0, 1)]
        nearest = KDTree(np.concatenate(list(map(filled, own)))).query(sheet_voxels[::7], distance_upper_bound=2)[0]
        covered += np.isfinite(nearest).mean() * len(sheet_voxels)
    step = np.concatenate(steps)
    off = np.abs(step[~np.isnan(step)] / np.nanmedian(step) - 1)
    return {
        "surfaces": len(surfaces),
        "within a voxel": np.mean(np.concatenate(distances) <= 1),
        "covered": covered / len(voxels),
        "step off, 99th percentile": np.quantile(off, 0.99),
        "step off, worst": off.max(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictions", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in sheetlab.export_sheets(arguments.predictions, scratch, workers=1).items():
            print(name, ", ".join(f"{key} {value:.4g}" for key, value in measure(case.folder).items()))


if __name__ == "__main__":
    main()

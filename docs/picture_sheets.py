"""Draw docs/images/sheets.png: the surfaces that `sheetlab sheets` exports for a simulated cube."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LightSource
from mpl_toolkits.mplot3d.art3d import Poly3DCollection
from PIL import Image

import sheetlab
from sheetlab.simulate import simulate_case

SIDE = 192


def main() -> None:
    corners, colours = [], []
    for surface in sheetlab.trace_sheets(simulate_case(7, SIDE)[0]).surfaces:
        points = surface.points[..., ::-1]
        cells = np.stack([points[:-1, :-1], points[1:, :-1], points[1:, 1:], points[:-1, 1:]], axis=2)
        whole = ~np.isnan(cells).any(axis=(2, 3))
        colour = plt.colormaps["tab10"]((surface.sheet - 1) % 10)[:3]
        corners.append(cells[whole])
        colours.append(np.where(surface.interpolated[:-1, :-1][whole, None], 0.1, colour))
    cells, colours = np.concatenate(corners), np.concatenate(colours)
    normals = np.cross(cells[:, 2] - cells[:, 0], cells[:, 3] - cells[:, 1])
    light = np.abs(normals @ LightSource(250, 35).direction) / np.linalg.norm(normals, axis=1)
    colours *= 0.55 + 0.45 * light[:, None]

    figure = plt.figure(figsize=(10, 5))
    for place, (elevation, azimuth) in enumerate([(28, -55), (62, -20)], 1):
        axes = figure.add_subplot(1, 2, place, projection="3d")
        axes.add_collection3d(Poly3DCollection(cells, facecolors=colours, edgecolors=colours, linewidths=0.3))
        axes.set(xlim=(0, SIDE), ylim=(0, SIDE), zlim=(0, SIDE), xlabel="x", ylabel="y", zlabel="z")
        axes.set_box_aspect((1, 1, 1), zoom=0.92)
        axes.view_init(elevation, azimuth)
    figure.subplots_adjust(0, 0, 1, 1, 0)
    path = Path(__file__).parent / "images" / "sheets.png"
    figure.savefig(path, dpi=100)
    Image.open(path).convert("RGB").quantize(255, dither=Image.Dither.NONE).save(path, optimize=True)


if __name__ == "__main__":
    main()

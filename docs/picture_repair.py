"""Draw the pictures of docs/repair.md from generated shapes."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

import sheetlab
from sheetlab.kernels.bits import BitMask
from sheetlab.kernels.components import label
from sheetlab.kernels.filters import gaussian
from sheetlab.kernels.ridges import find_ridge, group
from sheetlab.operations.repair import repair_tunnels

IMAGES = Path(__file__).parent / "images"
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]
SLICE = 24


def prediction() -> np.ndarray:
    """Rough sheets: one with a hole, one that touches it, and one that folds back; and dust."""
    z, y, x = np.indices((48, 72, 120)) - np.array([SLICE, 0, 0])[:, None, None, None]
    rng = np.random.default_rng(0)
    y = y - 3 * np.sin(x / 17) + 0.1 * z + 5 * gaussian(rng.normal(size=x.shape), 2)

    def spot(at: int, radius: float) -> np.ndarray:
        return np.exp(-((np.hypot(x - at, z) / radius) ** 4))

    def sheet(distance: np.ndarray) -> np.ndarray:
        return 0.95 * np.exp(-((distance / 2.2) ** 4))

    parts = [
        sheet(y - 12) * (1 - spot(30, 11)),
        sheet(y - 24 + 8.5 * np.exp(-((np.hypot(x - 82, z) / 14) ** 2))),
        sheet(np.hypot(np.maximum(x - 85, 0), y - 50) - 9),
        0.8 * sheet(y - 33) * spot(20, 5),
    ]
    return np.max(parts, axis=0).astype(np.float32)


def show_components(axes: Axes, mask: np.ndarray) -> None:
    numbers = label(BitMask.pack(mask), 26).to_array()[SLICE]
    ranks = np.unique(numbers, return_inverse=True)[1]
    axes.imshow(ranks, cmap=ListedColormap(["white", *COLOURS]), vmin=0, vmax=len(COLOURS), interpolation="nearest")


def stages() -> None:
    probabilities = prediction()
    _, (first, second, third) = plt.subplots(1, 3, figsize=(10.5, 2.5), layout="constrained")
    show_components(first, probabilities > 0.5)
    smooth = gaussian(probabilities, 1)
    ridge = find_ridge(smooth, BitMask.above(smooth, 0.3))
    near = abs(ridge.positions[:, 0] - SLICE) < 2
    groups = group(ridge, 12)[0]
    sheets = sorted(np.argsort(-np.bincount(groups))[:3], key=lambda n: ridge.positions[groups == n, 1].mean())
    colours = [COLOURS[sheets.index(number)] if number in sheets else "black" for number in groups[near]]
    second.imshow(probabilities[SLICE], cmap="Greys", vmax=3)
    second.scatter(ridge.positions[near, 2], ridge.positions[near, 1], s=7, c=colours)
    show_components(third, sheetlab.load_strategy("default")(probabilities))
    save("repair-stages", ["p > 0.5, by component", "Ridge points, by sheet", "default, by component"])


def plug_and_cut() -> None:
    z, y, x = np.indices((9, 48, 96))
    holes = (np.hypot(y - 14, x - 12) < 2) | (np.hypot(y - 32, x - 22) < 5) | (np.hypot(y - 24, x - 66) < 15)
    probabilities = ((abs(z - 4) <= 1) & ~holes) * (0.95 - 0.35 * np.exp(-(((y - 24) / 5) ** 2)) * (x > 66))
    probabilities = probabilities.astype(np.float32)
    mask = probabilities > 0.5
    result = repair_tunnels(BitMask.pack(mask), probabilities, tiles=False, rim=0).unpack()
    _, (first, second) = plt.subplots(1, 2, figsize=(7, 2.15), layout="constrained")
    first.imshow(probabilities[4], cmap="Greys", vmax=1.6)
    changes = mask.any(axis=0) + 2 * result.any(axis=0)
    second.imshow(changes, cmap=ListedColormap(["white", COLOURS[5], COLOURS[0], "0.75"]), interpolation="nearest")
    save("repair-tunnels", ["A sheet with three holes, face on", "Plugged (blue) and cut (red)"])


def save(name: str, titles: list[str]) -> None:
    for axes, title in zip(plt.gcf().axes, titles, strict=True):
        axes.set(xticks=[], yticks=[])
        axes.set_title(title, fontsize=10)
    plt.savefig(IMAGES / f"{name}.png", dpi=90)
    plt.close()


if __name__ == "__main__":
    stages()
    plug_and_cut()

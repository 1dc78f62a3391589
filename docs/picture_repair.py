"""Draw the pictures of docs/repair.md from simulated cases and generated shapes."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

import sheetlab
from sheetlab.kernels.bits import BitMask
from sheetlab.kernels.components import label
from sheetlab.operations.repair import repair_tunnels
from sheetlab.sheets.tracing import trace
from sheetlab.simulate import Model, simulate_case

IMAGES = Path(__file__).parent / "images"
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]
SEED, SIZE = 3, 160


def show_components(axes: Axes, mask: np.ndarray) -> None:
    numbers = label(BitMask.pack(mask), 26).to_array()[len(mask) // 2]
    colours = np.where(numbers > 0, np.unique(numbers, return_inverse=True)[1] % len(COLOURS) + 1, 0)
    axes.imshow(colours, cmap=ListedColormap(["white", *COLOURS]), vmin=0, vmax=len(COLOURS), interpolation="nearest")


def stages(model: Model) -> None:
    probabilities, _ = simulate_case(SEED, SIZE, model=model)
    _, (first, second, third) = plt.subplots(1, 3, figsize=(10.5, 3.8), layout="constrained")
    show_components(first, probabilities > 0.5)
    tracing = trace(probabilities, level=0.2, longest_gap=280, min_area=3000, stiffness=0.5)
    positions = tracing.surfels.positions
    near = abs(positions[:, 0] - SIZE // 2) <= tracing.scale.stride / 2
    second.imshow(probabilities[SIZE // 2], cmap="Greys", vmax=3)
    colours = np.where(tracing.interpolated[near], COLOURS[5], COLOURS[0])
    second.scatter(positions[near, 2], positions[near, 1], s=5, c=colours)
    second.set(xlim=first.get_xlim(), ylim=first.get_ylim())
    show_components(third, sheetlab.load_strategy("default")(probabilities))
    titles = [
        f"A {model} model at p > 0.5, by component",
        "Seen (blue) and interpolated (red)",
        "default, by component",
    ]
    save(f"repair-{model}", titles)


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
    stages("thick")
    stages("broken")
    plug_and_cut()

"""Rewrite the generated parts of the docs: the tables of operations and strategies, the pictures and the API."""

import argparse
import inspect
import json
import re
import sys
import textwrap
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from reference import DESCRIBED_BY_HAND, reference

import sheetlab
from sheetlab.cli.catalogue import describe

DOCS = Path(__file__).parent
STUB = DOCS.parent / "lab" / "ops" / "__init__.pyi"
GENERATED = re.compile(r"(?<=<!-- generated -->\n)(.*)(?=<!-- end -->)", re.DOTALL)
SMALLEST_GAIN = 0.002
TITLES = {"closure": "Thickness and closure", "separation": "Merging and separation"}
PICTURED = {
    "probability": "hysteresis",
    "denoising": "median_vote",
    "closure": "per_sheet_closing",
    "continuity": "height_map_patching",
    "selection": "watershed_extension",
    "separation": "merge_prevention",
}


def gain_text(measured: dict[str, dict[str, Any]] | None) -> str:
    """For each model, the gain from `benchmarks/study_operations.py`, if it is worth showing."""
    if not measured:
        return "not measured"
    shown = []
    for model, row in measured.items():
        figure = f"{row['gain']:+.3f}" if row["gain"] >= SMALLEST_GAIN else "none"
        shown.append(f"{model}:&nbsp;**{figure}**" if row["interval"][0] > 0 else f"{model}:&nbsp;{figure}")
    return "<br>".join(shown)


def operations_table() -> str:
    lines, gains = [], json.loads((DOCS / "gains.json").read_text(encoding="utf-8"))
    for family, operations in groupby(sheetlab.list_operations(), lambda operation: operation.family):
        lines += [f"## {TITLES.get(family, family.capitalize())}", ""]
        if family in PICTURED:
            lines += [f"![A slice before and after {PICTURED[family]}](images/{family}.png)", ""]
        lines += ["| Operation | What it does | Parameters | Reach | Gain |", "|---|---|---|--:|---|"]
        for operation in operations:
            text = " ".join(operation.function.__doc__.split())
            parameters = "<br>".join(describe(parameter) for parameter in operation.parameters.values())
            name = f"`{operation.name}`<br>{operation.takes} → {operation.gives}"
            reach = operation.reach_for(operation.fill({}))
            lines.append(f"| {name} | {text} | {parameters} | {reach} | {gain_text(gains.get(operation.name))} |")
        lines.append("")
    return "\n".join(lines)


def operations_stub() -> str:
    """What editors and type checkers know of `sheetlab.ops`."""
    lines = [
        "# Written by `python docs/regenerate.py operations`. Do not edit it.",
        "from typing import Literal\n\nfrom numpy.typing import ArrayLike\n",
        "from ..kernels.bits import Mask, Probabilities\n",
    ]
    for operation in sheetlab.list_operations():
        function = getattr(sheetlab.ops, operation.name)
        lines.append(f"def {operation.name}(")
        for name, argument in inspect.signature(function).parameters.items():
            text = str(argument).replace("'", '"') if name in operation.parameters else f"{name}: ArrayLike"
            lines.append(f"    {text},")
        lines.append(f") -> {operation.gives.capitalize()}:")
        lines.append(textwrap.indent(f'"""{function.__doc__}\n"""\n', "    "))
    return "\n".join(lines)


def strategies_table(data: Path) -> str:
    strategies = sheetlab.list_strategies()
    results = sheetlab.score_cases(data / "predictions", data / "labels", strategies, workers=1)
    lines = [
        "| Strategy | Family | Score | SurfaceDice | VoiScore | TopoScore | Seconds | What it does |",
        "|---|---|--:|--:|--:|--:|--:|---|",
    ]
    for strategy in strategies:
        mean, seconds = results[strategy.name].mean, results[strategy.name].seconds
        scores = " | ".join(f"{n:.3f}" for n in (mean.score, mean.surface_dice, mean.voi_score, mean.topo_score))
        lines.append(f"| `{strategy.name}` | {strategy.family} | {scores} | {seconds:.2f} | {strategy.description} |")
    return "\n".join([*lines, ""])


def scene(family: str) -> np.ndarray:
    """Two wavy sheets, with the fault that the family's pictured operation is for."""
    z, y, x = np.indices((32, 48, 96))
    height = y - 4 * np.sin(x / 14)

    def sheet(centre: np.ndarray | float) -> np.ndarray:
        return 0.95 * np.exp(-(((height - centre) / 2.1) ** 4))

    def spot(at: int, radius: float) -> np.ndarray:
        return np.exp(-((np.hypot(x - at, z - 16) / radius) ** 6))

    return {
        "probability": sheet(14) * (1 - 0.55 * spot(40, 9)) + sheet(34) + 0.7 * sheet(24) * spot(70, 5),
        "denoising": sheet(14) + sheet(34) + np.random.default_rng(0).normal(0, 0.25, z.shape),
        "closure": sheet(21) * (1 - spot(30, 2)) + sheet(26.5) * (1 - spot(62, 2)),
        "continuity": sheet(14) * (1 - spot(44, 9)) + sheet(34),
        "selection": np.maximum(sheet(20) * (1 - 0.55 * spot(26, 3.5)) + sheet(27), 0.45 * sheet(23.5) * spot(64, 9)),
        "separation": np.maximum(sheet(20) + sheet(25.5), 0.65 * sheet(22.75) * spot(48, 18)),
    }[family].clip(0, 1)


def draw_pictures() -> None:
    from matplotlib.figure import Figure

    for family, name in PICTURED.items():
        probabilities, step = scene(family), sheetlab.Step.of(name)
        cut = [sheetlab.Step.of("threshold")] if step.operation.takes == "mask" else []
        after = sheetlab.Strategy(name, (*cut, step))(probabilities)
        figure = Figure(figsize=(7.5, 1.6), layout="constrained")
        panels = {"probabilities": probabilities, "p > 0.5": probabilities > 0.5, name: after}
        for axes, (title, volume) in zip(figure.subplots(1, 3), panels.items(), strict=True):
            axes.imshow(volume[16], cmap="gray", vmin=0, vmax=1, interpolation="nearest")
            axes.set_title(title, fontsize=10)
            axes.set_axis_off()
        figure.savefig(DOCS / "images" / f"{family}.png", dpi=100)


def draw_show() -> None:
    from sheetlab.simulate import simulate_case

    probabilities, label = simulate_case(seed=1, size=128)
    sheetlab.show(probabilities, label=label).savefig(DOCS / "images" / "show.png", dpi=80)


def generated(page: str) -> str:
    return GENERATED.findall((DOCS / page).read_text(encoding="utf-8"))[0]


def rewrite(page: str, text: str) -> None:
    (DOCS / page).write_text(GENERATED.sub(lambda _: text, (DOCS / page).read_text(encoding="utf-8")), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("operations", help="the table in operations.md, and the stub in lab/ops/")
    parts.add_parser("pictures", help="the pictures in operations.md and python.md")
    parts.add_parser("api", help="api.md")
    parts.add_parser("strategies", help="the table in strategies.md").add_argument(
        "data", type=Path, help="a folder with predictions/ and labels/"
    )
    parts.add_parser("check", help="fail if a table misses an operation, a parameter, a strategy or a call")
    arguments = parser.parse_args()
    if arguments.part == "operations":
        rewrite("operations.md", operations_table())
        STUB.write_text(operations_stub(), encoding="utf-8")
    elif arguments.part == "api":
        rewrite("api.md", reference())
    elif arguments.part == "pictures":
        draw_pictures()
        draw_show()
    elif arguments.part == "strategies":
        rewrite("strategies.md", strategies_table(arguments.data))
    elif generated("operations.md") != operations_table() or STUB.read_text(encoding="utf-8") != operations_stub():
        sys.exit(
            "docs/operations.md or the stub in lab/ops/ is out of date: run `python docs/regenerate.py operations`"
        )
    elif re.findall(r"\n\| `(\w+)`", generated("strategies.md")) != [s.name for s in sheetlab.list_strategies()]:
        sys.exit("docs/strategies.md is out of date: run `python docs/regenerate.py strategies DATA`")
    elif not set(sheetlab.__all__) - DESCRIBED_BY_HAND <= set(re.findall(r"\n### (\w+)", generated("api.md"))):
        sys.exit("docs/api.md is out of date: run `python docs/regenerate.py api`")


if __name__ == "__main__":
    main()

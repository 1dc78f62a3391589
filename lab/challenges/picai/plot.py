"""The PR and FROC curves as a picture."""

from pathlib import Path

from ...errors import InputError
from ...io.files import PathLike, replacing
from .scoring import Result


def plot_path(path: PathLike) -> Path:
    """`path`, once it is known to name a format that can be drawn."""
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path}: a plot's name must end in .png, .svg or .pdf")
    return Path(path)


def plot_curves(result: Result, path: PathLike) -> None:
    """Draw both curves side by side, as PNG, SVG or PDF."""
    from matplotlib.figure import Figure

    path, curves = plot_path(path), result.curves
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    pr, froc = figure.subplots(1, 2)
    # Steps, not slopes: the shaded area is then exactly AP, and the FROC line is `sensitivity_at`.
    recall, precision = [0.0, *curves.recall], [*(curves.precision[:1] or [0.0]), *curves.precision]
    pr.step(recall, precision, where="pre")
    pr.fill_between(recall, precision, step="pre", alpha=0.15)
    ap = "undefined" if result.ap.value is None else f"{result.ap.value:.3f}"
    pr.set(title=f"Precision and recall (AP {ap})", xlabel="Recall", ylabel="Precision", xlim=(0, 1))
    end = 1.05 * max([1.0, *curves.false_positives_per_case])
    rates = [0.0, *curves.false_positives_per_case, end]
    froc.step(rates, [0.0, *curves.sensitivity, curves.sensitivity_at(end)], where="post")
    froc.set(title="FROC", xlabel="False positives per case", ylabel="Sensitivity", xlim=(-0.01 * end, end))
    for axes in (pr, froc):
        axes.set_ylim(0, 1.02)
        axes.grid(alpha=0.3)
    with replacing(path) as draft:
        figure.savefig(draft, dpi=150)

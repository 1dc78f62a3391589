"""Which family of strategies is worth sweeping."""

from collections.abc import Sequence
from statistics import fmean, median

import numpy as np

from .description import MIDDLE, THRESHOLDS, CaseAnalysis
from .outliers import is_usable

_THICK, _THIN = 4.4, 2.6  # labelled sheets are about 3 voxels thick
_UNEVEN = 1.5
_BROKEN = 0.7
_WORTHWHILE = 0.01


def family_to_sweep(cases: Sequence[CaseAnalysis]) -> tuple[str | None, str]:
    """The family and the reason. Breaks come first, since they make sheets look thin, and then the cut."""
    usable = [case for case in cases if is_usable(case)]
    if not usable:
        return None, "No prediction holds any sheet, so no post-processing can help: check the model and the files."
    family, reason = _breaks(usable) or _fault_of_the_cut(usable) or _fault_of_the_sheets(usable)
    if family != "repair" and (tunnels := _usual(usable, "tunnels")) >= 1:
        typical = _count(tunnels, "tunnel", "tunnels")
        reason += f" Sweep the repair family beside it: a typical case's {typical} may cost more."
    if all(case.kind == "binary" for case in usable):
        reason += " These are masks already; the model's probabilities would give every strategy more to work with."
    return family, reason


def _breaks(cases: Sequence[CaseAnalysis]) -> tuple[str, str] | None:
    continuity = _usual(cases, "continuity")
    if continuity >= _BROKEN or not _usual(cases, "foreground"):
        return None
    return "ribbon", f"Sheets break along z: a typical slice overlaps the next with a Dice of {continuity:.2f}."


def _fault_of_the_cut(cases: Sequence[CaseAnalysis]) -> tuple[str, str] | None:
    soft = [case for case in cases if case.kind == "probabilities"]
    if 2 * len(soft) < len(cases):
        return None
    thicknesses = [case.measures["thickness"] for case in soft]
    thin, usual, thick = np.quantile(thicknesses, [0.25, 0.5, 0.75])
    if not usual:
        return "threshold", "Most predictions have no voxel above 0.5, so a lower cut comes first."
    if thick > _UNEVEN * thin:
        return "adaptive", (
            f"No one cut suits every case: at 0.5, sheets are at most {thin:.1f} voxels thick in a quarter of them, "
            f"and at least {thick:.1f} in another quarter."
        )
    sheets = f"sheets are {usual:.1f} voxels thick at 0.5, where labelled ones are about 3"
    if soft[0].calibration:
        means = [fmean(score.score for case in soft if (score := case.cuts[i].score)) for i in range(len(THRESHOLDS))]
        best = int(np.argmax(means))
        gain = means[best] - means[MIDDLE]
        if gain < _WORTHWHILE:
            return None
        sheets += f", and a cut at {THRESHOLDS[best]} gains {gain:.3f}"
    if usual > _THICK:
        return "precision", f"The model over-predicts: {sheets}."
    return ("threshold", f"The model under-predicts: {sheets}.") if usual < _THIN else None


def _fault_of_the_sheets(cases: Sequence[CaseAnalysis]) -> tuple[str, str]:
    pieces, tunnels, cavities = (_usual(cases, name) for name in ("components", "tunnels", "cavities"))
    counts = (
        f"At 0.5 a typical case has {_count(tunnels, 'tunnel', 'tunnels')} and {_count(cavities, 'cavity', 'cavities')}"
    )
    if cavities >= 1 and cavities > tunnels:
        return "micro-hole", f"{counts}. Sheets should have neither, and voids can be filled without thickening them."
    if tunnels >= 1:
        return "repair", f"{counts}. Sheets should have neither, and even one tunnel can cost a third of TopoScore."
    return (
        "threshold",
        f"{counts}, in {_count(pieces, 'piece', 'pieces')}: only the cut and the size filter are left to tune.",
    )


def _usual(cases: Sequence[CaseAnalysis], measure: str) -> float:
    return median(case.measures[measure] for case in cases)


def _count(number: float, one: str, many: str) -> str:
    return f"{int(number):,} {one if int(number) == 1 else many}"

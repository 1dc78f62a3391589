"""What to do about a set of predictions: which cases deserve a look, and which family of strategies to sweep."""

from collections.abc import Iterator, Sequence
from math import prod
from statistics import fmean, median

import numpy as np

from ..io.display import counted
from .description import MEASURES, MIDDLE, THRESHOLDS, CaseAnalysis, Outlier

_FEWEST_CASES = 5
_DEVIATIONS = 3.5 * 1.4826  # 3.5 standard deviations of a normal spread, in median absolute deviations
_COUNTS = ("components", "tunnels", "cavities", "contacts")
# In a very even set any difference is many deviations, so it must also be this large: as a ratio once an offset is
# added, for amounts, and as a plain difference for the rest.
_LEAST_RATIO = {
    "foreground": (2.0, 0.002),
    "middle_band": (2.0, 0.002),
    "entropy": (2.0, 0.01),
    "thickness": (1.3, 0.1),
    **dict.fromkeys(_COUNTS, (3.0, 10.0)),
}
_LEAST_DIFFERENCE = 0.1


def is_usable(case: CaseAnalysis) -> bool:
    """Whether post-processing has anything to work on."""
    return case.kind != "constant" and case.cuts[0].foreground > 0


def find_outliers(cases: Sequence[CaseAnalysis]) -> tuple[Outlier, ...]:
    usable = [case for case in cases if is_usable(case)]
    soft = [case for case in usable if case.kind == "probabilities"]
    # A few masks among probabilities differ in nearly every measure, and one reason says it all.
    alike = soft if 2 * len(soft) >= len(usable) else [case for case in usable if case.kind == "binary"]
    reasons = {case.id: list(_defects(case, among_soft=alike is soft)) for case in cases}
    if len(alike) >= _FEWEST_CASES:
        for case, reason in _far_from_the_rest(alike):
            reasons[case.id].append(reason)
    return tuple(Outlier(case, tuple(found)) for case, found in reasons.items() if found)


def _defects(case: CaseAnalysis, *, among_soft: bool) -> Iterator[str]:
    foreground = case.measures["foreground"]
    if case.kind == "empty":
        yield "The prediction is empty, so every strategy gives an empty mask."
    elif case.kind == "constant":
        yield "Every voxel has the same probability, so there are no sheets to find."
    elif not foreground:
        yield "No voxel is above 0.5: the model found nothing, or its scale is wrong."
    elif foreground > 0.6:
        yield f"{foreground:.0%} of the volume is surface: this may be the background's channel."
    if case.kind == "binary" and among_soft:
        yield "It is already a mask, so no threshold changes it."


def _far_from_the_rest(cases: Sequence[CaseAnalysis]) -> Iterator[tuple[CaseAnalysis, str]]:
    sizes = np.array([prod(case.shape) for case in cases], float)
    for name, measure in MEASURES.items():
        values = np.array([case.measures[name] for case in cases], float)
        scales = sizes / np.median(sizes) if name in _COUNTS else np.ones(len(cases))
        if name in _LEAST_RATIO:
            ratio, offset = _LEAST_RATIO[name]
            far = _far(np.log(values / scales + offset), np.log(ratio))
        else:
            far = _far(values, _LEAST_DIFFERENCE)
        for i in far:
            usual = format(np.median(values / scales) * scales[i], measure.format)
            yield cases[i], f"{measure.title}: {values[i]:{measure.format}}, where {usual} is usual."
    scores = np.array([score.score for case in cases if (score := case.cuts[MIDDLE].score)])
    for i in _far(scores, _LEAST_DIFFERENCE) if len(scores) else ():
        yield cases[i], f"Score at 0.5: {scores[i]:.3f}, where {np.median(scores):.3f} is usual."


def _far(values: np.ndarray, least: float) -> list[int]:
    distances = np.abs(values - np.median(values))
    return list(np.flatnonzero(distances > max(least, _DEVIATIONS * float(np.median(distances)))))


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
        typical = counted(int(tunnels), "tunnel")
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
    faults = counted(int(tunnels), "tunnel"), counted(int(cavities), "cavity", "cavities")
    counts = f"At 0.5 a typical case has {' and '.join(faults)}"
    if cavities >= 1 and cavities > tunnels:
        return "micro-hole", f"{counts}. Sheets should have neither, and voids can be filled without thickening them."
    if tunnels >= 1:
        return "repair", f"{counts}. Sheets should have neither, and even one tunnel can cost a third of TopoScore."
    counts += f", in {counted(int(pieces), 'piece')}"
    return "threshold", f"{counts}: only the cut and the size filter are left to tune."


def _usual(cases: Sequence[CaseAnalysis], measure: str) -> float:
    return median(case.measures[measure] for case in cases)

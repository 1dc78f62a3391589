"""Flagging the cases that deserve a look."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from .description import MEASURES, MIDDLE, CaseAnalysis, Outlier

_FEWEST_CASES = 5
_DEVIATIONS = 3.5 * 1.4826  # 3.5 standard deviations of a normal spread, in median absolute deviations
_COUNTS = ("components", "tunnels", "cavities")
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

"""Looking into a score: what limits it, and whether the official package agrees."""

import importlib.util
import warnings
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from ..errors import InputError
from ..kernels.bits import BitMask
from .composite import FEATURES, MetricSettings, Score, feature_f1
from .scorer import PreparedLabel

# Real predictions get about 0.86, 0.56 and 0.25 to 0.38. The first two are low when clearly under that; TopoScore is
# where real predictions lose most, so it is low until it leaves their range.
_LOW_SURFACE_DICE, _LOW_VOI_SCORE, _LOW_TOPO_SCORE = 0.81, 0.51, 0.38
_NO_SURFACE_DICE = 0.2

TOLERANCE = 1e-9


def limiting_factor(mean: Score, settings: MetricSettings) -> str:
    """One line on what limits the score, and where to look."""
    if mean.surface_dice < _NO_SURFACE_DICE:
        return "Hardly any of the labelled surface is found: check the encoding, the threshold and the axes."
    low_surface, low_voi = mean.surface_dice < _LOW_SURFACE_DICE, mean.voi_score < _LOW_VOI_SCORE
    low_topo = mean.topo_score < _LOW_TOPO_SCORE
    if low_surface and low_voi and low_topo:
        return "All three terms are low: check the axes and the encoding, then the data, then the model."
    if low_topo and not low_surface:
        return (
            "TopoScore limits it: the sheets are in the right place but in pieces, holed or bridged"
            f"{_worst_features(mean, settings)}. Try continuity and repair operations, or a topological loss."
        )
    if low_surface and not low_voi:
        return (
            "SurfaceDice limits it: the sheets are found, but their boundary is shifted or too thick. "
            "Look at the threshold, thinning, or a boundary loss."
        )
    if low_voi:
        return (
            f"VoiScore limits it: whole regions are missed, added or joined (split {mean.voi_split:.2f}, merge "
            f"{mean.voi_merge:.2f} bits). Look at the threshold, and at recall in training."
        )
    names = (f"TopoScore{_worst_features(mean, settings)}", "SurfaceDice", "VoiScore")
    losses = (1 - np.array([mean.topo_score, mean.surface_dice, mean.voi_score])) * settings.combine_weights
    if not losses.any():
        return "Nothing limits it: the prediction matches the label."
    return (
        f"No term is low, compared with real predictions. Most is lost in {names[losses.argmax()]}. "
        "Post-processing is the cheapest way to gain more, so run a sweep."
    )


def without_label_tunnels(score: Score, settings: MetricSettings) -> Score:
    """The score if the label had no tunnel, which sheets of papyrus never do. The prediction keeps its own."""
    counts = [(0, c[1], 0) if k == 1 else c for k, c in zip(settings.dims, score.counts, strict=True)]
    return Score.from_terms(score.surface_dice, score.voi_split, score.voi_merge, counts, settings)


def label_tunnels(scores: Sequence[Score], settings: MetricSettings) -> str:
    """How much of the loss is due to tunnels in the labels. Empty if they have none."""
    if 1 not in settings.dims:
        return ""
    index = settings.dims.index(1)
    holed = sum(score.counts[index][2] > 0 for score in scores)
    if not holed:
        return ""
    loss = fmean(max(0, without_label_tunnels(score, settings).score - score.score) for score in scores)
    return (
        f"The labels have tunnels of their own in {holed} of {len(scores)} cases, which cost {loss:.4f} of this score. "
        "They also hide the gain from removing a prediction's tunnels. `sheetlab audit LABELS` shows them."
    )


def _worst_features(mean: Score, settings: MetricSettings) -> str:
    present = [(feature_f1(c), k, c) for k, c in zip(settings.dims, mean.counts, strict=True) if any(c)]
    if not present or min(present)[0] == 1:
        return ""
    _, dimension, (matched, predicted, label) = min(present)
    return f" ({FEATURES[dimension]}: {predicted:,} predicted, {label:,} in the labels, {matched:,} matched)"


def require_official() -> None:
    if importlib.util.find_spec("topometrics") is None:
        raise InputError("`verify=True` needs the competition's `topometrics` package, which is not installed here")


def differences_from_official(label: PreparedLabel, mask: BitMask, ours: Score) -> list[str]:
    """Each field of `ours` on which the official package disagrees."""
    import topometrics

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        report = topometrics.compute_leaderboard_score(
            mask.unpack().astype(np.uint8),
            label.surface.unpack().astype(np.uint8),
            ignore_mask=(~label.scored).unpack(),
            **label.settings.model_dump(),
        )
    voi, counts = report.voi, tuple(map(tuple, report.topo.counts_by_dim.values()))
    official = Score(
        report.score, report.surface_dice, voi.voi_score, voi.voi_split, voi.voi_merge, report.topo.toposcore, counts
    )
    return [
        f"{name} is {getattr(ours, name)} here and {value} officially"
        for name, value in official.to_data().items()
        if not (value == ours.counts if name == "counts" else abs(value - getattr(ours, name)) <= TOLERANCE)
    ]

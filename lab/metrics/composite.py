"""From the measured terms to the scores: all that can be re-weighted without looking at a volume again."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from statistics import fmean
from typing import Any

from .settings import MetricSettings

Counts = tuple[int, int, int]
"""Matched, predicted and label features."""


@dataclass(frozen=True)
class Score:
    """The competition's score for one case, and its terms."""

    score: float
    surface_dice: float
    voi_score: float
    voi_split: float
    voi_merge: float
    topo_score: float
    counts: tuple[Counts, ...]
    """(matched, predicted, label) for each dimension scored: components, tunnels, cavities."""

    @classmethod
    def from_terms(
        cls,
        surface_dice: float,
        voi_split: float,
        voi_merge: float,
        counts: Iterable[Sequence[int]],
        settings: MetricSettings,
    ) -> "Score":
        features = tuple((matched, predicted, label) for matched, predicted, label in counts)
        voi = settings.voi_alpha * (voi_split + voi_merge)
        voi_score = math.exp(-voi) if settings.voi_transform == "exp" else 1 / (1 + voi)
        topo_score = _topo_score(dict(zip(settings.dims, features, strict=True)), settings.topo_weights)
        score = _weighted_mean((topo_score, surface_dice, voi_score), settings.combine_weights)
        return cls(score, surface_dice, voi_score, voi_split, voi_merge, topo_score, features)

    def to_data(self) -> dict[str, Any]:
        return asdict(self)


def mean_score(scores: Iterable[Score]) -> Score:
    """Each field's plain mean over cases, which is how a data set is scored. The counts are summed."""
    cases = list(scores)
    means = [fmean(getattr(case, field.name) for case in cases) for field in fields(Score)[:-1]]
    by_dimension = zip(*(case.counts for case in cases), strict=True)
    totals = tuple(tuple(map(sum, zip(*counts, strict=True))) for counts in by_dimension)
    return Score(*means, totals)  # type: ignore[arg-type,call-arg]


def feature_f1(counts: Counts) -> float:
    """One dimension's share of TopoScore; NaN when neither volume has such a feature."""
    matched, predicted, label = counts
    if label:
        return 2 * matched / (predicted + label)
    return 0.5 / (predicted + 0.5) if predicted else math.nan


def _topo_score(counts: Mapping[int, Counts], weights: Sequence[float]) -> float:
    present = [k for k in counts if any(counts[k])]
    if not present:
        return 1.0
    return _weighted_mean([feature_f1(counts[k]) for k in present], [weights[k] for k in present])


def _weighted_mean(values: Sequence[float], weights: Sequence[float]) -> float:
    return fmean(values, weights if any(weights) else None)

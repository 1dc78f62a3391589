"""The composite score: its settings, and all that can be re-weighted without looking at a volume again."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from statistics import fmean
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
from pydantic import Field

from ..errors import InputError
from ..io.display import html_table
from ..io.documents import Schema

_NotNegative = Annotated[float, Field(ge=0, strict=True)]
_Positive = Annotated[float, Field(gt=0, strict=True)]
_Weights = tuple[_NotNegative, _NotNegative, _NotNegative]


TERMS = ("score", "SurfaceDice", "VoiScore", "TopoScore")
FEATURES = ("components", "tunnels", "cavities")
"""What TopoScore counts, by dimension."""

Counts = tuple[int, int, int]
"""Matched, predicted and label features."""


class FeatureCounts(NamedTuple):
    """How many features of one kind the prediction and the label have, and how many of them are matched."""

    matched: int
    predicted: int
    label: int


class MetricSettings(Schema):
    """The official scorer's keywords, with the values that Kaggle passes."""

    combine_weights: _Weights = (0.3, 0.35, 0.35)
    """Of TopoScore, SurfaceDice and VoiScore; renormalised to sum 1."""
    dims: tuple[Annotated[int, Field(ge=0, le=2, strict=True)], ...] = (0, 1, 2)
    topo_weights: _Weights = (0.34, 0.33, 0.33)
    surface_tolerance: _NotNegative = 2.0
    spacing: tuple[_Positive, _Positive, _Positive] = (1.0, 1.0, 1.0)
    voi_connectivity: Literal[6, 18, 26] = 26
    voi_transform: Literal["one_over_one_plus", "exp"] = "one_over_one_plus"
    voi_alpha: _NotNegative = 0.3
    ignore_label: pydantic.StrictInt | None = 2

    @pydantic.field_validator("combine_weights")
    @classmethod
    def _some_weight(cls, weights: tuple[float, ...]) -> tuple[float, ...]:
        if not any(weights):
            raise ValueError("at least one weight must be above 0")
        return weights

    @pydantic.field_validator("dims")
    @classmethod
    def _each_once(cls, dims: tuple[int, ...]) -> tuple[int, ...]:
        if not dims:
            raise ValueError("list at least one of the dimensions 0, 1 and 2")
        return tuple(sorted(set(dims)))

    @classmethod
    def of(cls, **settings: Any) -> "MetricSettings":
        """Settings from keywords, as Python callers give them."""
        if settings.get("topo_weights", ()) is None:
            del settings["topo_weights"]
        elif isinstance(weights := settings.get("topo_weights"), dict):
            settings["topo_weights"] = [weights.get(k, default) for k, default in enumerate(cls().topo_weights)]
        try:
            return cls(**settings)
        except pydantic.ValidationError as failure:
            problems = [
                f"{error['loc'][0] if error['loc'] else 'metric'}: {error.get('ctx', {}).get('error', error['msg'])}"
                for error in failure.errors()
            ]
            raise InputError("; ".join(problems)) from None


@dataclass(frozen=True)
class Score:
    """The competition's score for one case, and its terms.

    Attributes
    ----------
    score, surface_dice, voi_score, topo_score : float
        From 0 to 1, where higher is better. The first is the weighted mean of the others.
    voi_split, voi_merge : float
        The two halves of the variation of information, in bits.
    counts : tuple
        (matched, predicted, label) for each dimension that was scored.
    components, tunnels, cavities : FeatureCounts
        The same by name, as in `score.tunnels.predicted`.
    """

    score: float
    surface_dice: float
    voi_score: float
    voi_split: float
    voi_merge: float
    topo_score: float
    counts: tuple[Counts, ...]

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

    @property
    def components(self) -> FeatureCounts:
        return self._named(0)

    @property
    def tunnels(self) -> FeatureCounts:
        return self._named(1)

    @property
    def cavities(self) -> FeatureCounts:
        return self._named(2)

    def _named(self, dimension: int) -> FeatureCounts:
        if len(self.counts) < len(FEATURES):
            raise AttributeError("only some `dims` were scored; read them from `counts`, in that order")
        return FeatureCounts(*self.counts[dimension])

    def _repr_html_(self) -> str:
        terms = html_table(TERMS, [self.terms])
        if len(self.counts) < len(FEATURES):
            return terms
        rows = [[name, *counts] for name, counts in zip(FEATURES, self.counts, strict=True)]
        return terms + html_table(["", *FeatureCounts._fields], rows)

    @property
    def terms(self) -> tuple[float, float, float, float]:
        """The score, SurfaceDice, VoiScore and TopoScore."""
        return self.score, self.surface_dice, self.voi_score, self.topo_score


def mean_score(scores: Iterable[Score]) -> Score:
    """Each field's plain mean over cases, which is how a data set is scored. The counts are summed."""
    cases = list(scores)
    terms = [field.name for field in fields(Score) if field.name != "counts"]
    means = {term: fmean(getattr(case, term) for case in cases) for term in terms}
    by_dimension = zip(*(case.counts for case in cases), strict=True)
    totals = tuple(tuple(map(sum, zip(*counts, strict=True))) for counts in by_dimension)
    return Score(**means, counts=totals)  # type: ignore[arg-type]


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

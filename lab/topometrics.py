"""A drop-in for the official `topometrics` package: the same call, keywords, defaults and report.

Like the original, and unlike `sheetlab.score`, it takes any non-zero value as foreground and defaults to voi_alpha=1.
"""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import InputError
from .kernels.bits import BitMask
from .metrics.composite import MetricSettings, feature_f1
from .metrics.scorer import PreparedLabel, ignored_voxels, require_same_shape

__all__ = ["LeaderboardReport", "TopoReport", "VOIReport", "compute_leaderboard_score"]


@dataclass
class TopoReport:
    toposcore: float
    topoF1_by_dim: dict[int, float]
    counts_by_dim: dict[int, tuple[int, int, int]]
    dims: list[int]


@dataclass
class VOIReport:
    voi_total: float
    voi_split: float
    voi_merge: float
    voi_score: float
    n_foreground: int
    connectivity: int


@dataclass
class LeaderboardReport:
    score: float
    topo: TopoReport
    surface_dice: float
    voi: VOIReport
    params: dict[str, Any]


def compute_leaderboard_score(
    predictions: ArrayLike,
    labels: ArrayLike,
    *,
    dims: Iterable[int] | None = (0, 1, 2),
    topo_weights: Iterable[float] | Mapping[int, float] | None = None,
    surface_tolerance: float = 2.0,
    spacing: Sequence[float] | float = (1.0, 1.0, 1.0),
    voi_connectivity: int = 26,
    voi_transform: str = "one_over_one_plus",
    voi_alpha: float = 1.0,
    combine_weights: Sequence[float] = (0.3, 0.35, 0.35),
    fg_threshold: float | None = None,
    ignore_label: float | None = 2,
    ignore_mask: ArrayLike | None = None,
) -> LeaderboardReport:
    """Score a 3D prediction against its label. Kaggle passes `voi_alpha=0.3`."""
    predictions, labels = np.asarray(predictions), np.asarray(labels)
    require_same_shape(predictions.shape, labels.shape)
    if labels.ndim != 3 or not labels.size:
        raise InputError(f"the volumes must be 3D and not empty, not of shape {labels.shape}")
    ignored = ignored_voxels(labels, ignore_mask, ignore_label)

    asked = [0, 1, 2] if dims is None else list(dims)
    weights = [float(weight) if 0 < weight < math.inf else 0.0 for weight in combine_weights][:3]
    settings = MetricSettings.of(
        dims=[int(k) for k in asked if k in (0, 1, 2)],
        topo_weights=_by_dimension(topo_weights, asked),
        surface_tolerance=min(float(surface_tolerance), sys.float_info.max),
        spacing=[*map(float, np.full(3, spacing) if np.isscalar(spacing) else np.ravel(spacing)), 1, 1, 1][:3],
        voi_connectivity=int(voi_connectivity),
        voi_transform=voi_transform,
        voi_alpha=float(voi_alpha),
        combine_weights=[weight / sum(weights) for weight in weights] if any(weights) else [1 / 3] * 3,
    )
    label = PreparedLabel(_foreground(labels, fg_threshold), ignored, settings)
    mask = _foreground(predictions, fg_threshold)
    result = label.score(mask)

    measured = dict(zip(settings.dims, result.counts, strict=True))
    counts = {k: measured.get(k, (0, 0, 0)) for k in asked}
    foreground = (label.visible(mask) | label.surface).count()
    voi = (result.voi_split + result.voi_merge, result.voi_split, result.voi_merge, result.voi_score)
    return LeaderboardReport(
        score=result.score,
        topo=TopoReport(result.topo_score, {k: feature_f1(counts[k]) for k in asked}, counts, asked),
        surface_dice=result.surface_dice,
        voi=VOIReport(*voi, foreground, voi_connectivity),
        params={
            "dims": None if dims is None else asked,
            "topo_weights": topo_weights,
            "fg_threshold": fg_threshold,
            "surface_tolerance": surface_tolerance,
            "spacing": settings.spacing,
            "voi_connectivity": voi_connectivity,
            "voi_transform": voi_transform,
            "voi_alpha": voi_alpha,
            "combine_weights": settings.combine_weights,
            "ignore_label": ignore_label,
            "ignored_voxels": ignored.count(),
        },
    )


def _foreground(volume: NDArray[Any], threshold: float | None) -> BitMask:
    """NaN counts as 0."""
    if threshold is None and volume.dtype.kind == "f":
        return BitMask.above(volume, 0) | BitMask.where(volume, np.less, 0)
    if threshold is None:
        return BitMask.where(volume, np.not_equal, volume.dtype.type(0))
    if threshold < 0:
        return ~BitMask.where(volume, np.less_equal, float(threshold))
    return BitMask.above(volume, threshold)


def _by_dimension(weights: Iterable[float] | Mapping[int, float] | None, dims: list[int]) -> dict[int, float]:
    """A sequence is indexed by dimension or, when too short for that, follows `dims`."""
    if weights is None or isinstance(weights, Mapping):
        return {int(k): float(weight) for k, weight in (weights or {}).items()}
    values = [float(weight) for weight in weights]
    keys = range(len(values)) if len(values) > max(dims, default=-1) else dims
    return dict(zip(keys, values + [0.0] * len(dims), strict=False))

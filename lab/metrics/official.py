"""Checking a score against the official `topometrics` package, which users install themselves."""

import importlib.util
import warnings

import numpy as np

from ..errors import InputError
from ..kernels.bits import BitMask
from .composite import Score
from .scorer import PreparedLabel

TOLERANCE = 1e-9


def require_official() -> None:
    if importlib.util.find_spec("topometrics") is None:
        raise InputError("--verify needs the competition's `topometrics` package, which is not installed here")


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

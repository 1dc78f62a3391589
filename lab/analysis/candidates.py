"""Comparing strategies without labels: the faults that each leaves, what it drops and invents, and its time."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from ..io.tables import write_table
from ..kernels.bits import BitMask
from ..kernels.topology import Topology
from ..morphology.features import mask_features, solid_parts
from ..strategy.cache import StepCache
from ..strategy.chain import Strategy
from ..volumes.cases import Case
from .description import Candidate, Candidates, Measure

USUAL = ("raw", "public_notebook", "median_vote", "default")

MEASURES = {
    "pieces": Measure("Pieces", "26-connected components.", ",.0f"),
    "tunnels": Measure("Tunnels", "Holes through sheets and loops between them.", ",.0f"),
    "cavities": Measure("Cavities", "Enclosed voids.", ",.0f"),
    "solid": Measure("Solid", "Share of the mask that is too thick to be one sheet.", ".1%"),
    "dropped": Measure("Dropped", "Share of the voxels above 0.5 with no mask within 2 voxels.", ".1%"),
    "invented": Measure("Invented", "Share of the mask with no voxel above 0.5 within 2 voxels.", ".1%"),
    "seconds": Measure("Seconds", "The time of its steps.", ".2f"),
}

KEPT, DROPPED, ADDED = 3, 1, 2
"""The values in a slice, apart from 0."""

_SLICE_PIXELS = 384


def try_strategies(strategies: Mapping[str, Strategy], case: Case, cache: StepCache) -> dict[str, Candidate]:
    candidates = {}
    depth, *sides = case.shape
    window = [1, *(min(side, _SLICE_PIXELS) for side in sides)]
    corner = [depth // 2, *((side - shown) // 2 for side, shown in zip(sides, window[1:], strict=True))]
    for name, strategy in strategies.items():
        outcome, probabilities = cache.run(strategy), cache.probabilities(strategy.fusion)
        mask, features = outcome.mask, mask_features(outcome.mask, probabilities)
        _, tunnels, cavities = Topology(mask).betti
        measures = {
            **{key: features[key] for key in ("pieces", "dropped", "invented")},
            "tunnels": tunnels,
            "cavities": cavities,
            "solid": solid_parts(mask).count() / max(1, mask.count()),
            "seconds": outcome.seconds,
        }
        before, after = (part.window(corner, window).unpack()[0] for part in (BitMask.above(probabilities, 0.5), mask))
        candidates[name] = Candidate(measures, (DROPPED * before + ADDED * after).astype(np.uint8))
    return candidates


def mean_measures(candidates: Candidates) -> dict[str, dict[str, float]]:
    """By strategy, each measure's mean over the cases."""
    names: Sequence[str] = list(next(iter(candidates.values()), ()))
    cases = candidates.values()
    return {name: {key: fmean(case[name].measures[key] for case in cases) for key in MEASURES} for name in names}


def write_strategies_table(candidates: Candidates, path: Path) -> None:
    """A row for each case and strategy."""
    rows = (
        [case, name, *(candidate.measures[key] for key in MEASURES)]
        for case, tried in candidates.items()
        for name, candidate in tried.items()
    )
    write_table(path, ["case", "strategy", *MEASURES], rows)

"""Picking a few trials that do well on different cases."""

from collections.abc import Sequence

import numpy as np

_DOUBT = 2  # a gain seen on n cases is trusted by n / (n + this)
_NOTHING = 1e-6


def complementary(objectives: np.ndarray, values: Sequence[float], chains: Sequence[str], count: int) -> list[int]:
    """Choose `count` rows of `objectives`, which is trials by cases with NaN where unscored, starting with the first.

    Each next one adds most to the mean of the best score on each case. When none adds anything, the highest `values`
    follow, first of chains that are not yet there. Rows that score just like a chosen one are left out.
    """
    seen = np.count_nonzero(~np.isnan(objectives), axis=1)
    shares = np.where(seen < objectives.shape[1], seen + _DOUBT, seen)
    open_, best, chosen = np.ones(len(objectives), bool), objectives[0], [0]
    while len(chosen) < count:
        last = objectives[chosen[-1]]
        apart = np.abs(objectives - last)
        open_ &= (apart > _NOTHING).any(axis=1) | np.isnan(apart).all(axis=1)
        if not open_.any():
            break
        best = np.fmax(best, last)
        gains = np.where(open_, np.nansum(np.maximum(objectives - best, 0), axis=1) / shares, 0)
        if gains.max() > _NOTHING:
            chosen.append(int(gains.argmax()))
        else:
            present = {chains[row] for row in chosen}
            chosen.append(
                max(map(int, np.flatnonzero(open_)), key=lambda row: (chains[row] not in present, values[row]))
            )
    return chosen

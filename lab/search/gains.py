"""Whether the winner's gain over a baseline holds up on cases that played no part in choosing it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np

ENOUGH_CASES = 6
"""With fewer, even a win on every case is more likely by chance than the 5% that the interval allows."""

_RESAMPLES = 10_000

Verdict = Literal["better", "worse", "within noise", "too few cases", "same strategy"]


@dataclass(frozen=True)
class Gain:
    """The winner's official mean on the held-out cases, less one baseline's."""

    baseline: str
    gain: float
    interval: tuple[float, float] | None
    """95%, from a paired bootstrap over the cases. None for a single case."""
    cases: int
    verdict: Verdict

    @classmethod
    def of(cls, baseline: str, differences: Sequence[float], *, same: bool = False) -> "Gain":
        interval = bootstrap_interval(differences) if len(differences) > 1 else None
        verdict: Verdict
        if same:
            verdict = "same strategy"
        elif interval is None or len(differences) < ENOUGH_CASES:
            verdict = "too few cases"
        else:
            verdict = "better" if interval[0] > 0 else "worse" if interval[1] < 0 else "within noise"
        return cls(baseline, fmean(differences), interval, len(differences), verdict)

    def __str__(self) -> str:
        interval = f" (95% interval {self.interval[0]:+.4f} to {self.interval[1]:+.4f})" if self.interval else ""
        return f"{self.gain:+.4f} over {self.baseline}{interval}"


def bootstrap_interval(differences: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the mean. Plain percentiles are too narrow for few cases, so they widen as t does."""
    from scipy.special import ndtr, stdtrit

    values, count = np.asarray(differences), len(differences)
    rng = np.random.default_rng(0)
    means = np.concatenate([rng.choice(values, (_RESAMPLES // 10, count)).mean(axis=1) for _ in range(10)])
    tail = ndtr(math.sqrt(count / (count - 1)) * stdtrit(count - 1, 0.025))
    low, high = np.quantile(means, [tail, 1 - tail])
    return float(low), float(high)


def explain(gain: Gain) -> str:
    """The verdict on the gain over the strongest baseline, in plain words."""
    cases = f"{gain.cases} held-out case{'s' * (gain.cases != 1)}"
    return {
        "better": f"The gain holds up: {gain} on {cases}.",
        "worse": f"The winner did not hold up: {gain} on {cases}. Use {gain.baseline} instead.",
        "within noise": f"The gain is within noise: {gain} on {cases}. {gain.baseline} may be just as good.",
        "too few cases": f"Too few cases to tell a gain from noise: {gain} on {cases}; it takes {ENOUGH_CASES}.",
        "same strategy": f"Nothing that was tried beat the baseline {gain.baseline} on the search cases.",
    }[gain.verdict]

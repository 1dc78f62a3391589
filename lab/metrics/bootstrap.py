"""Bootstrap intervals: of any metric over subjects, and of one strategy's gain over another on the same cases.

A resample is a row of weights: how often each subject was drawn. A metric written for rows of weights therefore gives
the point value (one row of ones) and hundreds of resamples at a time, where a library call for each would take seconds.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import NDArray

ENOUGH_CASES = 6
"""With fewer, even a win on every case is more likely by chance than the 5% that the interval allows."""

Verdict = Literal["better", "worse", "within noise", "too few cases", "same strategy"]

_RESAMPLES = 10_000
_TYPICAL_DIFFERENCE = 0.025  # calibrated on real scores by benchmarks/study_verdict.py
_BATCH_VALUES = 12_000  # larger temporaries leave the cache and come from fresh pages, at half the speed


@dataclass(frozen=True)
class Estimate:
    """A metric with its 95% percentile interval. None stands for undefined."""

    value: float | None
    low: float | None
    high: float | None
    dropped: int
    """How many resamples were left out because the metric is undefined on them."""


def bootstrap(
    metrics: Callable[[NDArray[np.float64]], Mapping[str, NDArray[np.float64]]],
    subjects: int,
    resamples: int,
    rng: np.random.Generator,
    width: int = 0,
    tail: float = 0.025,
) -> dict[str, Estimate]:
    """`metrics` maps (n, subjects) weights to n values of each metric, NaN where it is undefined.

    `width` is the length of the longest row that `metrics` works on, where that exceeds `subjects`.
    `tail` is the share of the resamples that the interval leaves out at each end.
    """
    step = max(1, _BATCH_VALUES // max(subjects, width))
    with np.errstate(invalid="ignore", divide="ignore"):
        points = metrics(np.ones((1, subjects)))
        batches = [metrics(_draw(rng, min(step, resamples - done), subjects)) for done in range(0, resamples, step)]
    return {
        name: _estimate(point[0], np.concatenate([b[name] for b in batches]), tail) for name, point in points.items()
    }


def _draw(rng: np.random.Generator, resamples: int, subjects: int) -> NDArray[np.float64]:
    drawn = rng.integers(subjects, size=(resamples, subjects))
    drawn += subjects * np.arange(resamples)[:, None]
    return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(np.float64)


def _estimate(value: float, resampled: NDArray[np.float64], tail: float) -> Estimate:
    defined = resampled[~np.isnan(resampled)]
    low, high = np.quantile(defined, [tail, 1 - tail]).tolist() if len(defined) else (None, None)
    return Estimate(None if np.isnan(value) else float(value), low, high, len(resampled) - len(defined))


@dataclass(frozen=True)
class Gain:
    """One strategy's mean score minus that of a baseline, on the same cases."""

    baseline: str
    gain: float
    interval: tuple[float, float] | None
    """95%, from a paired bootstrap over the cases. None for a single case."""
    cases: int
    verdict: Verdict
    wins: int
    losses: int
    """With `wins`, on how many cases it scored lower and higher. On the rest they tie."""

    @classmethod
    def of(cls, baseline: str, differences: Sequence[float], *, same: bool = False) -> "Gain":
        interval = bootstrap_interval(differences) if len(differences) > 1 else None
        verdict: Verdict
        if same:
            verdict, interval = "same strategy", interval and (0.0, 0.0)
        elif interval is None or len(differences) < ENOUGH_CASES:
            verdict = "too few cases"
        elif interval[0] <= 0 <= interval[1]:
            verdict = "within noise"
        else:
            verdict = "better" if interval[0] > 0 else "worse"
        wins, losses = sum(gain > 0 for gain in differences), sum(gain < 0 for gain in differences)
        return cls(baseline, fmean(differences), interval, len(differences), verdict, wins, losses)

    def __str__(self) -> str:
        interval = f" (95% interval {self.interval[0]:+.4f} to {self.interval[1]:+.4f})" if self.interval else ""
        return f"{self.gain:+.4f} over {self.baseline}{interval}"


def bootstrap_interval(differences: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the mean of paired differences in score.

    Real differences are mostly small or zero, with a few large ones that a small sample often misses. So the sample is
    joined by one loss and one gain of a typical size. Plain percentiles are too narrow for few cases, so they also
    widen as Student's t does.
    """
    from scipy.special import ndtr, stdtrit

    count = len(differences)
    values = np.array([*differences, -_TYPICAL_DIFFERENCE, _TYPICAL_DIFFERENCE])
    tail = ndtr(math.sqrt(count / (count - 1)) * stdtrit(count - 1, 0.025))
    rng = np.random.default_rng(0)
    total = bootstrap(lambda weights: {"sum": weights @ values}, len(values), _RESAMPLES, rng, tail=tail)["sum"]
    assert total.low is not None and total.high is not None
    return total.low / len(values), total.high / len(values)

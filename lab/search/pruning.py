"""Stopping poor trials early, by comparing them with better ones on the same cases."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from .trials import Result, State, state_of

_FEWEST_CASES = 4
# A trial stops unless, this many standard errors above its mean difference so far, it would win by the margin.
# A test of significance would never stop the near ties that make up most of a search's later rounds.
_STANDARD_ERRORS = 0.5
_MARGIN = 0.0005


@dataclass(eq=False)
class Runner:
    """A strategy in a race, with its results on the cases that the race has reached."""

    key: int
    chain: str
    results: dict[str, Result] = field(default_factory=dict)
    state: State = "complete"
    value: float | None = None

    @property
    def seen(self) -> int:
        return len(self.results)

    def objectives(self, cases: Sequence[str]) -> np.ndarray:
        return np.array([self.results[case].objective for case in cases])


def case_order(cases: Sequence[str], seed: int, round_: int) -> list[str]:
    """Another each round, so that the search cannot fit itself to the cases that come first."""
    return [cases[index] for index in np.random.default_rng([seed, round_, 1]).permutation(len(cases))]


def stages(cases: int) -> list[int]:
    """How many cases have been scored at each barrier."""
    sizes, size = [], max(_FEWEST_CASES, round(0.75 * math.sqrt(cases)))
    while size <= 0.7 * cases:
        sizes.append(size)
        size *= 2
    return [*sizes, cases]


def is_beaten(differences: np.ndarray, total: int) -> bool:
    """Whether a trial that differs so from its rival on some of `total` cases is unlikely to win on all of them."""
    seen = len(differences)
    error = differences.std(ddof=1) * math.sqrt((1 - seen / total) / seen)
    return bool(differences.mean() + _STANDARD_ERRORS * error < _MARGIN)


def race(
    runners: Sequence[Runner],
    champions: Mapping[str, Runner],
    order: Sequence[str],
    barriers: Sequence[int],
    score: Callable[[Sequence[int], Sequence[str]], Mapping[int, Mapping[str, Result]]],
    max_seconds: float | None,
) -> None:
    """Score `runners` on ever more of `order`, and set the state and value of each.

    A runner's rivals are its chain's champion and the earlier runners of its chain. So each chain's best is scored in
    full, and a runner's fate is the same however many follow it, which lets a part of a round be extended later.
    """
    going = list(runners)
    for seen in barriers:
        cases = order[:seen]
        results = score([runner.key for runner in going], cases)
        leaders = dict(champions)
        for runner in going:
            runner.results = {case: results[runner.key][case] for case in cases}
            runner.state = state_of(runner.results, cases, max_seconds)
            if runner.state != "complete" or seen == len(order):
                continue
            ours = runner.objectives(cases)
            rivals = [rival[runner.chain] for rival in (champions, leaders) if runner.chain in rival]
            if any(is_beaten(ours - rival.objectives(cases), len(order)) for rival in rivals):
                runner.state = "pruned"
            elif not rivals or ours.mean() > rivals[-1].objectives(cases).mean():
                leaders[runner.chain] = runner
        going = [runner for runner in going if runner.state == "complete"]
    _set_values(runners, dict(champions))


def _set_values(runners: Sequence[Runner], champions: dict[str, Runner]) -> None:
    for runner in runners:
        champion, cases = champions.get(runner.chain), sorted(runner.results)
        if runner.state in ("complete", "pruned"):
            runner.value = fmean(runner.objectives(cases))
        if champion is None or champion.value is None or runner.value is None:
            if runner.state == "complete":
                champions[runner.chain] = runner
        elif runner.state == "pruned":
            # Its own mean would mostly tell how hard its few cases were.
            runner.value = champion.value + min(0.0, runner.value - fmean(champion.objectives(cases))) - 1e-9
        elif runner.value > champion.value:
            champions[runner.chain] = runner

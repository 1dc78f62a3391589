"""Stopping poor trials early, by comparing them with better ones on the same cases."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from .trials import Result, Trial, state_of

_FEWEST_CASES = 4
# A trial stops if it would still trail this many standard errors above its mean difference so far.
_STANDARD_ERRORS = 1.5


Results = Mapping[int, Mapping[str, Result]]
"""By a strategy's key, then by case id."""


def case_order(cases: Sequence[str], seed: int, round_: int) -> list[str]:
    """Another each round, so that the search cannot fit itself to the cases that come first."""
    return [cases[index] for index in np.random.default_rng([seed, round_, 1]).permutation(len(cases))]


def stages(cases: int) -> list[int]:
    """How many cases have been scored at the end of each stage."""
    sizes, size = [], max(_FEWEST_CASES, round(0.75 * math.sqrt(cases)))
    while size <= 0.7 * cases:
        sizes.append(size)
        size *= 2
    return [*sizes, cases]


def is_beaten(differences: np.ndarray, total: int) -> bool:
    """Whether a trial that differs so from its rival on some of `total` cases is unlikely to win on all of them.

    One that ties or leads never is: close settings give the same mask on most cases, and may be far apart on the rest.
    """
    seen = len(differences)
    error = differences.std(ddof=1) * math.sqrt((1 - seen / total) / seen)
    return bool(differences.mean() + _STANDARD_ERRORS * error < 0)


def race(
    trials: Sequence[Trial],
    incumbents: Mapping[str, Trial],
    order: Sequence[str],
    sizes: Sequence[int],
    score: Callable[[Sequence[int], Sequence[str]], Results],
    max_seconds: float | None,
) -> list[Trial]:
    """Score `trials` on ever more cases, and give them back with their states and values.

    A trial's rivals are its chain's incumbent and the earlier trials of its chain. So each chain's best is scored in
    full, and a trial ends the same however many follow it, which lets a part of a round be extended later.

    Parameters
    ----------
    incumbents
        The best trial of earlier rounds, by chain.
    order, sizes
        The search cases, and how many of them each stage ends with.
    score
        Gives the results of the strategies with these keys on at least these cases.
    """
    results = dict(score([trial.key for trial in incumbents.values()], order))
    outcomes = list(trials)
    for seen in sizes:
        cases = order[:seen]
        running = [index for index, trial in enumerate(outcomes) if trial.state == "complete"]
        results |= score([trials[index].key for index in running], cases)
        leaders = dict(incumbents)
        for index in running:
            trial = trials[index]
            state = state_of(results[trial.key], cases, max_seconds)
            if state == "complete" and seen < len(order):
                rivals = [best[trial.chain] for best in (incumbents, leaders) if trial.chain in best]
                leads = [differences(results[trial.key], results[rival.key], cases) for rival in rivals]
                if any(is_beaten(lead, len(order)) for lead in leads):
                    state = "pruned"
                elif not leads or leads[-1].mean() > 0:
                    leaders[trial.chain] = trial
            outcomes[index] = replace(trial, state=state, seen=seen)
    return list(_with_values(outcomes, dict(incumbents), results, order))


def differences(ours: Mapping[str, Result], theirs: Mapping[str, Result], cases: Sequence[str]) -> np.ndarray:
    """One strategy's objective less another's, on each of `cases`."""
    return np.asarray(objectives(ours, cases) - objectives(theirs, cases))


def objectives(results: Mapping[str, Result], cases: Sequence[str]) -> np.ndarray:
    return np.array([results[case].objective for case in cases], float)


def _with_values(
    trials: Sequence[Trial], best: dict[str, Trial], results: Results, order: Sequence[str]
) -> Iterator[Trial]:
    for trial in trials:
        cases, rival = order[: trial.seen], best.get(trial.chain)
        if trial.state == "complete":
            value = fmean(objectives(results[trial.key], cases))
            trial = replace(trial, value=value)
            if rival is None or rival.value is None or value > rival.value:
                best[trial.chain] = trial
        elif trial.state == "pruned":
            value = fmean(objectives(results[trial.key], cases))
            if rival is not None and rival.value is not None:
                # Its own mean would mostly tell how hard its few cases were.
                lag = min(0.0, value - fmean(objectives(results[rival.key], cases)))
                value = rival.value + lag - 1e-9
            trial = replace(trial, value=value)
        yield trial

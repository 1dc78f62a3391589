"""Ending a search: the shortlist, the winner without its idle steps, and only then their held-out scores."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from ..errors import SheetlabError
from ..strategy.chain import Step, Strategy
from .config import Setup
from .pruning import case_order, objectives
from .scoring import Scoring
from .storage import Storage
from .trials import Conclusion, Trial, each_once, ranked, state_of

_LEFT_OUT = "left out"
_NOTHING = 1e-5
"""What dropping steps may cost in all: a tenth of the last digit shown."""
_SAFEGUARD_WORTH = 0.002
"""What a safeguard may cost and stay: as much as one stray tunnel in fifty cases would."""
_PRIOR_CASES = 2  # a gain seen on n cases is trusted by n / (n + this)
_SAME_SCORE = 1e-6


def conclude(setup: Setup, storage: Storage, scoring: Scoring) -> None:
    """Choose the winner and the shortlist, and store the conclusion.

    It goes by what the rounds recorded, not by what run.db holds, which an interrupted attempt has added to.
    """
    trials = storage.trials()
    complete = [trial for trial in trials if trial.state == "complete"]
    finalists = _finalists(_best(complete, setup, scoring), trials, setup, storage)
    scoring.results([trial.key for trial in finalists], setup.search_ids, describe=True)
    # A finalist that had been pruned is now scored in full, and may be the best. So may one of an earlier conclusion.
    promoted = sorted({*storage.facts().get("finalists", ()), *(trial.number for trial in finalists)})
    top = _best([*complete, *(trials[number] for number in promoted)], setup, scoring)
    winner, dropped = _simplify(scoring.strategy(top.key), setup, scoring, keep_ties=top.baseline)
    key = scoring.key_of(winner)

    others = [*finalists, *(trial for trial in trials if trial.baseline)]
    others = [trial for trial in others if trial.key != top.key and _objective(trial.key, setup, scoring) is not None]
    everywhere = [case.id for case in setup.cases]
    results = scoring.results([key, *(trial.key for trial in others)], everywhere, describe=True, timed=False)
    if errors := [f"\ncase {case}: {result.error}" for case, result in results[key].items() if result.error]:
        raise SheetlabError(f"the winner, {winner}, fails on held-out cases:{''.join(errors)}")
    shortlist = [trial.number for trial in others if state_of(results[trial.key], everywhere, None) == "complete"]
    without = [(scoring.key_of(other) if other else None, how) for other, how in _omissions(winner)]
    storage.conclude(Conclusion(top.number, key, dropped, without, shortlist, setup.config.shortlist), promoted)


def _objective(key: int, setup: Setup, scoring: Scoring) -> float | None:
    """The mean on the search cases, or None for a strategy that fails or is too slow on one."""
    results = scoring.results([key], setup.search_ids)[key]
    if state_of(results, setup.search_ids, setup.config.max_seconds) != "complete":
        return None
    return fmean(objectives(results, setup.search_ids))


def _best(trials: Sequence[Trial], setup: Setup, scoring: Scoring) -> Trial:
    means = {trial: _objective(trial.key, setup, scoring) for trial in sorted(trials, key=lambda trial: trial.number)}
    ranking = ranked(replace(t, state="complete", objective=mean) for t, mean in means.items() if mean is not None)
    if not ranking:
        limit = f" within max_seconds ({setup.config.max_seconds:g})" if setup.config.max_seconds else ""
        raise SheetlabError(f"no strategy ran on every search case{limit}")
    return ranking[0]


def _finalists(leader: Trial, trials: Sequence[Trial], setup: Setup, storage: Storage) -> list[Trial]:
    rows = each_once([leader, *(trial for trial in trials if not trial.baseline and trial.value is not None)])
    table = np.full((len(rows), len(setup.search_ids)), np.nan)
    for row, trial in zip(table, rows, strict=True):
        results = storage.results(trial.key)
        seen = results.keys() & case_order(setup.search_ids, setup.config.seed, trial.round)[: trial.seen]
        row[:] = [results[case].objective if case in seen else np.nan for case in setup.search_ids]
    values, chains = [float(trial.value or 0) for trial in rows], [trial.chain for trial in rows]
    return [rows[row] for row in complementary(table, values, chains, setup.config.shortlist)]


def _simplify(strategy: Strategy, setup: Setup, scoring: Scoring, *, keep_ties: bool) -> tuple[Strategy, list[str]]:
    """Drop steps one at a time while that costs nothing. A baseline, proven elsewhere, loses only harmful ones."""
    dropped: list[str] = []
    reached = _objective(scoring.key_of(strategy), setup, scoring)
    assert reached is not None
    while True:
        omissions = _omissions(strategy)
        scoring.results([scoring.key_of(other) for other, _ in omissions if other], setup.search_ids)
        options = []
        for index, (other, how) in enumerate(omissions):
            if other and how == _LEFT_OUT:
                least = _NOTHING if keep_ties else -_NOTHING
                if strategy.steps[index].operation.safeguard:
                    least = _SAFEGUARD_WORTH
                value = _objective(scoring.key_of(other), setup, scoring)
                if value is not None and value >= reached + least:
                    options.append((value, index, other))
        if not options:
            return strategy, dropped
        value, index, shorter = max(options)
        dropped.append(str(strategy.steps[index]))
        strategy, reached = shorter, max(reached, value)


def _omissions(strategy: Strategy) -> list[tuple[Strategy | None, str]]:
    """For each step, the chain without it. A chain needs the step that makes its mask, so a plain cut stands in."""
    plain = Step.of("threshold", level=0.5)
    omissions: list[tuple[Strategy | None, str]] = []
    for index, step in enumerate(strategy.steps):
        before, after = strategy.steps[:index], strategy.steps[index + 1 :]
        if step.operation.takes == step.operation.gives:
            omissions.append((replace(strategy, steps=(*before, *after)), _LEFT_OUT))
        elif step == plain:
            omissions.append((None, str(plain)))
        else:
            omissions.append((replace(strategy, steps=(*before, plain, *after)), str(plain)))
    return omissions


def complementary(table: np.ndarray, values: Sequence[float], chains: Sequence[str], count: int) -> list[int]:
    """Choose `count` rows of `table`, which is trials by cases with NaN where unscored, starting with the first.

    Each next one adds most to the mean of the best score on each case. When none adds anything, the highest `values`
    follow, first of chains that are not yet there. Rows that score just like a chosen one are left out.
    """
    seen = np.count_nonzero(~np.isnan(table), axis=1)
    shares = np.where(seen < table.shape[1], seen + _PRIOR_CASES, seen)
    eligible, best, chosen = np.ones(len(table), bool), table[0], [0]
    while len(chosen) < count:
        last = table[chosen[-1]]
        apart = np.abs(table - last)
        eligible &= (apart > _SAME_SCORE).any(axis=1) | np.isnan(apart).all(axis=1)
        if not eligible.any():
            break
        best = np.fmax(best, last)
        gains = np.where(eligible, np.nansum(np.maximum(table - best, 0), axis=1) / shares, 0)
        if gains.max() > _SAME_SCORE:
            chosen.append(int(gains.argmax()))
        else:
            present = {chains[row] for row in chosen}
            chosen.append(
                max(map(int, np.flatnonzero(eligible)), key=lambda row: (chains[row] not in present, values[row]))
            )
    return chosen

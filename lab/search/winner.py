"""Ending a search: the shortlist, the winner without its idle steps, and only then their held-out scores."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from ..errors import SheetlabError
from ..strategy.chain import Step, Strategy
from .config import Setup
from .pruning import case_order
from .scoring import Ledger
from .storage import Store, TrialRow
from .trials import rank_key, state_of

_LEFT_OUT = "left out"
_NOTHING = 1e-5
"""What dropping steps may cost in all: a tenth of the last digit shown."""
_SAFEGUARD_WORTH = 0.002
"""What a safeguard may cost and stay: as much as one stray tunnel in fifty cases would."""


class Conclusion:
    def __init__(self, setup: Setup, store: Store, ledger: Ledger) -> None:
        self._setup, self._store, self._ledger = setup, store, ledger
        self._cases = setup.search_ids

    def draw(self, trials: Sequence[TrialRow]) -> None:
        """Store the facts that `Run` reads the winner and the shortlist from.

        It goes by what the rounds recorded, not by what the store holds, which an interrupted attempt has added to.
        """
        complete = [trial for trial in trials if trial.state == "complete"]
        finalists = self._finalists(self._best(complete), trials)
        self._ledger.results(self._strategies(trial.key for trial in finalists), self._cases, describe=True)
        # A finalist that had been stopped early is now scored in full, and may be the best. So may an earlier one.
        promoted = sorted({*self._store.facts().get("finalists", ()), *(trial.number for trial in finalists)})
        top = self._best([*complete, *(trials[number] for number in promoted)])
        winner, dropped = self._simplify(self._ledger.strategy(top.key), keep_ties=top.round == 0)
        key = self._ledger.key_of(winner)
        others = [trial for trial in (*finalists, *trials[: len(self._setup.baselines)]) if trial.key != top.key]
        conclusion = {
            "trial": top.number,
            "winner": key,
            "dropped": dropped,
            "without": [[self._ledger.key_of(other) if other else None, how] for other, how in _omissions(winner)],
            "shortlist": self._score_everywhere(key, others),
            "size": self._setup.config.shortlist,
        }
        self._store.set_facts(conclusion=conclusion, finalists=promoted)

    def _score_everywhere(self, winner: int, others: Sequence[TrialRow]) -> list[int]:
        """The numbers of those `others` that run on every case, as the winner must."""
        others = [trial for trial in others if self._objective(trial.key) is not None]
        strategies = self._strategies([winner, *(trial.key for trial in others)])
        results = self._ledger.results(strategies, [case.id for case in self._setup.cases], describe=True, timed=False)
        if errors := [f"\ncase {case}: {result.error}" for case, result in results[winner].items() if result.error]:
            raise SheetlabError(f"the winner, {strategies[winner]}, fails on held-out cases:{''.join(errors)}")
        return [trial.number for trial in others if not any(result.error for result in results[trial.key].values())]

    def _strategies(self, keys: Iterable[int]) -> dict[int, Strategy]:
        return {key: self._ledger.strategy(key) for key in keys}

    def _objective(self, key: int) -> float | None:
        results = self._store.results(key)
        if state_of(results, self._cases, self._setup.config.max_seconds) != "complete":
            return None
        return fmean(results[case].objective or 0 for case in self._cases)

    def _best(self, trials: Sequence[TrialRow]) -> TrialRow:
        places = {
            (rank_key(value, trial.round == 0, self._store.data_of(trial.key)), trial.number): trial
            for trial in trials
            if (value := self._objective(trial.key)) is not None
        }
        if not places:
            limit = self._setup.config.max_seconds
            raise SheetlabError(
                "no strategy ran on every search case" + (f" within max_seconds ({limit:g})" if limit else "")
            )
        return places[min(places)]

    def _finalists(self, leader: TrialRow, trials: Sequence[TrialRow]) -> list[TrialRow]:
        each_once = {leader.key: leader}
        for trial in trials:
            if trial.round and trial.value is not None:
                each_once.setdefault(trial.key, trial)
        rows = list(each_once.values())
        objectives = np.full((len(rows), len(self._cases)), np.nan)
        for row, trial in zip(objectives, rows, strict=True):
            results = self._store.results(trial.key)
            seen = set(case_order(self._cases, self._setup.config.seed, trial.round)[: trial.seen])
            row[:] = [results[case].objective if case in seen and case in results else np.nan for case in self._cases]
        values, chains = [trial.value or 0 for trial in rows], [trial.chain for trial in rows]
        return [rows[row] for row in complementary(objectives, values, chains, self._setup.config.shortlist)]

    def _simplify(self, strategy: Strategy, *, keep_ties: bool) -> tuple[Strategy, list[str]]:
        """Drop steps one at a time while that costs nothing. A baseline, proven elsewhere, loses only harmful ones."""
        dropped: list[str] = []
        reached = self._objective(self._ledger.key_of(strategy)) or 0
        while True:
            omissions = _omissions(strategy)
            self._ledger.results({self._ledger.key_of(other): other for other, _ in omissions if other}, self._cases)
            shorter = [
                (value, index, other)
                for index, (other, how) in enumerate(omissions)
                if other and how == _LEFT_OUT
                for value in [self._objective(self._ledger.key_of(other)) or -1]
                if not strategy.steps[index].operation.safeguard or value > reached + _SAFEGUARD_WORTH
            ]
            value, index, other = max(shorter, default=(-1, 0, strategy))
            if value < reached + (_NOTHING if keep_ties else -_NOTHING):
                return strategy, dropped
            dropped.append(str(strategy.steps[index]))
            strategy, reached = other, max(reached, value)


def _omissions(strategy: Strategy) -> list[tuple[Strategy | None, str]]:
    """For each step, the chain without it. A chain needs the step that makes its mask, so a plain cut stands in."""
    plain = Step.of("threshold", level=0.5)
    omissions: list[tuple[Strategy | None, str]] = []
    for index, step in enumerate(strategy.steps):
        cuts = step.operation.takes != step.operation.gives
        steps = (*strategy.steps[:index], *[plain] * cuts, *strategy.steps[index + 1 :])
        omissions.append(
            (None if cuts and step == plain else replace(strategy, steps=steps), str(plain) if cuts else _LEFT_OUT)
        )
    return omissions


_DOUBT = 2  # a gain seen on n cases is trusted by n / (n + this)
_SAME_SCORE = 1e-6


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
        open_ &= (apart > _SAME_SCORE).any(axis=1) | np.isnan(apart).all(axis=1)
        if not open_.any():
            break
        best = np.fmax(best, last)
        gains = np.where(open_, np.nansum(np.maximum(objectives - best, 0), axis=1) / shares, 0)
        if gains.max() > _SAME_SCORE:
            chosen.append(int(gains.argmax()))
        else:
            present = {chains[row] for row in chosen}
            chosen.append(
                max(map(int, np.flatnonzero(open_)), key=lambda row: (chains[row] not in present, values[row]))
            )
    return chosen

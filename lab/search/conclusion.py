"""Ending a search: the shortlist, the winner without its idle steps, and only then their held-out scores."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from ..errors import SheetlabError
from ..strategy import Step, Strategy
from .ledger import Ledger
from .records import rank_key, state_of
from .setup import Setup
from .shortlist import complementary
from .store import Store, TrialRow

_LEFT_OUT = "left out"
_NOTHING = 1e-5
"""What dropping steps may cost in all: a tenth of the last digit shown."""


class Conclusion:
    def __init__(self, setup: Setup, store: Store, ledger: Ledger) -> None:
        self._setup, self._store, self._ledger = setup, store, ledger
        self._cases = setup.search_ids

    def draw(self, trials: Sequence[TrialRow]) -> dict[str, Any]:
        """The facts that `Run` reads the winner and the shortlist from."""
        everywhere = [case.id for case in self._setup.cases]
        finalists = self._finalists(trials)
        self._ledger.results(
            {trial.key: self._ledger.strategy(trial.key) for trial in finalists}, self._cases, describe=True
        )
        # A finalist that had been stopped early is now scored in full, and may turn out the best.
        top = self._ranked(trials)[0]
        winner, dropped = self._simplify(self._ledger.strategy(top.key), keep_ties=top.round == 0)
        winner_key = self._ledger.key_of(winner)
        without = [[self._ledger.key_of(other) if other else None, how] for other, how in _omissions(winner)]

        listed = [
            trial
            for trial in (*finalists, *(t for t in trials if t.round == 0))
            if self._objective(trial.key) is not None
        ]
        listed = [trial for trial in listed if trial.key != top.key]
        keys = [winner_key, *(trial.key for trial in listed)]
        results = self._ledger.results(
            {key: self._ledger.strategy(key) for key in keys}, everywhere, describe=True, timed=False
        )
        if errors := [f"case {case}: {result.error}" for case, result in results[winner_key].items() if result.error]:
            raise SheetlabError(
                "\n".join([f"the best strategy on the search cases, {winner}, fails on others:", *errors])
            )
        shortlist = [t.number for t in listed if not any(result.error for result in results[t.key].values())]
        return {
            "trial": top.number,
            "winner": winner_key,
            "dropped": dropped,
            "without": without,
            "shortlist": shortlist,
        }

    def _objective(self, key: int) -> float | None:
        results = self._store.results(key)
        if state_of(results, self._cases, self._setup.config.max_seconds) != "complete":
            return None
        return fmean(results[case].objective or 0 for case in self._cases)

    def _ranked(self, trials: Sequence[TrialRow]) -> list[TrialRow]:
        complete = [(trial, value) for trial in trials if (value := self._objective(trial.key)) is not None]
        if not complete:
            limit = self._setup.config.max_seconds
            raise SheetlabError(
                "no strategy ran on every search case" + (f" within max_seconds ({limit:g})" if limit else "")
            )
        complete.sort(key=lambda item: rank_key(item[1], item[0].round == 0, self._store.data_of(item[0].key)))
        return [trial for trial, _ in complete]

    def _finalists(self, trials: Sequence[TrialRow]) -> list[TrialRow]:
        each_once: dict[int, TrialRow] = {}
        for trial in (self._ranked(trials)[0], *(trial for trial in trials if trial.value is not None)):
            each_once.setdefault(trial.key, trial)
        rows = list(each_once.values())
        objectives = np.full((len(rows), len(self._cases)), np.nan)
        for row, trial in zip(objectives, rows, strict=True):
            results = self._store.results(trial.key)
            row[:] = [results[case].objective if case in results else np.nan for case in self._cases]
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
                (self._objective(self._ledger.key_of(other)) or -1, index, other)
                for index, (other, how) in enumerate(omissions)
                if other and how == _LEFT_OUT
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

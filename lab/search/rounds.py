"""The search: the baselines, then rounds of trials that are drawn, raced and stored."""

import time
from collections.abc import Iterator, Mapping, Sequence

from ..errors import SheetlabError
from ..strategy.chain import Strategy
from .ledger import Ledger
from .racing import Runner, case_order, race, stages
from .records import Result
from .sampling import ROUND_SIZE, Grid, Lottery
from .setup import Setup
from .space import Point
from .store import Store, TrialRow, best_by_chain


class Search:
    """A round is stored whole or not at all. One that was cut short is drawn again, and finds its scores waiting."""

    def __init__(self, setup: Setup, store: Store, ledger: Ledger) -> None:
        self._setup, self._store, self._ledger = setup, store, ledger
        stored = store.trials()
        self.baselines = [trial for trial in stored if trial.round == 0]
        self.drawn = [trial for trial in stored if trial.round > 0]

    @property
    def trials(self) -> list[TrialRow]:
        return self.baselines + self.drawn

    def rounds(self, deadline: float | None) -> Iterator[list[TrialRow]]:
        """Yield each round's trials once they are stored. No round starts that would end after `deadline`."""
        config, chains = self._setup.config, self._setup.chains
        if self._setup.baselines and not self.baselines:
            self.baselines = self._score_baselines()
            yield self.baselines
        sampler = (
            Grid(chains, config.seed, len(self.drawn))
            if config.sampler == "grid"
            else Lottery(chains, config.seed, learns=config.sampler == "tpe", key_of=self._ledger.known_key)
        )
        last_seconds = 0.0
        self._require_a_result()
        while len(self.drawn) < self._setup.trials:
            started = time.monotonic()
            if deadline is not None and started + last_seconds > deadline and (self.drawn or self.baselines):
                return
            finished, begun = divmod(len(self.drawn), ROUND_SIZE)
            count = min(ROUND_SIZE - begun, self._setup.trials - len(self.drawn))
            points = sampler.draw(finished + 1, self.drawn[: finished * ROUND_SIZE], begun, count)
            if not points:
                return
            trials = self._play(finished + 1, points)
            self._store.add_trials(trials)
            self.drawn += trials
            yield trials
            self._require_a_result()
            last_seconds = time.monotonic() - started

    def _score_baselines(self) -> list[TrialRow]:
        keys = [self._ledger.key_of(baseline) for baseline in self._setup.baselines]
        strategies = dict(zip(keys, self._setup.baselines, strict=True))
        results = self._ledger.results(strategies, [case.id for case in self._setup.cases], describe=True, timed=False)
        runners = [Runner(key, baseline.name) for key, baseline in zip(keys, self._setup.baselines, strict=True)]
        cases = self._setup.search_ids
        race(runners, {}, cases, [len(cases)], lambda *_: results, self._setup.config.max_seconds)
        trials = [TrialRow(number, 0, r.chain, {}, r.key, r.state, r.value, r.seen) for number, r in enumerate(runners)]
        self._store.add_trials(trials)
        return trials

    def _play(self, round_: int, points: Sequence[Point]) -> list[TrialRow]:
        config, cases = self._setup.config, self._setup.search_ids
        keys = [self._ledger.key_of(point.strategy) for point in points]
        strategies: dict[int, Strategy] = {key: point.strategy for key, point in zip(keys, points, strict=True)}
        earlier = [trial for trial in self.drawn if trial.round < round_]
        outcomes: dict[tuple[str, int], TrialRow | Runner] = {(trial.chain, trial.key): trial for trial in earlier}
        # The round's trials that are stored already run again, from their stored results, as rivals of the new ones.
        entries = [(trial.chain, trial.key) for trial in self.drawn[len(earlier) :]]
        entries += [(point.chain, key) for point, key in zip(points, keys, strict=True)]
        runners = [Runner(key, chain) for chain, key in dict.fromkeys(entries) if (chain, key) not in outcomes]

        def score(going: Sequence[int], some: Sequence[str]) -> Mapping[int, Mapping[str, Result]]:
            self._ledger.results({key: strategies[key] for key in going if key in strategies}, some)
            return {key: self._store.results(key) for key in going}

        order = case_order(cases, config.seed, round_)
        barriers = stages(len(cases)) if config.prune else [len(cases)]
        race(runners, self._champions(earlier), order, barriers, score, config.max_seconds)
        outcomes |= {(runner.chain, runner.key): runner for runner in runners}
        first = len(self.baselines) + len(self.drawn)
        return [
            TrialRow(number, round_, point.chain, point.parameters, key, outcome.state, outcome.value, outcome.seen)
            for number, (point, key) in enumerate(zip(points, keys, strict=True), first)
            for outcome in [outcomes[point.chain, key]]
        ]

    def _champions(self, trials: Sequence[TrialRow]) -> dict[str, Runner]:
        return {
            chain: Runner(trial.key, chain, self._store.results(trial.key), value=trial.value)
            for chain, trial in best_by_chain(trials).items()
        }

    def _require_a_result(self) -> None:
        """Rather than fail a thousand times over, or crown a baseline for want of rivals."""
        if self.drawn and all(trial.state == "failed" for trial in self.drawn):
            errors = {case: result.error for case, result in self._store.results(self.drawn[0].key).items()}
            lines = [f"case {case}: {error}" for case, error in errors.items() if error]
            raise SheetlabError("\n".join(["every trial failed; the first one like this:", *lines[:10]]))

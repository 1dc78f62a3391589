"""The loop of a sweep: the baselines, then rounds of trials that are proposed, scored and stored, then the winner."""

import math
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from itertools import chain
from pathlib import Path
from statistics import fmean

import optuna
from rich.progress import Progress, TextColumn

from ..errors import SheetlabError
from ..strategy.chain import Strategy, chain_text
from ..workers.pool import open_pool, progress_bar
from .config import MAX_TRIALS, Setup
from .exports import Dashboard, write_best, write_scores
from .pruning import Runner, case_order, race, stages
from .resuming import claim, module_names
from .run import Run
from .samplers import ROUND_SIZE, Grid, Lottery
from .scoring import Ledger, forget_case
from .space import Point
from .storage import Store, TrialRow, best_by_chain
from .trials import Result
from .winner import Conclusion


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


_EXPORT_SHARE = 0.03  # of the sweep's time, for keeping scores.csv up to date


@contextmanager
def sweeping(setup: Setup, folder: Path, workers: int | None, scheduler: str | None) -> Iterator[Run]:
    """Run the sweep and yield the finished run, while the folder is still locked."""
    budget = setup.config.time_budget
    deadline = time.monotonic() + budget if budget else None
    # A worker keeps every source, and each further one takes about a quarter more memory.
    voxels = max(math.prod(case.files.shape) * (3 + len(case.files.sources)) // 4 for case in setup.cases)
    with ExitStack() as stack:
        stack.enter_context(_quiet_optuna())
        stack.callback(forget_case)
        pool = stack.enter_context(closing(open_pool(workers, scheduler, voxels, keep_cases=True)))
        store = stack.enter_context(claim(folder, setup))
        dashboard = stack.enter_context(closing(Dashboard(folder, setup)))
        with monitoring(setup.trials, deadline) as monitor:
            ledger = Ledger(setup, store, pool, module_names(setup), monitor.scored)
            search = Search(setup, store, ledger)
            concluded = store.facts().get("conclusion")
            if concluded and (len(search.drawn) < setup.trials or concluded["size"] != setup.config.shortlist):
                store.set_facts(conclusion=(concluded := None))
            leader, next_export = None, 0.0
            for trials in chain([search.trials], search.rounds(deadline)):
                dashboard.add(trials, {trial.key: chain_text(store.data_of(trial.key)) for trial in trials})
                complete = [trial for trial in (leader, *trials) if trial and trial.state == "complete"]
                leader = max(complete, key=lambda trial: trial.value or 0, default=None)
                if search.trials or not setup.baselines:
                    monitor.reached(len(search.drawn), _official_mean(store, leader, setup.search_ids))
                if trials and (started := time.monotonic()) > next_export:
                    write_scores(Run.open(folder))
                    next_export = started + (time.monotonic() - started) / _EXPORT_SHARE
            monitor.concluding()
            if not concluded:
                Conclusion(setup, store, ledger).draw(search.trials)
        pool.close()
        run = Run.open(folder)
        write_scores(run)
        write_best(run)
        dashboard.finish(run.trials)
        yield run


def _official_mean(store: Store, trial: TrialRow | None, cases: Sequence[str]) -> float | None:
    if trial is None:
        return None
    results = store.results(trial.key)
    return fmean(score.score for case in cases if (score := results[case].score))


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


_LOG_SECONDS = 20.0


class Monitor:
    """A bar with the best score so far and the time left. Where stderr is no terminal, a line now and then."""

    def __init__(self, bar: Progress, trials: int, deadline: float | None) -> None:
        self._bar, self._trials, self._deadline = bar, trials, deadline
        self._line = bar.add_task("Baselines", total=None if trials == MAX_TRIALS else trials, status="")
        self._scores = 0
        self._status = ""
        self._first: tuple[int, float] | None = None
        self._ends = deadline
        self._logged = time.monotonic()

    def scored(self) -> None:
        self._scores += 1
        self._bar.update(self._line, status=self._describe())

    def reached(self, trials: int, best: float | None) -> None:
        now = time.monotonic()
        self._first = self._first or (trials, now)
        if done := trials - self._first[0]:
            ends = now + (now - self._first[1]) / done * (self._trials - trials)
            self._ends = min(ends, self._deadline or ends)
        self._status = "" if best is None else f"best {best:.4f}, "
        self._bar.update(self._line, description="Trials", completed=trials, status=self._describe())
        if self._bar.disable and now - self._logged > _LOG_SECONDS:
            print(f"{trials} trials: {self._describe()}", file=sys.stderr, flush=True)
            self._logged = now

    def concluding(self) -> None:
        self._ends = None
        self._bar.update(self._line, description="Shortlist")

    def _describe(self) -> str:
        left = f", {timedelta(seconds=max(0, round(self._ends - time.monotonic())))} left" if self._ends else ""
        return f"{self._status}{self._scores:,} scores{left}"


@contextmanager
def monitoring(trials: int, deadline: float | None) -> Iterator[Monitor]:
    with progress_bar(TextColumn("{task.fields[status]}", markup=False)) as bar:
        yield Monitor(bar, trials, deadline)

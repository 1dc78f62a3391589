"""The loop of a sweep: the baselines, then rounds of trials that are proposed, scored and stored, then the winner."""

import math
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import timedelta
from operator import attrgetter
from pathlib import Path
from statistics import fmean

from rich.progress import Progress, TextColumn

from ..errors import SheetlabError
from ..io.claim import claim_folder
from ..workers.pool import open_pool, progress_bar
from .config import MAX_TRIALS, Setup
from .exports import export
from .pruning import case_order, race, stages
from .resuming import RUN, begin
from .run import Run
from .samplers import ROUND_SIZE, GridSampler, Study, quiet_optuna
from .scoring import Scoring, forget_cases
from .space import Point
from .storage import Storage
from .trials import Trial, best_by_chain
from .winner import conclude

_FIRST_EXPORT_SECONDS = 20.0
_EXPORT_SHARE = 0.03  # of the sweep's time, for keeping scores.csv and study.db up to date
_LOG_SECONDS = 20.0


@contextmanager
def sweeping(setup: Setup, folder: Path, workers: int | None, scheduler: str | None) -> Iterator[Run]:
    """Run the sweep and yield the finished run, while the folder is still claimed."""
    budget = setup.config.time_budget
    deadline = time.monotonic() + budget if budget else None
    # A worker keeps every source, and each further one takes about a quarter more memory.
    voxels = max(math.prod(case.files.shape) * (3 + len(case.files.sources)) // 4 for case in setup.cases)
    with ExitStack() as stack:
        stack.enter_context(quiet_optuna())
        stack.callback(forget_cases)
        pool = stack.enter_context(closing(open_pool(workers, scheduler, voxels, keep_cases=True)))
        claim = stack.enter_context(claim_folder(folder, RUN, inputs=setup.inputs))
        begin(claim, setup)
        with Storage.open(folder) as storage, progress_bar(TextColumn("{task.fields[status]}", markup=False)) as bar:
            monitor = Monitor(bar, setup.trials, deadline)
            scoring = Scoring(setup, storage, pool, monitor.scored)
            search = Search(setup, storage, scoring)
            earlier = storage.conclusion()
            if earlier and (len(search.drawn) < setup.trials or earlier.size != setup.config.shortlist):
                storage.set_facts(conclusion=None)
            next_export = time.monotonic() + _FIRST_EXPORT_SECONDS
            for _ in search.rounds(deadline):
                monitor.reached(len(search.drawn), search.best_score())
                if (started := time.monotonic()) > next_export:
                    export(Run.open(folder), claim)
                    next_export = started + (time.monotonic() - started) / _EXPORT_SHARE
            monitor.concluding()
            if not storage.conclusion():
                conclude(setup, storage, scoring)
        pool.close()
        run = Run.open(folder)
        export(run, claim)
        yield run


class Search:
    """A round is stored whole or not at all. One that was cut short is drawn again, and finds its scores waiting."""

    def __init__(self, setup: Setup, storage: Storage, scoring: Scoring) -> None:
        self._setup, self._storage, self._scoring = setup, storage, scoring
        stored = storage.trials()
        self.baselines = [trial for trial in stored if trial.baseline]
        self.drawn = [trial for trial in stored if not trial.baseline]

    def rounds(self, deadline: float | None) -> Iterator[None]:
        """Yield after the baselines, and after each round. No round starts that would end after `deadline`."""
        if not self.baselines:
            self.baselines = self._score_baselines()
        yield
        sampler = None
        last_seconds = 0.0
        self._require_a_result()
        while len(self.drawn) < self._setup.trials:
            started = time.monotonic()
            if deadline is not None and started + last_seconds > deadline and (self.drawn or self.baselines):
                return
            sampler = sampler or self._resumed_sampler()
            finished, begun = divmod(len(self.drawn), ROUND_SIZE)
            points = sampler.ask(min(ROUND_SIZE, self._setup.trials - finished * ROUND_SIZE))[begun:]
            if not points:
                return
            self.drawn += self._score_round(finished + 1, points)
            sampler.tell(self.drawn[finished * ROUND_SIZE :])
            yield
            self._require_a_result()
            last_seconds = time.monotonic() - started

    def _resumed_sampler(self) -> Study | GridSampler:
        """In the state that the stored rounds left it in. Going through them again works for any sampler."""
        config, chains = self._setup.config, self._setup.chains
        sampler = (
            GridSampler(chains, config.seed) if config.sampler == "grid" else Study(chains, config.sampler, config.seed)
        )
        for baseline in self.baselines:
            if point := self._setup.locate(self._scoring.strategy(baseline.key)):
                sampler.tell([replace(baseline, chain=point.chain, parameters=point.parameters)])
        for end in range(ROUND_SIZE, len(self.drawn) + 1, ROUND_SIZE):
            sampler.ask(ROUND_SIZE)
            sampler.tell(self.drawn[end - ROUND_SIZE : end])
        return sampler

    def best_score(self) -> float | None:
        """The official mean of the trial that leads."""
        leaders = best_by_chain(self.baselines + self.drawn).values()
        if not leaders:
            return None
        results = self._storage.results(max(leaders, key=attrgetter("value")).key)
        return fmean(score.score for case in self._setup.search_ids if (score := results[case].score))

    def _new_trials(self, round_: int, points: Sequence[Point]) -> list[Trial]:
        trials = []
        for number, point in enumerate(points, len(self.baselines) + len(self.drawn)):
            key, data = self._scoring.key_of(point.strategy), self._scoring.data_of(point.strategy)
            trials.append(Trial(number, round_, point.chain, point.parameters, key, data))
        return trials

    def _score_baselines(self) -> list[Trial]:
        trials = self._new_trials(0, [Point(baseline.name, {}, baseline) for baseline in self._setup.baselines])
        if trials:
            everywhere, cases = [case.id for case in self._setup.cases], self._setup.search_ids
            self._scoring.results([trial.key for trial in trials], everywhere, describe=True, timed=False)
            trials = race(trials, {}, cases, [len(cases)], self._scoring.results, self._setup.config.max_seconds)
            self._storage.add_trials(trials)
        return trials

    def _score_round(self, round_: int, points: Sequence[Point]) -> list[Trial]:
        config, cases = self._setup.config, self._setup.search_ids
        earlier = [trial for trial in self.drawn if trial.round < round_]
        new = self._new_trials(round_, points)
        # A repeat ends as its first did. The round's stored trials race again, as rivals of the new ones.
        outcomes = {(trial.chain, trial.key): trial for trial in earlier}
        entered = {(trial.chain, trial.key): trial for trial in self.drawn[len(earlier) :] + new}
        entrants = [replace(trial, state="complete") for entry, trial in entered.items() if entry not in outcomes]
        order = case_order(cases, config.seed, round_)
        sizes = stages(len(cases)) if config.prune else [len(cases)]
        for trial in race(entrants, best_by_chain(earlier), order, sizes, self._scoring.results, config.max_seconds):
            outcomes[trial.chain, trial.key] = trial
        trials = []
        for trial in new:
            outcome = outcomes[trial.chain, trial.key]
            trials.append(replace(trial, state=outcome.state, value=outcome.value, seen=outcome.seen))
        self._storage.add_trials(trials)
        return trials

    def _require_a_result(self) -> None:
        """Rather than fail a thousand times over, or let a baseline win for want of rivals."""
        if self.drawn and all(trial.state == "failed" for trial in self.drawn):
            errors = {case: result.error for case, result in self._storage.results(self.drawn[0].key).items()}
            lines = [f"case {case}: {error}" for case, error in errors.items() if error]
            raise SheetlabError("\n".join(["every trial failed; the first one like this:", *lines[:10]]))


class Monitor:
    """A bar with the best score so far and the time left. Where stderr is no terminal, a line now and then."""

    def __init__(self, bar: Progress, trials: int, deadline: float | None) -> None:
        self._bar, self._deadline = bar, deadline
        bar.speed_estimate_period = math.inf  # a round may take longer than any window
        self._line = bar.add_task("Baselines", total=None if trials == MAX_TRIALS else trials, status="")
        self._scores = 0
        self._best: float | None = None
        self._logged = time.monotonic()

    def scored(self) -> None:
        self._scores += 1
        self._bar.update(self._line, status=self._status())

    def reached(self, trials: int, best: float | None) -> None:
        self._best = best
        self._bar.update(self._line, description="Trials", completed=trials)
        if self._bar.disable and time.monotonic() - self._logged > _LOG_SECONDS:
            print(f"{trials} trials: {self._status()}", file=sys.stderr, flush=True)
            self._logged = time.monotonic()

    def concluding(self) -> None:
        self._bar.update(self._line, description="Shortlist")

    def _status(self) -> str:
        parts = [f"{self._scores:,} scores"]
        if self._best is not None:
            parts.append(f"best {self._best:.4f}")
        left = self._deadline - time.monotonic() if self._deadline else self._bar.tasks[0].time_remaining
        if left and left > 0:
            parts.append(f"{timedelta(seconds=round(left))} left")
        return ", ".join(parts)

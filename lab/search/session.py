"""One sitting of a sweep, from claiming its folder to writing the files that users read."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from pathlib import Path
from statistics import fmean

import optuna

from ..workers.pool import open_pool
from .assessing import forget_case
from .conclusion import Conclusion
from .dashboard import Dashboard
from .exports import write_best, write_scores
from .folder import claim, module_names
from .ledger import Ledger
from .monitor import monitoring
from .records import chain_text
from .rounds import Search
from .run import Run
from .setup import Setup
from .store import Store, TrialRow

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

"""What the tables of a run's report list."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np

from ..search.records import Candidate, RunCase, Trial
from ..search.run import Run

_TOP = 10
_MOST_CHAINS = 20
_MOST_COLUMNS = 14
_LEAST_SCALE = 0.02


def listed_ranks(run: Run) -> list[tuple[int | None, Candidate, Trial]]:
    """The top of the ranking, each baseline and the best of each chain: its rank, itself, and the trial it came from.

    A winner that lost steps is no trial, and stands above them without a rank.
    """
    ranks = list(enumerate(run.ranking, 1))
    chains: dict[str, int] = {}
    for rank, trial in ranks:
        if not trial.baseline:
            chains.setdefault(trial.chain, rank)
    firsts = list(chains.values())[:_MOST_CHAINS]
    listed = [(rank, trial, trial) for rank, trial in ranks if rank <= _TOP or trial.baseline or rank in firsts]
    return [(None, run.winner, run.winner.trial), *listed] if run.finished and run.winner.dropped else [*listed]


@dataclass(frozen=True)
class CaseMap:
    """Scores of a few strategies, the leader first, on the cases that all of them ran on."""

    strategies: tuple[Candidate, ...]
    rows: tuple[tuple[RunCase, list[float]], ...]
    """The leader's worst case first."""
    means: list[float]
    hindsight: float
    """The mean of each case's best."""
    scale: float
    """The gap to the leader at which a cell's colour is at its deepest."""


def case_map(run: Run, leader: Candidate) -> CaseMap:
    listed = run.shortlist if run.finished else [leader, *run.ranking[1 : _TOP - len(run.baselines)], *run.baselines]
    baselines = {trial.key: trial for trial in run.baselines}
    # A trial that repeats a baseline goes by the baseline's name.
    unique = {one.key: baselines.get(one.key, one) for one in listed if one.search and one.key != leader.key}
    # Where there are too many, trials give way to baselines.
    kept = sorted(unique.values(), key=lambda candidate: candidate.key not in baselines)[: _MOST_COLUMNS - 1]
    strategies = (leader, *sorted(kept, key=lambda candidate: -(candidate.objective or 0)))
    columns = [run.scores(strategy) for strategy in strategies]
    cases = [case for case in run.cases if all(case.id in column for column in columns)]
    rows = sorted(((case, [column[case.id].score for column in columns]) for case in cases), key=lambda row: row[1][0])
    scores = np.array([values for _, values in rows])
    scale = max(_LEAST_SCALE, float(np.quantile(np.abs(scores - scores[:, :1]), 0.75)))
    return CaseMap(strategies, tuple(rows), scores.mean(axis=0).tolist(), fmean(scores.max(axis=1)), scale)

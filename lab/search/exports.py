"""The files that are derived from run.db for people and other tools: scores.csv, study.db and best.yaml."""

import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from ..errors import SheetlabError
from ..io.claim import Claim
from ..io.identity import digest
from ..io.tables import write_table
from .run import Run
from .space import nearest
from .storage import Storage

BEST, SCORES, STUDY = "best.yaml", "scores.csv", "study.db"

_TERMS = ("score", "surface_dice", "voi_score", "topo_score", "voi_split", "voi_merge")
_COUNTS = ("matched", "predicted", "label")
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED}


def export(run: Run, claim: Claim) -> None:
    """Bring the files up to date. An unfinished run has no winner, so an earlier best.yaml stays as it is."""
    counts = [f"{name}_{dimension}" for dimension in run.settings.dims for name in _COUNTS]
    header = ["trial", "case", *_TERMS, "objective", "split", "state", "chain", *counts, "seconds"]
    write_table(claim.drafts / SCORES, header, _score_rows(run))
    if run.finished:
        best = replace(run.strategy(run.winner), name="best", description=_description(run))
        claim.write_text(BEST, best.to_yaml(run.path))
    claim.publish()
    # Optuna takes 15 ms to store a trial, so a study that is up to date is left alone.
    trials = digest(*(f"{trial.text} {trial.state} {trial.objective}" for trial in run.trials))
    if claim.origin(STUDY) != trials:
        _write_study(run, claim.drafts / STUDY)
        claim.publish(origin=trials)


def _description(run: Run) -> str:
    winner = run.winner
    held_out = f", {winner.held_out.score:.4f} held out" if winner.held_out else ""
    return f"The winner of a sweep ({run.headline}): {winner.search.score:.4f} on its search cases{held_out}."


def _score_rows(run: Run) -> Iterator[list[object]]:
    """A row for each trial and case scored."""
    splits = {case.id: "held_out" if case.held_out else "search" for case in run.cases}
    trials = run.trials
    with Storage.open(run.path) as storage:
        for trial in trials:
            for case, result in storage.results(trial.key).items():
                if score := result.score:
                    terms = [getattr(score, term) for term in _TERMS]
                    counts = [count for dimension in score.counts for count in dimension]
                    about = [result.objective, splits[case], trial.state, trial.chain]
                    yield [trial.number, case, *terms, *about, *counts, round(result.seconds, 4)]


def _write_study(run: Run, path: Path) -> None:
    """A copy of the trials for optuna-dashboard. The search never reads it."""
    from sqlalchemy.exc import DBAPIError

    def connect() -> sqlite3.Connection:  # a URL could not hold every path
        connection = sqlite3.connect(path)
        connection.execute("PRAGMA synchronous = OFF")
        return connection

    try:
        storage = optuna.storages.RDBStorage(f"sqlite:///{STUDY}", engine_kwargs={"creator": connect})
        try:
            study = optuna.create_study(storage=storage, study_name="sheetlab", direction="maximize")
            study.add_trials(_optuna_trials(run))
        finally:
            storage.remove_session()
            storage.engine.dispose()
    except (DBAPIError, optuna.exceptions.StorageInternalError) as error:
        cause = getattr(error, "orig", None) or getattr(error.__cause__, "orig", error)
        raise SheetlabError(f"{path}: {cause}; the scores are safe, and the same command writes it again") from None


def _optuna_trials(run: Run) -> Iterator[FrozenTrial]:
    chains = CategoricalDistribution(list(dict.fromkeys(t.chain for t in run.trials if not t.baseline)) or [None])
    distributions = run.distributions | {"chain": chains}
    for trial in run.trials:
        # A named strategy's own value may lie between a range's steps, which Optuna refuses.
        parameters = {name: v for name, v in trial.parameters.items() if nearest(distributions[name], v) == v}
        if not trial.baseline and not chains.single():
            parameters["chain"] = trial.chain
        yield create_trial(
            state=_STATES.get(trial.state, TrialState.FAIL),
            value=trial.objective if trial.state == "complete" else None,
            params=parameters,
            distributions={name: distributions[name] for name in parameters},
            user_attrs={"strategy": trial.text, "name": trial.name},
        )

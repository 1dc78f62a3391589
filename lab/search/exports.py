"""The files that are derived from run.db for people and other tools: scores.csv, best.yaml and study.db."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import TrialState, create_trial

from ..errors import SheetlabError
from ..io.files import replacing
from ..io.tables import write_table
from .config import Setup
from .run import Run
from .space import nearest
from .storage import Store, TrialRow
from .trials import Trial, state_of

_TERMS = ("score", "surface_dice", "voi_score", "topo_score", "voi_split", "voi_merge")
_COUNTS = ("matched", "predicted", "label")


def write_scores(run: Run) -> None:
    """A row for each trial and case scored."""
    counts = [f"{name}_{dimension}" for dimension in run.settings.dims for name in _COUNTS]
    header = ["trial", "case", *_TERMS, "objective", "split", "state", "chain", *counts, "seconds"]
    write_table(run.path / "scores.csv", header, _rows(run))


def _rows(run: Run) -> Iterator[list[object]]:
    splits = {case.id: "held_out" if case.held_out else "search" for case in run.cases}
    with Store.open(run.path) as store:
        for trial in store.trials():
            results = store.results(trial.key)
            state = state_of(results, run.search_ids, run.config["max_seconds"])
            for case, result in results.items():
                if score := result.score:
                    terms = [getattr(score, term) for term in _TERMS]
                    counts = [count for dimension in score.counts for count in dimension]
                    about = [result.objective, splits[case], state, trial.chain]
                    yield [trial.number, case, *terms, *about, *counts, round(result.seconds, 4)]


def write_best(run: Run) -> None:
    winner = run.winner
    description = f"The winner of a sweep ({winner.name}): {winner.search.score:.4f} on its search cases"
    description += f", {winner.held_out.score:.4f} held out." if winner.held_out else "."
    replace(run.strategy(winner), name="best", description=description).save(run.best_path)


_STUDY = "sheetlab"
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED}


class Dashboard:
    """Written on a thread of its own: storing a trial takes Optuna longer than scoring it on small cases."""

    def __init__(self, folder: Path, setup: Setup) -> None:
        self._path = folder / "study.db"
        self._distributions: dict[str, BaseDistribution] = {
            knob.name: knob.distribution for chain in setup.chains for knob in chain.knobs
        }
        self._chains = CategoricalDistribution([chain.name for chain in setup.chains])
        self._thread = ThreadPoolExecutor(1)
        self._opened = self._thread.submit(self._open)
        self._pending: list[Future[None]] = []

    def add(self, trials: Iterable[TrialRow], texts: Mapping[int, str]) -> None:
        """Append those trials that the study lacks. `texts` has their strategies by key."""
        self._pending = [future for future in self._pending if not future.done() or future.exception()]
        self._pending += [self._thread.submit(self._append, trial, texts[trial.key]) for trial in trials]

    def finish(self, trials: Sequence[Trial]) -> None:
        """Wait for the copy, and mark as complete the pruned trials that the shortlist has since scored in full."""
        from sqlalchemy.exc import SQLAlchemyError

        try:
            for future in (self._opened, *self._pending):
                future.result()
            # Optuna has no call that changes a finished trial.
            with closing(sqlite3.connect(self._path, timeout=60)) as db, db:
                for id_, number in db.execute("SELECT trial_id, number FROM trials WHERE state = 'PRUNED'").fetchall():
                    if trials[number].state == "complete":
                        db.execute("UPDATE trials SET state = 'COMPLETE' WHERE trial_id = ?", [id_])
                        columns = "trial_values (trial_id, objective, value, value_type)"
                        db.execute(f"INSERT INTO {columns} VALUES (?, 0, ?, 'FINITE')", [id_, trials[number].objective])
        except (SQLAlchemyError, sqlite3.Error, optuna.exceptions.OptunaError, KeyError) as error:
            cause = getattr(error.__cause__ or error, "orig", error)
            raise SheetlabError(f"{self._path}: {cause}; delete it and run the sweep again to rebuild it") from None

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        if not self._opened.cancelled() and not self._opened.exception():
            self._storage.remove_session()
            self._storage.engine.dispose()

    def _open(self) -> None:
        if not self._path.exists():
            with replacing(self._path) as draft:
                storage = _storage(draft, durable=False)
                optuna.create_study(storage=storage, study_name=_STUDY, direction="maximize")
                storage.engine.dispose()
        self._storage = _storage(self._path)
        self._study = self._storage.get_study_id_from_name(_STUDY)
        with closing(sqlite3.connect(self._path, timeout=60)) as db:
            (self._count,) = db.execute("SELECT count(*) FROM trials").fetchone()

    def _append(self, trial: TrialRow, text: str) -> None:
        self._opened.result()
        if trial.number != self._count:
            return
        distributions = {name: self._distributions[name] for name in trial.parameters}
        parameters = {name: v for name, v in trial.parameters.items() if nearest(distributions[name], v) == v}
        if trial.round and not self._chains.single():
            parameters["chain"], distributions["chain"] = trial.chain, self._chains
        copy = create_trial(
            state=_STATES.get(trial.state, TrialState.FAIL),
            value=trial.value if trial.state == "complete" else None,
            params=parameters,
            distributions={name: distributions[name] for name in parameters},
            user_attrs={"strategy": text, **({} if trial.round else {"baseline": trial.chain})},
        )
        self._storage.create_new_trial(self._study, copy)
        self._count += 1


def _storage(path: Path, *, durable: bool = True) -> optuna.storages.RDBStorage:
    def connect() -> Any:  # a URL could not hold every path
        db = sqlite3.connect(path, timeout=60, check_same_thread=False)
        db.execute(f"PRAGMA synchronous = {'NORMAL' if durable else 'OFF'}")
        return db

    return optuna.storages.RDBStorage("sqlite:///study.db", engine_kwargs={"creator": connect})

"""run.db, a run's one source of truth. Only the sweep's own process writes it; every other file is derived from it."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import InputError, SheetlabError
from ..io.files import replacing
from ..metrics.composite import Score
from ..registry.parameters import Value
from .trials import Result, State

FORMAT = 1
FILE_NAME = "run.db"
PREDICTION = 0
"""The key under which features of the prediction itself are stored."""

_COMMIT_SECONDS = 0.25
_LOCK_SECONDS = 60
_SCHEMA = f"""
PRAGMA user_version = {FORMAT};
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE strategies (key INTEGER PRIMARY KEY, data TEXT NOT NULL UNIQUE);
CREATE TABLE trials (
    number INTEGER PRIMARY KEY, round INTEGER, chain TEXT, parameters TEXT, key INTEGER, state TEXT, value REAL,
    seen INTEGER);
CREATE TABLE results (
    key INTEGER, case_id TEXT, objective REAL, seconds REAL, error TEXT,
    score REAL, surface_dice REAL, voi_score REAL, voi_split REAL, voi_merge REAL, topo_score REAL, counts TEXT,
    PRIMARY KEY (key, case_id)) WITHOUT ROWID;
CREATE TABLE features (key INTEGER, case_id TEXT, data TEXT, PRIMARY KEY (key, case_id)) WITHOUT ROWID;
"""


@dataclass(frozen=True, slots=True)
class TrialRow:
    """A trial as its round left it. Later rounds learn from this alone, so nothing scored since can change them."""

    number: int
    round: int
    chain: str
    parameters: Mapping[str, Value]
    key: int
    state: State
    value: float | None
    """Its mean objective; an estimate if it was pruned."""
    seen: int
    """How many cases it reached, in its round's order."""


def best_by_chain(trials: Iterable[TrialRow]) -> dict[str, TrialRow]:
    """Each chain's best complete trial; the earliest of equals."""
    complete = [trial for trial in trials if trial.state == "complete"]
    return {trial.chain: trial for trial in sorted(complete, key=lambda trial: (trial.value, -trial.number))}


class Store:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection
        self._committed = time.monotonic()

    @staticmethod
    def create(folder: Path) -> None:
        with replacing(folder / FILE_NAME) as draft, _naming(folder / FILE_NAME), closing(sqlite3.connect(draft)) as db:
            db.executescript(_SCHEMA)

    @classmethod
    @contextmanager
    def open(cls, folder: Path) -> Iterator["Store"]:
        path = folder / FILE_NAME
        if not path.is_file():
            raise InputError(f"{folder}: not a sweep's folder, for it has no {FILE_NAME}; give the --out of a sweep")
        with _naming(path), closing(sqlite3.connect(path, timeout=_LOCK_SECONDS)) as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise InputError(f"{path}: version {version} is from a later sheetlab; upgrade it")
            if version < 1:
                raise InputError(f"{path}: not written by a sweep")
            try:
                yield cls(db)
            finally:
                db.commit()  # each statement leaves the run whole, so even an interrupted one keeps its work

    def commit(self) -> None:
        self._db.commit()
        self._committed = time.monotonic()

    def commit_if_due(self) -> None:
        if time.monotonic() - self._committed > _COMMIT_SECONDS:
            self.commit()

    def facts(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self._db.execute("SELECT name, value FROM facts")}

    def set_facts(self, **facts: Any) -> None:
        self._replace_all("facts", [(name, json.dumps(value)) for name, value in facts.items()])

    def find_strategy(self, data: Mapping[str, Any]) -> int | None:
        row = self._db.execute("SELECT key FROM strategies WHERE data = ?", [json.dumps(data)]).fetchone()
        return int(row[0]) if row else None

    def add_strategy(self, data: Mapping[str, Any]) -> int:
        """The key that stands for a strategy's data, new if the strategy is."""
        insert = "INSERT INTO strategies (data) VALUES (?)"
        return self.find_strategy(data) or self._db.execute(insert, [json.dumps(data)]).lastrowid or 0

    def data_of(self, key: int) -> dict[str, Any]:
        return dict(json.loads(self._db.execute("SELECT data FROM strategies WHERE key = ?", [key]).fetchone()[0]))

    def trials(self) -> list[TrialRow]:
        rows = self._db.execute("SELECT * FROM trials ORDER BY number").fetchall()
        return [replace(TrialRow(*row), parameters=json.loads(row[3])) for row in rows]

    def add_trials(self, trials: Iterable[TrialRow]) -> None:
        rows = [astuple(replace(trial, parameters=json.dumps(trial.parameters))) for trial in trials]  # type: ignore[arg-type]
        self._replace_all("trials", rows)

    def results(self, key: int) -> dict[str, Result]:
        """A strategy's results by case id, sorted."""
        rows = self._db.execute("SELECT * FROM results WHERE key = ? ORDER BY case_id", [key]).fetchall()
        return {
            case: Result(counts and Score(*terms, tuple(map(tuple, json.loads(counts)))), objective, seconds, error)  # type: ignore[call-arg]
            for _, case, objective, seconds, error, *terms, counts in rows
        }

    def add(self, key: int, case: str, result: Result | None, features: Mapping[str, float] | None) -> None:
        """A score that is made again, for the features, leaves the first one's seconds as they are."""
        if result:
            *terms, counts = astuple(result.score) if result.score else [None] * 7
            row = (key, case, result.objective, result.seconds, result.error, *terms, counts and json.dumps(counts))
            self._db.execute(
                "DELETE FROM results WHERE key = ? AND case_id = ? AND (score IS NULL OR ?)", [key, case, not counts]
            )
            self._db.execute(f"INSERT OR IGNORE INTO results VALUES ({_marks(row)})", row)
        if features is not None:
            self._db.execute("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", [key, case, json.dumps(features)])

    def scored_cases(self) -> set[str]:
        return {case for (case,) in self._db.execute("SELECT DISTINCT case_id FROM results")}

    def features(self, key: int) -> dict[str, dict[str, float]]:
        rows = self._db.execute("SELECT case_id, data FROM features WHERE key = ? ORDER BY case_id", [key])
        return {case: json.loads(data) for case, data in rows}

    def _replace_all(self, table: str, rows: list[Any]) -> None:
        # One statement, so that Ctrl-C cannot fall between two rows.
        if rows:
            values = ", ".join(f"({_marks(row)})" for row in rows)
            self._db.execute(f"INSERT OR REPLACE INTO {table} VALUES {values}", [cell for row in rows for cell in row])
        self.commit()


def _marks(row: tuple[Any, ...]) -> str:
    return ", ".join("?" * len(row))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise SheetlabError(f"{path}: {error}") from None

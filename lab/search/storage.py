"""run.db, a run's one source of truth. Only the sweep's own process writes it; every other file is derived from it."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Any

from ..errors import InputError, SheetlabError
from ..io.files import replacing
from ..metrics.composite import Score
from .trials import Conclusion, Result, Trial

FORMAT = 2
"""Format 1 has the same tables. Its conclusion lacks the fields that have defaults."""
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


class Storage:
    """An open run.db. A strategy is stored once, under a key; results belong to a key and a case."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection
        self._committed = time.monotonic()

    @staticmethod
    def create(folder: Path) -> None:
        with replacing(folder / FILE_NAME) as draft, _naming(folder / FILE_NAME), closing(sqlite3.connect(draft)) as db:
            db.executescript(_SCHEMA)

    @classmethod
    @contextmanager
    def open(cls, folder: Path) -> Iterator["Storage"]:
        path = folder / FILE_NAME
        if not path.is_file():
            raise InputError(f"{folder}: not a sweep's folder, for it has no {FILE_NAME}; give the `out=` of a sweep")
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

    def conclusion(self) -> Conclusion | None:
        """None from the moment that a sweep starts or extends the run until it has chosen a winner."""
        data = self.facts().get("conclusion")
        return Conclusion(**data) if data else None

    def add_strategy(self, data: Mapping[str, Any]) -> int:
        """The key that stands for a strategy's data, new if the strategy is."""
        self._db.execute("INSERT OR IGNORE INTO strategies (data) VALUES (?)", [json.dumps(data)])
        return int(self._db.execute("SELECT key FROM strategies WHERE data = ?", [json.dumps(data)]).fetchone()[0])

    def data_of(self, key: int) -> dict[str, Any]:
        return dict(json.loads(self._db.execute("SELECT data FROM strategies WHERE key = ?", [key]).fetchone()[0]))

    def trials(self) -> list[Trial]:
        """By number, as their rounds left them."""
        rows = self._db.execute("SELECT trials.*, data FROM trials JOIN strategies USING (key) ORDER BY number")
        return [
            Trial(number, round_, chain, json.loads(parameters), key, json.loads(data), state, value, seen)
            for number, round_, chain, parameters, key, state, value, seen, data in rows
        ]

    def add_trials(self, trials: Iterable[Trial]) -> None:
        rows = [(t.number, t.round, t.chain, json.dumps(t.parameters), t.key, t.state, t.value, t.seen) for t in trials]
        self._replace_all("trials", rows)

    def results(self, key: int) -> dict[str, Result]:
        """A strategy's results by case id, sorted."""
        rows = self._db.execute("SELECT * FROM results WHERE key = ? ORDER BY case_id", [key])
        results = {}
        for _, case, objective, seconds, error, *terms, counts in rows:
            score = Score(*terms, tuple(map(tuple, json.loads(counts)))) if counts else None  # type: ignore[call-arg]
            results[case] = Result(score, objective, seconds, error)
        return results

    def add(self, key: int, case: str, result: Result | None, features: Mapping[str, float] | None) -> None:
        """A score that is made again, for the features, leaves the first one's seconds as they are."""
        if result:
            *terms, counts = astuple(result.score) if result.score else [None] * 7
            counts = json.dumps(counts) if result.score else None
            row = (key, case, result.objective, result.seconds, result.error, *terms, counts)
            # The earlier result gives way unless both have a score.
            delete = "DELETE FROM results WHERE key = ? AND case_id = ? AND (score IS NULL OR ?)"
            self._db.execute(delete, [key, case, result.score is None])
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

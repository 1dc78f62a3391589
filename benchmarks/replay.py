"""For the studies of the search: crops of labelled cases, and scores that are computed once and then replayed."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np

from sheetlab import Score, Strategy
from sheetlab.metrics.composite import MetricSettings
from sheetlab.search.trials import Result, guarded_score
from sheetlab.strategy.evaluate import Evaluator
from sheetlab.volumes.cases import Case, find_cases

RIM = 3
KAGGLE = MetricSettings()

Volumes = tuple[np.ndarray, np.ndarray]
"""Probabilities and a label."""


def write_crops(
    predictions: Path,
    labels: Path,
    folder: Path,
    size: int,
    change: Callable[..., Volumes] = lambda *both: both,
    place: Sequence[float] = (0.5, 0.5, 0.5),
) -> None:
    """A cube of each case, after `change`, with the ignored rim that Kaggle's labels have.

    `place` is where the cube lies along each axis, from 0 to 1.
    """
    if folder.exists():
        return
    for case in find_cases(predictions, labels):
        corner = [round(share * max(0, length - size)) for share, length in zip(place, case.shape, strict=True)]
        box = tuple(slice(start, start + size) for start in corner)
        probabilities, label = change(case.load_probabilities()[box], case.load_label()[box])
        label = np.pad(label[RIM:-RIM, RIM:-RIM, RIM:-RIM], RIM, constant_values=2)
        for name, volume in {"predictions": probabilities, "labels": label}.items():
            (folder / name).mkdir(parents=True, exist_ok=True)
            np.save(folder / name / f"{case.id}.npy", volume)


class ScoreTable:
    """Strategies by cases, filled on demand and kept in a file. Delete the file when an operation changes."""

    def __init__(self, path: Path, cases: Iterable[Case]) -> None:
        self._db = sqlite3.connect(path, isolation_level=None)
        self._db.execute("PRAGMA synchronous = OFF")
        self._db.execute("CREATE TABLE IF NOT EXISTS scores (strategy, id, score, PRIMARY KEY (strategy, id))")
        self._evaluators = {case.id: Evaluator(case, KAGGLE) for case in cases}
        self._by_mask: dict[tuple[str, bytes], Score] = {}

    def results(self, strategy: Strategy, cases: Sequence[str]) -> dict[str, Result]:
        scores = {case: self.score(strategy, case) for case in cases}
        return {case: Result(score, guarded_score(score, KAGGLE), 0.0) for case, score in scores.items()}

    def score(self, strategy: Strategy, case: str) -> Score:
        key = str(strategy), case
        if row := self._db.execute("SELECT score FROM scores WHERE strategy = ? AND id = ?", key).fetchone():
            *terms, counts = json.loads(row[0])
            return Score(*terms, tuple(map(tuple, counts)))
        evaluator = self._evaluators[case]
        mask = evaluator.cache.run(strategy).mask
        same = case, hashlib.sha256(mask.words.tobytes()).digest()
        if same not in self._by_mask:
            self._by_mask[same] = evaluator.scorer(mask)
        self._db.execute("INSERT INTO scores VALUES (?, ?, ?)", [*key, json.dumps(astuple(self._by_mask[same]))])
        return self._by_mask[same]

"""Getting results: from the store where it has them, and otherwise from the workers, by way of the store."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..io.documents import Document
from ..strategy.chain import Strategy, read_strategy
from ..workers.jobs import CasesFailed, Failure, Job, Pool
from ..workers.pool import patience_for
from .assessing import Assessor
from .records import Result
from .setup import Setup
from .store import FILE_NAME, PREDICTION, Store

_LOADING_SECONDS = 120.0  # on top of a strategy's limit: reading, compiling and scoring


class Ledger:
    def __init__(
        self, setup: Setup, store: Store, pool: Pool, modules: Sequence[str], tick: Callable[[], None]
    ) -> None:
        self._store, self._pool, self._modules, self._tick = store, pool, tuple(modules), tick
        self._max_seconds = setup.config.max_seconds
        self._assessors = {c.id: Assessor(c.files, setup.config.metric, setup.config.objective) for c in setup.cases}
        self._voxels = {case.id: math.prod(case.files.shape) for case in setup.cases}

    def key_of(self, strategy: Strategy) -> int:
        return self._store.add_strategy(self._data(strategy))

    def known_key(self, strategy: Strategy) -> int | None:
        return self._store.find_strategy(self._data(strategy))

    def strategy(self, key: int) -> Strategy:
        data = {
            name: value for name, value in self._store.data_of(key).items() if name != "modules"
        }  # imported already
        return read_strategy(Document(Path(FILE_NAME), data))

    def _data(self, strategy: Strategy) -> dict[str, Any]:
        needs_modules = any(step.operation.family == "user" for step in strategy.steps)
        return Strategy("", strategy.steps, strategy.fusion, modules=self._modules * needs_modules).to_data()

    def results(
        self, strategies: Mapping[int, Strategy], cases: Sequence[str], *, describe: bool = False, timed: bool = True
    ) -> dict[int, dict[str, Result]]:
        """Each strategy's results, by key, including all of `cases`.

        With `describe`, features are stored too. Without `timed`, `max_seconds` cuts nothing off.
        """
        # In this order, chains that begin alike follow each other while the worker still holds their common steps.
        ordered = sorted(strategies, key=lambda key: (str(strategies[key].fusion), str(strategies[key])))
        while True:
            results = {key: self._store.results(key) for key in ordered}
            todo: dict[str, list[int]] = {case: [] for case in cases}
            for key in [PREDICTION] * describe + ordered:
                for case in self._missing(key, results.get(key, {}), cases, describe, timed):
                    todo[case].append(key)
            if not any(todo.values()):
                return results
            self._work(todo, strategies, describe, self._max_seconds if timed else None)

    def _missing(
        self, key: int, results: Mapping[str, Result], cases: Iterable[str], describe: bool, timed: bool
    ) -> Iterable[str]:
        described = self._store.features(key) if describe else {}
        for case in cases:
            if (result := results.get(case)) is None:
                if case not in described:
                    yield case
            elif describe and case not in described if result.score else not (result.error or timed):
                yield case

    def _work(
        self, todo: Mapping[str, list[int]], strategies: Mapping[int, Strategy], describe: bool, limit: float | None
    ) -> None:
        batches = self._batches(todo)
        jobs = []
        for case, keys in batches:
            assessor = self._assessors[case]
            calls = [
                partial(assessor.assess, strategies[key], limit, describe) if key else assessor.describe_prediction
                for key in keys
            ]
            jobs.append(Job(case, calls, 2 * limit + _LOADING_SECONDS if limit else patience_for(self._voxels[case])))
        failures = {}
        for position, index, reply in self._pool.run(jobs):
            case, key = batches[position][0], batches[position][1][index]
            if not isinstance(reply, Failure):
                self._store.add(key, case, *reply)
            elif reply.kind == "hung" and limit and key:
                self._store.add(key, case, Result(None, None, 2 * limit + _LOADING_SECONDS), None)
            else:
                running = f"\n  while running {strategies[key]}" if key and reply.kind in ("died", "hung") else ""
                failures[case] = replace(reply, message=reply.message + running)
            self._store.commit_if_due()
            self._tick()
        self._store.commit()
        if failures:
            raise CasesFailed.of(dict(sorted(failures.items())), {})

    def _batches(self, todo: Mapping[str, list[int]]) -> list[tuple[str, list[int]]]:
        """The longest first, and cut up where there are too few cases to keep every worker busy."""
        cases = sorted((case for case in todo if todo[case]), key=lambda case: -self._voxels[case] * len(todo[case]))
        pieces = math.ceil(2 * self._pool.size / len(cases)) if self._pool.size > 1 else 1
        batches = []
        for case in cases:
            length = max(2, math.ceil(len(todo[case]) / pieces))
            batches += [(case, todo[case][start : start + length]) for start in range(0, len(todo[case]), length)]
        return batches

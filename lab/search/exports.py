"""scores.csv and best.yaml."""

from collections.abc import Iterator
from dataclasses import replace

from ..io.tables import write_table
from .records import state_of
from .run import Run
from .store import Store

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

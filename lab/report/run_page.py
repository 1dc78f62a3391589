"""The report of a sweep."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Any

from ..metrics.reading import FEATURES
from ..metrics.settings import MetricSettings
from ..search.records import Candidate
from ..search.reranking import Reranking
from ..search.run import Run
from ..search.store import Store
from . import run_charts
from .importance import ENOUGH_TRIALS, importances_of
from .page import write_page
from .run_tables import case_map, listed_ranks
from .slices import COLOURS, REACH
from .worst_cases import WorstCases, picture_worst_cases


def write_run_page(
    run: Run, path: Path, *, trust: bool, workers: int | None, scheduler: str | None = None
) -> tuple[str, ...]:
    """Write the page, and say what it leaves out."""
    leader = run.winner if run.finished else next(iter(run.ranking), None)
    worst = WorstCases()
    if leader:
        worst = picture_worst_cases(run, leader, trust=trust, workers=workers, scheduler=scheduler)
    with Store.open(run.path) as store:
        estimates = {row.number: row.value for row in store.trials() if row.value is not None}
    content = _content(run, leader, estimates, run.best_path if run.finished else None)
    write_page("run.html", path, worst=worst, reranking=None, **content)
    return worst.left_out


def write_reranking_page(reranking: Reranking, strategy: Path, path: Path) -> None:
    """From the stored terms alone. Pruned trials' estimates hold only for the old weights, so they play no part."""
    content = _content(reranking.run, reranking.ranking[0], {}, strategy)
    write_page("run.html", path, worst=WorstCases(), reranking=reranking, **content)


def _content(run: Run, leader: Candidate | None, estimates: dict[int, float], strategy: Path | None) -> dict[str, Any]:
    drawn = [trial for trial in run.trials if not trial.baseline]
    objectives = {trial.number: estimates[trial.number] for trial in drawn if trial.number in estimates}
    objectives |= {trial.number: trial.objective or 0 for trial in drawn if trial.state == "complete"}
    kaggle = MetricSettings()
    return {
        "run": run,
        "name": run.path.resolve().name,
        "leader": leader,
        "apply": strategy and _apply_command(run, strategy),
        "drawn": drawn,
        "states": Counter(trial.state for trial in drawn),
        "several_chains": len({trial.chain for trial in drawn}) > 1,
        "own_settings": {key: value for key, value in run.settings if value != getattr(kaggle, key)},
        "ranks": listed_ranks(run),
        "importances": importances_of(run, objectives),
        "enough_trials": ENOUGH_TRIALS,
        "progress": run_charts.progress(run, objectives) if objectives else None,
        "score_against_time": run_charts.score_against_time(run.ranking) if len(run.ranking) > 1 else None,
        "case_map": leader and case_map(run, leader),
        "features": FEATURES,
        "colours": COLOURS,
        "reach": REACH,
    }


def _apply_command(run: Run, strategy: Path) -> str:
    """With absolute paths, since a page is read far from the folder that its sweep ran in."""
    predictions, encoding = run.config["predictions"], run.config["encoding"]
    words = ["sheetlab", "apply", predictions if isinstance(predictions, str) else "PREDICTIONS"]
    words += ["--strategy", str(strategy.resolve()), *(["--encoding", encoding] if encoding else [])]
    return shlex.join([*words, "--out", "submission.zip"])

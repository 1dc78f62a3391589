"""`sheetlab sweep` and `sheetlab rerank`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.files import PathLike
from ..search.config import load_config
from ..search.reranking import Reranking, rerank_run
from ..search.run import Run
from ..search.session import sweeping
from ..search.setup import set_up
from .report import report_reranking, report_sweep


def sweep(
    config: PathLike | Mapping[str, Any],
    out: PathLike,
    *,
    predictions: PathLike | Mapping[str, PathLike] | None = None,
    labels: PathLike | None = None,
    cases: PathLike | Iterable[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> Run:
    """Search for the best strategy, and keep everything in the folder `out`. The same call resumes or extends the run.

    `config` is a YAML file, the name of a ready one, or its data. Any of its plain keys, such as `trials`, `holdout`
    or `prune`, may be given as a keyword, which wins.
    """
    setup = set_up(load_config(config, {"predictions": predictions, "labels": labels, "cases": cases, **options}))
    with sweeping(setup, Path(out), workers, scheduler) as run:
        report_sweep(run, workers, scheduler)
        return run


def rerank(run: PathLike | Run, *, out: PathLike | None = None, **settings: Any) -> Reranking:
    """Rank a run's trials under other `combine_weights`, `topo_weights`, `voi_alpha` or `voi_transform`.

    Nothing is scored again and the run is left as it is. `out` is a strategy file to write the new best to,
    with a page of the same name beside it.
    """
    run = run if isinstance(run, Run) else Run.open(run)
    if out is not None and (
        Path(out).suffix.lower() not in (".yaml", ".yml") or Path(out).resolve() == run.best_path.resolve()
    ):
        raise InputError(f"{out}: name a .yaml file other than the run's own best.yaml")
    reranking = rerank_run(run, settings)
    if out is not None:
        replace(reranking.best, name=Path(out).stem).save(out)
        report_reranking(reranking, Path(out))
    return reranking

"""`sheetlab sweep`, and the two commands that read its run: `rerank` and `report`."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.files import PathLike
from ..report.page import is_page
from ..search.config import load_config, set_up
from ..search.run import Reranking, Run, rerank_run
from ..search.sweep import sweeping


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


FILE_NAME = "report.html"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    path: Path
    left_out: tuple[str, ...]
    """Which slices are missing and why, as the page says too."""


def build_report(
    run: PathLike | Run, *, trust: bool = False, workers: int | None = None, scheduler: str | None = None
) -> Report:
    """Write a run's `report.html`, whether or not its sweep has finished.

    The slices of the worst cases take running the winner again. If it uses operations from the run's own modules, that
    happens only with `trust`.
    """
    from ..report.run_page import write_run_page  # matplotlib is slow to import, and a sweep should start at once

    run = run if isinstance(run, Run) else Run.open(run)
    path = run.path / FILE_NAME
    return Report(path, write_run_page(run, path, trust=trust, workers=workers, scheduler=scheduler))


def report_sweep(run: Run, workers: int | None, scheduler: str | None) -> None:
    """The sweep has run its config's modules already, so they are trusted."""
    path = run.path / FILE_NAME
    with _never_failing(path):
        path.unlink(missing_ok=True)  # it tells of an earlier winner
        build_report(run, trust=True, workers=workers, scheduler=scheduler)


def report_reranking(reranking: Reranking, strategy: Path) -> None:
    """Beside the new strategy's file, for a reranking leaves the run as it is."""
    path = strategy.with_suffix(".html")
    with _never_failing(path):
        from ..report.run_page import write_reranking_page

        if path.resolve() == (reranking.run.path / FILE_NAME).resolve() or (path.exists() and not is_page(path)):
            raise FileExistsError("another file has that name")
        write_reranking_page(reranking, strategy, path)


@contextmanager
def _never_failing(path: Path) -> Iterator[None]:
    """Hours of results must not end in an error because of their picture."""
    try:
        yield
    except Exception as error:
        _log.warning("The results are saved, but %s was not written: %s: %s", path, type(error).__name__, error)

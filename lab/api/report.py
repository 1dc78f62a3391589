"""`sheetlab report`, and the pages that a sweep and a reranking end with."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..io.files import PathLike
from ..report.page import is_page
from ..search.reranking import Reranking
from ..search.run import Run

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

"""`sheetlab sweep`, and the two commands that read its run: `rerank` and `report`."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.claim import Kind, claim_file
from ..io.files import PathLike
from ..report.page import PAGE
from ..search.config import load_config, set_up
from ..search.run import Reranking, Run, rerank_run
from ..search.sweep import sweeping

FILE_NAME = "report.html"

_RERANKED = Kind("a reranking's strategy")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    """Where a report is, and which slices it leaves out and why."""

    path: Path
    left_out: tuple[str, ...]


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
    """Search for the best strategy, and test it on held-out cases. The same call resumes or extends the run.

    Parameters
    ----------
    config
        A YAML file, the name of a ready one, or its data.
    out
        The run's folder.
    predictions, labels, cases, **options
        Any of the config's keys, such as `trials`, `holdout` or `prune`. They win over the config.
    workers, scheduler
        How many worker processes to use, where 0 is this one, or the address of a Dask scheduler.

    Returns
    -------
    Run
        With its `winner`, `ranking` and `verdict`.
    """
    setup = set_up(load_config(config, {"predictions": predictions, "labels": labels, "cases": cases, **options}))
    with sweeping(setup, Path(out), workers, scheduler) as run:
        report_sweep(run, workers, scheduler)
        return run


def rerank(run: PathLike | Run, *, out: PathLike | None = None, **settings: Any) -> Reranking:
    """Rank a run's trials under other weights. Nothing is scored again, and the run is left as it is.

    Parameters
    ----------
    run
        A sweep's folder.
    out
        A strategy file to write the new best to. It gets a page of the same name beside it.
    **settings
        Any of `combine_weights`, `topo_weights`, `voi_alpha` and `voi_transform`.
    """
    run = run if isinstance(run, Run) else Run.open(run)
    if out is None:
        return rerank_run(run, settings)
    out = Path(out)
    if out.suffix.lower() not in (".yaml", ".yml") or out.resolve() == run.best_path.resolve():
        raise InputError(f"{out}: name a .yaml file other than the run's own best.yaml")
    with claim_file(out, _RERANKED) as claim:
        reranking = rerank_run(run, settings)
        claim.write_text(out.name, replace(reranking.best, name=out.stem).to_yaml(out.parent))
        claim.publish()
    page = out.with_suffix(".html")
    with _never_failing(page), claim_file(page, PAGE, inputs=[run.path / FILE_NAME]) as claim:
        from ..report.run_page import write_reranking_page

        write_reranking_page(reranking, out, claim.drafts / page.name)
        claim.publish()
    return reranking


def build_report(
    run: PathLike | Run, *, trust: bool = False, workers: int | None = None, scheduler: str | None = None
) -> Report:
    """Write a run's `report.html`, whether or not its sweep has finished.

    Parameters
    ----------
    run
        A sweep's folder.
    trust
        The slices of the worst cases take running the winner again. If it uses operations from the run's own modules,
        that happens only with `trust`.
    """
    from ..report.run_page import write_run_page  # matplotlib is slow to import, and a sweep should start at once

    run = run if isinstance(run, Run) else Run.open(run)
    path = run.path / FILE_NAME
    with claim_file(path, PAGE) as claim:
        left_out = write_run_page(run, claim.drafts / FILE_NAME, trust=trust, workers=workers, scheduler=scheduler)
        claim.publish()
    return Report(path, left_out)


def report_sweep(run: Run, workers: int | None, scheduler: str | None) -> None:
    """The sweep has run its config's modules already, so they are trusted."""
    path = run.path / FILE_NAME
    with _never_failing(path):
        with claim_file(path, PAGE) as claim:
            claim.publish(remove=[FILE_NAME])  # it tells of an earlier winner
        build_report(run, trust=True, workers=workers, scheduler=scheduler)


@contextmanager
def _never_failing(path: Path) -> Iterator[None]:
    """Hours of results must not end in an error because of their picture."""
    try:
        yield
    except Exception as error:
        _log.warning("The results are saved, but %s was not written: %s: %s", path, type(error).__name__, error)

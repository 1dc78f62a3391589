"""`sheetlab demo`: the whole lab on a few simulated cases."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, redirect_stderr
from dataclasses import dataclass
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np

from ..analysis.description import Analysis
from ..errors import SheetlabError
from ..io.claim import Claim, Kind, claim_file, claim_folder
from ..io.files import PathLike
from ..kernels.bits import BitMask
from ..kernels.discs import draw_discs
from ..kernels.threads import limit_threads, thread_count
from ..metrics.scorer import score
from ..metrics.whole_sheets import whole_sheets
from ..morphology.features import mask_features, prediction_features
from ..plans.plan import PLAN, Plan
from ..search.config import load_config, set_up
from ..search.resuming import RUN
from ..search.run import Run
from ..search.sweep import sweeping
from ..sheets.pieces import neighbours_of
from ..sheets.refining import refine
from ..sheets.ridges import find_ridges
from ..simulate import simulate_case, write_cases
from ..strategy.catalogue import named_strategy
from ..workers.pool import Failure, Job, open_pool
from .analyze import PAGE, analyze
from .recommend import recommend
from .sweep import FILE_NAME, build_report

CASES, SIZE, TRIALS = 10, 52, 12

_DEMO = Kind("a part of the demo")
_FOLDERS = {"predictions": _DEMO, "labels": _DEMO, "run": RUN}
_CONFIG = """\
# The demo's sweep, which tunes the default strategy on simulated cases. Copy this file to begin one of your own.
predictions: predictions
labels: labels
strategies: [default]
baselines: [raw, public_notebook, default]
trials: {trials}
holdout: 0.6  # six cases, the fewest for a verdict; with more cases, hold out a smaller share
shortlist: 3
"""


@dataclass(frozen=True)
class Demo:
    """What the demo found, and where it is."""

    folder: Path
    analysis: Analysis
    run: Run
    plan: Plan

    @property
    def analysis_page(self) -> Path:
        return self.folder / "analysis" / PAGE

    @property
    def report_page(self) -> Path:
        return self.run.path / FILE_NAME

    @property
    def plan_path(self) -> Path:
        return self.folder / "plan.yaml"


def demo(out: PathLike = "sheetlab-demo", *, announce: Callable[[str], None] = lambda stage: None) -> Demo:
    """Simulate a few cases, then analyse, sweep and recommend.

    Parameters
    ----------
    out
        The folder for it all. What an earlier demo wrote there is replaced, and nothing else.
    announce
        Is told of each stage as it starts.
    """
    folder, ids = Path(out), [f"case{number:02}" for number in range(1, CASES + 1)]
    # Compiling is most of a first demo, so a second core takes the kernels of repair, and then the analysis.
    with claim_folder(folder, _DEMO, [*_FOLDERS, "analysis", "sweep.yaml"]) as claim, _second_core() as start:
        start(_compile_repair)
        announce(f"Simulating {CASES} cases of {SIZE} x {SIZE} x {SIZE} voxels, with bundles, gaps, holes and bridges")
        _start_afresh(claim)
        announce("Analysing them (the first run also compiles the kernels, which takes a while)")
        analysed = start(partial(_analyze, folder, ids))
        _compile_the_rest()
        _compile_repair()  # here too, or its imports would count as the default's run time
        announce(f"Sweeping {TRIALS} trials")
        with sweeping(set_up(load_config(folder / "sweep.yaml", {"cases": ids})), folder / "run", 0, None) as run:
            pass
        build_report(run, workers=0)
        announce("Recommending a strategy for each case")
        plan = recommend(folder / "predictions", run, out=folder / "plan.yaml", cases=ids, workers=0)
        analysis = analysed()
    return Demo(folder, analysis, run, plan)


@contextmanager
def _second_core() -> Iterator[Callable[[Callable[[], Any]], Callable[[], Any]]]:
    """Gives a function that starts a call in one worker, after those before it, and returns a wait for its result.

    Without a core to spare, a call is only made when it is waited for.
    """
    if thread_count() < 2:
        yield lambda call: call
        return

    def result_of(call: Callable[[], Any]) -> Any:
        ((_, _, outcome),) = pool.run([Job(None, [call])])
        if isinstance(outcome, Failure):
            raise SheetlabError(outcome.message)
        return outcome

    with ThreadPoolExecutor(1) as queue, closing(open_pool(1, None, 0, keep_cases=True)) as pool, limit_threads(1):
        yield lambda call: queue.submit(result_of, call).result


def _compile_repair() -> None:
    named_strategy("default")(simulate_case(0, 48, model="broken")[0])


def _compile_the_rest() -> None:
    """The kernels of a sweep, and the last ones of repair, which the other core has not come to yet."""
    noise = np.random.default_rng(0).random((2, 16, 16, 16), np.float32)
    score(*noise < 0.5)  # noise needs every kernel of the score
    prediction, surfels = find_ridges(simulate_case(0, 32)[0], 0.2)
    draw_discs(surfels.positions, surfels.normals, surfels.strengths, surfels.sheets, 4, prediction.shape)
    prediction_features(noise[0])
    mask_features(BitMask.above(noise[0], 0.5), noise[0])
    whole_sheets(*noise < 0.5)
    refine(surfels, neighbours_of(surfels, prediction, 1), prediction, 0.5)


def _analyze(folder: Path, ids: list[str]) -> Analysis:
    with redirect_stderr(StringIO()):  # its progress bar would fight with the sweep's
        return analyze(folder / "predictions", folder / "labels", out=folder / "analysis", cases=ids, workers=0)


def _start_afresh(claim: Claim) -> None:
    """Write the cases and the config, and clear away the last run, which another release could not resume."""
    with ExitStack() as stack:
        stack.enter_context(claim_file(claim.folder / "plan.yaml", PLAN))
        for name in (*_FOLDERS, "analysis"):
            claim.reserve(name)
        parts = {name: stack.enter_context(claim_folder(claim.folder / name, kind)) for name, kind in _FOLDERS.items()}
        for part in parts.values():
            part.check(part.owned())
        write_cases(claim.drafts, count=CASES, size=SIZE, seed=0, models=("thick", "broken"))
        for name, part in parts.items():
            new = {path.name: path for path in (claim.drafts / name).glob("*")}
            part.publish(made_at=new, remove=set(part.owned()) - new.keys())
    claim.write_text("sweep.yaml", _CONFIG.format(trials=TRIALS))
    claim.publish("sweep.yaml")

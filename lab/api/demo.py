"""`sheetlab demo`: the whole lab on a few simulated cases."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ..analysis.description import Analysis
from ..io.claim import Claim, Kind, claim_file, claim_folder
from ..io.files import PathLike
from ..plans.plan import PLAN, Plan
from ..search.resuming import RUN
from ..search.run import Run
from ..simulate import write_cases
from .analyze import PAGE, analyze
from .recommend import recommend
from .sweep import FILE_NAME, sweep

CASES, SIZE, TRIALS = 16, 64, 32

_DEMO = Kind("a part of the demo")
_FOLDERS = {"predictions": _DEMO, "labels": _DEMO, "run": RUN}
_CONFIG = """\
# The demo's sweep, which tunes the default strategy on simulated cases. Copy this file to begin one of your own.
predictions: predictions
labels: labels
strategies: [default]
baselines: [raw, public_notebook, default]
trials: {trials}
holdout: 0.4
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
    predictions, labels = folder / "predictions", folder / "labels"
    # Cases this small take less time than starting workers does.
    with claim_folder(folder, _DEMO, [*_FOLDERS, "analysis", "sweep.yaml"]) as claim:
        announce(f"Simulating {CASES} cases of {SIZE} x {SIZE} x {SIZE} voxels, with bundles, gaps, holes and bridges")
        _start_afresh(claim)
        announce("Analysing them (the first run also compiles the kernels, which takes a while)")
        analysis = analyze(predictions, labels, out=folder / "analysis", cases=ids, workers=0)
        announce(f"Sweeping {TRIALS} trials")
        run = sweep(folder / "sweep.yaml", folder / "run", cases=ids, workers=0)
        announce("Recommending a strategy for each case")
        plan = recommend(predictions, run, out=folder / "plan.yaml", cases=ids, workers=0)
    return Demo(folder, analysis, run, plan)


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

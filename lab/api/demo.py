"""`sheetlab demo`: the whole lab on a few simulated cases."""

import hashlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..analysis.description import Analysis
from ..errors import InputError
from ..io.documents import Document, Schema, write_yaml
from ..io.files import PathLike, write_text
from ..io.locks import lock_folder
from ..plans.plan import Plan
from ..search.run import Run
from ..simulate import write_cases
from .analyze import FILES as ANALYSIS_FILES
from .analyze import PAGE, analyze
from .recommend import recommend
from .sweep import FILE_NAME, sweep

FORMAT = 1
CASES, SIZE, TRIALS = 16, 64, 32

_RECORD = ".demo.yaml"
_RUN_FILES = "run.db", "run.db-journal", "study.db", "study.db-journal", "scores.csv", "best.yaml", FILE_NAME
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
    """Simulate cases in the folder `out`, then analyse, sweep and recommend. `announce` is told of each stage.

    It replaces what an earlier demo wrote there, and nothing else.
    """
    folder, ids = Path(out), [f"case{number:02}" for number in range(1, CASES + 1)]
    predictions, labels, config = folder / "predictions", folder / "labels", folder / "sweep.yaml"
    names = [*(f"predictions/{case}.zarr" for case in ids), *(f"labels/{case}.tif" for case in ids), "sweep.yaml"]
    names += [*(f"analysis/{name}" for name in ANALYSIS_FILES), *(f"run/{name}" for name in _RUN_FILES), "plan.yaml"]
    # Cases this small take less time than starting workers does.
    with _owning(folder, names):
        announce(f"Simulating {CASES} cases of {SIZE} x {SIZE} x {SIZE} voxels, with holes, bridges and dust")
        write_cases(folder, count=CASES, size=SIZE, seed=0)
        write_text(config, _CONFIG.format(trials=TRIALS))
        announce("Analysing them (the first run also compiles the kernels, which takes a while)")
        analysis = analyze(predictions, labels, out=folder / "analysis", cases=ids, workers=0)
        announce(f"Sweeping {TRIALS} trials")
        run = sweep(config, folder / "run", cases=ids, workers=0)
        announce("Recommending a strategy for each case")
        plan = recommend(predictions, run, out=folder / "plan.yaml", cases=ids, workers=0)
    return Demo(folder, analysis, run, plan)


class _Record(Schema):
    format: Literal[1] = 1
    files: dict[str, str | None]
    """A digest of each as the demo left it; None while the demo runs, so that one that was killed can run again."""


@contextmanager
def _owning(folder: Path, names: Sequence[str]) -> Iterator[None]:
    """Clear away the last demo, whose run another release could not resume, and record that `names` are this one's."""
    busy = f"{folder}: another demo is running here; wait for it, or choose another --out"
    with lock_folder(folder, ".demo.lock", busy=busy):
        for path in _leftovers(folder, names):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        write_yaml(folder / _RECORD, {"format": FORMAT, "files": dict.fromkeys(names)})
        try:
            yield
        finally:
            write_yaml(folder / _RECORD, {"format": FORMAT, "files": {name: _digest(folder / name) for name in names}})


def _leftovers(folder: Path, names: Sequence[str]) -> list[Path]:
    """What the last demo wrote, if it is as that left it. Anything else in the way of `names` is refused."""
    recorded: dict[str, str | None] = {}
    if (folder / _RECORD).exists():
        document = Document.read(folder / _RECORD)
        document.check_format(FORMAT)
        recorded = document.validate(_Record).files
    inside = folder.resolve()
    own = [
        name
        for name, digest in recorded.items()
        if (path := (folder / name).resolve()) == inside / name and inside in path.parents and path.exists()
        if digest in (None, _digest(path))
    ]
    # Simulated cases must not land among a user's, so the folders count too.
    new_folders = {Path(name).parts[0] for name in names} - {name.partition("/")[0] for name in recorded}
    for name in (*sorted(new_folders), *names):
        if name not in own and ((folder / name).exists() or (folder / name).is_symlink()):
            what = "has changed since the demo wrote it" if name in recorded else "exists, and is not the demo's"
            raise InputError(f"{folder / name}: {what}; move it away, or choose another --out")
    return [folder / name for name in own]


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    for file in (path, *sorted(path.rglob("*"))):
        if file.is_file() and file.name != ".DS_Store":
            digest.update(file.read_bytes())
    return digest.hexdigest()[:16]

"""Whether best.yaml holds on unseen cases: `python -m benchmarks.study_winner DATA SCRATCH [PROBLEM ...]`.

DATA holds `labels/`, and predictions in `thin/` and `thick/`. For each seed, `sheetlab.sweep("repair")` gets the middle
crops of two thirds of the cases. Its winner is then scored on other crops of the third that it never saw.
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
from scipy import ndimage

import sheetlab
from sheetlab import Step, Strategy
from sheetlab.search.scoring import CaseScorer
from sheetlab.volumes.cases import find_cases

from .replay import ScoreTable, Volumes, write_crops

CROP = 96
UNSEEN_PLACES = ((0.2, 0.2, 0.2), (0.2, 0.8, 0.8), (0.8, 0.2, 0.8), (0.8, 0.8, 0.2))


def unchanged(probabilities: np.ndarray, label: np.ndarray) -> Volumes:
    return probabilities, label


def dim(probabilities: np.ndarray, label: np.ndarray) -> Volumes:
    return probabilities * np.float32(0.4), label


def thicker_labels(probabilities: np.ndarray, label: np.ndarray) -> Volumes:
    """From 3 voxels to about 7."""
    near = ndimage.distance_transform_edt(label != 1) <= 2
    return probabilities, np.where(near & (label != 2), 1, label).astype(np.uint8)


def twice_the_resolution(probabilities: np.ndarray, label: np.ndarray) -> Volumes:
    middle = tuple(slice(length // 4, length - length // 4) for length in label.shape)

    def zoom(volume: np.ndarray, order: int) -> np.ndarray:
        return ndimage.zoom(volume[middle], 2, order=order, mode="nearest", grid_mode=True)

    surface = zoom((label == 1).astype(np.float32), 1) > 0.5
    return zoom(probabilities, 1), np.where(zoom(label, 0) == 2, 2, surface).astype(np.uint8)


@dataclass(frozen=True)
class Problem:
    models: tuple[str, ...]
    change: object = unchanged
    seeds: int = 5
    trials: int = 48
    by_hand: dict[str, float] = field(default_factory=dict)
    """The values of `refit_sheets` that undo the change."""


PROBLEMS = {
    "thin": Problem(("thin",)),
    "thick": Problem(("thick",)),
    "both": Problem(("thin", "thick"), seeds=3),
    "dim": Problem(("thin",), dim, 3, 64),
    "thicker-labels": Problem(("thin",), thicker_labels, 5, 64, {"thickness": 7}),
    "twice-the-resolution": Problem(("thin",), twice_the_resolution, 3, 64, {"thickness": 6}),
}


def cases_of(problem: Problem, data: Path, folder: Path, place: tuple[float, ...]) -> tuple[dict, ScoreTable]:
    for model in problem.models:
        write_crops(data / model, data / "labels", folder / model, CROP, problem.change, place)
    sources = {model: folder / model / "predictions" for model in problem.models}
    paths = {"predictions": sources, "labels": folder / problem.models[0] / "labels"}
    return paths, ScoreTable(folder / "scores.db", find_cases(*paths.values()))


def sweep(paths: dict, table: ScoreTable, cases: list[str], **options: int) -> sheetlab.Run:
    """The real sweep, but with its scores from the table, and without its page and its study."""

    def replay(scorer, strategy, max_seconds, describe):
        return table.results(strategy, [scorer.case.id])[scorer.case.id], {} if describe else None

    with (
        mock.patch.object(CaseScorer, "score", replay),
        mock.patch("sheetlab.api.sweep.report_sweep"),
        mock.patch("sheetlab.search.sweep.export"),
    ):
        return sheetlab.sweep("repair", cases=cases, baselines=["default"], workers=0, **paths, **options)


def study(name: str, data: Path, scratch: Path) -> None:
    problem = PROBLEMS[name]
    paths, table = cases_of(problem, data, scratch / name / "middle", (0.5, 0.5, 0.5))
    tests = [cases_of(problem, data, scratch / name / str(n), place)[1] for n, place in enumerate(UNSEEN_PLACES)]
    ids = [case.id for case in find_cases(*paths.values())]
    by_hand = Strategy("", (Step.of("refit_sheets", **problem.by_hand), Step.of("repair_tunnels")))
    for seed in range(problem.seeds):
        order = np.random.default_rng(seed).permutation(ids).tolist()
        unseen, seen = order[: len(ids) // 3], order[len(ids) // 3 :]

        def mean(strategy: Strategy, unseen: list[str] = unseen) -> float:
            return fmean(test.score(strategy, case).score for test in tests for case in unseen)

        with TemporaryDirectory() as out:
            run = sweep(paths, table, seen, out=out, trials=problem.trials, seed=seed, split_seed=seed)
            default = max(mean(run.strategy(baseline)) for baseline in run.baselines[-len(problem.models) :])
            cells = [f"default {default:.4f}"]
            cells.append(f"top trial {mean(run.strategy(run.ranking[0])) - default:+.4f}")
            cells.append(f"best.yaml {mean(run.strategy(run.winner)) - default:+.4f}")
            if problem.by_hand:
                cells.append(f"set by hand {mean(by_hand) - default:+.4f}")
            print(f"{name}, seed {seed}: {', '.join(cells)}: {run.headline}", flush=True)


if __name__ == "__main__":
    for problem_name in sys.argv[3:] or PROBLEMS:
        study(problem_name, Path(sys.argv[1]), Path(sys.argv[2]))

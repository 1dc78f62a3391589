"""Which sampler finds most in few trials: `python -m benchmarks.study_samplers DATA SCRATCH`.

DATA holds `labels/` and a folder of predictions for each model. CMA-ES needs the `cmaes` package. Each space is a grid,
so that every sampler and seed replays the same table of scores, which stays in SCRATCH.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from optuna.samplers import BaseSampler, CmaEsSampler

from sheetlab.search.config import Setup, load_config, set_up
from sheetlab.search.pruning import case_order, race, stages
from sheetlab.search.samplers import ROUND_SIZE, Study, quiet_optuna
from sheetlab.search.trials import Trial, best_by_chain

from .local_search import LocalSearchSampler
from .replay import ScoreTable, write_crops

CROP, SEEDS, TRIALS = 96, 12, 48

SAMPLERS = {
    "random": lambda seed: "random",
    "TPE": lambda seed: "tpe",
    "CMA-ES": lambda seed: CmaEsSampler(seed=seed, popsize=ROUND_SIZE),
    "local search": LocalSearchSampler,
}
SPACES = {
    "notebook": [
        {
            "hysteresis": {
                "low": {"min": 0.2, "max": 0.7, "step": 0.05},
                "high": {"min": 0.7, "max": 0.95, "step": 0.05},
            }
        },
        {"anisotropic_closing": {"z_radius": {"min": 0, "max": 4}, "plane_radius": {"min": 0, "max": 3}}},
        {
            "remove_small_objects": {
                "min_size": {"min": 100, "max": 4100, "step": 1000},
                "connectivity": 6,
                "spare_corners": False,
            }
        },
    ],
}


def best_so_far(setup: Setup, table: ScoreTable, sampler: str | BaseSampler, seed: int, count: int) -> np.ndarray:
    """After each trial of a search with pruning, the best objective on the search cases."""
    study, cases = Study(setup.chains, sampler, seed), setup.search_ids
    trials: list[Trial] = []
    strategies = []

    def score(keys, some):
        return {key: table.results(strategies[key], some) for key in keys}

    for round_ in range(1, count // ROUND_SIZE + 1):
        points = study.ask(ROUND_SIZE)
        strategies += [point.strategy for point in points]
        new = [
            Trial(n, round_, p.chain, p.parameters, n, p.strategy.to_data()) for n, p in enumerate(points, len(trials))
        ]
        new = race(new, best_by_chain(trials), case_order(cases, seed, round_), stages(len(cases)), score, None)
        study.tell(new)
        trials += new
    return np.maximum.accumulate([trial.value if trial.state == "complete" else 0 for trial in trials])


def main(data: Path, scratch: Path, spaces: list[str]) -> None:
    print("| Space | Model | Start | Random, 96 trials |", *(f"{name}, {TRIALS} |" for name in SAMPLERS))
    for space in spaces or SPACES:
        for model in sorted(path for path in data.iterdir() if path.is_dir() and path.name != "labels"):
            crops = scratch / model.name
            write_crops(model, data / "labels", crops, CROP)
            paths = {"predictions": crops / "predictions", "labels": crops / "labels"}
            setup = set_up(load_config({"steps": SPACES[space]}, paths))
            table = ScoreTable(crops / "scores.db", (case.files for case in setup.cases))
            long = np.array([best_so_far(setup, table, "random", seed, 2 * TRIALS) for seed in range(SEEDS)])
            cells = [f"{long[:, 0].mean():.4f}", _cell(long, None)]
            for make in SAMPLERS.values():
                curves = np.array([best_so_far(setup, table, make(seed), seed, TRIALS) for seed in range(SEEDS)])
                cells.append(_cell(curves, long[:, -1].mean()))
            print(f"| {space} | {model.name} | {' | '.join(cells)} |", flush=True)


def _cell(curves: np.ndarray, goal: float | None) -> str:
    """The mean over the seeds with its standard error, and the trial at which that mean reaches `goal`."""
    means, error = curves.mean(axis=0), curves[:, -1].std(ddof=1) / np.sqrt(len(curves))
    reached = f" ({np.argmax(means >= goal) + 1})" if goal is not None and means[-1] >= goal else ""
    return f"{means[-1]:.4f} ± {error:.4f}{reached}"


if __name__ == "__main__":
    with quiet_optuna(), warnings.catch_warnings(action="ignore"):
        main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])

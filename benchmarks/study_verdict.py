"""The verdict and the pruner, replayed on real scores: `python -m benchmarks.study_verdict SCORES.csv`.

The table has a row for each case and setting. Its columns are the case, those that name the setting, and `leaderboard`.
"""

import csv
import sys
from itertools import permutations
from pathlib import Path

import numpy as np

from sheetlab.metrics.bootstrap import Gain
from sheetlab.search.pruning import case_order, race, stages
from sheetlab.search.samplers import ROUND_SIZE
from sheetlab.search.trials import Result, Trial, best_by_chain

SIZES = (6, 8, 12, 20, 40, 80)
SAMPLES_OF_A_PAIR = 12
TRUE_GAIN, SAMPLES_OF_A_GAIN = 0.012, 250
RACES, RACED_CASES = 500, 36


def read_scores(path: Path) -> np.ndarray:
    """Settings by cases."""
    settings: dict[tuple[str, ...], dict[str, float]] = {}
    with path.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    column = header.index("leaderboard")
    for row in rows:
        settings.setdefault(tuple(row[1:column]), {})[row[0]] = float(row[column])
    return np.array([[scores[case] for case in sorted(scores)] for scores in settings.values()])


def verdicts(table: np.ndarray, rng: np.random.Generator) -> None:
    pairs = [ours - theirs for ours, theirs in permutations(table, 2)]
    print("| Held-out cases | `better` with no true gain | The interval holds the truth |\n|--:|--:|--:|")
    for size in SIZES:
        samples = [rng.choice(pair - pair.mean(), size) for pair in pairs for _ in range(SAMPLES_OF_A_PAIR)]
        found = np.array([Gain.of("", sample.tolist()).verdict for sample in samples])
        print(f"| {size} | {np.mean(found == 'better'):.1%} | {np.mean(found == 'within noise'):.1%} |", flush=True)
    print(f"\n`better` at 40 cases, for each pair of settings whose true gain rounds to {TRUE_GAIN}:")
    for pair in (pair for pair in pairs if round(pair.mean(), 3) == TRUE_GAIN):
        found = [Gain.of("", rng.choice(pair, 40).tolist()).verdict for _ in range(SAMPLES_OF_A_GAIN)]
        print(f"  gain {pair.mean():.4f}, deviation {pair.std():.3f}: {found.count('better') / len(found):.1%}")


def pruning(table: np.ndarray, rng: np.random.Generator) -> None:
    results = [{str(case): Result(None, score, 0.0) for case, score in enumerate(row)} for row in table]
    regrets, shares = [], []
    for seed in range(RACES):
        columns, keys = rng.permutation(table.shape[1])[:RACED_CASES], rng.permutation(len(table)).tolist()
        trials: list[Trial] = []
        for start in range(0, len(keys), ROUND_SIZE):
            new = [Trial(n, 1, "grid", {}, key, {}) for n, key in enumerate(keys[start : start + ROUND_SIZE], start)]
            order = case_order(list(map(str, columns)), seed, start)
            trials += race(
                new, best_by_chain(trials), order, stages(RACED_CASES), lambda *_: dict(enumerate(results)), None
            )
        means = table[:, columns].mean(axis=1)
        regrets.append(means.max() - means[best_by_chain(trials)["grid"].key])
        shares.append(sum(trial.seen for trial in trials) / len(keys) / RACED_CASES)
    print(f"\nPruning on {RACED_CASES} cases: mean regret {np.mean(regrets):.5f}, {np.mean(shares):.0%} of the scoring")


if __name__ == "__main__":
    scores = read_scores(Path(sys.argv[1]))
    verdicts(scores, np.random.default_rng(0))
    pruning(scores, np.random.default_rng(0))

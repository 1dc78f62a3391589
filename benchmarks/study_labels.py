"""How strategies rank on labels with holes, and on the same labels once `audit` has mended them.

    python -m benchmarks.study_labels LABELS PREDICTIONS

The labels must be clean, for the holes are planted. Strategies are ranked by a sweep's objective.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import sheetlab
from sheetlab.search.trials import guarded_score
from sheetlab.strategy.cache import StepCache
from sheetlab.volumes.cases import find_cases

from .time_audit import HOLES, write_faulty

NAMED = ("raw", "public_notebook", "median_vote", "first_place", "adaptive_regrow", "repair_in_place", "default")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", type=Path)
    parser.add_argument("predictions", type=Path)
    arguments = parser.parse_args()
    strategies = {f"`{name}`": sheetlab.load_strategy(name) for name in NAMED}
    strategies["`refit_sheets` alone"] = sheetlab.Strategy.of(["refit_sheets"])
    chain = ["threshold", {"remove_small_objects": {"connectivity": 6}}]
    strategies["A cut and dust removal"] = sheetlab.Strategy.of(chain)
    strategies["A cut, dust removal and `repair_tunnels`"] = sheetlab.Strategy.of([*chain, "repair_tunnels"])

    objectives = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as scratch:
        holed = Path(scratch, "holed")
        write_faulty(arguments.labels, holed, HOLES, bridges=0)
        sheetlab.audit(holed, out=Path(scratch, "audit"), repair=True)
        folders = {"Holed": holed, "Mended": Path(scratch, "audit", "labels"), "Clean": arguments.labels}
        for case in find_cases(arguments.predictions):
            cache = StepCache(case.load_probabilities)
            masks = {name: cache.run(strategy).mask for name, strategy in strategies.items()}
            for kind, folder in folders.items():
                scorer = sheetlab.Scorer(sheetlab.read(folder / f"{case.id}.tif"))
                for name, mask in masks.items():
                    objectives[kind][name].append(guarded_score(scorer(mask), scorer.settings))

    means = {kind: {name: fmean(values) for name, values in found.items()} for kind, found in objectives.items()}
    ranks = {kind: sorted(found, key=found.get, reverse=True) for kind, found in means.items()}
    print(f"| Strategy | {' | '.join(means)} |\n|---|{'--:|' * len(means)}")
    for name in ranks["Clean"]:
        print(f"| {name} | {' | '.join(f'{means[k][name]:.3f} ({ranks[k].index(name) + 1})' for k in means)} |")


if __name__ == "__main__":
    main()

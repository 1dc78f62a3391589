"""Run the benchmarks and print a Markdown table. Each topic is a module with a `run(bench)` function."""

import argparse
import importlib
import pkgutil
import tempfile
from pathlib import Path

from .harness import Bench

TOPICS = [
    module.name.removeprefix("time_")
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if module.name.startswith("time_")
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"some of: {', '.join(TOPICS)} (default: all)")
    parser.add_argument("--data", type=Path, help="a folder with predictions/ and labels/ (default: generated cases)")
    parser.add_argument("--yardstick", type=float, metavar="SECONDS", help="skip measuring Y, for a quick look")
    arguments = parser.parse_args()
    if unknown := set(arguments.topics) - set(TOPICS):
        parser.error(f"unknown topic {', '.join(sorted(unknown))}; choose from {', '.join(TOPICS)}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.data or Path(scratch, "cases"), Path(scratch), arguments.yardstick)
        if not arguments.data:
            from sheetlab.simulate import write_cases

            write_cases(bench.data, count=4, size=320, seed=2024)
        print(f"Y = {bench.yardstick:.1f} s\n\n| What | Seconds | In Y | Target | Note |\n|---|--:|--:|---|---|")
        for topic in arguments.topics or TOPICS:
            importlib.import_module(f".time_{topic}", __package__).run(bench)


if __name__ == "__main__":
    main()

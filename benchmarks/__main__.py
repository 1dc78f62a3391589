"""Run the benchmarks and print a Markdown table. Calls run on one thread, and commands on every core.

Each topic is a module with a `run(bench)` function. Its `run_long(bench)`, with studies of quality and of very large
inputs, runs only when the topic is named.
"""

import argparse
import importlib
import pkgutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

from sheetlab.kernels.threads import limit_threads
from sheetlab.simulate import write_cases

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
    parser.add_argument("--hard", type=Path, help="a folder with labels/, thin/ and thick/ (default: generated cases)")
    parser.add_argument("--yardstick", type=float, metavar="SECONDS", help="skip measuring Y, for a quick look")
    arguments = parser.parse_args()
    if unknown := set(arguments.topics) - set(TOPICS):
        parser.error(f"unknown topic {', '.join(sorted(unknown))}; choose from {', '.join(TOPICS)}")
    with tempfile.TemporaryDirectory() as scratch, limit_threads(1):
        bench = Bench(arguments.data or Path(scratch, "cases"), Path(scratch), arguments.yardstick, arguments.hard)
        if not arguments.data:
            write_cases(bench.data, count=4, size=320, seed=2024)
        if not arguments.hard:
            print("The hard cases are generated stand-ins.")
        print(f"Y = {bench.yardstick:.1f} s\n\n| What | Seconds | In Y | Target | Note |\n|---|--:|--:|---|---|")
        failed = [topic for topic in arguments.topics or TOPICS if not _ran(topic, bench, long=bool(arguments.topics))]
    if failed:
        sys.exit(f"These topics failed: {', '.join(failed)}")


def _ran(topic: str, bench: Bench, *, long: bool) -> bool:
    """Whether the topic came to its end. One that fails does not cost the others their run."""
    started = time.perf_counter()
    try:
        module = importlib.import_module(f".time_{topic}", __package__)
        for name in ("run", "run_long") if long else ("run",):
            if hasattr(module, name):
                getattr(module, name)(bench)
    except Exception:
        traceback.print_exc()
        return False
    print(f"| **{topic}** | {time.perf_counter() - started:.0f} | | | the whole topic |", flush=True)
    return True


if __name__ == "__main__":
    main()

"""`sheetlab demo`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Option

from .output import note, say
from .sweep import print_run


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where the cases and results go.")] = Path("sheetlab-demo"),
) -> None:
    """Try it all on a few simulated cases: analyse, sweep, recommend and report."""
    from ..api.demo import demo as run_demo

    found = run_demo(out, announce=lambda stage: note(f"{stage}..."))
    run, advice = found.run, found.analysis.advice
    say(f"\nAnalysis: {advice.reason}")
    say("\nThe sweep, whose cases are all simulated:")
    print_run(run)
    chosen = Counter(entry.strategy for entry in found.plan.cases.values())
    say(f"\nPlan: {', '.join(f'{name} for {count}' for name, count in chosen.most_common())} of the cases.")
    say(found.plan.verdict)
    say(f"\nThe analysis: {found.analysis_page}\nThe plan:     {found.plan_path}")

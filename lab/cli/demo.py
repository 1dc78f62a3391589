"""`sheetlab demo`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Option

from .output import note, print_table, say


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where the cases and results go.")] = Path("sheetlab-demo"),
) -> None:
    """Try it all on a few simulated cases: analyse, sweep, recommend and report."""
    from ..api.demo import demo as run_demo

    found = run_demo(out, announce=lambda stage: note(f"{stage}..."))
    run, advice = found.run, found.analysis.advice
    say(f"\nAnalysis: {advice.reason}")
    say(f"\nThe sweep's winner, chosen on {len(run.search_ids)} cases, is {run.winner.name}:")
    for step in run.winner.steps:
        say(f"  {step}")

    gains = {gain.baseline: gain for gain in run.gains}
    rows: list[list[object]] = []
    for candidate in (*run.baselines, run.winner):
        if mean := candidate.held_out:
            gain = None if candidate is run.winner else gains[candidate.name]
            interval = "{:+.4f} to {:+.4f}".format(*gain.interval) if gain and gain.interval else None
            terms = mean.score, mean.surface_dice, mean.voi_score, mean.topo_score
            rows.append([gain.baseline if gain else "the winner", *terms, gain and f"{gain.gain:+.4f}", interval])
    header = ["strategy", "score", "SurfaceDice", "VoiScore", "TopoScore", "winner gains", "95% interval"]
    print_table(header, rows, title=f"\nOn {len(run.held_out_ids)} held-out cases, all simulated:")
    say(f"\n{run.verdict}")

    chosen = Counter(entry.strategy for entry in found.plan.cases.values())
    say(f"\nPlan: {', '.join(f'{name} for {count}' for name, count in chosen.most_common())} of the cases.")
    say(found.plan.verdict)
    say(f"\nThe report:   {found.report_page}\nThe analysis: {found.analysis_page}\nThe plan:     {found.plan_path}")

"""`sheetlab analyze` and `sheetlab recommend`, which judge predictions that may have no labels."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from ..io.display import command_line
from .options import (
    Activation,
    Cases,
    Channel,
    Encoding,
    Level,
    Predictions,
    Region,
    Scan,
    Scheduler,
    Workers,
    keywords,
)
from .output import note, print_table, say

_OUTLIERS_SHOWN = 10


def analyze(
    context: Context,
    predictions: Predictions,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the page and the CSV files.")],
    labels: Annotated[
        Path | None, Option("--labels", metavar="LABELS", help="Add calibration, and scores against the threshold.")
    ] = None,
    cases: Cases = None,
    encoding: Encoding = None,
    channel: Channel = None,
    strategies: Annotated[
        list[str] | None,
        Option("--strategy", "-s", metavar="S", help="Compare this strategy without labels. Repeat it."),
    ] = None,
    region: Region = None,
    level: Level = None,
    activation: Activation = None,
    mask: Scan = None,
    cubes: Annotated[int | None, Option(metavar="N", help="Sample this many cubes from a store; 6 by default.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Describe predictions, and say what to sweep. It also flags the cases that are unlike the rest."""
    from ..analysis import candidates
    from ..analysis.description import MIDDLE, THRESHOLDS
    from ..api.analyze import CASES_TABLE, PAGE, STRATEGIES_TABLE, THRESHOLDS_TABLE, analyze

    analysis = analyze(**keywords(context))
    for text in analysis.notes:
        note(text)
    print_table(*analysis.table())
    say()
    if analysis.mean_scores:
        means = [score.score for score in analysis.mean_scores]
        best = means.index(max(means))
        better = f"{means[best]:.4f} at {THRESHOLDS[best]}" if means[best] > means[MIDDLE] else "no other cut beats it"
        say(f"The mean score is {means[MIDDLE]:.4f} at 0.5, and {better}.")
    say(analysis.with_default)
    for outlier in analysis.outliers[:_OUTLIERS_SHOWN]:
        say(f"Look at {outlier.case}. {' '.join(outlier.reasons)}")
    if len(analysis.outliers) > _OUTLIERS_SHOWN:
        say(f"The page lists {len(analysis.outliers) - _OUTLIERS_SHOWN} more cases to look at.")
    if means_by_strategy := candidates.mean_measures(analysis.candidates):
        columns = candidates.MEASURES.items()
        rows = [
            [name, *(format(found[key], m.format) for key, m in columns)] for name, found in means_by_strategy.items()
        ]
        print_table(["strategy", *(measure.title.lower() for _, measure in columns)], rows)
        say()
    advice = analysis.advice
    say(f"Sweep the {advice.family} family. {advice.reason}\n  {advice.command}" if advice.command else advice.reason)
    tables = [CASES_TABLE, *([STRATEGIES_TABLE] if analysis.candidates else [])]
    say(f"Wrote {out / PAGE}, with {', '.join(tables)} and {THRESHOLDS_TABLE} beside it.")


_CASES_SHOWN = 20


def recommend(
    predictions: Predictions,
    out: Annotated[Path, Option(metavar="PLAN.yaml", help="The plan, which score and apply take as a strategy.")],
    run: Annotated[
        Path | None, Option("--run", metavar="RUN", help="Learn from this sweep. By default, use built-in strategies.")
    ] = None,
    cases: Cases = None,
    encoding: Encoding = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Choose a strategy for each case, without labels. The choices are saved as a plan."""
    from ..api.recommend import recommend

    plan = recommend(predictions, run, out=out, cases=cases, encoding=encoding, workers=workers, scheduler=scheduler)
    rows = [(case, entry.strategy, entry.reason) for case, entry in plan.cases.items()]
    print_table(["case", "strategy", "reason"], rows[:_CASES_SHOWN])
    if len(rows) > _CASES_SHOWN:
        say(f"The plan lists {len(rows) - _CASES_SHOWN} more.")
    say()
    if run and (tested := plan.validation):
        kept = ", each group left out whole" if tested.grouped else ""
        say(
            f"Mean scores in {tested.folds} folds{kept}: single best {tested.single_best:.4f}, "
            f"choosing by case {tested.chooser:.4f}, best choice with hindsight {tested.hindsight:.4f}."
        )
    say(plan.verdict)
    command = command_line("apply", predictions, strategy=out, encoding=encoding, out="masks")
    say(f"Wrote {out}. To use it:\n  {command}")

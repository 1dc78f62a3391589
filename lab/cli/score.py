"""`sheetlab score`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from . import options
from .output import note, print_gains, print_json, print_table, say

if TYPE_CHECKING:
    from ..analysis.comparison import Comparison, StrategyScores

_TERMS = ("score", "SurfaceDice", "VoiScore", "TopoScore")
_FAULTS = ("strays", "tunnels", "cavities")
_WORST_SHOWN = 3


def score(
    context: Context,
    predictions: options.Predictions,
    labels_argument: options.LabelsArgument = None,
    labels: options.Labels = None,
    strategy: Annotated[
        list[str] | None,
        Option(
            "--strategy",
            "-s",
            metavar="S",
            help="A name, a strategy file or a plan; repeat it to compare. [default: raw]",
        ),
    ] = None,
    threshold: Annotated[
        float | None, Option(metavar="T", help="Score the cut at T, in place of raw or beside the strategies.")
    ] = None,
    steps: Annotated[bool, Option("--steps", help="Show what each step adds, and its time.")] = False,
    whole_sheets: Annotated[
        bool, Option("--whole-sheets", help="Also count the labels' sheets that are recovered whole.")
    ] = False,
    per_case: Annotated[bool, Option("--per-case", help="Also print a row for each case.")] = False,
    groups: Annotated[
        Path | None, Option(metavar="CSV", help="Give means for each scroll, from a table like Kaggle's train.csv.")
    ] = None,
    group_column: Annotated[
        str | None, Option(metavar="NAME", help="Its column of groups. [default: scroll_id]")
    ] = None,
    as_json: options.Json = False,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also write each case in the official columns.")] = None,
    verify: Annotated[bool, Option("--verify", help="Also run the official package; fail on any difference.")] = False,
    combine_weights: options.Weights = None,
    surface_tolerance: Annotated[
        float | None, Option("--tolerance", metavar="D", help="SurfaceDice's tolerance. [official: 2]")
    ] = None,
    spacing: Annotated[str | None, Option(metavar="Z,Y,X", help="The voxel size. [official: 1,1,1]")] = None,
    dims: Annotated[str | None, Option(metavar="K,...", help="TopoScore's dimensions. [official: 0,1,2]")] = None,
    topo_weights: options.TopoWeights = None,
    voi_connectivity: Annotated[
        int | None, Option(help="Neighbours that join VOI's components: 6, 18 or 26. [official: 26]")
    ] = None,
    voi_transform: options.VoiTransform = None,
    voi_alpha: options.VoiAlpha = None,
    ignore_label: Annotated[str, Option(metavar="N", help="The label's value to ignore, or 'none'.")] = "2",
    cases: options.Cases = None,
    encoding: options.Encoding = None,
    channel: options.Channel = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Score strategies with the competition's exact metric."""
    from ..api.score import score_cases
    from ..strategy.chain import Step, Strategy
    from ..workers.pool import CasesFailed

    labels = options.given_labels(labels_argument, labels)
    given = options.keywords(context, "labels_argument", "labels", "strategy", "threshold", "per_case", "as_json")
    ignores_nothing = ignore_label.lower() == "none"
    given["ignore_label"] = None if ignores_nothing else options.numbers("--ignore-label", ignore_label, 1)[0]
    strategies: list[str | Strategy] = list(strategy or [])
    if threshold is not None:
        name = f"p>{threshold:g}" if strategies else "raw"
        strategies.append(Strategy(name, (Step.of("threshold", level=threshold),)))
    try:
        comparison = score_cases(labels=labels, strategies=strategies or "raw", **given)
    except CasesFailed as failure:
        if failure.results and not as_json:
            rows = [[case, name, *s.terms] for case, scores in failure.results.items() for name, s in scores.items()]
            print_table(["case", "strategy", *_TERMS], rows, title="The cases that did not fail:")
        raise
    for text in comparison.notes:
        note(text)
    if as_json:
        print_json(comparison.to_data())
    else:
        if per_case:
            _print_cases(comparison)
        _print_comparison(comparison)


def _print_cases(comparison: "Comparison") -> None:
    results = comparison.strategies
    best = results[comparison.best]
    if len(results) > 1:
        rows = [[case, name, *results[name].row(case)] for case in best.cases for name in results]
        print_table(["case", "strategy", *best.columns], rows)
    else:
        print_table(["case", *best.columns], [[case, *best.row(case)] for case in best.cases])
    say()


def _print_comparison(comparison: "Comparison") -> None:
    results, best = comparison.strategies, comparison.best
    several, cases = len(results) > 1, results[best].cases
    means = [
        [name, *result.row(), *(f"{count:.1f}" for count in result.faults), f"{result.seconds:.2f}"]
        for name, result in results.items()
    ]
    faults = [_FAULTS[dimension] for dimension in comparison.settings.dims]
    print_table([f"mean of {len(cases)}", *results[best].columns, *faults, "s/case"], means)
    if several:
        gains = {name: comparison.gain(name) for name in results if name != best}
        say()
        print_gains(f"against {best}", gains)
    if comparison.groups:
        sizes, columns = Counter(comparison.groups.values()), [comparison.by_group(name) for name in results]
        rows = [[group, sizes[group], *(column[group].score for column in columns)] for group in sorted(sizes)]
        say()
        print_table(["group", "cases", *results], rows)
    for name, result in results.items():
        if result.steps:
            say()
            _print_steps(name, result)
    say()
    if len(cases) > 1:
        worst = sorted(cases, key=lambda case: cases[case].score)[:_WORST_SHOWN]
        say(f"Lowest cases: {', '.join(f'{case} ({cases[case].score:.4f})' for case in worst)}. --per-case lists all.")
    say(f"Best: {comparison.best}.\n{comparison.limiting_factor}" if several else comparison.limiting_factor)


def _print_steps(name: str, result: "StrategyScores") -> None:
    (start, before), *steps = result.steps
    rows: list[list[object]] = [[start, *before.score.terms, None]]
    for step, after in steps:
        gains = [new - old for new, old in zip(after.score.terms, before.score.terms, strict=True)]
        rows.append([step, *(f"{gain:+.4f}" for gain in gains), f"{after.seconds:.3f}"])
        before = after
    print_table([f"what each step of {name} adds", *_TERMS, "s/case"], rows)

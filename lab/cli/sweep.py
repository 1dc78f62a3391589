"""The commands that make or read a run: `sweep`, `rerank`, `report` and `demo`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from . import options
from .output import note, print_gains, print_table, say, signed

if TYPE_CHECKING:
    from ..search.run import Run

_SHOWN = 5


def sweep(
    context: Context,
    config: Annotated[
        str, Argument(metavar="CONFIG", help="A YAML file, or the name of a ready one such as families.")
    ],
    out: Annotated[Path, Option(metavar="RUN", help="The run's folder. The same command resumes or extends it.")],
    predictions: Annotated[Path | None, Option(metavar="P", help="A volume, or a folder of volumes.")] = None,
    labels: options.Labels = None,
    trials: Annotated[int | None, Option(metavar="N", help="How many trials in all, besides the baselines.")] = None,
    time_budget: Annotated[
        float | None, Option(metavar="SECONDS", help="Keep searching for this many more seconds.")
    ] = None,
    max_seconds: Annotated[
        float | None, Option(metavar="SECONDS", help="The most that a strategy may take on a case.")
    ] = None,
    holdout: Annotated[
        float | None, Option(metavar="FRACTION", help="The share of cases to keep out of the search.")
    ] = None,
    groups: Annotated[
        Path | None, Option(metavar="CSV", help="Hold out whole groups, as in Kaggle's train.csv.")
    ] = None,
    no_prune: Annotated[bool, Option("--no-prune", help="Score every trial on every search case.")] = False,
    seed: Annotated[int | None, Option(help="The random seed of the trials.")] = None,
    split_seed: Annotated[int | None, Option(help="The random seed that picks the held-out cases.")] = None,
    cases: options.Cases = None,
    encoding: options.Encoding = None,
    channel: options.Channel = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Search for the best strategy, and test it on held-out cases. Options win over the config."""
    from ..api.sweep import sweep as run_sweep

    try:
        run = run_sweep(**options.keywords(context, "no_prune"), prune=False if no_prune else None)
    except KeyboardInterrupt:
        note("Stopped. The same command resumes the run.")
        raise
    _print_run(run)


def rerank(
    context: Context,
    run: Annotated[Path, Argument(metavar="RUN", help="A sweep's folder.")],
    combine_weights: options.Weights = None,
    topo_weights: options.TopoWeights = None,
    voi_alpha: options.VoiAlpha = None,
    voi_transform: options.VoiTransform = None,
    out: Annotated[Path | None, Option(metavar="FILE.yaml", help="Write the new best strategy here.")] = None,
) -> None:
    """Rank a sweep's trials under other weights. Nothing is scored again."""
    from ..api.sweep import rerank as run_rerank

    reranking = run_rerank(**options.keywords(context))
    _print_ranking(reranking.run)
    say(f"\nBest: {reranking.ranking[0].name}\n  {reranking.ranking[0].text}")
    if reranking.caveat:
        say(f"\n{reranking.caveat}")


def _print_run(run: "Run") -> None:
    """The ranking, the winner and how far to trust it."""
    from ..search.verdicts import by_group

    winner = run.winner
    if run.unused_labels:
        note(f"{run.unused_labels} labels have no prediction and were skipped.")
    if failed := [trial for trial in run.trials if trial.error]:
        note(f"{len(failed)} trials failed on a case, the first being {failed[0].name}, on {failed[0].error}")
    _print_ranking(run)
    say(f"\nWinner: {run.headline}" + ("" if winner.baseline else f" ({winner.name})"))
    print_table(["step", "adds"], [[effect.step, signed(effect.adds)] for effect in winner.effects])
    for effect in winner.effects:
        if effect.stand_in:
            say(f"{effect.step.partition('(')[0]} is measured against {effect.stand_in}.")
    if winner.source_effects:
        weights = winner.data["fusion"]["weights"]
        models = [[effect.step, f"{weights[effect.step]:g}", signed(effect.adds)] for effect in winner.source_effects]
        say()
        print_table(["model", "weight", "adds"], models)
    for step in winner.dropped:
        say(f"This step was dropped, because it added nothing: {step}")
    held_out = f" and {winner.held_out.score:.4f} on the held-out cases" if winner.held_out else ""
    say(f"It scores {winner.search.score:.4f} on the search cases{held_out}. Its objective is {winner.objective:.4f}.")
    if any(gain.verdict != "same strategy" for gain in run.gains):
        say()
        print_gains("held out, over", {gain.baseline: gain for gain in run.gains if gain.verdict != "same strategy"})
    if groups := by_group(run):
        header, sides = ["group", "side", "cases", "score"], {True: "held out", False: "search"}
        if run.incumbent and groups[0].gain is not None:
            header.append(f"gain over {run.incumbent.name}")
        rows = [[group.name, sides[group.held_out], group.cases, group.score, signed(group.gain)] for group in groups]
        say()
        print_table(header, [row[: len(header)] for row in rows])
    say(f"\n{run.verdict}")
    if (page := run.path / "report.html").exists():
        say(f"\nReport: {page}")
    say(f"\nApply it: {run.apply_command('PREDICTIONS', run.best_path)}")


def _print_ranking(run: "Run") -> None:
    drawn = Counter(trial.state for trial in run.trials if not trial.baseline)
    states = ", ".join(f"{count} {state}" for state, count in sorted(drawn.items())) or "none"
    title = f"Trials: {states}. Cases: {len(run.search_ids)} searched, {len(run.held_out_ids)} held out."
    rows = [
        [
            rank,
            trial.name if trial.baseline or trial.chain == "steps" else f"{trial.name} ({trial.chain})",
            trial.objective,
            *(mean.score, mean.surface_dice, mean.voi_score, mean.topo_score),
            trial.held_out.score if trial.held_out else None,
            f"{trial.seconds:.2f}",
        ]
        for rank, trial in enumerate(run.ranking, 1)
        if (mean := trial.search) and (rank <= _SHOWN or trial.baseline)
    ]
    header = ["#", "strategy", "objective", "score", "SurfaceDice", "VoiScore", "TopoScore", "held out", "s/case"]
    print_table(header, rows, title=title)


def report(
    run: Annotated[Path, Argument(metavar="RUN", help="A sweep's folder.")],
    trust: Annotated[
        bool, Option("--trust", help="Run the Python modules that the run names, if its slices need them.")
    ] = False,
    workers: options.Workers = None,
) -> None:
    """Build a sweep's report.html again."""
    from ..api.sweep import build_report

    built = build_report(run, trust=trust, workers=workers)
    for sentence in built.left_out:
        note(sentence)
    say(f"Report: {built.path}")


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where the cases and results go.")] = Path("sheetlab-demo"),
) -> None:
    """Try it all on a few simulated cases. It analyses, sweeps, recommends and reports."""
    from ..api.demo import demo as run_demo

    found = run_demo(out, announce=lambda stage: note(f"{stage}..."))
    run, advice = found.run, found.analysis.advice
    say(f"\nAnalysis: {advice.reason}")
    say("\nThe sweep, whose cases are all simulated:")
    _print_run(run)
    chosen = Counter(entry.strategy for entry in found.plan.cases.values())
    say(f"\nPlan: {', '.join(f'{name} for {count}' for name, count in chosen.most_common())} of the cases.")
    say(found.plan.verdict)
    say(f"\nThe analysis: {found.analysis_page}\nThe plan:     {found.plan_path}")

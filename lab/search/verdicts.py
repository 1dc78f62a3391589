"""A finished run in words and figures: what the winner is, how far to trust it, and how it does on each scroll."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

from ..io.display import counted
from ..metrics.bootstrap import ENOUGH_CASES
from ..metrics.diagnosis import label_tunnels
from .trials import Trial

if TYPE_CHECKING:
    from .run import Run

_MOST_GROUPS_NAMED = 5


def headline(run: "Run") -> str:
    winner = run.winner
    if winner.baseline and not winner.simplified:
        return f"the baseline {winner.name}"
    return describe(run, winner)


def describe(run: "Run", trial: Trial) -> str:
    """A trial as a change to `default`, or else to the incumbent, if they share a step. Otherwise, its operations."""
    # The first with the incumbent's steps is named for them alone, and not for one model too.
    alike = [other for other in run.baselines if run.incumbent and other.steps == run.incumbent.steps]
    baseline = next((other for other in run.baselines if other.name == "default"), alike[0] if alike else None)
    ours, theirs = _steps(trial.data), _steps(baseline.data) if baseline else {}
    fusion = trial.data.get("fusion")
    source = f", on {_fusion_text(fusion)}" if fusion else ""
    if baseline is None or not ours.keys() & theirs.keys():
        instead = f", in place of {baseline.name}" if baseline else ""
        return " > ".join(name for name, _ in ours) + source + instead
    if fusion == baseline.data.get("fusion"):
        source = ""
    changes = ", ".join(_changes(ours, theirs))
    return baseline.name + (f" with {changes}" if changes else "") + source


_Steps = dict[tuple[str, int], Mapping[str, Any]]


def _steps(data: Mapping[str, Any]) -> _Steps:
    """Each step's parameters, by its operation and the number of earlier steps that have the same one."""
    steps: _Steps = {}
    for step in data["steps"]:
        ((name, values),) = [(step, {})] if isinstance(step, str) else step.items()
        steps[name, sum(name == other for other, _ in steps)] = values
    return steps


def _changes(ours: _Steps, theirs: _Steps) -> Iterator[str]:
    for step, values in ours.items():
        if step not in theirs:
            yield f"{step[0]} added"
            continue
        for name, value in values.items():
            if value != theirs[step].get(name):
                yield f"{name} {value} (was {theirs[step].get(name)})"
    yield from (f"no {name}" for name, number in theirs if (name, number) not in ours)
    if [step for step in ours if step in theirs] != [step for step in theirs if step in ours]:
        yield "its steps in another order"


def _fusion_text(fusion: Mapping[str, Any]) -> str:
    weights = {name: weight for name, weight in fusion["weights"].items() if weight}
    if len(weights) == 1:
        return f"{next(iter(weights))} alone"
    return f"the {fusion['how']} of " + " and ".join(f"{name} x {weight:g}" for name, weight in weights.items())


def verdict(run: "Run") -> str:
    sentences = [_on_the_winner(run)]
    if not run.held_out_ids:
        sentences.append(
            "No case was held out, so the winner was scored only on the cases that chose it. Expect less on new ones."
        )
    elif run.winner.baseline and not run.ranking[0].baseline and len(run.held_out_ids) < ENOUGH_CASES:
        sentences.append(f"Too few cases were held out to confirm a small gain; that takes {ENOUGH_CASES} of them.")
    groups = sorted({case.group for case in run.cases if case.held_out and case.group})
    if 0 < len(groups) <= _MOST_GROUPS_NAMED:
        sentences.append(f"The held-out cases speak only for their groups: {', '.join(groups)}.")
    sentences.append(label_tunnels(list(run.scores(run.winner).values()), run.settings))
    return " ".join(filter(None, sentences))


def _on_the_winner(run: "Run") -> str:
    if run.incumbent and run.refused:
        return _on_the_refusal(run, run.refused, run.incumbent)
    if run.incumbent and run.incumbent.key == run.winner.key:
        return f"Nothing that was tried beat the baseline {run.incumbent.name} by more than noise."
    if not run.gains:
        return "No baseline was scored, so there is no gain to report." if run.held_out_ids else ""
    gain = run.gains[0]
    figures = f"{gain} on {counted(gain.cases, 'held-out case')}"
    if gain.verdict == "better":
        return f"The gain holds up: {figures}."
    if gain.verdict == "worse":  # only a run of format 1 has such a winner
        return f"The winner did not hold up: {figures}. Use {gain.baseline} instead."
    hopeful = " A winner that had lost here would have been refused, so expect a little less." if gain.gain > 0 else ""
    if gain.verdict == "within noise":
        return f"The gain is within noise: {figures}. {gain.baseline} may be just as good.{hopeful}"
    return f"Too few cases to tell a gain from noise: {figures}; it takes {ENOUGH_CASES}.{hopeful}"


def _on_the_refusal(run: "Run", trial: Trial, incumbent: Trial) -> str:
    searched = run.gain(trial, incumbent, run.search_ids).gain
    text = (
        f"Keep {incumbent.name}. The search's best was {describe(run, trial)}, at {searched:+.4f} on the search cases."
    )
    if not run.held_out_ids:
        return f"{text} That is within noise."
    tested = run.gain(trial, incumbent, run.held_out_ids)
    cases = counted(tested.cases, "held-out case")
    if tested.gain < 0:
        return f"{text} It did worse on the {cases}: {tested.gain:+.4f}."
    return f"{text} With {tested.gain:+.4f} on the {cases}, that is within noise."


@dataclass(frozen=True)
class GroupScore:
    """The winner's official mean on one group's cases, and its gain there over the incumbent if that is another."""

    name: str
    held_out: bool
    cases: int
    score: float
    gain: float | None


def by_group(run: "Run") -> list[GroupScore]:
    """Empty if the run has no groups."""
    ours = run.scores(run.winner)
    theirs = run.scores(run.incumbent) if run.incumbent and run.incumbent.key != run.winner.key else {}
    rows = []
    for group in sorted({case.group for case in run.cases if case.group}):
        cases = [case for case in run.cases if case.group == group]
        mean = fmean(ours[case.id].score for case in cases)
        gain = mean - fmean(theirs[case.id].score for case in cases) if theirs.keys() >= ours.keys() else None
        rows.append(GroupScore(group, cases[0].held_out, len(cases), mean, gain))
    return rows

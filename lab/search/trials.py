"""What a run records: its cases, its trials, their results and its conclusion."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal

from ..metrics.composite import MetricSettings, Score
from ..registry.parameters import Value
from ..strategy.chain import chain_text, step_text
from ..volumes.cases import Case
from ..volumes.read import Location

StateName = Literal["complete", "pruned", "slow", "failed"]
"""Scored on every search case; stopped early; over `max_seconds` on a case; raised an exception on a case."""
LEFT_OUT = "left out"
"""Said of a step for which nothing stood in."""


@dataclass(frozen=True)
class Result:
    """One strategy on one case. It has no score if it raised `error`, or was cut off for its time."""

    score: Score | None
    objective: float | None
    seconds: float
    error: str = ""


def state_of(results: Mapping[str, Result], cases: Collection[str], max_seconds: float | None) -> StateName:
    """How a strategy stands on `cases`, whatever it did on others."""
    found = [results[case] for case in cases if case in results]
    if any(result.error for result in found):
        return "failed"
    if max_seconds is not None and any(result.seconds > max_seconds for result in found):
        return "slow"
    return "complete" if len(found) == len(cases) else "pruned"


def guarded_score(score: Score, settings: MetricSettings) -> float:
    """The official score, less whatever it gains from features of a kind that the label lacks.

    One planted cavity brings its dimension into TopoScore at 1/3, which lifts any TopoScore below that, and a lone
    tunnel does the same. So such a dimension counts only where it lowers the score: faults still cost, but never pay.
    """
    options = [(counts, (0, 0, 0)) if counts[1] and not counts[2] else (counts,) for counts in score.counts]
    _, *cleaned = product(*options)
    terms = score.surface_dice, score.voi_split, score.voi_merge
    return min([score.score, *(Score.from_terms(*terms, counts, settings).score for counts in cleaned)])


def objective_of(score: Score, settings: MetricSettings, objective: str) -> float:
    """What the search maximises."""
    return guarded_score(score, settings) if objective == "guarded" else score.score


@dataclass(frozen=True)
class RunCase:
    """A case, its side of the split, and its `files`, which load its probabilities and label from where they were."""

    files: Case
    held_out: bool
    group: str | None = None

    @property
    def id(self) -> str:
        return self.files.id

    def to_data(self) -> dict[str, Any]:
        case = self.files
        assert case.label is not None
        return {
            "id": case.id,
            "shape": case.shape,
            "sources": [[name, str(at.path), at.entry, at.encoding, at.channel] for name, at in case.sources],
            "label": [str(case.label.path), case.label.entry],
            "encoding": case.encoding,
            "held_out": self.held_out,
            "group": self.group,
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "RunCase":
        sources = tuple((name, Location(Path(path), *rest)) for name, path, *rest in data["sources"])
        label = Location(Path(data["label"][0]), data["label"][1])
        files = Case(data["id"], tuple(data["shape"]), sources, label, data["encoding"])
        return cls(files, data["held_out"], data["group"])


@dataclass(frozen=True, eq=False)
class Trial:
    """A strategy that a sweep tried: a baseline, or a point that the sampler proposed.

    `Run.strategy` builds it, and `Run.scores` has its scores case by case. The means, from `objective` on, are filled
    in by `Run`; the sweep itself goes by `value`, which nothing that is scored later can change.

    Attributes
    ----------
    number, round
        Both count from 0. The baselines are round 0.
    chain
        The name of the config's chain that it was drawn from, or the baseline's own.
    parameters
        What was searched, by the names of `Run.distributions`.
    key
        The same for trials that are the same strategy.
    data
        `steps`, and `fusion` and `modules` if it has them, as in a strategy file.
    value, seen
        Its mean objective when its round ended, which is an estimate if it was pruned, and how many cases it reached.
    objective, search
        The means of the objective and of the official score on the search cases, if every one of them is scored.
    held_out
        The official mean on the held-out cases. Only the shortlist and the baselines are scored there.
    seconds
        The mean time of its steps on a case.
    error
        Why it failed, and on which case.
    """

    number: int
    round: int
    chain: str
    parameters: Mapping[str, Value]
    key: int
    data: Mapping[str, Any]
    state: StateName = "complete"
    value: float | None = None
    seen: int = 0
    objective: float | None = None
    search: Score | None = None
    held_out: Score | None = None
    seconds: float | None = None
    error: str = ""

    @property
    def baseline(self) -> bool:
        return self.round == 0

    @property
    def name(self) -> str:
        return self.chain if self.baseline else f"trial {self.number}"

    @property
    def steps(self) -> list[str]:
        """Each step in a line, such as `threshold(level=0.5)`."""
        return [step_text(step) for step in self.data["steps"]]

    @property
    def text(self) -> str:
        """The whole chain in a line."""
        return chain_text(self.data)


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    """The complete trials by falling objective, each strategy once. A tie goes to a baseline, then to fewer steps."""
    complete = [trial for trial in trials if trial.state == "complete"]
    complete.sort(key=lambda trial: (trial.objective, trial.baseline, -len(trial.data["steps"])), reverse=True)
    return each_once(complete)


def each_once(trials: Iterable[Trial]) -> list[Trial]:
    """The first trial of each strategy."""
    first: dict[int, Trial] = {}
    for trial in trials:
        first.setdefault(trial.key, trial)
    return list(first.values())


def best_by_chain(trials: Iterable[Trial]) -> dict[str, Trial]:
    """Each chain's complete trial of the highest value; the earliest of equals."""
    complete = [trial for trial in trials if trial.state == "complete"]
    return {trial.chain: trial for trial in sorted(complete, key=lambda trial: (trial.value, -trial.number))}


@dataclass(frozen=True)
class Conclusion:
    """What a finished sweep decided. Trials go by their numbers, and strategies by their keys."""

    trial: int
    """The trial that won."""
    winner: int
    """Its strategy, once simplified."""
    dropped: Sequence[str]
    """The steps that it lost."""
    without: Sequence[tuple[int | None, str]]
    """For each of the winner's steps, the strategy without it, and what stood in for it."""
    shortlist: Sequence[int]
    """The other trials that are scored on every case."""
    size: int
    """The config's `shortlist`."""
    parameters: Mapping[str, Value] | None = None
    """The winner's, once those that made no clear difference were set back to a baseline's."""
    without_sources: Sequence[tuple[str, int]] = ()
    """For each source that the winner fuses, the strategy without it."""
    incumbent: int | None = None
    """The baseline that the search had to beat."""
    refused: tuple[int, int] | None = None
    """The trial and strategy that the search put forward, if the incumbent won all the same."""

"""What a run records: its cases, its trials, their results and its conclusion."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal

from ..metrics.composite import MetricSettings, Score
from ..registry.parameters import Value
from ..strategy.chain import chain_text, step_text
from ..volumes.cases import Case
from ..volumes.read import Location

State = Literal["complete", "pruned", "slow", "failed"]
"""Scored on every search case; stopped early; over `max_seconds` on a case; raised an exception on a case."""


@dataclass(frozen=True)
class Result:
    """One strategy on one case. It has no score if it raised `error`, or was cut off for its time."""

    score: Score | None
    objective: float | None
    seconds: float
    error: str = ""


def state_of(results: Mapping[str, Result], cases: Collection[str], max_seconds: float | None) -> State:
    """How a strategy stands on `cases`, whatever it did on others."""
    found = [results[case] for case in cases if case in results]
    if any(result.error for result in found):
        return "failed"
    if max_seconds is not None and any(result.seconds > max_seconds for result in found):
        return "slow"
    return "complete" if len(found) == len(cases) else "pruned"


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
            "sources": [[name, str(location.path), location.entry] for name, location in case.sources],
            "label": [str(case.label.path), case.label.entry],
            "encoding": case.encoding,
            "held_out": self.held_out,
            "group": self.group,
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "RunCase":
        sources = tuple((name, Location(Path(path), entry)) for name, path, entry in data["sources"])
        label = Location(Path(data["label"][0]), data["label"][1])
        files = Case(data["id"], tuple(data["shape"]), sources, label, data["encoding"])
        return cls(files, data["held_out"], data["group"])


@dataclass(frozen=True, eq=False)
class Candidate:
    """A strategy that the run scored. `Run.strategy` builds it, and `Run.scores` has its scores case by case."""

    key: int
    """The same for candidates that are the same strategy."""
    name: str
    data: Mapping[str, Any]
    """`steps`, and `fusion` and `modules` if it has them, as in a strategy file."""
    state: State
    error: str
    """Why it failed, and on which case."""
    objective: float | None
    """The mean on the search cases of what the search maximises. None unless every one of them is scored."""
    search: Score | None
    """The official mean on the search cases. None unless every one of them is scored."""
    held_out: Score | None
    """The official mean on the held-out cases. Only the shortlist and the baselines are scored there."""
    seconds: float | None
    """The mean time of its steps on a case."""
    cases_scored: int

    @property
    def steps(self) -> list[str]:
        """Each step in a line, such as `threshold(level=0.5)`."""
        return [step_text(step) for step in self.data["steps"]]

    @property
    def text(self) -> str:
        """The whole chain in a line."""
        return chain_text(self.data)


def rank_key(objective: float, baseline: bool, data: Mapping[str, Any]) -> tuple[float, bool, int]:
    """The best sorts first. A tie goes to a baseline, then to fewer steps."""
    return -objective, not baseline, len(data["steps"])


@dataclass(frozen=True, eq=False)
class Trial(Candidate):
    """A baseline, under its own name, or a point that the sampler chose, named `trial N`."""

    number: int
    round: int
    """The baselines are round 0."""
    baseline: bool
    chain: str
    """The name of the config's chain that it was drawn from, or the baseline's own."""
    parameters: Mapping[str, Value]
    """What was searched, by the names of `Run.distributions`. Empty for a baseline."""


@dataclass(frozen=True)
class StepEffect:
    """What one step adds on the search cases: the winner's mean less that of the same chain without the step."""

    step: str
    without: str
    """The words `left out`, or for the step that makes the mask, the plain cut that stood in for it."""
    adds: float | None
    """To the official mean. None for the plain cut itself, and where the chain does not run without the step."""
    adds_objective: float | None


@dataclass(frozen=True, eq=False)
class Winner(Candidate):
    """The strategy in best.yaml. Its three figures are `objective`, `search.score` and `held_out.score`."""

    objective: float
    search: Score
    trial: Trial
    """The top of the ranking, which it is but for the `dropped` steps."""
    dropped: tuple[str, ...]
    effects: tuple[StepEffect, ...]
    """One for each of its steps, in order."""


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
    return guarded_score(score, settings) if objective == "guarded" else score.score

"""Learning a plan from a sweep's per-case scores."""

from math import inf
from pathlib import Path

from ..metrics.bootstrap import ENOUGH_CASES
from ..search.records import Candidate
from ..search.run import Run
from .fitting import Example
from .learning import Learner, Lesson
from .plan import Plan


def lessons_of(run: Run) -> tuple[Learner, list[Example]]:
    """A learner over the run's shortlist, and an example for each of its cases, held out or not."""
    candidates = _by_name(run)
    results = {name: run.results(candidate) for name, candidate in candidates.items()}
    outputs = {name: run.features(candidate) for name, candidate in candidates.items()}
    predictions = run.features()
    examples = [
        Example(
            prediction=predictions[case.id],
            outputs={name: outputs[name][case.id] for name in candidates},
            objectives={name: results[name][case.id].objective or 0 for name in candidates},
            scores={name: score.score for name in candidates if (score := results[name][case.id].score)},
            group=case.group,
        )
        for case in run.cases
    ]
    seconds = {name: candidate.seconds or 0 for name, candidate in candidates.items()}
    return Learner(seconds, run.config["max_seconds"] or inf), examples


def learn_plan(run: Run) -> Plan:
    """A plan without entries."""
    learner, examples = lessons_of(run)
    lesson = learner.learn(examples)
    candidates = _by_name(run)
    return Plan(
        name="plan",
        strategies={name: run.strategy(candidates[name]) for name in lesson.strategies},
        single_best=lesson.single_best,
        chooser=lesson.chooser,
        verdict=verdict(lesson, f"the run's {len(examples)} cases"),
        validation=lesson.validation,
        learned_from={case: int(features["checksum"]) for case, features in run.features().items()},
    )


def verdict(lesson: Lesson, cases: str) -> str:
    best, tested = lesson.single_best, lesson.validation
    if tested is None:
        return (
            f"Every case gets the single best strategy, {best}: testing a choice takes at least {ENOUGH_CASES} cases."
        )
    if lesson.chooser is None:
        return (
            f"Choosing by case did not beat the single best strategy on {cases}, so every case gets that one: {best}."
        )
    low, high = tested.interval
    return (
        f"Choosing by case gains {tested.chooser - tested.single_best:.4f} over the single best strategy, {best}, "
        f"cross-validated on {cases} (95% interval {low:+.4f} to {high:+.4f}{', so within noise' * (low <= 0)})."
    )


def _by_name(run: Run) -> dict[str, Candidate]:
    """A baseline from a file goes by the file's stem, which another candidate may have too."""
    candidates: dict[str, Candidate] = {}
    for candidate in run.shortlist:
        name = Path(candidate.name).stem if candidate.name.lower().endswith((".yaml", ".yml")) else candidate.name
        name = name.replace(",", "")  # people type these names into YAML
        candidates[f"{name} ({candidate.key})" if name in candidates else name] = candidate
    return candidates

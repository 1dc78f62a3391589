"""Reading a RUN folder: its ranking, winner and verdict, under its own weights or others."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError, unknown_name
from ..io.documents import Document
from ..io.files import PathLike
from ..metrics.bootstrap import ENOUGH_CASES, Gain
from ..metrics.composite import MetricSettings, Score, mean_score
from ..strategy.catalogue import read_strategy
from ..strategy.chain import Strategy, step_text
from .pruning import is_beaten
from .storage import FILE_NAME, PREDICTION, Store
from .trials import Candidate, Result, RunCase, StepEffect, Trial, Winner, objective_of, rank_key, state_of

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution


@dataclass(frozen=True, eq=False)
class Run:
    """What a sweep found. It needs only the RUN folder, and runs none of a user's code until `strategy` is called.

    Everything is derived on first use from the per-case scores. `winner`, `gains`, `verdict` and `shortlist` need a
    `finished` run; the rest also works on one that is under way or was interrupted.
    """

    path: Path
    settings: MetricSettings
    _facts: Mapping[str, Any]

    @classmethod
    def open(cls, path: PathLike) -> "Run":
        with Store.open(Path(path)) as store:
            facts = store.facts()
        if "config" not in facts:
            raise InputError(f"{path}: its sweep stopped before it scored anything; run the sweep again")
        return cls(Path(path), MetricSettings(**facts["config"]["metric"]), facts)

    def __repr__(self) -> str:
        return f"Run.open({str(self.path)!r})"

    @property
    def config(self) -> Mapping[str, Any]:
        """The config as plain data, with the options given beside it, defaults filled in and paths made absolute."""
        return dict(self._facts["config"])

    @property
    def finished(self) -> bool:
        """False from the moment that a sweep starts or extends the run until it has chosen a winner."""
        return self._facts.get("conclusion") is not None

    @property
    def best_path(self) -> Path:
        return self.path / "best.yaml"

    @cached_property
    def cases(self) -> tuple[RunCase, ...]:
        """Sorted by id."""
        return tuple(map(RunCase.from_data, self._facts["cases"]))

    @property
    def unused_labels(self) -> int:
        """How many labels had no prediction."""
        return int(self._facts["unused_labels"])

    @cached_property
    def search_ids(self) -> tuple[str, ...]:
        return tuple(case.id for case in self.cases if not case.held_out)

    @cached_property
    def held_out_ids(self) -> tuple[str, ...]:
        return tuple(case.id for case in self.cases if case.held_out)

    @cached_property
    def distributions(self) -> dict[str, "BaseDistribution"]:
        """The range of each searched parameter. A named strategy's first trial may lie between its steps."""
        from optuna.distributions import json_to_distribution

        return {name: json_to_distribution(text) for name, text in self._facts["distributions"].items()}

    @cached_property
    def trials(self) -> tuple[Trial, ...]:
        """By number: the baselines, then the sampler's."""
        with Store.open(self.path) as store:
            return tuple(
                Trial(
                    **self._summarise(store, row.key, f"trial {row.number}" if row.round else row.chain),
                    number=row.number,
                    round=row.round,
                    baseline=row.round == 0,
                    chain=row.chain,
                    parameters=row.parameters,
                )
                for row in store.trials()
            )

    @property
    def baselines(self) -> tuple[Trial, ...]:
        return tuple(trial for trial in self.trials if trial.baseline)

    @cached_property
    def ranking(self) -> tuple[Trial, ...]:
        """The complete trials by falling objective, each strategy once."""
        complete = [trial for trial in self.trials if trial.state == "complete"]
        complete.sort(key=lambda trial: rank_key(trial.objective or 0, trial.baseline, trial.data))
        return _each_once(complete)

    @cached_property
    def winner(self) -> Winner:
        conclusion = self._conclusion()
        trial = self.trials[conclusion["trial"]]
        name = f"{trial.name}, simplified" if conclusion["dropped"] else trial.name
        with Store.open(self.path) as store:
            fields = self._summarise(store, conclusion["winner"], name)
            effects = []
            for step, (key, without) in zip(fields["data"]["steps"], conclusion["without"], strict=True):
                other = Candidate(**self._summarise(store, key, "")) if key else None
                adds = fields["search"].score - other.search.score if other and other.search else None
                objective = fields["objective"] - other.objective if other and other.objective is not None else None
                effects.append(StepEffect(step_text(step), without, adds, objective))
        return Winner(**fields, trial=trial, dropped=tuple(conclusion["dropped"]), effects=tuple(effects))

    @cached_property
    def gains(self) -> tuple[Gain, ...]:
        """Over each baseline, the strongest on the search cases first. Empty if no case was held out."""
        ours, gains = self.scores(self.winner), []
        for baseline in sorted(
            self.baselines, key=lambda trial: (trial.key != self.winner.key, -(trial.objective or 0))
        ):
            if baseline.held_out:
                theirs = self.scores(baseline)
                differences = [ours[case].score - theirs[case].score for case in self.held_out_ids]
                gains.append(Gain.of(baseline.name, differences, same=baseline.key == self.winner.key))
        return tuple(gains)

    @property
    def verdict(self) -> str:
        """What can and cannot be concluded, in a sentence or two."""
        if not self.winner.held_out:
            return "No case was held out, so the winner was scored only on what chose it. Expect less on new cases."
        if not self.gains:
            return "No baseline was scored, so there is no gain to report."
        groups = sorted({case.group for case in self.cases if case.held_out and case.group})
        scope = f" The held-out cases speak only for their groups: {', '.join(groups)}." if 0 < len(groups) < 6 else ""
        return _explain(self.gains[0]) + scope

    @cached_property
    def shortlist(self) -> tuple[Candidate, ...]:
        """The winner, trials that do well where it does not, and the baselines within `max_seconds`.

        Each is a different strategy, and has `scores` and `features` on every case. Held-out cases did not pick them.
        """
        trials = [self.trials[number] for number in self._conclusion()["shortlist"]]
        named = {baseline.key: baseline for baseline in self.baselines}
        return _each_once([self.winner, *(named.get(trial.key, trial) for trial in trials)])

    def results(self, candidate: Candidate) -> dict[str, Result]:
        """Score, objective, seconds and any error, by case id, for the cases that it ran on."""
        with Store.open(self.path) as store:
            return self._results(store, candidate.key)

    def scores(self, candidate: Candidate) -> dict[str, Score]:
        """The official score by case id, for the cases that it was scored on."""
        return {case: result.score for case, result in self.results(candidate).items() if result.score}

    def features(self, candidate: Candidate | None = None) -> dict[str, dict[str, float]]:
        """By case id: `mask_features` of a shortlisted candidate, or with none, `prediction_features`."""
        with Store.open(self.path) as store:
            return store.features(candidate.key if candidate else PREDICTION)

    def strategy(self, candidate: Candidate) -> Strategy:
        """The candidate, ready to run or save. This imports the run's copies of the user's modules."""
        return stored_strategy(self.path, candidate.data, candidate.name)

    def reweighted(self, settings: MetricSettings) -> "Run":
        """The same trials with their scores combined in another way. It has no winner: none was chosen for them."""
        return Run(self.path, settings, {**self._facts, "conclusion": None})

    def _conclusion(self) -> Mapping[str, Any]:
        if not self.finished:
            raise InputError(f"{self.path}: its sweep has not finished; run the same command again to finish it")
        return dict(self._facts["conclusion"])

    @cached_property
    def _is_reweighted(self) -> bool:
        return self.settings != MetricSettings(**self.config["metric"])

    def _results(self, store: Store, key: int) -> dict[str, Result]:
        results = store.results(key)
        for case, result in results.items():
            if self._is_reweighted and (old := result.score):
                score = Score.from_terms(old.surface_dice, old.voi_split, old.voi_merge, old.counts, self.settings)
                objective = objective_of(score, self.settings, self.config["objective"])
                results[case] = replace(result, score=score, objective=objective)
        return results

    def _summarise(self, store: Store, key: int, name: str) -> dict[str, Any]:
        """The fields of a `Candidate`."""
        results = self._results(store, key)
        scores = {case: result.score for case, result in results.items() if result.score}
        search, held_out = (
            mean_score(scores[case] for case in ids) if ids and scores.keys() >= set(ids) else None
            for ids in (self.search_ids, self.held_out_ids)
        )
        return {
            "key": key,
            "name": name,
            "data": store.data_of(key),
            "state": state_of(results, self.search_ids, self.config["max_seconds"]),
            "error": next((f"case {case}: {result.error}" for case, result in results.items() if result.error), ""),
            "objective": fmean(results[case].objective or 0 for case in self.search_ids) if search else None,
            "search": search,
            "held_out": held_out,
            "seconds": fmean(result.seconds for result in results.values()) if results else None,
            "cases_scored": len(scores),
        }


def stored_strategy(folder: Path, data: Mapping[str, Any], name: str) -> Strategy:
    strategy = read_strategy(Document(folder / FILE_NAME, {**data, "name": name}))
    # If the original of a module is imported already, it stands in for the copy; the strategy still names the copy.
    modules = (str(folder.resolve() / m) if m.endswith(".py") else m for m in data.get("modules", ()))
    return replace(strategy, modules=tuple(modules))


def _each_once(candidates: Iterable[Any]) -> tuple[Any, ...]:
    first: dict[int, Any] = {}
    for candidate in candidates:
        first.setdefault(candidate.key, candidate)
    return tuple(first.values())


def _explain(gain: Gain) -> str:
    """The verdict on the gain over the strongest baseline, in plain words."""
    cases = f"{gain.cases} held-out case{'s' * (gain.cases != 1)}"
    return {
        "better": f"The gain holds up: {gain} on {cases}.",
        "worse": f"The winner did not hold up: {gain} on {cases}. Use {gain.baseline} instead.",
        "within noise": f"The gain is within noise: {gain} on {cases}. {gain.baseline} may be just as good.",
        "too few cases": f"Too few cases to tell a gain from noise: {gain} on {cases}; it takes {ENOUGH_CASES}.",
        "same strategy": f"Nothing that was tried beat the baseline {gain.baseline} on the search cases.",
    }[gain.verdict]


FREE_SETTINGS = ("combine_weights", "topo_weights", "voi_alpha", "voi_transform")
"""Those that only combine what was measured."""


@dataclass(frozen=True)
class Reranking:
    run: Run
    """The run under the new settings: its `ranking`, `trials` and `scores` all follow them."""
    pruned: int
    """How many trials were stopped early under the old settings, and so cannot rank."""
    contenders: tuple[Trial, ...]
    """Those of them that, on the cases they have, would not be stopped under the new settings."""

    @property
    def ranking(self) -> tuple[Trial, ...]:
        return self.run.ranking

    @property
    def best(self) -> Strategy:
        return self.run.strategy(self.ranking[0])

    @property
    def caveat(self) -> str:
        if not self.pruned:
            return ""
        contenders = ", ".join(str(trial.number) for trial in self.contenders[:10])
        return (
            f"Pruning may have hidden the winner under these weights: {self.pruned} trials were stopped early under "
            f"the old ones, and {len(self.contenders) or 'none'} of them could lead now"
            + (f" (such as {contenders})" if contenders else " going by the cases that they ran on")
            + ". To be sure, sweep again with these weights in the config."
        )


def rerank_run(run: Run, changes: dict[str, Any]) -> Reranking:
    for name in changes:
        if name not in FREE_SETTINGS:
            if name in MetricSettings.model_fields:
                raise InputError(f"{name} changes what is measured, so it takes a new sweep")
            raise InputError(unknown_name("setting", name, FREE_SETTINGS))
    anew = run.reweighted(MetricSettings.of(**run.settings.model_dump() | changes))
    if not anew.ranking:
        raise InputError(f"{run.path}: no trial is scored on every search case yet")
    pruned = [trial for trial in anew.trials if trial.state == "pruned" and anew.settings != run.settings]
    leader, contenders = anew.results(anew.ranking[0]), []
    for trial in pruned:
        ours = anew.results(trial)
        pairs = np.array([[ours[case].objective, leader[case].objective] for case in run.search_ids if case in ours])
        if not is_beaten(pairs[:, 0] - pairs[:, 1], len(run.search_ids)):
            contenders.append(trial)
    return Reranking(anew, len(pruned), tuple(contenders))

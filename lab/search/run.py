"""Reading a RUN folder: its ranking, winner and verdict, under its own weights or others."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from ..errors import InputError, unknown_name
from ..io.display import command_line, html_table
from ..io.documents import Document
from ..io.files import PathLike
from ..metrics.bootstrap import Gain
from ..metrics.composite import MetricSettings, Score, mean_score
from ..metrics.whole_sheets import WholeSheets
from ..strategy.catalogue import read_strategy
from ..strategy.chain import Strategy
from . import verdicts
from .pruning import differences, is_beaten, objectives
from .storage import FILE_NAME, PREDICTION, Storage
from .trials import LEFT_OUT, Conclusion, Result, RunCase, Trial, each_once, objective_of, ranked, state_of

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution


FREE_SETTINGS = ("combine_weights", "topo_weights", "voi_alpha", "voi_transform")
"""Those that only combine what was measured, so that a run can be ranked again under them."""
_TRIALS_SHOWN = 5


@dataclass(frozen=True)
class StepEffect:
    """What one step adds on the search cases: the winner's official mean less that of the chain without the step."""

    step: str
    without: str
    """The words `left out`, or for the step that makes the mask, the plain cut that stood in for it."""
    adds: float | None
    """None for the plain cut itself, and where the chain does not run without the step."""

    @property
    def stand_in(self) -> str | None:
        """What took the step's place, if anything did."""
        return None if self.without in (LEFT_OUT, self.step) else self.without


@dataclass(frozen=True, eq=False, kw_only=True)
class Winner(Trial):
    """The strategy in best.yaml: a baseline, or a trial without the steps and changes that made no clear difference."""

    search: Score
    simplified: bool
    """Whether it differs from the trial of its number."""
    dropped: tuple[str, ...]
    """The steps that it lost."""
    effects: tuple[StepEffect, ...]
    """One for each of its steps, in order."""
    source_effects: tuple[StepEffect, ...]
    """One for each model, if the run has several. One with no weight adds 0, and the only one with weight has None."""

    @property
    def name(self) -> str:
        return f"{super().name} simplified" if self.simplified else super().name


@dataclass(frozen=True, eq=False)
class Run:
    """What a sweep found. It needs only the RUN folder, and runs none of a user's code until `strategy` is called.

    Everything is derived on first use from the per-case scores. `winner`, `gains`, `verdict` and `shortlist` need a
    `finished` run; the rest also works on one that is under way or was interrupted.

    Examples
    --------
    >>> run = sheetlab.Run.open("my-run")
    >>> print(run.winner.text, run.winner.held_out.score, run.verdict)
    """

    path: Path
    settings: MetricSettings
    _facts: Mapping[str, Any]
    _conclusion: Conclusion | None

    @classmethod
    def open(cls, path: PathLike) -> "Run":
        """Read the folder that a sweep wrote, in this version of sheetlab or an earlier one."""
        with Storage.open(Path(path)) as storage:
            facts, conclusion = storage.facts(), storage.conclusion()
        if "config" not in facts:
            raise InputError(f"{path}: its sweep stopped before it scored anything; run the sweep again")
        return cls(Path(path), MetricSettings(**facts["config"]["metric"]), facts, conclusion)

    def __repr__(self) -> str:
        return f"Run.open({str(self.path)!r})"

    def _repr_html_(self) -> str:
        rows = [
            [trial.name, trial.objective, trial.search and trial.search.score, trial.held_out and trial.held_out.score]
            for rank, trial in enumerate(self.ranking)
            if rank < _TRIALS_SHOWN or trial.baseline
        ]
        notes = [f"Winner: {self.winner.text}", self.verdict] if self.finished else ["The sweep has not finished."]
        return html_table(["strategy", "objective", "score", "held out"], rows, notes)

    @property
    def config(self) -> Mapping[str, Any]:
        """The config as plain data, with the options given beside it, defaults filled in and paths made absolute."""
        return dict(self._facts["config"])

    def apply_command(self, predictions: object, strategy: Path) -> str:
        """The command that makes a submission, reading the predictions as the sweep did."""
        reading = {key: self.config.get(key) for key in ("encoding", "channel")}
        return command_line("apply", predictions, strategy=strategy, **reading, out="submission.zip")

    @property
    def finished(self) -> bool:
        """False from the moment that a sweep starts or extends the run until it has chosen a winner."""
        return self._conclusion is not None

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
        with Storage.open(self.path) as storage:
            return tuple(self._with_means(storage, trial) for trial in storage.trials())

    @property
    def baselines(self) -> tuple[Trial, ...]:
        return tuple(trial for trial in self.trials if trial.baseline)

    @cached_property
    def ranking(self) -> tuple[Trial, ...]:
        """The complete trials by falling objective, each strategy once."""
        return tuple(ranked(self.trials))

    @cached_property
    def winner(self) -> Winner:
        """The trial in `best.yaml`. `text` is its chain, and `search` and `held_out` are its mean scores."""
        conclusion = self._concluded()
        trial = self.trials[conclusion.trial]
        if conclusion.parameters is not None:
            trial = replace(trial, parameters=conclusion.parameters)
        best = self._variant(trial, conclusion.winner)

        def adds(key: int | None) -> float | None:
            other = self._variant(trial, key).search if key else None
            return best.search.score - other.score if best.search and other else None

        steps = zip(best.steps, conclusion.without, strict=True)
        weights, keys = best.data.get("fusion", {}).get("weights", {}), dict(conclusion.without_sources)
        return Winner(
            **vars(best),
            simplified=best.key != trial.key,
            dropped=tuple(conclusion.dropped),
            effects=tuple(StepEffect(step, without, adds(key)) for step, (key, without) in steps),
            source_effects=tuple(
                StepEffect(name, "left out", adds(keys.get(name)) if weight else 0.0)
                for name, weight in weights.items()
            ),
        )

    @cached_property
    def incumbent(self) -> Trial | None:
        """The baseline that the search had to beat: the best on all the cases."""
        number = self._concluded().incumbent
        if number is None:  # a run of format 1 went by the search cases
            return next((trial for trial in self.ranking if trial.baseline), None)
        return self.trials[number]

    @cached_property
    def refused(self) -> Trial | None:
        """What the search put forward, if that did not hold up against the incumbent."""
        if refused := self._concluded().refused:
            return self._variant(self.trials[refused[0]], refused[1])
        return None

    @cached_property
    def gains(self) -> tuple[Gain, ...]:
        """The winner's over each baseline on the held-out cases, the incumbent first. Empty if none was held out."""
        scored = [trial for trial in self.baselines if trial.held_out]
        scored.sort(key=lambda trial: (trial is not self.incumbent, -float(trial.objective or 0)))
        return tuple(self.gain(self.winner, baseline, self.held_out_ids) for baseline in scored)

    def gain(self, trial: Trial, baseline: Trial, cases: Sequence[str]) -> Gain:
        """One trial's mean score minus another's, on cases that both were scored on."""
        ours, theirs = self.scores(trial), self.scores(baseline)
        gains = [ours[case].score - theirs[case].score for case in cases]
        return Gain.of(baseline.name, gains, same=baseline.key == trial.key)

    @property
    def headline(self) -> str:
        """What the winner is, and how it differs from `default`."""
        return verdicts.headline(self)

    @property
    def verdict(self) -> str:
        """What can and cannot be concluded, in a few sentences."""
        return verdicts.verdict(self)

    @cached_property
    def shortlist(self) -> tuple[Trial, ...]:
        """The winner, trials that do well where it does not, and the baselines within `max_seconds`.

        Each is a different strategy, and has `scores` and `features` on every case.
        """
        trials = [self.trials[number] for number in self._concluded().shortlist]
        named = {baseline.key: baseline for baseline in self.baselines}
        return tuple(each_once([self.winner, *(named.get(trial.key, trial) for trial in trials)]))

    def results(self, trial: Trial) -> dict[str, Result]:
        """Score, objective, seconds and any error, by case id, for the cases that it ran on."""
        with Storage.open(self.path) as storage:
            return self._results(storage, trial.key)

    def scores(self, trial: Trial) -> dict[str, Score]:
        """The official score by case id, for the cases that it was scored on."""
        return {case: result.score for case, result in self.results(trial).items() if result.score}

    def features(self, trial: Trial | None = None) -> dict[str, dict[str, float]]:
        """By case id: `mask_features` of a shortlisted trial, or with none, `prediction_features`."""
        with Storage.open(self.path) as storage:
            return storage.features(trial.key if trial else PREDICTION)

    def whole_sheets(self, trial: Trial, cases: Iterable[str] | None = None) -> WholeSheets | None:
        """How many sheets the winner, a baseline or a shortlisted trial recovers whole, by default in all the cases.

        None for other trials, and in a run of format 1.
        """
        features = self.features(trial)
        found = [features.get(case, {}) for case in ([case.id for case in self.cases] if cases is None else cases)]
        if not found or any("whole_sheets" not in case for case in found):
            return None
        return WholeSheets.summed([WholeSheets(int(case["whole_sheets"]), int(case["label_sheets"])) for case in found])

    def strategy(self, trial: Trial) -> Strategy:
        """The trial, ready to run or save. This imports the run's copies of the user's modules."""
        strategy = read_strategy(Document(self.path / FILE_NAME, {**trial.data, "name": trial.name}))
        # The original of a module may be imported already, and stand in for the copy. The strategy names the copy.
        modules = trial.data.get("modules", ())
        return replace(
            strategy, modules=tuple(str(self.path.resolve() / m) if m.endswith(".py") else m for m in modules)
        )

    def reweighted(self, settings: MetricSettings) -> "Run":
        """The same trials with their scores combined in another way. It has no winner: none was chosen for them."""
        return Run(self.path, settings, self._facts, None)

    def _variant(self, trial: Trial, key: int) -> Trial:
        with Storage.open(self.path) as storage:
            return self._with_means(storage, replace(trial, key=key))

    def _concluded(self) -> Conclusion:
        if self._conclusion is None:
            raise InputError(f"{self.path}: its sweep has not finished; run the same command again to finish it")
        return self._conclusion

    @cached_property
    def _is_reweighted(self) -> bool:
        return self.settings != MetricSettings(**self.config["metric"])

    def _results(self, storage: Storage, key: int) -> dict[str, Result]:
        results = storage.results(key)
        for case, result in results.items():
            if self._is_reweighted and (old := result.score):
                score = Score.from_terms(old.surface_dice, old.voi_split, old.voi_merge, old.counts, self.settings)
                objective = objective_of(score, self.settings, self.config["objective"])
                results[case] = replace(result, score=score, objective=objective)
        return results

    def _with_means(self, storage: Storage, trial: Trial) -> Trial:
        results = self._results(storage, trial.key)
        scores = {case: result.score for case, result in results.items() if result.score}
        errors = [f"case {case}: {result.error}" for case, result in results.items() if result.error]

        def mean_on(cases: Sequence[str]) -> Score | None:
            return mean_score(scores[case] for case in cases) if cases and scores.keys() >= set(cases) else None

        search = mean_on(self.search_ids)
        return replace(
            trial,
            data=storage.data_of(trial.key),
            state=state_of(results, self.search_ids, self.config["max_seconds"]),
            objective=fmean(objectives(results, self.search_ids)) if search else None,
            search=search,
            held_out=mean_on(self.held_out_ids),
            seconds=fmean(result.seconds for result in results.values()) if results else None,
            error=errors[0] if errors else "",
        )


@dataclass(frozen=True)
class Reranking:
    """A run's trials, ranked under other weights."""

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
        lead = differences(ours, leader, [case for case in run.search_ids if case in ours])
        if not is_beaten(lead, len(run.search_ids)):
            contenders.append(trial)
    return Reranking(anew, len(pruned), tuple(contenders))

"""Several strategies scored side by side, on the same cases."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from math import isnan
from typing import Any

from ..io.display import html_table
from ..io.files import PathLike
from ..io.tables import write_table
from ..metrics.bootstrap import Gain
from ..metrics.composite import TERMS, MetricSettings, Score, feature_f1, mean_score
from ..metrics.diagnosis import label_tunnels, limiting_factor, without_label_tunnels
from ..metrics.whole_sheets import WholeSheets
from ..strategy.evaluate import Evaluation

_NEARLY_PERFECT = 0.99
_CSV_COLUMNS = (
    "case leaderboard toposcore topoF1_0 topoF1_1 topoF1_2 surface_dice voi_score voi_total voi_split voi_merge"
)


@dataclass(frozen=True)
class StrategyScores:
    """One strategy's results. Everything else derives from `cases`."""

    cases: dict[str, Score]
    seconds: float
    """The mean time that the strategy took on a case."""
    steps: tuple[tuple[str, Evaluation], ...] = ()
    """If asked for: the means before the first step (p > 0.5) and after each, with that step's own time."""
    whole_sheets_by_case: Mapping[str, WholeSheets] = field(default_factory=dict)
    """If asked for: how many of each label's sheets it recovers whole."""

    @property
    def whole_sheets(self) -> WholeSheets | None:
        """If asked for: how many sheets it recovers whole in all the cases, out of how many."""
        return WholeSheets.summed(self.whole_sheets_by_case.values()) if self.whole_sheets_by_case else None

    @property
    def columns(self) -> list[str]:
        """The headings of `row`."""
        return [*TERMS, "whole sheets"] if self.whole_sheets_by_case else [*TERMS]

    def row(self, case: str | None = None) -> list[object]:
        """The figures of one case, or by default those of all the cases."""
        score = self.mean if case is None else self.cases[case]
        sheets = self.whole_sheets if case is None else self.whole_sheets_by_case.get(case)
        return [*score.terms, sheets.text] if sheets else [*score.terms]

    @property
    def mean(self) -> Score:
        """The mean of each term over the cases, with the counts summed."""
        return mean_score(self.cases.values())

    def _repr_html_(self) -> str:
        rows = [[case, *self.row(case)] for case in self.cases]
        return html_table(["case", *self.columns], [*rows, ["mean", *self.row()]])

    @property
    def faults(self) -> list[float]:
        """For each of TopoScore's dimensions, how many predicted features of a case have no match, on average."""
        return [(predicted - matched) / len(self.cases) for matched, predicted, _ in self.mean.counts]


@dataclass(frozen=True)
class Comparison:
    """What `score_cases` found. `comparison["name"]` gives the results of one strategy, or of one model."""

    strategies: dict[str, StrategyScores]
    settings: MetricSettings
    notes: tuple[str, ...] = ()
    """What a reader of these figures should know."""
    groups: Mapping[str, str] = field(default_factory=dict)
    """Each case's scroll, if that was given."""

    def __getitem__(self, name: str) -> StrategyScores:
        return self.strategies[name]

    def __repr__(self) -> str:
        return f"<Comparison: {', '.join(f'{name} {self[name].mean.score:.4f}' for name in self.strategies)}>"

    def _repr_html_(self) -> str:
        header = [f"mean of {len(self[self.best].cases)}", *self[self.best].columns, "against the best", "verdict"]
        rows = []
        for name, result in self.strategies.items():
            gain = None if name == self.best else self.gain(name)
            rows.append([name, *result.row(), gain and f"{gain.gain:+.4f}", gain and gain.verdict])
        return html_table(header, rows, [self.limiting_factor, *self.notes])

    @cached_property
    def best(self) -> str:
        """The name of the strategy with the highest mean score."""
        return max(self.strategies, key=lambda name: self[name].mean.score)

    @property
    def limiting_factor(self) -> str:
        """What limits the best strategy's score, in a line or two."""
        scores = list(self[self.best].cases.values())
        theirs = label_tunnels(scores, self.settings)
        # What is lost to the labels' own tunnels is no reason to change the prediction.
        mean = mean_score(without_label_tunnels(score, self.settings) for score in scores)
        if theirs and mean.score > _NEARLY_PERFECT:
            return f"{theirs} Hardly anything else is lost."
        ours = limiting_factor(mean, self.settings)
        return f"{theirs}\nLeaving those tunnels aside: {ours}" if theirs else ours

    def gain(self, name: str, over: str | None = None) -> Gain:
        """One strategy's mean score minus another's, by default the best one's, with an interval, wins and losses."""
        over = over or self.best
        differences = [score.score - self[over].cases[case].score for case, score in self[name].cases.items()]
        return Gain.of(over, differences, same=name == over)

    def by_group(self, name: str) -> dict[str, Score]:
        """One strategy's mean on each group."""
        cases = self[name].cases
        return {
            group: mean_score(score for case, score in cases.items() if self.groups[case] == group)
            for group in sorted(set(self.groups.values()))
        }

    def to_data(self) -> dict[str, Any]:
        data: dict[str, Any] = {}
        for name, result in self.strategies.items():
            data[name] = {"mean": result.mean.to_data(), "cases": {i: s.to_data() for i, s in result.cases.items()}}
            if result.whole_sheets:
                data[name]["mean"]["whole_sheets"] = result.whole_sheets._asdict()
            for case, sheets in result.whole_sheets_by_case.items():
                data[name]["cases"][case]["whole_sheets"] = sheets._asdict()
            if name != self.best:
                data[name]["against_best"] = asdict(self.gain(name))
            if self.groups:
                data[name]["groups"] = {group: mean.to_data() for group, mean in self.by_group(name).items()}
            if result.steps:
                data[name]["steps"] = [{"step": s, "seconds": e.seconds, **e.score.to_data()} for s, e in result.steps]
        return data

    def write_csv(self, path: PathLike) -> None:
        """A row for each case in the official tool's columns, and a `strategy` column if there are several."""
        header = [*_CSV_COLUMNS.split(), "strategy"]
        rows = [
            [case, *self._official_row(score), name]
            for name, result in self.strategies.items()
            for case, score in result.cases.items()
        ]
        width = len(header) if len(self.strategies) > 1 else len(header) - 1
        write_table(path, header[:width], (row[:width] for row in rows))

    def _official_row(self, score: Score) -> list[float | None]:
        counts = dict(zip(self.settings.dims, score.counts, strict=True))
        by_dimension = [None if isnan(f1) else f1 for f1 in (feature_f1(counts.get(k, (0, 0, 0))) for k in range(3))]
        voi = [score.voi_score, score.voi_split + score.voi_merge, score.voi_split, score.voi_merge]
        return [score.score, score.topo_score, *by_dimension, score.surface_dice, *voi]

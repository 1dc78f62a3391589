"""Ranking a run's trials under other weights, from the stored terms."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError, unknown_name
from ..metrics.settings import MetricSettings
from ..strategy.chain import Strategy
from .racing import is_beaten
from .records import Trial
from .run import Run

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

"""Ending a search: choosing one challenger on the search cases, and letting it win only if it holds up.

One case's last tunnel moves its score by 0.15, so the top of the ranking is often just the luckiest trial. Each choice
here therefore stays with the simpler or better known side unless the other leads it by some standard errors.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import takewhile
from statistics import fmean, median

import numpy as np

from ..errors import InputError, SheetlabError
from ..metrics.bootstrap import ENOUGH_CASES
from ..strategy.chain import Step, Strategy
from ..volumes.fusion import Fusion
from .config import Setup
from .pruning import case_order, differences, objectives
from .scoring import Scoring
from .space import Chain
from .storage import Storage
from .trials import LEFT_OUT, Conclusion, Trial, each_once, ranked, state_of

_CLEAR_LEAD = 1.25
"""In standard errors. A lead that comes from one case alone is about 1."""
_WINNING_LEAD = 2.0
"""Over the incumbent. It is more, because the challenger is the best of many."""
_LEAST_SPREAD = 0.01
"""Of a difference in score, counted as one more case, so that a few cases that happen to agree prove little."""
_NEIGHBOURS = 3
_NOTHING = 1e-5
"""What dropping steps may cost in all: a tenth of the last digit shown."""
_PRIOR_CASES = 2  # a gain seen on n cases is trusted by n / (n + this)
_SAME_SCORE = 1e-6


def conclude(setup: Setup, storage: Storage, scoring: Scoring) -> None:
    """Choose the winner and the shortlist, and store the conclusion.

    It goes by what the rounds recorded, not by what run.db holds, which an interrupted attempt has added to.
    """
    trials = storage.trials()
    baselines = _ranking([trial for trial in trials if trial.baseline], setup, scoring)
    complete = [trial for trial in trials if trial.state == "complete"]
    if not complete:
        limit = f" within max_seconds ({setup.config.max_seconds:g})" if setup.config.max_seconds else ""
        raise SheetlabError(f"no strategy ran on every search case{limit}")
    finalists = _finalists(_ranking(complete, setup, scoring)[0], trials, setup, storage)
    scoring.results([trial.key for trial in finalists], setup.search_ids, describe=True)
    # A finalist that had been pruned is now scored in full, and may be the best. So may one of an earlier conclusion.
    promoted = sorted({*storage.facts().get("finalists", ()), *(trial.number for trial in finalists)})
    ranking = _ranking([*complete, *(trials[number] for number in promoted)], setup, scoring)
    challenger = _reverted(_steadiest(ranking, trials, setup, scoring), baselines, setup, scoring)
    strategy, dropped = _simplify(scoring.strategy(challenger.key), setup, scoring, keep_ties=challenger.baseline)
    challenger = replace(challenger, key=scoring.key_of(strategy))

    # Only now are held-out cases looked at. They can refuse the challenger, but never pick another trial.
    others = _ranking([*finalists, *baselines], setup, scoring)
    everywhere = [case.id for case in setup.cases]
    results = scoring.results([trial.key for trial in (challenger, *others)], everywhere, describe=True, timed=False)
    if errors := [f"\ncase {case}: {result.error}" for case, result in results[challenger.key].items() if result.error]:
        raise SheetlabError(f"the search's best, {strategy}, fails on held-out cases:{''.join(errors)}")
    others = [trial for trial in others if state_of(results[trial.key], everywhere, None) == "complete"]
    means = {trial: objectives(results[trial.key], everywhere).mean() for trial in others if trial.baseline}
    incumbent = max(means, key=means.__getitem__, default=None)
    winner, refused = challenger, None
    if incumbent and not _holds_up(challenger, incumbent, setup, scoring):
        winner, dropped = incumbent, []
        if challenger.key not in {trial.key for trial in baselines}:
            refused = challenger.number, challenger.key

    omissions, sources = _omissions(scoring.strategy(winner.key)), _without_sources(scoring.strategy(winner.key))
    without = [(scoring.key_of(other) if other else None, how) for other, how in omissions]
    without_sources = [(name, scoring.key_of(other)) for name, other in sources.items()]
    scoring.results([key for key, _ in without if key] + [key for _, key in without_sources], setup.search_ids)
    conclusion = Conclusion(
        trial=winner.number,
        winner=winner.key,
        dropped=dropped,
        without=without,
        shortlist=[trial.number for trial in others if trial.baseline or trial.number != winner.number],
        size=setup.config.shortlist,
        parameters=winner.parameters,
        without_sources=without_sources,
        incumbent=incumbent.number if incumbent else None,
        refused=refused,
    )
    storage.set_facts(conclusion=asdict(conclusion), finalists=promoted)


def standard_errors(gains: np.ndarray) -> float:
    """How many of its standard errors the mean of paired differences lies above 0."""
    variance = (np.square(gains - gains.mean()).sum() + _LEAST_SPREAD**2) / len(gains)
    return float(gains.mean() / math.sqrt(variance / len(gains)))


def _lead(ours: int, theirs: int, cases: Sequence[str], scoring: Scoring) -> float:
    results = scoring.results([ours, theirs], cases)
    return standard_errors(differences(results[ours], results[theirs], cases))


def _holds_up(challenger: Trial, incumbent: Trial, setup: Setup, scoring: Scoring) -> bool:
    """Whether it is no worse on the held-out cases, and clearly better on them or on all the cases."""
    held_out = [case.id for case in setup.cases if case.held_out]
    results = scoring.results([challenger.key, incumbent.key], held_out)
    totals = {
        key: sum(score.score for case in held_out if (score := found[case].score)) for key, found in results.items()
    }
    if totals[challenger.key] < totals[incumbent.key]:
        return False
    samples = (
        [setup.search_ids + held_out, held_out] if len(held_out) >= ENOUGH_CASES else [setup.search_ids + held_out]
    )
    return any(_lead(challenger.key, incumbent.key, cases, scoring) > _WINNING_LEAD for cases in samples)


def _objective(key: int, setup: Setup, scoring: Scoring) -> float | None:
    """The mean on the search cases, or None for a strategy that fails or is too slow on one."""
    results = scoring.results([key], setup.search_ids)[key]
    if state_of(results, setup.search_ids, setup.config.max_seconds) != "complete":
        return None
    return fmean(objectives(results, setup.search_ids))


def _ranking(trials: Sequence[Trial], setup: Setup, scoring: Scoring) -> list[Trial]:
    means = {trial: _objective(trial.key, setup, scoring) for trial in sorted(trials, key=lambda trial: trial.number)}
    return ranked(replace(t, state="complete", objective=mean) for t, mean in means.items() if mean is not None)


def _steadiest(ranking: Sequence[Trial], trials: Sequence[Trial], setup: Setup, scoring: Scoring) -> Trial:
    """Of the trials that beat every baseline and that the first does not clearly lead, the best with its neighbours."""
    ahead = list(takewhile(lambda trial: not trial.baseline, ranking))
    close = [trial for trial in ahead if _lead(ahead[0].key, trial.key, setup.search_ids, scoring) < _CLEAR_LEAD]
    chains = {chain.name: chain for chain in setup.chains}
    valued = each_once(trial for trial in trials if not trial.baseline and trial.value is not None)
    return max(close, key=lambda trial: with_neighbours(trial, valued, chains[trial.chain]), default=ranking[0])


def with_neighbours(trial: Trial, others: Sequence[Trial], chain: Chain) -> float:
    """A trial's objective, averaged with the median of its chain's nearest trials, which do not share its luck."""
    variables = chain.variables

    def distance(other: Trial) -> float:
        return sum(v.distance(trial.parameters.get(v.name), other.parameters.get(v.name)) for v in variables)

    assert trial.objective is not None
    nearest = sorted((other for other in others if other.chain == chain.name and other.key != trial.key), key=distance)
    values = [other.value for other in nearest[:_NEIGHBOURS] if other.value is not None]
    # Only worse neighbours count, or the second best would gain from lying beside the best.
    return (trial.objective + min(trial.objective, median(values or [trial.objective]))) / 2


def _reverted(trial: Trial, baselines: Sequence[Trial], setup: Setup, scoring: Scoring) -> Trial:
    """Where the trial tunes a baseline, set each parameter back to the baseline's unless the change clearly pays."""
    if trial.baseline:
        return trial
    (chain,) = (chain for chain in setup.chains if chain.name == trial.chain)
    tuned = next(filter(None, (chain.locate(scoring.strategy(baseline.key)) for baseline in baselines)), None)
    tried = [trial.key]
    for name, value in tuned.parameters.items() if tuned else ():
        with suppress(InputError):  # an operation may refuse the mixture
            point = chain.point_near({**trial.parameters, name: value})
            key = scoring.key_of(point.strategy)
            if _objective(key, setup, scoring) is None:
                continue
            # Against each earlier form, so that small losses cannot add up.
            if all(_lead(earlier, key, setup.search_ids, scoring) < _CLEAR_LEAD for earlier in tried):
                trial = replace(trial, key=key, parameters=point.parameters)
                tried.append(key)
    return trial


def _finalists(leader: Trial, trials: Sequence[Trial], setup: Setup, storage: Storage) -> list[Trial]:
    rows = each_once([leader, *(trial for trial in trials if not trial.baseline and trial.value is not None)])
    table = np.full((len(rows), len(setup.search_ids)), np.nan)
    for row, trial in zip(table, rows, strict=True):
        results = storage.results(trial.key)
        seen = results.keys() & case_order(setup.search_ids, setup.config.seed, trial.round)[: trial.seen]
        row[:] = [results[case].objective if case in seen else np.nan for case in setup.search_ids]
    values, chains = [float(trial.value or 0) for trial in rows], [trial.chain for trial in rows]
    return [rows[row] for row in complementary(table, values, chains, setup.config.shortlist)]


def _simplify(strategy: Strategy, setup: Setup, scoring: Scoring, *, keep_ties: bool) -> tuple[Strategy, list[str]]:
    """Drop steps one at a time while that costs nothing. A baseline, proven elsewhere, loses only harmful ones."""
    dropped: list[str] = []
    reached = _objective(scoring.key_of(strategy), setup, scoring)
    assert reached is not None
    while True:
        droppable = {
            index: other
            for index, (other, how) in enumerate(_omissions(strategy))
            if other and how == LEFT_OUT and not strategy.steps[index].operation.safeguard
        }
        scoring.results([scoring.key_of(other) for other in droppable.values()], setup.search_ids)
        options = []
        for index, other in droppable.items():
            value = _objective(scoring.key_of(other), setup, scoring)
            if value is not None and value >= reached + (_NOTHING if keep_ties else -_NOTHING):
                options.append((value, index, other))
        if not options:
            return strategy, dropped
        value, index, shorter = max(options)
        dropped.append(str(strategy.steps[index]))
        strategy, reached = shorter, max(reached, value)


def _omissions(strategy: Strategy) -> list[tuple[Strategy | None, str]]:
    """For each step, the chain without it. A chain needs the step that makes its mask, so a plain cut stands in."""
    plain = Step.of("threshold", level=0.5)
    omissions: list[tuple[Strategy | None, str]] = []
    for index, step in enumerate(strategy.steps):
        before, after = strategy.steps[:index], strategy.steps[index + 1 :]
        if step.operation.takes == step.operation.gives:
            omissions.append((replace(strategy, steps=(*before, *after)), LEFT_OUT))
        elif step == plain:
            omissions.append((None, str(plain)))
        else:
            # Mending a plain cut's hundreds of faults would take as long as the whole search.
            unmended = [later for later in after if step.operation.separates and later.operation.safeguard]
            rest = (later for later in after if later not in unmended)
            how = " and no ".join([str(plain), *(later.name for later in unmended)])
            omissions.append((replace(strategy, steps=(*before, plain, *rest)), how))
    return omissions


def _without_sources(strategy: Strategy) -> dict[str, Strategy]:
    """For each of two or more sources that it fuses, the strategy without that one."""
    fusion = strategy.fusion
    if fusion is None or len(fusion.sources) < 2:
        return {}
    fusions = {name: Fusion.of(fusion.how, dict(fusion.weights) | {name: 0}) for name in fusion.sources}
    return {name: replace(strategy, fusion=others) for name, others in fusions.items()}


def complementary(table: np.ndarray, values: Sequence[float], chains: Sequence[str], count: int) -> list[int]:
    """Choose `count` rows of `table`, which is trials by cases with NaN where unscored, starting with the first.

    Each next one adds most to the mean of the best score on each case. When none adds anything, the highest `values`
    follow, first of chains that are not yet there. Rows that score just like a chosen one are left out.
    """
    seen = np.count_nonzero(~np.isnan(table), axis=1)
    shares = np.where(seen < table.shape[1], seen + _PRIOR_CASES, seen)
    eligible, best, chosen = np.ones(len(table), bool), table[0], [0]
    while len(chosen) < count:
        last = table[chosen[-1]]
        apart = np.abs(table - last)
        eligible &= (apart > _SAME_SCORE).any(axis=1) | np.isnan(apart).all(axis=1)
        if not eligible.any():
            break
        best = np.fmax(best, last)
        gains = np.where(eligible, np.nansum(np.maximum(table - best, 0), axis=1) / shares, 0)
        if gains.max() > _SAME_SCORE:
            chosen.append(int(gains.argmax()))
        else:
            present = {chains[row] for row in chosen}
            chosen.append(
                max(map(int, np.flatnonzero(eligible)), key=lambda row: (chains[row] not in present, values[row]))
            )
    return chosen

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import FloatDistribution

from sheetlab import InputError, Score
from sheetlab.metrics.bootstrap import Gain, bootstrap_interval
from sheetlab.metrics.composite import MetricSettings
from sheetlab.search.pruning import race, stages
from sheetlab.search.space import Chain, StepSpace, Variable
from sheetlab.search.split import hold_out, read_groups
from sheetlab.search.trials import Result, Trial, guarded_score
from sheetlab.search.winner import complementary, standard_errors, with_neighbours

KAGGLE = MetricSettings()


def scored(*counts):
    return Score.from_terms(0.9, 1.0, 1.0, counts, KAGGLE)


def test_a_planted_cavity_lifts_the_official_score_but_not_the_objective():
    plain, planted = scored((5, 40, 10), (0, 90, 0), (0, 0, 0)), scored((5, 40, 10), (0, 90, 0), (0, 1, 0))
    assert planted.score > plain.score + 0.01
    assert guarded_score(planted, KAGGLE) == guarded_score(plain, KAGGLE) == plain.score


@given(st.integers(0, 9), st.integers(9, 200), st.integers(0, 5), st.integers(0, 5))
def test_no_spurious_feature_ever_raises_the_objective(matched, pieces, tunnels, cavities):
    clean = scored((matched, pieces, 9), (0, 0, 0), (0, 0, 0))
    faulty = scored((matched, pieces, 9), (0, tunnels, 0), (0, cavities, 0))
    assert guarded_score(faulty, KAGGLE) <= min(faulty.score, clean.score)


def test_cavities_that_the_label_has_count_in_full():
    score = scored((1, 40, 10), (0, 0, 0), (2, 2, 2))
    assert guarded_score(score, KAGGLE) == score.score


@pytest.mark.parametrize(
    ("differences", "verdict"),
    [
        ([0.1], "too few cases"),
        ([0.1, 0.11, 0.12], "too few cases"),
        ([0.1, 0.11, 0.12] * 2, "better"),
        ([-0.1, -0.11, -0.12] * 2, "worse"),
        ([0.1, -0.09] * 5, "within noise"),
        ([0.3] + [0.0] * 9, "within noise"),
    ],
)
def test_verdicts(differences, verdict):
    gain = Gain.of("raw", differences)
    assert (gain.verdict, gain.gain) == (verdict, pytest.approx(np.mean(differences)))


def test_the_interval_covers_the_true_mean_as_often_as_it_claims():
    intervals = np.array([bootstrap_interval(sample) for sample in np.random.default_rng(0).normal(size=(300, 8))])
    assert 0.92 <= np.mean((intervals[:, 0] < 0) & (intervals[:, 1] > 0)) <= 0.98


@pytest.mark.parametrize("cases", [6, 12, 40])
def test_many_small_gains_and_a_rare_large_loss_are_seldom_called_better(cases):
    draws = 0.02 - np.random.default_rng(0).exponential(0.02, (150, cases))  # the true gain is 0
    assert np.mean([Gain.of("raw", list(row)).verdict == "better" for row in draws]) <= 0.05


def run_race(table, chains):
    cases, asked = [str(case) for case in range(table.shape[1])], set()

    def score(keys, some):
        asked.update((key, case) for key in keys for case in some)
        return {key: {case: Result(None, table[key, int(case)], 0.0) for case in some} for key in keys}

    trials = [Trial(key, 1, chain, {}, key, {}) for key, chain in enumerate(chains)]
    return race(trials, {}, cases, stages(len(cases)), score, None), len(asked)


def test_a_race_finds_the_best_among_cases_of_very_different_difficulty():
    rng = np.random.default_rng(1)
    quality = rng.uniform(0, 0.1, 32)
    table = quality[:, None] + rng.uniform(0.3, 0.8, 60) + rng.normal(0, 0.004, (32, 60))
    trials, evaluations = run_race(table, ["a"] * 32)
    assert max(trials, key=lambda trial: trial.value).key == table.mean(axis=1).argmax()
    assert evaluations < table.size / 3
    assert np.corrcoef(quality, [trial.value for trial in trials])[0, 1] > 0.95
    fewer, _ = run_race(table[:9], ["a"] * 9)
    assert [(r.state, r.value) for r in fewer] == [(r.state, r.value) for r in trials[:9]]


def test_each_chains_best_is_scored_in_full_and_few_cases_are_never_pruned():
    table = np.array([[0.9], [0.1], [0.1]]).repeat(20, axis=1)
    assert [trial.state for trial in run_race(table, "aab")[0]] == ["complete", "pruned", "complete"]
    assert [stages(cases) for cases in (1, 5)] == [[1], [5]]


def test_a_trial_that_ties_or_leads_is_never_pruned():
    rng = np.random.default_rng(0)
    better = rng.uniform(0.45, 0.7, 18)
    table = np.array([better - 0.1 * (np.arange(18) < 5), better])
    assert all(run_race(rng.permutation(table, axis=1), "aa")[0][1].state == "complete" for _ in range(50))


def test_a_lead_that_rests_on_one_case_is_no_evidence():
    assert standard_errors(np.array([0.15, 0, 0, 0, 0, 0])) < 1.25
    assert standard_errors(np.array([0.02, 0.03, 0.01, 0.02, 0.0, 0.02])) > 2


def test_a_lone_peak_counts_for_less_than_a_plateau():
    level = Variable("level", FloatDistribution(0, 1), 0.5)
    chain = Chain("a", (StepSpace(None, {"level": level}),), None)
    values = {0.0: 0.6, 0.1: 0.72, 0.2: 0.6, 0.3: 0.6, 0.7: 0.7, 0.8: 0.71, 0.9: 0.7, 1.0: 0.69}
    trials = [Trial(n, 1, "a", {"level": x}, n, {}, value=v, objective=v) for n, (x, v) in enumerate(values.items())]
    assert max(trials, key=lambda trial: with_neighbours(trial, trials, chain)).parameters == {"level": 0.8}


def test_the_shortlist_prefers_specialists_to_near_copies_of_the_best():
    table = np.array([[7, 7, 7, 7], [7, 7, 7, 7], [7, 7, 7, 6.9], [9, 9, 1, 1], [np.nan, np.nan, 9, 9], [5, 5, 5, 5]])
    assert complementary(table, np.nanmean(table, axis=1), "aaaaab", 9) == [0, 3, 4, 5, 2]


@given(st.lists(st.sampled_from("abcdef"), min_size=1, max_size=40), st.floats(0.01, 0.99), st.integers(0, 9))
def test_groups_are_held_out_whole_and_both_sides_have_one(members, share, seed):
    groups = {str(case): group for case, group in enumerate(members)}
    held = hold_out(groups, share, seed)
    assert not {groups[case] for case in held} & {groups[case] for case in groups.keys() - held}
    assert len(held) < len(groups)
    assert bool(held) == (len(set(members)) > 1)


@pytest.mark.parametrize(("cases", "held"), [(1, 0), (2, 1), (3, 1), (12, 3), (60, 15)])
def test_a_quarter_is_held_out(cases, held):
    assert len(hold_out({str(case): str(case) for case in range(cases)}, 0.25, 0)) == held


def test_groups_come_from_kaggles_table_even_after_a_spreadsheet(tmp_path):
    (table := tmp_path / "train.csv").write_bytes(b"\xef\xbb\xbfID;Scroll ID\r\n7;A\r\n\r\n12;B\r\n99;C\r\n")
    assert read_groups(table, None, ["007", "12"]) == {"007": "A", "12": "B"}
    with pytest.raises(InputError, match=r"train\.csv: no row for case '13'"):
        read_groups(table, None, ["13"])


@pytest.mark.parametrize(
    "spellings",
    [("26002", "26002.0"), ("26002", "2.6002E+04"), ("PHerc 1", "pherc\N{NO-BREAK SPACE}1"), ("A", "a\u200b")],
)
def test_one_scroll_is_one_group_however_it_is_spelt(tmp_path, spellings):
    (table := tmp_path / "train.csv").write_text("id,scroll_id\na,{}\nb,{}\nc,26003\n".format(*spellings), "utf-8")
    assert read_groups(table, None, "abc") == {"a": spellings[0], "b": spellings[0], "c": "26003"}

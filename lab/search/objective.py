"""What the search maximises."""

from itertools import product

from ..metrics.composite import Score
from ..metrics.settings import MetricSettings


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

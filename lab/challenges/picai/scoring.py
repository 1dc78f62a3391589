"""A whole set of cases: AP, AUROC, the ranking score, and the PR and FROC curves."""

from bisect import bisect_right
from dataclasses import dataclass, replace

import numpy as np

from ...metrics.bootstrap import Estimate, bootstrap
from ...volumes.read import Location
from ...volumes.stored import naming
from ..common import in_threads, summarise_warnings
from ..resampling import Floats, Ranking, seeded
from .extraction import Extractor, as_volume
from .matching import CaseResult, Matcher
from .reading import CaseList, CaseNumbers, Sources, load, pair, read_numbers

RESAMPLES = 1000


@dataclass(frozen=True)
class Curves:
    """One point for each distinct confidence above 0, in descending order; none without a lesion."""

    thresholds: list[float]
    precision: list[float]
    recall: list[float]
    sensitivity: list[float]
    """Recall without the cases' weights, which FROC ignores."""
    false_positives_per_case: list[float]

    def sensitivity_at(self, false_positives_per_case: float) -> float:
        reached = bisect_right(self.false_positives_per_case, false_positives_per_case)
        return self.sensitivity[reached - 1] if reached else 0.0


@dataclass(frozen=True)
class Result:
    score: Estimate
    """The ranking score, (AP + AUROC) / 2."""
    ap: Estimate
    auroc: Estimate
    true_positives: int
    false_positives: int
    false_negatives: int
    curves: Curves
    cases: dict[str, CaseResult]
    warnings: list[str]
    readings: list[str]
    """The choices made here that are not official rules."""


def score(
    predictions: Sources,
    truth: Sources,
    *,
    matcher: Matcher | None = None,
    extractor: Extractor | None = None,
    cases: CaseList | None = None,
    case_scores: CaseNumbers | None = None,
    weights: CaseNumbers | None = None,
    seed: int = 0,
) -> Result:
    """Score detection maps or, with an `extractor`, softmax volumes.

    `predictions` and `truth` are each a path, or paths or arrays by case id. `case_scores` replace the maps' own
    confidences in AUROC. They and `weights` are each a mapping by id, a JSON file of one, or a CSV.
    """
    match, rng = matcher or Matcher(), seeded(seed)
    pairs = pair(predictions, truth, cases)
    subset = cases is not None
    scores = None if case_scores is None else read_numbers(case_scores, "score", pairs, subset=subset)
    weight = np.ones(len(pairs)) if weights is None else np.array(read_numbers(weights, "weight", pairs, subset=subset))

    def score_case(case: str) -> CaseResult:
        prediction, label = map(load, pairs[case])
        files = [str(source) for source in pairs[case] if isinstance(source, Location)]
        with naming(" against ".join(files) or f"case {case}"):
            if extractor:
                prediction = extractor(as_volume(prediction).astype(np.float32, copy=False)).detection_map
            return match(prediction, label)

    results = in_threads(score_case, pairs)
    readings = ["the FROC curve keeps its last point, which picai_eval can lose"]
    if scores is not None:
        results = [replace(result, confidence=value) for result, value in zip(results, scores, strict=True)]
        readings.append("AUROC is taken from the given case scores")
    return _summarise(dict(zip(pairs, results, strict=True)), weight, rng, readings)


def _summarise(cases: dict[str, CaseResult], weight: Floats, rng: np.random.Generator, readings: list[str]) -> Result:
    results = list(cases.values())
    rows = np.array([row for result in results for row in result.detections], np.float64).reshape(-1, 3)
    owners = np.repeat(np.arange(len(results)), [len(result.detections) for result in results])
    is_lesion, seen = rows[:, 0] == 1, rows[:, 1] > 0
    lesions = np.bincount(owners[is_lesion], minlength=len(results))
    candidates = Ranking(rows[seen, 1], is_lesion[seen], owners[seen])
    patients = Ranking(np.array([result.confidence for result in results]), lesions > 0)

    def precision_recall(weights: Floats) -> tuple[Floats, Floats]:
        true, false = candidates.totals(weights)
        precision = np.divide(true, true + false, out=np.zeros_like(true), where=true > 0)
        return precision, true / (weights @ lesions)[:, None]

    def metrics(drawn: Floats) -> dict[str, Floats]:
        weights = drawn * weight
        precision, recall = precision_recall(weights)
        ap = np.where(weights @ lesions > 0, (np.diff(recall, prepend=0) * precision).sum(axis=1), np.nan)
        auroc = patients.auc(weights)
        return {"score": (ap + auroc) / 2, "ap": ap, "auroc": auroc}

    found = bootstrap(metrics, len(results), RESAMPLES, rng, width=len(rows))
    warnings = summarise_warnings((case, warning) for case, result in cases.items() for warning in result.warnings)
    if found["ap"].value is None:
        curves = Curves([], [], [], [], [])
        warnings.append("AP, AUROC and the score are undefined: no case has a lesion")
    else:
        true, false = candidates.totals(np.ones((1, len(results))))
        points = (*precision_recall(weight[None]), true / lesions.sum(), false / len(results))
        curves = Curves(candidates.thresholds.tolist(), *(values[0].tolist() for values in points))
        if found["auroc"].value is None:
            warnings.append("AUROC and the score are undefined: every case has a lesion")
    if any(estimate.dropped for estimate in found.values()):
        readings.append("an interval leaves out the resamples on which its metric is undefined")
    hits, false_positives, misses = (int(np.sum(kind)) for kind in (is_lesion & seen, ~is_lesion, ~seen))
    return Result(
        found["score"], found["ap"], found["auroc"], hits, false_positives, misses, curves, cases, warnings, readings
    )

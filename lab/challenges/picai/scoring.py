"""A whole set of cases: AP, AUROC, the ranking score, and the PR and FROC curves."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...errors import InputError, naming
from ...io.claim import Kind, claim_file
from ...io.files import PathLike
from ...metrics.bootstrap import Estimate, bootstrap
from ...volumes.listing import CaseIds
from ...volumes.read import Location
from ..common import Doubles, Ranking, in_threads, seeded, summarise_warnings
from .extraction import Extractor, as_volume
from .files import CaseNumbers, Volumes, load, pair, read_numbers
from .matching import CaseResult, Matcher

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
    predictions: Volumes,
    truth: Volumes,
    *,
    matcher: Matcher | None = None,
    extractor: Extractor | None = None,
    cases: CaseIds | None = None,
    case_scores: CaseNumbers | None = None,
    weights: CaseNumbers | None = None,
    seed: int = 0,
) -> Result:
    """Score detection maps against lesion labels.

    Parameters
    ----------
    predictions, truth
        Each is a path, or paths or arrays by case id.
    matcher
        How candidates are matched to lesions. By default, as the challenge does it.
    extractor
        With one, the predictions are softmax volumes.
    cases
        Only these ids, or those that this file lists.
    case_scores, weights
        Each is a mapping by id, a JSON file of one, or a CSV. The scores replace the maps' own confidences in AUROC.
    seed
        For the bootstrap.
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


def _summarise(cases: dict[str, CaseResult], weight: Doubles, rng: np.random.Generator, readings: list[str]) -> Result:
    results = list(cases.values())
    rows = np.array([row for result in results for row in result.detections], np.float64).reshape(-1, 3)
    owners = np.repeat(np.arange(len(results)), [len(result.detections) for result in results])
    is_lesion, seen = rows[:, 0] == 1, rows[:, 1] > 0
    lesions = np.bincount(owners[is_lesion], minlength=len(results))
    candidates = Ranking(rows[seen, 1], is_lesion[seen], owners[seen])
    patients = Ranking(np.array([result.confidence for result in results]), lesions > 0)

    def precision_recall(weights: Doubles) -> tuple[Doubles, Doubles]:
        true, false = candidates.totals(weights)
        precision = np.divide(true, true + false, out=np.zeros_like(true), where=true > 0)
        return precision, true / (weights @ lesions)[:, None]

    def metrics(drawn: Doubles) -> dict[str, Doubles]:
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


def plot_path(path: PathLike) -> Path:
    """`path`, once it is known to name a format that can be drawn."""
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path}: a plot's name must end in .png, .svg or .pdf")
    return Path(path)


def plot_curves(result: Result, path: PathLike) -> None:
    """Draw both curves side by side, as PNG, SVG or PDF."""
    from matplotlib.figure import Figure

    path, curves = plot_path(path), result.curves
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    pr, froc = figure.subplots(1, 2)
    # Steps, not slopes: the shaded area is then exactly AP, and the FROC line is `sensitivity_at`.
    recall, precision = [0.0, *curves.recall], [*(curves.precision[:1] or [0.0]), *curves.precision]
    pr.step(recall, precision, where="pre")
    pr.fill_between(recall, precision, step="pre", alpha=0.15)
    ap = "undefined" if result.ap.value is None else f"{result.ap.value:.3f}"
    pr.set(title=f"Precision and recall (AP {ap})", xlabel="Recall", ylabel="Precision", xlim=(0, 1))
    end = 1.05 * max([1.0, *curves.false_positives_per_case])
    rates = [0.0, *curves.false_positives_per_case, end]
    froc.step(rates, [0.0, *curves.sensitivity, curves.sensitivity_at(end)], where="post")
    froc.set(title="FROC", xlabel="False positives per case", ylabel="Sensitivity", xlim=(-0.01 * end, end))
    for axes in (pr, froc):
        axes.set_ylim(0, 1.02)
        axes.grid(alpha=0.3)
    with claim_file(path, Kind("a plot")) as claim:
        figure.savefig(claim.drafts / path.name, dpi=150)
        claim.publish()

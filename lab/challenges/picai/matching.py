"""One case: checking its detection map, and matching its candidates to its lesions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...errors import InputError, known_name, naming
from ...kernels.bits import BitMask
from ...kernels.components import Components, contingency, label
from ...volumes.stored import shape_text
from ..common import Doubles
from .extraction import Blobs, as_volume

MAX_PAIRS = 10_000_000

_EPSILON = 1e-8  # the reference's: it makes an overlap of exactly `min_overlap` a hit
_NEGATIVE = "holds negative values"
_SOFTMAX = "holds more distinct values than candidates, as a softmax volume does; extract them with `extractor=`"


class Detection(NamedTuple):
    """A hit, a missed lesion (confidence 0) or a false positive (no lesion)."""

    is_lesion: bool
    confidence: float
    overlap: float


@dataclass(frozen=True)
class CaseResult:
    detections: list[Detection]
    has_lesion: bool
    confidence: float
    warnings: list[str]


def validate(detection_map: ArrayLike) -> list[str]:
    """What breaks the challenge's rule that each candidate holds one value in [0, 1]; empty for a valid map."""
    try:
        return _problems(_candidates(detection_map))
    except InputError as error:
        return [str(error)]


def _candidates(detection_map: ArrayLike) -> Blobs:
    with np.errstate(over="ignore"):
        volume = np.asarray(detection_map)
        volume = as_volume(volume.astype(np.float32, copy=False) if volume.dtype.kind == "f" else volume)
    return Blobs.of(volume, label(BitMask.where(volume, np.not_equal, 0), 26))


def _problems(blobs: Blobs) -> list[str]:
    mixed = bool((blobs.values != blobs.maxima()[blobs.owners]).any())
    softmax = mixed and len(np.unique(blobs.values)) > blobs.components.count
    found = {
        _NEGATIVE: blobs.values.min(initial=0) < 0,
        "holds values above 1": blobs.values.max(initial=0) > 1,
        _SOFTMAX: softmax,
        "a candidate holds more than one value, or two candidates touch": mixed and not softmax,
    }
    return [problem for problem, present in found.items() if present]


@dataclass(frozen=True)
class Matcher:
    """Call it on a detection map and its label. The defaults are the challenge's."""

    min_overlap: float = 0.1
    overlap: str = "iou"
    """`iou` or `dice`."""
    case_confidence: str = "max"
    """`max`, or `bayesian` for 1 - product(1 - confidence)."""
    count_duplicates: bool = False
    """Count an unmatched candidate as a false positive even if it overlaps a lesion enough."""
    strict: bool = False
    """Refuse every invalid map, also those that picai_eval scores."""

    def __post_init__(self) -> None:
        for name, known in (("overlap", ("iou", "dice")), ("case_confidence", ("max", "bayesian"))):
            object.__setattr__(self, name, known_name(name.replace("_", " "), getattr(self, name), known))
        if not 0 < self.min_overlap <= 1:
            raise InputError(f"the minimum overlap must be above 0 and at most 1, not {self.min_overlap}")

    def __call__(self, detection_map: ArrayLike, truth: ArrayLike) -> CaseResult:
        # Only here: it takes longer to import than a case takes to score.
        from scipy.optimize import linear_sum_assignment

        with naming("the label"):
            truth = as_volume(truth)
        blobs = _candidates(detection_map)
        if (shape := blobs.components.mask.shape) != truth.shape:
            raise InputError(f"the map is {shape_text(shape)} but the label is {shape_text(truth.shape)}")
        warnings = _problems(blobs)
        if fatal := [problem for problem in warnings if self.strict or problem in (_NEGATIVE, _SOFTMAX)]:
            raise InputError("; ".join(fatal))
        marked = BitMask.where(truth, np.not_equal, 0)
        if truth.dtype.kind == "f" and (whole := BitMask.where(np.abs(truth), np.greater_equal, 1)) != marked:
            marked = whole
            warnings.append("label values between 0 and 1 count as background")

        lesions, confidences = label(marked, 26), blobs.maxima()
        overlaps = self._overlaps(lesions, blobs.components)
        eligible = overlaps >= self.min_overlap
        # The 1 puts the number of matches before their overlap.
        pairs = np.array(linear_sum_assignment(np.where(eligible, 1 + overlaps, 0), maximize=True))
        hit, by = pairs[:, eligible[pairs[0], pairs[1]]]
        false = np.delete(confidences, by if self.count_duplicates else eligible.any(axis=0))
        detections = [
            *(Detection(True, c, o) for c, o in zip(confidences[by].tolist(), overlaps[hit, by].tolist(), strict=True)),
            *[Detection(True, 0.0, 0.0)] * (lesions.count - len(hit)),
            *(Detection(False, confidence, 0.0) for confidence in false.tolist()),
        ]
        confidence = confidences.max(initial=0) if self.case_confidence == "max" else 1 - np.prod(1 - confidences)
        return CaseResult(detections, lesions.count > 0, float(confidence), warnings)

    def _overlaps(self, lesions: Components, candidates: Components) -> Doubles:
        if lesions.count * candidates.count > MAX_PAIRS:
            raise InputError(
                f"{lesions.count:,} lesions and {candidates.count:,} candidates pass the limit of {MAX_PAIRS:,} pairs"
            )
        rows, columns, shared = contingency(lesions, candidates)
        both = lesions.sizes[rows] + candidates.sizes[columns]
        part, whole = (shared, both - shared) if self.overlap == "iou" else (2 * shared, both)
        overlaps = np.zeros((lesions.count, candidates.count))
        overlaps[rows, columns] = (part + _EPSILON) / (whole + _EPSILON)
        return overlaps

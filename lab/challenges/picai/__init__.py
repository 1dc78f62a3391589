"""PI-CAI: detection maps from softmax volumes, and their score against lesion labels."""

from .extraction import Candidate, Extraction, Extractor
from .files import extract_files, validate_files
from .matching import CaseResult, Detection, Matcher, validate
from .scoring import Curves, Result, plot_curves, score

__all__ = [
    "Candidate",
    "CaseResult",
    "Curves",
    "Detection",
    "Extraction",
    "Extractor",
    "Matcher",
    "Result",
    "extract_files",
    "plot_curves",
    "score",
    "validate",
    "validate_files",
]

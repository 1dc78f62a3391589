"""`sheetlab challenge picai`, `picai-extract` and `picai-validate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..errors import InputError
from .challenge_output import Seed, print_estimates, print_remarks
from .options import Cases, Json, Predictions
from .output import print_json, print_table, say

app = typer.Typer(rich_markup_mode=None)

Threshold = Annotated[float | None, Option(help="For the static mode; 0.1 by default.")]

_MODES = "static, dynamic-fast, dynamic or dynamic-v2; add -mean for mean confidences."
_RATES = (0.1, 0.25, 0.5, 1, 2)


@app.command()
def picai(
    predictions: Predictions,
    truth: Annotated[Path, Argument(metavar="TRUTH", help="A label, or a folder of labels.")],
    extract: Annotated[
        str | None, Option(metavar="MODE", help=f"The predictions are softmax volumes: {_MODES}")
    ] = None,
    threshold: Threshold = None,
    min_overlap: Annotated[float, Option(help="The least overlap that makes a hit.")] = 0.1,
    overlap: Annotated[str, Option(help="iou or dice.")] = "iou",
    case_confidence: Annotated[str, Option(help="max or bayesian.")] = "max",
    count_duplicates: Annotated[
        bool, Option("--count-duplicates", help="A second candidate on a lesion is a false positive.")
    ] = False,
    strict: Annotated[bool, Option("--strict", help="Refuse every map that breaks the challenge's rule.")] = False,
    cases: Cases = None,
    case_scores: Annotated[Path | None, Option(metavar="FILE", help="For AUROC: JSON, or a CSV of id, score.")] = None,
    weights: Annotated[Path | None, Option(metavar="FILE", help="Case weights: JSON, or a CSV of id, weight.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the PR and FROC curves: PNG, SVG or PDF.")] = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """PI-CAI: AP, AUROC and the ranking score."""
    from ..challenges.picai import Extractor, Matcher, plot_curves, score
    from ..challenges.picai.plot import plot_path

    if plot:
        plot_path(plot)
    if threshold is not None and not extract:
        raise InputError("--threshold goes with --extract static")
    result = score(
        predictions,
        truth,
        matcher=Matcher(min_overlap, overlap, case_confidence, count_duplicates, strict),
        extractor=Extractor(extract, threshold) if extract else None,
        cases=cases,
        case_scores=case_scores,
        weights=weights,
        seed=seed,
    )
    if json:
        print_json(asdict(result))
    else:
        title = (
            f"{len(result.cases)} cases; true positives {result.true_positives}, "
            f"false positives {result.false_positives}, missed lesions {result.false_negatives}"
        )
        print_estimates({"score": result.score, "AP": result.ap, "AUROC": result.auroc}, title)
        if result.ap.value is not None:
            say()
            row = ("sensitivity", *map(result.curves.sensitivity_at, _RATES))
            print_table(("false positives a case", *map(str, _RATES)), [row])
    print_remarks(result.warnings, result.readings)
    if plot:
        plot_curves(result, plot)


@app.command()
def picai_extract(
    softmax: Annotated[Path, Argument(metavar="SOFTMAX", help="A volume, or a folder of volumes.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the detection maps.")],
    mode: Annotated[str, Option(help=_MODES)] = "dynamic-fast",
    threshold: Threshold = None,
    min_voxels: Annotated[int, Option(help="A candidate must have more voxels than this.")] = 10,
    max_candidates: Annotated[int, Option(help="For dynamic and dynamic-v2.")] = 5,
    factor: Annotated[float, Option(help="The dynamic modes cut at the peak over this.")] = 2.5,
    decimals: Annotated[int | None, Option(help="Round confidences to this many.")] = None,
    keep_adjacent: Annotated[bool, Option("--keep-adjacent", help="Keep candidates that touch another.")] = False,
    cases: Cases = None,
    json: Json = False,
) -> None:
    """PI-CAI: turn softmax volumes into detection maps."""
    from ..challenges.picai import Extractor, extract_files

    extractor = Extractor(mode, threshold, min_voxels, max_candidates, factor, decimals, not keep_adjacent)
    found = extract_files(softmax, out, extractor, cases=cases)
    if json:
        print_json({case: list(map(asdict, candidates)) for case, candidates in found.items()})
    else:
        rows = [(case, len(kept), max((c.confidence for c in kept), default=None)) for case, kept in found.items()]
        print_table(("case", "candidates", "highest confidence"), rows)


@app.command()
def picai_validate(
    maps: Annotated[Path, Argument(metavar="MAPS", help="A detection map, or a folder of them.")],
    images: Annotated[Path | None, Option(metavar="DIR", help="T2W images whose shapes the maps must have.")] = None,
    json: Json = False,
) -> None:
    """PI-CAI: check detection maps; fails if one is invalid."""
    from ..challenges.picai import validate_files

    problems = validate_files(maps, images)
    if json:
        print_json(problems)
    else:
        print_table(("case", "verdict"), [(case, "; ".join(found) or "valid") for case, found in problems.items()])
    if invalid := sum(map(bool, problems.values())):
        raise InputError(f"{maps}: {invalid} of {len(problems)} detection maps are invalid")

"""`sheetlab challenge`: Light My Cells, MLC 2014, Medico and PI-CAI."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ..errors import InputError
from .options import Cases, Json, Predictions
from .output import note, print_json, print_table, say

if TYPE_CHECKING:
    from ..challenges.lightmycells import Metrics
    from ..metrics.bootstrap import Estimate


app = typer.Typer(help="Score four other challenges.", no_args_is_help=True, rich_markup_mode=None)

Seed = Annotated[int, Option(min=0, help="For everything random.")]
Threshold = Annotated[float | None, Option(help="For the static mode; 0.1 by default.")]
Images = Annotated[Path, Argument(metavar="TRUTH", help="The folder of fluorescence images.")]
Focus = Annotated[Path | None, Option(metavar="CSV", help="Columns name, image_z and best_z; gives the 4 x 6 matrix.")]

_IMAGE_METRICS = ("MAE", "PCC", "SSIM", "SSIM_alpha0", "E_dist", "C_dist")
_MODES = "static, dynamic-fast, dynamic or dynamic-v2; add -mean for mean confidences."
_RATES = (0.1, 0.25, 0.5, 1, 2)


@app.command()
def lightmycells(
    predictions: Annotated[Path, Argument(metavar="PREDICTIONS", help="The folder with a folder for each organelle.")],
    truth: Images,
    focus: Focus = None,
    json: Json = False,
) -> None:
    """Light My Cells: image metrics by organelle."""
    from ..challenges.lightmycells import MAX_DEVIATION, score

    result = score(predictions, truth, focus=focus)
    if json:
        print_json(asdict(result))
    else:
        groups = {"all": result.aggregate, **result.transmitted_light}
        rows = [(light, name, *_values(found)) for light, group in groups.items() for name, found in group.items()]
        print_table(("light", "organelle", *_IMAGE_METRICS), rows, title=f"Means over {len(result.results)} inputs")
        if result.z_deviation:
            distances = range(MAX_DEVIATION + 1)
            matrix = [
                (name, metric, *(result.z_deviation.get(name, {}).get(z, {}).get(metric) for z in distances))
                for name, means in result.aggregate.items()
                for metric in _IMAGE_METRICS
                if metric in means
            ]
            print_table(("organelle", "metric", *map(str, distances)), matrix, title="\nBy planes from the best focus")
        if result.beyond_matrix:
            far = [(name, z, *_values(found)) for name, row in result.beyond_matrix.items() for z, found in row.items()]
            print_table(("organelle", "planes", *_IMAGE_METRICS), far, title="\nBeyond the matrix")
    _print_remarks(result.warnings, result.readings)


def _values(metrics: "Metrics") -> list[float | None]:
    return [metrics.get(name) for name in _IMAGE_METRICS]


@app.command()
def lightmycells_rank(
    teams: Annotated[list[Path], Argument(metavar="PREDICTIONS...", help="One folder for each team.")],
    truth: Images,
    focus: Focus = None,
    by_matrix: Annotated[bool, Option("--by-matrix", help="Rank on the matrix's cells instead.")] = False,
    json: Json = False,
) -> None:
    """Light My Cells: rank several teams."""
    from ..challenges.lightmycells import rank, score

    if by_matrix and not focus:
        raise InputError("--by-matrix needs --focus")
    results = {str(team): score(team, truth, focus=focus) for team in teams}
    standings = rank(results, by_matrix=by_matrix)
    warnings = [f"{team}: {warning}" for team, result in results.items() for warning in result.warnings]
    readings = [f"teams are ordered by their mean rank over {len(standings[0].ranks)} means; ties share a rank"]
    if json:
        print_json({"standings": list(map(asdict, standings)), "warnings": warnings, "readings": readings})
    else:
        print_table(("place", "team", "mean rank"), [(row.place, row.team, row.mean_rank) for row in standings])
    _print_remarks(warnings, readings)


@app.command()
def mlc2014(
    predictions: Annotated[Path, Argument(metavar="PREDICTIONS", help="A SID,Label CSV, or the submission's zip.")],
    truth: Annotated[Path, Argument(metavar="TRUTH", help="A SID,Label CSV, or a folder with one for each task.")],
    task: Annotated[str | None, Option(help="binary or continuous. By default, as the files show.")] = None,
    estimates: Annotated[Path | None, Option(metavar="CSV", help="The entrant's two estimates.")] = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """MICCAI 2014 MLC: accuracy and AUC, or RMSE and R."""
    from ..challenges.mlc2014 import score

    result = score(predictions, truth, task=task, estimates=estimates, seed=seed)
    if json:
        print_json(asdict(result))
    else:
        for place, (name, found) in enumerate(result.tasks.items()):
            if place:
                say()
            _print_estimates(found.metrics, f"The {name} task, {found.subjects} subjects")
            if found.ties:
                say(f"{found.ties} at exactly 0.5 took a coin toss; expected accuracy {found.expected_accuracy:.4f}")
            if found.claims:
                words = {True: "yes", False: "no", None: None}
                rows = [(c.file, c.metric, c.estimate, c.difference, words[c.within_interval]) for c in found.claims]
                header = ("file", "metric", "estimate", "minus result", "in interval")
                print_table(header, rows, title="\nThe entrant's own estimates")
    _print_remarks(result.warnings, result.readings)


@app.command()
def medico(
    predictions: Annotated[Path, Argument(metavar="PREDICTIONS", help="One task's CSV.")],
    truth: Annotated[Path, Argument(metavar="TRUTH", help="VISEM's semen_analysis_data.csv.")],
    task: Annotated[str | None, Option(help="motility or morphology. By default, as the file shows.")] = None,
    folds: Annotated[Path | None, Option(metavar="CSV", help="Columns ID and fold.")] = None,
    frame_log: Annotated[Path | None, Option(metavar="CSV", help="A seconds column, with a row a frame.")] = None,
    json: Json = False,
) -> None:
    """Medico 2019: errors of sperm motility or morphology."""
    from ..challenges.medico import score

    result = score(predictions, truth, task=task, folds=folds, frame_log=frame_log)
    if json:
        print_json(asdict(result))
    else:
        rows: list[tuple[object, ...]] = []
        unofficial = " (unofficial)" if result.generated_folds else ""
        for model, found in (("submission", result.submission), ("baseline (ZeroR)", result.baseline)):
            if found:
                parts = {"all": found.overall} | {f"fold {k}{unofficial}": part for k, part in found.folds.items()}
                parts["mean of folds"] = found.mean_of_folds
                rows += [(model, name, e.mae, e.rmse, e.pooled_rmse, e.mse) for name, e in parts.items()]
                rows += [
                    (model, name, e["mae"], e["rmse"], None, e["mse"]) for name, e in found.overall.columns.items()
                ]
        header = ("model", "over", "MAE", "RMSE", "pooled RMSE", "MSE")
        print_table(header, rows, title=f"The {result.task} task, {result.participants} participants")
        time = result.frame_time
        say(
            f"\nFrame time, over {time.of}: minimum {time.minimum:.4g} s, average {time.average:.4g} s, "
            f"maximum {time.maximum:.4g} s ({'real time' if time.real_time else 'slower than real time'})"
        )
    _print_remarks(result.warnings, result.readings)


@app.command()
def medico_fastest(
    tracks: Annotated[Path, Argument(metavar="TRACKS", help="A CSV of video, viewpoint, track, frame, x and y.")],
    lengths: Annotated[Path | None, Option(metavar="CSV", help="Columns video and frames.")] = None,
    fps: Annotated[float, Option(help="Frames a second.")] = 50,
    scale: Annotated[float | None, Option(help="Micrometres a pixel.")] = None,
    json: Json = False,
) -> None:
    """Medico 2019: the fastest sperm, from tracks."""
    from ..challenges.medico import fastest_sperm

    result = fastest_sperm(tracks, lengths=lengths, fps=fps, scale=scale)
    if json:
        print_json(asdict(result))
    else:
        rows = [
            (among, kind, track.video, track.viewpoint, track.track, speed)
            for among, winners in (("all videos", result.overall), *(("its video", w) for w in result.videos.values()))
            for kind, track, speed in (
                ("average", winners.by_average_speed, winners.by_average_speed.average_speed),
                ("top", winners.by_top_speed, winners.by_top_speed.top_speed),
            )
        ]
        print_table(("fastest in", "by speed", "video", "viewpoint", "track", result.unit), rows)
    _print_remarks([], result.readings)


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
    weights: Annotated[
        Path | None, Option("--case-weights", metavar="FILE", help="JSON, or a CSV of id, weight.")
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the PR and FROC curves: PNG, SVG or PDF.")] = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """PI-CAI: AP, AUROC and the ranking score."""
    from ..challenges.picai import Extractor, Matcher, plot_curves, score
    from ..challenges.picai.scoring import plot_path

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
        _print_estimates({"score": result.score, "AP": result.ap, "AUROC": result.auroc}, title)
        if result.ap.value is not None:
            say()
            row = ("sensitivity", *map(result.curves.sensitivity_at, _RATES))
            print_table(("false positives a case", *map(str, _RATES)), [row])
    _print_remarks(result.warnings, result.readings)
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


def _print_estimates(estimates: Mapping[str, "Estimate"], title: str) -> None:
    rows = [(name, found.value, found.low, found.high, found.dropped) for name, found in estimates.items()]
    print_table(("metric", "value", "95% from", "to", "resamples dropped"), rows, title=title)


def _print_remarks(warnings: Iterable[str], readings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"warning: {warning}")
    for reading in readings:
        note(f"our reading: {reading}")

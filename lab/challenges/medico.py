"""Medico 2019: errors of predicted sperm motility and morphology on VISEM, and the fastest sperm."""

import math
import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from ..errors import InputError, known_name, some
from ..io.files import PathLike
from ..io.tables import is_number, read_text, rows_by_id
from .common import Doubles
from .numbers import NumberRow, paired_rows, read_number_table, to_number

TASKS = {
    "motility": ("progressive", "non_progressive", "immotile"),
    "morphology": ("tail", "midpiece", "head"),
}
"""Columns in the order of a submission."""

_ALIASES = {
    "ID": ["participant", "participant id", "video"],
    "progressive": ["Progressive motility (%)"],
    "non_progressive": ["Non progressive sperm motility (%)", "non-progressive motility"],
    "immotile": ["Immotile sperm (%)"],
    "tail": ["Tail defects (%)"],
    "midpiece": ["Midpiece and neck defects (%)", "midpiece defects"],
    "head": ["Head defects (%)"],
    "seconds": ["time", "frame time", "mean frame time", "average frame time", "processing time"],
}
_TASK_WORDS = {"motility": "motil|progressive", "morphology": "morph|midpiece|defects"}
_LARGEST = 1e100  # squares stay finite
FPS = 50.0


_Points = dict[int, tuple[float, float, int]]
"""x, y and the file's row, by frame."""


@dataclass(frozen=True)
class Errors:
    """Each error is taken for each column and then averaged, except `pooled_rmse`, the root of `mse`."""

    mae: float
    rmse: float
    mse: float
    pooled_rmse: float
    columns: dict[str, dict[str, float]]


@dataclass(frozen=True)
class CrossValidation:
    overall: Errors
    """Over all participants: its MAE ranks."""
    folds: dict[str, Errors]
    mean_of_folds: Errors


@dataclass(frozen=True)
class FrameTime:
    """In seconds, as the entrant reports them."""

    minimum: float
    average: float
    maximum: float
    of: str
    """`per-video averages`, or `frames` when a log was given."""
    real_time: bool
    """Whether the average keeps up with the video."""


@dataclass(frozen=True)
class Result:
    task: str
    participants: int
    submission: CrossValidation
    baseline: CrossValidation | None
    """ZeroR, which predicts the other folds' means; None with only one fold."""
    generated_folds: bool
    frame_time: FrameTime
    warnings: list[str]
    readings: list[str]
    """The choices made here that are not official rules."""


def score(
    predictions: PathLike,
    truth: PathLike,
    *,
    task: str | None = None,
    folds: PathLike | None = None,
    frame_log: PathLike | None = None,
) -> Result:
    """Score one task's predictions.

    Parameters
    ----------
    predictions
        A CSV with a row for each participant: the ID, the task's three values, and the mean seconds for a frame.
    truth
        VISEM's `semen_analysis_data.csv`.
    task : {"motility", "morphology"}, optional
        By default it follows from the file's header, its name or its values.
    folds
        A CSV of `ID,fold`. Without it, three unofficial folds are made.
    frame_log
        A CSV with a `seconds` column and a row for each frame.
    """
    readings = ["the lines are out-of-fold predictions, ranked together", "errors are averaged over the three columns"]
    text = read_text(predictions)
    task = _named_task(Path(predictions), text, task)
    if task is None:
        task = _nearest_task(predictions, text, truth)
        readings.append(f"the task is taken to be {task}, whose truth the values resemble; `task=` sets it")
    columns = TASKS[task]
    actual = _truth(truth, task)
    rows = paired_rows(_submission(predictions, text, task), actual, "ID")
    p, t = _values(rows, columns), _values(list(actual.values()), columns)
    if folds:
        split = np.array(_folds(paired_rows(_by_id(folds, ["fold"]), actual, "ID")))
    else:
        numbers = [int(key) - 1 for key in actual] if all(map(_is_whole, actual)) else range(len(actual))
        split = np.array([str(number % 3 + 1) for number in numbers])
        readings.append("the folds are unofficial: participants 1, 4, 7... are fold 1, and so on")
    times = _frame_time(rows, "per-video averages")
    if frame_log:
        times = _frame_time(read_number_table(frame_log, ["seconds"], aliases=_ALIASES), "frames")
    baseline = _cross_validation(_zero_r(t, split) - t, split, columns) if len(set(split)) > 1 else None
    submission, warnings = _cross_validation(p - t, split, columns), _warnings(task, rows, p, t)
    return Result(task, len(t), submission, baseline, not folds, times, warnings, readings)


def _folds(rows: list[NumberRow]) -> list[str]:
    """A second spelling of a fold would make another one."""
    folds = [_plain_id(row["fold"]) for row in rows]
    named = [row for row, fold in zip(rows, folds, strict=True) if not fold.isdecimal()]
    if 0 < len(named) < len(rows):
        raise InputError(f"{named[0].where}: the fold is {named[0]['fold']!r}, but other folds are whole numbers")
    return folds


def _is_whole(key: str) -> bool:
    return key.isdecimal() and len(key) < 20


def _by_id(
    path: PathLike, columns: list[str], text: str | None = None, *, by_position: bool = True
) -> dict[str, NumberRow]:
    rows = read_number_table(path, ["ID", *columns], aliases=_ALIASES, by_position=by_position, text=text)
    # Sorted, so that sums and generated folds do not depend on the order of the rows.
    return dict(sorted(rows_by_id(rows, "ID", _plain_id).items(), key=lambda item: (len(item[0]), item[0])))


def _truth(path: PathLike, task: str) -> dict[str, NumberRow]:
    return _by_id(path, [*TASKS[task]], by_position=False)


def _submission(path: PathLike, text: str, task: str) -> dict[str, NumberRow]:
    return _by_id(path, [*TASKS[task], "seconds"], text)


def _values(rows: list[NumberRow], columns: tuple[str, ...]) -> Doubles:
    values = np.array([[row.number(column) for column in columns] for row in rows])
    if np.abs(values).max() > _LARGEST:
        raise InputError(f"{rows[np.abs(values).max(axis=1).argmax()].where}: a value is above {_LARGEST:g}")
    return values


def _named_task(path: Path, text: str, given: str | None) -> str | None:
    """The task that the user, the header or the file's name gives."""
    in_text, in_name = (
        [task for task, words in _TASK_WORDS.items() if re.search(words, source, re.IGNORECASE)]
        for source in (text[:2000], path.name)
    )
    if given:
        given = known_name("task", given, TASKS)
        if in_text and given not in in_text:
            raise InputError(f"{path}: its header is for the {in_text[0]} task, not {given}")
    return given or next((found[0] for found in (in_text, in_name) if len(found) == 1), None)


def _nearest_task(predictions: PathLike, text: str, truth: PathLike) -> str:
    """The task whose truth has clearly the more similar column means, in whatever order."""

    def profile(rows: dict[str, NumberRow], task: str) -> Doubles:
        return np.sort(_values(list(rows.values()), TASKS[task]).mean(axis=0))

    advice = "give `task='motility'` or `task='morphology'`"
    try:
        truths = {task: profile(_truth(truth, task), task) for task in TASKS}
    except InputError as error:
        raise InputError(f"{error}; if it is the truth of one task only, {advice}") from None
    given = profile(_submission(predictions, text, "morphology"), "morphology")
    (near, task), (far, _) = sorted((np.abs(means - given).sum(), task) for task, means in truths.items())
    if 2 * near >= far:
        raise InputError(f"{predictions}: neither its name nor its values say which task it is for; {advice}")
    return task


def _zero_r(truth: Doubles, split: np.ndarray) -> Doubles:
    predicted = np.empty_like(truth)
    for fold in np.unique(split):
        predicted[split == fold] = truth[split != fold].mean(axis=0)
    return predicted


def _cross_validation(residuals: Doubles, split: np.ndarray, columns: tuple[str, ...]) -> CrossValidation:
    def by_column(part: Doubles) -> Doubles:
        mse = np.mean(part**2, axis=0)
        return np.array([np.abs(part).mean(axis=0), np.sqrt(mse), mse])

    def errors(table: Doubles) -> Errors:
        mae, rmse, mse = table.mean(axis=1).tolist()
        each = [dict(zip(("mae", "rmse", "mse"), column, strict=True)) for column in table.T.tolist()]
        return Errors(mae, rmse, mse, mse**0.5, dict(zip(columns, each, strict=True)))

    tables = {str(fold): by_column(residuals[split == fold]) for fold in np.unique(split)}
    folds = {fold: errors(table) for fold, table in tables.items()}
    return CrossValidation(errors(by_column(residuals)), folds, errors(np.mean(list(tables.values()), axis=0)))


def _frame_time(rows: list[NumberRow], of: str) -> FrameTime:
    seconds = _values(rows, ("seconds",))
    if seconds.min() < 0:
        raise InputError(f"{rows[seconds.argmin()].where}: a frame time cannot be negative, found {seconds.min():g}")
    average = float(seconds.mean())
    return FrameTime(float(seconds.min()), average, float(seconds.max()), of, round(average, 12) <= 1 / FPS)


def _warnings(task: str, rows: list[NumberRow], predicted: Doubles, actual: Doubles) -> list[str]:
    doubts = {"a value lies outside 0-100": ((predicted < 0) | (predicted > 100)).any(axis=1)}
    if task == "motility":
        doubts["the three shares do not sum to about 100"] = np.abs(predicted.sum(axis=1) - 100) > 2
    path = rows[0].path
    warnings = [
        f"{path}, row {some([str(line) for line in sorted(rows[i].line for i in np.flatnonzero(found))])}: {doubt}"
        for doubt, found in doubts.items()
        if found.any()
    ]
    if task == "morphology" and np.abs(predicted[:, ::-1] - actual).mean() < np.abs(predicted - actual).mean() - 1e-9:
        warnings.append(f"{path}: swapping head and tail would lower the MAE; the order is ID, tail, midpiece, head")
    return warnings


@dataclass(frozen=True)
class Track:
    video: str
    viewpoint: str
    track: str
    distance: float
    average_speed: float
    """The distance over the length of the whole video, not of the track."""
    top_speed: float


@dataclass(frozen=True)
class Winners:
    by_average_speed: Track
    by_top_speed: Track


@dataclass(frozen=True)
class Fastest:
    overall: Winners
    videos: dict[str, Winners]
    unit: str
    readings: list[str]
    """The choices made here that are not official rules."""


@lru_cache(4096)  # a table of tracks repeats a few ids in every row
def _plain_id(text: str) -> str:
    """An id without letter case; a whole number in its shortest form, for 007 and NumPy's 7.0e+00 are both 7."""
    text = unicodedata.normalize("NFKC", text).casefold()
    if text.isdecimal():
        return text.lstrip("0") or "0"
    return str(int(to_number(text))) if is_number(text) and to_number(text).is_integer() else text


def fastest_sperm(
    tracks: PathLike, *, lengths: PathLike | None = None, fps: float = FPS, scale: float | None = None
) -> Fastest:
    """Name the fastest tracks, in each video and overall. Of equals, the first in sorted order wins.

    Parameters
    ----------
    tracks
        A CSV of `video,viewpoint,track,frame,x,y`.
    lengths
        A CSV of `video,frames`. Without it, a video lasts from its first tracked frame to its last.
    fps
        Frames a second.
    scale
        Micrometres a pixel. Without it, speeds are in pixels a second.
    """
    for name, value in (("fps", fps), ("scale", scale)):
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} must be above 0, not {value}")
    videos = _read_tracks(tracks)
    frames = _video_lengths(videos, lengths)
    measured = {
        video: [
            Track(video, *key, *_speeds(points, frames[video], fps, scale or 1.0))
            for key, points in sorted(videos[video].items())
        ]
        for video in sorted(videos, key=lambda video: (len(video), video))
    }
    overall = _winners([track for found in measured.values() for track in found])
    if not math.isfinite(overall.by_average_speed.average_speed + overall.by_top_speed.top_speed):
        raise InputError(f"{tracks}: the positions are too large to measure")
    readings = ["a track is straight steps between its successive points, and ends with its viewpoint"]
    if not lengths:
        readings.append("a video lasts from its first tracked frame to its last; `lengths=` gives the true lengths")
    winners = {video: _winners(found) for video, found in measured.items()}
    return Fastest(overall, winners, "micrometres/s" if scale else "pixels/s", readings)


def _read_tracks(path: PathLike) -> dict[str, dict[tuple[str, str], _Points]]:
    videos: dict[str, dict[tuple[str, str], _Points]] = {}
    spellings: dict[tuple[str, str], str] = {}

    def name(row: NumberRow, column: str) -> str:
        return spellings.setdefault((column, _plain_id(row[column])), row[column])

    for row in read_number_table(path, ["video", "viewpoint", "track", "frame", "x", "y"]):
        points = videos.setdefault(name(row, "video"), {}).setdefault((name(row, "viewpoint"), name(row, "track")), {})
        frame = row.integer("frame")
        if frame in points:
            raise InputError(f"{row.where}: this track's frame {frame} is already in row {points[frame][2]}")
        points[frame] = row.number("x"), row.number("y"), row.line
    return videos


def _video_lengths(videos: dict[str, dict[tuple[str, str], _Points]], path: PathLike | None) -> dict[str, int]:
    frames = {
        video: max(map(max, found.values())) - min(map(min, found.values())) + 1 for video, found in videos.items()
    }
    if path:
        rows = rows_by_id(read_number_table(path, ["video", "frames"]), "video", _plain_id)
        for video, tracked in frames.items():
            row = rows.get(_plain_id(video))
            if row is None:
                raise InputError(f"{path}: no row for video {video!r}")
            frames[video] = row.integer("frames")
            if frames[video] < tracked:
                raise InputError(f"{row.where}: {frames[video]} frames, but the video's tracks span {tracked}")
    return frames


def _speeds(points: _Points, video_frames: int, fps: float, scale: float) -> tuple[float, float, float]:
    steps = [(math.dist(points[a][:2], points[b][:2]) * scale, b - a) for a, b in pairwise(sorted(points))]
    distance = float(sum(length for length, _ in steps))
    return distance, distance * fps / video_frames, max((length * fps / gap for length, gap in steps), default=0.0)


def _winners(tracks: list[Track]) -> Winners:
    return Winners(max(tracks, key=lambda track: track.average_speed), max(tracks, key=lambda track: track.top_speed))

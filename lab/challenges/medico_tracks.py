"""Medico 2019's optional task, which experts judged by eye: the fastest sperm, here from tracked positions."""

import math
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from ..errors import InputError
from ..io.files import PathLike
from ..io.tables import is_number, rows_by_id
from .tables import Row, read_table, to_number

FPS = 50.0

_Points = dict[int, tuple[float, float, int]]
"""x, y and the file's row, by frame."""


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
def plain_id(text: str) -> str:
    """An id without letter case; a whole number in its shortest form, for 007 and NumPy's 7.0e+00 are both 7."""
    text = unicodedata.normalize("NFKC", text).casefold()
    if text.isdecimal():
        return text.lstrip("0") or "0"
    return str(int(to_number(text))) if is_number(text) and to_number(text).is_integer() else text


def fastest_sperm(
    tracks: PathLike, *, lengths: PathLike | None = None, fps: float = FPS, scale: float | None = None
) -> Fastest:
    """Name the winners in a CSV of `video,viewpoint,track,frame,x,y`; of equals, the first in sorted order.

    `lengths` is a CSV of `video,frames`, and `scale` is in micrometres a pixel.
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
        readings.append("a video lasts from its first tracked frame to its last; --lengths gives the true lengths")
    winners = {video: _winners(found) for video, found in measured.items()}
    return Fastest(overall, winners, "micrometres/s" if scale else "pixels/s", readings)


def _read_tracks(path: PathLike) -> dict[str, dict[tuple[str, str], _Points]]:
    videos: dict[str, dict[tuple[str, str], _Points]] = {}
    spellings: dict[tuple[str, str], str] = {}

    def name(row: Row, column: str) -> str:
        return spellings.setdefault((column, plain_id(row[column])), row[column])

    for row in read_table(path, ["video", "viewpoint", "track", "frame", "x", "y"]):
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
        rows = rows_by_id(read_table(path, ["video", "frames"]), "video", plain_id)
        for video, tracked in frames.items():
            row = rows.get(plain_id(video))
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

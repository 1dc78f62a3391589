"""Arithmetic on boxes: three slices, each with its start and its stop."""

from collections.abc import Iterable, Sequence

from .bits import Box, Shape


def box_between(start: Iterable[int], stop: Iterable[int]) -> Box:
    z, y, x = (slice(int(low), int(high)) for low, high in zip(start, stop, strict=True))
    return z, y, x


def corner_of(box: Box) -> tuple[int, int, int]:
    return box[0].start, box[1].start, box[2].start


def shape_of(box: Box) -> Shape:
    z, y, x = (axis.stop - axis.start for axis in box)
    return z, y, x


def is_empty(box: Box) -> bool:
    return min(shape_of(box)) <= 0


def whole(shape: Sequence[int]) -> Box:
    return box_between((0, 0, 0), shape)


def moved(box: Box, step: Sequence[int]) -> Box:
    z, y, x = (slice(axis.start + by, axis.stop + by) for axis, by in zip(box, step, strict=True))
    return z, y, x


def relative(box: Box, frame: Box) -> Box:
    """`box` as an index into an array that holds `frame`."""
    return moved(box, [-start for start in corner_of(frame)])


def grown(box: Box, margin: int, within: Shape) -> Box:
    z, y, x = (slice(axis.start - margin, axis.stop + margin) for axis in box)
    return common((z, y, x), whole(within))


def hull(boxes: Sequence[Box]) -> Box:
    z, y, x = (slice(min(a.start for a in axes), max(a.stop for a in axes)) for axes in zip(*boxes, strict=True))
    return z, y, x


def common(first: Box, second: Box) -> Box:
    z, y, x = (slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))
    return z, y, x

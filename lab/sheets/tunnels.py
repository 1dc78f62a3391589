"""Removing every tunnel and cavity of a mask: by a plug where one fits, and otherwise by a cut."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import scipy

from ..kernels.bits import BitMask, Box, Mask, Probabilities, Shape
from ..kernels.boxes import box_between, common, corner_of, is_empty, shape_of
from ..kernels.components import label
from ..kernels.filters import gaussian
from ..kernels.flooding import grow, shrink
from ..kernels.morphology import ball, box, dilate, erode
from ..kernels.threads import call_in_threads, keeping_threads, thread_count
from ..kernels.topology import Topology, count_cavities, euler_characteristic, euler_characteristics, tiles
from ..kernels.tunnels import tunnel_positions
from ..kernels.words import Indices

_DEEPEST = 7  # erosions, past which all voxels count as equally deep
_MOST_TUNNELS = 300  # that are located at once
_SMALL_BOX = 80**3  # voxels, which are mended as one spot
_CROWDED = 500  # voxels for each tunnel, below which they take longer to locate than to look for everywhere


def views(shape: Shape, tiled: bool, rim: int) -> list[Box]:
    """The whole volume and, if `tiled`, the scorer's tiles; each also without the volume's rim."""
    whole: Box = slice(0, shape[0]), slice(0, shape[1]), slice(0, shape[2])
    boxes = [*tiles(shape), whole] if tiled else [whole]
    if rim:
        for view in list(boxes):
            z, y, x = (slice(max(s.start, rim), min(s.stop, n - rim)) for s, n in zip(view, shape, strict=True))
            if all(s.start < s.stop for s in (z, y, x)):
                boxes.insert(0, (z, y, x))
    return boxes


@keeping_threads()
def mend(mask: BitMask, probabilities: Probabilities, radius: int, boxes: list[Box]) -> BitMask:
    """Leave no tunnel and no cavity in any of the boxes, without joining two 26-connected components."""
    # Most faults are small, and are mended where they are. Small boxes go first, since they are quicker to search.
    ordered, waiting = sorted(boxes, key=lambda view: math.prod(shape_of(view))), []
    ahead: dict[int, tuple[BitMask, Indices] | None] = {}

    def search(view: Box) -> tuple[BitMask, Indices] | None:
        return _faulty(mask.crop(view), corner_of(view), radius + 1)

    for number, view in enumerate(ordered):
        if number not in ahead:
            # Spare threads search the next boxes, and what they find stands unless the mask changes there first.
            numbers = [n for n in range(number, len(ordered)) if n not in ahead][: thread_count()]
            searches = call_in_threads(*(partial(search, ordered[n]) for n in numbers), voxels=mask.size)
            ahead.update(zip(numbers, searches, strict=True))
        if found := ahead.pop(number):
            mask = mask.copy()
            for changed in _mend_in_spots(mask, *found, probabilities, radius):
                waiting += [other for other in ordered[:number] if not is_empty(common(other, changed))]
                ahead = {n: faults for n, faults in ahead.items() if is_empty(common(ordered[n], changed))}
            waiting.append(view)
    # A cut in one box may open a tunnel in another. From here on voxels only go, so the loop ends.
    waiting = [view for view in reversed(ordered) if view in waiting]
    while waiting:
        view = waiting.pop(0)
        if found := _faulty(mask.crop(view), corner_of(view)):
            parts, corner = found
            cuts = _cuts(parts, probabilities[box_between(corner, corner + parts.shape)]).window(-corner, mask.shape)
            mask -= cuts
            waiting += [other for other in boxes if other not in waiting and other != view and cuts.crop(other).any()]
    return mask


def _mend_in_spots(
    mask: BitMask, parts: BitMask, origin: Indices, probabilities: Probabilities, radius: int
) -> Iterator[Box]:
    """Plug the holes and cut the small handles of the faulty `parts`, in the mask itself. Yields where it changes."""
    whole = [(0 * origin, np.array(parts.shape))]
    small = parts.size < _SMALL_BOX
    for low, high in whole if small else _spots(_fault_positions(parts, radius), parts.shape, 3 * radius + 8):
        corner, shape = origin + low, (high - low).tolist()
        part = parts.window(low, shape) & mask.window(corner, shape)
        # A sheet that bulges out of the spot seems to have a hole there, so nothing is plugged at its sides.
        inner = _all_but(part.shape, (radius + 1) * (low > 0), (radius + 1) * (high < parts.shape))
        before = mask.window(corner - 1, [n + 2 for n in shape])
        after = add_apart(before, (_plugged(part, radius, inner) - part).pad((1, 1, 1)) - before)
        if found := _faulty(part | (after - before).window((1, 1, 1), shape), corner):
            part, start = found
            # A cut that reaches a side would only open a wider hole, unless the volume ends there.
            inside = _all_but(shape, corner > 0, corner + shape < mask.shape)
            sides = ~inside.window(start - corner, part.shape)
            cuts = label(
                _cuts(part, probabilities[box_between(start, start + part.shape)], sides).window(corner - start, shape),
                26,
            )
            after -= cuts.select(cuts.overlap(inside) == cuts.sizes).pad((1, 1, 1))
        if after != before:
            planes = BitMask(mask.words[corner[0] : corner[0] + shape[0]], mask.width)
            planes.words[:] ^= (after ^ before).window((1, 1 - corner[1], 1 - corner[2]), planes.shape).words
            yield box_between(corner, corner + shape)


def _spots(positions: Indices, shape: Shape, margin: int) -> Iterator[tuple[Indices, Indices]]:
    """The first corners and the ends of boxes that hold all that is within `margin` of the positions."""
    cells = np.zeros(np.subtract(shape, 1) // margin + 1, np.bool_)
    places = np.clip(positions, 0, np.subtract(shape, 1)) // margin
    cells[tuple(places.T)] = True
    numbers, count = scipy.ndimage.label(cells, np.ones((3, 3, 3)))
    groups = numbers[tuple(places.T)]
    for group in range(1, count + 1):
        own = positions[groups == group]
        yield np.maximum(own.min(axis=0) - margin, 0), np.minimum(own.max(axis=0) + margin + 1, shape)


def _all_but(shape: Sequence[int], before: Indices | Mask, after: Indices | Mask) -> BitMask:
    """All of a volume but this many layers at the start and the end of each axis."""
    inner = ~BitMask.empty(np.maximum(np.subtract(shape, before) - after, 0))
    return inner.window(-before.astype(np.int64), shape)


def _faulty(mask: BitMask, corner: Sequence[int] | Indices, margin: int = 0) -> tuple[BitMask, Indices] | None:
    """The 6-connected components that have a tunnel or a cavity, in a box with a `margin`, and where that box starts.

    `corner` is where the mask starts.
    """
    topology = Topology(mask)
    if topology.betti[1:] == (0, 0):
        return None
    parts = topology.components
    chosen = euler_characteristics(parts) != 1
    # A cavity can cancel a tunnel in that count. The voxel above a cavity's first belongs to its wall.
    if topology.betti[2]:
        chosen[parts.at(cavity_positions(topology) - np.array([1, 0, 0]))] = True
    low = np.maximum(parts.boxes[chosen, 0].min(axis=0) - margin, 0)
    high = np.minimum(parts.boxes[chosen, 1].max(axis=0) + margin, mask.shape)
    return parts.select(chosen).window(low, high - low), low + corner


def cavity_positions(topology: Topology) -> Indices:
    """(n, 3): each cavity's first voxel."""
    return topology.background.first_voxels[topology.is_cavity]


def _cuts(mask: BitMask, probabilities: Probabilities, spared: BitMask | None = None) -> BitMask:
    """The voxels left over when each component regrows, its most probable and deepest parts first.

    What is to be `spared` goes before them all.
    """
    core, voxels = mask, mask.points()
    # With more levels, the flood spends its time looking through empty ones.
    levels = (15 * np.clip(probabilities[tuple(voxels.T)], 0, 1)).astype(np.uint8)
    for _ in range(_DEEPEST):
        if not (core := erode(core, ball(1))).any():
            break
        levels += core.at(voxels) * np.uint8(2)
    if spared is not None:
        levels[spared.at(voxels)] = 16 + 2 * _DEEPEST
    return marked(voxels[~grow(label(mask, 6).first_voxels, voxels, levels, mask.shape)], mask.shape)


def _plugged(mask: BitMask, radius: int, allowed: BitMask) -> BitMask:
    """The mask with the smallest plugs that will do, for those keep closest to the sheet."""
    faults = None
    for size in sorted({1, (radius + 1) // 2, radius}) if radius else ():
        faults = marked(_fault_positions(mask, radius), mask.shape) if faults is None else faults
        if not faults.any():
            break
        reach = 2 * size + 2
        plugs = membranes(mask, size, dilate(faults, box(reach, 0, reach), box(0, reach, 0)) & allowed)
        if plugs.any():
            mask, faults = add_apart(mask, plugs), None
    return mask


def _fault_positions(mask: BitMask, radius: int) -> Indices:
    """Positions that include those of the cavities, and of the tunnels that a plug could close."""
    topology = Topology(mask)
    _, tunnels, cavities = topology.betti
    found = cavity_positions(topology) if cavities else np.empty((0, 3), np.int64)
    return np.concatenate([found, *_narrow_tunnels(mask, tunnels, cavities, 2 * radius + 12)])


def _narrow_tunnels(mask: BitMask, count: int, cavities: int, width: int) -> Iterator[Indices]:
    """Positions that include those of the tunnels up to `width` across. The mask has `count` tunnels in all.

    Counting tunnels is far quicker than locating them, so it narrows them down to small boxes first.
    """
    axis = int(np.argmax(mask.shape))
    if not count:
        return
    if mask.size < count * _CROWDED:
        yield mask.points()[::7]
        return
    if mask.shape[axis] <= 3 * width or (count <= _MOST_TUNNELS and mask.size < count * (3 * width) ** 3):
        yield tunnel_positions(mask)
        return
    shape, step = np.array(mask.shape), np.eye(3, dtype=np.int64)[axis]
    shape[axis] = (shape[axis] + width + 1) // 2
    for corner in (0 * step, (mask.shape[axis] - shape[axis]) * step):
        half = mask.window(corner, shape)
        own = count_cavities(half) if cavities else 0  # a part has no cavity that the whole lacks
        for positions in _narrow_tunnels(half, label(half, 6).count + own - euler_characteristic(half), own, width):
            yield positions + corner


def membranes(mask: BitMask, radius: int, nearby: BitMask) -> BitMask:
    """Swell the mask until its holes shut, then take back all that can go without opening one.

    Voxels go in order of how little mask surrounds them, so what remains of a plug lies level with its rim.
    """
    swelling = (dilate(mask, ball(radius + 0.5)) & nearby) - mask
    if not len(voxels := swelling.points()):
        return swelling
    corner = voxels.min(axis=0) - radius
    part = mask.window(corner, voxels.max(axis=0) + radius + 1 - corner)
    density = gaussian(part.unpack(), (radius + 1) / 2)[tuple((voxels - corner).T)]
    levels = 255 - np.searchsorted(np.quantile(density, np.arange(1, 256) / 256), density)
    return marked(voxels[shrink(part, voxels - corner, levels.astype(np.uint8))], mask.shape)


def add_apart(mask: BitMask, extra: BitMask) -> BitMask:
    """Add the pieces of `extra` that do not touch two 26-connected components of the mask."""
    if not extra.any():
        return mask
    sheets, pieces = label(mask, 26), label(extra, 26)
    voxels = extra.points()
    piece, touched = pieces.at(voxels), np.tile([[sheets.count], [-1]], pieces.count)
    for step in np.ndindex(3, 3, 3):
        sheet = sheets.at(np.clip(voxels + step - 1, 0, np.subtract(mask.shape, 1)))
        np.minimum.at(touched[0], piece[sheet >= 0], sheet[sheet >= 0])
        np.maximum.at(touched[1], piece, sheet)
    return mask | pieces.select(touched[0] >= touched[1])


def marked(voxels: Indices, shape: Shape) -> BitMask:
    """The mask of these (z, y, x), each moved into the volume if it lies outside."""
    mask = BitMask.empty(shape)
    z, y, x = np.clip(voxels, 0, np.subtract(shape, 1)).T
    np.bitwise_or.at(mask.words, (z, y, x >> 6), np.uint64(1) << (x & 63).astype(np.uint64))
    return mask

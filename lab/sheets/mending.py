"""A label's faults, and the label with each mended in the fewest voxels. Nothing is redrawn."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from ..kernels.bits import BitMask
from ..kernels.boxes import corner_of
from ..kernels.components import Components, faces_touched, label
from ..kernels.morphology import ball, box, dilate, erode
from ..kernels.topology import Topology, tiles
from ..kernels.tunnels import tunnel_positions
from ..kernels.words import Indices
from ..morphology.shaping import faults as count_faults
from .bridges import cut_bridges, outline, small_loops
from .tunnels import marked, membranes

FaultKind = Literal["contact", "bridge", "tunnel", "hole", "cavity", "speck"]

KINDS: dict[FaultKind, str] = {
    "contact": "Two sheets that lie against each other.",
    "bridge": "A narrow link between two sheets.",
    "tunnel": "A loop that no small plug closes, such as a wide gap or a ring round an ignored region.",
    "hole": "An opening through one sheet.",
    "cavity": "A void inside a sheet.",
    "speck": "A small piece that belongs to no sheet.",
}
"""The worst first."""

SPECK_VOXELS = 100
"""A speck has fewer."""
_LARGEST_CAVITY = 1000  # voxels; a larger one is the space between two sheets
# A window's half width, and a plug's radius. The last is for long cracks.
_PLUGS = ((5, 1), (8, 2), (12, 4), (20, 8), (44, 2))
_NEAR = 3
_MOST_TUNNELS = 2000  # a mask with more is noise, not sheets
_MOSTLY = 0.9
_DOUBLE = 1.6  # times the usual thickness, from which a part is two sheets
_PEELED = 1.7  # the thickness that an erosion by one voxel takes from a sheet, on average over directions
_SMALLEST_CORE = 10
_CUBE = box(1, 1, 1)


@dataclass(frozen=True)
class LabelFault:
    """One fault of a label.

    Attributes
    ----------
    kind : {"contact", "bridge", "tunnel", "hole", "cavity", "speck"}
    position : (int, int, int)
        The (z, y, x) of its middle or, for a tunnel, of a point on its rim.
    voxels : int
        How many voxels mending it changes. If it cannot be mended, its own size, or 0 for a tunnel.
    repairable : bool
        Whether `repair` mends it.
    sheets : tuple of int
        In an instance label, the id of its sheet, or of the two that touch.
    """

    kind: FaultKind
    position: tuple[int, int, int]
    voxels: int
    repairable: bool = True
    sheets: tuple[int, ...] = ()

    @classmethod
    def among(cls, kind: FaultKind, voxels: Indices, *, repairable: bool = True) -> "LabelFault":
        """A fault made of these (n, 3) voxels, placed on the one nearest to their middle."""
        z, y, x = voxels[np.linalg.norm(voxels - voxels.mean(axis=0), axis=1).argmin()].tolist()
        return cls(kind, (z, y, x), len(voxels), repairable)


def mend_label(surface: BitMask, ignored: BitMask, others: BitMask | None = None) -> tuple[BitMask, list[LabelFault]]:
    """The mended surface, and its faults. No voxel of `ignored` is set, and no plug touches the sheets `others`."""
    barred = ignored if others is None else ignored | dilate(others, _CUBE)
    surface, cavities = _fill_cavities(surface, ignored if others is None else ignored | others)
    # Bridges go before holes: the loop through two bridges is a tunnel too, and a plug would wall the sheets together.
    surface, bridges = cut_bridges(surface) if Topology(surface).betti[1] <= _MOST_TUNNELS else (surface, [])
    faults = [*cavities, *(LabelFault("bridge", tuple(bridge.middle.tolist()), len(bridge.cut)) for bridge in bridges)]
    surface, specks = _remove_specks(surface, ignored)
    surface, holes = _plug_holes(surface, barred)
    thick = [fault for fault in double_sheets(surface) if not any(_is_near(fault, other) for other in faults)]
    return surface, [*faults, *specks, *holes, *thick]


def pieces(components: Components, chosen: Indices | None = None) -> Iterator[Indices]:
    """The (n, 3) voxels of each component, or of each chosen one."""
    return map(components.points, range(components.count) if chosen is None else chosen)


def _fill_cavities(surface: BitMask, barred: BitMask) -> tuple[BitMask, list[LabelFault]]:
    topology = Topology(surface)
    if not topology.is_cavity.any():
        return surface, []
    voids = label(topology.background.select(topology.is_cavity), 26)
    small = (voids.sizes <= _LARGEST_CAVITY) & (voids.overlap(barred) == 0)
    faults = [
        LabelFault.among("cavity", void, repairable=bool(ok)) for void, ok in zip(pieces(voids), small, strict=True)
    ]
    return surface | voids.select(small), faults


def _remove_specks(surface: BitMask, ignored: BitMask) -> tuple[BitMask, list[LabelFault]]:
    """A piece at a face or at an ignored region may be the corner of a sheet, so it stays."""
    parts = label(surface, 6)
    small = parts.sizes < SPECK_VOXELS
    if not small.any():
        return surface, []
    crumbs = label(parts.select(small), 26)
    sheets = label(surface, 26)
    # A sheet one voxel thick that slants is all crumbs, and is no speck.
    of_crumbs = (sheets.sizes >= SPECK_VOXELS) & (sheets.overlap(crumbs.mask) > (1 - _MOSTLY) * sheets.sizes)
    inside = ~faces_touched(crumbs.boxes, surface.shape).any(axis=(1, 2))
    specks = inside & (crumbs.sizes < SPECK_VOXELS) & ~of_crumbs[sheets.at(crumbs.first_voxels)]
    specks &= crumbs.overlap(dilate(ignored, _CUBE)) == 0
    faults = [LabelFault.among("speck", speck) for speck in pieces(crumbs, np.flatnonzero(specks))]
    return surface - crumbs.select(specks), faults


def _plug_holes(surface: BitMask, barred: BitMask) -> tuple[BitMask, list[LabelFault]]:
    added, rims = BitMask.empty(surface.shape), np.empty((0, 3), np.int64)
    # Locating tunnels in the whole volume is slow, so that waits for those that the blocks leave.
    for locate in (partial(small_loops, of_background=False), tunnel_positions):
        if 0 < Topology(surface).betti[1] <= _MOST_TUNNELS and (plugs := _plugs(surface, barred, locate(surface))):
            added |= marked(np.concatenate(plugs), surface.shape)
            surface |= added
    if added.any():
        added |= _deeper_plugs(surface, barred, added)
        # A plug can shut the last way into a pocket.
        added |= _fill_cavities(surface | added, barred)[0] - surface
        surface |= added
    if Topology(surface).betti[1]:
        rims = tunnel_positions(surface)
    holes = [LabelFault.among("hole", plug) for plug in pieces(label(added, 26))]
    return surface, [*holes, *(LabelFault("tunnel", (z, y, x), 0, repairable=False) for z, y, x in rims.tolist())]


def _deeper_plugs(surface: BitMask, barred: BitMask, plugs: BitMask) -> BitMask:
    """A thin plug leaves a pit, and the score counts a tunnel wherever a face of its tiles cuts through that."""
    deeper, near = BitMask.empty(surface.shape), label(dilate(plugs, box(_NEAR, _NEAR, _NEAR)), 26)
    for tile in tiles(surface.shape):
        part, corner = surface.crop(tile), np.array(corner_of(tile))
        if Topology(part).betti[1]:
            rims = tunnel_positions(part)
            for plug in _plugs(part, barred.crop(tile), rims[near.at(rims + corner) >= 0]):
                deeper |= marked(plug + corner, surface.shape)
    return deeper


def _plugs(mask: BitMask, barred: BitMask, rims: Indices) -> list[Indices]:
    """The voxels of each plug, for the tunnels with these points on their rims. Small plugs are tried first."""
    mask, allowed, plugs, waiting = mask.copy(), ~barred, [], list(rims)
    for reach, radius in _PLUGS:
        still_open = []
        for rim in waiting:
            corner, size = rim - reach, (2 * reach + 1,) * 3
            found = list(_plugs_at_centre(mask.window(corner, size), ~allowed.window(corner, size), radius))
            for plug in found:
                plugs.append(plug + corner)
                mask.paste(marked(plug, size), corner)
            if not found:
                still_open.append(rim)
        waiting = still_open
        if not waiting or not Topology(mask).betti[1]:
            break
    return plugs


def _plugs_at_centre(window: BitMask, barred: BitMask, radius: int) -> Iterator[Indices]:
    """Others are left alone: the window's own faces make tunnels where they cut a curved sheet."""
    centre = np.array(window.shape) // 2
    near = dilate(marked(centre[None], window.shape), box(_NEAR, _NEAR, _NEAR))
    parts, faces = label(window, 26), outline(~BitMask.empty(window.shape))
    for part in np.flatnonzero(parts.overlap(near)):
        sheet = parts.select(np.arange(parts.count) == part)
        if not (before := Topology(sheet).betti)[1]:
            continue
        found = label(membranes(sheet, radius, ~dilate(window - sheet, _CUBE)), 26)
        for piece in np.flatnonzero((found.overlap(near) > 0) & (found.overlap(barred | faces) == 0)):
            plug = found.select(np.arange(found.count) == piece)
            after = Topology(sheet | plug).betti
            if after[1] < before[1] and after[2] <= before[2]:
                sheet, window, before = sheet | plug, window | plug, after
                yield plug.points()


def double_sheets(surface: BitMask) -> list[LabelFault]:
    """The parts that are about as thick as two of the surface's usual sheets."""
    if not surface.any():
        return []
    padded = surface.pad((1, 1, 1))
    usual = _PEELED * surface.count() / (padded - erode(padded, ball(1))).count()
    # Smaller digital balls are so angular that they fit into single sheets that slant.
    footprint = ball(max(2.5, _DOUBLE * usual / 2))
    cores = erode(padded, footprint).window((1, 1, 1), surface.shape)
    if not cores.any():
        return []
    parts = label(dilate(cores, footprint), 26)
    if 2 * parts.mask.count() > surface.count():  # one solid, with no usual sheet to compare it with
        return []
    large = np.flatnonzero(parts.overlap(cores) >= _SMALLEST_CORE)
    return [LabelFault.among("contact", part, repairable=False) for part in pieces(parts, large)]


def part_sheets(one: BitMask, other: BitMask, touching: BitMask) -> BitMask | None:
    """The voxels of `touching` that one of two sheets can lose without a hole or a break, if either can."""
    for sheet in sorted((one, other), key=lambda sheet: (sheet & touching).count()):
        rest = sheet - touching
        if label(rest, 6).count == label(sheet, 6).count and count_faults(rest) <= count_faults(sheet):
            return sheet & touching
    return None


def _is_near(fault: LabelFault, other: LabelFault) -> bool:
    return max(abs(a - b) for a, b in zip(fault.position, other.position, strict=True)) <= 2 * _NEAR

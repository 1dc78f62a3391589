"""Auditing one label: reading it as a surface or as sheets by id, finding its faults, and writing it mended."""

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..kernels.bits import BitMask, Box
from ..kernels.boxes import corner_of
from ..kernels.components import label as find_components
from ..kernels.morphology import box, dilate
from ..kernels.topology import Topology, tiles
from ..sheets.mending import KINDS, LabelFault, mend_label, part_sheets, pieces
from ..sheets.tunnels import marked
from ..volumes.encoding import ValueSummary
from ..volumes.labels import checked_label
from ..volumes.read import Location, suffix_of
from .audit import AuditedLabel, CloseUp

Label = NDArray[Any]

_KAGGLE_IGNORE = 2
_HALF = 128  # bytes that reach this may be a prediction
_CLOSE_UPS = 4
_CLOSE_UP_REACH = 16
_MARGIN = 3


@dataclass(frozen=True)
class Auditing:
    """What a worker does to each label."""

    instances: bool | None
    ignore_label: int | None
    folder: Path | None
    """Where the mended labels go, if they are wanted."""

    def audit(self, task: tuple[str, Location]) -> AuditedLabel:
        case, location = task
        with location.open() as stored:
            if stored.axes.classes is not None:
                raise InputError(f"a label of shape {stored.shape} has a class or colour axis; save it as (z, y, x)")
            label = np.ascontiguousarray(stored.read_surface())
            instances = self._holds_ids(label)
            ignore = _KAGGLE_IGNORE if self.ignore_label is None and not instances else self.ignore_label
            ignored = BitMask.empty(label.shape) if ignore is None else BitMask.where(label, np.equal, ignore)
            surface = BitMask.where(label, np.not_equal, 0) - ignored
            if not instances and not _is_mask_of_255(label, surface):
                checked_label(label, ignore)
        mended, faults = _mend_instances(label, surface, ignored) if instances else _mend(label, surface, ignored)
        faults.sort(key=lambda fault: (list(KINDS).index(fault.kind), -fault.voxels, fault.position))
        after = surface if mended is label else BitMask.where(mended, np.not_equal, 0) - ignored
        if self.folder:
            _write(self.folder / f"{case}.tif", mended, location if mended is label else None)
        tunnels = _scored_tunnels(surface)
        return AuditedLabel(
            id=case,
            faults=tuple(faults),
            instances=instances,
            tunnels=tunnels,
            tunnels_left=tunnels if mended is label else _scored_tunnels(after),
            changed_voxels=(surface ^ after).count(),
            close_ups=tuple(_close_up(fault, surface, after, ignored) for fault in _varied(faults)),
        )

    def _holds_ids(self, label: Label) -> bool:
        if self.instances is False or label.dtype.kind not in "iuf":
            return False
        if self.instances is None and label.max() <= _KAGGLE_IGNORE:
            return False
        ids = _ids(label[label != 0], self.ignore_label)
        if (ids < 0).any() or (ids % 1 != 0).any():
            raise InputError(f"holds values from {ids.min():g} to {ids.max():g}; a label holds whole numbers from 0 up")
        if self.instances or len(ids) < 2:
            return bool(self.instances)
        if label.dtype == np.uint8 and ids.max() >= _HALF and not ValueSummary.of(label).pattern:
            raise InputError(
                "looks like probability x 255, not a label; if its values are sheet ids, give `instances=True`"
            )
        for value in ids[np.isin(ids, (_KAGGLE_IGNORE, 255))]:
            if any(np.mean(label.take(end, axis) == value) > 0.5 for axis in range(3) for end in (0, -1)):
                raise InputError(
                    f"holds {len(ids)} values, like sheet ids, but {value:g} covers a face, like an ignored region; "
                    f"if it is one, give `ignore_label={value:g}`, and if it is a sheet, `instances=True`"
                )
        return True


def _ids(values: Label, ignore_label: int | None) -> Label:
    found = np.unique(values)
    return found if ignore_label is None else found[found != ignore_label]


def _is_mask_of_255(label: Label, surface: BitMask) -> bool:
    return label.dtype.kind in "iuf" and label.max() == 255 and surface == BitMask.where(label, np.equal, 255)


def _mend(label: Label, surface: BitMask, ignored: BitMask) -> tuple[Label, list[LabelFault]]:
    """A label that needs no change comes back itself."""
    after, faults = mend_label(surface, ignored)
    if after == surface:
        return label, faults
    mended = label.copy()
    mended[tuple((surface - after).points().T)] = 0
    mended[tuple((after - surface).points().T)] = 255 if _is_mask_of_255(label, surface) else 1
    return mended, faults


def _mend_instances(label: Label, surface: BitMask, ignored: BitMask) -> tuple[Label, list[LabelFault]]:
    """Sheets that do not touch each other are mended together, as one mask."""
    import cc3d

    voxels = surface.unpack()
    ids, numbers = np.unique(label[voxels], return_inverse=True)
    sheets = np.zeros(label.shape, np.uint16 if len(ids) < 2**16 else np.uint32)
    sheets[voxels] = numbers + 1
    pairs = sorted(cc3d.contacts(sheets, connectivity=26, surface_area=False))
    boxes = cc3d.statistics(sheets)["bounding_boxes"]
    faults = [fault for one, other in pairs for fault in _part(sheets, one, other, _shared(boxes[one], boxes[other]))]

    groups = _groups(len(ids), [fault.sheets for fault in faults if not fault.repairable])
    for group in range(1, groups.max() + 1):
        before = BitMask.pack((groups == group)[sheets])
        after, found = mend_label(before, ignored, BitMask.where(sheets, np.not_equal, 0) - before)
        members = groups == group
        faults += [replace(fault, sheets=(_nearest(sheets, members, fault.position),)) for fault in found]
        for plug in pieces(find_components(after - before, 26)):
            sheets[tuple(plug.T)] = _nearest(sheets, members, plug[0])
        sheets[tuple((before - after).points().T)] = 0

    values = np.insert(ids, 0, 0)
    faults = [replace(fault, sheets=tuple(sorted(int(values[sheet]) for sheet in fault.sheets))) for fault in faults]
    if not any(fault.repairable for fault in faults):
        return label, faults
    return np.where(ignored.unpack(), label, values[sheets]), faults


def _shared(one: Box, other: Box) -> Box:
    z, y, x = (
        slice(max(0, a.start - _MARGIN, b.start - _MARGIN), min(a.stop, b.stop) + _MARGIN)
        for a, b in zip(one, other, strict=True)
    )
    return z, y, x


def _part(sheets: Label, one: int, other: int, within: Box) -> Iterator[LabelFault]:
    """Each place where two sheets touch. Where one can give way, it does, in `sheets`."""
    view, cube = sheets[within], box(1, 1, 1)
    first, second = BitMask.where(view, np.equal, one), BitMask.where(view, np.equal, other)
    touching = (first & dilate(second, cube)) | (second & dilate(first, cube))
    for place in pieces(find_components(touching, 26)):
        low = np.maximum(place.min(axis=0) - _MARGIN, 0)
        near = view[tuple(map(slice, low, place.max(axis=0) + _MARGIN + 1))]
        lost = part_sheets(BitMask.pack(near == one), BitMask.pack(near == other), marked(place - low, near.shape))
        fault = LabelFault.among("contact", place + np.array(corner_of(within)), repairable=lost is not None)
        if lost is not None:
            near[lost.unpack()] = 0
        yield replace(fault, sheets=(one, other), voxels=fault.voxels if lost is None else lost.count())


def _groups(sheets: int, touching: Iterable[tuple[int, ...]]) -> NDArray[np.int64]:
    """A group from 1 up for each sheet, such that no two in a group touch. The background's is 0."""
    rivals: list[list[int]] = [[] for _ in range(sheets + 1)]
    for one, other in touching:
        rivals[max(one, other)].append(min(one, other))
    groups = np.zeros(sheets + 1, np.int64)
    for sheet in range(1, sheets + 1):
        groups[sheet] = next(group for group in count(1) if group not in groups[rivals[sheet]])
    return groups


def _nearest(sheets: Label, members: NDArray[np.bool_], position: Iterable[int]) -> int:
    """The member that lies nearest to a position."""
    centre, reach = np.array(position), 1
    while True:
        low = np.maximum(centre - reach, 0)
        near = sheets[tuple(map(slice, low, centre + reach + 1))]
        if len(found := np.argwhere(members[near])):
            return int(near[tuple(found[np.linalg.norm(found + low - centre, axis=1).argmin()])])
        reach *= 2


def _scored_tunnels(surface: BitMask) -> int:
    return sum(Topology(surface.crop(tile)).betti[1] for tile in tiles(surface.shape))


def _varied(faults: list[LabelFault]) -> list[LabelFault]:
    """The worst few, with one of each kind before a second of any."""
    firsts = list({fault.kind: fault for fault in reversed(faults)}.values())[::-1]
    return list(dict.fromkeys([*firsts, *faults[:_CLOSE_UPS]]))[:_CLOSE_UPS]


def _close_up(fault: LabelFault, before: BitMask, after: BitMask, ignored: BitMask) -> CloseUp:
    corner, size = [at - _CLOSE_UP_REACH for at in fault.position], (2 * _CLOSE_UP_REACH + 1,) * 3
    windows = [mask.window(corner, size).unpack() for mask in (before, after, ~ignored)]
    was, now, scored = (np.stack([window.take(_CLOSE_UP_REACH, axis) for axis in range(3)]) for window in windows)
    return CloseUp(fault, was, now, scored)


def _write(path: Path, label: Label, unchanged: Location | None) -> None:
    import tifffile

    if unchanged and suffix_of(unchanged.name) in (".tif", ".tiff"):
        with unchanged.as_file() as source:
            shutil.copyfile(source, path)
        return
    values = label.view(np.uint8) if label.dtype == np.bool_ else label
    tifffile.imwrite(
        path, values, photometric="minisblack", compression="zlib", compressionargs={"level": 1}, maxworkers=1
    )

"""Stitching windows: without joining two different sheets, and without losing a mended fault.

Neighbouring windows may place the sheets of a bundle a little differently, so at their seam one sheet can touch the
next one of the other window. Over a whole scroll, such contacts would chain most sheets into one. The windows overlap,
and that tells which components are the same sheet: those that share a good part of their voxels there, and no more
with a rival.

Windows that mend faults may each mend the same loop in another place, and neither in the part that it keeps. So they
take turns: each starts from what its neighbours have changed, and its own changes stand in its margin too.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..kernels.bits import BitMask, Box, Mask, Probabilities
from ..kernels.boxes import box_between, common, corner_of, relative, shape_of
from ..kernels.components import Components, contingency, label
from ..kernels.confidence import DIRECTIONS
from ..kernels.words import Indices
from ..sheets.tunnels import marked
from .grid import Index
from .workspace import Block, MaskFiles, Summary

_LARGEST_SLIVER = 1000  # voxels
_LEAST_SHARED = 0.25  # of the smaller one in the overlap; two slabs of 3 voxels that lie 2 apart share a third


class Window(NamedTuple):
    whole: Block
    """With its margin, as it was saved."""
    kept: Box


def with_changes(mask: BitMask, box: Box, windows: Sequence[Block], changes: MaskFiles) -> BitMask:
    """The mask of `box` after the turns of these windows, which have saved the voxels that they flipped."""
    for window in windows:
        if (flipped := changes.read([window], overlap := common(box, window.box))).any():
            mask ^= flipped.window(corner_of(relative(box, overlap)), mask.shape)
    return mask


def clear_of_faces(changes: BitMask, window: Box, inner: Box) -> BitMask:
    """The pieces of a window's changes that lie wholly in its `inner` box.

    A sheet that bulges out through a face seems to have a hole there, and a cut that ends at a face is only a slit.
    """
    pieces, box = label(changes, 26), relative(inner, window)
    starts, stops = pieces.boxes[:, 0], pieces.boxes[:, 1]
    return pieces.select(np.asarray(((starts >= corner_of(box)) & (stops <= [a.stop for a in box])).all(axis=1)))


def sure_outside(probabilities: Probabilities, inner: Box) -> Probabilities:
    """With 1 outside the `inner` box, so that a cut goes elsewhere if it can: there it would be dropped."""
    probabilities = np.require(probabilities, requirements="W")
    for axis, span in enumerate(inner):
        layers = np.moveaxis(probabilities, axis, 0)
        layers[: max(span.start, 0)] = layers[max(span.stop, 0) :] = 1
    return probabilities


def save_changed(
    read: Callable[[], BitMask], index: Index, box: Box, windows: Sequence[Block], changes: MaskFiles, after: MaskFiles
) -> Summary:
    return after.save(index, with_changes(read(), box, windows, changes))


def stitch_window(own: Window, others: Sequence[Window], windows: MaskFiles, after: MaskFiles) -> Summary:
    """Save the kept part of a window, less what touches another sheet of an earlier window, and less stray slivers."""
    frame = own.whole.box
    ours, kept = label(windows.read([own.whole], frame), 26), relative(own.kept, frame)
    cut, linked = [np.empty((0, 3), np.int64)], [np.empty((0, 3), np.int64)]
    for other in others:
        points, is_same = _contacts(ours, own, other, windows)
        linked.append(points[is_same])
        if other.whole.index < own.whole.index:
            cut.append(points[~is_same])
    mask = ours.mask - marked(np.concatenate(cut), ours.shape)

    # A sliver is the end of a sheet in the margin, which the window that keeps that part drew elsewhere or not at all.
    pieces = label(mask.crop(kept), 26)
    parents = ours.at(pieces.first_voxels + corner_of(kept))
    is_sliver = (pieces.sizes <= _LARGEST_SLIVER) & (2 * pieces.sizes < ours.sizes[parents])
    holders = pieces.at(np.concatenate(linked) - corner_of(kept))
    is_sliver[holders[holders >= 0]] = False
    return after.save(own.whole.index, pieces.select(~is_sliver))


def _contacts(ours: Components, own: Window, other: Window, windows: MaskFiles) -> tuple[Indices, Mask]:
    """Our voxel of each pair that touches across the seam, and whether the two are of one sheet."""
    frame, overlap = own.whole.box, common(own.whole.box, other.whole.box)
    theirs = label(windows.read([other.whole], overlap), 26)
    near, there = (
        relative(common(one, box_between(np.subtract(corner_of(two), 1), [axis.stop + 1 for axis in two])), overlap)
        for one, two in ((own.kept, other.kept), (other.kept, own.kept))
    )
    shared, corner = ours.mask.crop(relative(overlap, frame)), corner_of(relative(overlap, frame))
    points = shared.crop(near).points() + corner_of(near)
    beyond = BitMask.empty(np.add(theirs.shape, 2))
    beyond.paste(theirs.mask.crop(there), [start + 1 for start in corner_of(there)])
    contacts = [(points[beyond.at(points + step + 1)], step) for step in _across(near, there)]
    points = np.concatenate([own for own, _ in contacts]) + corner
    touched = theirs.at(np.concatenate([own + step for own, step in contacts]))
    parts = label(shared, 26)
    matches = _matches(parts, ours.at(parts.first_voxels + corner), theirs)
    return points, np.isin(ours.at(points) * theirs.count + touched, matches)


def _across(near: Box, there: Box) -> Indices:
    """The steps to a neighbour that can lead from one box into the other, which it touches."""
    steps, towards = np.concatenate([DIRECTIONS, -DIRECTIONS]), np.subtract(corner_of(there), corner_of(near))
    apart = np.array(shape_of(common(near, there))) <= 0
    return np.asarray(steps[(steps == np.sign(towards))[:, apart].all(axis=1)])


def _matches(parts: Components, owners: Indices, theirs: Components) -> Indices:
    """The pairs that are one sheet, each as our component times their count, plus theirs.

    `parts` is what lies in the overlap of ours, and `owners` gives our component for each.
    """
    part, other, voxels = contingency(parts, theirs)
    pairs, pair = np.unique(owners[part] * theirs.count + other, return_inverse=True)
    shared, (one, other) = np.bincount(pair, voxels).astype(np.int64), np.divmod(pairs, theirs.count)
    is_match = (shared == _most(one, shared)) | (shared == _most(other, shared))
    is_match &= shared >= _LEAST_SHARED * np.minimum(np.bincount(owners, parts.sizes)[one], theirs.sizes[other])
    return np.asarray(pairs[is_match])


def _most(components: Indices, shared: Indices) -> Indices:
    """For each pair, the most that its component of one side shares with any of the other."""
    most = np.zeros(components.max(initial=-1) + 1, np.int64)
    np.maximum.at(most, components, shared)
    return most[components]

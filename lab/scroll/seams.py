"""Stitching windows whose components are sheets, without joining two different ones.

Neighbouring windows may place the sheets of a bundle a little differently, so at their seam one sheet can touch the
next one of the other window. Over a whole scroll, such contacts would chain most sheets into one. The windows overlap,
and that tells which components are the same sheet: those that share a good part of their voxels there, and no more
with a rival.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..kernels.bits import BitMask, Box, Mask
from ..kernels.components import Components, contingency, label
from ..kernels.confidence import DIRECTIONS
from ..kernels.words import Indices
from ..sheets.tunnels import marked
from .grid import common, corner_of, grown, relative
from .workspace import Block, MaskFiles, Summary

_LARGEST_SLIVER = 1000  # voxels
_LEAST_SHARED = 0.25  # of the smaller one in the overlap; two slabs of 3 voxels that lie 2 apart share a third


class Window(NamedTuple):
    whole: Block
    """With its margin, as it was saved."""
    kept: Box


def stitch_window(own: Window, others: Sequence[Window], windows: MaskFiles, after: MaskFiles) -> Summary:
    """Save the kept part of a window, less what touches another sheet of an earlier window, and less stray slivers."""
    frame = own.whole.box
    ours, kept = label(windows.read([own.whole], frame), 26), relative(own.kept, frame)
    cut, linked = [np.empty((0, 3), np.int64)], [np.empty((0, 3), np.int64)]
    for other in others:
        theirs = label(windows.read([other.whole], frame), 26)
        overlap = relative(common(frame, other.whole.box), frame)
        points, is_same = _contacts(ours, kept, theirs, relative(other.kept, frame), _matches(ours, theirs, overlap))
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


def _contacts(
    ours: Components, kept: Box, theirs: Components, their_kept: Box, matches: Indices
) -> tuple[Indices, Mask]:
    """Our voxel of each pair that touches across the seam, and whether the two are of one sheet."""
    near, theirs_there = common(kept, grown(their_kept, 1, ours.shape)), common(their_kept, grown(kept, 1, ours.shape))
    points = ours.mask.crop(near).points() + corner_of(near)
    beside = points[:, None] + np.concatenate([DIRECTIONS, -DIRECTIONS])
    across = ((beside >= corner_of(theirs_there)) & (beside < [axis.stop for axis in theirs_there])).all(axis=2)
    points, touched = points[np.nonzero(across)[0]], theirs.at(beside[across])
    points, touched = points[touched >= 0], touched[touched >= 0]
    return points, np.isin(ours.at(points) * theirs.count + touched, matches)


def _matches(ours: Components, theirs: Components, overlap: Box) -> Indices:
    """The pairs that are one sheet, each as our component times their count, plus theirs."""
    in_overlap = BitMask.empty(ours.shape)
    in_overlap.paste(ours.mask.crop(overlap), corner_of(overlap))
    one, other, shared = contingency(ours, theirs)
    is_match = (shared == _most(one, shared)) | (shared == _most(other, shared))
    is_match &= shared >= _LEAST_SHARED * np.minimum(ours.overlap(in_overlap)[one], theirs.sizes[other])
    return np.asarray(one[is_match] * theirs.count + other[is_match])


def _most(components: Indices, shared: Indices) -> Indices:
    """For each pair, the most that its component of one side shares with any of the other."""
    most = np.zeros(components.max(initial=-1) + 1, np.int64)
    np.maximum.at(most, components, shared)
    return most[components]

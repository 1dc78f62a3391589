"""Selection: which components to keep, and how far to grow them."""

from typing import Annotated

import numpy as np

from ..kernels.bits import BitMask, Mask, Probabilities
from ..kernels.components import faces_touched, label
from ..kernels.filters import gaussian, gaussian_radius
from ..kernels.flooding import watershed
from ..kernels.morphology import ball, dilate
from ..registry.operation import Parts, Selection, operation
from ..registry.parameters import Range
from .probability import low_above_high


@operation(reach=0)
def size_and_extent_filter(
    mask: BitMask,
    min_size: Annotated[int, Range(0, 10**9, search=(100, 10_000), step=100)] = 300,
    min_z_span: Annotated[int, Range(0, 10**6, search=(0, 96), step=8)] = 16,
    max_elongation: Annotated[float, Range(1, 10**6, search=(5, 30), step=5)] = 20.0,
) -> Selection:
    """Keep the components that have `min_size` voxels, span `min_z_span` slices (or all) and are no threads.

    A thread's box has a longest side over `max_elongation` times its second longest.
    """

    def keep(parts: Parts) -> Mask:
        spans = parts.boxes[:, 1] - parts.boxes[:, 0]
        _, middle, longest = np.sort(spans, axis=1).T
        tall = spans[:, 0] >= min(min_z_span, parts.shape[0])
        return np.asarray((parts.sizes >= min_size) & tall & (longest <= max_elongation * middle))

    return Selection(mask, keep)


@operation(reach="window")
def keep_top_k(mask: BitMask, k: Annotated[int, Range(1, 10**6, search=(4, 24))] = 12) -> BitMask:
    """Keep the `k` largest components. Of equal ones, the first in raster order wins."""
    components = label(mask, 26)
    keep = np.zeros(components.count, np.bool_)
    keep[np.argsort(-components.sizes, kind="stable")[:k]] = True
    return components.select(keep)


@operation(reach="window")
def remove_fragments(
    mask: BitMask, share: Annotated[float, Range(0, 1, search=(0.005, 0.1), step=0.005)] = 0.02
) -> BitMask:
    """Drop the components that are smaller than `share` of the largest."""
    components = label(mask, 26)
    return components.select(components.sizes >= share * components.sizes.max(initial=0))


@operation(reach="window")
def edge_spanning_filter(
    mask: BitMask, min_faces: Annotated[int, Range(1, 6, search=(1, 3))] = 2, opposite: bool = False
) -> BitMask:
    """Keep the components that touch `min_faces` of the volume's faces, with `opposite` two opposite ones too."""
    components = label(mask, 26)
    touched = faces_touched(components.boxes, mask.shape)
    spanning = (touched[:, 0] & touched[:, 1]).any(axis=1) if opposite else True
    return components.select((touched.sum(axis=(1, 2)) >= min_faces) & spanning)


@operation(reach=lambda sigma: gaussian_radius(sigma), check=low_above_high)
def connected_threshold(
    probabilities: Probabilities,
    low: Annotated[float, Range(0, 1, search=(0.15, 0.5), step=0.05)] = 0.25,
    high: Annotated[float, Range(0, 1, search=(0.7, 0.95), step=0.05)] = 0.85,
    sigma: Annotated[float, Range(0.5, 16, search=(1, 4), step=0.5)] = 2.0,
    offset: Annotated[float, Range(-1, 1, search=(0, 0.2), step=0.05)] = 0.05,
) -> Selection:
    """Grow from the voxels above `high` through those above both `low` and the local mean plus `offset`.

    The mean is a Gaussian's, so the cut falls where a sheet is faint and rises between two that are close.
    """
    contrast = gaussian(probabilities, sigma)
    np.subtract(probabilities, contrast, out=contrast)
    seeds = BitMask.above(probabilities, high)
    passable = BitMask.above(contrast, offset) & BitMask.above(probabilities, low)
    return Selection(passable | seeds, keep=seeds)


@operation(reach="window")
def watershed_extension(
    mask: BitMask,
    probabilities: Probabilities,
    low: Annotated[float, Range(0, 1, search=(0.2, 0.5), step=0.05)] = 0.35,
    distance: Annotated[int, Range(0, 32, search=(1, 6))] = 3,
) -> BitMask:
    """Grow each component by up to `distance` into probabilities above `low`, likeliest first. No two ever touch."""
    return watershed(mask, probabilities, BitMask.above(probabilities, low) & dilate(mask, ball(distance)))

"""The variation of information between the components of two masks."""

import numpy as np

from ..kernels.components import Components, contingency
from ..kernels.words import Indices


def variation_of_information(predicted: Components, label: Components) -> tuple[float, float]:
    """H(P | G) and H(G | P) in bits, over the voxels of either mask, with background as one more component."""
    in_predicted, in_label, shared = contingency(predicted, label)
    predicted_alone = predicted.sizes - np.bincount(in_predicted, shared, predicted.count).astype(np.int64)
    label_alone = label.sizes - np.bincount(in_label, shared, label.count).astype(np.int64)
    total = max(1, int(shared.sum() + predicted_alone.sum() + label_alone.sum()))
    split = _bits(shared, label.sizes[in_label]) + _bits(label_alone, label.sizes) + _spread(predicted_alone)
    merge = (
        _bits(shared, predicted.sizes[in_predicted]) + _bits(predicted_alone, predicted.sizes) + _spread(label_alone)
    )
    return split / total, merge / total


def _bits(parts: Indices, wholes: Indices) -> float:
    """The bits that it takes to say, for every voxel, which part of its whole it is in."""
    some = parts > 0
    return float((parts[some] * np.log2(wholes[some] / parts[some])).sum())


def _spread(parts: Indices) -> float:
    """The same for the other mask's background, which is the whole of these parts."""
    return _bits(parts, np.full_like(parts, parts.sum()))

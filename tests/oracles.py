"""Slow, plain references for the score. They share no code with the product."""

import warnings
from itertools import combinations, product

import cc3d
import numpy as np
import surface_distance
from skimage.metrics import variation_of_information


def surface_dice(prediction, label, tolerance, spacing):
    if not (prediction.any() and label.any()):
        return float(prediction.any() == label.any())
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        distances = surface_distance.compute_surface_distances(label, prediction, spacing)
    return surface_distance.compute_surface_dice_at_tolerance(distances, tolerance)


def voi(prediction, label, connectivity):
    union = prediction | label
    if not union.any():
        return 0, 0
    labelled = [cc3d.connected_components(mask, connectivity=connectivity)[union] for mask in (label, prediction)]
    return tuple(variation_of_information(*labelled))


def _cells(shape, dimension):
    """Each cell of a dimension as the set of its corners, in the official raster order."""
    spans = list(combinations(range(3), dimension))[:: -1 if dimension == 2 else 1]
    for corner, span in product(np.ndindex(shape), spans):
        if all(corner[axis] + 1 < shape[axis] for axis in span):
            yield frozenset(product(*[(c, c + 1) if axis in span else (c,) for axis, c in enumerate(corner)]))


def _deaths(mask, union, dimension):
    """The cells outside `union` that kill a feature born in `mask`, by plain reduction of the boundary matrix."""
    levels = np.where(mask, 0, np.where(union, 1, 2))

    def level(cell):
        return max(levels[corner] for corner in cell)

    faces = sorted(_cells(mask.shape, dimension), key=level)
    rows = {face: row for row, face in enumerate(faces)}
    reduced, deaths = {}, set()
    for cell in sorted(_cells(mask.shape, dimension + 1), key=level):
        sides = [frozenset(c for c in cell if c[axis] == at) for axis in range(3) for at in {c[axis] for c in cell}]
        column = sum(1 << rows[side] for side in sides if side != cell)
        while column and column.bit_length() in reduced:
            column ^= reduced[column.bit_length()]
        if column:
            reduced[column.bit_length()] = column
            if level(cell) == 2 and level(faces[column.bit_length() - 1]) == 0:
                deaths.add(cell)
    return deaths


def betti_matching(prediction, label, dimension):
    """(matched, predicted, label) in one tile."""
    union = prediction | label
    matched = _deaths(prediction, union, dimension) & _deaths(label, union, dimension)
    return len(matched), len(_deaths(prediction, prediction, dimension)), len(_deaths(label, label, dimension))

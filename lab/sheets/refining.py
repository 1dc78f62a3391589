"""Refining all the surfaces together, under a least spacing."""

from dataclasses import replace

import numpy as np

from ..kernels.bits import Mask
from ..kernels.filters import Floats
from ..kernels.relaxation import Forces, find_facing, moved_facing, relax
from ..kernels.surfels import connected, fitted_normals, smoothed_normals
from ..kernels.vectors import Numbers, dots, units
from .pieces import FEWEST_SURFELS
from .ridges import CLEAR, Prediction, Surfels

_STIFFNESS = 3.0  # the pull of a neighbour at a stiffness of 1; that of a clear ridge is 1
_INERTIA = 0.005  # the pull of the place that the field gave a surfel, so that none drifts freely
_FLANK_WEIGHT = 0.3  # a bundle's face places its outer sheet less surely than a ridge does
_PUSH, _CENTRING = 0.5, 0.85  # see `Forces`
_CLEAR_SPACING = 0.7  # of the least spacing, where both sheets are clear
_BEND = 0.99  # the cosine by which smoothing may turn a clear ridge's normal
_ROUNDS, _SWEEPS, _SMOOTHING = 3, 25, 5
_SIGHT = 3.0  # strides, within which a surfel looks for the next sheet
_SPIKE = 0.9  # the cosine between a surfel and the mean of its neighbours


def refine(surfels: Surfels, neighbours: Numbers, prediction: Prediction, stiffness: float) -> tuple[Surfels, Floats]:
    """Move all the surfaces together: smooth, on their ridges, sharing out each bundle, and a spacing apart.

    Returns them with each surfel's distance to the nearest other sheet.
    """
    scale, positions, normals = prediction.scale, surfels.positions, surfels.normals
    clear = surfels.strengths > 0.5
    unsure = np.flatnonzero(~clear).astype(np.int32)
    weights = surfels.strengths**2 * np.where(surfels.on_flank, _FLANK_WEIGHT, 1).astype(np.float32)
    # Closer than this, two sheets could not be drawn apart.
    spacings = np.maximum(scale.spacing * np.where(clear, _CLEAR_SPACING, 1), 4.0).astype(np.float32)
    normals = _smoothed(normals, neighbours, clear, _SMOOTHING)
    facing = find_facing(positions, normals, surfels.sheets, prediction.shape, _SIGHT * scale.stride)
    for rounds_left in reversed(range(_ROUNDS)):
        targets = dots(surfels.positions - positions, normals)
        # A weak ridge that the smooth sheet has left was an outlier. A clear one keeps its hold.
        trust = weights / (1 + ~clear * (targets / np.float32(scale.unit)) ** 2) + np.float32(_INERTIA)
        forces = Forces(targets, trust, _STIFFNESS * stiffness, spacings, _PUSH, unsure, scale.thickness, _CENTRING)
        shifts = relax(positions, normals, neighbours, facing, prediction.brightness, forces, _SWEEPS)
        positions = positions + np.clip(shifts, -scale.stride, scale.stride)[:, None] * normals
        normals = fitted_normals(positions, normals, neighbours)
        normals = _smoothed(normals, neighbours, clear, _SMOOTHING if rounds_left else 1)
        facing = moved_facing(facing, positions, normals)
    return replace(surfels, positions=positions, normals=normals), np.minimum(*facing.gaps.T)


def _smoothed(normals: Floats, neighbours: Numbers, clear: Mask, rounds: int) -> Floats:
    """Smoothing that would turn a clear ridge's normal far is flattening a fold, so there it is left undone."""
    smoothed = smoothed_normals(normals, neighbours, rounds)
    folded = np.minimum((1 - dots(normals, smoothed)) / np.float32(1 - _BEND), 1) * clear
    return units(smoothed + folded[:, None] * (normals - smoothed))


def in_line(surfels: Surfels, neighbours: Numbers) -> Mask:
    """Leaves out fins, which are a few surfels that stand out of their sheet, and spikes that no clear ridge holds."""
    parts = connected(neighbours, surfels.sheets)
    smooth = dots(surfels.normals, smoothed_normals(surfels.normals, neighbours, 1)) > _SPIKE
    return np.asarray((np.bincount(parts)[parts] >= FEWEST_SURFELS) & (smooth | (surfels.strengths > CLEAR)))

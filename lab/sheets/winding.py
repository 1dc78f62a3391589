"""Sheets that wind round the scroll's axis.

No layer field has a spiral as a level set, and no order of whole sheets has one lying on itself. So such a volume is
traced as two halves, in each of which the turns are separate arcs.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..kernels.bits import Mask
from ..kernels.filters import Floats
from ..kernels.vectors import dots, lengths
from ..kernels.words import Indices
from .layers import Layering
from .pieces import Rims, find_pieces
from .ridges import Prediction, Surfels

_ROUND = 0.25  # the length of a sheet's mean normal, below which it goes all the way round
_COVERED = 0.3  # of a turn must lie against the next
_SEAM = 1.5  # pairs of surfels for each stride, which is half of what an unbroken seam has
_OVERLAP = 0.3  # the sine of the angle by which each half sees into the other


def winds(surfels: Surfels, rims: Rims, prediction: Prediction) -> bool:
    """Whether a sheet goes all the way round, and then on as the sheet that lies on it. Linking leaves a spiral so."""
    is_round, stride = _goes_round(surfels), prediction.scale.stride
    if not is_round.any():
        return False

    def count(one: Indices, other: Indices) -> Floats:
        table = np.zeros((surfels.count, surfels.count), np.float32)
        np.add.at(table, (surfels.sheets[one], surfels.sheets[other]), 1)
        return np.asarray(table + table.T)

    seams, stacked = count(*rims.seams(surfels, stride)), count(*surfels.stacked()[:2])
    is_turn = is_round[:, None] & (stacked > _COVERED * surfels.totals()[:, None])
    # An axis runs right through the volume. A mere curl does not.
    return bool(seams[np.triu(is_turn | is_turn.T, 1)].sum() > _SEAM * min(prediction.shape) / stride)


def _goes_round(surfels: Surfels) -> Mask:
    sums = np.column_stack([surfels.totals(surfels.areas * part) for part in surfels.normals.T])
    return np.asarray(lengths(sums) < _ROUND * surfels.totals(surfels.areas))


@dataclass(frozen=True)
class Half:
    """Where the layers face one way. Unlike a plane, its border follows an axis that leans or wanders."""

    whole: Surfels
    """The sheets of both halves. Without the other's directions, a field would flatten the innermost turns."""
    layering: Layering
    direction: Floats

    def holds(self, positions: Floats) -> Mask:
        return self._facing(positions) >= 0

    def pieces(self, ridges: Surfels, prediction: Prediction) -> Surfels:
        """Those of this half and a little past it, facing as the whole does."""
        pieces = find_pieces(ridges.take(self._facing(ridges.positions) > -_OVERLAP), prediction)
        agreement = pieces.totals(dots(self.layering.at(pieces.positions), pieces.normals))
        return replace(pieces, normals=pieces.normals * np.copysign(1, agreement)[pieces.sheets, None])

    def _facing(self, positions: Floats) -> Floats:
        return dots(self.layering.at(positions), self.direction)


def halves(surfels: Surfels, prediction: Prediction) -> tuple[Half, Half]:
    layering = Layering.of(surfels, prediction, 3 * prediction.scale.stride)
    normals = surfels.normals[_goes_round(surfels)[surfels.sheets]]
    direction = np.linalg.eigh(np.einsum("ni,nj", normals, normals))[1][:, -1]
    return Half(surfels, layering, direction), Half(surfels, layering, -direction)

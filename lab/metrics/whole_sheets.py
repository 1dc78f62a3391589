"""How many of a label's sheets a mask recovers whole. The official score barely notices fused or broken sheets."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..kernels.bits import BitMask
from ..kernels.components import label
from ..kernels.nearest import nearest_voxels
from .scorer import Scorer

_RIM = 3  # voxels that labels ignore, so that a join there cannot be judged
_SMALLEST = 3000  # voxels of a sheet that counts
_REACH = 7.99  # voxels, from a sheet to the piece that stands for it
_SAMPLING = 17
_MOST, _LITTLE = 0.85, 0.15


class WholeSheets(NamedTuple):
    """How many sheets were recovered whole, out of how many."""

    whole: int
    total: int

    @classmethod
    def summed(cls, cases: Collection["WholeSheets"]) -> "WholeSheets":
        """Those of several cases together."""
        return cls(sum(case.whole for case in cases), sum(case.total for case in cases))

    @property
    def text(self) -> str:
        """Such as `102 of 112`."""
        return f"{self.whole:,} of {self.total:,}"


class SheetCounter:
    """Counts the whole sheets of many masks against one label's surface."""

    def __init__(self, surface: BitMask) -> None:
        self._shape = np.maximum(np.subtract(surface.shape, 2 * _RIM), 1)
        sheets = label(self._inner(surface), 26)
        large = sheets.sizes >= _SMALLEST
        self._samples = sheets.select(large).points()[::_SAMPLING].copy()
        self._sheets, self._total = (np.cumsum(large) - 1)[sheets.at(self._samples)], int(large.sum())

    def _inner(self, mask: BitMask) -> BitMask:
        return mask.window((_RIM,) * 3, self._shape.tolist())

    def __call__(self, mask: BitMask) -> WholeSheets:
        mask = self._inner(mask)
        owners = label(mask, 26).at(nearest_voxels(mask, self._samples, _REACH))
        span = owners.max(initial=0) + 1
        pairs, counts = np.unique((self._sheets * span + owners)[owners >= 0], return_counts=True)
        sheets, pieces = np.divmod(pairs, span)
        shares = counts / np.bincount(self._sheets)[sheets]
        alone = np.bincount(pieces, shares >= _LITTLE)[pieces] == 1
        return WholeSheets(int(np.count_nonzero(alone & (shares >= _MOST))), self._total)


def whole_sheets(prediction: ArrayLike, label: ArrayLike, *, ignore_label: int | None = 2) -> WholeSheets:
    """Count the label's sheets that a prediction recovers whole.

    A sheet is a 26-connected component of the label's surface, of at least 3,000 voxels. Each of its voxels belongs to
    the nearest 26-connected piece of the prediction, if one is less than 8 voxels away. The sheet is whole when one
    piece has 85% of it, and that piece has under 15% of every other sheet. The volume's 3-voxel rim is left out.

    Parameters
    ----------
    prediction : (Z, Y, X) array
        A mask, or probabilities, which are cut at 0.5.
    label : (Z, Y, X) array
        0 for background, 1 for surface and 2 for ignore.
    ignore_label : int, optional
        The label's value for ignore, if that is not 2.

    Returns
    -------
    WholeSheets
        `whole` and `total`.
    """
    scorer = Scorer(label, ignore_label=ignore_label)
    return SheetCounter(scorer.label.surface)(scorer.mask_of(prediction))

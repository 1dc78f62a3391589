"""SurfaceDice: the share of both surfaces that lies within a tolerance of the other."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from surface_distance import lookup_tables

from ..kernels.bits import BitMask
from ..kernels.morphology import ball, dilate
from ..kernels.surface import Surface


@cache
def _areas(spacing: tuple[float, float, float]) -> NDArray[np.float64]:
    """The reference's area of a surface element, by our code for it."""
    voxels = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
    reference_codes = voxels @ lookup_tables.ENCODE_NEIGHBOURHOOD_3D_KERNEL.ravel()
    return np.asarray(lookup_tables.create_table_neighbour_code_to_surface_area(spacing)[reference_codes])


class SurfaceDice:
    """Prepared for one label."""

    def __init__(self, label: BitMask, tolerance: float, spacing: tuple[float, float, float]) -> None:
        self._areas = _areas(spacing)
        self._reach = ball(tolerance, spacing, within=label.shape)
        self._label = Surface(label)
        self._label_codes = self._label.count_codes(self._label.elements)
        self._near_label = dilate(self._label.elements, self._reach)

    def __call__(self, mask: BitMask) -> float:
        surface = Surface(mask)
        codes = surface.count_codes(surface.elements) + self._label_codes
        if not codes.any():
            return 1.0
        # The unmatched elements are the few, so those are counted.
        unmatched = surface.count_codes(surface.elements - self._near_label)
        unmatched += self._label.count_codes(self._label.elements - dilate(surface.elements, self._reach))
        return float(((codes - unmatched) * self._areas).sum() / (codes * self._areas).sum())

"""SurfaceDice: the share of both surfaces that lies within a tolerance of the other."""

import importlib.machinery
import importlib.util
from functools import lru_cache
from types import ModuleType

import numpy as np

from ..kernels.bits import BitMask
from ..kernels.morphology import ball, dilate
from ..kernels.surface import Areas, Surface, areas_of_threes


def _lookup_tables() -> ModuleType:
    """`surface_distance.lookup_tables` alone: its package imports SciPy, which takes longer than a score."""
    package = importlib.util.find_spec("surface_distance")
    spec = package and importlib.machinery.PathFinder.find_spec("lookup_tables", package.submodule_search_locations)
    if not spec or not spec.loader:
        raise ModuleNotFoundError("No module named 'surface_distance'")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@lru_cache(4)
def _areas(spacing: tuple[float, float, float]) -> Areas:
    """The reference's areas of surface elements, by our codes for them."""
    lookup_tables = _lookup_tables()
    voxels = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
    reference_codes = voxels @ lookup_tables.ENCODE_NEIGHBOURHOOD_3D_KERNEL.ravel()
    return areas_of_threes(lookup_tables.create_table_neighbour_code_to_surface_area(spacing)[reference_codes])


class SurfaceDice:
    """Prepared for one label."""

    def __init__(self, label: BitMask, tolerance: float, spacing: tuple[float, float, float]) -> None:
        self._areas = _areas(spacing)
        self._reach = ball(tolerance, spacing, within=label.shape)
        self._label = Surface(label)
        self._label_area = self._label.area(self._areas)
        self._near_label = dilate(self._label.elements, self._reach)

    def __call__(self, mask: BitMask) -> float:
        surface = Surface(mask)
        total = surface.area(self._areas) + self._label_area
        if not total:
            return 1.0
        # The unmatched elements are the few, so those are measured.
        unmatched = surface.area(self._areas, without=self._near_label)
        unmatched += self._label.area(self._areas, without=dilate(surface.elements, self._reach))
        return 1 - unmatched / total

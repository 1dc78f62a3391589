"""The `vesuvius` package's own reader of tifxyz folders. Install the package with `pip install --no-deps vesuvius`."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

import numpy as np

PACKAGE = importlib.util.find_spec("vesuvius")


def read_tifxyz(folder):
    """(rows, columns, 3) of (z, y, x) with NaN where there is no point, and the grid's step."""
    # Without the `__init__` files above it, which import PyTorch and OpenCV.
    parent = sys.modules.setdefault("vesuvius_tifxyz", ModuleType("vesuvius_tifxyz"))
    parent.__path__ = [str(Path(PACKAGE.origin).with_name("tifxyz"))]
    surface = importlib.import_module("vesuvius_tifxyz.reader").read_tifxyz(folder)
    x, y, z, valid = surface[:, :]
    return np.where(valid[..., None], np.stack([z, y, x], axis=-1), np.nan), 1 / surface.get_scale_tuple()[0]

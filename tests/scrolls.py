"""Small stores for the block-wise tests."""

import numpy as np
import zarr
from scipy import ndimage

import sheetlab
from sheetlab import Step, Strategy


def field(seed, shape, sigma=1.2):
    """Blobs of uint8 probability."""
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), sigma)
    return np.rint(255 / (1 + np.exp(-2.5 * noise / noise.std() + 1.5))).astype(np.uint8)


def store(path, values, chunks=8, **options):
    chunks = (chunks,) * 3 if isinstance(chunks, int) else chunks
    zarr.create_array(path, data=values, chunks=chunks, overwrite=True, **options)
    return path


def chain(*steps):
    """Each step is a name, or a name and its parameters."""
    pairs = [(step, {}) if isinstance(step, str) else step for step in steps]
    return Strategy("test", tuple(Step.of(name, **values) for name, values in pairs))


def read(out):
    """The region that was asked for, as 0/1."""
    region = zarr.open_group(out, mode="r").attrs["sheetlab"].get("region", [(None,)] * 3)
    values = zarr.open_array(f"{out}/0", mode="r")[tuple(slice(*ends) for ends in region)]
    assert np.isin(values, (0, 255)).all()
    return values // 255


def in_blocks(path, strategy, block, out="out.zarr", workers=0, **options):
    sheetlab.apply(path, strategy, out, block=block, workers=workers, **options)
    return read(out)

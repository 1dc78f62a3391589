"""Small volumes for tests."""

import numpy as np
from hypothesis import strategies as st
from scipy import ndimage

seeds = st.integers(0, 2**32 - 1)
# Widths on both sides of a word's 64 bits.
shapes = st.tuples(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 2, 5, 9, 63, 64, 65, 128, 131]))


def random_mask(seed, shape):
    """Noise or blobs, of any density."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.random(shape), rng.choice([0, 0, 0.6, 1.2]))
    return field > np.quantile(field, rng.uniform(0.05, 0.95))


masks = st.builds(random_mask, seeds, shapes)


def mask_pairs(shapes=shapes):
    """Two masks of one shape: unrelated, or one a damaged copy of the other."""

    def pair(seed, shape, damage):
        first, second = random_mask(seed, shape), random_mask(seed + 1, shape)
        return first, np.where(np.random.default_rng([seed, 1]).random(shape) < damage, second, first)

    return st.builds(pair, seeds, shapes, st.sampled_from([0.05, 0.2, 1]))


def spiral(shape, pitch, lean=0.0, squash=1.0):
    """For each voxel, the distance to a sheet that winds round the z axis, and the radius. The axis may lean."""
    z, y, x = (
        place - np.float32(size / 2 - 0.3) for place, size in zip(np.indices(shape, "f4", True), shape, strict=True)
    )
    y = squash * (y + lean * z)
    radius = np.hypot(y, x)
    across = (radius - pitch * np.arctan2(y, x) / (2 * np.pi)) % pitch - pitch / 2
    return abs(across) * radius / np.hypot(squash * y, x), radius

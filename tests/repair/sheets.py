"""Clean sheets with known faults, and independent ways to judge a result."""

import cc3d
import gudhi
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

import sheetlab
from sheetlab.kernels.bits import BitMask

POSES = {"square": (0, 0, 0), "tilted": (0.09, 0.2, 0.08), "turned": (0.3, 1.3, -0.2)}


def grid(pose="square", size=64):
    """Coordinates about the volume's middle."""
    return np.einsum(
        "ij,j...->i...", Rotation.from_rotvec(POSES[pose]).as_matrix(), np.indices([size] * 3) - size / 2 + 0.7
    )


def slab(distance, thickness=3):
    return abs(distance) < thickness / 2


def fold(y, x, radius):
    """The distance from a U whose sides run along y."""
    return np.hypot(np.maximum(y - 8, 0), x) - radius


def run(name, mask, probabilities=None, **values):
    """One operation on a mask."""
    from_mask = mask.astype(np.float32) if probabilities is None else probabilities.astype(np.float32)
    step = sheetlab.Step.of(name, **values)
    return step.operation.call(from_mask, BitMask.pack(mask), step.parameters).unpack()


def betti(mask):
    """Components, tunnels and cavities, by gudhi."""
    cubes = gudhi.CubicalComplex(vertices=np.pad(~mask, 1, constant_values=True).astype(float))
    cubes.compute_persistence(homology_coeff_field=2)
    return tuple(cubes.persistent_betti_numbers(0, 0)[:3])


def count(mask):
    return cc3d.connected_components(mask, connectivity=26, return_N=True)[1]


def joins(before, after):
    """Whether a 26-connected component of `after` holds voxels of two of `before`."""
    old, new = (cc3d.connected_components(mask, connectivity=26)[before & after] for mask in (before, after))
    return len(set(zip(old, new, strict=True))) > len(set(new))


def stray(mask, other):
    """The share of `mask` that is not within a voxel of `other`."""
    return (mask & ~ndimage.binary_dilation(other, np.ones((3, 3, 3)))).sum() / mask.sum()

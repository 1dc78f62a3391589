"""Planting faults at known places in a clean label, to see whether `audit` finds them."""

import numpy as np

SPACING = 14
"""The least distance between two planted faults."""


def plant(label: np.ndarray, seed: int, holes: int, bridges: int) -> tuple[np.ndarray, list[tuple[str, np.ndarray]]]:
    """A copy with pinholes of radius 1 to 3 and bridges of radius 0.9 to 2.5, and each one's kind and middle."""
    rng, faulty, planted = np.random.default_rng(seed), label.copy(), []
    surface = np.flatnonzero(label == 1)
    for kind, count, make in (("hole", holes, _hole), ("bridge", bridges, _bridge)):
        for _ in range(200 * count):
            if sum(name == kind for name, _ in planted) == count:
                break
            voxel = np.array(np.unravel_index(rng.choice(surface), label.shape))
            if (voxel < 7).any() or (voxel + 8 > label.shape).any():
                continue
            if not (sheet := _plane(label, voxel)) or not (made := make(label, *sheet, rng)):
                continue
            middle, voxels, value = made
            if all(np.linalg.norm(middle - other) >= SPACING for _, other in planted):
                faulty[tuple(voxels.T)] = value
                planted.append((kind, middle))
    return faulty, planted


def _plane(label: np.ndarray, voxel: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The sheet's middle and normal at a voxel, if it is whole there."""
    from scipy import ndimage

    window = label[tuple(slice(at - 7, at + 8) for at in voxel)]
    parts, _ = ndimage.label(window == 1)
    points = np.argwhere(parts == parts[7, 7, 7]) - 7
    points = points[np.linalg.norm(points, axis=1) <= 7]
    centre = points.mean(axis=0)
    normal = np.linalg.eigh(np.cov(points.T))[1][:, 0] if len(points) > 300 else None
    if normal is None or np.linalg.norm(np.cross(centre, normal)) > 0.4:
        return None
    return voxel + normal * (centre @ normal), normal


def _rod(start: np.ndarray, direction: np.ndarray, length: float, radius: float) -> np.ndarray:
    reach = int(length + radius) + 2
    voxels = np.indices((2 * reach + 1,) * 3).reshape(3, -1).T - reach + np.rint(start).astype(int)
    along = (voxels - start) @ direction
    across = np.linalg.norm(voxels - start - along[:, None] * direction, axis=1)
    return voxels[(along >= 0) & (along <= length) & (across <= radius)]


def _hole(label, middle, normal, rng):
    voxels = _rod(middle - 3 * normal, normal, 6, rng.uniform(1, 3))
    return middle, voxels[label[tuple(voxels.T)] == 1], 0


def _bridge(label, foot, normal, rng):
    """Straight across to the next sheet, if that is within 20 voxels."""
    direction, steps = normal * rng.choice([-1, 1]), np.arange(0, 20, 0.25)
    ray = np.rint(foot + steps[:, None] * direction).astype(int)
    if (ray < 4).any() or (ray + 4 >= label.shape).any():
        return None
    values = label[tuple(ray.T)]
    left = int(np.argmax(values != 1))
    entered = left + 4 + int(np.argmax(values[left + 4 :] != 0))
    if (
        values[entered] != 1
        or values[entered - 1] != 0
        or not _plane(label, np.clip(ray[entered], 7, np.subtract(label.shape, 8)))
    ):
        return None
    voxels = _rod(foot, direction, steps[entered] + 1.5, rng.uniform(0.9, 2.5))
    if (label[tuple(voxels.T)] == 2).any():
        return None
    return foot + direction * (steps[left] + steps[entered]) / 2, voxels, 1

"""Blending overlapping patches into one volume, from memory or from files such as `1101_z0_y96_x96.npy`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, naming
from ..volumes.encoding import ACTIVATED_ALREADY, activate, could_be_logits, decide_encoding, decode
from ..volumes.listing import list_locations, settle_claims
from ..volumes.read import Location
from ..volumes.stored import Shape, shape_text

if TYPE_CHECKING:
    from ..kernels.bits import Mask, Probabilities


_SIGMAS_PER_SIDE = 8  # as in nnU-Net
_NAME = re.compile(r"(.+?)[._-]z?(\d+)[_-]y?(\d+)[_-]x?(\d+)\.\D.*", re.IGNORECASE)


class Stitcher:
    """A weighted mean of patches. A patch counts most at its centre, where the model saw the most context."""

    def __init__(self, shape: Shape) -> None:
        self._mean = np.zeros(shape, np.float32)
        self._weight = np.zeros(shape, np.float32)

    def add(self, patch: "Probabilities", corner: Sequence[int]) -> None:
        """Blend in a patch whose first voxel is at `corner`. What overhangs the far faces is dropped as padding."""
        if not all(0 <= start < length for start, length in zip(corner, self._mean.shape, strict=True)):
            raise InputError(f"the corner {tuple(corner)} lies outside the volume of {shape_text(self._mean.shape)}")
        box = tuple(slice(start, start + length) for start, length in zip(corner, patch.shape, strict=True))
        mean, total = self._mean[box], self._weight[box]
        inside = tuple(map(slice, mean.shape))
        weight = _bell(patch.shape)[inside]
        # A running mean, unlike a ratio of sums, returns exactly the value that overlapping patches agree on.
        for z, values in enumerate(patch[inside]):  # slice by slice, to stay in the CPU's cache
            total[z] += weight[z]
            mean[z] += (values - mean[z]) * (weight[z] / total[z])

    def finish(self) -> tuple["Probabilities", "Mask | None"]:
        """The blend, which is 0 where no patch covered it, and those voxels if there are any."""
        return np.clip(self._mean, 0, 1, out=self._mean), None if self._weight.all() else self._weight == 0


@lru_cache(maxsize=2)
def _bell(shape: Shape) -> "Probabilities":
    z, y, x = (np.exp(-0.5 * ((np.arange(n) - (n - 1) / 2) * _SIGMAS_PER_SIDE / n) ** 2) for n in shape)
    return np.asarray(z[:, None, None] * np.outer(y, x), np.float32)


@dataclass(frozen=True)
class Patch:
    location: Location
    corner: Shape = (0, 0, 0)


def list_patches(path: Path, channel: int | None = None) -> dict[str, tuple[Patch, ...]]:
    """Each case's patches, in the order of their corners."""
    claims = defaultdict(list)
    for location in list_locations(path):
        match = _NAME.fullmatch(location.name)
        if not match:
            raise InputError(f"{location}: its name gives no corner; name each patch like ID_z0_y96_x96.npy")
        claims[match[1], (int(match[2]), int(match[3]), int(match[4]))].append(replace(location, channel=channel))
    patches = defaultdict(list)
    for (name, corner), locations in sorted(claims.items()):
        patches[name].append(Patch(settle_claims(f"{name} at {corner}", locations), corner))
    return {name: tuple(found) for name, found in patches.items()}


def enclosing_shape(patches: Sequence[Patch]) -> Shape:
    """The shape of the smallest volume that holds the patches."""
    ends = [np.add(patch.corner, patch.location.header.axes.shape).tolist() for patch in patches]
    z, y, x = map(max, zip(*ends, strict=True))
    return z, y, x


def stitch_patches(
    patches: Sequence[Patch], shape: Shape, activation: str | None, encoding: str | None
) -> tuple["Probabilities", "Mask | None"]:
    """One case's probabilities, and the voxels that no patch covered."""
    # The patches are one volume, so they share one encoding: alone, a dim one would pass for a mask.
    with naming(f"the patches of {patches[0].location}"):
        encoding = "" if activation else patches[0].location.encoding or decide_encoding(_surfaces(patches), encoding)
    stitcher, any_logits = Stitcher(shape), False
    for patch in patches:
        with patch.location.open() as stored:
            if activation:
                logits = stored.read()
                any_logits = any_logits or could_be_logits(logits)
                stitcher.add(activate(logits, activation, stored.axes), patch.corner)
            else:
                stitcher.add(decode(stored.read_surface(), encoding), patch.corner)
    if activation and not any_logits:
        raise InputError(f"{patches[0].location}: {ACTIVATED_ALREADY}")
    return stitcher.finish()


def _surfaces(patches: Sequence[Patch]) -> Iterator[NDArray[Any]]:
    for patch in patches:
        with patch.location.open() as stored:
            surface = stored.read_surface()
        yield surface

"""Patches on disk: files named by their case and corner, such as `1101_z0_y96_x96.npy`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from ..errors import InputError
from ..volumes.activation import activate
from ..volumes.encoding import decide_encoding, decode
from ..volumes.listing import list_locations, settle_claims
from ..volumes.read import Location
from ..volumes.stored import Axes, Shape, naming
from .stitcher import Stitcher

if TYPE_CHECKING:
    from ..kernels.bits import Mask, Probabilities

_NAME = re.compile(r"([^.]+?)[._-]z?(\d+)[_-]y?(\d+)[_-]x?(\d+)\..+", re.IGNORECASE)


@dataclass(frozen=True)
class Patch:
    location: Location
    corner: Shape = (0, 0, 0)


def list_patches(path: Path) -> dict[str, tuple[Patch, ...]]:
    """Each case's patches, in the order of their corners."""
    claims = defaultdict(list)
    for location in list_locations(path):
        match = _NAME.fullmatch(location.name)
        if not match:
            raise InputError(f"{location}: its name gives no corner; name each patch like ID_z0_y96_x96.npy")
        claims[match[1], (int(match[2]), int(match[3]), int(match[4]))].append(location)
    patches = defaultdict(list)
    for (name, corner), locations in sorted(claims.items()):
        patches[name].append(Patch(settle_claims(f"{name} at {corner}", locations), corner))
    return {name: tuple(found) for name, found in patches.items()}


def extent(patches: Sequence[Patch]) -> Shape:
    """The shape of the smallest volume that holds the patches."""
    ends = []
    for patch in patches:
        with patch.location.open() as stored:
            ends.append([start + n for start, n in zip(patch.corner, Axes.of(stored.shape).shape, strict=True)])
    z, y, x = map(max, zip(*ends, strict=True))
    return z, y, x


def stitch_patches(
    patches: Sequence[Patch], shape: Shape, activation: str | None, encoding: str | None
) -> tuple["Probabilities", "Mask | None"]:
    """One case's probabilities, and the voxels that no patch covered."""
    # The patches are one volume, so they share one encoding: alone, a dim one would pass for a mask.
    with naming(f"the patches of {patches[0].location}"):
        encoding = "" if activation else decide_encoding(_surfaces(patches), encoding)
    stitcher = Stitcher(shape)
    for patch in patches:
        with patch.location.open() as stored:
            if activation:
                stitcher.add(activate(stored.read(), activation), patch.corner)
            else:
                stitcher.add(decode(stored.read_surface(), encoding), patch.corner)
    return stitcher.finish()


def _surfaces(patches: Sequence[Patch]) -> Iterator[NDArray[Any]]:
    for patch in patches:
        with patch.location.open() as stored:
            surface = stored.read_surface()
        yield surface

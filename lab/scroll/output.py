"""The result: an OME-Zarr 0.4 mask in zarr format 2, as scrolls are published."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import Blosc

from ..kernels.bits import BitMask, Box
from ..volumes.stores import STAMP, Store
from .grid import Grid, Index, corner_of, shape_of, whole
from .workspace import Fill, Scratch, Summary

_CODEC = Blosc("zstd", clevel=1, shuffle=Blosc.BITSHUFFLE)


def chunk_side(block: int) -> int:
    """A divisor of the block, so that no two workers share a chunk: as near to the published 192 as there is one."""
    return min((side for side in range(1, block + 1) if not block % side), key=lambda side: abs(np.log(side / 192)))


@dataclass(frozen=True)
class OutputFiles:
    folder: Path
    side: int
    scratch: Scratch

    def save(self, index: Index, box: Box, mask: BitMask) -> Summary:
        """Write a block's chunks that hold anything."""
        # Not through zarr, which takes five times as long, and leaves its drafts among the chunks when it is killed.
        chunks = Grid.regular(mask.shape, [self.side] * 3, "chunk")
        for cell in chunks.cells_in(whole(mask.shape)):
            chunk = mask.window(corner_of(chunks.box(cell)), [self.side] * 3)
            if chunk.any():
                key = np.floor_divide(corner_of(box), self.side) + cell
                self.scratch.write(self.folder.joinpath("0", *map(str, key)), _CODEC.encode(chunk.unpack()))
        return Summary(Fill.MIXED, voxels=mask.count())


def write_metadata(folder: Path, side: int, like: Store, region: Box, stamp: Mapping[str, Any]) -> None:
    """Make the chunks in `folder` a volume that lies where `region` of `like` does."""
    import zarr

    scale = like.voxel_size or (1.0, 1.0, 1.0)
    origin = np.add(like.origin or 0.0, np.multiply(scale, corner_of(region)))
    placement: list[dict[str, Any]] = [{"type": "scale", "scale": list(scale)}]
    if origin.any():
        placement.append({"type": "translation", "translation": origin.tolist()})
    axes = [
        {"name": name, "type": "space", **({"unit": unit} if unit else {})}
        for name, unit in zip("zyx", like.units, strict=True)
    ]
    multiscale = {"version": "0.4", "axes": axes, "datasets": [{"path": "0", "coordinateTransformations": placement}]}
    for stale in folder.glob(".z*"), folder.glob("0/.z*"):  # of a run that was killed just here
        for path in stale:
            path.unlink()
    zarr.create_array(
        folder / "0",
        shape=shape_of(region),
        dtype=np.uint8,
        chunks=(side,) * 3,
        compressors=_CODEC,
        fill_value=0,
        zarr_format=2,
        chunk_key_encoding={"name": "v2", "separator": "/"},
    )
    zarr.create_group(folder, zarr_format=2, attributes={"multiscales": [multiscale], STAMP: dict(stamp)})

"""Writing masks as TIFF or zarr, each stamped so that only sheetlab's own output is ever replaced."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..io.files import replacing
from .cache import write_volume
from .stores import FORMAT, STAMP

if TYPE_CHECKING:
    from ..kernels.bits import Mask


def write_mask(path: Path, mask: "Mask", strategy: Mapping[str, Any], uncovered: "Mask | None" = None) -> None:
    """A uint8 0/1 volume that records its strategy. A TIFF has a page a z slice, and no place for `uncovered`."""
    import tifffile

    stamp = {"format": FORMAT, "encoding": "mask", "strategy": dict(strategy)}
    if path.suffix.lower() == ".zarr":
        write_volume(path, mask.view(np.uint8), stamp, uncovered=uncovered)
        return
    # Deflate packs a mask nearly as small as LZW does, in under half the time, and Pillow reads both.
    # The description is in tifffile's own form, but left to write it, tifffile drops a last axis of length one.
    with replacing(path) as draft:
        tifffile.imwrite(
            draft,
            mask.view(np.uint8),
            photometric="minisblack",
            compression="zlib",
            compressionargs={"level": 4},
            maxworkers=1,
            metadata=None,
            description=json.dumps({"shape": mask.shape, STAMP: stamp}),
        )

"""Users' files into the cache: activated, then stitched, then fused, as far as is asked."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..io.claim import Claim
from ..volumes.cache import Encoded, Origin, add_to_cache, read_uncovered
from ..volumes.cases import common_shape, load_encoded, load_prediction
from ..volumes.encoding import activate, decode
from ..volumes.fusion import Fusion
from ..volumes.listing import CaseIds, by_case, find_predictions, list_volumes
from ..volumes.read import Location
from ..volumes.stored import Shape, check_size, naming
from .stitching import Patch, extent, list_patches, stitch_patches

if TYPE_CHECKING:
    from ..kernels.bits import Mask, Probabilities


@dataclass(frozen=True)
class Parts:
    """What one cached volume is made of."""

    shape: Shape
    sources: Mapping[str, tuple[Patch, ...]]
    """Without stitching, a source's whole volume is its one patch."""

    @property
    def voxels(self) -> int:
        return math.prod(self.shape) * len(self.sources)


@dataclass(frozen=True)
class Conversion:
    """What `ingest` does to each case."""

    activation: str | None
    encoding: str | None
    fusion: Fusion | None
    stitch: bool
    shape: Shape | None
    """Of a stitched volume, where its patches do not decide it."""

    def find(self, sources: Mapping[str, Path], only: CaseIds | None) -> dict[str, Parts]:
        """Each case's parts. Without a fusion, the sources' cases are pooled."""
        if self.stitch:
            patches = {source: list_patches(path.absolute()) for source, path in sources.items()}
            cases = by_case(patches, only, sources, pooled=not self.fusion)
            return {name: Parts(self._stitched_shape(name, found), found) for name, found in cases.items()}
        if self.fusion:
            volumes = find_predictions(sources, only).cases
        else:
            volumes = by_case({name: list_volumes(path) for name, path in sources.items()}, only, sources, pooled=True)
        return {
            name: Parts(common_shape(list(found.values())), {key: (Patch(found[key].absolute()),) for key in found})
            for name, found in volumes.items()
        }

    def _stitched_shape(self, name: str, sources: Mapping[str, tuple[Patch, ...]]) -> Shape:
        shape = self.shape or extent([patch for patches in sources.values() for patch in patches])
        with naming(f"{next(iter(sources))}, case {name}"):
            check_size(shape, "corners count voxels from the case's own first voxel")
        return shape

    def origin(self, parts: Parts) -> Origin:
        locations = [patch.location for patches in parts.sources.values() for patch in patches]
        inputs = parts.sources if self.stitch else map(str, locations)
        options = {
            "activation": self.activation,
            "encoding": self.encoding,
            "stitched": list(parts.shape) if self.stitch else None,
            "fusion": self.fusion.model_dump(mode="json") if self.fusion else None,
        }
        return Origin([str(Path(name).resolve()) for name in inputs], [place.path for place in locations], options)

    def ingest(self, claim: Claim, task: tuple[str, Parts]) -> None:
        name, parts = task
        origin = self.origin(parts).to_data()
        add_to_cache(claim, name, origin, self._convert(parts))

    def _convert(self, parts: Parts) -> Encoded:
        if not (self.stitch or self.activation or self.fusion):
            ((patch,),) = parts.sources.values()
            return *_compact(patch.location, self.encoding), read_uncovered([patch.location])
        volumes, gaps = {}, []
        for source in self.fusion.sources if self.fusion else parts.sources:
            volumes[source], gap = self._assemble(parts.sources[source], parts.shape)
            if gap is not None:
                gaps.append(gap)
        fused = self.fusion(volumes) if self.fusion else next(iter(volumes.values()))
        return fused, "probability", np.logical_or.reduce(gaps) if gaps else None

    def _assemble(self, patches: Sequence[Patch], shape: Shape) -> tuple["Probabilities", "Mask | None"]:
        if self.stitch:
            return stitch_patches(patches, shape, self.activation, self.encoding)
        location = patches[0].location
        if not self.activation:
            return load_prediction(location, self.encoding), read_uncovered([location])
        with location.open() as stored:
            return activate(stored.read(), self.activation), None


def _compact(location: Location, encoding: str | None) -> tuple[NDArray[Any], str]:
    """A checked prediction in the narrowest type that gives back the very same probabilities."""
    values, encoding = load_encoded(location, encoding)
    with naming(location):
        probabilities = decode(values, encoding)
    if encoding in ("uint8", "uint16"):
        return values.astype(encoding, copy=False), encoding
    if encoding == "probability":
        return probabilities.astype(np.float16 if values.itemsize == 2 else np.float32, copy=False), encoding
    return probabilities.astype(np.uint8), "mask"

"""Users' files into the cache: activated, then stitched, then fused, then transposed, as far as is asked."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, naming
from ..io.claim import Claim
from ..volumes.cache import Encoded, Origin, add_to_cache, read_uncovered
from ..volumes.cases import common_shape
from ..volumes.encoding import ACTIVATED_ALREADY, activate, could_be_logits, never_predicted
from ..volumes.fusion import Fusion
from ..volumes.listing import CaseIds, Listing, by_case, find_predictions, list_volumes
from ..volumes.predictions import Prediction, folder_encoding, may_mislead, read_prediction, settle_encodings
from ..volumes.stored import Shape, check_size
from .stitching import Patch, enclosing_shape, list_patches, stitch_patches

if TYPE_CHECKING:
    from ..kernels.bits import Mask, Probabilities


@dataclass(frozen=True)
class CaseInputs:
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
    channel: int | None
    transpose: tuple[int, ...]

    def find(self, sources: Mapping[str, Path], only: CaseIds | None) -> dict[str, CaseInputs]:
        """Each case's parts. Without a fusion, the sources' cases are pooled."""
        if self.stitch:
            patches = {
                name: self._settled(list_patches(path.absolute(), self.channel)) for name, path in sources.items()
            }
            cases = by_case(patches, only, sources, pooled=not self.fusion)
            return {name: CaseInputs(self._stitched_shape(name, found), found) for name, found in cases.items()}
        if self.fusion:
            listing = find_predictions(sources, only, self.channel)
        else:
            volumes = {name: list_volumes(path, self.channel) for name, path in sources.items()}
            listing = Listing(dict(sources), volumes, by_case(volumes, only, sources, pooled=True))
        settled = listing.cases if self.activation else settle_encodings(listing.cases, listing.volumes, self.encoding)
        parts = {}
        for name, found in settled.items():
            shape = common_shape(list(listing.cases[name].values()))
            parts[name] = CaseInputs(
                shape, {source: (Patch(location.absolute()),) for source, location in found.items()}
            )
        return parts

    def _settled(self, cases: Mapping[str, tuple[Patch, ...]]) -> Mapping[str, tuple[Patch, ...]]:
        """A source's patches, under the encoding of them all."""
        locations = [patch.location for patches in cases.values() for patch in patches]
        if self.activation or len(cases) == 1 or not may_mislead(locations[0], self.encoding):
            return cases
        encoding = folder_encoding(locations, self.encoding, apart=False)
        return {
            name: tuple(replace(patch, location=replace(patch.location, encoding=encoding)) for patch in patches)
            for name, patches in cases.items()
        }

    def _stitched_shape(self, name: str, sources: Mapping[str, tuple[Patch, ...]]) -> Shape:
        shape = self.shape or enclosing_shape([patch for patches in sources.values() for patch in patches])
        with naming(f"{next(iter(sources))}, case {name}"):
            check_size(shape, "corners count voxels from the case's own first voxel")
        return shape

    def origin(self, parts: CaseInputs) -> Origin:
        locations = [patch.location for patches in parts.sources.values() for patch in patches]
        inputs = parts.sources if self.stitch else map(str, locations)
        options = {
            "activation": self.activation,
            "encoding": self.encoding or next((place.encoding for place in locations if place.encoding), None),
            "channel": self.channel,
            "transpose": list(self.transpose),
            "stitched": list(parts.shape) if self.stitch else None,
            "fusion": self.fusion.model_dump(mode="json") if self.fusion else None,
        }
        return Origin([str(Path(name).resolve()) for name in inputs], [place.path for place in locations], options)

    def ingest(self, claim: Claim, task: tuple[str, CaseInputs]) -> None:
        name, parts = task
        origin = self.origin(parts).to_data()
        values, encoding, uncovered = self._convert(parts)
        uncovered = None if uncovered is None else uncovered.transpose(self.transpose)
        add_to_cache(claim, name, origin, (values.transpose(self.transpose), encoding, uncovered))

    def _convert(self, parts: CaseInputs) -> Encoded:
        if not (self.stitch or self.activation or self.fusion):
            ((patch,),) = parts.sources.values()
            return *_compact(read_prediction(patch.location, self.encoding)), read_uncovered([patch.location])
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
            return read_prediction(location, self.encoding).probabilities, read_uncovered([location])
        with location.open() as stored:
            logits = stored.read()
            if logits.any() and not could_be_logits(logits):
                raise InputError(ACTIVATED_ALREADY)
            probabilities = activate(logits, self.activation, stored.axes)
            uncovered = never_predicted(logits, stored.axes)
        probabilities[uncovered] = 0
        return probabilities, uncovered


def _compact(prediction: Prediction) -> tuple[NDArray[Any], str]:
    """The narrowest type that gives back the very same probabilities."""
    values, encoding = prediction.values, prediction.encoding
    if encoding in ("uint8", "uint16"):
        return values.astype(encoding, copy=False), encoding
    if encoding == "probability":
        return prediction.probabilities.astype(np.float16 if values.itemsize == 2 else np.float32, copy=False), encoding
    return prediction.probabilities.astype(np.uint8), "mask"

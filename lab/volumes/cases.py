"""Cases: predictions and labels paired by id."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from ..errors import InputError, some
from ..io.files import PathLike
from ..io.identity import content_digest, signature
from ..kernels.threads import cached
from .cache import read_uncovered
from .encoding import known_encoding
from .fusion import Fusion
from .labels import AxisCheck, checked_label
from .listing import CaseIds, Listing, Sources, find_predictions, is_collection, list_volumes
from .predictions import read_prediction, settle_encodings
from .read import ORIENTED, Location, suffix_of
from .stored import Shape, shape_text

if TYPE_CHECKING:
    from ..kernels.bits import Mask, Probabilities


@dataclass(frozen=True)
class Case:
    """Where one case's files are. It holds no voxels, so it is cheap to send to a worker."""

    id: str
    shape: Shape
    sources: tuple[tuple[str, Location], ...]
    """Each source's name and its prediction."""
    label: Location | None = None
    encoding: str | None = None

    @property
    def paths(self) -> tuple[Path, ...]:
        """The files and stores that hold its data."""
        locations = [*dict(self.sources).values(), self.label]
        return tuple(location.path for location in locations if location)

    def from_source(self, name: str) -> "Case":
        """The case with just one of its sources."""
        case = replace(self, sources=((name, dict(self.sources)[name]),))
        vars(case)["_axis_check"] = self._axis_check  # the label is read only once
        return case

    @cached
    def _axis_check(self) -> AxisCheck:
        names = [location.name for location in [*dict(self.sources).values(), self.label] if location]
        return AxisCheck(self.shape, mirrored=any(suffix_of(name) in ORIENTED for name in names))

    def load_probabilities(self, fusion: Fusion | None = None) -> "Probabilities":
        """The prediction, fused as `fusion` says. Without one, several sources give the mean that plans describe."""
        locations = dict(self.sources)
        if fusion is None and len(locations) == 1:
            return self._load(self.sources[0][1])
        fusion = fusion or Fusion.of("mean", dict.fromkeys(locations, 1))
        check_fusion(fusion, locations)
        loaded = _loaded_sources(self, signature(self.paths) or content_digest(self.paths))
        for name in fusion.sources:
            if name not in loaded:
                loaded[name] = self._load(locations[name])
        return fusion(loaded) if len(fusion.sources) > 1 else fusion(loaded).copy()

    def _load(self, location: Location) -> "Probabilities":
        probabilities = read_prediction(location, self.encoding).probabilities
        self._require_shape(location, probabilities)
        if self.label:
            self._axis_check.add_prediction(str(location), probabilities)
        return probabilities

    def load_label(self, ignore_label: int | None = 2) -> NDArray[Any]:
        """The label's own values: 0, 1 and `ignore_label`. They are uint8 where `ignore_label` fits in that."""
        if self.label is None:
            raise InputError(f"case {self.id} has no label")
        with self.label.open() as stored:
            label = checked_label(stored.read_surface(), ignore_label)
        self._require_shape(self.label, label)
        self._axis_check.add_label(label)
        return label

    def _require_shape(self, location: Location, volume: NDArray[Any]) -> None:
        """A case that a run remembers may have been replaced since."""
        if volume.shape != tuple(self.shape):
            raise InputError(f"{location}: has changed from {shape_text(self.shape)} to {shape_text(volume.shape)}")

    def load_uncovered(self) -> "Mask | None":
        """The voxels that no patch covered, in any source."""
        return read_uncovered(location for _, location in self.sources)


class Cases(list[Case]):
    """Cases sorted by id."""

    unused_labels = 0
    """How many labels have no prediction."""

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self[0].sources)

    @property
    def notes(self) -> tuple[str, ...]:
        return (f"Labels without a prediction, skipped: {self.unused_labels}.",) if self.unused_labels else ()

    @property
    def by_id(self) -> dict[str, Case]:
        return {case.id: case for case in self}

    @property
    def voxels(self) -> int:
        """Of the largest case, with all its sources. It sizes a pool of workers."""
        return max(math.prod(case.shape) * len(case.sources) for case in self)


def find_cases(
    predictions: Sources | Listing,
    labels: PathLike | None = None,
    *,
    only: CaseIds | None = None,
    encoding: str | None = None,
) -> Cases:
    """Pair files by id, and check from their headers that each case's shapes agree.

    One prediction file and one label file are a pair whatever their names.
    """
    encoding = known_encoding(encoding)
    listing = predictions if isinstance(predictions, Listing) else find_predictions(predictions, only)
    label_files = {} if labels is None else _find_labels(Path(labels), listing)
    cases = Cases()
    for name, locations in settle_encodings(listing.cases, listing.volumes, encoding).items():
        label = label_files.get(name)
        shape = common_shape(list(listing.cases[name].values()), label)
        sources = tuple((source, location.absolute()) for source, location in locations.items())
        cases.append(Case(name, shape, sources, label and label.absolute(), encoding))
    cases.unused_labels = len(set(label_files).difference(*listing.volumes.values()))
    return cases


def _find_labels(labels: Path, listing: Listing) -> dict[str, Location]:
    sources = list(listing.sources.values())
    if len(sources) > 1 and labels.resolve() in [path.resolve() for path in sources]:
        raise InputError(f"{labels}: the labels would count as a source of predictions; name the predictions' folder")
    found = list_volumes(labels)
    if not any(map(is_collection, [labels, *sources])):
        return dict(zip(listing.cases, found.values(), strict=True))
    if missing := [name for name in listing.cases if name not in found]:
        prediction = next(iter(listing.cases[missing[0]].values()))
        raise InputError(
            f"{prediction}: no label in {labels} for case {some(missing)}; "
            "add the labels, or pick the other cases with `cases=`"
        )
    return found


def check_fusion(fusion: Fusion | None, sources: Collection[str]) -> None:
    """Refuse a fusion that names a source which is not there."""
    if fusion and not set(fusion.sources) <= set(sources):
        raise InputError(
            f"the strategy fuses the sources {some(fusion.sources)}, but the predictions hold {some(list(sources))}; "
            "give a folder with one subfolder for each of those names"
        )


def require_fusion(fusion: Fusion | None, sources: Collection[str]) -> None:
    """Refuse to make one prediction of several sources unasked: they may be checkpoints, or a backup."""
    check_fusion(fusion, sources)
    if fusion is None and len(sources) > 1:
        raise InputError(
            f"the predictions hold the sources {some(list(sources))}; name the folder of one, or fuse them: "
            "with `sheetlab.ingest(fuse='mean')`, or with a `fusion` in the strategy"
        )


@lru_cache(maxsize=1)
def _loaded_sources(case: Case, content: str) -> dict[str, "Probabilities"]:
    """The latest case's sources, kept because a sweep fuses them anew for every trial."""
    return {}


def common_shape(predictions: Sequence[Location], label: Location | None = None) -> Shape:
    """The shape of a case's volumes, from their headers."""
    if label and label.header.axes.classes is not None:
        stored = label.header.axes.stored_shape
        raise InputError(f"{label}: a label of shape {stored} has a class or colour axis; save it as (z, y, x)")
    shapes = {location: location.header.axes.shape for location in [*predictions, label] if location}
    shape = shapes[predictions[0]]
    for location, other in shapes.items():
        if other != shape:
            swapped = sorted(other) == sorted(shape)
            raise InputError(
                f"{predictions[0]}: its shape, {shape_text(shape)}, does not match {shape_text(other)} of {location}; "
                + (
                    "put its axes in order with `sheetlab.ingest(transpose=...)`"
                    if swapped
                    else "save both on the same voxel grid"
                )
            )
    return shape

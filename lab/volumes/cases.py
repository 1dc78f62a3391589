"""Cases: predictions and labels paired by id."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, some
from ..io.files import PathLike
from ..io.identity import content_digest, signature
from .cache import read_uncovered
from .encoding import decide_encoding, decode, known_encoding
from .fusion import Fusion
from .listing import CaseIds, Listing, Sources, find_predictions, is_collection, list_volumes
from .read import Location
from .stored import Axes, Shape, naming, shape_text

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

    def load_probabilities(self, fusion: Fusion | None = None) -> "Probabilities":
        """The prediction. Several sources are fused as `fusion` says, or else averaged with equal weights."""
        locations = dict(self.sources)
        if fusion is None and len(locations) == 1:
            return load_prediction(self.sources[0][1], self.encoding)
        fusion = fusion or Fusion.of("mean", dict.fromkeys(locations, 1))
        check_fusion(fusion, locations)
        loaded = _loaded_sources(self, signature(self.paths) or content_digest(self.paths))
        for name in fusion.sources:
            if name not in loaded:
                loaded[name] = load_prediction(locations[name], self.encoding)
        return fusion(loaded) if len(fusion.sources) > 1 else fusion(loaded).copy()

    def load_label(self, ignore_label: int | None = 2) -> NDArray[Any]:
        """The label's own values: 0, 1 and `ignore_label`. They are uint8 where `ignore_label` fits in that."""
        if self.label is None:
            raise InputError(f"case {self.id} has no label")
        with self.label.open() as stored:
            return checked_label(stored.read_surface(), ignore_label)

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
    for name, locations in listing.cases.items():
        label = label_files.get(name)
        shape = common_shape(list(locations.values()), label)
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
            "add the labels, or pick the other cases with --cases"
        )
    return found


def check_fusion(fusion: Fusion | None, sources: Collection[str]) -> None:
    """Refuse a fusion that names a source which is not there."""
    if fusion and not set(fusion.sources) <= set(sources):
        raise InputError(
            f"the strategy fuses the sources {some(fusion.sources)}, but the predictions hold {some(list(sources))}; "
            "give a folder with one subfolder for each of those names"
        )


def load_prediction(location: Location, encoding: str | None = None) -> "Probabilities":
    values, encoding = load_encoded(location, encoding)
    with naming(location):
        return decode(values, encoding)


def load_encoded(location: Location, encoding: str | None = None) -> tuple[NDArray[Any], str]:
    """A prediction's surface channel as it is stored, and the encoding that decodes it."""
    with location.open() as stored:
        values = stored.read_surface()
        return values, stored.stamp.get("encoding") or decide_encoding([values], encoding)


@lru_cache(maxsize=1)
def _loaded_sources(case: Case, content: str) -> dict[str, "Probabilities"]:
    """The latest case's sources, kept because a sweep fuses them anew for every trial."""
    return {}


def common_shape(predictions: Sequence[Location], label: Location | None = None) -> Shape:
    """The shape of a case's volumes, from their headers."""
    shapes = {}
    for location in [*predictions, *([label] if label else [])]:
        with location.open() as stored:
            axes = Axes.of(stored.shape)
            if location is label and axes.classes is not None:
                raise InputError(f"a label of shape {stored.shape} has a class or colour axis; save it as (z, y, x)")
        shapes[location] = axes.shape
    shape = shapes[predictions[0]]
    for location, other in shapes.items():
        if other != shape:
            swapped = sorted(other) == sorted(shape)
            raise InputError(
                f"{predictions[0]}: its shape, {shape_text(shape)}, does not match {shape_text(other)} of {location}; "
                + ("save both with their axes in (z, y, x) order" if swapped else "save both on the same voxel grid")
            )
    return shape


def checked_label(label: NDArray[Any], ignore_label: int | None) -> NDArray[Any]:
    if label.dtype.kind not in "biuf":
        raise InputError(f"holds {label.dtype} values; save the label as integers")
    allowed = sorted({0, 1} | ({ignore_label} if ignore_label is not None else set()))
    if not (label.dtype.kind in "bu" and label.max() <= (2 if ignore_label == 2 else 1)):
        stray = label[~np.isin(label, allowed)]
        if stray.size:
            values = ", ".join(f"{value:g}" for value in np.unique(stray[:1_000_000])[:5])
            ignore = "" if ignore_label is None else f" and {ignore_label} (ignore)"
            raise InputError(
                f"the label has stray values ({values}) in {stray.size:,} voxels; it may hold only 0 (background), "
                f"1 (surface){ignore}: save it so, or name the value to ignore with --ignore-label"
            )
    return np.ascontiguousarray(label, dtype=np.result_type(*map(np.min_scalar_type, allowed)))

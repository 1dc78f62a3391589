"""Cases: predictions and labels paired by id."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, some
from ..io.files import PathLike
from ..io.tables import read_ids
from .cache import read_uncovered
from .encoding import decide_encoding, decode, known_encoding
from .fusion import Fusion
from .listing import Sources, case_id, find_sources, is_collection, list_volumes
from .read import Location, fingerprint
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
        return tuple(location.path for location in self._locations)

    @property
    def _locations(self) -> list[Location]:
        return [*(location for _, location in self.sources), *([self.label] if self.label else [])]

    def fingerprint(self) -> str:
        """A short text that changes when the case's data does."""
        return fingerprint(self._locations) + (f"-{self.encoding}" if self.encoding else "")

    def load_probabilities(self, fusion: Fusion | None = None) -> "Probabilities":
        """The prediction. Several sources are fused as `fusion` says, or else averaged with equal weights."""
        locations = dict(self.sources)
        if fusion is None and len(locations) == 1:
            return load_prediction(self.sources[0][1], self.encoding)
        fusion = fusion or Fusion.of("mean", dict.fromkeys(locations, 1))
        check_fusion(fusion, locations)
        loaded = _loaded_sources(self, self.fingerprint())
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


@dataclass(frozen=True)
class Cases(Sequence[Case]):
    """Cases sorted by id."""

    cases: tuple[Case, ...]
    unused_labels: int = 0
    """How many labels have no prediction."""

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.cases[0].sources)

    @overload
    def __getitem__(self, index: int) -> Case: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Case]: ...
    def __getitem__(self, index: int | slice) -> Case | Sequence[Case]:
        return self.cases[index]

    def __iter__(self) -> Iterator[Case]:
        return iter(self.cases)

    def __len__(self) -> int:
        return len(self.cases)


def find_cases(
    predictions: Sources,
    labels: PathLike | None = None,
    *,
    only: PathLike | Iterable[str] | None = None,
    encoding: str | None = None,
) -> Cases:
    """Pair files by id, and check from their headers that each case's shapes agree.

    One prediction file and one label file are a pair whatever their names. `only` is a file of ids, or ids.
    """
    encoding = known_encoding(encoding)
    paths = find_sources(predictions)
    found = {name: list_volumes(path) for name, path in paths.items()}
    if not any(map(is_collection, paths.values())):
        (first_id,) = next(iter(found.values()))
        found = {name: {first_id: _sole(volumes)} for name, volumes in found.items()}
    every_id = sorted({name for volumes in found.values() for name in volumes})
    ids = every_id if only is None else choose_ids(every_id, only)
    for name, volumes in found.items():
        _require(ids, volumes, f"{paths[name]}: no prediction", "every source needs every case")

    label_files: dict[str, Location] = {}
    if labels is not None:
        labels = Path(labels)
        if len(paths) > 1 and labels.resolve() in [path.resolve() for path in paths.values()]:
            raise InputError(
                f"{labels}: the labels would count as a source of predictions; name the predictions' folder"
            )
        label_files = list_volumes(labels)
        if not any(map(is_collection, [labels, *paths.values()])):
            label_files = {ids[0]: _sole(label_files)}
        first = next(iter(found.values()))
        if missing := [name for name in ids if name not in label_files]:
            _require(ids, label_files, f"{first[missing[0]]}: no label in {labels}", "add the labels")

    cases = []
    for name in ids:
        sources = tuple((source, volumes[name].absolute()) for source, volumes in found.items())
        shape = _common_shape([volumes[name] for volumes in found.values()], label_files.get(name))
        cases.append(Case(name, shape, sources, label_files[name].absolute() if label_files else None, encoding))
    return Cases(tuple(cases), len(label_files.keys() - set(every_id)))


def choose_ids(known: Collection[str], only: PathLike | Iterable[str]) -> list[str]:
    """The ids that `only` lists, sorted. Each must be known."""
    ids = sorted(set(map(case_id, read_ids(only)) if isinstance(only, str | os.PathLike) else map(str, only)))
    where = f"{only}: " if isinstance(only, str | Path) else ""
    if not ids:
        raise InputError(f"{where}no case id is listed")
    if unknown := sorted(set(ids) - set(known)):
        padded = [name for name in known if name.lstrip("0") == unknown[0]]
        hint = f"did {padded[0]!r} lose its leading zeros?" if padded else f"the ids are {some(sorted(known))}"
        raise InputError(f"{where}no volume has the case id {some(unknown)}; {hint}")
    return ids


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
def _loaded_sources(case: Case, fingerprint: str) -> dict[str, "Probabilities"]:
    """The latest case's sources, kept because a sweep fuses them anew for every trial."""
    return {}


def _sole(volumes: Mapping[str, Location]) -> Location:
    return next(iter(volumes.values()))


def _require(ids: Sequence[str], present: Collection[str], problem: str, remedy: str) -> None:
    if missing := [name for name in ids if name not in present]:
        raise InputError(f"{problem} for case {some(missing)}; {remedy}, or pick the other cases with --cases")


def _common_shape(predictions: Sequence[Location], label: Location | None) -> Shape:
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

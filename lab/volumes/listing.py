"""Which cases are there? Every command finds its volumes here, by their names alone."""

import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from ..errors import InputError, some
from ..io.claim import is_half_published
from ..io.files import PathLike
from ..io.tables import read_ids
from .formats import NNUNET_KEYS
from .read import SUFFIXES, Location, open_store, reading, suffix_of
from .stored import Url, path_or_url
from .stores import METADATA, Store, is_store

Sources = PathLike | Mapping[str, PathLike]
"""A volume, a folder or zip of volumes, a folder with one such folder for each source, or `{source name: path}`."""
CaseIds = PathLike | Iterable[str]
"""Case ids, or a file that lists them."""

T = TypeVar("T")

_READABLE = "|".join(map(re.escape, SUFFIXES))
# Volumes that cannot be read as they are: packed, unfinished, or in a format of another field.
_UNREADABLE = rf"({_READABLE})\.(zip|tar|tar\.gz|tgz|gz|bz2|xz|zst|7z|part|crdownload|unfinished)|\.(h5|hdf5|n5|mrc)"
_ENDING = re.compile(rf"(?<=.)(\.ome|\.seg)?({_READABLE}|{_UNREADABLE})$", re.IGNORECASE)
_NNUNET_MASKS = (".tif", ".tiff", ".nii", ".nii.gz", ".nrrd", ".mha")


@dataclass(frozen=True)
class Listing:
    """Where the predictions are. No volume has been opened."""

    sources: dict[str, Path]
    """The path of each source, which is usually one model."""
    volumes: dict[str, dict[str, Location]]
    """Each source's volumes by id, chosen or not."""
    cases: dict[str, dict[str, Location]]
    """Each chosen case's volumes by source, sorted by id."""


def find_predictions(predictions: Sources, only: CaseIds | None = None, channel: int | None = None) -> Listing:
    """Group the volumes by case. Single volumes are one case, whatever their names."""
    sources = find_sources(predictions)
    volumes = {name: list_volumes(path, channel) for name, path in sources.items()}
    if not any(map(is_collection, sources.values())):
        (first_id,) = next(iter(volumes.values()))
        volumes = {name: {first_id: location} for name, found in volumes.items() for location in found.values()}
    return Listing(sources, volumes, by_case(volumes, only, sources))


def is_remote(predictions: Sources) -> bool:
    given = predictions.values() if isinstance(predictions, Mapping) else [predictions]
    return any(map(Url.parse, given))


def single_store(listing: Listing) -> list[Store]:
    """Each source's store, if the listing is one case in zarr, and otherwise none."""
    locations = [location for found in listing.cases.values() for location in found.values()]
    if len(listing.cases) > 1 or not all(is_store(location.path) for location in locations):
        return []
    return [open_store(location.path, channel=location.channel) for location in locations]


def find_stores(predictions: Sources, only: CaseIds | None, why: str) -> tuple[str, dict[str, Path | Url]]:
    """The id of the one case, and each source's zarr store. `why` says what needs those, for the error."""
    if is_remote(predictions):
        named = predictions if isinstance(predictions, Mapping) else {path_or_url(predictions).name: predictions}
        stores = {name: path_or_url(given) for name, given in named.items()}
        return case_id(next(iter(stores.values())).name), stores
    listing = find_predictions(predictions, only)
    where, (case, locations) = next(iter(listing.sources.values())), next(iter(listing.cases.items()))
    if len(listing.cases) > 1:
        raise InputError(
            f"{where}: {why} takes one volume, but there are {len(listing.cases)} cases; give the path of one"
        )
    if others := [location for location in locations.values() if not is_store(location.path)]:
        raise InputError(f"{where}: {why} reads only zarr; convert {others[0]} with `sheetlab.ingest`")
    return case, {source: location.path for source, location in locations.items()}


def by_case(
    found: Mapping[str, Mapping[str, T]], only: CaseIds | None, sources: Mapping[str, Path], *, pooled: bool = False
) -> dict[str, dict[str, T]]:
    """Turn each source's items by id into each chosen case's by source.

    Every source must hold every case or, if the sources are `pooled`, just one of them must.
    """
    known = sorted({name for items in found.values() for name in items})
    ids = known if only is None else _choose_ids(set(known), only)
    cases = {name: {source: items[name] for source, items in found.items() if name in items} for name in ids}
    if pooled:
        for name, holders in cases.items():
            if len(holders) > 1:
                raise InputError(
                    f"{' and '.join(list(holders)[:2])} both claim the case id {name!r}; "
                    "fuse them with `fuse=`, or ingest each into its own `out=`"
                )
        return cases
    for source, items in found.items():
        if missing := [name for name in ids if name not in items]:
            raise InputError(
                f"{sources[source]}: no prediction for case {some(missing)}; "
                "every source needs every case, or pick the other cases with `cases=`"
            )
    return cases


def input_paths(inputs: Iterable[Sources], *, adding_to: Path | None = None) -> list[Path]:
    """Every volume of `inputs`, chosen or not, for a claim to protect.

    `adding_to` is a folder that volumes will be written to. It is refused if they would count among the inputs' cases.
    """
    paths: list[Path] = []
    for given in inputs:
        if is_remote(given):
            others = given.values() if isinstance(given, Mapping) else ()
            paths += [Path(path) for path in others if not is_remote(path)]
            continue
        for path in find_sources(given).values():
            volumes = [location.path for location in list_locations(path)]
            paths += volumes
            if adding_to is None:
                continue
            folder = adding_to.resolve()
            # Where the sources are subfolders, a new subfolder would count as one more.
            root = None if isinstance(given, Mapping) or path == Path(given) else Path(given).resolve()
            holders = {path, *(volume.parent for volume in volumes if volume != path and path.is_dir())}
            if folder in map(Path.resolve, holders) or root in (folder, folder.parent):
                raise InputError(f"{adding_to}: writing here would change the input {path}; choose another output")
    return paths


def other_volumes(folder: Path, names: Collection[str]) -> list[Path]:
    """The volumes that stay in an output folder when `names` are written to it. None may have one of their ids."""
    ids = set(map(case_id, names))
    others = [location.path for location in volumes_in(folder) if location.name not in names]
    for path in others:
        if case_id(path.name) in ids:
            raise InputError(f"{path}: already claims the id of a case to be written; choose another output")
    return others


def _choose_ids(known: Collection[str], only: CaseIds) -> list[str]:
    """The ids that `only` lists, sorted. Each must be known."""
    listed = read_ids(only) if isinstance(only, str | os.PathLike) else map(str, only)
    ids = sorted({name if name in known else case_id(name) for name in listed})
    where = f"{only}: " if isinstance(only, str | Path) else ""
    if not ids:
        raise InputError(f"{where}no case id is listed")
    if unknown := sorted(set(ids) - set(known)):
        padded = [name for name in known if name.lstrip("0") == unknown[0]]
        hint = f"did {padded[0]!r} lose its leading zeros?" if padded else f"the ids are {some(sorted(known))}"
        raise InputError(f"{where}no volume has the case id {some(unknown)}; {hint}")
    return ids


def case_id(name: str) -> str:
    """A file's name less its known suffixes."""
    return _ENDING.sub("", name)


def is_collection(path: Path) -> bool:
    """Whether `path` holds volumes, as opposed to being one."""
    return not is_store(path) if path.is_dir() else path.suffix.lower() == ".zip"


def find_sources(predictions: Sources) -> dict[str, Path]:
    """Each source's path by name. A folder without volumes of its own has a source in each subfolder that has some."""
    if is_remote(predictions):
        raise InputError("only apply, sheets and analyze read a store from an address; download it for this command")
    if isinstance(predictions, Mapping):
        if not predictions:
            raise InputError("no source of predictions is given")
        return {name: Path(path) for name, path in predictions.items()}
    path = Path(predictions)
    if path.is_dir() and is_collection(path) and not _in_folder(path):
        children = [child for child in sorted(path.iterdir()) if not _is_litter(child.name)]
        # A link that leads nowhere may be a source, so it counts as one and fails as one.
        sources = [child for child in children if not child.exists() or (child.is_dir() and _in_folder(child))]
        if sources:
            return {source.name: source for source in sources}
    return {path.resolve().name: path}


def list_volumes(path: Path, channel: int | None = None) -> dict[str, Location]:
    """The volumes at `path` by id, sorted. Side files and litter are passed over."""
    claims = defaultdict(list)
    for location in list_locations(path):
        claims[case_id(location.name)].append(replace(location, channel=channel))
    return {name: settle_claims(name, claims[name]) for name in sorted(claims)}


def list_locations(path: Path) -> list[Location]:
    with reading(path):
        path.stat()
        if not is_collection(path):
            return [Location(path if path.name not in ("", "..") else path.resolve())]
        if is_half_published(path):
            raise InputError("is being written, or its command was killed halfway; wait, or run that command again")
        locations = _in_folder(path) if path.is_dir() else _in_zip(path)
        if not locations:
            raise InputError(f"holds no volumes; expected files that end in {', '.join(SUFFIXES)}")
        return locations


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def volumes_in(folder: Path) -> list[Location]:
    children = [child for child in sorted(folder.iterdir()) if not _is_litter(child.name)]
    return [Location(child) for child in children if (is_store(child) if child.is_dir() else suffix_of(child.name))]


def _in_folder(folder: Path) -> list[Location]:
    """Its volumes or, in nnU-Net's results, those of all the folds. One that cannot be read fails once it is chosen."""
    found = volumes_in(folder)
    if not found:
        # Not fold_all, whose cases the model was trained on.
        folds = sorted(folder.glob("fold_[0-9]*/validation"))
        return [location for fold in folds for location in _in_folder(fold)]
    readable = {case_id(location.name) for location in found}
    for child in sorted(folder.iterdir()):
        if case_id(child.name) not in readable and _ENDING.search(child.name) and not _is_litter(child.name):
            found.append(Location(child))
    return found


def _in_zip(path: Path) -> list[Location]:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
    locations = []
    for entry in entries:
        name = PureWindowsPath(entry.filename)  # which takes both kinds of slash
        if name.anchor or ".." in name.parts:
            raise InputError(
                f"its entry {entry.filename!r} points outside the zip's folder; zip the files again from within theirs"
            )
        if any(map(_is_litter, name.parts)):
            continue
        if suffix_of(name.name) == ".mhd" or name.name in METADATA:  # each is only the header of other files
            raise InputError(f"its entry {entry.filename!r} is part of a volume in several files; unzip it first")
        if suffix_of(entry.filename):
            locations.append(Location(path, entry.filename))
    return locations


def settle_claims(name: str, claims: list[Location]) -> Location:
    """The one volume among those with the id `name`: the only one, or nnU-Net's probabilities beside their mask."""
    if len(claims) == 2:
        for probabilities, mask in (claims, claims[::-1]):
            beside = mask.path.parent == probabilities.path.parent and suffix_of(mask.name) in _NNUNET_MASKS
            if beside and _is_nnunet_output(probabilities):
                return replace(probabilities, mask=replace(mask, channel=None))
    if len(claims) > 1:
        raise InputError(
            f"{claims[0]} and {claims[1]} both claim the case id {name!r} (a file's name less its suffix); "
            "remove or rename one"
        )
    return claims[0]


def _is_nnunet_output(location: Location) -> bool:
    if suffix_of(location.name) != ".npz":
        return False
    with reading(location), location.as_file() as path, zipfile.ZipFile(path) as archive:
        return any(f"{key}.npy" in archive.namelist() for key in NNUNET_KEYS)

"""Finding the volumes in a folder or a zip, by case id."""

import zipfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

from ..errors import InputError
from ..io.files import PathLike
from .formats import NNUNET_KEYS
from .read import SUFFIXES, Location, reading, suffix_of
from .stores import is_store

Sources = PathLike | Mapping[str, PathLike]
"""A volume, a folder or zip of volumes, a folder with one such folder for each source, or `{source name: path}`."""

_NNUNET_MASKS = (".tif", ".tiff", ".nii", ".nii.gz", ".nrrd", ".mha")


def case_id(name: str) -> str:
    return name.partition(".")[0]


def is_collection(path: Path) -> bool:
    """Whether `path` holds volumes, as opposed to being one."""
    return not is_store(path) if path.is_dir() else path.suffix.lower() == ".zip"


def find_sources(predictions: Sources) -> dict[str, Path]:
    """Each source's path by name. A folder without volumes of its own has a source in each subfolder that has some."""
    if isinstance(predictions, Mapping):
        if not predictions:
            raise InputError("no source of predictions is given")
        return {name: Path(path) for name, path in predictions.items()}
    path = Path(predictions)
    if path.is_dir() and is_collection(path) and not volumes_in(path):
        folders = [child for child in sorted(path.iterdir()) if child.is_dir() and not _is_litter(child.name)]
        if sources := {folder.name: folder for folder in folders if volumes_in(folder)}:
            return sources
    return {path.resolve().name: path}


def list_volumes(path: Path) -> dict[str, Location]:
    """The volumes at `path` by id, sorted. Side files and litter are passed over."""
    claims = defaultdict(list)
    for location in list_locations(path):
        claims[case_id(location.name)].append(location)
    return {name: settle_claims(name, claims[name]) for name in sorted(claims)}


def list_locations(path: Path) -> list[Location]:
    with reading(path):
        path.stat()
        if not is_collection(path):
            return [Location(path if path.name not in ("", "..") else path.resolve())]
        locations = volumes_in(path) if path.is_dir() else _in_zip(path)
        if not locations:
            raise InputError(f"holds no volumes; expected files that end in {', '.join(SUFFIXES)}")
        return locations


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def volumes_in(folder: Path) -> list[Location]:
    children = [child for child in sorted(folder.iterdir()) if not _is_litter(child.name)]
    return [Location(child) for child in children if (is_store(child) if child.is_dir() else suffix_of(child.name))]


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
        # An .mhd is only a header, which names another file.
        if suffix_of(entry.filename) not in (None, ".mhd") and not any(map(_is_litter, name.parts)):
            locations.append(Location(path, entry.filename))
    return locations


def settle_claims(name: str, claims: list[Location]) -> Location:
    if len(claims) == 2:
        for probabilities, mask in (claims, claims[::-1]):
            if suffix_of(mask.name) in _NNUNET_MASKS and _is_nnunet_output(probabilities):
                return probabilities
    if len(claims) > 1:
        raise InputError(
            f"{claims[0]} and {claims[1]} both claim the case id {name!r} (a file's name up to its first dot); "
            "remove or rename one"
        )
    return claims[0]


def _is_nnunet_output(location: Location) -> bool:
    if suffix_of(location.name) != ".npz":
        return False
    with reading(location), location.as_file() as path, zipfile.ZipFile(path) as archive:
        return any(f"{key}.npy" in archive.namelist() for key in NNUNET_KEYS)

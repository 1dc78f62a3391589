"""What may be written where: an output never replaces an input, or anything that sheetlab did not write."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError
from .cache import read_stamp, refuse_foreign
from .listing import Sources, case_id, find_sources, list_locations, volumes_in
from .read import Location


def check_folder(folder: Path, names: Collection[str], sources: Iterable[Sources]) -> list[Location]:
    """Refuse a folder that the volumes `names` cannot safely be written to. Return the other volumes in it."""
    refuse_inputs(folder, names, sources)
    if not folder.exists():
        return []
    if not folder.is_dir():
        raise InputError(f"{folder}: is a file, not a folder; choose another output")
    for name in names:
        refuse_foreign(folder / name)
    ids = set(map(case_id, names))
    others = [location for location in volumes_in(folder) if location.name not in names]
    for location in others:
        if case_id(location.name) in ids:
            raise InputError(f"{location}: already claims the id of a case to be written; choose another output")
    return others


def refuse_inputs(folder: Path, names: Collection[str], sources: Iterable[Sources]) -> None:
    """Refuse to write `names` into `folder` if that would change an input, or add a case or a source to one."""
    place = folder.resolve()
    touched = {*((folder / name).resolve() for name in names), place, *place.parents}
    adds_cases = not all(name.lower().endswith(".zip") for name in names)
    for source in sources:
        for path in find_sources(source).values():
            read_from = [path.resolve()]
            if not isinstance(source, Mapping) and path != Path(source):  # any subfolder would count as a source
                read_from.append(Path(source).resolve())
                read_from += [place] if place.parent == read_from[-1] else []
            volumes = {location.path.resolve() for location in list_locations(path)}
            if touched & volumes or (adds_cases and place in read_from):
                raise InputError(f"{folder}: writing here would change the input {path}; choose another output")


def unfinished(folder: Path, origins: Mapping[str, Mapping[str, Any]], *, overwrite: bool) -> list[str]:
    """The ids whose cached volume is missing or stale. One that was made from other inputs is never lost unasked.

    An origin has `inputs`, which say what the volume is of, and whatever else decides its values.
    """
    pending = []
    for name, origin in origins.items():
        stamp = {} if overwrite else read_stamp(folder / f"{name}.zarr")
        before = stamp.get("origin", {})
        if stamp and before.get("inputs") != origin["inputs"]:
            raise InputError(
                f"{folder / name}.zarr: holds a prediction from other inputs ({before.get('inputs', 'not recorded')}); "
                "choose another --out, or replace it with --overwrite"
            )
        if before != origin:
            pending.append(name)
    return pending

"""PI-CAI's files: volumes by case id, lists of cases and numbers for each, and detection maps written or checked."""

import json
from collections import Counter
from collections.abc import Collection, Mapping
from numbers import Real
from os import PathLike as AnyPath
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ...errors import InputError, SheetlabError, naming, some
from ...io.claim import RECORDS, Kind, claim_folder
from ...io.files import PathLike
from ...io.tables import ID_HEADERS, read_ids, read_text, rows_by_id
from ...volumes.listing import CaseIds, is_collection, list_locations
from ...volumes.read import ORIENTED, Location, reading, suffix_of
from ...volumes.stored import Axes, shape_text
from ..common import in_threads
from ..numbers import read_number_table
from .extraction import Candidate, Extractor, Volume
from .matching import validate

MAP, LABEL, IMAGE = "_detection_map", "_label", "_t2w"

_SCANS = (".nii.gz", ".nii", ".mha", ".mhd")
_PREFERRED = {MAP: (".npz", ".npy", *_SCANS), LABEL: (*_SCANS, ".npz", ".npy"), IMAGE: _SCANS}


VolumeLike: TypeAlias = Location | ArrayLike
Volumes: TypeAlias = PathLike | Mapping[str, PathLike | ArrayLike]
"""A volume, a folder or zip of volumes, or paths or arrays by case id."""
CaseNumbers: TypeAlias = PathLike | Mapping[str, float]


def load(source: VolumeLike) -> ArrayLike:
    """A (z, y, x) array; of a file that holds every class, class 1."""
    if not isinstance(source, Location):
        return source
    with source.open() as stored:
        if len(stored.shape) == 4 and stored.shape[0] > 1 and suffix_of(source.name) == ".npz":
            return stored.read()[1, ...]
        return stored.read()[Axes.of(stored.shape).index()]


def find(
    sources: Volumes, role: str, cases: Collection[str] | None = None, *, bare: bool = True
) -> dict[str, VolumeLike]:
    """The volumes named `<id><role>` or, with `bare`, just `<id>`; sorted by id, and only those of `cases` if given."""
    found: dict[str, VolumeLike]
    if isinstance(sources, Mapping):
        found = {str(key): Location(Path(v)) if isinstance(v, str | AnyPath) else v for key, v in sources.items()}
    else:
        found = {}
        for case, files in _files_by_case(Path(sources), role, bare).items():
            # As in the reference, only a list of cases lets the order of preference choose between predictions.
            if role == MAP and cases is None and len(files) > 1:
                raise InputError(
                    f"{sources}: {files[0].name} and {files[1].name} both predict case {case!r}; "
                    "keep one, or list the cases with `cases=` to take the first"
                )
            found[case] = files[0]
    where = "the given volumes" if isinstance(sources, Mapping) else sources
    if not found:
        raise InputError(f"{where}: no volume is named <id>{role}{' or <id>' if bare else ''}")
    if missing := [case for case in cases or () if case not in found]:
        raise InputError(f"{where}: no {role[1:].replace('_', ' ')} for case {some(missing)}")
    return {case: found[case] for case in sorted(cases or found)}


def _files_by_case(path: Path, role: str, bare: bool) -> dict[str, list[Location]]:
    """Each case's files, the preferred one first."""
    order = _PREFERRED[role]
    claims: dict[str, list[tuple[bool, int, str, Location]]] = {}
    for file in list_locations(path):
        suffix = suffix_of(file.name) or Path(file.name).suffix
        stem = file.name[: len(file.name) - len(suffix)]
        named = next((ending for ending in _PREFERRED if stem.lower().endswith(ending)), "")
        if named == role or (bare and not named) or not is_collection(path):
            rank = order.index(suffix) if suffix in order else len(order)
            claims.setdefault(stem[: len(stem) - len(named)], []).append((not named, rank, str(file), file))
    return {case: [claim[-1] for claim in sorted(files, key=lambda claim: claim[:3])] for case, files in claims.items()}


def pair(predictions: Volumes, truth: Volumes, cases: CaseIds | None) -> dict[str, tuple[VolumeLike, VolumeLike]]:
    """Each case's prediction and label. Without a list of cases, neither may lack the other."""
    ids = read_cases(cases)
    paths = [Path(side).resolve() for side in (predictions, truth) if not isinstance(side, Mapping)]
    bare = len(set(paths)) == len(paths)
    maps, labels = find(predictions, MAP, ids, bare=bare), find(truth, LABEL, ids, bare=bare)
    if len(paths) == 2 and not any(map(is_collection, paths)):  # two files, whatever their names
        labels = dict(zip(maps, labels.values(), strict=True))
    where = f"{paths[0]} and {paths[1]}: " if len(paths) == 2 else ""
    if unlabelled := [case for case in maps if case not in labels]:
        raise InputError(f"{where}no label for case {some(unlabelled)}")
    if unpredicted := [case for case in labels if case not in maps]:
        raise InputError(f"{where}no prediction for case {some(unpredicted)}; to score a subset, list it with `cases=`")
    return {case: (maps[case], labels[case]) for case in maps}


def read_cases(cases: CaseIds | None) -> list[str] | None:
    if cases is None:
        return None
    if not isinstance(cases, str | AnyPath):
        ids: Any = list(cases)
    elif Path(cases).suffix.lower() == ".json":
        data = _read_json(cases)
        ids = data.get("subject_list") if isinstance(data, dict) else data
    else:
        ids = read_ids(cases)
    if not isinstance(ids, list) or not ids or not all(isinstance(case, str) for case in ids):
        raise InputError(f"{cases if isinstance(cases, str | AnyPath) else 'cases'}: expected a list of ids, as text")
    return list(dict.fromkeys(ids))


def read_numbers(numbers: CaseNumbers, column: str, cases: Collection[str], *, subset: bool) -> list[float]:
    """A number, 0 or more, for each of `cases`. Other cases may be listed only when a `subset` is scored."""
    where, rows = f"the {column}s" if isinstance(numbers, Mapping) else str(numbers), {}
    if isinstance(numbers, Mapping):
        given: Any = numbers
    elif Path(numbers).suffix.lower() == ".json":
        given = _read_json(numbers)
        if not isinstance(given, dict):
            raise InputError(f'{where}: expected {{"<id>": {column}, ...}}')
    else:
        aliases = {"id": ID_HEADERS, "score": ("likelihood", "confidence")}
        rows = rows_by_id(read_number_table(numbers, ["id", column], aliases=aliases), "id")
        given = {case: row.number(column) for case, row in rows.items()}
    for case, value in given.items():
        place = rows[case].where if rows else where
        if case not in cases and not subset:
            raise InputError(f"{place}: case {case!r} has no prediction")
        if not isinstance(value, Real) or isinstance(value, bool) or not 0 <= float(value) < 1e100:
            raise InputError(f"{place}: the {column} of case {case!r} must be a number, 0 or more")
    if missing := [case for case in cases if case not in given]:
        raise InputError(f"{where}: no {column} for case {some(missing)}")
    return [float(given[case]) for case in cases]


def _read_json(path: PathLike) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise ValueError(f"{some(repeated)} is given twice")
        return dict(pairs)

    text = read_text(path)
    try:
        return json.loads(text, object_pairs_hook=without_repeats, parse_int=float)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None


def extract_files(
    softmax: PathLike, out: PathLike, extractor: Extractor | None = None, *, cases: CaseIds | None = None
) -> dict[str, list[Candidate]]:
    """Turn softmax volumes into detection maps on disk.

    Parameters
    ----------
    softmax
        A volume, or a folder of volumes.
    out
        A new folder, which gets an `<id>_detection_map` for each. A medical image keeps its format and geometry (`.mhd`
        becomes `.mha`), and anything else becomes `.npy`.
    extractor
        By default, `Extractor()`.
    cases
        Only these ids, or those that this file lists.

    Returns
    -------
    dict
        Each case's candidates, by id.
    """
    out, extract = Path(out), extractor or Extractor()
    sources = {case: file for case, file in find(softmax, MAP, read_cases(cases)).items() if isinstance(file, Location)}
    with claim_folder(out, Kind("detection maps"), inputs=[Path(softmax)]) as claim:
        if any(path.name != RECORDS for path in out.iterdir()):
            raise InputError(f"{out}: already exists; choose a new or empty folder")

        def convert(case: str) -> list[Candidate]:
            volume = load(sources[case])
            with naming(sources[case]):
                found = extract(volume)
            _write(found.detection_map.astype(np.float32, copy=False), claim.drafts / f"{case}{MAP}", sources[case])
            return found.candidates

        candidates = in_threads(convert, sources)
        claim.publish()
    return dict(zip(sources, candidates, strict=True))


def _write(detection_map: Volume, stem: Path, source: Location) -> None:
    suffix = suffix_of(source.name) or ""
    if suffix not in ORIENTED:
        np.save(f"{stem}.npy", detection_map)
        return
    try:
        import SimpleITK
    except ImportError:
        raise SheetlabError(f"{source}: writing this format needs SimpleITK: pip install SimpleITK") from None
    image = SimpleITK.GetImageFromArray(detection_map)
    with reading(source), source.as_file() as path:
        header = SimpleITK.ImageFileReader()
        header.SetFileName(str(path))
        header.ReadImageInformation()
    if header.GetDimension() != 3:
        raise InputError(f"{source}: a detection map cannot take the geometry of a 4D image; save class 1 alone")
    image.SetSpacing(header.GetSpacing())
    image.SetOrigin(header.GetOrigin())
    image.SetDirection(header.GetDirection())
    try:
        SimpleITK.WriteImage(image, f"{stem}{suffix.replace('.mhd', '.mha')}", useCompression=True)
    except RuntimeError as error:
        raise SheetlabError(f"{source}: its map could not be written: {str(error).splitlines()[-1]}") from None


def validate_files(maps: PathLike, images: PathLike | None = None) -> dict[str, list[str]]:
    """Check detection maps against the challenge's rule.

    Parameters
    ----------
    maps
        A detection map, or a folder of them.
    images
        A folder of `<id>_t2w` or `<id>`, whose shapes the maps must have.

    Returns
    -------
    dict
        What is wrong with each case, by id. A valid map's list is empty.
    """
    sources = find(maps, MAP)
    grids: dict[str, VolumeLike] = find(images, IMAGE, sources) if images else {}

    def check(case: str) -> list[str]:
        try:
            volume = load(sources[case])
        except InputError as error:
            return [str(error)]
        problems = validate(volume)
        if grids and (shape := np.shape(load(grids[case]))) != np.shape(volume):
            problems.append(f"is {shape_text(np.shape(volume))} but its image is {shape_text(shape)}")
        return problems

    return dict(zip(sources, in_threads(check, sources), strict=True))

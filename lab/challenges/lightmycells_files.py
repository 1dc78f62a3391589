"""Finding and reading the files of Light My Cells."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError, some
from ..io.files import PathLike
from ..io.tables import read_table, rows_by_id

ORGANELLES = ("nucleus", "mitochondria", "tubulin", "actin")

_INPUT = re.compile(r"image_0*([0-9]+)_(BF|PC|DIC)_z0*([0-9]+)(?:\.ome)?(?:\.tiff?)?", re.IGNORECASE)
_TRUTH = re.compile(rf"image_0*([0-9]+)_({'|'.join(ORGANELLES)})(?:\.ome)?\.tiff?", re.IGNORECASE)
_FOLDERS = {f"{organelle}-fluorescence-ome-tiff": organelle for organelle in ORGANELLES}


@dataclass(frozen=True, order=True)
class Input:
    """One transmitted-light plane, for which all four organelles are predicted."""

    image: int
    modality: str
    z: int

    @classmethod
    def named(cls, name: str) -> "Input | None":
        match = _INPUT.fullmatch(name)
        return cls(int(match[1]), match[2].upper(), int(match[3])) if match and len(name) < 256 else None

    def __str__(self) -> str:
        return f"image_{self.image}_{self.modality}_z{self.z}.ome.tiff"


Files = dict[tuple[Input | int, str], Path]
"""By the input, or the image whose every input it serves, and the organelle."""


def pair_files(predictions: Path, truth: Path) -> dict[Input, dict[str, tuple[Path, Path]]]:
    """For each input, the prediction and the truth of each organelle that has truth."""
    predicted, actual = _predictions(predictions), _truths(truth)
    inputs = sorted({key for key, _ in predicted if isinstance(key, Input)})
    wanted = [(key, folder, organelle) for key in inputs for folder, organelle in _FOLDERS.items()]
    if missing := [f"{folder}/{key}" for key, folder, organelle in wanted if (key, organelle) not in predicted]:
        raise InputError(f"{predictions}: every input needs all four predictions; missing {some(missing)}")
    covered = {*inputs, *(key.image for key in inputs)}
    if unpredicted := [str(path) for (key, _), path in actual.items() if key not in covered]:
        raise InputError(f"{predictions}: no predictions for the truth {some(unpredicted)}")
    pairs: dict[Input, dict[str, tuple[Path, Path]]] = {key: {} for key in inputs}
    for key, _, organelle in wanted:
        own, shared = actual.get((key, organelle)), actual.get((key.image, organelle))
        if own and shared:
            raise InputError(f"{own} and {shared} are both the {organelle} truth of {key}; keep one")
        if path := own or shared:
            pairs[key][organelle] = predicted[key, organelle], path
    return pairs


def _tiffs(folder: Path) -> Iterator[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder}: {'not a folder' if folder.exists() else 'no such folder'}")
    # The first pattern enters folders that are links, which ** alone does not.
    for path in sorted({*folder.glob("*/**/*"), *folder.glob("*")}):
        hidden = any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
        if path.suffix.lower() in (".tif", ".tiff") and not hidden:
            yield path


def _add(files: Files, key: Input | int, organelle: str, path: Path) -> None:
    if (first := files.setdefault((key, organelle), path)) != path:
        raise InputError(f"{first} and {path} stand for the same image; keep one")


def _predictions(folder: Path) -> Files:
    files: Files = {}
    for path in _tiffs(folder):
        if organelle := _FOLDERS.get(path.parent.name.lower()):
            key = Input.named(path.name)
            if key is None:
                raise InputError(f"{path}: a prediction keeps its input's name, image_<n>_<BF|PC|DIC>_z<k>.ome.tiff")
            _add(files, key, organelle, path)
    if not files:
        raise InputError(f"{folder}: expected predictions in the folders {', '.join(_FOLDERS)}")
    return files


def _truths(folder: Path) -> Files:
    files: Files = {}
    for path in _tiffs(folder):
        key, organelle = Input.named(path.name), _FOLDERS.get(path.parent.name.lower())
        if match := _TRUTH.fullmatch(path.name):
            _add(files, int(match[1]), match[2].lower(), path)
        elif key and organelle:
            _add(files, key, organelle, path)
        elif not key:  # inputs may lie beside their truth; anything else may be truth with a mistyped name
            raise InputError(f"{path}: expected the name image_<n>_<Nucleus|Mitochondria|Tubulin|Actin>.ome.tiff")
    if not files:
        raise InputError(f"{folder}: holds no image_<n>_<Organelle>.ome.tiff and no <organelle>-fluorescence-ome-tiff")
    return files


def read_deviations(path: PathLike, inputs: list[Input]) -> dict[Input, int]:
    """How many planes each input lies from the best focus."""
    rows = rows_by_id(
        read_table(path, ["name", "image_z", "best_z"]), "name", lambda name: str(Input.named(name) or name)
    )
    names = {str(key): key for key in inputs}
    for name, row in rows.items():
        if name not in names:
            raise InputError(f"{row.where}: {row['name']!r} has no predictions")
    if missing := [name for name in names if name not in rows]:
        raise InputError(f"{path}: no row for {some(missing)}")
    return {names[name]: abs(row.integer("image_z") - row.integer("best_z")) for name, row in rows.items()}

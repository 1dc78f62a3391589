"""The files of an MLC 2014 submission. A zip is read in memory and never unpacked."""

import csv
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..io.tables import MAX_BYTES, is_number, read_text, to_number

_TASK_WORDS = {"binary": "Binary", "continuous": "Cont"}
_MEMBERS = ("Pred_{}Test_sbj_list.csv", "Pred_{}_Estimated_Accuracies.csv", "Pred_{}_AdditionalEstimates.csv")
_SWAPPED_HEADER = re.compile(r"\b(auc[ ,;]+acc(uracy)?|r[ ,;]+rmse)$", re.IGNORECASE)
_LONGEST_ESTIMATES = 100_000


class Text(NamedTuple):
    where: str
    text: str


def task_in_name(path: Path) -> str | None:
    name = path.stem.lower()
    if "binary" in name:
        return "binary"
    return "continuous" if re.search(r"(?<![a-z])cont(test|inuous|(?![a-z]))", name) else None


def truth_files(folder: Path) -> dict[str, Path]:
    """Each task's test labels, known by their names."""
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        name, task = path.name.lower(), task_in_name(path)
        wanted = name.endswith(".csv") and not name.startswith((".", "pred_")) and "train" not in name
        if task and wanted and found.setdefault(task, path) != path:
            raise InputError(f"{folder}: {found[task].name} and {path.name} could each be the truth; name one")
    if not found:
        raise InputError(f"{folder}: holds neither BinaryTest_sbj_list.csv nor ContTest_sbj_list.csv")
    return found


def read_submission(path: Path) -> tuple[dict[str, list[Text]], list[str]]:
    """For each task in a zip or a folder, its predictions and then its estimates; and warnings."""
    if path.is_dir():
        return _collect(path, [file.name for file in path.iterdir()], lambda name: read_text(path / name))
    try:
        with zipfile.ZipFile(path) as archive:
            return _collect(path, archive.namelist(), lambda name: _member(archive, name, f"{path}/{name}"))
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: not a readable zip: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def _member(archive: zipfile.ZipFile, name: str, where: str) -> str:
    member = archive.getinfo(name)
    # zipfile can stop at a size limit only for these two methods.
    if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{where}: zip it without a password and with the ordinary 'deflate' compression")
    with archive.open(member) as file:
        return read_text(where, file.read(MAX_BYTES + 1))


def _collect(path: Path, names: list[str], read: Callable[[str], str]) -> tuple[dict[str, list[Text]], list[str]]:
    entries, warnings = {}, []
    for task, word in _TASK_WORDS.items():
        members = [_find(path, names, member.format(word)) for member in _MEMBERS]
        if members[0]:
            entries[task] = [Text(f"{path}/{name}", read(name)) for name in members if name]
        else:
            warnings.append(f"{path}: no {_MEMBERS[0].format(word)}, so the {task} task is not scored")
    if not entries:
        raise InputError(f"{path}: holds neither {' nor '.join(map(_MEMBERS[0].format, _TASK_WORDS.values()))}")
    if not {"description.doc", "description.tex"} & {name.lower() for name in names}:
        warnings.append(f"{path}: no Description.doc or Description.tex, which a submission must have")
    return entries, warnings


def _find(path: Path, names: list[str], wanted: str) -> str | None:
    found = [name for name in names if name.rpartition("/")[2].lower() == wanted.lower() and "__MACOSX/" not in name]
    if len(found) > 1:
        raise InputError(f"{path}: holds both {found[0]} and {found[1]}; keep one")
    if found and "/" in found[0]:
        raise InputError(f"{path}: {found[0]} is inside a folder; zip the files themselves, not their folder")
    return found[0] if found else None


def read_estimates(file: Text) -> tuple[str, list[float]]:
    """The two numbers that end the last line to end in two, and the text before them.

    They come back as accuracy and AUC, or RMSE and R, even where a header gives them the other way round.
    """
    if len(file.text) > _LONGEST_ESTIMATES:
        raise InputError(f"{file.where}: over the limit of {_LONGEST_ESTIMATES:,} characters for estimates")
    lines = file.text.splitlines()
    for row in reversed(range(len(lines))):
        for separator in (mark for mark in "\t;," if mark in lines[row]):
            cells = next(csv.reader([lines[row]], delimiter=separator, skipinitialspace=True))
            words = " ".join(cells).replace(":", ": ").split()
            if len(words) < 2 or not all(map(is_number, words[-2:])):
                continue
            third = sum(is_number(cell.strip()) for cell in cells) > 2
            if third or (separator == "," and words[-2] == "0" and words[-1].isdigit() and words[-1] != "0"):
                raise InputError(f"{file.where}, row {row + 1}: expected just two numbers, with decimal points")
            description = " ".join(" ".join([*lines[:row], *words[:-2]]).split()).strip(" ,;:")
            values = [to_number(word) for word in words[-2:]]
            return description, values[::-1] if _SWAPPED_HEADER.search(description) else values
    raise InputError(f"{file.where}: expected a line that ends in two numbers, such as 0.71,0.78")

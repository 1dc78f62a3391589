"""The MICCAI 2014 Machine Learning Challenge: a binary and a continuous task, with bootstrap intervals."""

import csv
import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError, known_name
from ..io.files import PathLike
from ..io.tables import MAX_BYTES, is_number, read_text, rows_by_id
from ..metrics.bootstrap import Estimate, bootstrap
from .common import Doubles, Ranking, seeded
from .numbers import NumberRow, paired_rows, read_number_table, to_number

RESAMPLES = 10_000
METRICS = {"binary": ("accuracy", "auc"), "continuous": ("rmse", "r")}

_RANGES = {"accuracy": (0, 1), "auc": (0, 1), "rmse": (0, np.inf), "r": (-1, 1)}
_LARGEST = 1e75  # products of squares stay finite
_READINGS = {
    "binary": ["one seeded coin toss for each subject at exactly 0.5, in sorted SID order", "AUC counts a tie as 1/2"],
    "continuous": [],
}
_TASK_WORDS = {"binary": "Binary", "continuous": "Cont"}
_MEMBERS = ("Pred_{}Test_sbj_list.csv", "Pred_{}_Estimated_Accuracies.csv", "Pred_{}_AdditionalEstimates.csv")
_SWAPPED_HEADER = re.compile(r"\b(auc[ ,;]+acc(uracy)?|r[ ,;]+rmse)$", re.IGNORECASE)
_LONGEST_ESTIMATES = 100_000


class Text(NamedTuple):
    where: str
    text: str


@dataclass(frozen=True)
class OwnEstimate:
    """One of the entrant's own estimates, against the result on the test set."""

    file: str
    description: str
    metric: str
    estimate: float
    difference: float | None
    """The estimate minus the test value."""
    within_interval: bool | None


@dataclass(frozen=True)
class TaskResult:
    subjects: int
    metrics: dict[str, Estimate]
    """`accuracy` and `auc`, or `rmse` and `r`."""
    ties: int | None = None
    """How many probabilities are exactly 0.5."""
    expected_accuracy: float | None = None
    """The accuracy when a tie counts one half."""
    claims: list[OwnEstimate] = field(default_factory=list)


@dataclass(frozen=True)
class Result:
    tasks: dict[str, TaskResult]
    """`binary`, `continuous` or both."""
    warnings: list[str]
    readings: list[str]
    """The choices made here that are not official rules."""


def score(
    predictions: PathLike,
    truth: PathLike,
    *,
    task: str | None = None,
    estimates: PathLike | None = None,
    seed: int = 0,
) -> Result:
    """Score one task, or a whole submission.

    Parameters
    ----------
    predictions
        A `SID,Label` CSV, a submission's zip, or its unpacked folder.
    truth
        Such a CSV, or a folder with one for each task.
    task : {"binary", "continuous"}, optional
        By default it follows from the files' names, or else from whether the truth has more than two values.
    estimates
        The file of the entrant's own estimates, for a lone CSV.
    seed
        For the coin tosses and the bootstrap.
    """
    predictions, truth = Path(predictions), Path(truth)
    task = task and known_name("task", task, METRICS)
    lone = not predictions.is_dir() and predictions.suffix.lower() != ".zip"
    named = task or (_task_in_name(predictions) if lone else None)
    if truth.is_dir():
        truths = _truth_files(truth)
    else:
        truths = {task or _task_in_name(truth) or named or _task_of(truth): truth}
    if "train" in truth.name.lower() and not truth.is_dir() and "train" not in predictions.name.lower():
        raise InputError(f"{truth}: is the training list, whose ids are the test list's too; give the test list")
    warnings: list[str] = []
    if lone:
        if not named and len(truths) > 1:
            raise InputError(f"{predictions}: its name does not say which task it is for; give `task=`")
        claims = [Text(str(estimates), read_text(estimates))] if estimates else []
        entries = {named or next(iter(truths)): [Text(str(predictions), read_text(predictions)), *claims]}
    elif estimates:
        raise InputError(f"{predictions}: a submission holds its own estimates; `estimates=` goes with a lone CSV")
    else:
        entries, warnings = _read_submission(predictions)

    chosen = [name for name in entries if name in truths and task in (None, name)]
    if not chosen:
        raise InputError(
            f"{predictions} is for the {' and '.join(entries)} task and {truth} for the {' and '.join(truths)} task"
            + (f", so the {task} task cannot be scored" if task else "")
        )
    warnings += [f"{truth}: no truth for the {name} task, so it is not scored" for name in entries - truths.keys()]
    tasks = {name: _score_task(name, entries[name], truths[name], seed) for name in chosen}
    for result in tasks.values():
        cause = "the truth has one class only" if "auc" in result.metrics else "the truth or the prediction is constant"
        warnings += [f"{name} is undefined: {cause}" for name, found in result.metrics.items() if found.value is None]
    readings = [reading for name in tasks for reading in _READINGS[name]]
    readings.append(f"intervals are the 2.5 and 97.5 percentiles of unstratified resamples of subjects, seed {seed}")
    if "continuous" in tasks and tasks["continuous"].claims:
        readings.append("the continuous task's estimates are RMSE, then R")
    return Result(tasks, warnings, readings)


def score_binary(probabilities: ArrayLike, labels: ArrayLike, *, seed: int = 0) -> TaskResult:
    """Compute accuracy and AUC, with their intervals.

    Parameters
    ----------
    probabilities, labels : (N,) array
        Each subject's probability of the label 1, and its label, 0 or 1.
    seed
        For the bootstrap, and for a coin toss at each probability of exactly 0.5, in the order given.
    """
    p, y = _vectors(probabilities, labels)
    if not np.isin(y, (0, 1)).all() or p.min() < 0 or p.max() > 1:
        raise InputError("labels must be 0 or 1, and probabilities lie in [0, 1]")
    rng, tied = seeded(seed), p == 0.5
    guesses = p > 0.5
    guesses[tied] = rng.random(tied.sum()) < 0.5
    right, ranking = (guesses == y).astype(np.float64), Ranking(p, y == 1)
    metrics = bootstrap(lambda w: {"accuracy": w @ right / len(y), "auc": ranking.auc(w)}, len(y), RESAMPLES, rng)
    return TaskResult(len(y), metrics, int(tied.sum()), float(np.where(tied, 0.5, right).mean()))


def score_continuous(predicted: ArrayLike, actual: ArrayLike, *, seed: int = 0) -> TaskResult:
    """Compute RMSE and Pearson's R, with their intervals.

    Parameters
    ----------
    predicted, actual : (N,) array
        A value for each subject.
    seed
        For the bootstrap.
    """
    p, t = _vectors(predicted, actual)
    # Moments about the median keep their digits whatever the offset, and whether or not a resample holds an outlier.
    x, y = p - np.median(p), t - np.median(t)
    terms = np.column_stack([(p - t) ** 2, x, y, x * x, y * y, x * y])

    def metrics(weights: Doubles) -> dict[str, Doubles]:
        mse, mx, my, xx, yy, xy = (weights @ terms).T / len(t)
        var_x, var_y = xx - mx * mx, yy - my * my
        varied = (var_x > 1e-12 * xx) & (var_y > 1e-12 * yy)
        r = np.clip((xy - mx * my) / np.sqrt(var_x * var_y), -1, 1)
        return {"rmse": np.sqrt(mse), "r": np.where(varied, r, np.nan)}

    return TaskResult(len(t), bootstrap(metrics, len(t), RESAMPLES, seeded(seed)))


def _vectors(predicted: ArrayLike, actual: ArrayLike) -> tuple[Doubles, Doubles]:
    p, t = np.asarray(predicted, np.float64), np.asarray(actual, np.float64)
    if p.ndim != 1 or p.shape != t.shape or not len(p):
        raise InputError(f"expected one prediction for each subject, found shapes {p.shape} and {t.shape}")
    if not (np.abs([p, t]) < _LARGEST).all():
        raise InputError(f"predictions and truth must be numbers smaller than {_LARGEST:g}")
    return p, t


def _labels(path: PathLike, text: str | None = None) -> dict[str, NumberRow]:
    rows = read_number_table(path, ["SID", "Label"], aliases={"SID": ["id"]}, text=text)
    return dict(sorted(rows_by_id(rows, "SID", str.casefold).items()))


def _task_of(truth: Path) -> str:
    values = {row.number("Label") for row in _labels(truth).values()}
    return "binary" if len(values) <= 2 else "continuous"


def _score_task(task: str, files: list[Text], truth: Path, seed: int) -> TaskResult:
    actual = _labels(truth)
    predicted = paired_rows(_labels(*files[0]), actual, "SID")
    p, t = ([row.number("Label") for row in rows] for rows in (predicted, actual.values()))
    if task == "binary":
        remedy = "(for the other task, give `task='continuous'`)"
        for row, value in zip(actual.values(), t, strict=True):
            if value not in (0, 1):
                raise InputError(f"{row.where}: a binary label must be 0 or 1, found {row['Label']} {remedy}")
        for row, value in zip(predicted, p, strict=True):
            if not 0 <= value <= 1:
                raise InputError(f"{row.where}: a probability must lie in [0, 1], found {row['Label']} {remedy}")
    result = (score_binary if task == "binary" else score_continuous)(p, t, seed=seed)
    return replace(result, claims=[claim for file in files[1:] for claim in _claims(file, result.metrics)])


def _claims(file: Text, metrics: dict[str, Estimate]) -> list[OwnEstimate]:
    description, values = read_estimates(file)
    claims = []
    for (name, found), value in zip(metrics.items(), values, strict=True):
        low, high = _RANGES[name]
        if not low <= value <= high or abs(value) >= _LARGEST:
            raise InputError(f"{file.where}: the estimated {name} must lie in [{low}, {high}], found {value:g}")
        difference = None if found.value is None else value - found.value
        within = None if found.low is None or found.high is None else found.low <= value <= found.high
        claims.append(OwnEstimate(Path(file.where).name, description, name, value, difference, within))
    return claims


def _task_in_name(path: Path) -> str | None:
    name = path.stem.lower()
    if "binary" in name:
        return "binary"
    return "continuous" if re.search(r"(?<![a-z])cont(test|inuous|(?![a-z]))", name) else None


def _truth_files(folder: Path) -> dict[str, Path]:
    """Each task's test labels, known by their names."""
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        name, task = path.name.lower(), _task_in_name(path)
        wanted = name.endswith(".csv") and not name.startswith((".", "pred_")) and "train" not in name
        if task and wanted and found.setdefault(task, path) != path:
            raise InputError(f"{folder}: {found[task].name} and {path.name} could each be the truth; name one")
    if not found:
        raise InputError(f"{folder}: holds neither BinaryTest_sbj_list.csv nor ContTest_sbj_list.csv")
    return found


def _read_submission(path: Path) -> tuple[dict[str, list[Text]], list[str]]:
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

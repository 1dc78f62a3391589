"""Light My Cells (ISBI 2024): fluorescence images predicted from transmitted light."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from skimage.metrics import structural_similarity

from ..errors import InputError, known_name, naming, some
from ..io.files import PathLike
from ..io.tables import rows_by_id
from ..volumes.read import read_array
from ..volumes.stored import shape_text
from .common import Doubles, in_threads, summarise_warnings
from .numbers import read_number_table

HIGH_IS_GOOD = {"MAE": False, "PCC": True, "SSIM": True, "E_dist": False, "C_dist": False}
"""The ranked metrics. `SSIM_alpha0` is reported beside them."""
MAX_DEVIATION = 5

Metrics: TypeAlias = dict[str, float | None]
ByOrganelle: TypeAlias = dict[str, Metrics]

_WINDOW = 7
_TILE = 112
_WIDE_RANGE = 20
_LARGEST = 1e40  # SSIM's fourth powers stay finite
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


@dataclass(frozen=True)
class Comparison:
    metrics: Metrics
    warnings: list[str]


@dataclass(frozen=True)
class Result:
    """The first four fields are named as in the organisers' output."""

    results: dict[str, ByOrganelle]
    """By input."""
    aggregate: ByOrganelle
    transmitted_light: dict[str, ByOrganelle]
    """By modality."""
    z_deviation: dict[str, dict[int, Metrics]]
    """The 4 x 6 matrix, by organelle and distance from the best focus, without its empty cells."""
    beyond_matrix: dict[str, dict[int, Metrics]]
    """The same for distances above 5."""
    warnings: list[str]
    readings: list[str]
    """The choices made here that are not official rules."""


@dataclass(frozen=True)
class Standing:
    team: str
    place: int
    mean_rank: float
    ranks: dict[str, float]


def compare(prediction: ArrayLike, truth: ArrayLike, organelle: str = "nucleus") -> Comparison:
    """Compute the metrics of one plane.

    Parameters
    ----------
    prediction, truth : (Y, X) array
        Each is normalised by its own 2nd and 99.8th percentiles.
    organelle
        Nucleus and mitochondria get every metric. Tubulin and actin get only PCC and SSIM.
    """
    organelle, warnings = known_name("organelle", organelle, ORGANELLES), list[str]()
    x, y = _normalise(prediction, "prediction", warnings), _normalise(truth, "truth", warnings)
    if x.shape != y.shape:
        raise InputError(f"the prediction is {shape_text(x.shape)} but the truth is {shape_text(y.shape)}")
    ranges = float(np.ptp(x)), float(np.ptp(y))
    metrics: Metrics = {"PCC": _cosine(x - x.mean(), y - y.mean()) if all(ranges) else 0.0}
    if max(ranges) == 0:
        metrics |= {"SSIM": None, "SSIM_alpha0": None}
        warnings.append("both images are constant, so SSIM is undefined and left out of the means")
    else:
        # An overwhelming first constant makes the luminance term 1, as its exponent alpha = 0 does.
        metrics |= {"SSIM": _ssim(x, y, max(ranges), 0.01), "SSIM_alpha0": _ssim(x, y, max(ranges), 1e20)}
    if max(ranges) > _WIDE_RANGE:
        warnings.append(f"a normalised range above {_WIDE_RANGE}, as from a hot pixel, pushes SSIM up")
    if organelle in ("nucleus", "mitochondria"):
        gap = np.abs(x - y)
        metrics |= {"MAE": float(gap.mean()), "E_dist": _dot(gap, gap) ** 0.5, "C_dist": abs(1 - _cosine(x, y))}
    return Comparison(metrics, warnings)


def _normalise(image: ArrayLike, side: str, warnings: list[str]) -> Doubles:
    plane = np.squeeze(image)
    if plane.ndim != 2 or min(plane.shape) < _WINDOW or plane.dtype.kind not in "biuf":
        raise InputError(f"the {side} must be one plane of at least 7 x 7 numbers, not {shape_text(np.shape(image))}")
    plane = plane.astype(np.float64)
    low, high = np.percentile(plane, [2, 99.8]) if np.isfinite(plane).all() else (0, 1)
    if low == high:
        warnings.append(f"the {side}'s two percentiles are equal, so it keeps its raw values")
    else:
        plane -= low
        plane /= high - low
    if not -_LARGEST < plane.min() <= plane.max() < _LARGEST:
        raise InputError(f"the {side} holds NaN, infinite or enormous pixels")
    return plane


def _dot(x: Doubles, y: Doubles) -> float:
    return float(np.einsum("ij,ij", x, y))


def _cosine(x: Doubles, y: Doubles) -> float:
    lengths = (_dot(x, x) * _dot(y, y)) ** 0.5
    return float(np.clip(_dot(x, y) / lengths, -1, 1)) if lengths else 0.0


def _ssim(x: Doubles, y: Doubles, data_range: float, k1: float) -> float:
    """scikit-image's mean SSIM, taken over overlapping tiles so that its many temporaries stay small."""
    margin = _WINDOW - 1
    tiles = list(product(*([slice(i, i + _TILE + margin) for i in range(0, n - margin, _TILE)] for n in x.shape)))
    means = [structural_similarity(x[tile].copy(), y[tile].copy(), data_range=data_range, K1=k1) for tile in tiles]
    return fmean(means, [x[tile][margin:, margin:].size for tile in tiles])


def score(predictions: PathLike, truth: PathLike, *, focus: PathLike | None = None) -> Result:
    """Score one team's predictions.

    Parameters
    ----------
    predictions
        The folder that holds a folder for each of the four organelles.
    truth
        The folder of fluorescence images.
    focus
        A CSV of `name,image_z,best_z`. Without it, there is no matrix by distance from the best focus.
    """
    pairs = _pair_files(Path(predictions), Path(truth))
    deviations = _read_deviations(focus, list(pairs)) if focus else {}
    tasks = [(key, organelle) for key, files in pairs.items() for organelle in files]

    def compare_files(task: tuple[Input, str]) -> Comparison:
        files = pairs[task[0]][task[1]]
        prediction, actual = map(read_array, files)
        with naming(f"{files[0]} against {files[1]}"):
            return compare(prediction, actual, task[1])

    compared = dict(zip(tasks, in_threads(compare_files, tasks), strict=True))

    def means(inputs: Iterable[Input]) -> ByOrganelle:
        chosen = list(inputs)
        groups = {name: [compared[key, name].metrics for key in chosen if name in pairs[key]] for name in ORGANELLES}
        return {name: _mean(group) for name, group in groups.items() if group}

    matrix: dict[str, dict[int, Metrics]] = {}
    beyond: dict[str, dict[int, Metrics]] = {}
    for distance in sorted(set(deviations.values())):
        for organelle, metrics in means(key for key in pairs if deviations[key] == distance).items():
            (matrix if distance <= MAX_DEVIATION else beyond).setdefault(organelle, {})[distance] = metrics
    warnings = summarise_warnings(
        (f"{key} ({organelle})", warning) for (key, organelle), found in compared.items() for warning in found.warnings
    )
    if skipped := [str(key) for key, files in pairs.items() if not files]:
        warnings.append(f"{some(skipped)}: skipped, as no organelle has truth")
    readings = ["pixels are taken as float64", "SSIM_alpha0 leaves out the luminance term and is not ranked"]
    if beyond:
        readings.append(f"deviations above {MAX_DEVIATION} are listed apart from the matrix")
    modalities = sorted({key.modality for key, _ in tasks})
    return Result(
        {str(key): means([key]) for key, files in pairs.items() if files},
        means(pairs),
        {modality: means(key for key in pairs if key.modality == modality) for modality in modalities},
        matrix,
        beyond,
        warnings,
        readings,
    )


def _mean(group: list[Metrics]) -> Metrics:
    defined = {name: [value for metrics in group if (value := metrics[name]) is not None] for name in group[0]}
    return {name: fmean(values) if values else None for name, values in defined.items()}


def rank(teams: Mapping[str, Result], *, by_matrix: bool = False) -> list[Standing]:
    """Order teams by their mean rank. Ties share their mean rank, and an undefined mean ranks last.

    Parameters
    ----------
    teams
        Each team's result from `score`, by name. All must be for the same inputs.
    by_matrix
        Rank on the matrix's cells, instead of the means by organelle.
    """
    from scipy.stats import rankdata

    if not teams:
        raise InputError("there are no teams to rank")
    (first, model), *_ = teams.items()
    costs = {team: _costs(result, by_matrix) for team, result in teams.items()}
    for team, result in teams.items():
        if odd := sorted(result.results.keys() ^ model.results.keys() or costs[team].keys() ^ costs[first].keys()):
            raise InputError(f"teams are ranked on the same inputs, but {first} and {team} differ in {some(odd)}")
    columns = list(costs[first])
    if not columns:
        raise InputError("the matrix is empty; ranking by it needs `focus=`")
    ranks = rankdata([[costs[team][column] for column in columns] for team in teams], axis=0)
    places = rankdata(ranks.sum(axis=1), method="min")
    standings = [
        Standing(team, int(place), fmean(row), dict(zip(columns, row, strict=True)))
        for team, place, row in zip(teams, places, ranks.tolist(), strict=True)
    ]
    return sorted(standings, key=lambda standing: (standing.place, standing.team))


def _costs(result: Result, by_matrix: bool) -> dict[str, float]:
    """Each ranked mean, signed so that low is good."""
    cells = {f"{name} {z}": metrics for name, row in result.z_deviation.items() for z, metrics in row.items()}
    costs = {}
    for cell, metrics in (cells if by_matrix else result.aggregate).items():
        for name, value in metrics.items():
            if name in HIGH_IS_GOOD:
                sign = -1 if HIGH_IS_GOOD[name] else 1
                costs[f"{cell} {name}"] = np.inf if value is None else sign * value
    return costs


def _pair_files(predictions: Path, truth: Path) -> dict[Input, dict[str, tuple[Path, Path]]]:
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


def _read_deviations(path: PathLike, inputs: list[Input]) -> dict[Input, int]:
    """How many planes each input lies from the best focus."""
    rows = rows_by_id(
        read_number_table(path, ["name", "image_z", "best_z"]), "name", lambda name: str(Input.named(name) or name)
    )
    names = {str(key): key for key in inputs}
    for name, row in rows.items():
        if name not in names:
            raise InputError(f"{row.where}: {row['name']!r} has no predictions")
    if missing := [name for name in names if name not in rows]:
        raise InputError(f"{path}: no row for {some(missing)}")
    return {names[name]: abs(row.integer("image_z") - row.integer("best_z")) for name, row in rows.items()}

"""`sheetlab predict`: filling the cache from a user's model."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, SheetlabError, known_name
from ..inference.models import Model, find_model
from ..inference.windows import NORMALIZATIONS, Sliding
from ..io.files import PathLike
from ..volumes.cache import DEFAULT_CACHE, write_volume
from ..volumes.cases import Case, find_cases
from ..volumes.encoding import known_activation
from ..volumes.outputs import check_folder, unfinished
from ..volumes.stored import Axes, Shape, as_shape, shape_text
from ..workers.pool import map_cases

_DEFAULT_WINDOW = (128, 128, 128)


@dataclass(frozen=True)
class Predicted:
    out: Path
    written: tuple[str, ...]
    skipped: tuple[str, ...]
    """The ids that the cache already held, from the same model, volume and settings."""


def predict(
    model: PathLike | Callable[..., Any],
    volumes: PathLike,
    out: PathLike = DEFAULT_CACHE,
    *,
    window: int | Sequence[int] | None = None,
    overlap: float = 0.5,
    mirror: bool = False,
    normalize: str = "none",
    activation: str | None = None,
    devices: str | Sequence[str] = ("cpu",),
    cases: PathLike | Iterable[str] | None = None,
    overwrite: bool = False,
) -> Predicted:
    """Run `model` over each of `volumes` in sliding windows, and write its probabilities to `out/<id>.zarr`.

    One device runs in this process. Several get a process each, and a share of the cases.
    """
    out = Path(out)
    devices = devices.replace(",", " ").split() if isinstance(devices, str) else list(devices)
    if not devices:
        raise InputError("no device is given; name one or more, such as cpu or cuda:0,cuda:1")
    if not 0 <= overlap < 1:
        raise InputError(f"the overlap must be at least 0 and under 1, not {overlap}")
    found = find_cases({"volumes": volumes}, only=cases)
    network = find_model(model)
    normalize = known_name("normalization", normalize, NORMALIZATIONS)
    sliding = Sliding(_window(window, network), float(overlap), bool(mirror), normalize, known_activation(activation))

    check_folder(out, {f"{case.id}.zarr" for case in found}, [volumes])
    origins = {case.id: _origin(case, network, sliding) for case in found}
    pending = unfinished(out, origins, overwrite=overwrite)
    shares = _partition([case for case in found if case.id in pending], len(devices))
    run = partial(_predict_share, network, sliding, origins, out.absolute())
    tasks = [(device, share) for device, share in zip(devices, shares, strict=True) if share]
    if len(devices) == 1:
        problems = list(map(run, tasks))
    else:
        named = {f"{', '.join(case.id for case in share)} on {device}": (device, share) for device, share in tasks}
        problems = list(map_cases(run, named, workers=len(devices), description="Devices").values())
    if any(problems):
        raise InputError("\n".join(problem for share in problems for problem in share))
    return Predicted(out, tuple(pending), tuple(name for name in origins if name not in pending))


def _window(given: int | Sequence[int] | None, model: Model) -> Shape:
    if given is None:
        return model.window or _DEFAULT_WINDOW
    window = as_shape("--window", [given] if isinstance(given, int) else given)
    if model.window not in (None, window):
        raise InputError(f"{model.name}: was exported for windows of {shape_text(model.window)}; leave --window out")
    return window


def _origin(case: Case, model: Model, sliding: Sliding) -> dict[str, Any]:
    return {
        "inputs": [model.name, str(Path(str(case.sources[0][1])).resolve())],
        "model": model.digest,
        "fingerprint": case.fingerprint(),
        **asdict(sliding),
        "window": list(sliding.window),
    }


def _partition(cases: Sequence[Case], count: int) -> list[list[Case]]:
    """Shares of about equal work: each case, the largest first, joins the share with the fewest voxels."""
    shares: list[list[Case]] = [[] for _ in range(count)]
    voxels = [0] * count
    for case in sorted(cases, key=lambda case: -math.prod(case.shape)):
        lightest = voxels.index(min(voxels))
        shares[lightest].append(case)
        voxels[lightest] += math.prod(case.shape)
    return shares


def _predict_share(
    model: Model, sliding: Sliding, origins: Mapping[str, dict[str, Any]], out: Path, task: tuple[str, list[Case]]
) -> list[str]:
    """Predict one device's cases, and list the volumes that could not be read. A failing model stops it at once."""
    device, cases = task
    network = model.load(device)
    problems = []
    for number, case in enumerate(cases, start=1):
        try:
            volume = _load_scan(case)
        except InputError as error:
            problems.append(str(error))
            continue
        try:
            probabilities = sliding.predict(network, volume)
        except SheetlabError as error:
            raise type(error)(f"{case.sources[0][1]}: {error}") from error.__cause__
        write_volume(out / f"{case.id}.zarr", probabilities, {"encoding": "probability", "origin": origins[case.id]})
        print(f"{device}: predicted {case.id!r} ({number} of {len(cases)})", file=sys.stderr)
    return problems


def _load_scan(case: Case) -> Any:
    with case.sources[0][1].open() as stored:
        if Axes.of(stored.shape).classes is not None:
            raise InputError(f"has shape {stored.shape}; save the scan as (z, y, x), with one channel")
        volume = stored.read_surface()
        if volume.dtype.kind not in "biuf" or (volume.dtype.kind == "f" and not np.isfinite(volume).all()):
            raise InputError("holds NaN, infinite or non-numeric values; replace them")
        return volume

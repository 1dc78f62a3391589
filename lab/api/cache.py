"""`sheetlab ingest` and `sheetlab predict`, which fill the cache."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError, known_name
from ..inference.ingest import Conversion
from ..inference.models import Model, find_model
from ..inference.windows import NORMALIZATIONS, Inference, Sliding, partition
from ..io.files import PathLike
from ..volumes.cache import DEFAULT_CACHE, UNCOVERED, Origin, claim_cache, read_stamp
from ..volumes.encoding import known_activation, known_encoding
from ..volumes.fusion import Fusion
from ..volumes.listing import CaseIds, find_predictions, find_sources
from ..volumes.stored import Shape, as_shape, shape_text
from ..workers.pool import map_cases

_DEFAULT_WINDOW = (128, 128, 128)


@dataclass(frozen=True)
class Cached:
    """What `ingest` or `predict` did."""

    out: Path
    written: tuple[str, ...]
    skipped: tuple[str, ...]
    """The ids that the cache already held, made from the same data in the same way."""
    uncovered: dict[str, int]
    """How many voxels were never predicted, for each case that has some."""

    @classmethod
    def of(cls, out: Path, ids: Sequence[str], written: Sequence[str]) -> "Cached":
        counts = {name: read_stamp(out / f"{name}.zarr").get(UNCOVERED) for name in ids}
        skipped = tuple(sorted(set(ids).difference(written)))
        return cls(out, tuple(written), skipped, {name: count for name, count in counts.items() if count})


def ingest(
    sources: PathLike | Sequence[PathLike],
    out: PathLike = DEFAULT_CACHE,
    *,
    fuse: str | None = None,
    weights: Sequence[float] | None = None,
    activation: str | None = None,
    stitch: bool = False,
    shape: Sequence[int] | None = None,
    transpose: Sequence[int] = (0, 1, 2),
    encoding: str | None = None,
    channel: int | None = None,
    cases: CaseIds | None = None,
    overwrite: bool = False,
    workers: int | None = None,
) -> Cached:
    """Write each case of `sources` to `out/<id>.zarr`: activated, stitched, fused and transposed, as far as is asked.

    Parameters
    ----------
    sources
        Volumes, or folders or zips of volumes.
    out
        The cache's folder.
    fuse, weights
        A way to fuse the sources, such as `mean` or `logit`, and a weight for each. Otherwise their cases are pooled.
    activation
        `sigmoid` or `softmax`, for logits.
    stitch, shape
        Whether the files are patches, and the size of the volume that they make if it is not as far as they reach.
    transpose
        A new order for the axes, as `numpy.transpose` takes it.
    overwrite
        Redo every case, even one that was cached from other inputs.
    cases, encoding, channel, workers
        As for `score_cases`.
    """
    given = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    paths = {str(path): path for source in given for path in find_sources(source).values()}
    if not paths:
        raise InputError("no source of predictions is given")
    if shape is not None and not stitch:
        raise InputError("`shape=` is the size of a stitched volume; add `stitch=True`, or leave it out")
    if sorted(transpose) != [0, 1, 2]:
        raise InputError(f"`transpose=` takes 0, 1 and 2 in some order, such as 2,1,0, not {list(transpose)}")
    size = None if shape is None else as_shape("`shape=`", shape)
    fusion = _fusion(fuse, weights, list(paths))
    conversion = Conversion(
        known_activation(activation, encoding),
        known_encoding(encoding),
        fusion,
        stitch,
        size,
        channel,
        tuple(transpose),
    )
    found = conversion.find(paths, cases)
    origins = {name: conversion.origin(parts) for name, parts in found.items()}
    with claim_cache(Path(out), origins, given, overwrite=overwrite) as (claim, pending):
        tasks = {name: (name, found[name]) for name in pending}
        voxels = max(parts.voxels for parts in found.values())
        map_cases(partial(conversion.ingest, claim), tasks, workers=workers, voxels=voxels, description="Ingesting")
    return Cached.of(Path(out), list(found), pending)


def _fusion(how: str | None, weights: Sequence[float] | None, sources: Sequence[str]) -> Fusion | None:
    if how is None:
        if weights is not None:
            raise InputError("the sources' weights need `fuse=`, to say how they are fused")
        return None
    if weights is not None and len(weights) != len(sources):
        raise InputError(f"{len(weights)} weights for {len(sources)} sources; give one each for {', '.join(sources)}")
    return Fusion.of(how, dict(zip(sources, weights or [1] * len(sources), strict=True)))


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
    encoding: str | None = None,
    channel: int | None = None,
    devices: str | Sequence[str] = ("cpu",),
    cases: CaseIds | None = None,
    overwrite: bool = False,
) -> Cached:
    """Run a model over each scan of `volumes` in sliding windows, and write its probabilities to `out/<id>.zarr`.

    Parameters
    ----------
    model
        A callable, `FILE.py:FUNCTION`, `MODULE:FUNCTION`, or an exported PyTorch program.
    window, overlap
        A window's size, by default an export's own or 128, and the least share of it that its neighbour overlaps.
    mirror
        Average over the eight mirror images of each window.
    normalize
        `none`, `zscore` or `unit`.
    devices
        One runs in this process. Several get a process each, and a share of the cases.
    activation, encoding, channel, cases, overwrite
        As for `ingest`.
    """
    devices = devices.replace(",", " ").split() if isinstance(devices, str) else list(devices)
    if not devices:
        raise InputError("no device is given; name one or more, such as cpu or cuda:0,cuda:1")
    if not 0 <= overlap < 1:
        raise InputError(f"the overlap must be at least 0 and under 1, not {overlap}")
    listing = find_predictions({"volumes": volumes}, cases)
    found = {name: locations["volumes"] for name, locations in listing.cases.items()}
    network = find_model(model)
    normalize = known_name("normalization", normalize, NORMALIZATIONS)
    reading = known_activation(activation, encoding), known_encoding(encoding), channel
    sliding = Sliding(_window(window, network), float(overlap), bool(mirror), normalize, *reading)
    options = {"model": network.digest, **asdict(sliding), "window": list(sliding.window)}
    origins = {
        name: Origin([network.name, str(Path(str(scan)).resolve())], [scan.path.absolute()], options)
        for name, scan in found.items()
    }
    with claim_cache(Path(out), origins, [volumes], overwrite=overwrite) as (claim, pending):
        shares = zip(devices, partition({name: found[name] for name in pending}, len(devices)), strict=True)
        tasks = {f"{', '.join(share)} on {device}": (device, share) for device, share in shares if share}
        scans = {name: scan.absolute() for name, scan in listing.volumes["volumes"].items()}
        run = Inference(network, sliding, scans, origins, claim).predict_share
        if len(devices) == 1:
            problems = list(map(run, tasks.values()))
        else:
            problems = list(map_cases(run, tasks, workers=len(devices), description="Devices").values())
    if any(problems):
        raise InputError("\n".join(problem for share in problems for problem in share))
    return Cached.of(Path(out), list(found), pending)


def _window(given: int | Sequence[int] | None, model: Model) -> Shape:
    if given is None:
        return model.window or _DEFAULT_WINDOW
    window = as_shape("`window=`", [given] if isinstance(given, int) else given)
    if model.window not in (None, window):
        raise InputError(f"{model.name}: was exported for windows of {shape_text(model.window)}; leave `window=` out")
    return window

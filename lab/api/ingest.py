"""`sheetlab ingest`: users' files into the zarr cache."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..inference.stitching import Patch, extent, list_patches, stitch_patches
from ..io.files import PathLike
from ..volumes.cache import DEFAULT_CACHE, UNCOVERED, read_stamp, read_uncovered, write_volume
from ..volumes.cases import choose_ids, find_cases, load_encoded, load_prediction
from ..volumes.encoding import activate, decode, known_activation, known_encoding
from ..volumes.fusion import Fusion
from ..volumes.listing import find_sources, list_volumes
from ..volumes.outputs import check_folder, unfinished
from ..volumes.read import Location, fingerprint
from ..volumes.stored import Shape, as_shape, check_size, naming
from ..workers.pool import map_cases

if TYPE_CHECKING:
    from ..kernels.bits import Mask, Probabilities


@dataclass(frozen=True)
class Ingested:
    out: Path
    written: tuple[str, ...]
    skipped: tuple[str, ...]
    """The ids that the cache already held, made from the same files in the same way."""
    uncovered: dict[str, int]
    """How many voxels no patch covered, for each case that has some."""


@dataclass(frozen=True)
class _Job:
    """What one cached volume is made of."""

    shape: Shape
    sources: Mapping[str, tuple[Patch, ...]]
    """Without stitching, a source's whole volume is its one patch."""


@dataclass(frozen=True)
class _Conversion:
    stitch: bool
    activation: str | None
    encoding: str | None
    fusion: Fusion | None


def ingest(
    sources: PathLike | Sequence[PathLike],
    out: PathLike = DEFAULT_CACHE,
    *,
    fuse: str | None = None,
    weights: Sequence[float] | None = None,
    activation: str | None = None,
    stitch: bool = False,
    shape: Sequence[int] | None = None,
    encoding: str | None = None,
    cases: PathLike | Iterable[str] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
) -> Ingested:
    """Write each case of `sources` to `out/<id>.zarr`: activated, then stitched, then fused, as far as is asked."""
    out = Path(out)
    given = [Path(sources)] if isinstance(sources, str | os.PathLike) else list(map(Path, sources))
    paths = {str(path): path for source in given for path in find_sources(source).values()}
    if not paths:
        raise InputError("no source of predictions is given")
    if shape is not None and not stitch:
        raise InputError("--shape is the size of a stitched volume; add --stitch, or leave it out")
    if activation and encoding:
        raise InputError("logits have no encoding; give --activation or --encoding, not both")
    fusion = _fusion(fuse, weights, list(paths))
    conversion = _Conversion(stitch, known_activation(activation), known_encoding(encoding), fusion)
    if stitch:
        jobs = _stitching_jobs(paths, cases, None if shape is None else as_shape("--shape", shape), fusion)
    else:
        jobs = _whole_jobs(paths, cases, fusion)

    check_folder(out, {f"{name}.zarr" for name in jobs}, given)
    origins = {name: _origin(job, conversion) for name, job in jobs.items()}
    pending = unfinished(out, origins, overwrite=overwrite)
    map_cases(
        partial(_convert, conversion),
        {name: (jobs[name], origins[name], out.absolute() / f"{name}.zarr") for name in pending},
        workers=workers,
        voxels=max(math.prod(job.shape) * len(job.sources) for job in jobs.values()),
        description="Ingesting",
    )
    counts = {name: read_stamp(out / f"{name}.zarr").get(UNCOVERED, 0) for name in jobs}
    skipped = tuple(sorted(jobs.keys() - pending))
    return Ingested(out, tuple(pending), skipped, {name: count for name, count in counts.items() if count})


def _fusion(how: str | None, weights: Sequence[float] | None, sources: Sequence[str]) -> Fusion | None:
    if how is None:
        if weights is not None:
            raise InputError("--weights needs --fuse, to say how the sources are fused")
        return None
    if weights is not None and len(weights) != len(sources):
        raise InputError(f"{len(weights)} weights for {len(sources)} sources; give one each for {', '.join(sources)}")
    return Fusion.of(how, dict(zip(sources, weights or [1] * len(sources), strict=True)))


def _whole_jobs(
    paths: Mapping[str, Path], only: PathLike | Iterable[str] | None, fusion: Fusion | None
) -> dict[str, _Job]:
    if fusion:
        cases = list(find_cases(paths, only=only))
    else:
        owners = _owners({source: list_volumes(path) for source, path in paths.items()}, only, fusion)
        wanted = {source: [name for name in owners if source in owners[name]] for source in paths}
        cases = [
            case for source, ids in wanted.items() if ids for case in find_cases({source: paths[source]}, only=ids)
        ]
    return {
        case.id: _Job(case.shape, {source: (Patch(location),) for source, location in case.sources})
        for case in sorted(cases, key=lambda case: case.id)
    }


def _stitching_jobs(
    paths: Mapping[str, Path], only: PathLike | Iterable[str] | None, shape: Shape | None, fusion: Fusion | None
) -> dict[str, _Job]:
    found = {source: list_patches(path.absolute()) for source, path in paths.items()}
    jobs = {}
    for name, owners in _owners(found, only, fusion).items():
        sources = {source: found[source][name] for source in owners}
        size = shape or extent([patch for patches in sources.values() for patch in patches])
        with naming(f"{owners[0]}, case {name}"):
            check_size(size, "corners count voxels from the case's own first voxel")
        jobs[name] = _Job(size, sources)
    return jobs


def _owners(
    found: Mapping[str, Mapping[str, object]], only: PathLike | Iterable[str] | None, fusion: Fusion | None
) -> dict[str, list[str]]:
    """The sources that hold each chosen case: all of them when fusing, and otherwise just one."""
    every_id = sorted({name for ids in found.values() for name in ids})
    owners = {}
    for name in every_id if only is None else choose_ids(every_id, only):
        owners[name] = [source for source in found if name in found[source]]
        if fusion and (lacking := [source for source in found if source not in owners[name]]):
            raise InputError(f"{lacking[0]}: no prediction for case {name!r}; every source needs every case")
        if not fusion and len(owners[name]) > 1:
            raise InputError(
                f"{' and '.join(owners[name][:2])} both claim the case id {name!r}; "
                "fuse them with --fuse, or ingest each into its own --out"
            )
    return owners


def _origin(job: _Job, conversion: _Conversion) -> dict[str, Any]:
    inputs = [source if conversion.stitch else str(patches[0].location) for source, patches in job.sources.items()]
    fusion = conversion.fusion
    return {
        "inputs": [str(Path(name).resolve()) for name in inputs],
        "fingerprint": fingerprint(patch.location for patches in job.sources.values() for patch in patches),
        "activation": conversion.activation,
        "encoding": conversion.encoding,
        "stitched": list(job.shape) if conversion.stitch else None,
        "fusion": fusion.model_dump(mode="json") if fusion else None,
    }


def _convert(conversion: _Conversion, task: tuple[_Job, dict[str, Any], Path]) -> None:
    job, origin, path = task
    first = next(iter(job.sources.values()))[0].location
    if not (conversion.stitch or conversion.activation or conversion.fusion):
        values, encoding = _compact(first, conversion.encoding)
        write_volume(path, values, {"encoding": encoding, "origin": origin}, uncovered=read_uncovered([first]))
        return
    volumes, gaps = {}, []
    for source in conversion.fusion.sources if conversion.fusion else job.sources:
        volumes[source], gap = _assemble(job.sources[source], job.shape, conversion)
        gaps += [] if gap is None else [gap]
    fused = conversion.fusion(volumes) if conversion.fusion else next(iter(volumes.values()))
    uncovered = np.logical_or.reduce(gaps) if gaps else None
    write_volume(path, fused, {"encoding": "probability", "origin": origin}, uncovered=uncovered)


def _compact(location: Location, encoding: str | None) -> tuple[NDArray[Any], str]:
    """A checked prediction in the narrowest type that gives back the very same probabilities."""
    values, encoding = load_encoded(location, encoding)
    with naming(location):
        probabilities = decode(values, encoding)
    if encoding in ("uint8", "uint16"):
        return values.astype(encoding, copy=False), encoding
    if encoding == "probability":
        return probabilities.astype(np.float16 if values.itemsize == 2 else np.float32, copy=False), encoding
    return probabilities.astype(np.uint8), "mask"


def _assemble(patches: Sequence[Patch], shape: Shape, conversion: _Conversion) -> tuple["Probabilities", "Mask | None"]:
    if conversion.stitch:
        return stitch_patches(patches, shape, conversion.activation, conversion.encoding)
    location = patches[0].location
    if not conversion.activation:
        return load_prediction(location, conversion.encoding), read_uncovered([location])
    with location.open() as stored:
        return activate(stored.read(), conversion.activation), None

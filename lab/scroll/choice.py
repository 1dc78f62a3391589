"""Whether `apply` works block by block, and on which stores."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..errors import InputError
from ..io.files import PathLike
from ..strategy.chain import Strategy
from ..volumes.cases import choose_ids
from ..volumes.listing import Sources, find_sources, is_collection, list_volumes
from ..volumes.read import open_store
from ..volumes.stored import MAX_VOXELS
from ..volumes.stores import MAX_CHUNKS, is_store
from ..workers.resources import workers_to_keep

_LARGE = 2**29  # voxels, about 812 cubed: 2 GB as float32, and several times that while a chain runs


def stores_for_blocks(
    predictions: Sources, only: PathLike | Iterable[str] | None, recipe: object, out: Path, *, asked: bool
) -> tuple[str, dict[str, Path]] | None:
    """The case's id and each source's store, or None for running in memory.

    Where blocks are `asked` for or there is no other way, whatever stands in their way is an error.
    """
    to_zarr = out.suffix.lower() == ".zarr"
    if not (asked or to_zarr or (not isinstance(predictions, Mapping) and is_store(Path(predictions)))):
        return None
    sources = find_sources(predictions)
    found = {name: list_volumes(path) for name, path in sources.items()}
    if not any(map(is_collection, sources.values())):  # single volumes are one case, whatever their names
        (case,) = next(iter(found.values()))
        found = {name: dict(zip([case], volumes.values(), strict=True)) for name, volumes in found.items()}
    ids = sorted({case for volumes in found.values() for case in volumes})
    ids = ids if only is None else choose_ids(ids, only)
    paths = {name: volumes[ids[0]].path for name, volumes in found.items() if ids[0] in volumes}

    problem = None
    if len(ids) > 1:
        problem = f"takes one volume, but there are {len(ids)} cases; give the path of one"
    elif lacking := [sources[name] for name in sources if name not in paths]:
        problem = f"needs every source, but {lacking[0]} has no case {ids[0]!r}"
    elif others := [path for path in paths.values() if not is_store(path)]:
        problem = f"reads only zarr; convert {others[0]} with `sheetlab ingest`"
    if problem and not asked:
        return None
    if not problem:
        stores = [open_store(path) for path in paths.values()] if not asked else []
        needed = asked or any(math.prod(s.array.shape) > MAX_VOXELS or s.array.nchunks > MAX_CHUNKS for s in stores)
        voxels = sum(math.prod(store.shape) for store in stores)
        if not to_zarr:
            problem = f"writes one zarr volume; give an --out that ends in .zarr, not {out}"
        elif not isinstance(recipe, Strategy):
            problem = "runs one strategy, but a plan picks one for each whole cube; name the strategy to run"
        if not needed and (problem or (voxels <= _LARGE and workers_to_keep(voxels))):
            return None
    if problem:
        why = "" if asked else "is too large for memory, and "
        raise InputError(f"{next(iter(sources.values()))}: {why}working block by block {problem}")
    return ids[0], paths

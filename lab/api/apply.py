"""`sheetlab apply`: running a strategy or a plan on unlabelled cases, and writing the masks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.claim import Claim
from ..io.files import PathLike
from ..io.identity import digest
from ..plans.plan import Recipe, load_strategy
from ..strategy.cache import StepCache
from ..strategy.chain import Strategy
from ..volumes.cache import UNCOVERED, read_stamp
from ..volumes.cases import Case, check_fusion, find_cases
from ..volumes.listing import CaseIds, Listing, Sources, find_predictions, is_collection
from ..volumes.masks import RECORD_HEADING, MaskOutput, write_mask
from ..volumes.read import open_store
from ..volumes.stored import MAX_VOXELS
from ..volumes.stores import MAX_CHUNKS, is_store
from ..workers.pool import map_cases
from ..workers.resources import workers_to_keep

_LARGE = 2**29  # voxels, about 812 cubed: 2 GB as float32, and several times that while a chain runs


@dataclass(frozen=True)
class AppliedCase:
    strategy: str
    """The name of the strategy that made its mask."""
    surface_share: float
    uncovered: int
    """How many of its voxels no patch covered."""


@dataclass(frozen=True)
class Applied:
    out: Path
    record: Path
    """The strategy or plan, as a file that `--strategy` reads."""
    cases: dict[str, AppliedCase]
    sources: tuple[str, ...]


def apply(
    predictions: Sources,
    strategy: PathLike | Recipe,
    out: PathLike,
    *,
    format: str | None = None,
    cases: CaseIds | None = None,
    encoding: str | None = None,
    block: int | None = None,
    region: str | Sequence[Any] | None = None,
    level: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Applied:
    """Run a strategy or a plan on unlabelled cases, and write the masks: all of them, or none.

    Parameters
    ----------
    predictions
        A volume, a folder or zip of volumes, or several such sources.
    strategy
        A name, a strategy or plan file, or what `load_strategy` gave.
    out
        A folder, a `.zip` for Kaggle or, for one case, a `.tif` or `.zarr`.
    format
        `tif` or `zarr`, for a folder.
    cases, encoding, workers, scheduler
        As for `score_cases`.
    block, region, level
        A block's side; `"Z0:Z1,Y0:Y1,X0:X1"`, three slices or three pairs; and a pyramid's level. With any of them, or
        if it is too large for memory, one zarr volume goes block by block. The same call resumes it.
    """
    recipe, listing = load_strategy(strategy), find_predictions(predictions, cases)
    output = MaskOutput.of(Path(out), list(listing.cases), format)
    if isinstance(recipe, Strategy):
        check_fusion(recipe.fusion, listing.sources)
    in_blocks = _goes_in_blocks(listing, recipe, output.path, asked=(block, region, level) != (None, None, None))
    folders = [(path if is_collection(path) else path.parent).resolve() for path in listing.sources.values()]
    record = RECORD_HEADING + recipe.to_yaml(output.record.parent)
    origin = digest(record, repr([folders, encoding]))
    with output.claim(predictions, origin) as claim:
        claim.write_text(output.record.name, record)
        if in_blocks:
            options: dict[str, Any] = {"block": block, "region": region, "level": level or 0, "encoding": encoding}
            results = _apply_in_blocks(recipe, listing, output, claim, workers=workers, scheduler=scheduler, **options)
        else:
            found = find_cases(listing, encoding=encoding)
            tasks = {case.id: (case, claim.drafts / output.names[case.id]) for case in found}
            run = partial(_apply_to_case, recipe)
            results = map_cases(
                run, tasks, workers=workers, scheduler=scheduler, voxels=found.voxels, description="Applying"
            )
            output.publish(claim, origin)
    return Applied(output.path, output.record, results, tuple(listing.sources))


def _goes_in_blocks(listing: Listing, recipe: Recipe, out: Path, *, asked: bool) -> bool:
    """Where blocks are `asked` for or there is no other way, whatever stands in their way is an error."""
    paths = [location.path for locations in listing.cases.values() for location in locations.values()]
    needed, problem = asked, None
    if len(listing.cases) > 1:
        problem = f"takes one volume, but there are {len(listing.cases)} cases; give the path of one"
    elif others := [path for path in paths if not is_store(path)]:
        problem = f"reads only zarr; convert {others[0]} with `sheetlab ingest`"
    else:
        if out.suffix.lower() != ".zarr":
            problem = f"writes one zarr volume; give an --out that ends in .zarr, not {out}"
        elif not isinstance(recipe, Strategy):
            problem = "runs one strategy, but a plan picks one for each whole cube; name the strategy to run"
        if not asked:
            arrays = [open_store(path).array for path in paths]
            needed = any(array.size > MAX_VOXELS or array.nchunks > MAX_CHUNKS for array in arrays)
            voxels = sum(math.prod(open_store(path).shape) for path in paths)
            needed |= not problem and (voxels > _LARGE or not workers_to_keep(voxels))
    if needed and problem:
        why = "" if asked else "is too large for memory, and "
        raise InputError(f"{next(iter(listing.sources.values()))}: {why}working block by block {problem}")
    return needed


def _apply_in_blocks(
    recipe: Recipe, listing: Listing, output: MaskOutput, claim: Claim, **options: Any
) -> dict[str, AppliedCase]:
    from ..scroll.apply import apply_in_blocks

    assert isinstance(recipe, Strategy)
    ((name, locations),) = listing.cases.items()
    stores = {source: location.path for source, location in locations.items()}
    share = apply_in_blocks(stores, recipe, output.path, claim, **options)
    uncovered = 0 if options["region"] else max(read_stamp(path).get(UNCOVERED, 0) for path in stores.values())
    return {name: AppliedCase(recipe.name, share, uncovered)}


def _apply_to_case(recipe: Recipe, task: tuple[Case, Path]) -> AppliedCase:
    case, path = task
    cache = StepCache(case.load_probabilities, case.id)
    chosen = recipe.choose(cache)
    mask, uncovered = cache.run(chosen).mask, case.load_uncovered()
    del cache  # its volumes need not outlive the mask
    write_mask(path, mask.unpack(), chosen.to_data(), uncovered)
    return AppliedCase(chosen.name, mask.count() / mask.size, 0 if uncovered is None else int(uncovered.sum()))

"""`sheetlab apply`: running a strategy or a plan on unlabelled cases, and writing the masks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.claim import Claim
from ..io.files import PathLike
from ..io.identity import digest
from ..kernels.bits import BitMask
from ..morphology.features import Effect
from ..plans.plan import Recipe, fusions_of, load_strategy
from ..registry.modules import package_version
from ..strategy.cache import StepCache
from ..strategy.chain import Strategy
from ..volumes.cache import UNCOVERED, read_stamp
from ..volumes.cases import Case, find_cases, require_fusion
from ..volumes.encoding import known_encoding
from ..volumes.listing import CaseIds, Listing, Sources, find_predictions, is_collection
from ..volumes.masks import MaskOutput, describe_inputs, write_mask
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
    """How many of its voxels were never predicted."""
    effect: Effect | None = None
    """What was kept, dropped, added and left unrepaired."""
    inputs: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The names of its predictions, and a digest of their content."""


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
    channel: int | None = None,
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
    cases, encoding, channel, workers, scheduler
        As for `score_cases`.
    block, region, level
        A block's side; `"Z0:Z1,Y0:Y1,X0:X1"`, three slices or three pairs; and a pyramid's level. With any of them, or
        if it is too large for memory, one zarr volume goes block by block. The same call resumes it.
    """
    recipe, listing = load_strategy(strategy), find_predictions(predictions, cases, channel)
    output = MaskOutput.of(Path(out), list(listing.cases), format)
    for fusion in fusions_of(recipe):
        require_fusion(fusion, listing.sources)
    in_blocks = _goes_in_blocks(listing, recipe, output.path, asked=(block, region, level) != (None, None, None))
    options: dict[str, Any] = {"encoding": known_encoding(encoding), "channel": channel}
    provenance = _provenance(listing, options)
    text = recipe.to_yaml(output.record.parent)
    origin = digest(text, repr(provenance))
    with output.claim(predictions) as claim:
        if in_blocks:
            options |= {"block": block, "region": region, "level": level}
            names = [location.name for found in listing.cases.values() for location in found.values()]
            inputs = {"names": names, "block": block, "region": str(region) if region else None, "level": level}
            output.draft_record(claim, {**provenance, "masks": {output.path.name: inputs}}, text)
            results = _apply_in_blocks(recipe, listing, output, claim, workers=workers, scheduler=scheduler, **options)
        else:
            masks = output.earlier_masks(claim, origin, listing)
            found = find_cases(listing, encoding=encoding)
            tasks = {case.id: (case, claim.drafts / output.names[case.id]) for case in found}
            run = partial(_apply_to_case, recipe, {"version": provenance["version"], "options": options})
            results = map_cases(
                run, tasks, workers=workers, scheduler=scheduler, voxels=found.voxels, description="Applying"
            )
            masks |= {output.names[name]: result.inputs for name, result in results.items()}
            output.draft_record(claim, {**provenance, "masks": masks}, text)
            output.publish(claim, origin)
    return Applied(output.path, output.record, results, tuple(listing.sources))


def _provenance(listing: Listing, options: Mapping[str, Any]) -> dict[str, Any]:
    """What all the masks of one output have in common, besides their strategy."""
    folders = [(path if is_collection(path) else path.parent).resolve() for path in listing.sources.values()]
    return {"version": package_version(), "predictions": list(map(str, folders)), "options": dict(options)}


def _goes_in_blocks(listing: Listing, recipe: Recipe, out: Path, *, asked: bool) -> bool:
    """Where blocks are `asked` for or there is no other way, whatever stands in their way is an error."""
    volumes = [location for locations in listing.cases.values() for location in locations.values()]
    needed, problem = asked, None
    if len(listing.cases) > 1:
        problem = f"takes one volume, but there are {len(listing.cases)} cases; give the path of one"
    elif others := [location for location in volumes if not is_store(location.path)]:
        problem = f"reads only zarr; convert {others[0]} with `sheetlab ingest`"
    else:
        if out.suffix.lower() != ".zarr":
            problem = f"writes one zarr volume; give an --out that ends in .zarr, not {out}"
        elif not isinstance(recipe, Strategy):
            problem = "runs one strategy, but a plan picks one for each whole cube; name the strategy to run"
        if not asked:
            stores = [open_store(location.path, channel=location.channel) for location in volumes]
            needed = any(store.array.size > MAX_VOXELS or store.array.nchunks > MAX_CHUNKS for store in stores)
            voxels = sum(math.prod(store.shape) for store in stores)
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


def _apply_to_case(recipe: Recipe, made_with: Mapping[str, Any], task: tuple[Case, Path]) -> AppliedCase:
    case, path = task
    inputs = describe_inputs([location for _, location in case.sources])
    cache = StepCache(case.load_probabilities, case.id)
    chosen = recipe.choose(cache)
    start = BitMask.above(cache.probabilities(chosen.fusion), 0.5)
    mask, uncovered = cache.run(chosen).mask, case.load_uncovered()
    del cache  # its volumes need not outlive the mask
    write_mask(path, mask.unpack(), {"strategy": chosen.to_data(), "inputs": inputs, **made_with})
    count = 0 if uncovered is None else int(uncovered.sum())
    return AppliedCase(chosen.name, mask.count() / mask.size, count, Effect.of(start, mask), inputs)

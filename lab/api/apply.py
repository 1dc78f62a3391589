"""`sheetlab apply`: running a strategy or a plan on unlabelled cases, and writing the masks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from ..io.claim import Claim
from ..io.files import PathLike
from ..io.identity import digest
from ..kernels.bits import BitMask
from ..morphology.features import Effect
from ..plans.plan import Recipe, check_entries, fusions_of, load_strategy
from ..registry.modules import package_version
from ..strategy.cache import StepCache
from ..strategy.chain import Strategy
from ..volumes.cache import UNCOVERED
from ..volumes.cases import Case, find_cases, require_fusion
from ..volumes.encoding import known_encoding
from ..volumes.listing import (
    CaseIds,
    Listing,
    Sources,
    find_predictions,
    find_stores,
    is_collection,
    is_remote,
    single_store,
)
from ..volumes.masks import MaskOutput, describe_inputs, write_mask
from ..volumes.stored import MAX_VOXELS
from ..volumes.stores import MAX_CHUNKS, Store
from ..workers.pool import fits_in_memory, map_cases

if TYPE_CHECKING:
    from ..scroll.source import Options
    from ..volumes.pyramid import Frame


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
    """What `apply` wrote."""

    out: Path
    record: Path
    """The strategy or plan, as a file that `--strategy` reads."""
    cases: dict[str, AppliedCase]
    sources: tuple[str, ...]
    notes: tuple[str, ...] = ()
    """What to know before opening the mask in VC3D."""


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
    activation: str | None = None,
    mask: PathLike | None = None,
    voxel_size: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Applied:
    """Run a strategy or a plan on unlabelled cases, and write the masks: all of them, or none.

    Parameters
    ----------
    predictions
        A volume, a folder or zip of volumes, or several such sources. One zarr volume may also be an `https://` or
        `s3://` address.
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
    activation
        `sigmoid` or `softmax`, for one zarr volume of logits.
    mask
        The masked scan of one zarr volume. There is no surface where it is 0.
    voxel_size
        In micrometres at level 0, for a `.zarr` output. By default it is the input's.
    """
    recipe, out = load_strategy(strategy), Path(out)
    asked = (block, region, level) != (None, None, None)
    if not (asked or activation or mask or is_remote(predictions)):
        listing = find_predictions(predictions, cases, channel)
        if not _goes_in_blocks(single_store(listing), recipe, out, asked=False):
            check_entries(recipe, listing)
            output = MaskOutput.of(out, list(listing.cases), format)
            reading = {"encoding": known_encoding(encoding), "channel": channel}
            return _apply_to_cases(recipe, predictions, listing, output, reading, voxel_size, workers, scheduler)

    from ..scroll.source import Options  # zarr is slow to import, and a folder of TIFFs does without it

    options = Options(region, level, channel, encoding, activation, mask, voxel_size)
    return _apply_to_store(recipe, predictions, cases, out, format, options, block, workers, scheduler)


def _apply_to_cases(
    recipe: Recipe,
    predictions: Sources,
    listing: Listing,
    output: MaskOutput,
    options: Mapping[str, Any],
    voxel_size: float | None,
    workers: int | None,
    scheduler: str | None,
) -> Applied:
    for fusion in fusions_of(recipe):
        require_fusion(fusion, listing.sources)
    folders = [(path if is_collection(path) else path.parent).resolve() for path in listing.sources.values()]
    made_with = {"version": package_version(), "options": dict(options)}
    provenance = {**made_with, "predictions": list(map(str, folders))}
    text = recipe.to_yaml(output.record.parent)
    origin = digest(text, repr(provenance))
    with output.claim(predictions) as claim:
        masks = output.earlier_masks(claim, origin, listing)
        found = find_cases(listing, encoding=options["encoding"])
        frame = _frame(found[0], output.names[found[0].id], voxel_size)
        tasks = {case.id: (case, claim.drafts / output.names[case.id]) for case in found}
        run = partial(_apply_to_case, recipe, made_with, voxel_size)
        results = map_cases(
            run, tasks, workers=workers, scheduler=scheduler, voxels=found.voxels, description="Applying"
        )
        masks |= {output.names[name]: result.inputs for name, result in results.items()}
        output.draft_record(claim, {**provenance, "masks": masks}, text)
        output.publish(claim, origin)
    return Applied(output.path, output.record, results, tuple(listing.sources), frame.notes if frame else ())


def _apply_to_store(
    recipe: Recipe,
    predictions: Sources,
    cases: CaseIds | None,
    out: Path,
    format: str | None,
    options: "Options",
    block: int | None,
    workers: int | None,
    scheduler: str | None,
) -> Applied:
    """For what only the block engine's reader does: a part of a store, an address, logits, or a scan."""
    from ..scroll.apply import open_job
    from ..scroll.cubes import apply_whole
    from ..scroll.output import write_mask_in_blocks
    from ..scroll.passes import without_kaggle
    from ..scroll.source import Source
    from ..volumes.pyramid import write_mask_metadata

    asked = (block, options.region, options.level) != (None, None, None)
    case, stores = find_stores(predictions, cases, "working block by block" if asked else "`activation=` or `mask=`")
    output = MaskOutput.of(out, [case], format)
    for fusion in fusions_of(recipe):
        require_fusion(fusion, stores)
    source = Source.open(stores, recipe.fusion if isinstance(recipe, Strategy) else None, options)
    in_blocks = _goes_in_blocks(list(map(source.store, source.paths)), recipe, out, asked=asked)
    if in_blocks and source.is_scroll and isinstance(recipe, Strategy):
        recipe = without_kaggle(recipe)

    def record(claim: Claim, strategy: Strategy, checksum: str) -> dict[str, Any]:
        """Draft the record, and return the mask's stamp."""
        stamp = {"version": package_version(), **source.describe(checksum)}
        provenance = {**stamp, "predictions": list(map(str, source.paths.values())), "block": block}
        output.draft_record(claim, provenance, recipe.to_yaml(output.record.parent))
        return {"strategy": strategy.to_data(), **stamp}

    with output.claim(predictions, options.mask) as claim:
        if in_blocks:
            assert isinstance(recipe, Strategy)
            with open_job(source, recipe, claim, out.name, block=block, workers=workers, scheduler=scheduler) as job:
                chosen, effect = recipe, write_mask_in_blocks(job)
                write_mask_metadata(job.workspace.output, source.frame, out.stem, record(claim, chosen, job.checksum))
                claim.publish(made_at={out.name: job.workspace.output}, remove=[job.workspace.folder.parent.name])
        else:
            output.earlier_masks(claim, "none", Listing({}, {}, {}))  # the record is of this mask alone
            chosen, result, effect, checksum = apply_whole(source, recipe.choose, case)
            write_mask(claim.drafts / output.names[case], result, record(claim, chosen, checksum), source.frame)
            output.publish(claim, "")
    uncovered = 0 if options.region else max(source.store(name).stamp.get(UNCOVERED, 0) for name in source.paths)
    applied = AppliedCase(chosen.name, (effect.kept + effect.added) / math.prod(source.shape), uncovered, effect)
    notes = source.frame.notes if output.names[case].lower().endswith(".zarr") else ()
    return Applied(output.path, output.record, {case: applied}, tuple(stores), notes)


def _goes_in_blocks(stores: Sequence[Store], recipe: Recipe, out: Path, *, asked: bool) -> bool:
    """Where blocks are `asked` for or there is no other way, whatever stands in their way is an error."""
    problem = None
    if out.suffix.lower() != ".zarr":
        problem = f"writes one zarr volume; give an `out=` that ends in .zarr, not {out}"
    elif not isinstance(recipe, Strategy):
        problem = "runs one strategy, but a plan picks one for each whole cube; name the strategy to run"
    needed = asked or any(store.array.size > MAX_VOXELS or store.array.nchunks > MAX_CHUNKS for store in stores)
    if needed and problem:
        why = "" if asked else "is too large for memory, and "
        raise InputError(f"{stores[0].folder}: {why}working block by block {problem}")
    return needed or not (problem or fits_in_memory(*(store.shape for store in stores)))


def _frame(case: Case, name: str, voxel_size: float | None) -> "Frame | None":
    """Only a zarr mask has one."""
    if not name.lower().endswith(".zarr"):
        return None
    from ..volumes.pyramid import frame_of_case

    return frame_of_case(case, voxel_size)


def _apply_to_case(
    recipe: Recipe, made_with: Mapping[str, Any], voxel_size: float | None, task: tuple[Case, Path]
) -> AppliedCase:
    case, path = task
    inputs = describe_inputs([location for _, location in case.sources])
    cache = StepCache(case.load_probabilities, case.id)
    chosen = recipe.choose(cache)
    start = BitMask.above(cache.probabilities(chosen.fusion), 0.5)
    mask, uncovered = cache.run(chosen).mask, case.load_uncovered()
    del cache  # its volumes need not outlive the mask
    frame = _frame(case, path.name, voxel_size)
    write_mask(path, mask, {"strategy": chosen.to_data(), "inputs": inputs, **made_with}, frame)
    count = 0 if uncovered is None else int(uncovered.sum())
    return AppliedCase(chosen.name, mask.count() / mask.size, count, Effect.of(start, mask), inputs)

"""`sheetlab sheets`: an id for each sheet, a table of them, and their surfaces."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..io.claim import Claim, Kind, claim_folder
from ..io.files import PathLike
from ..kernels.bits import BitMask, Probabilities
from ..kernels.boxes import corner_of, whole
from ..registry.modules import package_version
from ..scroll.apply import open_job
from ..scroll.cubes import read_whole
from ..scroll.grid import Index
from ..scroll.output import write_ids_in_blocks
from ..scroll.passes import without_kaggle
from ..scroll.source import Options, Source
from ..sheets.surfaces import Surface, surfaces_of, write_obj, write_tifxyz
from ..sheets.table import Sheet, measure, sheets_of, write_sheets_table
from ..sheets.tracing import Tracing
from ..strategy.catalogue import named_strategy
from ..strategy.chain import State, Strategy, run_chain
from ..volumes import pyramid
from ..volumes.cases import Case, find_cases, require_fusion
from ..volumes.encoding import as_probabilities
from ..volumes.listing import CaseIds, Sources, find_predictions, find_stores, input_paths, is_remote, single_store
from ..volumes.masks import describe_inputs
from ..workers.pool import fits_in_memory, map_cases

IDS, TABLE = "ids.zarr", "sheets.csv"

_SHEETS = Kind("a case's sheets")


@dataclass(frozen=True, eq=False)
class Sheets:
    """The sheets of one volume.

    Attributes
    ----------
    ids : (Z, Y, X) uint32 array
        0 for background, and each sheet's id from 1.
    table : tuple of Sheet
        In the order of their ids.
    surfaces : tuple of Surface
        By sheet, the largest first. A sheet that will not lie flat has several.
    """

    ids: NDArray[np.uint32]
    table: tuple[Sheet, ...]
    surfaces: tuple[Surface, ...]


@dataclass(frozen=True)
class ExportedCase:
    folder: Path
    table: tuple[Sheet, ...]
    surfaces: tuple[str, ...] | None
    """Their names. None if the volume went block by block."""


def trace_sheets(probabilities: ArrayLike) -> Sheets:
    """Find the separate sheets of a prediction, as the `default` strategy does.

    Parameters
    ----------
    probabilities : (Z, Y, X) array

    Returns
    -------
    Sheets
        Each sheet's voxels, measurements and surface.
    """
    return _trace(as_probabilities(probabilities), None, (0, 0, 0))


def export_sheets(
    predictions: Sources,
    out: PathLike,
    *,
    cases: CaseIds | None = None,
    encoding: str | None = None,
    channel: int | None = None,
    activation: str | None = None,
    mask: PathLike | None = None,
    region: str | Sequence[Any] | None = None,
    level: int | None = None,
    block: int | None = None,
    voxel_size: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> dict[str, ExportedCase]:
    """Write each case's sheets into a folder of its own in `out`: their ids, their table and their surfaces.

    The keywords are those of `apply`. A store or region that is too large for memory, or any with `block`, goes block
    by block, and gets ids and a table but no surfaces.

    Returns
    -------
    dict
        What was written, by case id.
    """
    out, inputs = Path(out), input_paths([predictions, *([mask] if mask else [])])
    if not is_remote(predictions) and all(option is None for option in (activation, mask, region, level, block)):
        listing = find_predictions(predictions, cases, channel)
        if fits_in_memory(*(store.shape for store in single_store(listing))):
            found = find_cases(listing, encoding=encoding)
            require_fusion(None, found.sources)
            with claim_folder(out, _SHEETS, list(found.by_id), inputs=inputs) as claim:
                export = partial(_export_case, claim, voxel_size)
                results = map_cases(
                    export,
                    found.by_id,
                    workers=workers,
                    scheduler=scheduler,
                    voxels=found.voxels,
                    description="Tracing",
                )
                claim.publish()
            return results

    case, stores = find_stores(predictions, cases, "working on part of a volume, on logits or with a scan")
    require_fusion(None, stores)
    source = Source.open(stores, None, Options(region, level, channel, encoding, activation, mask, voxel_size))
    with claim_folder(out, _SHEETS, [case], inputs=inputs) as claim:
        if block is not None or not fits_in_memory(source.shape):
            return {case: _export_in_blocks(claim, case, source, block, workers, scheduler)}
        reading, corner = read_whole(source), corner_of(source.region)
        inside = BitMask.pack(source.inside(whole(source.shape))) if source.scan else None
        sheets = _trace(reading.probabilities, inside, corner)
        result = _write(claim, case, sheets, corner, source.frame, source.describe(f"{reading.checksum:08x}"))
        claim.publish()
    return {case: result}


def _strategy() -> Strategy:
    return without_kaggle(named_strategy("default"))


def _trace(probabilities: Probabilities, inside: BitMask | None, corner: Index) -> Sheets:
    """`inside` is where the scan is not 0. The table counts from `corner`, and the rest from the array's own."""
    steps = _strategy().steps
    tracing = steps[0].operation.begin(probabilities, None, steps[0].parameters)
    mask = run_chain(steps, State(probabilities, begun=tracing)).mask
    assert mask is not None
    if inside:
        mask &= inside
    parts, rows = measure(mask, probabilities, whole(mask.shape), (0, 0, 0), mask.shape)
    ids = parts.to_array()
    surfaces = surfaces_of(tracing, ids, probabilities) if isinstance(tracing, Tracing) else []
    return Sheets(ids, tuple(sheets_of(rows, mask.shape, corner)), tuple(surfaces))


def _export_case(claim: Claim, voxel_size: float | None, case: Case) -> ExportedCase:
    frame, inputs = pyramid.frame_of_case(case, voxel_size), describe_inputs([location for _, location in case.sources])
    return _write(claim, case.id, trace_sheets(case.load_probabilities()), (0, 0, 0), frame, {"inputs": inputs})


def _export_in_blocks(
    claim: Claim, case: str, source: Source, block: int | None, workers: int | None, scheduler: str | None
) -> ExportedCase:
    with open_job(source, _strategy(), claim, case, block=block, workers=workers, scheduler=scheduler) as job:
        folder = job.workspace.output
        table = write_ids_in_blocks(job, folder / IDS)
        _describe(folder, table, source.frame, source.describe(job.checksum))
        claim.publish(made_at={case: folder}, remove=[job.workspace.folder.parent.name])
    return ExportedCase(claim.folder / case, tuple(table), None)


def _write(
    claim: Claim, case: str, sheets: Sheets, corner: Index, frame: pyramid.Frame, stamp: Mapping[str, Any]
) -> ExportedCase:
    folder, names, patches = claim.drafts / case, [], Counter[int]()
    pyramid.write_chunks(folder / IDS, pyramid.id_chunks(sheets.ids, corner))
    _describe(folder, sheets.table, frame, stamp)
    for surface in sheets.surfaces:
        patches[surface.sheet] += 1
        # VC3D wants a name that is unique among all of a scroll's surfaces, so a region's says where it is.
        place = "_z{}_y{}_x{}".format(*corner) if sheets.ids.shape != frame.shape else ""
        names.append(f"{case}{place}_sheet{surface.sheet:03}_{patches[surface.sheet]}")
        placed = surface.moved(frame.downsampling, frame.in_scroll(corner))
        write_tifxyz(folder / "tifxyz" / names[-1], placed, names[-1])
        write_obj(folder / "obj" / f"{names[-1]}.obj", placed)
    return ExportedCase(claim.folder / case, sheets.table, tuple(names))


def _describe(folder: Path, table: Sequence[Sheet], frame: pyramid.Frame, stamp: Mapping[str, Any]) -> None:
    """Write the table, and the metadata that makes the chunks of the ids a volume."""
    made_with = {"version": package_version(), "strategy": _strategy().to_data(), **stamp}
    pyramid.write_metadata(folder / IDS, frame, "<u4", 1, made_with)
    write_sheets_table(folder / TABLE, table, frame.micrometres)

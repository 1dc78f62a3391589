"""The commands that write volumes: `apply`, `sheets`, `ingest` and `predict`."""

from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from ..errors import plain_name, some
from ..io.display import counted
from .options import (
    Activation,
    Block,
    Cases,
    Channel,
    Encoding,
    Level,
    Predictions,
    Region,
    Scan,
    Scheduler,
    VoxelSize,
    Workers,
    keywords,
)
from .output import note, print_table, say

if TYPE_CHECKING:
    from ..api.cache import Cached
    from ..morphology.features import Effect


Cache = Annotated[Path, Option(metavar="DIR", help="The cache to write <id>.zarr into.")]

Overwrite = Annotated[bool, Option("--overwrite", help="Redo every case, even one cached from other inputs.")]


def apply(
    context: Context,
    predictions: Predictions,
    strategy: Annotated[str, Option("--strategy", "-s", metavar="S", help="A name, a strategy file or a plan.")],
    out: Annotated[Path, Option(metavar="PATH", help="A folder, submission.zip or, for one case, a .tif or .zarr.")],
    format: Annotated[
        str | None, Option(metavar="tif|zarr", help="What a folder is filled with; tif by default.")
    ] = None,
    cases: Cases = None,
    encoding: Encoding = None,
    channel: Channel = None,
    activation: Activation = None,
    mask: Scan = None,
    region: Region = None,
    level: Level = None,
    block: Block = None,
    voxel_size: VoxelSize = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Run a strategy or a plan, and write the masks. It needs no labels."""
    from ..api.apply import apply

    result = apply(**keywords(context))
    _print_effects({name: case.effect for name, case in result.cases.items() if case.effect})
    for name, case in result.cases.items():
        if not case.surface_share:
            note(f"{name}: the mask is empty.")
        if case.uncovered:
            note(f"{name}: no patch covered {case.uncovered:,} voxels; the strategy saw probability 0 there.")
    if encoding and plain_name(encoding) == "class1":
        note("Under class1, ignore became background. To repair labels and keep it, use `sheetlab audit --repair`.")
    for text in result.notes:
        note(text)
    say(f"Wrote {counted(len(result.cases), 'mask')} to {result.out}, and the strategy to {result.record}.")


def _print_effects(effects: "dict[str, Effect]") -> None:
    if not effects:
        return
    rows = [[name, *(None if n is None else f"{n:,}" for n in astuple(effect))] for name, effect in effects.items()]
    title = "The voxels above 0.5 that were kept and dropped, those added, and what is left unrepaired:"
    print_table(["case", "kept", "dropped", "added", "solid voxels", "tunnels", "cavities"], rows, title=title)
    for name, effect in effects.items():
        if effect.dropped > effect.kept:
            share = effect.dropped / (effect.dropped + effect.kept)
            note(f"{name}: {share:.0%} of the surface was dropped; the strategy may not suit sheets this thin.")
    if solid := [name for name, effect in effects.items() if effect.solid]:
        note(f"Solid parts, too thick to be one sheet, remain in {some(solid)}.")


def sheets(
    context: Context,
    predictions: Predictions,
    out: Annotated[Path, Option(metavar="DIR", help="Each case gets a folder in it.")],
    cases: Cases = None,
    encoding: Encoding = None,
    channel: Channel = None,
    activation: Activation = None,
    mask: Scan = None,
    region: Region = None,
    level: Level = None,
    block: Block = None,
    voxel_size: VoxelSize = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Give each sheet an id, a row in a table, and a surface that VC3D opens."""
    from ..api.sheets import export_sheets

    results, rows = export_sheets(**keywords(context)), []
    for name, case in results.items():
        voxels = sum(sheet.voxels for sheet in case.table)
        interpolated = sum(sheet.interpolated * sheet.voxels for sheet in case.table) / max(1, voxels)
        surfaces = None if case.surfaces is None else f"{len(case.surfaces):,}"
        area = sum(sheet.area for sheet in case.table)
        rows.append([name, f"{len(case.table):,}", surfaces, f"{area:,.0f}", f"{interpolated:.1%}"])
    print_table(["case", "sheets", "surfaces", "area in voxels", "interpolated"], rows)
    if any(case.surfaces is None for case in results.values()):
        note("Block by block there are no surfaces. For those, give a --region that fits in memory, and no --block.")
    say(f"Wrote {counted(len(results), 'folder')} in {out}.")


def ingest(
    context: Context,
    sources: Annotated[list[Path], Argument(metavar="SOURCE...", help="Volumes, or folders or zips of volumes.")],
    out: Cache = Path("predictions-cache"),
    fuse: Annotated[
        str | None, Option(metavar="HOW", help="Fuse the sources, each a model: mean, logit, geometric, max or min.")
    ] = None,
    weights: Annotated[
        str | None, Option("--source-weights", metavar="W,W,...", help="A fusion weight for each source.")
    ] = None,
    activation: Activation = None,
    stitch: Annotated[bool, Option("--stitch", help="The files are patches, named like ID_z0_y96_x96.npy.")] = False,
    shape: Annotated[
        str | None, Option(metavar="Z,Y,X", help="The size of a stitched volume. By default, as far as its patches go.")
    ] = None,
    transpose: Annotated[str, Option(metavar="A,B,C", help="Reorder the axes: 2,1,0 turns x,y,z to z,y,x.")] = "0,1,2",
    encoding: Encoding = None,
    channel: Channel = None,
    cases: Cases = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
) -> None:
    """Convert, fuse or stitch predictions into the zarr cache."""
    from ..api.cache import ingest

    _say_cached(ingest(**keywords(context)))


def predict(
    context: Context,
    model: Annotated[
        str, Argument(metavar="MODEL", help="FILE.py:FUNCTION, MODULE:FUNCTION, or an exported PyTorch program (.pt2).")
    ],
    volumes: Annotated[Path, Argument(metavar="VOLUMES", help="A scan, or a folder of scans.")],
    out: Cache = Path("predictions-cache"),
    window: Annotated[
        str | None, Option(metavar="N|Z,Y,X", help="The window's size. By default, an exported program's own, or 128.")
    ] = None,
    overlap: Annotated[float, Option(help="The least share of a window that its neighbour overlaps.")] = 0.5,
    mirror: Annotated[bool, Option("--mirror", help="Average over the eight mirror images of each window.")] = False,
    normalize: Annotated[str, Option(metavar="none|zscore|unit", help="How to scale a scan's values.")] = "none",
    activation: Activation = None,
    encoding: Encoding = None,
    channel: Channel = None,
    devices: Annotated[
        list[str] | None,
        Option(metavar="DEVICE,...", help="Such as cuda:0,cuda:1: a process for each. By default, cpu."),
    ] = None,
    cases: Cases = None,
    overwrite: Overwrite = False,
) -> None:
    """Fill the cache from your own model, in sliding windows."""
    from ..api.cache import predict

    _say_cached(predict(**keywords(context, "devices"), devices=",".join(devices or ["cpu"])))


def _say_cached(result: "Cached") -> None:
    kept = f" Kept {len(result.skipped)} that had not changed; --overwrite redoes those too." if result.skipped else ""
    say(f"Wrote {counted(len(result.written), 'case')} to {result.out}.{kept}")
    for name, voxels in result.uncovered.items():
        say(f"{name}: no patch covered {voxels:,} voxels; they are background, as they will be on Kaggle.")

"""`sheetlab ingest` and `sheetlab predict`, which fill the cache."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from .options import Cases, Encoding, Workers, numbers
from .output import say

if TYPE_CHECKING:
    from ..api.cache import Cached

Cache = Annotated[Path, Option(metavar="DIR", help="The cache to write <id>.zarr into.")]
Activation = Annotated[str | None, Option(metavar="sigmoid|softmax", help="Turn logits into probabilities.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Redo every case, even one cached from other inputs.")]


def ingest(
    context: Context,
    sources: Annotated[list[Path], Argument(metavar="SOURCE...", help="Volumes, or folders or zips of volumes.")],
    out: Cache = Path("predictions-cache"),
    fuse: Annotated[
        str | None, Option(metavar="HOW", help="Fuse the sources, each a model: mean, logit, geometric, max or min.")
    ] = None,
    weights: Annotated[str | None, Option(metavar="W,W,...", help="A fusion weight for each source.")] = None,
    activation: Activation = None,
    stitch: Annotated[bool, Option("--stitch", help="The files are patches, named like ID_z0_y96_x96.npy.")] = False,
    shape: Annotated[
        str | None, Option(metavar="Z,Y,X", help="The size of a stitched volume. By default, as far as its patches go.")
    ] = None,
    encoding: Encoding = None,
    cases: Cases = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
) -> None:
    """Convert, fuse or stitch predictions into the zarr cache."""
    from ..api.cache import ingest

    parsed: dict[str, Any] = {"weights": numbers("--weights", weights), "shape": numbers("--shape", shape)}
    _say_cached(ingest(**context.params | parsed))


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
    devices: Annotated[
        list[str] | None,
        Option(metavar="DEVICE,...", help="Such as cuda:0,cuda:1: a process for each. By default, cpu."),
    ] = None,
    cases: Cases = None,
    overwrite: Overwrite = False,
) -> None:
    """Fill the cache from your own model, in sliding windows."""
    from ..api.cache import predict

    parsed: dict[str, Any] = {"window": numbers("--window", window), "devices": ",".join(devices or ["cpu"])}
    _say_cached(predict(**context.params | parsed))


def _say_cached(result: "Cached") -> None:
    count = len(result.written)
    kept = f" Kept {len(result.skipped)} that had not changed; --overwrite redoes those too." if result.skipped else ""
    say(f"Wrote {count} case{'' if count == 1 else 's'} to {result.out}.{kept}")
    for name, voxels in result.uncovered.items():
        say(f"{name}: no patch covered {voxels:,} voxels; they count as ignore when scored.")

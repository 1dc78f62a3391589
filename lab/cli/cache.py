"""`sheetlab ingest` and `sheetlab predict`, which fill the cache."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Argument, Option

from ..errors import InputError
from .options import Cases, Encoding, Workers
from .output import say

Number = TypeVar("Number", int, float)

Cache = Annotated[Path, Option(metavar="DIR", help="The cache to write <id>.zarr into.")]
Activation = Annotated[str | None, Option(metavar="sigmoid|softmax", help="Turn logits into probabilities.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Redo every case, even one cached from other inputs.")]


def ingest(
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
    from ..api.ingest import ingest

    result = ingest(
        sources,
        out,
        fuse=fuse,
        weights=numbers("--weights", weights, float),
        activation=activation,
        stitch=stitch,
        shape=numbers("--shape", shape, int),
        encoding=encoding,
        cases=cases,
        overwrite=overwrite,
        workers=workers,
    )
    say_cached(result.out, len(result.written), len(result.skipped))
    for name, count in result.uncovered.items():
        say(f"{name}: no patch covered {count:,} voxels; they count as ignore when scored.")


def numbers(option: str, text: str | None, kind: Callable[[str], Number]) -> list[Number] | None:
    try:
        return None if text is None else [kind(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{option} takes numbers with commas between them, not {text!r}") from None


def say_cached(out: Path, written: int, skipped: int) -> None:
    kept = f" Kept {skipped} that had not changed; --overwrite redoes those too." if skipped else ""
    say(f"Wrote {written} case{'' if written == 1 else 's'} to {out}.{kept}")


def predict(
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
    from ..api.predict import predict

    result = predict(
        model,
        volumes,
        out,
        window=numbers("--window", window, int),
        overlap=overlap,
        mirror=mirror,
        normalize=normalize,
        activation=activation,
        devices=",".join(devices or ["cpu"]),
        cases=cases,
        overwrite=overwrite,
    )
    say_cached(result.out, len(result.written), len(result.skipped))

"""`sheetlab predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .ingest import Activation, Cache, Overwrite, numbers, say_cached
from .options import Cases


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

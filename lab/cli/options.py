"""Arguments and options that several commands share.

An option has the name of its keyword in the Python call, so that `keywords` can pass it on.
"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option

from ..errors import InputError

Predictions = Annotated[Path, Argument(metavar="PREDICTIONS", help="A volume, or a folder of volumes.")]
Labels = Annotated[Path | None, Option("--labels", metavar="LABELS", help="A label, or a folder of labels.")]
LabelsArgument = Annotated[Path | None, Argument(metavar="LABELS", help="The same as --labels.", show_default=False)]
Workers = Annotated[
    int | None, Option(min=0, help="Worker processes; 0 runs in this one. By default, as CPUs and memory allow.")
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this dask.distributed scheduler.")]
Cases = Annotated[Path | None, Option(metavar="FILE", help="Use only the case ids that this file lists.")]
Encoding = Annotated[str | None, Option(help="What a prediction's integers mean, where that is ambiguous.")]
Channel = Annotated[
    int | None, Option(min=0, metavar="N", help="The surface's channel, where it is not class 1 of 2 or 3.")
]
Activation = Annotated[str | None, Option(metavar="sigmoid|softmax", help="Turn logits into probabilities.")]
Region = Annotated[
    str | None, Option(metavar="Z0:Z1,Y0:Y1,X0:X1", help="Only this part of a zarr volume, in the level's voxels.")
]
Level = Annotated[int | None, Option(metavar="N", help="A pyramid's level, by its name; the finest by default.")]
Block = Annotated[
    int | None, Option(metavar="N", help="Work through a zarr volume in blocks of this side, whatever its size.")
]
Scan = Annotated[Path | None, Option("--mask", metavar="SCAN", help="Drop the surface where this masked scan is 0.")]
VoxelSize = Annotated[
    float | None, Option(metavar="MICROMETRES", help="A voxel's size at level 0, if the input does not state it.")
]
Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
Weights = Annotated[
    str | None,
    Option(
        "--weights", metavar="T,S,V", help="Weights of TopoScore, SurfaceDice and VoiScore. [official: 0.3,0.35,0.35]"
    ),
]
TopoWeights = Annotated[
    str | None, Option(metavar="A,B,C", help="Weights of components, tunnels and cavities. [official: 0.34,0.33,0.33]")
]
VoiAlpha = Annotated[float | None, Option(help="The scale of the variation of information. [official: 0.3]")]
VoiTransform = Annotated[str | None, Option(help="How VOI becomes a score: one_over_one_plus (official) or exp.")]

_THREE_NUMBERS = ("combine_weights", "topo_weights", "spacing", "transpose")
_SOME_NUMBERS = ("dims", "weights", "shape", "window")


def given_labels(argument: Path | None, option: Path | None) -> Path:
    """Every command takes `--labels`. Those that cannot do without labels also take them as an argument."""
    if (argument is None) == (option is None):
        raise BadParameter("give the labels once: as an argument, or with --labels", param_hint="LABELS")
    return argument or option or Path()


def keywords(context: Context, *own: str) -> dict[str, Any]:
    """The options that have a value, other than the command's `own`, as the keywords of its Python call."""
    given = {}
    for option in context.command.params:
        name = str(option.name)
        value = context.params[name]
        if name in own or value in (None, (), []):
            continue
        if name in _THREE_NUMBERS + _SOME_NUMBERS:
            value = numbers(option.opts[0], value, 3 if name in _THREE_NUMBERS else None)
        given[name] = value
    return given


def numbers(option: str, text: str, count: int | None) -> tuple[float, ...]:
    """An option's value such as `0.3,0.35,0.35`. Whole numbers come back as integers."""
    try:
        values = [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        values = []
    if not values or count not in (None, len(values)):
        wanted = "a number" if count == 1 else f"{count or 'some'} numbers with commas between"
        raise InputError(f"{option} takes {wanted}, not {text!r}")
    return tuple(int(value) if value.is_integer() else value for value in values)

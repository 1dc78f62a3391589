"""Arguments and options that several commands share.

An option has the name of its keyword in the Python call, so a command can pass on `context.params` whole.
"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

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
    Option(metavar="T,S,V", help="Weights of TopoScore, SurfaceDice and VoiScore. [official: 0.3,0.35,0.35]"),
]
TopoWeights = Annotated[
    str | None, Option(metavar="A,B,C", help="Weights of components, tunnels and cavities. [official: 0.34,0.33,0.33]")
]
VoiAlpha = Annotated[float | None, Option(help="The scale of the variation of information. [official: 0.3]")]
VoiTransform = Annotated[str | None, Option(help="How VOI becomes a score: one_over_one_plus (official) or exp.")]

_SETTING_OF_OPTION = {"weights": "combine_weights", "tolerance": "surface_tolerance"}
_COUNT_OF_NUMBERS = {"weights": 3, "spacing": 3, "topo_weights": 3, "dims": None}


def given_labels(argument: Path | None, option: Path | None) -> Path:
    """Every command takes `--labels`. Those that cannot do without labels also take them as an argument."""
    if (argument is None) == (option is None):
        raise BadParameter("give the labels once: as an argument, or with --labels", param_hint="LABELS")
    return argument or option or Path()


def metric_settings(**given: Any) -> dict[str, Any]:
    """The metric's options that were given, as the keywords that the Python calls take."""
    settings = {}
    for name, value in given.items():
        if name in _COUNT_OF_NUMBERS:
            value = numbers(f"--{name.replace('_', '-')}", value, _COUNT_OF_NUMBERS[name])
        if value is not None:
            settings[_SETTING_OF_OPTION.get(name, name)] = value
    return settings


def numbers(option: str, text: str | None, count: int | None = None) -> tuple[float, ...] | None:
    """An option's value such as `0.3,0.35,0.35`. Whole numbers come back as integers."""
    if text is None:
        return None
    try:
        values = [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        values = []
    if not values or count not in (None, len(values)):
        wanted = "a number" if count == 1 else f"{count or 'some'} numbers with commas between"
        raise InputError(f"{option} takes {wanted}, not {text!r}")
    return tuple(int(value) if value.is_integer() else value for value in values)

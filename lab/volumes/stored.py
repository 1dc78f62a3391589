"""An array in a file, whatever the format: its header, the limit on its size, and which axes make the volume."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from numpy.typing import DTypeLike, NDArray

from ..errors import InputError, some
from ..io.files import PathLike

MAX_VOXELS = 2**31
"""The most values that are read into memory as one array: about 1290 cubed, or 8.6 GB as float32."""

_COLOURS = 4
_URL = re.compile(r"(https?|s3):/+(?:([^/]*)@)?([^/].*)", re.IGNORECASE)
_SURFACE_TASK = re.compile(r"surface|sheet|papyrus", re.IGNORECASE)

Shape = tuple[int, int, int]
ArrayIndex = tuple[int | slice, ...]


@dataclass(frozen=True)
class Url:
    """Where a zarr store is served. It stands in for a `Path`."""

    address: str
    login: str = field(default="", repr=False)
    """The `user:password` of the address as it was given, which is never shown or recorded."""
    cache: Path | None = None
    """A folder for what is downloaded."""

    @classmethod
    def parse(cls, given: PathLike) -> "Url | None":
        """None for a path. An address that has been through `Path`, which drops one of its slashes, still counts."""
        match = _URL.fullmatch(given if isinstance(given, str) else Path(given).as_posix())
        if not match:
            return None
        scheme, login, rest = match.groups("")
        if "?" in rest:
            raise InputError(f"{scheme}://{rest.partition('?')[0]}: give the address of the store's folder, with no ?")
        return cls(f"{scheme.lower()}://{rest.rstrip('/')}", login)

    @property
    def name(self) -> str:
        return unquote(self.address.rpartition("/")[2]).replace("/", "_").lstrip(".") or "store"

    @property
    def is_s3(self) -> bool:
        return self.address.startswith("s3:")

    def absolute(self) -> "Url":
        return self

    def __truediv__(self, name: str) -> "Url":
        return replace(self, address=f"{self.address}/{name}".rstrip("/"))

    def __str__(self) -> str:
        return self.address


def path_or_url(given: PathLike | Url) -> Path | Url:
    return given if isinstance(given, Url) else Url.parse(given) or Path(given)


@dataclass(frozen=True)
class Stored:
    """An open file's header, and the means to read its data while it stays open."""

    shape: tuple[int, ...]
    dtype: DTypeLike
    read: Callable[[], NDArray[Any]]
    stamp: Mapping[str, Any] = field(default_factory=dict)
    """What sheetlab recorded when it wrote the volume."""
    names: str = ""
    """What the file calls its axes, as for `Axes.of`."""
    tasks: Mapping[str, range] = field(default_factory=dict)
    channel: int | None = None
    """The surface's, if the user named one."""

    @property
    def axes(self) -> "Axes":
        return Axes.of(self.shape, self.names, self.channel, self.tasks)

    def read_surface(self) -> NDArray[Any]:
        """The (z, y, x) volume, or the surface's channel of it."""
        index = self.axes.index()
        return self.read()[index]


def as_shape(name: str, lengths: Sequence[int]) -> Shape:
    """A size that a user gave as one length or as three."""
    if len(lengths) not in (1, 3) or not all(length >= 1 and length % 1 == 0 for length in lengths):
        raise InputError(f"{name} must be one whole, positive length, or three as Z,Y,X, not {list(lengths)}")
    z, y, x = map(int, [*lengths] * (3 // len(lengths)))
    if z * y * x > MAX_VOXELS:
        raise InputError(f"{name} of {shape_text((z, y, x))} is past the limit of {MAX_VOXELS:,} voxels")
    return z, y, x


def check_size(shape: tuple[int, ...], remedy: str = "if that is wrong, the file is damaged: save it again") -> None:
    if math.prod(shape) > MAX_VOXELS or min(shape, default=0) < 0:
        raise InputError(
            f"claims a size of {shape_text(shape)}, past the limit of {MAX_VOXELS:,} voxels "
            f"for a volume in memory; {remedy}"
        )


def cut_off(detail: str) -> InputError:
    return InputError(f"the file is cut off or damaged ({detail}); copy or save it again")


def shape_text(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape)) or "a single number"


@dataclass(frozen=True)
class Axes:
    """Which of a stored array's axes are z, y and x, and which one counts classes. The rest have length one."""

    stored_shape: tuple[int, ...]
    spatial: tuple[int, ...]
    classes: int | None = None
    channel: int = 0
    """Where the surface is along `classes`."""
    rivals: tuple[int, ...] = ()
    """The channels that share a softmax with it."""

    @classmethod
    def of(
        cls,
        shape: tuple[int, ...],
        names: str = "",
        channel: int | None = None,
        tasks: Mapping[str, range] | None = None,
    ) -> "Axes":
        """Follow the axes' names as far as there are any, and otherwise go by their lengths.

        Parameters
        ----------
        names
            A letter for each axis: z, y, x, t for time, c for channels, or any other for an axis without a meaning.
        channel
            The surface's. By default it is class 1 of 2 or 3, in the task whose name says so if there are `tasks`.
        tasks
            The channels of each task of a model that has several.
        """
        if len(shape) < 3 or 0 in shape:
            raise InputError(f"holds an array of shape {shape}, not a 3D volume; save it as (z, y, x)")
        named = _named_axes(shape, names) if len(names) == len(shape) else None
        spatial, classes = named or _likely_axes(shape, any_count=channel is not None or bool(tasks))
        count = 1 if classes is None else shape[classes]
        if channel is None:
            channel = _surface_channel(count, tasks or {})
        elif not 0 <= channel < count:
            raise InputError(f"has no channel {channel}; its shape is {shape}, so choose from 0 to {count - 1}")
        together = next((task for task in (tasks or {}).values() if channel in task), range(count))
        return cls(shape, spatial, classes, channel, tuple(other for other in together if other != channel))

    @property
    def shape(self) -> Shape:
        z, y, x = (self.stored_shape[axis] for axis in self.spatial)
        return z, y, x

    def index(self, region: tuple[slice, ...] = (slice(None),) * 3, channel: int | None = None) -> ArrayIndex:
        """What to index the stored array with for a (z, y, x) region of one channel, by default the surface's."""
        parts: dict[int | None, int | slice] = dict(zip(self.spatial, region, strict=True))
        parts[self.classes] = self.channel if channel is None else channel
        return tuple(parts.get(axis, 0) for axis in range(len(self.stored_shape)))


def spatial_order(names: str) -> str:
    """Those of z, y and x that are among the axes' names. Any other order is refused."""
    order = "".join(name for name in names if name in "zyx")
    if list(order) != sorted(set(order), reverse=True):
        raise InputError(f"its axes are in the order {order}; save it as (z, y, x)")
    return order


def _named_axes(shape: tuple[int, ...], names: str) -> tuple[tuple[int, ...], int | None] | None:
    """The spatial axes and that of the classes, if the names settle them."""
    order = spatial_order(names)
    if "t" in names and shape[names.index("t")] > 1:
        raise InputError(
            f"names an axis of length {shape[names.index('t')]} as time; "
            "save one time point, or name that axis z if it holds slices"
        )
    others = [axis for axis, name in enumerate(names) if name not in "zyx" and shape[axis] > 1]
    if order == "zyx":
        if len(others) > 1:
            raise InputError(f"holds an array of shape {shape}, with {len(others)} axes beside z, y and x; keep one")
        return tuple(map(names.index, order)), others[0] if others else None
    # tifffile and ImageJ call a stack's slices channels unless they are told otherwise, so only a few are colours.
    if len(order) == 2 and len(others) == 1 and names[others[0]] == "c" and shape[others[0]] <= _COLOURS:
        raise InputError(
            f"is one 2D image with {shape[others[0]]} colours or channels, not a volume; "
            "save a grey page for each z slice"
        )
    if len(shape) == 4 and names.count("c") == 1 and len(others) + len(order) == 4:
        return tuple(axis for axis in range(4) if names[axis] != "c"), names.index("c")
    return None


def _likely_axes(shape: tuple[int, ...], *, any_count: bool) -> tuple[tuple[int, ...], int | None]:
    """Axes of length one are dropped. One of 2 or 3 counts classes or, with `any_count`, the shortest does."""
    axes = list(range(len(shape)))
    for end in (0, -1):
        while len(axes) > 3 and shape[axes[end]] == 1:
            axes.pop(end)
    classes = None
    if len(axes) > 3:
        long = [axis for axis in axes if shape[axis] > 1]
        candidates = [axes[0], axes[-1], *axes[1:-1]] if len(long) > 3 else axes[:1]
        classes = next((axis for axis in candidates if shape[axis] in (2, 3)), None)
        if classes is None and any_count and len(long) > 3:
            classes = min(long, key=shape.__getitem__)
        axes = [axis for axis in axes if axis != classes]
    for axis in [axis for axis in axes if shape[axis] == 1][: len(axes) - 3]:
        axes.remove(axis)
    if len(axes) > 3:
        raise InputError(
            f"holds an array of shape {shape}; save it as (z, y, x), or with one more axis of 2 or 3 classes, "
            "or pick the surface with `channel=`"
        )
    return tuple(axes), classes


def _surface_channel(count: int, tasks: Mapping[str, range]) -> int:
    channels = range(count)
    if len(tasks) > 1:
        named = [name for name in tasks if _SURFACE_TASK.fullmatch(name)] or list(filter(_SURFACE_TASK.search, tasks))
        if len(named) != 1:
            raise InputError(f"holds the tasks {some(tasks)}; pick the surface's channel with `channel=`")
        channels = tasks[named[0]]
    if len(channels) > 3:
        raise InputError(f"has {len(channels)} channels; pick the surface's with `channel=`")
    return channels[1] if len(channels) > 1 else channels[0]

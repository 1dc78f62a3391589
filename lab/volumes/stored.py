"""An array in a file, whatever the format: its header, the limit on its size, and which axes make the volume."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from ..errors import InputError

MAX_VOXELS = 2**31
"""The most values that are read into memory as one array: about 1290 cubed, or 8.6 GB as float32."""

Shape = tuple[int, int, int]
Index = tuple[int | slice, ...]


@dataclass(frozen=True)
class Stored:
    """An open file's header, and the means to read its data while it stays open."""

    shape: tuple[int, ...]
    read: Callable[[], NDArray[Any]]
    stamp: Mapping[str, Any] = field(default_factory=dict)
    """What sheetlab recorded when it wrote the volume."""

    def read_surface(self) -> NDArray[Any]:
        """The (z, y, x) volume, or the surface's channel of it."""
        index = Axes.of(self.shape).index()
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


@contextmanager
def naming(name: object) -> Iterator[None]:
    """Put a file's name before an `InputError` raised in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


@dataclass(frozen=True)
class Axes:
    """Which of a stored array's axes are z, y and x, and which one counts classes. The rest have length one."""

    stored_shape: tuple[int, ...]
    spatial: tuple[int, ...]
    classes: int | None = None

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "Axes":
        if len(shape) < 3 or 0 in shape:
            raise InputError(f"holds an array of shape {shape}, not a 3D volume; save it as (z, y, x)")
        axes = list(range(len(shape)))
        for end in (0, -1):
            while len(axes) > 3 and shape[axes[end]] == 1:
                axes.pop(end)
        classes = None
        if len(axes) > 3:
            inner = axes[1:-1] if sum(length > 1 for length in shape) > 3 else []
            last = axes[-1:] if inner else []
            classes = next((axis for axis in (axes[0], *last, *inner) if shape[axis] in (2, 3)), None)
            axes = [axis for axis in axes if axis != classes]
        while len(axes) > 3 and (single := [axis for axis in axes if shape[axis] == 1]):
            axes.remove(single[0])
        if len(axes) > 3:
            raise InputError(
                f"holds an array of shape {shape}; save it as (z, y, x), or with one more axis of 2 or 3 classes"
            )
        return cls(shape, tuple(axes), classes)

    @property
    def shape(self) -> Shape:
        z, y, x = (self.stored_shape[axis] for axis in self.spatial)
        return z, y, x

    def index(self, region: tuple[slice, ...] = (slice(None),) * 3, channel: int = 1) -> Index:
        """What to index the stored array with for a (z, y, x) region of one class. Class 1 is the surface."""
        parts = dict(zip(self.spatial, region, strict=True))
        return tuple(parts.get(axis, channel if axis == self.classes else 0) for axis in range(len(self.stored_shape)))

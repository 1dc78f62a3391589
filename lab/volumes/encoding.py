"""What a prediction's numbers mean, and turning them into float32 probabilities.

`as_probabilities` does it all for a volume in memory. For a store, a folder or a model, `decide_encoding` is called
once and `decode` on each part: alone, the 0 and 1 of air in a uint8 prediction would pass for a mask.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError, known_name, naming, remedying
from ..kernels.threads import for_each_slab
from .stored import Axes

if TYPE_CHECKING:
    from ..kernels.bits import Mask, Probabilities


ENCODINGS = {
    "nonzero": "every value but 0 is surface, as on Kaggle",
    "class1": "only 1 is surface, as when 2 is nnU-Net's ignore class",
    "uint8": "probability x 255",
    "uint16": "probability x 65535",
}
"""What `--encoding` can say. `decide_encoding` may also answer "probability" or "mask"."""

_FULL_SCALE = {"mask": 1, "uint8": 255, "uint16": 65535}
_ROUNDING = 1e-3  # one float16 step above 1, where averaging or resampling can leave a probability
_BITS_OF_ONE = 0x3F800000
_BYTE_ENCODINGS = ("nonzero", "class1", "uint8")
_HALF = 128  # a prediction with no byte this high has no surface, and is more likely something else
_MOST_CLASSES = 8
_MOST_JUMPS = 0.6  # of the changes between neighbours, to or from 0; ids have fewer only where their sheets touch
# Of a nearly certain model's values between 0 and 255, the shares that equal the next voxel and that lie beside 255.
_MOST_REPEATS, _LEAST_BESIDE_255 = 0.25, 0.25
_SAMPLED_SLICES = 3
_SURVEYED_VOXELS = 2**28
ACTIVATIONS = ("sigmoid", "softmax")
ACTIVATE_FIRST = "if they are logits, apply a sigmoid or a softmax first"
_AS_FLOATS = "pass floats from 0 to 1, such as `array / 255`, or a mask, such as `array == 1`"
ACTIVATED_ALREADY = "holds probabilities or a mask already, not logits; leave `activation=` out"


def as_array(array: Any) -> NDArray[Any]:
    """The values as a NumPy array, uncopied where they can be. A tensor is known by its methods, not by an import."""
    if isinstance(array, str | os.PathLike):
        raise InputError(f"{array}: is a path, and this call takes arrays; load it with `sheetlab.read`")
    if hasattr(array, "detach"):
        tensor = array.detach().cpu()
        # NumPy has no bfloat16, which mixed precision gives.
        return np.asarray(tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor)
    return np.asarray(array)


def as_probabilities(array: ArrayLike, encoding: str | None = None) -> "Probabilities":
    """A (z, y, x) volume as checked, C-ordered float32. One that is so already comes back uncopied."""
    volume = as_array(array)
    if volume.ndim != 3 or not volume.size:
        raise InputError(f"expected a (z, y, x) volume, not an array of shape {volume.shape}")
    return decode(volume, decide_encoding([volume], encoding))


def given_probabilities(array: ArrayLike) -> "Probabilities":
    """`as_probabilities` for a Python call that has no `encoding` or `activation` to offer as a remedy."""
    with naming("the array"), remedying(_AS_FLOATS, when="encoding="), remedying(ACTIVATE_FIRST, when="logits"):
        return as_probabilities(array)


def known_encoding(name: str | None) -> str | None:
    return None if name is None else known_name("encoding", name, ENCODINGS)


@dataclass(frozen=True)
class ValueSummary:
    """As much of a block's values as deciding an encoding takes. It is small, so a worker can send it back."""

    dtype: np.dtype[Any]
    lowest: float
    highest: float
    pattern: Literal["", "fractions", "two values", "classes"] = ""
    """Of floats, whether they have fractions. Of bytes that reach past half their range, what they look like."""

    @classmethod
    def of(cls, block: NDArray[Any]) -> "ValueSummary":
        if block.dtype.kind not in "biuf":
            raise InputError(f"holds {block.dtype} values, not real numbers; save probabilities or a mask")
        if block.dtype == np.uint8:
            return cls._of_bytes(block)
        summary = cls(block.dtype, block.min().item(), block.max().item())
        has_fractions = block.dtype.kind == "f" and not np.array_equal(block, np.floor(block))
        return replace(summary, pattern="fractions") if has_fractions else summary

    @classmethod
    def _of_bytes(cls, block: NDArray[np.uint8]) -> "ValueSummary":
        # A few slices nearly always show probabilities for what they are, which spares passes over the whole.
        some_slices = block[:: max(1, len(block) // _SAMPLED_SLICES)]
        if some_slices.max() >= _HALF and _is_graded(some_slices, first_axis=1):
            return cls(block.dtype, 0, int(some_slices.max()))
        summary = cls(block.dtype, 0, int(block.max()))
        if summary.highest < _HALF:
            return summary
        if not any(((plane != 0) & (plane != summary.highest)).any() for plane in np.atleast_2d(block)):
            return replace(summary, pattern="two values") if summary.highest == _FULL_SCALE["uint8"] else summary
        if block.all() or _is_graded(block) or _is_nearly_certain(block):
            return summary
        return replace(summary, pattern="classes")


def _is_graded(block: NDArray[np.uint8], first_axis: int = 0) -> bool:
    """Probabilities have many values, and pass through them. Classes and ids are few, or jump straight to 0.

    Voxels are neighbours along `first_axis` and the later ones.
    """
    levels = np.flatnonzero(np.bincount(block.reshape(-1))[1:]) + 1
    if len(levels) < 2:
        return False
    if len(levels) <= min(_MOST_CLASSES, block.size // 32):
        # A drawn example may have few levels too, but they are neither class numbers nor classes spread evenly.
        steps = (_FULL_SCALE["uint8"] / count for count in range(2, _MOST_CLASSES + 1))
        is_spread = any(np.allclose(levels, np.round(levels / step) * step, atol=1) for step in steps)
        return bool(levels[0] >= _HALF / 2 and levels[-1] == _FULL_SCALE["uint8"] and not is_spread)
    changes = jumps = 0
    for axis in range(first_axis, block.ndim):
        values = block.swapaxes(0, axis)
        changes += int(np.count_nonzero(values[1:] != values[:-1]))
        jumps += int(np.count_nonzero((values[1:] == 0) != (values[:-1] == 0)))
    return jumps <= _MOST_JUMPS * changes


def _is_nearly_certain(block: NDArray[np.uint8]) -> bool:
    """Such a model jumps from 0 to 255 as classes do, but its other values are scattered along the edges of 255.

    A class or an id fills a sheet, so it repeats along at least two axes.
    """
    certain = block == _FULL_SCALE["uint8"]
    between = (block > 0) & ~certain
    repeats, beside = [], 0
    for axis in range(block.ndim):
        values, unsure, sure = (volume.swapaxes(0, axis) for volume in (block, between, certain))
        repeats.append(np.count_nonzero(unsure[1:] & (values[1:] == values[:-1])))
        beside += int(np.count_nonzero(unsure[1:] & sure[:-1]) + np.count_nonzero(unsure[:-1] & sure[1:]))
    count = np.count_nonzero(between)
    return bool(np.median(repeats) <= _MOST_REPEATS * count and beside >= _LEAST_BESIDE_255 * count)


def decide_encoding(
    blocks: Iterable[NDArray[Any] | ValueSummary], asked: str | None = None, *, apart: bool = False
) -> str:
    """The one encoding of all the blocks. It takes no more of them than it needs to be sure.

    Parameters
    ----------
    asked
        The user's. It speaks of whole numbers, so booleans and floats within [0, 1] keep their meaning whatever it is.
    apart
        The blocks are separate files, so masks of 0 and 1 may lie among masks of 0 and 255.
    """
    asked = known_encoding(asked)
    seen: list[ValueSummary] = []
    for block in blocks:
        kind = block.dtype.kind
        if kind == "b":
            return "mask"
        if kind == "f" and not asked:
            return "probability"
        if kind in "iu" and asked:
            return asked
        summary = block if isinstance(block, ValueSummary) else ValueSummary.of(block)
        if asked and summary.highest > 1 + _ROUNDING:
            return asked
        if summary.pattern == "fractions":
            return "probability"
        seen.append(summary)
        if summary.dtype != np.uint8 and (summary.highest > 2 or summary.lowest < 0):
            raise _ambiguous(f"{summary.dtype.name} values from {summary.lowest} to {summary.highest}", ENCODINGS)
        if summary.highest >= _HALF and (not summary.pattern or (summary.pattern == "two values" and not apart)):
            return "uint8"
    return _without_probabilities(seen)


def _without_probabilities(seen: Sequence[ValueSummary]) -> str:
    """The encoding of whole numbers none of which looked like probabilities."""
    tops = {int(summary.highest) for summary in seen} - {0}
    if any(summary.pattern == "classes" for summary in seen):
        raise _ambiguous(f"values up to {max(tops)} that look like classes or ids", _BYTE_ENCODINGS)
    if tops <= {1}:
        return "probability" if seen and seen[0].dtype.kind == "f" else "mask"
    if tops == {_FULL_SCALE["uint8"]}:
        return "uint8"
    if max(tops) == 2:
        raise _ambiguous("only the values 0, 1 and 2", _BYTE_ENCODINGS)
    if max(tops) >= _HALF:
        raise _ambiguous(f"only 0 and 255 in one place but values up to {min(tops)} in another", _BYTE_ENCODINGS)
    raise _ambiguous(f"values up to only {max(tops)}, as classes, ids or percentages would", _BYTE_ENCODINGS)


def within_survey(volumes: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
    """As many volumes as are read to settle an encoding. If they all look like masks, `decode` holds the rest to it."""
    total = 0
    for volume in volumes:
        yield volume
        total += volume.size
        if total >= _SURVEYED_VOXELS:
            return


def decode(block: NDArray[Any], encoding: str, room: "Probabilities | None" = None) -> "Probabilities":
    """Any part of a volume as C-ordered float32 probabilities, checked against the volume's encoding.

    If it is given `room` of the block's shape, it may fill and return that.
    """
    if encoding == "probability":
        return _checked_floats(block)
    _check_whole_numbers(block, encoding)
    if encoding in ("nonzero", "class1"):
        block = block != 0 if encoding == "nonzero" else block == 1
    # A division, unlike a product with 1 / 255, gives the very float32 that v / 255 does in any precision.
    return np.divide(block, np.float32(_FULL_SCALE.get(encoding, 1)), room, dtype=np.float32, order="C")  # type: ignore[no-any-return]


def _ambiguous(found: str, choices: Iterable[str]) -> InputError:
    options = "; ".join(f"{name} ({ENCODINGS[name]})" for name in choices)
    return InputError(f"holds {found}, which is ambiguous; say what they mean with `encoding=`: {options}")


def _checked_floats(block: NDArray[Any]) -> "Probabilities":
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(block, dtype=np.float32)
    # As unsigned integers, NaN, negative numbers and those above 1 all exceed 1.0, so one pass finds any of them.
    bits = np.atleast_1d(values).view(np.uint32)
    if all(for_each_slab(lambda slab: bits[slab].max(initial=0) <= _BITS_OF_ONE, bits.shape)):
        return values
    lowest, highest = values.min(), values.max()
    if np.isnan(lowest):
        count = np.count_nonzero(np.isnan(values))
        raise InputError(f"holds NaN in {count:,} of its voxels; predict it again, or replace NaN with 0")
    if lowest < -_ROUNDING or highest > 1 + _ROUNDING:
        whole = lowest >= 0 and np.array_equal(values, np.floor(values))
        raise InputError(
            f"holds values from {lowest:.4g} to {highest:.4g}, which are not probabilities in [0, 1]; "
            + (
                "say what these whole numbers mean with `encoding=`"
                if whole
                else "if they are logits, convert them with `sheetlab.ingest(activation='sigmoid')` (or softmax)"
            )
        )
    return np.abs(np.clip(values, 0, 1))  # abs turns -0.0 into 0.0, for kernels that order floats by their bits


def _check_whole_numbers(block: NDArray[Any], encoding: str) -> None:
    kind, top = block.dtype.kind, _FULL_SCALE.get(encoding, np.inf)
    if kind == "b" or (kind == "u" and np.iinfo(block.dtype).max <= top) or not block.size:
        return
    lowest, highest = block.min().item(), block.max().item()
    if not (lowest >= 0 and highest <= top) or (kind == "f" and not np.array_equal(block, np.floor(block))):
        raise InputError(
            f"holds {block.dtype.name} values from {lowest:.5g} to {highest:.5g}, which do not fit the encoding "
            f"{encoding!r} (whole numbers from 0 to {top}); say what they mean with `encoding=`, or save probabilities"
        )


def known_activation(name: str | None, encoding: str | None) -> str | None:
    """The user's activation, given their encoding."""
    if name and encoding:
        raise InputError("logits have no encoding; give `activation=` or `encoding=`, not both")
    return None if name is None else known_name("activation", name, ACTIVATIONS)


def could_be_logits(values: NDArray[Any]) -> bool:
    """Of part of a prediction. Activating what is a probability already would make nearly all of it surface."""
    return values.dtype.kind in "if" and not (values.min() >= 0 and values.max() <= 1 + _ROUNDING)


def never_predicted(logits: NDArray[Any], axes: Axes) -> "Mask":
    """Where every channel is exactly 0, as a sparse store's fill value leaves it. An activation would give 0.5."""
    empty: Mask = logits[axes.index()] == 0
    for channel in axes.rivals:
        empty &= logits[axes.index(channel=channel)] == 0
    return empty


def activate(logits: NDArray[Any], activation: str, axes: Axes | None = None) -> "Probabilities":
    """The sigmoid of the surface's logit, or its share of the softmax over the classes."""
    axes = axes or Axes.of(logits.shape)
    surface = logits[axes.index()]
    if activation == "sigmoid":
        rivals = [np.broadcast_to(np.float32(0), surface.shape)]
    elif not axes.rivals:
        raise InputError(f"has shape {logits.shape}, with no class axis to take a softmax over; use sigmoid")
    else:
        rivals = [logits[axes.index(channel=channel)] for channel in axes.rivals]
    shares = np.empty(axes.shape, np.float32)

    def fill(slab: slice) -> None:
        # 1 / (1 + sum of exp(rival - surface)) needs no shift to be stable: an overflow gives the right answer, 0.
        total = shares[slab]
        total.fill(1)
        with np.errstate(over="ignore", invalid="ignore"):
            for rival in rivals:
                lead = np.subtract(rival[slab], surface[slab], dtype=np.float32)
                total += np.exp(lead, out=lead)
        np.reciprocal(total, out=total)

    for_each_slab(fill, shares.shape)
    return decode(shares, "probability")

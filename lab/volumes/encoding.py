"""What a prediction's numbers mean, and turning them into float32 probabilities.

`as_probabilities` does it all for a volume in memory. A store that is read block by block calls `decide_encoding`
once and `decode` on each block: a dim block of a uint8 store would pass for a mask if it were judged alone.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError, known_name
from .arrays import as_array
from .stored import Axes

if TYPE_CHECKING:
    from ..kernels.bits import Probabilities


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
ACTIVATIONS = ("sigmoid", "softmax")


def as_probabilities(array: ArrayLike, encoding: str | None = None) -> "Probabilities":
    """A (z, y, x) volume as checked, C-ordered float32. One that is so already comes back uncopied."""
    volume = as_array(array)
    if volume.ndim != 3 or not volume.size:
        raise InputError(f"expected a (z, y, x) volume, not an array of shape {volume.shape}")
    return decode(volume, decide_encoding([volume], encoding))


def known_encoding(name: str | None) -> str | None:
    return None if name is None else known_name("encoding", name, ENCODINGS)


def decide_encoding(blocks: Iterable[NDArray[Any]], asked: str | None = None) -> str:
    """The encoding of the volume that `blocks` make up. It takes no more blocks than it needs to be sure.

    `asked` speaks of whole numbers, so booleans and floats within [0, 1] keep their meaning whatever it is.
    """
    asked = known_encoding(asked)
    plain, highest = "mask", 0
    for block in blocks:
        kind = block.dtype.kind
        if kind not in "biuf":
            raise InputError(f"holds {block.dtype} values, not real numbers; save probabilities or a mask")
        if kind == "b":
            return "mask"
        if kind == "f":
            plain = "probability"
            if not asked:
                return plain
            if block.max() > 1 + _ROUNDING:
                return asked
        elif asked:
            return asked
        else:
            lowest, highest = int(block.min()) if kind == "i" else 0, max(highest, int(block.max()))
            if highest > 2 and block.dtype == np.uint8:
                return "uint8"
            if highest > 2 or lowest < 0:
                raise _ambiguous(f"{block.dtype.name} values from {block.min()} to {highest}", ENCODINGS)
    if highest == 2:
        raise _ambiguous("only the values 0, 1 and 2", ["nonzero", "class1", "uint8"])
    return plain


def decode(block: NDArray[Any], encoding: str) -> "Probabilities":
    """Any part of a volume as C-ordered float32 probabilities, checked against the volume's encoding."""
    if encoding == "probability":
        return _checked_floats(block)
    _check_whole_numbers(block, encoding)
    if encoding in ("nonzero", "class1"):
        return (block != 0 if encoding == "nonzero" else block == 1).astype(np.float32, order="C")  # type: ignore[no-any-return]
    if encoding == "mask":
        return block.astype(np.float32, order="C")
    # A division, unlike a product with 1 / 255, gives the very float32 that v / 255 does in any precision.
    return np.divide(block, np.float32(_FULL_SCALE[encoding]), dtype=np.float32, order="C")  # type: ignore[no-any-return]


def _ambiguous(found: str, choices: Iterable[str]) -> InputError:
    options = "; ".join(f"{name} ({ENCODINGS[name]})" for name in choices)
    return InputError(f"holds {found}, which is ambiguous; say what they mean with --encoding: {options}")


def _checked_floats(block: NDArray[Any]) -> "Probabilities":
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(block, dtype=np.float32)
    # As unsigned integers, NaN, negative numbers and those above 1 all exceed 1.0, so one pass finds any of them.
    if values.view(np.uint32).max(initial=0) <= _BITS_OF_ONE:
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
                "say what these whole numbers mean with --encoding"
                if whole
                else "if they are logits, convert them with `sheetlab ingest --activation sigmoid` (or softmax)"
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
            f"{encoding!r} (whole numbers from 0 to {top}); choose another --encoding, or save probabilities"
        )


def known_activation(name: str | None) -> str | None:
    return None if name is None else known_name("activation", name, ACTIVATIONS)


def activate(logits: NDArray[Any], activation: str) -> "Probabilities":
    """The sigmoid of the surface's logit, or its share of the softmax over the classes."""
    axes = Axes.of(logits.shape)
    surface = logits[axes.index()]
    if activation == "sigmoid":
        rivals = [np.zeros((), np.float32)]
    elif axes.classes is None:
        raise InputError(f"has shape {logits.shape}, with no class axis to take a softmax over; use sigmoid")
    else:
        rivals = [logits[axes.index(channel=channel)] for channel in range(logits.shape[axes.classes]) if channel != 1]
    # 1 / (1 + sum of exp(rival - surface)) needs no shift to be stable: an overflow gives the right answer, 0.
    total = np.ones(axes.shape, np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for rival in rivals:
            lead = np.subtract(rival, surface, dtype=np.float32)
            total += np.exp(lead, out=lead)
    return decode(np.reciprocal(total, out=total), "probability")

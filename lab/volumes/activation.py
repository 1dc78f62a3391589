"""From a network's raw output, with or without a class axis, to the surface's probability."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, known_name
from .encoding import decode
from .stored import Axes

if TYPE_CHECKING:
    from ..kernels.bits import Probabilities

ACTIVATIONS = ("sigmoid", "softmax")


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

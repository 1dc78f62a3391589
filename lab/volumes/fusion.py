"""Fusing several models' probabilities into one volume."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, PlainSerializer

from ..errors import InputError, known_name
from ..io.documents import Schema

if TYPE_CHECKING:
    from ..kernels.bits import Probabilities

WAYS = ("mean", "logit", "geometric", "max", "min")
"""A weighted mean of the probabilities, of their logits or of their logarithms; their largest; their smallest."""

_CERTAINTY = 2.0**-20  # 0 and 1 have no finite logit, so they count as this far from certain
_SLAB = 1 << 15  # voxels fused at a time, so that the temporaries stay in the CPU's cache


def _known_way(how: str) -> str:
    return known_name("way to fuse", how, WAYS)


def _checked_weights(weights: object) -> tuple[tuple[str, float], ...]:
    weights = dict(weights) if isinstance(weights, tuple) else weights
    if not isinstance(weights, Mapping):
        raise InputError("give the weights as {source name: weight, ...}")
    for name, weight in weights.items():
        if not isinstance(name, str):
            raise InputError(f"put the source name {name!r} in quotes")
        if isinstance(weight, bool) or not isinstance(weight, int | float | np.number) or not 0 <= weight < np.inf:
            raise InputError(f"the weight of {name!r} must be a number of at least 0, not {weight!r}")
    if not any(weights.values()):
        raise InputError("at least one source needs a weight above 0")
    return tuple(sorted((name, float(weight)) for name, weight in weights.items()))


class Fusion(Schema):
    """A way to fuse, and a weight for each named source. Only the weights' ratios matter, and 0 leaves a source out."""

    how: Annotated[str, AfterValidator(_known_way)] = "mean"
    weights: Annotated[tuple[tuple[str, float], ...], BeforeValidator(_checked_weights), PlainSerializer(dict)]
    """Sorted by name; a `{name: weight}` mapping in YAML."""

    @classmethod
    def of(cls, how: str, weights: Mapping[str, float]) -> "Fusion":
        return cls(how=_known_way(how), weights=_checked_weights(weights))

    @property
    def sources(self) -> tuple[str, ...]:
        """The names of the sources that count."""
        return tuple(name for name, weight in self.weights if weight)

    def __call__(self, volumes: Mapping[str, "Probabilities"]) -> "Probabilities":
        """Fuse the volumes, or blocks, of `sources`, which share a shape."""
        first = volumes[self.sources[0]]
        if len(self.sources) == 1:
            return first
        weights = [weight for _, weight in self.weights if weight]
        shares = [weight / sum(weights) for weight in weights]
        flat = [volumes[name].reshape(-1) for name in self.sources]
        fused = np.empty(first.size, np.float32)
        for start in range(0, fused.size, _SLAB):
            slab = slice(start, start + _SLAB)
            fused[slab] = _fuse(self.how, [values[slab] for values in flat], shares)
        return fused.reshape(first.shape)

    def __str__(self) -> str:
        return f"{self.how}({', '.join(f'{name}={weight:g}' for name, weight in self.weights)})"


def _fuse(how: str, slabs: Sequence["Probabilities"], shares: Sequence[float]) -> Any:
    lowest, highest = reduce(np.minimum, slabs), reduce(np.maximum, slabs)
    if how in ("max", "min"):
        return highest if how == "max" else lowest
    total = np.zeros_like(lowest)
    for values, share in zip(slabs, shares, strict=True):
        if how != "mean":
            values = np.clip(values, _CERTAINTY, 1 - _CERTAINTY)
            values = np.log(values / (1 - values) if how == "logit" else values)
        total += values * share
    if how != "mean":
        total = 1 / (1 + np.exp(-total)) if how == "logit" else np.exp(total)
    # Every mean lies between these. Held there, rounding cannot move a value that the models agree on across a cut.
    return np.minimum(np.maximum(total, lowest), highest)

"""Labels: the values that they may hold, and whether a prediction lies the same way round."""

from itertools import combinations, permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .stored import Shape

_SAMPLES = 20_000
# Correlations with the label. Real predictions have 0.25 to 0.7 the right way round, and at most 0.15 transposed.
_LEAST_FIT, _LEAST_LEAD = 0.18, 0.12


def checked_label(label: NDArray[Any], ignore_label: int | None) -> NDArray[Any]:
    """The label in the narrowest type, once it is known to hold only 0, 1 and `ignore_label`."""
    if label.dtype.kind not in "biuf":
        raise InputError(f"holds {label.dtype} values; save the label as integers")
    allowed = sorted({0, 1} | ({ignore_label} if ignore_label is not None else set()))
    if not (label.dtype.kind in "bu" and label.max() <= (2 if ignore_label == 2 else 1)):
        stray = label[~np.isin(label, allowed)]
        if stray.size:
            values = ", ".join(f"{value:g}" for value in np.unique(stray[:1_000_000])[:5])
            if label.dtype.kind == "f" and np.all((stray > 0) & (stray < 1)):
                raise InputError(
                    f"the label has stray values ({values}) in {stray.size:,} voxels, like a prediction; give the "
                    "prediction first and the label second, or round a label that was resampled"
                )
            ignore = "" if ignore_label is None else f" and {ignore_label} (ignore)"
            raise InputError(
                f"the label has stray values ({values}) in {stray.size:,} voxels; it may hold only 0 (background), "
                f"1 (surface){ignore}: save it so, or name the value to ignore with `ignore_label=`"
            )
    return np.ascontiguousarray(label, dtype=np.result_type(*map(np.min_scalar_type, allowed)))


class AxisCheck:
    """Stops a case whose prediction is transposed against its label, which equal sides would hide.

    It keeps a sample of each volume as that is read for other purposes, in whichever order, and so reads nothing.
    """

    def __init__(self, shape: Shape, *, mirrored: bool) -> None:
        """With `mirrored` it looks for flipped axes too, which the tools of formats with an orientation can leave."""
        self._shape = shape
        orders = [order for order in permutations(range(3)) if tuple(shape[axis] for axis in order) == shape]
        flips = [axes for count in range(4 if mirrored else 1) for axes in combinations(range(3), count)]
        self._views = [(order, axes) for axes in flips for order in orders]
        self._label: NDArray[Any] | None = None
        self._waiting: dict[str, list[NDArray[Any]]] = {}

    def add_label(self, label: NDArray[Any]) -> None:
        self._label = label[self._points()]
        self._compare()

    def add_prediction(self, name: str, probabilities: NDArray[Any]) -> None:
        points = self._points()
        self._waiting[name] = [np.flip(probabilities.transpose(order), axes)[points] for order, axes in self._views]
        self._compare()

    def _points(self) -> tuple[NDArray[np.int64], ...]:
        rng, size = np.random.default_rng(0), int(np.prod(self._shape))
        return np.unravel_index(np.sort(rng.choice(size, min(size, _SAMPLES), replace=False)), self._shape)

    def _compare(self) -> None:
        if self._label is None:
            return
        labelled = (self._label == 0) | (self._label == 1)
        for name, samples in list(self._waiting.items()):
            fits = [_correlation(sample[labelled], self._label[labelled]) for sample in samples]
            best = int(np.argmax(fits))
            chance = 4 / np.sqrt(max(1, labelled.sum()))
            if fits[best] > _LEAST_FIT + chance and fits[best] - fits[0] > _LEAST_LEAD + chance:
                order, flipped = self._views[best]
                problem, remedy = "swapped", f"mend it with `sheetlab.ingest(transpose=({','.join(map(str, order))}))`"
                if flipped:
                    problem, remedy = "mirrored", "save it in the label's orientation"
                raise InputError(
                    f"{name}: the axes look {problem}. Its correlation with the label is {fits[0]:.2f}, "
                    f"but {fits[best]:.2f} with them the other way round; {remedy}"
                )
            self._waiting.pop(name, None)  # the other volume's thread may have compared them too


def _correlation(prediction: NDArray[Any], label: NDArray[Any]) -> float:
    varies = len(label) and np.ptp(prediction) and np.ptp(label)
    return float(np.corrcoef(prediction, label)[0, 1]) if varies else 0.0

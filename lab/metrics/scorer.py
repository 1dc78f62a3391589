"""Scoring arrays: once, or many candidates against one label."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..kernels.bits import BitMask
from ..volumes.cases import checked_label
from ..volumes.encoding import decide_encoding, decode
from .composite import Score
from .prepared import PreparedLabel, require_same_shape
from .settings import MetricSettings
from .unmatched import Feature, unmatched_features

__all__ = ["Feature", "Score", "Scorer", "score"]


class Scorer:
    """Scores predictions against one label, which it prepares once.

    The label holds 0 (background), 1 (surface) and 2 (ignore); `ignore_mask`, if given, says what to ignore instead.
    A prediction is a mask, or probabilities that are cut at `fg_threshold`. The other keywords are `MetricSettings`.
    """

    def __init__(
        self,
        label: ArrayLike,
        *,
        ignore_mask: ArrayLike | None = None,
        fg_threshold: float | None = 0.5,
        encoding: str | None = None,
        **settings: Any,
    ) -> None:
        self.settings = MetricSettings.of(**settings)
        self._threshold, self._encoding = fg_threshold or 0.0, encoding
        if not 0 <= self._threshold <= 1:
            raise InputError(f"fg_threshold must be from 0 to 1, not {fg_threshold}")
        label = np.asarray(label)
        if label.ndim != 3 or not label.size:
            raise InputError(f"the label must be a (z, y, x) volume, not an array of shape {label.shape}")
        label = checked_label(label, self.settings.ignore_label)
        if ignore_mask is not None:
            require_same_shape(np.shape(ignore_mask), label.shape, "ignore_mask")
            ignored = BitMask.pack(np.asarray(ignore_mask, np.bool_))
        elif self.settings.ignore_label is not None:
            ignored = BitMask.where(label, np.equal, self.settings.ignore_label)
        else:
            ignored = BitMask.empty(label.shape)
        self.label = PreparedLabel(BitMask.where(label, np.not_equal, 0), ignored, self.settings)

    def __call__(self, prediction: ArrayLike | BitMask) -> Score:
        return self.label.score(self._mask(prediction))

    def unmatched(self, prediction: ArrayLike | BitMask) -> list[Feature]:
        """Where the components, tunnels and cavities are that TopoScore finds no partner for, on both sides."""
        return unmatched_features(self.label, self._mask(prediction))

    def _mask(self, prediction: ArrayLike | BitMask) -> BitMask:
        if isinstance(prediction, BitMask):
            return prediction
        volume = np.asarray(prediction)
        require_same_shape(volume.shape, self.label.surface.shape)
        try:
            encoding = decide_encoding([volume], self._encoding)
            # Masks and bytes are cut as they are: widening them to float32 would take as long as the score.
            if encoding == "mask":
                return BitMask.pack(volume) if volume.dtype == np.bool_ else BitMask.where(volume, np.not_equal, 0)
            if encoding == "uint8" and volume.dtype == np.uint8:
                below = int(
                    np.count_nonzero(decode(np.arange(256, dtype=np.uint8), encoding) <= float(self._threshold))
                )
                return BitMask.where(volume, np.greater_equal, below)
            return BitMask.above(decode(volume, encoding), self._threshold)
        except InputError as error:
            raise InputError(f"the prediction {error}") from None


def score(prediction: ArrayLike | BitMask, label: ArrayLike, **settings: Any) -> Score:
    """The competition's score, with Kaggle's settings unless keywords say otherwise (see `Scorer`)."""
    return Scorer(label, **settings)(prediction)

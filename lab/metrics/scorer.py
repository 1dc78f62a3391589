"""Scoring arrays: once, or many candidates against one label."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError, remedying
from ..kernels.bits import BitMask, Box
from ..kernels.components import label
from ..kernels.threads import call_in_threads, keeping_threads
from ..kernels.topology import Topology, tiles
from ..volumes.encoding import ACTIVATE_FIRST, as_array, decide_encoding, decode
from ..volumes.labels import checked_label
from .composite import Counts, MetricSettings, Score
from .holes import LabelTile
from .matching import Feature, Matching, unmatched_features
from .surface_dice import SurfaceDice
from .voi import variation_of_information


class PreparedLabel:
    """A label with everything worked out that does not depend on the prediction."""

    def __init__(self, surface: BitMask, ignored: BitMask, settings: MetricSettings) -> None:
        self.settings = settings
        self.scored = ~ignored
        self.surface = surface & self.scored
        self.surface_dice, self._components, *self._tiles = call_in_threads(
            partial(SurfaceDice, self.surface, settings.surface_tolerance, settings.spacing),
            partial(label, self.surface, settings.voi_connectivity),
            *(partial(self._tile, box) for box in tiles(surface.shape)),
            voxels=surface.size,
        )

    def _tile(self, box: Box) -> tuple[Box, LabelTile]:
        return box, LabelTile(self.surface.crop(box))

    def visible(self, mask: BitMask) -> BitMask:
        """The part of a prediction that is scored."""
        require_same_shape(mask.shape, self.surface.shape)
        return mask & self.scored

    def matchings(self, visible: BitMask) -> Iterator[tuple[Box, Matching]]:
        return ((box, Matching(Topology(visible.crop(box)), tile)) for box, tile in self._tiles)

    def score(self, mask: BitMask) -> Score:
        mask = self.visible(mask)
        calls: list[Callable[[], Any]] = [partial(self._counts, mask, box, tile) for box, tile in self._tiles]
        # Two tiles at once would take turns at the GIL, so the two long kernels are spread among them.
        middle = len(calls) // 2
        calls.insert(middle, partial(self._voi, mask))
        surface_dice, *by_tile = call_in_threads(partial(self.surface_dice, mask), *calls, voxels=mask.size)
        split, merge = by_tile.pop(middle)
        counts = [[sum(column) for column in zip(*dimension, strict=True)] for dimension in zip(*by_tile, strict=True)]
        return Score.from_terms(surface_dice, split, merge, counts, self.settings)

    def _voi(self, visible: BitMask) -> tuple[float, float]:
        return variation_of_information(label(visible, self.settings.voi_connectivity), self._components)

    def _counts(self, visible: BitMask, box: Box, tile: LabelTile) -> list[Counts]:
        matching = Matching(Topology(visible.crop(box)), tile)
        return [matching.counts(dimension) for dimension in self.settings.dims]


def ignored_voxels(label: NDArray[Any], ignore_mask: ArrayLike | None, ignore_label: float | None) -> BitMask:
    """As in the official scorer, a mask replaces the label's own value."""
    if ignore_mask is None:
        return BitMask.empty(label.shape) if ignore_label is None else BitMask.where(label, np.equal, ignore_label)
    require_same_shape(np.shape(ignore_mask), label.shape, "ignore_mask")
    return BitMask.pack(as_array(ignore_mask).astype(np.bool_, copy=False))


def require_same_shape(prediction: tuple[int, ...], label: tuple[int, ...], what: str = "prediction") -> None:
    if prediction != label:
        extra_axes = what == "prediction" and len(prediction) > len(label) and prediction[-len(label) :] == label
        hint = "; pass the surface's channel alone, or use a `sheetlab.Meter`" if extra_axes else ""
        raise InputError(f"the {what} has shape {prediction} but the label has {label}{hint}")


class Scorer:
    """Score many predictions against one label, which is prepared once. Call it with each prediction.

    Parameters
    ----------
    label : (Z, Y, X) array
        0 for background, 1 for surface and 2 for ignore.
    ignore_mask : (Z, Y, X) array, optional
        What to ignore, in place of the label's 2.
    fg_threshold : float
        The level at which probabilities are cut. A mask is taken as it is.
    encoding : str, optional
        What a prediction's values mean, where that cannot be told from them.
    **settings
        The official scorer's keywords, such as `surface_tolerance`. The defaults are Kaggle's.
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
        if "threshold" in settings:
            raise InputError("the cut is called `fg_threshold=`, as in the official scorer")
        self.settings = MetricSettings.of(**settings)
        self._threshold, self._encoding = 0.0 if fg_threshold is None else float(fg_threshold), encoding
        if not 0 <= self._threshold <= 1:
            raise InputError(f"fg_threshold must be from 0 to 1, not {fg_threshold}")
        label = as_array(label)
        if label.ndim != 3 or not label.size:
            hint = "; `sheetlab.Meter` scores batches" if label.ndim > 3 else ""
            raise InputError(f"the label must be a (z, y, x) volume, not an array of shape {label.shape}{hint}")
        label = checked_label(label, self.settings.ignore_label)
        ignored = ignored_voxels(label, ignore_mask, self.settings.ignore_label)
        self.label = PreparedLabel(BitMask.where(label, np.not_equal, 0), ignored, self.settings)

    @keeping_threads()
    def __call__(self, prediction: ArrayLike | BitMask) -> Score:
        return self.label.score(self.mask_of(prediction))

    def unmatched(self, prediction: ArrayLike | BitMask) -> list[Feature]:
        """Where the components, tunnels and cavities are that TopoScore finds no partner for, on both sides."""
        features: list[Feature] = []
        for tile, matching in self.label.matchings(self.label.visible(self.mask_of(prediction))):
            for dimension in self.settings.dims:
                features += unmatched_features(matching, dimension, tile)
        return features

    def mask_of(self, prediction: ArrayLike | BitMask) -> BitMask:
        """The prediction as it is scored: decoded, and cut at the threshold."""
        if isinstance(prediction, BitMask):
            return prediction
        volume = as_array(prediction)
        require_same_shape(volume.shape, self.label.surface.shape)
        try:
            encoding = decide_encoding([volume], self._encoding)
            # Masks and bytes are cut as they are: widening them to float32 would take as long as the score.
            if encoding == "mask":
                return BitMask.pack(volume) if volume.dtype == np.bool_ else BitMask.where(volume, np.not_equal, 0)
            if encoding == "uint8" and volume.dtype == np.uint8:
                levels = decode(np.arange(256, dtype=np.uint8), encoding)
                return BitMask.where(volume, np.greater_equal, int(np.count_nonzero(levels <= self._threshold)))
            with remedying(ACTIVATE_FIRST, when="logits"):
                return BitMask.above(decode(volume, encoding), self._threshold)
        except InputError as error:
            raise InputError(f"the prediction {error}") from None


@keeping_threads()
def score(prediction: ArrayLike | BitMask, label: ArrayLike, **settings: Any) -> Score:
    """Compute the competition's score for one case.

    Parameters
    ----------
    prediction : (Z, Y, X) array
        A mask, or probabilities.
    label : (Z, Y, X) array
        0 for background, 1 for surface and 2 for ignore.
    **settings
        The keywords of `Scorer`.

    Returns
    -------
    Score
        The score and each of its terms.
    """
    return Scorer(label, **settings)(prediction)

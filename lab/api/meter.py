"""The score inside a training loop."""

import warnings
from collections.abc import Iterator
from dataclasses import fields
from math import nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, naming, remedying
from ..io.files import PathLike
from ..metrics.composite import FEATURES, Score, mean_score
from ..metrics.scorer import Scorer
from ..plans.plan import Recipe, load_strategy
from ..strategy.chain import StepLike
from ..volumes.encoding import (
    activate,
    as_array,
    could_be_logits,
    decide_encoding,
    decode,
    known_activation,
    known_encoding,
)
from ..volumes.stored import Axes

_TERMS = [field.name for field in fields(Score) if field.name != "counts"]


class Meter:
    """Collects the competition's score over the batches of a validation loop.

    It takes NumPy arrays and PyTorch tensors, on any device and with or without gradients. Scoring runs on the CPU.

    Parameters
    ----------
    activation : {"sigmoid", "softmax"}, optional
        Give it when the predictions are logits.
    strategy : str, list or Strategy, optional
        Post-processing to run before scoring: anything that `load_strategy` takes. By default, the cut at 0.5.
    channel : int, optional
        The surface's class. By default it is the only channel, or channel 1 of two or three.
    encoding : str, optional
        What integer predictions mean, where that is ambiguous. An `argmax` over three classes needs "class1".
    **settings
        The keywords of `Scorer`, such as `ignore_label` or `fg_threshold`.

    Attributes
    ----------
    scores : list of Score
        One for each volume so far.
    skipped : int
        How many volumes were left out because their label is all ignore.

    Examples
    --------
    >>> meter = Meter(activation="sigmoid")
    >>> label = np.zeros((2, 16, 16, 16), np.uint8)
    >>> label[..., 6:9] = 1
    >>> meter.update(8.0 * label[:, None] - 4, label)
    >>> meter.compute()["score"]
    1.0
    """

    def __init__(
        self,
        *,
        activation: str | None = None,
        strategy: PathLike | Recipe | list[StepLike] | None = None,
        channel: int | None = None,
        encoding: str | None = None,
        **settings: Any,
    ) -> None:
        if strategy is not None and "fg_threshold" in settings:
            raise InputError("a strategy makes its own cut; give `strategy=` or `fg_threshold=`, not both")
        self._activation, self._encoding = known_activation(activation, encoding), known_encoding(encoding)
        self._channel = channel
        self._strategy = None if strategy is None else load_strategy(strategy)
        self._keywords = settings
        self._dims = Scorer(np.zeros((1, 1, 1), np.uint8), **settings).settings.dims  # bad settings fail now
        self.reset()

    def reset(self) -> None:
        """Forget everything, for the next epoch."""
        self.scores: list[Score] = []
        self.skipped = 0
        self._saw_logits = False

    def update(self, predictions: Any, labels: Any) -> None:
        """Score a batch. If it fails, none of the batch is kept.

        Parameters
        ----------
        predictions : (B, C, Z, Y, X) or (B, Z, Y, X) array
            Probabilities or masks, or logits if the meter has an activation.
        labels : (B, 1, Z, Y, X) or (B, Z, Y, X) array
            0 for background, 1 for surface and 2 for ignore.

        Notes
        -----
        One volume needs no batch axis. Volumes of different sizes may come as two lists.
        """
        scores = [self._score(*pair) for pair in _volumes(predictions, labels)]
        self.scores += [score for score in scores if score]
        self.skipped += scores.count(None)

    def merge(self, other: "Meter") -> None:
        """Add another meter's volumes to this one's, as after `torch.distributed.all_gather_object`."""
        self.scores += other.scores
        self.skipped += other.skipped
        self._saw_logits |= other._saw_logits

    def compute(self) -> dict[str, float]:
        """The results so far, as a flat dict for a logger.

        Returns
        -------
        dict
            `score`, `surface_dice`, `voi_score`, `voi_split`, `voi_merge` and `topo_score` are means over the volumes,
            or NaN if there are none. `components`, `tunnels` and `cavities` are the predictions' totals; each has a
            `label_` and a `matched_` twin. `cases` and `skipped` count the volumes.
        """
        if self._activation and self.scores and not self._saw_logits:
            # No error: the logits of an untrained network can all lie between 0 and 1.
            warnings.warn(
                "No prediction was outside 0 to 1. If they are not logits, leave activation out.", stacklevel=2
            )
        mean = mean_score(self.scores) if self.scores else None
        result = {term: getattr(mean, term) if mean else nan for term in _TERMS}
        for number, dimension in enumerate(self._dims):
            matched, predicted, label = mean.counts[number] if mean else (0, 0, 0)
            name = FEATURES[dimension]
            result |= {name: predicted, f"label_{name}": label, f"matched_{name}": matched}
        return result | {"cases": len(self.scores), "skipped": self.skipped}

    def __repr__(self) -> str:
        mean = f", score {mean_score(self.scores).score:.4f}" if self.scores else ""
        return f"<Meter: {len(self.scores)} scored, {self.skipped} skipped{mean}>"

    def _score(self, prediction: NDArray[Any], label: NDArray[Any]) -> Score | None:
        scorer = Scorer(label, **self._keywords)
        with naming("the prediction"):
            probabilities = self._probabilities(prediction, label.shape)
        if not scorer.label.scored.any():  # the score would be 1 whatever was predicted
            return None
        return scorer(self._strategy(probabilities) if self._strategy else probabilities)

    def _probabilities(self, prediction: NDArray[Any], shape: tuple[int, ...]) -> NDArray[np.float32]:
        if shape not in (prediction.shape, prediction.shape[1:], prediction.shape[:-1]):
            raise InputError(f"has shape {prediction.shape}, but its label has {shape}")
        names = "zyx"
        if prediction.ndim == 4:
            names = "czyx" if prediction.shape[1:] == shape else "zyxc"
        axes = Axes.of(prediction.shape, names, self._channel)
        if self._activation:
            self._saw_logits = self._saw_logits or could_be_logits(prediction)
            return activate(prediction, self._activation, axes)
        surface = prediction[axes.index()]
        encoding = decide_encoding([surface], self._encoding)
        remedy = "if they are logits, make the meter with `activation='sigmoid'` or `activation='softmax'`"
        with remedying(remedy, when="logits"):
            return decode(surface, encoding)


def _volumes(predictions: Any, labels: Any) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Each prediction, with its class axis if it has one, and its (z, y, x) label. The labels tell if it is a batch."""
    if isinstance(predictions, list | tuple) and any(np.ndim(item) > 4 for item in predictions):
        raise InputError("got a list of batches, as deep supervision gives; pass the full-size one, usually the first")
    predictions, labels = (x if isinstance(x, list | tuple) else as_array(x) for x in (predictions, labels))
    if isinstance(labels, np.ndarray) and labels.ndim <= 3:
        predictions, labels = [predictions], [labels]
    if len(predictions) != len(labels):
        raise InputError(f"got a batch of {len(predictions)} predictions, but {len(labels)} labels")
    for prediction, label in zip(map(as_array, predictions), map(as_array, labels), strict=True):
        if label.ndim == 4 and len(label) > 1:
            raise InputError(f"a label has {len(label)} channels; if it is one-hot, pass `labels.argmax(1)`")
        yield prediction, label[0] if label.ndim == 4 else label

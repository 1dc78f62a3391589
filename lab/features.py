"""Label-free measurements of a prediction, and of a mask made from it."""

import numpy as np

from .kernels.bits import BitMask, Probabilities
from .kernels.components import label
from .kernels.topology import Topology, tiles

_SAMPLE_VOXELS = 1_000_000
_SMALL_PIECE = 1000


def prediction_features(probabilities: Probabilities) -> dict[str, float]:
    """How much a prediction finds, and how sure it is."""
    step = max(1, round((probabilities.size / _SAMPLE_VOXELS) ** (1 / 3)))
    sample = probabilities[::step, ::step, ::step].ravel()
    noticed = max(1, np.count_nonzero(sample > 0.15))
    return {
        "foreground": float(np.mean(sample > 0.5)),
        "mean_probability": float(sample.mean()),
        "decisiveness": float(np.count_nonzero(sample > 0.7) / noticed),
        "middle_band": float(np.mean((sample > 0.3) & (sample < 0.7))),
    }


def mask_features(mask: BitMask, probabilities: Probabilities) -> dict[str, float]:
    """The faults left in a mask, counted in the scorer's tiles, and how far it has moved from the prediction."""
    components, tunnels, cavities = np.sum([Topology(mask.crop(box)).betti for box in tiles(mask.shape)], axis=0)
    sizes, cut = label(mask, 26).sizes, BitMask.above(probabilities, 0.5)
    total = int(sizes.sum())
    return {
        "foreground": total / mask.size,
        "pieces": float(len(sizes)),
        "small_pieces": float(np.count_nonzero(sizes < _SMALL_PIECE)),
        "largest_share": float(sizes.max(initial=0) / max(1, total)),
        "components": float(components),
        "tunnels": float(tunnels),
        "cavities": float(cavities),
        "agreement": 2 * (mask & cut).count() / (total + cut.count()) if total or cut.any() else 1.0,
    }

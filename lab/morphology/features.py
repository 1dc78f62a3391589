"""Label-free measurements of a prediction, and of a mask made from it.

Runs and plans store these by name, so a name keeps its meaning for good.
"""

import zlib
from dataclasses import dataclass

import numpy as np

from ..kernels.bits import BitMask, Probabilities
from ..kernels.components import label
from ..kernels.confidence import mean_probabilities
from ..kernels.histograms import Tally
from ..kernels.morphology import ball, box, dilate, erode
from ..kernels.surface import exposed_faces
from ..kernels.topology import Topology, tiles

NOTICED, SURE = 0.15, 0.7
"""A voxel is background up to the first, confident surface above the second, and ambiguous between them."""

Features = dict[str, float]

_RIM = 3  # every label of the competition ignores this much at each face
_TOLERANCE = 2
_SHEET_SHARE = 0.02
_SOLID_SIDE = 13  # real models draw a sheet up to about 8 voxels thick
SOLID_REACH = _SOLID_SIDE - 1


def checksum(probabilities: Probabilities) -> int:
    """The same for the same voxels, whatever file they came from."""
    return zlib.crc32(np.ascontiguousarray(probabilities).data, zlib.crc32(str(probabilities.shape).encode()))


def prediction_features(probabilities: Probabilities) -> Features:
    """How much a prediction finds and how sure it is, with the checksum that tells it from others."""
    measures = prediction_measures(Tally.of(probabilities), BitMask.above(probabilities, 0.5))
    return measures | {"checksum": float(checksum(probabilities))}


def prediction_measures(tally: Tally, cut: BitMask) -> Features:
    """From a prediction's histogram, and its mask at 0.5."""
    shares, values = tally.counts / cut.size, tally.values
    doubt = sum(-p * np.log2(np.maximum(p, 1e-30)) for p in (values, 1 - values))
    return {
        "foreground": tally.above(0.5) / cut.size,
        "decisiveness": tally.above(SURE) / max(1, tally.above(NOTICED)),
        "middle_band": (tally.above(0.3) - tally.above(0.7)) / cut.size,
        "bimodality": _bimodality(tally),
        "entropy": abs(float(shares @ doubt)),
        "thickness": thickness(cut),
        "continuity": continuity(cut),
    }


def kind_of(tally: Tally) -> str:
    """`empty`, `constant`, `binary` or else `probabilities`, to within a thousandth."""
    if not tally.above(0.001):
        return "empty"
    if np.count_nonzero(tally.counts) == 1:
        return "constant"
    return "binary" if tally.above(0.001) == tally.above(0.999) else "probabilities"


def _bimodality(tally: Tally) -> float:
    """Sarle's coefficient, (skewness² + 1) / kurtosis. A single value has none."""
    if np.count_nonzero(tally.counts) < 2:
        return 0.0
    shares = tally.counts / tally.counts.sum()
    deviations = tally.values - shares @ tally.values
    second, third, fourth = (shares @ deviations**power for power in (2, 3, 4))
    return float((third**2 / second + second**2) / fourth)


def thickness(mask: BitMask) -> float:
    """Volume over the area of one side, in voxels, and at most the volume's shortest side."""
    # A flat patch exposes faces across each axis in proportion to its normal, so their norm is its area at any tilt.
    area = float(np.linalg.norm(exposed_faces(mask), axis=1).sum()) / 2
    return min(mask.count() / max(area, 1), float(min(mask.shape)))


def continuity(mask: BitMask) -> float:
    """The Dice overlap of each z slice with the next, pooled."""
    before, after = BitMask(mask.words[:-1], mask.width), BitMask(mask.words[1:], mask.width)
    return _dice(before, after) if len(mask.words) > 1 else float(mask.any())


def mask_features(mask: BitMask, probabilities: Probabilities) -> Features:
    """The faults left in a mask, counted as the scorer would see them, and how well it agrees with the prediction."""
    pieces, cut = label(mask, 26), BitMask.above(probabilities, 0.5)
    total = int(pieces.sizes.sum())
    shares = pieces.sizes / max(1, total)
    near = ball(_TOLERANCE)
    return {
        "foreground": total / mask.size,
        "thickness": thickness(mask),
        "pieces": float(pieces.count),
        "piece_entropy": abs(float(shares @ np.log2(shares))),
        **_tile_topology(mask),
        "agreement": _dice(mask, cut),
        "confidence": float(shares @ mean_probabilities(pieces, probabilities)),
        "dropped": (cut - dilate(mask, near)).count() / max(1, cut.count()),
        "invented": (mask - dilate(cut, near)).count() / max(1, total),
    }


def _tile_topology(mask: BitMask) -> Features:
    """Sums over the scorer's tiles. A component is a `sheet` unless it is tiny beside a cross-section of its tile."""
    rim = [_RIM if length > 4 * _RIM else 0 for length in mask.shape]
    inner = mask.window(rim, [length - 2 * margin for length, margin in zip(mask.shape, rim, strict=True)]).pad(rim)
    counts = np.zeros(4)
    for region in tiles(mask.shape):
        tile = Topology(inner.crop(region))
        components, tunnels, cavities = tile.betti
        sheets = int(np.count_nonzero(tile.components.sizes > _SHEET_SHARE * tile.mask.size ** (2 / 3)))
        counts += sheets, components - sheets, tunnels, cavities
    return dict(zip(("sheets", "specks", "tunnels", "cavities"), counts.tolist(), strict=True))


def _dice(one: BitMask, other: BitMask) -> float:
    return 2 * (one & other).count() / max(1, one.count() + other.count())


@dataclass(frozen=True)
class Effect:
    """What a strategy did to the voxels above 0.5, and the faults that it left. All but the topology adds up."""

    kept: int
    dropped: int
    added: int
    solid: int
    """Voxels in parts of the result that are too thick to be one sheet."""
    tunnels: int | None = None
    cavities: int | None = None

    @classmethod
    def of(cls, start: BitMask, result: BitMask) -> "Effect":
        _, tunnels, cavities = Topology(result).betti
        counts = (part.count() for part in (start & result, start - result, result - start, solid_parts(result)))
        kept, dropped, added, solid = counts
        return cls(kept, dropped, added, solid, tunnels, cavities)


def solid_parts(mask: BitMask) -> BitMask:
    """Where a cube of `_SOLID_SIDE` fits into the mask, whole."""
    radius = _SOLID_SIDE // 2
    lines = box(radius, 0, 0), box(0, radius, 0), box(0, 0, radius)
    centres = erode(mask.pad([radius] * 3), *lines)
    return dilate(centres, *lines).window([radius] * 3, mask.shape) if centres.any() else BitMask.empty(mask.shape)

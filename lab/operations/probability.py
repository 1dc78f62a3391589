"""From probabilities to a first mask, and sharpening the probabilities before that."""

from typing import Annotated

import numpy as np

from ..kernels.bits import BitMask, Probabilities
from ..kernels.components import label
from ..kernels.filters import gaussian, gaussian_radius, perona_malik, plate_response
from ..kernels.histograms import ranked_value
from ..morphology.shaping import faults
from ..registry.operation import Selection, operation
from ..registry.parameters import Range, SheetSize

_SHEET_THICKNESS = 3  # in the competition's labels


def low_above_high(low: float, high: float) -> str | None:
    return f"low ({low}) must not be above high ({high})" if low > high else None


@operation(reach=0)
def threshold(
    probabilities: Probabilities, level: Annotated[float, Range(0, 1, search=(0.2, 0.8), step=0.01)] = 0.5
) -> BitMask:
    """Keep the voxels whose probability is above `level`."""
    return BitMask.above(probabilities, level)


@operation(reach="window", check=low_above_high)
def calibrated_threshold(
    probabilities: Probabilities,
    share: Annotated[float, Range(0, 1, search=(0.04, 0.18), step=0.005)] = 0.1,
    low: Annotated[float, Range(0, 1)] = 0.05,
    high: Annotated[float, Range(0, 1)] = 0.95,
) -> BitMask:
    """Cut where `share` of the volume is kept, or just under it, but never below `low` or above `high`."""
    dropped = probabilities.size - round(share * probabilities.size)
    level = ranked_value(probabilities, dropped - 1) if dropped else 0
    return BitMask.above(probabilities, min(max(level, low), high))


@operation(reach="window", check=low_above_high)
def topology_threshold(
    probabilities: Probabilities,
    low: Annotated[float, Range(0, 1, search=(0.2, 0.5), step=0.05)] = 0.3,
    high: Annotated[float, Range(0, 1, search=(0.5, 0.8), step=0.05)] = 0.7,
    cuts: Annotated[int, Range(2, 33)] = 5,
    min_size: SheetSize = 1000,
) -> BitMask:
    """Of `cuts` levels from `low` to `high`, take the one with the fewest tunnels and cavities for each sheet.

    Sheets are the 6-connected components of at least `min_size` voxels. A tie goes to the level nearest the middle.
    """

    def faults_per_sheet(level: float) -> float:
        components = label(BitMask.above(probabilities, level), 6)
        sheets = components.sizes >= min_size
        count = int(sheets.sum())
        # Fusing sheets or losing them also loses tunnels, so a plain count would reward both.
        return (1 + faults(components.select(sheets), count)) / count if count else np.inf

    levels = sorted(np.linspace(low, high, cuts).round(6).tolist(), key=lambda level: abs(2 * level - low - high))
    return BitMask.above(probabilities, min(levels, key=faults_per_sheet))


@operation(reach=0, check=low_above_high)
def hysteresis(
    probabilities: Probabilities,
    low: Annotated[float, Range(0, 1, search=(0.2, 0.7), step=0.01)] = 0.3,
    high: Annotated[float, Range(0, 1, search=(0.7, 0.95), step=0.01)] = 0.85,
) -> Selection:
    """Keep the 26-connected parts above `low` that hold a voxel above `high`."""
    return Selection(BitMask.above(probabilities, low), keep=BitMask.above(probabilities, high))


@operation(reach=lambda sigma, rounds: rounds * gaussian_radius(sigma))
def probability_diffusion(
    probabilities: Probabilities,
    sigma: Annotated[float, Range(0, 8, search=(0.5, 1.5), step=0.25)] = 1.0,
    rounds: Annotated[int, Range(0, 16, search=(1, 3))] = 2,
) -> Probabilities:
    """Let confident voxels raise their neighbours: p = max(p, blur(p)), `rounds` times."""
    for _ in range(rounds):
        blurred = gaussian(probabilities, sigma)
        probabilities = np.clip(blurred, probabilities, 1, out=blurred)
    return probabilities


@operation(reach=lambda rounds: rounds)
def edge_preserving_diffusion(
    probabilities: Probabilities,
    rounds: Annotated[int, Range(0, 64, search=(1, 5))] = 2,
    conductance: Annotated[float, Range(0.01, 100, search=(0.25, 2), step=0.25)] = 2.0,
    rate: Annotated[float, Range(0, 0.16, search=(0.02, 0.14), step=0.02)] = 0.04,
) -> Probabilities:
    """Smooth by Perona-Malik diffusion, which spares steps in probability that are larger than `conductance`."""
    for _ in range(rounds):
        probabilities = perona_malik(probabilities, conductance, rate)
    return probabilities


@operation(reach=lambda sigma: gaussian_radius(sigma) + 1)
def sheetness(
    probabilities: Probabilities,
    sigma: Annotated[float, Range(1, 8, search=(1, 2.5), step=0.25)] = 2.0,
    cut: Annotated[float, Range(0, 1)] = 0.0,
) -> Probabilities:
    """Score by the Hessian how plate-like each voxel is: 1 in a certain sheet 3 voxels thick, 0 in tubes and blobs.

    A `cut` above 0 filters the mask of the probabilities above it instead. Within `sigma` + 1 of a face, where the
    shape of a sheet cannot be told, no voxel is lowered.
    """
    ideal = np.zeros((1, 1, _SHEET_THICKNESS + 2), np.float32)
    ideal[..., 1:-1] = 1
    profile = gaussian(ideal, (0, 0, sigma)).ravel()
    curvature = -float(np.diff(profile, 2).min())
    source = probabilities > cut if cut else probabilities
    response = plate_response(gaussian(source, sigma), curvature)
    rim = int(sigma) + 1
    for axis in range(3):
        for side in (slice(rim), slice(-rim, None)):
            face = (*[slice(None)] * axis, side)
            np.maximum(response[face], source[face], out=response[face])
    return response

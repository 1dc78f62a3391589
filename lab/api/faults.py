"""Locating a prediction's faults from Python."""

from numpy.typing import ArrayLike

from ..kernels.bits import BitMask
from ..operations.repair import separate_sheets
from ..sheets.faults import Fault, find_faults
from ..strategy.chain import Step
from ..volumes.encoding import given_probabilities


def locate_faults(prediction: ArrayLike, threshold: float = 0.5) -> list[Fault]:
    """The tunnels, cavities and bridges of a mask, or of the probabilities above `threshold`."""
    Step.of("threshold", level=threshold)  # refuses a level that is no probability
    probabilities = given_probabilities(prediction)
    mask = BitMask.above(probabilities, threshold)
    return find_faults(mask, separate_sheets(mask, probabilities))

"""Locating a prediction's faults from Python."""

from numpy.typing import ArrayLike

from ..kernels.bits import BitMask
from ..operations.repair import separate_sheets
from ..sheets.faults import Fault, find_faults
from ..strategy.chain import Step
from ..volumes.encoding import given_probabilities


def locate_faults(prediction: ArrayLike, threshold: float = 0.5) -> list[Fault]:
    """Find a prediction's tunnels, cavities and bridges. It needs no label.

    Parameters
    ----------
    prediction : (Z, Y, X) array
        A mask, or probabilities.
    threshold : float
        The level at which probabilities are cut.

    Returns
    -------
    list of Fault
        `show` marks them, if you pass them as `faults`.
    """
    Step.of("threshold", level=threshold)  # refuses a level that is no probability
    probabilities = given_probabilities(prediction)
    mask = BitMask.above(probabilities, threshold)
    return find_faults(mask, separate_sheets(mask, probabilities))

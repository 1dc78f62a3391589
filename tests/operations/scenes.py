"""Small scenes of sheets, and running one operation on them."""

import numpy as np
from scipy import ndimage

from sheetlab.kernels.bits import BitMask
from sheetlab.kernels.topology import Topology
from sheetlab.strategy.chain import State, Step, run_chain

SHAPE = (32, 40, 70)
Z, Y, X = np.indices(SHAPE)


def sheet(x=20, slope=0.0, thickness=3):
    """A sheet along z that starts at `x`, moves by `slope` a row and runs into four faces."""
    across = (X - x - slope * Y) / np.hypot(1, slope)
    return (across >= 0) & (across < thickness)


def within(z=(0, 99), y=(0, 99), x=(0, 99)):
    region = np.zeros(SHAPE, bool)
    region[slice(*z), slice(*y), slice(*x)] = True
    return region


def hole(width, z=14, y=18):
    return within((z, z + width), (y, y + width))


def run(name, volume, **values):
    """The operation's result on probabilities, or on a mask taken as certain. Masks are cut at 0.5."""
    probabilities = np.ascontiguousarray(volume, np.float32)
    state = run_chain([Step.of(name, **values)], State(probabilities, BitMask.above(probabilities, 0.5)))
    return state.probabilities if state.mask is None else state.mask.unpack()


def betti(mask):
    return Topology(BitMask.pack(mask)).betti


def pieces(mask):
    return ndimage.label(mask, np.ones((3, 3, 3)))[1]


def same(a, b):
    return np.array_equal(a, b)

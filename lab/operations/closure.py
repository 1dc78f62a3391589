"""Thickness and closure: sealing the gaps in a sheet, and bringing it to the label's thickness."""

from typing import Annotated, Literal

from ..kernels.bits import BitMask, Probabilities
from ..kernels.filters import grey_closing
from ..kernels.morphology import ball, box, disk, plugged
from ..morphology.shaping import AXES, closed, faults, grow_each_sheet, peeled
from ..registry.operation import Selection, operation
from ..registry.parameters import Range, SheetSize
from .denoising import enclosed


def _closing_reach(z_radius: int, plane_radius: int) -> int:
    return 2 * max(z_radius, plane_radius)


@operation(reach=_closing_reach)
def anisotropic_closing(
    mask: BitMask,
    z_radius: Annotated[int, Range(0, 16, search=(0, 4))] = 3,
    plane_radius: Annotated[int, Range(0, 16, search=(0, 3))] = 2,
) -> BitMask:
    """Close with a cylinder along z. Sheets that are nearer than its width fuse."""
    return closed(mask, disk(plane_radius), box(z_radius, 0, 0))


@operation(reach="window")
def per_sheet_closing(
    mask: BitMask, radius: Annotated[int, Range(0, 16, search=(1, 4))] = 3, min_size: SheetSize = 100
) -> BitMask:
    """Close each component of at least `min_size` voxels alone, with a ball, so that no two fuse."""
    footprint = ball(radius)
    return grow_each_sheet(mask, min_size, lambda sheet: closed(sheet, footprint))


@operation(reach="window")
def adaptive_closing(
    mask: BitMask, max_radius: Annotated[int, Range(0, 16, search=(1, 4))] = 3, min_size: SheetSize = 1000
) -> BitMask:
    """Close each sheet alone with the smallest ball, or none, that leaves it the fewest tunnels and cavities."""
    footprints = [ball(radius) for radius in range(1, max_radius + 1)]

    def best_closing(sheet: BitMask) -> BitMask:
        best, fewest = sheet, faults(sheet)
        for footprint in footprints:
            if not fewest:
                break
            candidate = closed(sheet, footprint)
            if (found := faults(candidate)) < fewest:
                best, fewest = candidate, found
        return best

    return grow_each_sheet(mask, min_size, best_closing)


@operation(reach=_closing_reach)
def probabilistic_closing(
    probabilities: Probabilities,
    z_radius: Annotated[int, Range(0, 16, search=(1, 3))] = 1,
    plane_radius: Annotated[int, Range(0, 16, search=(0, 2))] = 1,
) -> Probabilities:
    """Raise narrow dips in probability to the level around them: a grey closing with a box, before the cut."""
    return grey_closing(probabilities, (z_radius, plane_radius, plane_radius))


@operation(reach=lambda thickness, rounds: 6 * rounds * thickness)
def sheet_thinning(
    mask: BitMask,
    thickness: Annotated[int, Range(1, 16, search=(2, 4))] = 3,
    rounds: Annotated[int, Range(0, 16, search=(1, 3))] = 2,
) -> BitMask:
    """Peel up to `rounds` layers from each side of what is thicker than `thickness`. Nothing tears or is pierced."""
    for _ in range(rounds):
        before = mask
        for step in AXES:
            mask = peeled(peeled(mask, step, thickness), -step, thickness)
        if mask == before:
            break
    return mask


@operation(reach=0)
def fill_cavities(mask: BitMask, connectivity: Literal[6, 26] = 26) -> Selection:
    """Fill every void that reaches no face. With `connectivity` 6, also those that leak only diagonally."""
    return Selection(~mask, enclosed, connectivity, onto=mask)


@operation(reach=lambda rounds: rounds)
def diagonal_plugging(mask: BitMask, rounds: Annotated[int, Range(0, 256)] = 16) -> BitMask:
    """Add voxels until every 2x2x2 block is face-connected, in at most `rounds` passes."""
    return plugged(mask, rounds)

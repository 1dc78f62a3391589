"""How many workers this machine has room for."""

from ..io.machine import usable_cpus, usable_memory

_BYTES_PER_WORKER = 200e6
_KEPT_BYTES_PER_VOXEL = 20  # the case, its label, and the results kept for sharing
_BUSY_BYTES_PER_VOXEL = 36  # with one operation's temporaries
_LARGE = 2**29  # voxels, about 812 cubed: 2 GB as float32, and several times that while a chain runs
_MOST_KEPT = 200  # each holds a file descriptor, and 256 is a common limit


def default_workers(voxels: int) -> int:
    """As many as can work at once on cases of this size."""
    return max(1, min(usable_cpus(), int(usable_memory() // (_BYTES_PER_WORKER + _BUSY_BYTES_PER_VOXEL * voxels))))


def workers_to_keep(voxels: int, memory: int | None = None) -> int:
    """As many as can wait with their cases loaded, leaving half of the free memory, or of `memory`, to others."""
    usable = min(usable_memory(), memory) if memory else usable_memory()
    return min(_MOST_KEPT, int(usable / 2 // (_BYTES_PER_WORKER + _KEPT_BYTES_PER_VOXEL * voxels)))


def fits_in_memory(voxels: int) -> bool:
    """Whether a volume of this size runs whole, unless blocks are asked for."""
    return voxels <= _LARGE and workers_to_keep(voxels) > 0

"""How many workers this machine has room for."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")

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


def usable_cpus() -> int:
    """The CPUs that this process may run on, within its container's quota and its SLURM job's."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    if cpus := _slurm_cpus():
        limits.append(cpus)
    for folder in _control_groups("cpu"):
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():
            limits.append(math.ceil(int(words[0]) / int(words[1])))
    return min(limits)


def usable_memory() -> int:
    """The bytes still free for this process, within its container's limit and its SLURM job's."""
    limits = [int(psutil.virtual_memory().available)]
    if megabytes := _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * max(1, _slurm_cpus()):
        limits.append(megabytes * 2**20 - psutil.Process().memory_info().rss)
    for folder in _control_groups("memory"):
        words = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if words and words[0].isdigit():
            # Not the group's total use: that includes the page cache, which gives way on demand.
            pairs = _words(folder / "memory.stat")
            used = dict(zip(pairs[::2], pairs[1::2], strict=False))
            limits.append(int(words[0]) - int(used.get("anon") or used.get("total_rss") or 0))
    return min(limits)


def _slurm_cpus() -> int:
    return _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")


def _slurm(name: str) -> int:
    """A number that SLURM gives a job, or 0. Many sites enforce these with no cgroup that we could read."""
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, in either version: any of them may set a limit."""
    for line in _words(_MEMBERSHIP):
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_CGROUPS / controllers / folder for folder in (group, *group.parents))


def _words(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text().split()
    return []

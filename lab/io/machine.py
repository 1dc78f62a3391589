"""How many CPUs and how much memory this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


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
    import psutil  # scoring an array does without it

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

"""Keeping freed memory for the next block, since fresh pages from the system take up to a tenth of a block's time."""

import platform
from functools import cache

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # of glibc's `mallopt`
_LARGEST_KEPT = 2**29  # bytes: a window's probabilities

_is_ours = False


def own_process() -> None:
    """Say that this is the command's process or a worker's. A caller's own process is never changed."""
    global _is_ours
    _is_ours = True


@cache
def keep_freed_memory() -> None:
    if _is_ours and platform.libc_ver()[0] == "glibc":
        import ctypes  # every command imports this module, and few come here

        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT):  # older versions refuse so high a one
            mallopt(_TRIM_THRESHOLD, 3 * _LARGEST_KEPT)

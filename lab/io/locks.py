"""Keeping two processes from writing to one output."""

from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import InputError


def take_lock(path: Path, *, busy: str) -> AbstractContextManager[object]:
    """Lock `path` now, until the block that uses the result ends. If another process has it, refuse with `busy`."""
    try:
        return FileLock(path).acquire(timeout=0)
    except Timeout:
        raise InputError(busy) from None


def lock_folder(folder: Path, lock_name: str, *, busy: str) -> AbstractContextManager[object]:
    """The same for an output folder, which is made if need be."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file; --out names a folder")
    folder.mkdir(parents=True, exist_ok=True)
    return take_lock(folder / lock_name, busy=busy)

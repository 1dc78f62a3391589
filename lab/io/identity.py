"""Is this the same data? Content decides. Sizes and times only spare reading a file that nothing has touched."""

import hashlib
import os
import time
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

_LITTER = (".DS_Store", "._", "Thumbs.db", ".sheetlab")  # the last is a store's record of its own fingerprint
_CLOCK_TICK_NS = 2 * 10**9  # the coarsest of any file system
_RECENT = "0" * 16


def digest(*parts: str | bytes) -> str:
    """Sixteen hexadecimal digits that stand for the parts, in their order."""
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()[:16]


def content_digest(paths: Iterable[Path]) -> str:
    """A digest of the content of files and folders. Moving, renaming or copying them leaves it the same."""
    return digest(*(part for name, file in _files(paths) for part in (name, _file_digest(file))))


def fingerprint(paths: Sequence[Path]) -> str:
    """What to store now, so that `is_unchanged` can answer later.

    Parameters
    ----------
    paths
        Files or folders. They are read in full.

    Returns
    -------
    str
        33 characters: a digest of the content, and one of the sizes and times. Never compare two with `==`, because
        copies of the same data differ in the second part.
    """
    shortcut = signature(paths) or _RECENT
    return f"{content_digest(paths)}:{shortcut}"


def is_unchanged(paths: Sequence[Path], stored: str) -> bool:
    """Whether files and folders hold what they did when their fingerprint was `stored`."""
    content, _, shortcut = stored.partition(":")
    if not shortcut:
        return stored.startswith(_format_1_fingerprint(paths))  # the name of an encoding may follow
    return shortcut == signature(paths) or content == content_digest(paths)


def signature(paths: Iterable[Path]) -> str | None:
    """A digest of sizes and times that any write changes, or None for files so new that one might not."""
    states = [(name, _state(file)) for name, file in _files(paths)]
    return digest(repr(states)) if all(state for _, state in states) else None


def _files(paths: Iterable[Path]) -> Iterator[tuple[str, Path]]:
    """Each file, under a name that does not depend on where `paths` are."""
    for number, path in enumerate(paths):
        if not path.is_dir():
            yield str(number), path
            continue
        for folder, subfolders, names in os.walk(path, followlinks=True):
            subfolders.sort()
            for file in (Path(folder, name) for name in sorted(names) if not name.startswith(_LITTER)):
                yield f"{number}/{file.relative_to(path).as_posix()}", file


def _state(file: Path) -> tuple[int, ...] | None:
    # Archives and `cp -p` set the time of modification to what they like. No program can set the time of change.
    status = file.stat()
    if time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) < _CLOCK_TICK_NS:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _file_digest(file: Path) -> bytes:
    state = _state(file)
    return _read_digest(file) if state is None else _remembered_digest(file, state)


def _read_digest(file: Path) -> bytes:
    if file.suffix.lower() == ".zip":  # it lists its entries' checksums, so each of its cases need not read them all
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
            entries = [(entry.filename, entry.CRC) for entry in archive.infolist()]
            return repr([file.stat().st_size, archive.comment, entries]).encode()
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


@lru_cache(maxsize=16)
def _remembered_digest(file: Path, state: tuple[int, ...]) -> bytes:
    """One file may serve many cases, as a zip or a model's weights do."""
    return _read_digest(file)


def _format_1_fingerprint(paths: Iterable[Path]) -> str:
    """Caches and runs of format 1 recorded only names, sizes and times of modification."""
    total = hashlib.sha256()
    for path in paths:
        for file in sorted(file for _, file in _files([path])):
            status = file.stat()
            total.update(repr((file.relative_to(path.parent).as_posix(), status.st_size, status.st_mtime_ns)).encode())
    return total.hexdigest()[:16]

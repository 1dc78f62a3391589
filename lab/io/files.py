"""Writing files so that a failure loses nothing."""

import json
import os
import signal
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from .identity import is_unchanged

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write a file or a new folder at; it becomes `path` only if the block succeeds.

    It replaces whatever is there, so a command uses it only inside what it has claimed.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # The leading dot hides what a killed process leaves behind from every reader of cases.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        try:
            yield draft
            draft.replace(path)
        except OSError as error:
            if error.filename is None or str(error.filename).startswith(scratch):
                error.filename = str(path)
            raise


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text whole or not at all."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def rename_all(folder: Path, moves: Sequence[tuple[Path, Path]], journal: Path, contents: Mapping[Path, str]) -> None:
    """Make all the renames, or none. Each is to a free name in `folder`, and nothing moves twice.

    They are listed in the file `journal` meanwhile, so that `undo_renames` can take back those of a killed process.
    It leaves alone a source with a fingerprint in `contents` that somebody has edited since it moved.
    """
    listed = [[*(os.path.relpath(path, folder) for path in move), contents.get(move[0])] for move in moves]
    write_text(journal, json.dumps(listed))
    try:
        for source, target in moves:
            source.rename(target)
    except BaseException:
        undo_renames(folder, journal)
        raise
    journal.unlink()


def undo_renames(folder: Path, journal: Path) -> None:
    """Take back as many of a journal's renames as were made. It can itself be interrupted and run again."""
    for *names, content in reversed(json.loads(journal.read_bytes())):
        source, target = (folder / name for name in names)
        is_inside = all(path.resolve().is_relative_to(folder.resolve()) for path in (source, target))
        was_made = is_inside and target.exists() and not source.exists()
        if was_made and (content is None or is_unchanged([target], content)):
            target.rename(source)
    journal.unlink()


@contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """Unwind on SIGTERM as on Ctrl-C. By default it ends Python at once, with no cleaning up."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

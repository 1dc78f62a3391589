"""Writing files so that a failure loses nothing."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write a file or a folder at; it becomes `path` only if the block succeeds.

    A folder replaces a folder, so the caller must know that the old one is its own.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # The leading dot hides what a killed process leaves behind from every reader of cases.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        try:
            yield draft
            if draft.is_dir() and path.is_dir():
                _swap_folders(draft, path)
            else:
                draft.replace(path)
        except OSError as error:
            if error.filename is None or str(error.filename).startswith(scratch):
                error.filename = str(path)
            raise


def _swap_folders(draft: Path, path: Path) -> None:
    # A folder cannot be renamed over another, so the old one steps aside until the new one is in place.
    old = draft.with_name(f"{draft.name}.old")
    path.rename(old)
    try:
        draft.rename(path)
    except BaseException:
        old.rename(path)
        raise
    shutil.rmtree(old)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text whole or not at all."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def refuse_overwriting(output: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that is one of the inputs, holds one, or lies inside one."""
    target = output.resolve()
    for path in inputs:
        source = path.resolve()
        if target.is_relative_to(source) or source.is_relative_to(target):
            raise InputError(f"{output}: writing here would change the input {path}; choose another output")

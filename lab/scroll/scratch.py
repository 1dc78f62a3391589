"""The files in which one pass leaves its results for the next."""

import io
import uuid
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import Zstd
from numpy.typing import NDArray

from ..errors import SheetlabError

_CODEC = Zstd(level=1)


class Arrays:
    """A file's named arrays, each decompressed only when asked for."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive

    def __getitem__(self, name: str) -> NDArray[Any]:
        return np.asarray(np.load(io.BytesIO(_CODEC.decode(self._archive.read(name)))))


@dataclass(frozen=True)
class Scratch:
    """One pass's folder, with a file of each kind for a cell."""

    folder: Path

    def save(self, kind: str, index: Sequence[int], arrays: Mapping[str, NDArray[Any]]) -> None:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, array in arrays.items():
                plain = io.BytesIO()
                np.save(plain, array)
                archive.writestr(name, _CODEC.encode(plain.getbuffer()))
        self.write(self._path(kind, index), content.getvalue())

    @contextmanager
    def open(self, kind: str, index: Sequence[int]) -> Iterator[Arrays]:
        path = self._path(kind, index)
        try:
            with zipfile.ZipFile(path) as archive:
                yield Arrays(archive)
        except (FileNotFoundError, zipfile.BadZipFile):
            raise SheetlabError(f"{path}: is lost or damaged; remove {self.folder.parent} to start again") from None

    def write(self, path: Path, content: bytes) -> None:
        """Write whole or not at all. Drafts stay in this folder, so a killed worker leaves none in the output."""
        if not self.folder.is_dir():
            raise SheetlabError(f"{self.folder}: a worker cannot see this folder; write where all the workers can")
        draft = self.folder / f"{uuid.uuid4().hex}.draft"
        try:
            draft.write_bytes(content)
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(path)
        except OSError as error:
            raise SheetlabError(f"{self.folder.parent}: {error.strerror}; the same command resumes the job") from None

    def _path(self, kind: str, index: Sequence[int]) -> Path:
        return self.folder / str(index[0]) / ".".join([*map(str, index[1:]), kind])

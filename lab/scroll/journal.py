"""The folder of an unfinished job: what it is making, and how far each pass has come."""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..io.files import replacing, write_text
from ..io.locks import take_lock
from ..kernels.bits import Shape
from ..volumes.stores import FORMAT
from .grid import Index
from .layers import States
from .scratch import Scratch

TODO = -1

_JOB, _LOCK = "job.json", ".lock"


def unfinished_folder(out: Path) -> Path:
    return out.with_name(f"{out.name}.unfinished")


class Progress:
    """A number for each cell of a pass, written through to a file as each cell is finished."""

    def __init__(self, path: Path, counts: Shape, start: Callable[[], States]) -> None:
        if not path.exists():
            with replacing(path) as draft:
                start().astype("<i4").tofile(draft)
        self._path = path
        self.states: States = np.fromfile(path, "<i4").reshape(counts)

    def record(self, index: Index, state: int) -> None:
        self.states[index] = state
        with self._path.open("r+b") as file:
            file.seek(4 * int(np.ravel_multi_index(index, self.states.shape)))
            file.write(state.to_bytes(4, "little"))


class Journal:
    """Nothing in the folder has zarr metadata, so no reader takes it for a volume."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.folder = unfinished_folder(out).absolute()
        self.output = self.folder / "chunks"
        """Made once the first block is finished, and moved away when the last is."""

    @contextmanager
    def held(self, job: Mapping[str, Any]) -> Iterator[None]:
        """Start the job, or take up the same one. The folder stays after a failure only if it holds finished work."""
        job = json.loads(json.dumps({"format": FORMAT, **job}))
        self.folder.mkdir(parents=True, exist_ok=True)
        names = [path.name for path in self.folder.iterdir() if not path.name.startswith(".")]
        if names and _JOB not in names:
            raise InputError(f"{self.folder}: exists, and sheetlab did not write it; move it away")
        busy = f"{self.out}: another job is writing it now; wait for that one, or stop it"
        with take_lock(self.folder / _LOCK, busy=busy):
            if self.output.is_dir():
                self._require_same(job)
            else:
                self._clear()
                write_text(self.folder / _JOB, json.dumps(job))
            try:
                yield
            finally:
                if not self.output.is_dir():
                    self._clear()
                    shutil.rmtree(self.folder, ignore_errors=True)  # Windows and NFS keep the open lock

    def _require_same(self, job: Mapping[str, Any]) -> None:
        earlier = json.loads((self.folder / _JOB).read_bytes())
        if earlier["format"] > FORMAT:
            raise InputError(f"{self.folder}: its format, {earlier['format']}, is from a later sheetlab; upgrade it")
        if changed := [name for name in job if earlier.get(name) != job[name]]:
            raise InputError(
                f"{self.folder}: holds an unfinished job with a different {' and '.join(changed)}; "
                "finish that one, remove this folder to start again, or choose another output"
            )

    def _clear(self) -> None:
        for path in self.folder.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            elif path.name not in (_JOB, _LOCK):
                path.unlink()

    def remembered(self, name: str, find: Callable[[], Any]) -> Any:
        path = self.folder / f"{name}.json"
        if not path.exists():
            write_text(path, json.dumps(find()))
        return json.loads(path.read_bytes())

    def progress(self, name: str, counts: Shape, start: Callable[[], States]) -> Progress:
        return Progress(self.folder / f"{name}.progress", counts, start)

    def scratch(self, number: int) -> Scratch:
        scratch = Scratch(self.folder / f"pass{number}")
        scratch.folder.mkdir(exist_ok=True)
        return scratch

    def publish(self) -> None:
        with replacing(self.out) as draft:
            self.output.rename(draft)

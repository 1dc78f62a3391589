"""May I replace this? Every command that writes claims its output first, and publishes through the claim.

A claim keeps its records in `.sheetlab/`, in the folder that it writes to:

- `NAME.json` records the kind of the file or folder NAME, its origin, and its fingerprint when it was published;
- `NAME.lock`, or `.lock` for a whole folder, is held while a command runs;
- `NAME.partial/`, or `.partial/`, holds that command's drafts, and the list of its renames while it publishes.
"""

import errno
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError, SheetlabError
from .files import exiting_on_sigterm, rename_all, undo_renames, write_text
from .identity import digest, fingerprint, is_unchanged

FORMAT = 1
RECORDS = ".sheetlab"

_MOVES = "moves.json"
_FILE_FORMATS = (
    "tif tiff zarr npy npz nii nrrd mha mhd h5 hdf5 n5 mrc vtk vti obj ply stl png jpg jpeg pdf "
    "zip tar gz tgz bz2 xz 7z csv tsv txt xlsx json yaml yml html db pkl pt"
)


@dataclass(frozen=True)
class Kind:
    """A kind of output. Each replaces only its own kind.

    Attributes
    ----------
    name
        As a message says it, such as "a folder of masks". It is stored, so it never changes.
    is_unrecorded
        Whether a path that has no record is such an output all the same: one from before there were records, known by
        a mark inside it.
    record_inside
        The outputs are folders that keep their records inside, so that they can be moved one by one.
    """

    name: str
    is_unrecorded: Callable[[Path], bool] | None = None
    record_inside: bool = False

    def record_of(self, name: str) -> str:
        return f"{name}/{RECORDS}" if self.record_inside else f"{RECORDS}/{name}.json"


@dataclass(frozen=True)
class Claim:
    """The right to write outputs of one kind into `folder`. It can be sent to a worker, which may then publish."""

    folder: Path
    kind: Kind
    drafts: Path
    """Where to write a file or folder, under its final name, before publishing it. No other claim ever shares it."""

    def objection(self, name: str) -> str | None:
        """Why `name` may not be replaced, or None if it may."""
        path, record = self.folder / name, self._record(name)
        if path.is_symlink():
            return f"is a link to {path.readlink()}"
        if not path.exists() or _is_placeholder(path):
            return None
        if not record:
            is_ours = self.kind.is_unrecorded and self.kind.is_unrecorded(path)
            return None if is_ours else f"exists, and sheetlab did not write it as {self.kind.name}"
        if record["kind"] != self.kind.name:
            return f"was written as {record['kind']}, not as {self.kind.name}"
        if record["fingerprint"] and not is_unchanged([path], record["fingerprint"]):
            return "has changed since sheetlab wrote it"
        return None

    def check(self, names: Iterable[str]) -> None:
        """Refuse if any of `names` is somebody else's, of another kind, or edited."""
        for name in names:
            if objection := self.objection(name):
                raise InputError(f"{self.folder / name}: {objection}; move it away, or choose another output")

    def owned(self) -> list[str]:
        """The names in the folder that are recorded as of this kind, edited or not."""
        return sorted(
            path.name for path in self.folder.iterdir() if self._record(path.name).get("kind") == self.kind.name
        )

    def origin(self, name: str) -> Any:
        """What `name` was published or reserved with, or None."""
        return self._record(name).get("origin") if (self.folder / name).exists() else None

    def reserve(self, name: str, origin: Any = None) -> Path:
        """Own a file or folder that is changed in place and outlives a failure, such as a job's finished blocks."""
        self.check([name])
        write_text(self.folder / self.kind.record_of(name), self._record_text(origin, None))
        return self.folder / name

    def release(self, name: str) -> None:
        """Delete a reserved folder and its record."""
        shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / self.kind.record_of(name)).unlink(missing_ok=True)

    def write_text(self, name: str, text: str) -> None:
        """Draft a UTF-8 text file."""
        write_text(self.drafts / name, text)

    def publish(
        self, *names: str, origin: Any = None, made_at: Mapping[str, Path] | None = None, remove: Collection[str] = ()
    ) -> None:
        """Move drafts into place: all of them or, after any failure, none.

        Parameters
        ----------
        *names
            The drafts to publish; by default, every one.
        origin
            Plain data that says what they were made from, for `Claim.origin`.
        made_at
            More outputs by name, which were made inside a reserved folder. After a failure they are back there.
        remove
            Earlier outputs to delete in the same step.
        """
        drafts = {name: self.drafts / name for name in names or sorted(path.name for path in self.drafts.iterdir())}
        drafts |= made_at or {}
        stage = self.drafts.parent / digest(self.drafts.name, *drafts)
        _clean_up(self.folder, stage)  # of a worker that died here, and whose task is being tried again
        self.check([*drafts, *remove])
        stage.mkdir()
        contents = {draft: fingerprint([draft]) for draft in drafts.values()}
        arrivals: dict[str, Path] = {}
        for number, (name, draft) in enumerate(drafts.items()):
            arrivals[name] = draft
            record = draft / RECORDS
            if not self.kind.record_inside:
                record = arrivals[self.kind.record_of(name)] = stage / f"record{number}"
            record.write_text(self._record_text(origin, contents[draft]), encoding="utf-8")
        replaced = dict.fromkeys([*arrivals, *map(self.kind.record_of, remove), *remove])
        leaving = [self.folder / name for name in replaced if (self.folder / name).exists()]
        departures = [(path, stage / f"old{number}") for number, path in enumerate(leaving)]
        holders = {parent for path in (made_at or {}).values() for parent in path.absolute().parents}
        # All the old leave before any new one arrives, so that not even a killed process leaves the two mixed.
        moves = [move for move in departures if move[0] not in holders]
        moves += [(draft, self.folder / name) for name, draft in arrivals.items()]
        moves += [move for move in departures if move[0] in holders]
        rename_all(self.folder, moves, stage / _MOVES, contents)
        shutil.rmtree(stage, ignore_errors=True)

    def _record(self, name: str) -> dict[str, Any]:
        path = self.folder / self.kind.record_of(name)
        try:
            record: dict[str, Any] = json.loads(path.read_bytes())
        except (OSError, ValueError):  # without a record, a file is kept as somebody else's
            return {}
        if record["format"] > FORMAT:
            raise InputError(f"{path}: its format, {record['format']}, is from a later sheetlab; upgrade it")
        return record

    def _record_text(self, origin: Any, content: str | None) -> str:
        return json.dumps({"format": FORMAT, "kind": self.kind.name, "origin": origin, "fingerprint": content})


def claim_folder(
    folder: Path, kind: Kind, names: Collection[str] = (), *, inputs: Iterable[Path] = ()
) -> AbstractContextManager[Claim]:
    """Claim a folder for one command at a time. Enter the block before the work starts.

    Parameters
    ----------
    folder
        It is made if need be, and may hold other files, which are left alone.
    kind
        Of everything that the claim publishes.
    names
        The files and folders in it that will be written, so that what is in their way is refused now.
    inputs
        What the command reads.

    Examples
    --------
    >>> with claim_folder(out, Kind("notes"), ["a.txt"]) as claim:
    ...     claim.write_text("a.txt", "text")
    ...     claim.publish()
    """
    if os.path.lexists(folder) and not folder.is_dir():
        what = f"a link to {folder.readlink()}" if folder.is_symlink() else "a file"
        raise InputError(f"{folder}: is {what}, not a folder; choose another output")
    if has_file_suffix(folder):
        raise InputError(f"{folder}: this output is a folder, and cannot be such a file; leave the suffix out")
    return _claim(folder, "", kind, names, inputs)


def claim_file(
    path: Path, kind: Kind, beside: Collection[str] = (), *, inputs: Iterable[Path] = ()
) -> AbstractContextManager[Claim]:
    """Claim one file or zarr store, and the names `beside` it that belong to it. Others may write in its folder."""
    if path.is_dir() and path.suffix.lower() != ".zarr":
        raise InputError(f"{path}: is a folder; choose another output")
    return _claim(path.parent, path.name, kind, [path.name, *beside], inputs)


def has_file_suffix(path: Path) -> bool:
    """Whether a user who gives this path expects a file of some format, and not a folder."""
    return path.suffix.lower().removeprefix(".") in _FILE_FORMATS.split() and not path.is_dir()


def is_half_published(folder: Path) -> bool:
    """Whether a command is renaming the folder's files now, or was killed while it did."""
    return any(folder.glob(f"{RECORDS}/.partial/*/{_MOVES}"))


@contextmanager
def _claim(folder: Path, key: str, kind: Kind, names: Collection[str], inputs: Iterable[Path]) -> Iterator[Claim]:
    output, records = folder / key, folder.absolute() / RECORDS
    refuse_inputs(output, [folder / name for name in [*names, RECORDS]], inputs)
    partial = records / f"{key}.partial"
    with ExitStack() as stack:
        stack.enter_context(exiting_on_sigterm())
        stack.callback(_remove_if_empty, [records, *(path for path in records.parents if not path.exists())])
        try:
            _make_records_folder(records)
            stack.enter_context(_locked(records / f"{key}.lock", output))
            _clean_up(folder, partial)
            stack.callback(_clean_up, folder, partial)
            partial.mkdir(exist_ok=True)
            drafts = Path(tempfile.mkdtemp(prefix="drafts-", dir=partial))
        except OSError as error:
            raise InputError(f"{output}: cannot be written: {error.strerror}") from None
        Claim(folder, kind, drafts).check(names)
        with _under_users_names(drafts, folder):
            yield Claim(folder.absolute(), kind, drafts)


def _make_records_folder(records: Path) -> None:
    records.mkdir(parents=True, exist_ok=True)
    if not os.access(records.parent, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    with suppress(OSError):  # whoever may write in a shared folder, such as /tmp, must be able to keep records there
        shutil.copymode(records.parent, records)


def refuse_inputs(output: Path, targets: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse a target that is one of the inputs, holds one, or lies inside one."""
    written = {target.resolve() for target in targets}
    holding = {parent for target in written for parent in target.parents}
    for path in inputs:
        source = path.resolve()
        if source in holding or not written.isdisjoint([source, *source.parents]):
            raise InputError(f"{output}: writing here would change the input {path}; choose another output")


@contextmanager
def _locked(path: Path, output: Path) -> Iterator[None]:
    """The system frees the lock however this process ends."""
    from filelock import FileLock, Timeout

    try:
        lock = FileLock(path).acquire(timeout=0)
    except Timeout:
        raise InputError(f"{output}: another command is writing it now; wait, or choose another output") from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows keeps an open file
                path.unlink()


@contextmanager
def _under_users_names(drafts: Path, folder: Path) -> Iterator[None]:
    """Make errors name the output, and not its draft."""
    try:
        yield
    except OSError as error:
        error.filename = str(error.filename or drafts).replace(str(drafts), str(folder))
        raise
    except SheetlabError as error:
        error.args = (str(error).replace(str(drafts), str(folder)),)
        raise


def _clean_up(folder: Path, partial: Path) -> None:
    """Take back what an interrupted command had half published, and only then delete its drafts."""
    for moves in [*partial.glob(_MOVES), *partial.glob(f"*/{_MOVES}")]:
        undo_renames(folder, moves)
    shutil.rmtree(partial, ignore_errors=True)


def _remove_if_empty(folders: Iterable[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


def _is_placeholder(path: Path) -> bool:
    """An empty file or folder, as `tempfile` makes them, holds nothing to lose."""
    return not any(path.iterdir()) if path.is_dir() else path.is_file() and not path.stat().st_size

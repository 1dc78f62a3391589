"""The code behind operations: importing users' modules, and digests that tell whether any code has changed."""

import ast
import importlib
import importlib.util
import inspect
import io
import linecache
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from ..errors import InputError
from ..io.identity import digest

_NOT_USERS = {__name__.partition(".")[0], "__main__", *sys.stdlib_module_names}
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}

_latest: dict[str, str] = {}
"""By file name, the version whose operations are the registered ones."""


def import_user_module(name: str, folder: Path) -> ModuleType:
    """Import a `.py` file, given relative to `folder`, or an installed module by its dotted name."""
    path = (folder / (name if name.endswith(".py") else f"{name}.py")).resolve()
    try:
        return _import_file(path) if name.endswith(".py") or path.is_file() else importlib.import_module(name)
    except InputError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        raise InputError(f"cannot import {name}{where}: {type(error).__name__}: {error}") from None


def _import_file(path: Path) -> ModuleType:
    # Named by its content, so that a run's copy of a file is the same module as the original.
    source = path.read_bytes()
    name = f"sheetlab_user_{digest(source)}"
    if _latest.get(path.name) != name:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            # Not through the loader, whose bytecode cache misses an edit of the same length within a second.
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        _latest[path.name] = name
        cloudpickle.register_pickle_by_value(module)  # workers, even on other machines, then need no file
    return sys.modules[name]


@cache
def package_digest() -> str:
    """Of sheetlab's own source, so it covers our operations, the metric and the decoding of files."""
    return digest(*(path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parents[1].rglob("*.py"))))


def package_version() -> str:
    """The release, and the digest that tells apart the commits between two releases."""
    from importlib.metadata import version

    return f"{version('sheetlab')} ({package_digest()})"


def files_digest(function: Callable[..., Any]) -> str:
    """Of the file that defines a user's function, and of the user's files that it imports. Empty without a file."""
    function = inspect.unwrap(function)
    path = Path(function.__code__.co_filename)
    if not path.is_file():
        return ""
    files = {path: function.__globals__.get("__package__") or ""}
    pending = [path]
    while pending:
        importer = pending.pop()
        for file, package in _imported_files(importer, files[importer]):
            if file not in files:
                files[file] = package
                pending.append(file)
    return digest(*sorted(file.read_bytes() for file in files))


def user_digest(function: Callable[..., Any], files: str) -> str:
    """Of a user's function, given its `files_digest`. One from a notebook counts as what workers would be sent."""
    if not files:
        pickled = io.BytesIO()
        _CellPickler(pickled).dump(function)
        return digest(pickled.getvalue())
    # A script may take a value from its command line, which no file shows.
    used = inspect.getclosurevars(function)
    values = {**used.globals, **used.nonlocals}
    plain = sorted((name, value) for name, value in values.items() if isinstance(value, int | float | str))
    return digest(files, repr(plain))


class _CellPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out the names of notebook cells, which change when the kernel restarts."""

    def persistent_id(self, value: object) -> str | None:
        return "cell" if isinstance(value, str) and value in linecache.cache else None


def _imported_files(path: Path, package: str) -> Iterator[tuple[Path, str]]:
    """The file and package of each module that `path` imports, apart from libraries. Nothing is imported to find it."""
    for name in _imported_names(path.read_bytes(), package):
        top, *below = name.split(".")
        spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else importlib.util.find_spec(top)
        if top in _NOT_USERS or spec is None:
            continue
        for root in map(Path, spec.submodule_search_locations or [str(spec.origin).removesuffix(".py")]):
            if top == package.partition(".")[0] or _LIBRARY_FOLDERS.isdisjoint(root.parts):
                stem = root.joinpath(*below)
                found = {stem.with_suffix(".py"): name.rpartition(".")[0], stem / "__init__.py": name}
                yield from ((file, parent) for file, parent in found.items() if file.is_file())


@cache
def _imported_names(source: bytes, package: str) -> list[str]:
    """Absolute names, of which those after `from ... import` may turn out to be no modules."""
    names = []
    with suppress(SyntaxError, ImportError):  # such a file cannot have been imported
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return names

"""Reading strategies: the named ones in `strategies/`, and users' files."""

import os
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from ..errors import InputError, known_name
from ..io.documents import Document, Schema
from ..io.files import PathLike
from ..registry.modules import import_user_module
from ..registry.operation import Operation, VolumeKind, all_operations, operations_of
from ..volumes.fusion import Fusion
from .chain import FORMAT, Step, Strategy, next_kind, split_step

FAMILIES = ("published", "repair", "threshold", "precision", "micro-hole", "ribbon", "adaptive")
"""The files of `strategies/`, in the order that they are listed."""
MAX_STEPS = 100


class StrategyEntry(Schema):
    """A strategy as it stands in a file of its own, a family's file or a plan."""

    name: str = ""
    description: str = ""
    modules: tuple[str, ...] = ()
    fusion: Fusion | None = None
    steps: tuple[Any, ...]

    def build(self, document: Document, *place: str | int, name: str, family: str = "") -> Strategy:
        """Check the entry at `place` in `document`. `name` serves where the entry gives none."""
        with document.at(*place, "modules"):
            modules = load_modules(self.modules, document.path.parent)
        with document.at(*place, "steps"):
            if len(self.steps) > MAX_STEPS:
                raise InputError(f"over the limit of {MAX_STEPS} steps")
        steps = []
        kind: VolumeKind = "probabilities"
        for index, data in enumerate(self.steps):
            steps.append(_read_step(data, document, *place, "steps", index))
            with document.at(*place, "steps", index):
                kind = next_kind(kind, steps[-1].operation)
        with document.at(*place, "steps"):
            return Strategy(self.name or name, tuple(steps), self.fusion, self.description, family, modules)


class _StrategyFile(StrategyEntry):
    format: Literal[1] = 1


def read_strategy(document: Document) -> Strategy:
    document.check_format(FORMAT)
    return document.validate(_StrategyFile).build(document, name=document.path.stem)


def load_modules(names: Iterable[str], folder: Path) -> tuple[str, ...]:
    """Import users' modules, and name each so that it is found from any folder."""
    found, defined_in = [], dict[str, ModuleType]()
    for name in names:
        module = import_user_module(name, folder)
        for operation in operations_of(module):
            first = defined_in.setdefault(operation, module)
            if first.__name__ != module.__name__:
                raise InputError(f"{first.__file__} and {module.__file__} both define {operation!r}; rename one")
        found.append(name if module.__name__ == name else str(module.__file__))
    return tuple(found)


def _read_step(data: object, document: Document, *place: str | int) -> Step:
    with document.at(*place):
        operation, values = split_step(data)
    for name, value in values.items():
        with document.at(*place, operation.name, name):
            operation.parameter(name).check(value)
    with document.at(*place, operation.name):
        return Step.of(operation.name, **values)


class _FamilyFile(Schema):
    format: Literal[1]
    strategies: dict[str, StrategyEntry]


@cache
def _family(family: str) -> tuple[Document, dict[str, StrategyEntry]]:
    document = Document.read(Path(str(files("sheetlab.strategies") / f"{family}.yaml")))
    return document, document.validate(_FamilyFile).strategies


def family_members(family: str) -> list[Strategy]:
    return [named_strategy(name) for name in _family(known_name("family", family, FAMILIES))[1]]


def named_strategies() -> dict[str, Strategy]:
    return {strategy.name: strategy for family in FAMILIES for strategy in family_members(family)}


def named_strategy(name: str) -> Strategy:
    for family in FAMILIES:  # no further than needed: every command pays for reading these files
        document, entries = _family(family)
        if name in entries:
            return entries[name].build(document, "strategies", name, name=name, family=family)
    return named_strategy(known_name("strategy", name, [known for family in FAMILIES for known in _family(family)[1]]))


def names_a_file(name: PathLike) -> bool:
    """Names have no dot and no slash, so a stray file can never stand in for a registered strategy."""
    return not isinstance(name, str) or bool(Path(name).suffix) or Path(name).name != name


def find_strategy(name: PathLike, folder: Path = Path()) -> Strategy:
    """A registered strategy, or the one in a file given relative to `folder`."""
    return read_strategy(Document.read(folder / name)) if names_a_file(name) else named_strategy(str(name))


def list_operations(modules: PathLike | Iterable[PathLike] = ()) -> list[Operation]:
    """Every operation by family, with those of the users' `modules` last. Loading a module runs its code."""
    names = [modules] if isinstance(modules, str | os.PathLike) else modules
    load_modules([os.fspath(name) for name in names], Path())
    return list(all_operations().values())


def list_strategies() -> list[Strategy]:
    """Every named strategy, by family."""
    return list(named_strategies().values())

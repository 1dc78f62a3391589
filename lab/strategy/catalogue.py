"""The registry of named strategies."""

from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Literal

from ..errors import known_name
from ..io.documents import Document, Schema
from ..io.files import PathLike
from .chain import Strategy, StrategyEntry, read_strategy

FAMILIES = ("published", "repair", "threshold", "precision", "micro-hole", "ribbon", "adaptive")
"""The files of `strategies/`, in the order that they are listed."""


class _FamilyFile(Schema):
    format: Literal[1]
    strategies: dict[str, StrategyEntry]


@cache
def _family(family: str) -> tuple[Document, dict[str, StrategyEntry]]:
    document = Document.read(Path(str(files("sheetlab.strategies") / f"{family}.yaml")))
    return document, document.validate(_FamilyFile).strategies


def _build(family: str, name: str) -> Strategy:
    document, entries = _family(family)
    return entries[name].build(document, "strategies", name, name=name, family=family)


def family_members(family: str) -> list[Strategy]:
    family = known_name("family", family, FAMILIES)
    return [_build(family, name) for name in _family(family)[1]]


def named_strategies() -> dict[str, Strategy]:
    return {strategy.name: strategy for family in FAMILIES for strategy in family_members(family)}


def named_strategy(name: str) -> Strategy:
    families: dict[str, str] = {}
    for family in FAMILIES:
        if name in families:
            break
        families |= dict.fromkeys(_family(family)[1], family)
    name = known_name("strategy", name, families)
    return _build(families[name], name)


def names_a_file(name: PathLike) -> bool:
    """Names have no dot and no slash, so a stray file can never stand in for a registered strategy."""
    return not isinstance(name, str) or bool(Path(name).suffix) or Path(name).name != name


def find_strategy(name: PathLike, folder: Path = Path()) -> Strategy:
    """A registered strategy, or the one in a file given relative to `folder`."""
    return read_strategy(Document.read(folder / name)) if names_a_file(name) else named_strategy(str(name))

"""`sheetlab operations` and `sheetlab strategies`: what there is to choose from."""

import os
from collections.abc import Iterable
from pathlib import Path

from ..io.files import PathLike
from ..registry.operation import Operation, all_operations
from ..strategy.catalogue import load_modules, named_strategies
from ..strategy.chain import Strategy


def list_operations(modules: PathLike | Iterable[PathLike] = ()) -> list[Operation]:
    """Every operation by family, with those of the users' `modules` last. Loading a module runs its code."""
    names = [modules] if isinstance(modules, str | os.PathLike) else modules
    load_modules([os.fspath(name) for name in names], Path())
    return list(all_operations().values())


def list_strategies() -> list[Strategy]:
    """Every named strategy, by family."""
    return list(named_strategies().values())

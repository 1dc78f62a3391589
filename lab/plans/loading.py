"""What a user means by a strategy: a registered name, a strategy file or a plan."""

import os
from pathlib import Path

from ..io.documents import Document
from ..io.files import PathLike
from ..strategy.catalogue import named_strategy, names_a_file
from ..strategy.chain import read_strategy
from ..strategy.workbench import Recipe
from .plan_file import is_plan, read_plan


def load_strategy(strategy: PathLike | Recipe) -> Recipe:
    """Load a strategy or a plan. Calling the result on probabilities gives a bool mask."""
    if not isinstance(strategy, str | os.PathLike):
        return strategy
    if not names_a_file(strategy):
        return named_strategy(str(strategy))
    document = Document.read(Path(strategy))
    return read_plan(document) if is_plan(document) else read_strategy(document)

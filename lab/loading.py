"""What a user means by a strategy: a registered name, a strategy file or a plan."""

import os

from .catalogue import find_strategy
from .files import PathLike
from .workbench import Recipe


def load_strategy(strategy: PathLike | Recipe) -> Recipe:
    """Load a strategy. Calling the result on probabilities gives a bool mask."""
    return find_strategy(strategy) if isinstance(strategy, str | os.PathLike) else strategy

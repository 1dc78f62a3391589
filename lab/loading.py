"""What a user means by a strategy: a registered name, a strategy file or a plan."""

from .catalogue import find_strategy
from .files import PathLike
from .strategy import Strategy


def load_strategy(strategy: PathLike | Strategy) -> Strategy:
    """Load a strategy. Calling the result on probabilities gives a bool mask."""
    return strategy if isinstance(strategy, Strategy) else find_strategy(strategy)

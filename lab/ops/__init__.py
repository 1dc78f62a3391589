"""Every operation as a plain function: NumPy arrays in, a new array out.

`sheetlab.ops.median_vote(mask, rounds=3)` gives exactly what that step gives in a strategy. Your own operations appear
here too, once they are defined. Editors read the built-in ones from the stub, which `docs/regenerate.py` writes.
"""

from ..errors import InputError as _InputError
from ..registry import operation as _registry
from ..strategy.functions import as_function as _as_function


def __getattr__(name: str) -> object:
    if name == "__all__":
        return __dir__()
    if name.startswith("_"):
        raise AttributeError(name)
    try:
        return _as_function(_registry.find_operation(name))
    except _InputError as error:
        raise AttributeError(str(error)) from None


def __dir__() -> list[str]:
    return list(_registry.all_operations())

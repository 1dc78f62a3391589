"""What makes a run the same run, so that resuming never mixes scores of different things."""

import hashlib
import inspect
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from optuna.distributions import distribution_to_json

from ..operations.registry import Operation
from .setup import Setup
from .space import Branch, Chain

_SETTINGS = ("sampler", "seed", "prune", "holdout", "max_seconds", "objective", "encoding")
_MOST_NAMED = 12
_DATA = "the data of case"


def identity_of(setup: Setup) -> dict[str, dict[str, str]]:
    """For each kind of thing, a value or digest by name. Paths are no part of it: data may move."""
    config = setup.config
    return {
        "the config's": {key: repr(getattr(config, key)) for key in _SETTINGS},
        "the metric's": {key: repr(value) for key, value in config.metric},
        "the baseline": {b.name: _digest(f"{b.fusion} {b}") for b in setup.baselines},
        "the steps of the chain": {chain.name: _digest(_outline(chain)) for chain in setup.chains},
        "the order of the": {"chains": _digest(repr([chain.name for chain in setup.chains]))},
        "the range of": {
            knob.name: _digest(f"{distribution_to_json(knob.distribution)} {knob.start}")
            for chain in setup.chains
            for knob in chain.knobs
        },
        "the operation": {name: _digest(*_sources(operation)) for name, operation in setup.operations.items()},
        "the module": {
            f"{Path(name).name} (number {index + 1})": _digest(
                Path(name).read_bytes().hex() if name.endswith(".py") else name
            )
            for index, name in enumerate(setup.modules)
        },
        _DATA: {case.id: case.files.fingerprint() for case in setup.cases},
        "the group of case": {case.id: case.group for case in setup.cases if case.group},
    }


def changes(
    old: Mapping[str, Mapping[str, str]], new: Mapping[str, Mapping[str, str]], scored: Collection[str]
) -> list[str]:
    """What differs, in words. A case with no score yet may have been mended."""
    found = []
    for kind, now in new.items():
        before = old.get(kind, {})
        for name in {**before, **now}:
            if name not in before or name not in now:
                found.append(f"{kind} {name} is {'new' if name in now else 'gone'}")
            elif before[name] != now[name] and (kind != _DATA or name in scored):
                values = f" from {before[name]} to {now[name]}" if kind.endswith("'s") else ""
                found.append(f"{kind} {name} changed{values}" + " (its files' sizes or times)" * (kind == _DATA))
    return found[:_MOST_NAMED] + [f"and {len(found) - _MOST_NAMED} more"] * (len(found) > _MOST_NAMED)


def _outline(chain: Chain) -> str:
    return repr(
        [[len(o) for o in n.options.values()] if isinstance(n, Branch) else n.operation.name for n in chain.walk()]
    )


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]


def _sources(operation: Operation) -> Iterator[str]:
    """The operation's code and defaults, and the functions and constants of its own package that it reaches by name."""
    package = operation.function.__module__.partition(".")[0]
    pending: list[Any] = [operation.function]
    seen = set()
    while pending:
        value = pending.pop()
        value = inspect.unwrap(getattr(value, "py_func", value)) if callable(value) else value
        if isinstance(value, bool | int | float | str):
            yield repr(value)
        elif isinstance(value, tuple):
            pending += value
        elif (
            isinstance(value, FunctionType)
            and value not in seen
            and (value.__module__ or "").partition(".")[0] == package
        ):
            seen.add(value)
            codes = list(_nested(value.__code__))
            try:
                yield inspect.getsource(value)
            except OSError:  # typed at a prompt
                yield repr([(code.co_code, code.co_names) for code in codes])
                pending += [constant for code in codes for constant in code.co_consts]
            used = {**value.__globals__, **inspect.getclosurevars(value).nonlocals}
            names = [
                name for code in codes for name in (*code.co_names, *code.co_freevars) if not name.startswith("__")
            ]
            pending += [value.__defaults__, *(used[name] for name in names if name in used)]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)

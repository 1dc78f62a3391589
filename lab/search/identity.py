"""What makes a run the same run, so that resuming never mixes scores of different things."""

import hashlib
from collections.abc import Collection, Mapping
from pathlib import Path

from optuna.distributions import distribution_to_json

from ..registry.fingerprint import code_digest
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
        "the operation": {name: code_digest(operation) for name, operation in setup.operations.items()},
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


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]

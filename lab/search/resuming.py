"""Starting or resuming a run in its folder, so that scores of different data, code or settings never mix."""

import hashlib
import json
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from optuna.distributions import distribution_to_json

from ..errors import InputError
from ..io.files import refuse_overwriting, replacing
from ..io.locks import lock_folder
from .config import Setup
from .space import Branch, Chain
from .storage import FILE_NAME, Store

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
        "the operation": {name: operation.digest() for name, operation in setup.operations.items()},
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


_MODULES = "modules"
_DERIVED = ("best.yaml", "scores.csv", "study.db", "report.html", _MODULES)


@contextmanager
def claim(folder: Path, setup: Setup) -> Iterator[Store]:
    """Hold the folder's lock, which the system frees however this process ends, and its store."""
    refuse_overwriting(folder, [path for case in setup.cases for path in case.files.paths])
    busy = f"{folder}: another sweep is running in this folder; wait for it, or choose another --out"
    with lock_folder(folder, ".lock", busy=busy):
        if not (folder / FILE_NAME).exists():
            if taken := [name for name in _DERIVED if (folder / name).exists()]:
                raise InputError(f"{folder}: holds {taken[0]} but no {FILE_NAME} to resume from; choose another --out")
            Store.create(folder)
        with Store.open(folder) as store:
            _begin(folder, setup, store)
            yield store


def _begin(folder: Path, setup: Setup, store: Store) -> None:
    identity = identity_of(setup)
    if (scored := store.scored_cases()) and (changed := changes(store.facts()["identity"], identity, scored)):
        lines = "".join(f"\n  {line}" for line in changed)
        raise InputError(f"{folder}: cannot resume, for since it began:{lines}\nUndo that, or choose another --out.")
    for name, copy in zip(setup.modules, module_names(setup), strict=True):
        if name != copy:
            with replacing(folder / copy) as draft:
                shutil.copyfile(name, draft)
    knobs = [knob for chain in setup.chains for knob in chain.knobs if not knob.is_fixed]
    store.set_facts(
        identity=identity,
        config=json.loads(setup.config.model_dump_json(fallback=str)),
        cases=[case.to_data() for case in setup.cases],
        distributions={knob.name: distribution_to_json(knob.distribution) for knob in knobs},
        unused_labels=setup.unused_labels,
    )


def module_names(setup: Setup) -> list[str]:
    """Users' modules as the run's strategies name them: files by their copies in the folder."""
    names: list[str] = []
    for index, name in enumerate(setup.modules):
        copy = f"{_MODULES}/{Path(name).name}" if name.endswith(".py") else name
        names.append(f"{_MODULES}/{index}/{Path(name).name}" if copy in names else copy)
    return names

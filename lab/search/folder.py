"""Claiming a RUN folder for a sweep: new, or the same run resumed."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from optuna.distributions import distribution_to_json

from ..errors import InputError
from ..io.files import refuse_overwriting, replacing
from ..io.locks import lock_folder
from .identity import changes, identity_of
from .setup import Setup
from .store import FILE_NAME, Store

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

"""Starting or resuming a run in its folder, so that scores of different data, code or settings never mix."""

import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from optuna.distributions import distribution_to_json

from ..errors import InputError
from ..io.claim import Claim, Kind
from ..io.files import replacing
from ..io.identity import content_digest, digest, fingerprint, is_unchanged
from ..registry.modules import package_digest
from .config import MODULES, Setup
from .exports import BEST, SCORES, STUDY
from .space import Branch, Chain
from .storage import FILE_NAME, Storage

Identity = dict[str, dict[str, str]]
"""For each kind of thing that a run depends on, a value or a digest by name."""

_SETTINGS = ("sampler", "seed", "prune", "holdout", "split_seed", "max_seconds", "objective", "encoding", "channel")
_CODE, _DATA = "the code of", "the data of case"
_MOST_NAMED = 12


def _is_of_a_run(path: Path) -> bool:
    """best.yaml is the file that people edit, so only a record can vouch for it."""
    return path.name != BEST and path.with_name(FILE_NAME).is_file()


RUN = Kind("a sweep's run", is_unrecorded=_is_of_a_run)


def begin(claim: Claim, setup: Setup) -> None:
    """Create the run, or check that the one in the folder may go on. A run that is refused is left untouched."""
    if not (claim.folder / FILE_NAME).exists():
        claim.check([BEST, SCORES, STUDY, MODULES])
        Storage.create(claim.reserve(FILE_NAME).parent)
    with Storage.open(claim.folder) as storage:
        identity = _checked_identity(claim.folder, setup, storage)
        claim.check([BEST, SCORES, STUDY])
        _copy_modules(claim, setup, keep=bool(storage.scored_cases()))
        storage.set_facts(
            identity=identity,
            config=json.loads(setup.config.model_dump_json(fallback=str)),
            cases=[case.to_data() for case in setup.cases],
            distributions={v.name: distribution_to_json(v.distribution) for v in setup.variables if not v.is_fixed},
            unused_labels=setup.unused_labels,
        )


def _copy_modules(claim: Claim, setup: Setup, *, keep: bool) -> None:
    """best.yaml runs the copies, so one that was edited after anything was scored is neither trusted nor replaced."""
    for name, copy in setup.module_copies.items():
        if name == copy:
            continue
        path = claim.reserve(MODULES).parent / copy
        if keep and path.exists() and path.read_bytes() != Path(name).read_bytes():
            raise InputError(f"{path}: has changed since the sweep copied it from {name}; move it away")
        with replacing(path) as draft:
            shutil.copyfile(name, draft)


def _checked_identity(folder: Path, setup: Setup, storage: Storage) -> Identity:
    scored = storage.scored_cases()
    before: Identity = storage.facts()["identity"] if scored else {}
    if scored and before.get(_CODE) != {"sheetlab": package_digest()}:
        raise InputError(
            f"{folder}: cannot resume, for another version of sheetlab began it, whose scores may differ. "
            "`sheetlab.build_report` and `sheetlab.rerank` still read it. Choose another `out=`."
        )
    identity = _identity_of(setup, before.get(_DATA, {}))
    if not scored:
        return identity
    # A case with no score yet may have been mended.
    before[_DATA] |= {case: new for case, new in identity[_DATA].items() if case in before[_DATA].keys() - scored}
    if changes := list(_changes(before, identity)):
        if len(changes) > _MOST_NAMED:
            changes[_MOST_NAMED:] = [f"and {len(changes) - _MOST_NAMED} more"]
        lines = "".join(f"\n  {line}" for line in changes)
        raise InputError(f"{folder}: cannot resume, for since it began:{lines}\nUndo that, or choose another `out=`.")
    return identity


def _identity_of(setup: Setup, fingerprints: Mapping[str, str]) -> Identity:
    """Paths are no part of it: data may move. A case that still has its stored fingerprint keeps that one."""
    data = {}
    for case in setup.cases:
        stored, paths = fingerprints.get(case.id), case.files.paths
        data[case.id] = stored if stored and is_unchanged(paths, stored) else fingerprint(paths)
    modules = {
        copy: content_digest([Path(name)]) if name != copy else name for name, copy in setup.module_copies.items()
    }
    return {
        _CODE: {"sheetlab": package_digest()},
        "the config's": {key: str(getattr(setup.config, key)) for key in _SETTINGS},
        "the metric's": {key: repr(value) for key, value in setup.config.metric},
        "the baseline": {baseline.name: digest(str(baseline)) for baseline in setup.baselines},
        "the steps of the chain": {chain.name: _outline(chain) for chain in setup.chains},
        "the order of the": {"chains": digest(*(chain.name for chain in setup.chains))},
        "the range of": {v.name: digest(distribution_to_json(v.distribution), str(v.start)) for v in setup.variables},
        "the operation": {operation.name: operation.digest() for operation in setup.operations},
        "the module": modules,
        _DATA: data,
        "the group of case": {case.id: case.group for case in setup.cases if case.group},
    }


def _changes(old: Identity, new: Identity) -> Iterator[str]:
    """What differs, in words."""
    for kind, now in new.items():
        before = old[kind]
        for name in before | now:
            if name not in before or name not in now:
                yield f"{kind} {name} is {'new' if name in now else 'gone'}"
            elif before[name] != now[name]:
                values = f" from {before[name]} to {now[name]}" if kind.endswith("'s") else ""
                yield f"{kind} {name} changed{values}"


def _outline(chain: Chain) -> str:
    """A digest of its operations, and of how they branch."""
    parts = []
    for node in chain.walk():
        parts.append(str(list(map(len, node.options.values()))) if isinstance(node, Branch) else node.operation.name)
    return digest(*parts)

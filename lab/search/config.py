"""A sweep's config: its keys, and checking all that it names before any work starts."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from optuna.samplers import BaseSampler
from pydantic import BeforeValidator, Field

from ..errors import InputError, known_name, plain_name
from ..io.documents import Document, Place, Schema
from ..io.files import PathLike
from ..metrics.composite import MetricSettings
from ..registry.operation import Operation
from ..strategy.catalogue import FAMILIES, family_members, load_modules, names_a_file
from ..strategy.chain import Strategy
from ..volumes.cases import Cases, find_cases
from ..volumes.fusion import Fusion
from ..volumes.listing import find_predictions
from .space import Chain, Point, StepSpace, Variable
from .space_yaml import ChainReader, find_for_sources, read_fusion
from .split import hold_out, read_groups
from .trials import RunCase

FORMAT = 1
DEFAULT_TRIALS = 96
MAX_TRIALS = 1_000_000
MAX_CHAINS = 200
SAMPLERS = ("tpe", "random", "grid")
MODULES = "modules"
"""The folder of a run that holds its copies of the user's modules."""

_log = logging.getLogger(__name__)
_LARGEST_WHOLE_GRID = 10_000
_PATH_KEYS = ("predictions", "labels", "cases", "groups")

_AnyCase = BeforeValidator(lambda value: plain_name(value) if isinstance(value, str) else value)
_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value or [])
_Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]
_Seconds = Annotated[float, Field(gt=0, strict=True)]


class SweepConfig(Schema):
    """docs/sweeps.md explains each key."""

    format: Literal[1] = 1
    predictions: Path | dict[str, Path] | None = None
    labels: Path | None = None
    cases: Path | tuple[str, ...] | None = None
    encoding: str | None = None
    channel: Annotated[int, Field(ge=0, strict=True)] | None = None

    modules: Annotated[tuple[str, ...], _OneOrMore] = ()
    steps: tuple[Any, ...] = ()
    strategies: Annotated[tuple[Any, ...], _OneOrMore] = ()
    families: Annotated[tuple[str, ...], _OneOrMore] = ()
    fusion: Any = None
    baselines: Annotated[tuple[str, ...], _OneOrMore] = ("published", "default")

    sampler: Any = "tpe"
    """One of `SAMPLERS` or, from Python, any of Optuna's."""
    seed: _Seed = 0
    trials: Annotated[int, Field(ge=0, le=MAX_TRIALS, strict=True)] | None = None
    time_budget: _Seconds | None = None
    max_seconds: _Seconds | None = None
    prune: bool = True
    shortlist: Annotated[int, Field(ge=1, le=100, strict=True)] = 6

    holdout: Annotated[float, Field(ge=0, lt=1, strict=True)] = 0.25
    split_seed: _Seed = 0
    groups: Path | None = None
    group_column: str | None = None

    metric: MetricSettings = Field(default_factory=MetricSettings)
    objective: Annotated[Literal["guarded", "official"], _AnyCase] = "guarded"

    @pydantic.field_validator("predictions", "cases", mode="wrap")
    @classmethod
    def _one_message(cls, value: Any, check: pydantic.ValidatorFunctionWrapHandler, info: Any) -> Any:
        try:
            return check(value)
        except pydantic.ValidationError:
            other = "a list of ids in quotes" if info.field_name == "cases" else "{source name: path, ...}"
            raise ValueError(f"must be a path, or {other}") from None

    @pydantic.field_validator("sampler")
    @classmethod
    def _known_sampler(cls, sampler: object) -> object:
        return sampler if isinstance(sampler, BaseSampler) else known_name("sampler", str(sampler), SAMPLERS)

    def located(self, folder: Path) -> "SweepConfig":
        """With its paths made absolute, taking them as relative to `folder`."""

        def locate(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: locate(path) for name, path in value.items()}
            return (folder / value.expanduser()).absolute() if isinstance(value, Path) else value

        return self.model_copy(update={key: locate(getattr(self, key)) for key in _PATH_KEYS})


@dataclass(frozen=True)
class LoadedConfig:
    config: SweepConfig
    document: Document
    """For errors that give the line, and for the folder that modules and strategy files are relative to."""


def load_config(source: PathLike | Mapping[str, Any], options: Mapping[str, Any]) -> LoadedConfig:
    """Read a file, a ready config by its name, or a mapping. `options` that are not None win over its keys."""
    document = Document(Path("config"), source) if isinstance(source, Mapping) else Document.read(_find(source))
    document.check_format(FORMAT)
    config = document.validate(SweepConfig).located(document.path.parent)
    given = {plain_name(key): value for key, value in options.items() if value is not None}
    if "time_budget" in given:
        given.setdefault("trials", None)  # or the config's count would end the run before the time that was asked for
    overrides = Document(Path("options"), given).validate(SweepConfig).located(Path())
    config = config.model_copy(update={key: getattr(overrides, key) for key in given})
    for key in ("predictions", "labels"):
        if getattr(config, key) is None:
            raise InputError(f"{document.path}: no {key} are named; add `{key}: FOLDER`, or give --{key}")
    return LoadedConfig(config, document)


def _find(source: PathLike) -> Path:
    path = Path(source)
    if path.is_file():
        return path
    folder = Path(str(files(f"{__name__.partition('.')[0]}.configs")))
    ready = {file.stem: file for file in sorted(folder.glob("*.yaml"))}
    if not names_a_file(str(source)):
        return ready[known_name("ready config", str(source), ready)]
    if path.stem in ready and not path.exists():
        raise InputError(f"{path}: no such file; for the ready config, give just its name: {path.stem}")
    return path


@dataclass(frozen=True)
class Setup:
    """Everything that a sweep needs, checked."""

    config: SweepConfig
    cases: tuple[RunCase, ...]
    unused_labels: int
    chains: tuple[Chain, ...]
    baselines: tuple[Strategy, ...]
    modules: tuple[str, ...]
    """Users' modules: absolute paths, or dotted names."""
    trials: int
    """How many to draw, besides the baselines."""

    @property
    def search_ids(self) -> list[str]:
        return [case.id for case in self.cases if not case.held_out]

    def locate(self, strategy: Strategy) -> Point | None:
        """The strategy as a point of the first chain that can give it."""
        return next(filter(None, (chain.locate(strategy) for chain in self.chains)), None)

    @property
    def inputs(self) -> list[Path]:
        predictions = self.config.predictions
        named: list[Path | None] = [*predictions.values()] if isinstance(predictions, dict) else [predictions]
        named += [self.config.labels, self.config.groups]
        return [*filter(None, named), *(path for case in self.cases for path in case.files.paths)]

    @property
    def variables(self) -> list[Variable]:
        return [variable for chain in self.chains for variable in chain.variables]

    @property
    def module_copies(self) -> dict[str, str]:
        """How the run's strategies name each module: a file by its copy in the run's folder."""
        copies: dict[str, str] = {}
        for index, name in enumerate(self.modules):
            copy = f"{MODULES}/{Path(name).name}" if name.endswith(".py") else name
            copies[name] = f"{MODULES}/{index}/{Path(name).name}" if copy in copies.values() else copy
        return copies

    @property
    def operations(self) -> list[Operation]:
        used = [step.operation for baseline in self.baselines for step in baseline.steps]
        used += [node.operation for chain in self.chains for node in chain.walk() if isinstance(node, StepSpace)]
        return list(dict.fromkeys(used))


def set_up(loaded: LoadedConfig) -> Setup:
    config, document = loaded.config, loaded.document
    with document.at("modules"):
        modules = list(load_modules(config.modules, document.path.parent))
    assert config.predictions is not None
    listing = find_predictions(config.predictions, config.cases, config.channel)
    found = find_cases(listing, config.labels, encoding=config.encoding)
    baselines = _read_baselines(config, document, found.sources)
    fusion = read_fusion(config.fusion, found.sources, document)
    entries = _chain_entries(config, document, found.sources)
    chains, named = [], list(baselines)
    for name, (steps, place) in entries.items():
        reader = ChainReader(document, found.sources, f"{name}." if len(entries) > 1 else "")
        chains.append(reader.read(name, steps, fusion, place))
        named += reader.strategies
    modules += [module for strategy in named for module in strategy.modules]
    load_modules(modules, Path())  # a run knows operations by name, so this refuses two that share one
    trials = _count_trials(config, chains, document)
    cases = _split(config, found)
    setup = Setup(config, cases, found.unused_labels, tuple(chains), baselines, tuple(dict.fromkeys(modules)), trials)
    _warn_of_unfiled_operations(setup)
    return setup


def _warn_of_unfiled_operations(setup: Setup) -> None:
    """best.yaml finds a user's operation only through the modules that the run names."""
    for operation in setup.operations:
        name, file = operation.name, operation.function.__code__.co_filename
        package = operation.function.__module__.partition(".")[0]
        is_named = any(module == file or module.partition(".")[0] == package for module in setup.modules)
        if operation.family == "user" and not is_named:
            _log.warning(
                "The operation %r is not from a file under `modules`. If it wins, best.yaml will load only in a "
                "program that defines it too. To apply it anywhere, put it in a file and name that under `modules`.",
                name,
            )


def _read_baselines(config: SweepConfig, document: Document, sources: Sequence[str]) -> tuple[Strategy, ...]:
    baselines: dict[str, Strategy] = {}
    for index, name in enumerate(config.baselines):
        with document.at("baselines", index):
            if plain_name(name) == "published":
                strategies = family_members("published")
            else:
                strategy = find_for_sources(name, document.path.parent, sources)
                strategies = [replace(strategy, name=name) if names_a_file(name) else strategy]
        baselines |= {strategy.name: strategy for strategy in strategies}
    return tuple(baselines.values() if len(sources) == 1 else _on_sources(baselines, sources))


def _on_sources(baselines: Mapping[str, Strategy], sources: Sequence[str]) -> Iterator[Strategy]:
    """Each baseline on the plain mean. A fusion must also beat each model alone: under `default`, if that is one."""
    for strategy in baselines.values():
        yield replace(strategy, fusion=strategy.fusion or Fusion.of("mean", dict.fromkeys(sources, 1)))
    for strategy in [baselines["default"]] if "default" in baselines else baselines.values():
        for source in () if strategy.fusion else sources:
            alone = Fusion.of("mean", {name: float(name == source) for name in sources})
            yield replace(strategy, name=f"{strategy.name} on {source}", fusion=alone)


class _ChainEntry(Schema):
    name: str = ""
    steps: tuple[Any, ...]


def _chain_entries(config: SweepConfig, document: Document, sources: Sequence[str]) -> dict[str, tuple[object, Place]]:
    """Each chain's steps, or the strategy that it tunes, and its place in the file, by name."""
    entries: dict[str, tuple[object, Place]] = {"steps": (config.steps, ("steps",))} if config.steps else {}
    for index, data in enumerate(config.strategies):
        place: Place = ("strategies", index)
        with document.at(*place):
            steps: object
            if isinstance(data, Mapping):
                entry = Document(Path("write a chain as {name: , steps: }"), data).validate(_ChainEntry)
                name, steps = entry.name or f"chain{index + 1}", entry.steps
                place = (*place, "steps")
            elif isinstance(data, Strategy):
                name, steps = data.name, data
            else:
                steps = find_for_sources(str(data), document.path.parent, sources)
                name = Path(data).stem if names_a_file(data) else steps.name
            if name in entries:
                raise InputError(f"two chains are named {name!r}; rename or remove one")
        entries[name] = steps, place
    for index, family in enumerate(config.families):
        with document.at("families", index):
            for member in family_members(known_name("family", family, FAMILIES)):
                entries.setdefault(member.name, (member, ("families", index)))
    if not entries:
        raise InputError(f"{document.path}: nothing to search; add `steps:`, `strategies:` or `families:`")
    if len(entries) > MAX_CHAINS:
        raise InputError(f"{document.path}: over the limit of {MAX_CHAINS} chains")
    return entries


def _count_trials(config: SweepConfig, chains: Sequence[Chain], document: Document) -> int:
    if config.sampler == "grid":
        if endless := [variable.name for chain in chains for variable in chain.variables if variable.size == math.inf]:
            raise InputError(f"{document.where(('sampler',))}: a grid needs a step or a list for {', '.join(endless)}")
        size = int(sum(chain.size for chain in chains))
        if config.trials is None and config.time_budget is None and size > _LARGEST_WHOLE_GRID:
            raise InputError(
                f"{document.where(('sampler',))}: the grid has {size:,} points; narrow it (parameters that are left "
                "out are searched too), or set `trials` to take an even sample of it"
            )
        return min(size, MAX_TRIALS if config.trials is None else config.trials)
    if config.trials is not None:
        return config.trials
    return MAX_TRIALS if config.time_budget else DEFAULT_TRIALS


def _split(config: SweepConfig, cases: Cases) -> tuple[RunCase, ...]:
    ids = [case.id for case in cases]
    groups = read_groups(config.groups, config.group_column, ids) if config.groups else {}
    if config.holdout and len(ids) > 1 and len(set(groups.values())) == 1:
        raise InputError(
            f"{config.groups}: every case is in the group {groups[ids[0]]!r}, so no group can be held out; "
            "leave out `groups` to hold out single cases"
        )
    held = hold_out(groups or {case: case for case in ids}, config.holdout, config.split_seed)
    return tuple(RunCase(case, case.id in held, groups.get(case.id)) for case in cases)

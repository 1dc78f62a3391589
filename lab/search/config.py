"""A sweep's config: its keys, and finding and reading the file."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, Field

from ..errors import InputError, known_name, plain_name
from ..io.documents import Document, Schema
from ..io.files import PathLike
from ..metrics.settings import MetricSettings
from ..strategy.catalogue import names_a_file

FORMAT = 1
MAX_TRIALS = 1_000_000

_PATH_KEYS = ("predictions", "labels", "cases", "groups")

_AnyCase = BeforeValidator(lambda value: plain_name(value) if isinstance(value, str) else value)
_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else [] if value is None else value)
_Seconds = Annotated[float, Field(gt=0, strict=True)]


class SweepConfig(Schema):
    """docs/sweeps.md explains each key."""

    format: Literal[1] = 1
    predictions: Path | dict[str, Path] | None = None
    labels: Path | None = None
    cases: Path | tuple[str, ...] | None = None
    encoding: str | None = None

    modules: Annotated[tuple[str, ...], _OneOrMore] = ()
    steps: tuple[Any, ...] = ()
    strategies: Annotated[tuple[Any, ...], _OneOrMore] = ()
    families: Annotated[tuple[str, ...], _OneOrMore] = ()
    fusion: Any = None
    baselines: Annotated[tuple[str, ...], _OneOrMore] = ("published", "default")

    sampler: Annotated[Literal["tpe", "random", "grid"], _AnyCase] = "tpe"
    seed: Annotated[int, Field(ge=0, strict=True)] = 0
    trials: Annotated[int, Field(ge=0, le=MAX_TRIALS, strict=True)] | None = None
    time_budget: _Seconds | None = None
    max_seconds: _Seconds | None = None
    prune: bool = True
    shortlist: Annotated[int, Field(ge=1, le=100, strict=True)] = 6

    holdout: Annotated[float, Field(ge=0, lt=1, strict=True)] = 0.25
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

"""YAML files: reading them with errors that give the line, and writing them."""

import io
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import pydantic
from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from ..errors import InputError, plain_name, unknown_name

MAX_BYTES = 2_000_000
MAX_DEPTH = 32
MAX_VALUES = 500_000

Place = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""


class Schema(pydantic.BaseModel):
    """The base of every model read from YAML: unknown keys are refused, and keys may be typed in any case."""

    model_config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        fields: dict[str, Any] = {}
        problems: dict[str, str] = {}
        for key, value in data.items():
            name = plain_name(str(key))
            if name not in cls.model_fields:
                problems[str(key)] = unknown_name("key", str(key), cls.model_fields)
            elif name in fields:
                problems[str(key)] = f"the key {name!r} is given twice"
            fields[name] = value
        if problems:
            raise _KeysError(problems)
        return fields


class _KeysError(ValueError):
    def __init__(self, problems: dict[str, str]) -> None:
        super().__init__("; ".join(problems.values()))
        self.problems = problems


S = TypeVar("S", bound=pydantic.BaseModel)


@dataclass(frozen=True)
class Document:
    """The data of one YAML file, or data that stands for one (then it has no `root`, and errors give no line)."""

    path: Path
    data: Any
    root: Node | None = None

    @classmethod
    def read(cls, path: Path) -> "Document":
        try:
            with path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        if len(content) > MAX_BYTES:
            raise InputError(f"{path}: over the limit of {MAX_BYTES:,} bytes for a YAML file")
        try:
            data, root = _load(content)
        except (YAMLError, ValueError, TypeError) as error:
            mark = getattr(error, "problem_mark", None)
            line = f", line {mark.line + 1}" if mark else ""
            problem = getattr(error, "problem", None) or str(error).splitlines()[0]
            raise InputError(f"{path}{line}: not valid YAML: {problem}") from None
        if not isinstance(data, Mapping):
            raise InputError(f"{path}: expected 'key: value' lines, found {'nothing' if data is None else 'none'}")
        return cls(path, data, root)

    def validate(self, schema: type[S]) -> S:
        """The data as a model. Every problem is reported together, each with its place."""
        try:
            return schema.model_validate(self.data)
        except pydantic.ValidationError as failure:
            lines: list[str] = []
            for error in failure.errors():
                cause = error.get("ctx", {}).get("error")
                if isinstance(cause, _KeysError):
                    lines += [f"{self.where((*error['loc'], key))}: {text}" for key, text in cause.problems.items()]
                else:
                    found = f", not {error['input']!r}" if isinstance(error["input"], str | int | float) else ""
                    lines.append(f"{self.where(error['loc'])}: {cause or error['msg'] + found}")
            raise InputError("\n".join(dict.fromkeys(lines))) from None

    def check_format(self, newest: int) -> None:
        """Refuse a file from a later release before its keys are mistaken for misspellings."""
        version = self.data.get("format", newest)
        if isinstance(version, int) and version > newest:
            raise InputError(f"{self.where(('format',))}: version {version} is from a later sheetlab; upgrade it")

    @contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        """Give an `InputError` raised in the block the file, line and keys of `place`."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.where(place)}: {error}") from None

    def where(self, place: Place) -> str:
        """For example `sweep.yaml, line 7 (steps[0].threshold)`."""
        keys = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place).lstrip(".")
        line = self._line(place)
        file = f"{self.path}, line {line}" if line else str(self.path)
        return f"{file} ({keys})" if keys else file

    def _line(self, place: Place) -> int | None:
        node: Any = self.root
        line = None
        with suppress(LookupError, AttributeError, TypeError):  # a missing key is placed at its parent
            for key in place:
                if node.id == "mapping":
                    mark, node = {plain_name(k.value): (k, v) for k, v in node.value}[plain_name(str(key))]
                else:
                    mark = node = node.value[key]
                line = mark.start_mark.line + 1
        return line


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = None
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 120
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def _load(content: bytes) -> tuple[Any, Node | None]:
    """The data and its nodes, which are measured first: aliases let a few lines stand for billions of values."""
    yaml = _yaml()
    yaml.max_depth = MAX_DEPTH + 1  # it counts the innermost value as a level
    with suppress(MaxDepthExceededError):
        root = yaml.compose(content)
        if root is None:
            return None, None
        values, depth = _size(root, {})
        if values > MAX_VALUES:
            raise ValueError(f"its values, once aliases expand, are past the limit of {MAX_VALUES:,}")
        if depth <= MAX_DEPTH:
            return yaml.constructor.construct_document(root), root
    raise ValueError(f"nested deeper than the limit of {MAX_DEPTH} levels")


def _size(node: Node, known: dict[Node, tuple[float, int]]) -> tuple[float, int]:
    """How many values a node stands for, and how deep they are nested."""
    if isinstance(node, ScalarNode):
        return 1, 0
    if node not in known:
        known[node] = math.inf, 0  # of one that holds itself
        children = chain(*node.value) if isinstance(node, MappingNode) else node.value
        sizes = [_size(child, known) for child in children]
        known[node] = 1 + sum(values for values, _ in sizes), 1 + max((depth for _, depth in sizes), default=0)
    return known[node]


def to_yaml(data: Mapping[str, Any], *, inline: bool = True) -> str:
    """Plain data as YAML text, keys in their given order. Without `inline`, each value has a line of its own."""
    stream = io.StringIO()
    yaml = _yaml()
    if not inline:
        yaml.default_flow_style, yaml.width = False, MAX_BYTES
    yaml.representer.ignore_aliases = lambda _: True  # anchors would only puzzle the person who edits the file
    yaml.dump(data, stream)
    return stream.getvalue()

"""A strategy: a validated chain of operations, and its form as YAML."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from numpy.typing import ArrayLike

from ..errors import InputError
from ..io.documents import Document, Schema, write_yaml
from ..io.files import PathLike
from ..kernels.bits import BitMask, Mask, Probabilities
from ..registry.modules import import_user_module
from ..registry.operation import Kind, Operation, find_operation
from ..registry.parameters import Value
from ..registry.selection import Selection
from ..volumes.encoding import as_probabilities
from ..volumes.fusion import Fusion

FORMAT = 1
MAX_STEPS = 100


@dataclass(frozen=True, eq=False)
class State:
    """What a step works on: the chain's latest probabilities and, once they are cut, its mask."""

    probabilities: Probabilities
    mask: BitMask | None = None


@dataclass(frozen=True)
class Step:
    """An operation with a value for each of its parameters."""

    name: str
    values: tuple[tuple[str, Value], ...]
    operation: Operation = field(compare=False, repr=False)
    origin: str = field(init=False, repr=False)
    """What tells two versions of a user's operation apart."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "origin", self.operation.origin)

    @classmethod
    def of(cls, name: str, /, **values: object) -> "Step":
        operation = find_operation(name)
        return cls(operation.name, tuple(operation.fill(values).items()), operation)

    @property
    def parameters(self) -> dict[str, Value]:
        return dict(self.values)

    def call(self, state: State) -> Probabilities | BitMask | Selection:
        return self.operation.call(state.probabilities, state.mask, self.parameters)

    def to_data(self) -> str | dict[str, dict[str, Value]]:
        return {self.name: self.parameters} if self.values else self.name

    def __str__(self) -> str:
        return step_text(self.to_data())


def run_chain(steps: Iterable[Step], state: State) -> State:
    """The state after each step has run in turn. Every command runs its steps through this."""
    for step in steps:
        result = step.call(state)
        if isinstance(result, Selection):
            result = result.resolve()
        state = State(state.probabilities, result) if isinstance(result, BitMask) else State(result)
    return state


def step_text(step: str | Mapping[str, Mapping[str, object]]) -> str:
    """A step's data in a line, such as `threshold(level=0.5)`."""
    if isinstance(step, str):
        return f"{step}()"
    ((name, values),) = step.items()
    return f"{name}({', '.join(f'{key}={value}' for key, value in values.items())})"


def chain_text(data: Mapping[str, Any]) -> str:
    """A strategy's data in a line, fusion first. It takes data, so that a stored run prints without its modules."""
    steps = list(data["steps"])
    if "fusion" in data:
        steps.insert(0, {data["fusion"]["how"]: data["fusion"]["weights"]})
    return " > ".join(map(step_text, steps))


def next_kind(kind: Kind, operation: Operation) -> Kind:
    """What a chain holds after `operation`, given what it held before."""
    if operation.takes == kind:
        return operation.gives
    if kind == "mask":
        raise InputError(f"{operation.name} works on probabilities, but the chain has a mask by now; move it earlier")
    raise InputError(f"{operation.name} works on a mask; put a step such as threshold or hysteresis before it")


def require_mask(kind: Kind) -> None:
    if kind != "mask":
        raise InputError("the chain must end in a mask; add a step such as threshold or hysteresis")


@dataclass(frozen=True)
class Strategy:
    """A chain from probabilities to a mask. Two are equal when they do the same, whatever their names."""

    name: str = field(compare=False)
    steps: tuple[Step, ...]
    fusion: Fusion | None = None
    """How several models' predictions become the one that the chain starts from."""
    description: str = field(default="", compare=False)
    family: str = field(default="", compare=False)
    modules: tuple[str, ...] = field(default=(), compare=False)
    """The users' modules that define its operations: absolute paths, or dotted names."""

    def __post_init__(self) -> None:
        kind: Kind = "probabilities"
        for step in self.steps:
            kind = next_kind(kind, step.operation)
        require_mask(kind)

    def __call__(self, probabilities: ArrayLike) -> Mask:
        """Run the chain on one volume: NumPy in, bool NumPy out."""
        state = run_chain(self.steps, State(as_probabilities(probabilities)))
        assert state.mask is not None
        return state.mask.unpack()

    def choose(self, cache: object) -> "Strategy":
        """A strategy is the recipe that chooses itself for every case."""
        return self

    def __str__(self) -> str:
        return chain_text(self.to_data())

    def to_data(self, folder: Path | None = None) -> dict[str, Any]:
        """Plain data with every default filled in. Modules inside `folder` are named relative to it."""
        modules = [
            os.path.relpath(name, folder) if folder and Path(name).is_relative_to(folder) else name
            for name in self.modules
        ]
        data = {
            "name": self.name,
            "description": self.description,
            "modules": modules,
            "fusion": self.fusion.model_dump(mode="json") if self.fusion else None,
            "steps": [step.to_data() for step in self.steps],
        }
        return {key: value for key, value in data.items() if value}

    def save(self, path: PathLike) -> None:
        write_yaml(Path(path), {"format": FORMAT, **self.to_data(Path(path).resolve().parent)})


class StrategyEntry(Schema):
    """A strategy as it stands in a file of its own, a family's file or a plan."""

    name: str = ""
    description: str = ""
    modules: tuple[str, ...] = ()
    fusion: Fusion | None = None
    steps: tuple[Any, ...]

    def build(self, document: Document, *place: str | int, name: str, family: str = "") -> Strategy:
        """Check the entry at `place` in `document`. `name` serves where the entry gives none."""
        with document.at(*place, "modules"):
            modules = load_modules(self.modules, document.path.parent)
        with document.at(*place, "steps"):
            if len(self.steps) > MAX_STEPS:
                raise InputError(f"over the limit of {MAX_STEPS} steps")
        steps = []
        kind: Kind = "probabilities"
        for index, data in enumerate(self.steps):
            steps.append(_read_step(data, document, *place, "steps", index))
            with document.at(*place, "steps", index):
                kind = next_kind(kind, steps[-1].operation)
        with document.at(*place, "steps"):
            return Strategy(self.name or name, tuple(steps), self.fusion, self.description, family, modules)


class _StrategyFile(StrategyEntry):
    format: Literal[1] = 1


def read_strategy(document: Document) -> Strategy:
    document.check_format(FORMAT)
    return document.validate(_StrategyFile).build(document, name=document.path.stem)


def load_modules(names: Iterable[str], folder: Path) -> tuple[str, ...]:
    """Import users' modules, and name each so that it is found from any folder."""
    modules = [(name, import_user_module(name, folder)) for name in names]
    return tuple(name if module.__name__ == name else str(module.__file__) for name, module in modules)


def split_step(data: object) -> tuple[Operation, dict[str, Any]]:
    """A step as YAML has it, `name` or `name: {parameter: value}`, as its operation and unchecked values."""
    if isinstance(data, str):
        return find_operation(data), {}
    if isinstance(data, Mapping) and len(data) == 1:
        ((name, values),) = data.items()
        operation = find_operation(str(name))
        if isinstance(values, Mapping) and any(isinstance(key, int) for key in values):
            raise InputError("a comma splits a number here; write decimals with a point, and no thousands separator")
        if values is None or isinstance(values, Mapping):
            return operation, {str(key): value for key, value in (values or {}).items()}
    raise InputError("write a step as 'name' or as 'name: {parameter: value, ...}', with parameters indented under it")


def _read_step(data: object, document: Document, *place: str | int) -> Step:
    with document.at(*place):
        operation, values = split_step(data)
    for name, value in values.items():
        with document.at(*place, operation.name, name):
            operation.parameter(name).check(value)
    with document.at(*place, operation.name):
        return Step.of(operation.name, **values)

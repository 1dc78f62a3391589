"""A strategy: a validated chain of operations, and how one is run and printed."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from ..errors import InputError, naming, some
from ..io.documents import to_yaml
from ..io.files import PathLike, write_text
from ..kernels.bits import BitMask, Mask, Probabilities
from ..registry.operation import Operation, Selection, VolumeKind, find_operation
from ..registry.parameters import Value
from ..volumes.encoding import given_probabilities
from ..volumes.fusion import Fusion

FORMAT = 1


@dataclass(frozen=True, eq=False)
class State:
    """What a step works on: the chain's latest probabilities and, once they are cut, its mask."""

    probabilities: Probabilities
    mask: BitMask | None = None
    begun: Any = None
    """What the next step's first stage gave, if that has run already."""


@dataclass(frozen=True)
class Step:
    """An operation with a value for each of its parameters. Make one with `Step.of`."""

    name: str
    values: tuple[tuple[str, Value], ...]
    operation: Operation = field(compare=False, repr=False)
    origin: str = field(init=False, repr=False)
    """What tells two versions of a user's operation apart."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "origin", self.operation.origin)

    @classmethod
    def of(cls, name: str, /, **values: object) -> "Step":
        """The operation `name` with these values, which are checked, and defaults for its other parameters."""
        operation = find_operation(name)
        return cls(operation.name, tuple(operation.fill(values).items()), operation)

    @property
    def parameters(self) -> dict[str, Value]:
        return dict(self.values)

    @property
    def first_stage(self) -> "Step | None":
        """If it has stages, the step with only the values that the first one depends on."""
        if not self.operation.stages:
            return None
        early = self.operation.early_parameters
        return Step(
            f"{self.name}, first stage", tuple(item for item in self.values if item[0] in early), self.operation
        )

    def call(self, state: State) -> Probabilities | BitMask | Selection:
        if state.begun is not None:
            return self.operation.finish(state.begun, state.probabilities, self.parameters)
        return self.operation.call(state.probabilities, state.mask, self.parameters)

    def to_data(self) -> str | dict[str, dict[str, Value]]:
        return {self.name: self.parameters} if self.values else self.name

    def __str__(self) -> str:
        return step_text(self.to_data())

    def __repr__(self) -> str:
        return f"<Step {self}>"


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


StepLike = Step | str | Mapping[str, Mapping[str, object] | None]
"""A step, or one as a strategy file has it: `"name"` or `{"name": {"parameter": value}}`."""


def _as_step(data: StepLike) -> Step:
    if isinstance(data, Step):
        return data
    if not isinstance(data, str | Mapping):
        raise InputError(f"write a step as 'name' or as {{'name': {{'parameter': value}}}}, not as {data!r}")
    operation, values = split_step(data)
    with naming(operation.name):
        return Step.of(operation.name, **values)


def run_chain(steps: Iterable[Step], state: State) -> State:
    """The state after each step has run in turn. Every command runs its steps through this."""
    for step in steps:
        result = step.call(state)
        if isinstance(result, Selection):
            result = result.resolve()
        state = State(state.probabilities, result) if isinstance(result, BitMask) else State(result)
    return state


def fused(arrays: ArrayLike | Mapping[str, ArrayLike], fusion: Fusion | None) -> Probabilities:
    """The probabilities that a chain starts from, given a caller's one array or their arrays by source."""
    sources = fusion.sources if fusion else ()
    if not isinstance(arrays, Mapping) and len(sources) < 2:
        return given_probabilities(arrays)
    if not fusion:
        raise InputError("this strategy fuses no sources; call it with one array")
    if not isinstance(arrays, Mapping) or not set(sources) <= set(arrays):
        raise InputError(f"this strategy fuses the sources {some(sources)}; call it with a dict of their arrays")
    volumes = {name: given_probabilities(arrays[name]) for name in sources}
    if len({volume.shape for volume in volumes.values()}) > 1:
        raise InputError(f"the arrays of {some(sources)} differ in shape; give them on one voxel grid")
    return fusion(volumes)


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


def next_kind(kind: VolumeKind, operation: Operation) -> VolumeKind:
    """What a chain holds after `operation`, given what it held before."""
    if operation.takes == kind:
        return operation.gives
    if kind == "mask":
        raise InputError(f"{operation.name} works on probabilities, but the chain has a mask by now; move it earlier")
    raise InputError(f"{operation.name} works on a mask; put a step such as threshold or hysteresis before it")


def require_mask(kind: VolumeKind) -> None:
    if kind != "mask":
        raise InputError("the chain must end in a mask; add a step such as threshold or hysteresis")


@dataclass(frozen=True)
class Strategy:
    """A chain from probabilities to a mask. Two are equal when they do the same, whatever their names.

    Parameters
    ----------
    name : str
    steps : tuple of Step
        Those on probabilities, then one that cuts, then those on the mask.
    fusion : Fusion, optional
        How several models' predictions become the one that the chain starts from.
    modules : tuple of str
        The users' modules that define its operations: absolute paths, or dotted names.
    """

    name: str = field(compare=False)
    steps: tuple[Step, ...]
    fusion: Fusion | None = None
    description: str = field(default="", compare=False)
    family: str = field(default="", compare=False)
    modules: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def of(
        cls,
        steps: Iterable[StepLike],
        *,
        name: str = "custom",
        weights: Mapping[str, float] | None = None,
        fuse: str = "mean",
    ) -> "Strategy":
        """Build a strategy from a list of steps.

        Parameters
        ----------
        steps : list
            Each is a `Step`, an operation's name, or `{"name": {"parameter": value}}`, as in a strategy file.
        name : str
            What tables and records call it.
        weights : dict, optional
            A weight for each model, by name. The strategy then fuses them first, and is called with a dict of arrays.
        fuse : {"mean", "logit", "geometric", "max", "min"}
            How the models are fused.

        Examples
        --------
        >>> print(Strategy.of(["threshold", {"median_vote": {"rounds": 3}}]))
        threshold(level=0.5) > median_vote(rounds=3)
        """
        if isinstance(steps, str | Mapping):
            raise InputError("give the steps as a list, such as ['threshold', {'median_vote': {'rounds': 3}}]")
        if weights is None and fuse != "mean":
            raise InputError("say which models to fuse, as in weights={'a': 1, 'b': 1}")
        return cls(name, tuple(map(_as_step, steps)), None if weights is None else Fusion.of(fuse, weights))

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", tuple(map(_as_step, self.steps)))
        kind: VolumeKind = "probabilities"
        for step in self.steps:
            kind = next_kind(kind, step.operation)
        require_mask(kind)

    def __call__(self, probabilities: ArrayLike | Mapping[str, ArrayLike]) -> Mask:
        """Run the chain.

        Parameters
        ----------
        probabilities : (Z, Y, X) array, or dict of them
            A strategy that fuses models takes each one's array by its name.

        Returns
        -------
        (Z, Y, X) bool array
        """
        state = run_chain(self.steps, State(fused(probabilities, self.fusion)))
        assert state.mask is not None
        return state.mask.unpack()

    def choose(self, cache: object) -> "Strategy":
        """Where a plan would pick a strategy for a case, a strategy picks itself."""
        return self

    def __str__(self) -> str:
        return chain_text(self.to_data())

    def __repr__(self) -> str:
        return f"<Strategy {self.name!r}: {self}>"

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

    def to_yaml(self, folder: Path) -> str:
        """The text of its file, for one that lies in `folder`."""
        return to_yaml({"format": FORMAT, **self.to_data(folder.resolve())})

    def save(self, path: PathLike) -> None:
        """Write a file that `load_strategy` reads."""
        write_text(Path(path), self.to_yaml(Path(path).resolve().parent))

"""What an operation is: the decorator that declares one, the forms of its result, and finding it by name."""

import importlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, Protocol, TypeVar, get_type_hints, overload

import numpy as np

from ..errors import InputError, known_name
from ..kernels.bits import BitMask, Mask, Probabilities, Shape
from ..kernels.components import Components, Connectivity, label
from ..kernels.words import Indices
from .modules import files_digest, package_digest, user_digest
from .parameters import Parameter, Value

F = TypeVar("F", bound=Callable[..., Any])

VolumeKind = Literal["probabilities", "mask"]
Reach = int | Callable[..., int] | Literal["window"] | None
Check = Callable[..., str | None] | None
Stages = tuple[Callable[..., Any], Callable[..., Any]] | None

FAMILIES = ("probability", "denoising", "closure", "continuity", "selection", "separation", "repair")
"""The modules of built-in operations, in the order that they are listed."""

_BUILT_IN = __name__.partition(".")[0] + ".operations"
_operations: dict[str, "Operation"] = {}


class Parts(Protocol):
    """What `Components` tells of each component that can also be added up over blocks."""

    @property
    def shape(self) -> Shape: ...
    @property
    def sizes(self) -> Indices: ...
    @property
    def boxes(self) -> Indices: ...


@dataclass(frozen=True)
class Selection:
    """The components of `among` that `keep` chooses, added to `onto`.

    `keep` is either a mask of seeds, of which a component must hold one, or a rule. A rule may depend on the
    operation's parameters, but must judge each component alone: block by block, it is shown a few at a time.
    """

    among: BitMask
    keep: BitMask | Callable[[Parts], Mask]
    connectivity: Connectivity = 26
    onto: BitMask | None = None

    @property
    def seeds(self) -> BitMask | None:
        return self.keep if isinstance(self.keep, BitMask) else None

    def draw(self, components: Components, keep: Mask) -> BitMask:
        kept = components.select(keep)
        return kept if self.onto is None else kept | self.onto

    def resolve(self) -> BitMask:
        """The result for a volume that is whole in memory."""
        components = label(self.among, self.connectivity)
        keep = components.overlap(self.keep) > 0 if isinstance(self.keep, BitMask) else self.keep(components)
        return self.draw(components, keep)


_KINDS: dict[Any, VolumeKind] = {Probabilities: "probabilities", Mask: "mask", BitMask: "mask", Selection: "mask"}


@dataclass(frozen=True, eq=False)
class Operation:
    """A function, and what its signature and its decorator declare about it."""

    name: str
    function: Callable[..., Any]
    inputs: tuple[Any, ...]
    """The annotations of the volumes that it takes, in order."""
    output: Any
    parameters: Mapping[str, Parameter]
    reach: Reach
    check: Check
    safeguard: bool
    separates: bool
    stages: Stages
    origin: str
    """For a user's operation, the digest of its files as they were when it was defined."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """In a worker. A function from an installed module comes from the worker's own copy, which must be the same."""
        vars(self).update(state)
        here = _operations.get(self.name)
        if here and here.function is self.function and here.origin != self.origin:
            raise InputError(f"a worker has another version of {self.function.__module__}; install the same everywhere")

    @property
    def family(self) -> str:
        return _family(self.function)

    @property
    def summary(self) -> str:
        return " ".join((inspect.getdoc(self.function) or "").split("\n\n")[0].split())

    @property
    def input_kinds(self) -> tuple[VolumeKind, ...]:
        return tuple(_KINDS[hint] for hint in self.inputs)

    @property
    def takes(self) -> VolumeKind:
        return "mask" if "mask" in self.input_kinds else "probabilities"

    @property
    def gives(self) -> VolumeKind:
        return _KINDS[self.output]

    @property
    def early_parameters(self) -> tuple[str, ...]:
        """Those that its first stage depends on."""
        return tuple(inspect.signature(self.stages[0]).parameters)[len(self.inputs) :] if self.stages else ()

    def digest(self) -> str:
        """Changes whenever the code does, so that resumed work never mixes two versions."""
        return user_digest(self.function, self.origin) if self.family == "user" else package_digest()

    def parameter(self, name: str) -> Parameter:
        return self.parameters[known_name(f"{self.name} parameter", name, self.parameters)]

    def fill(self, given: Mapping[str, object]) -> dict[str, Value]:
        """Every parameter's checked value, with defaults for those not given."""
        values = {name: parameter.default for name, parameter in self.parameters.items()}
        named = {self.parameter(name).name: value for name, value in given.items()}
        if len(named) < len(given):
            raise InputError(f"a parameter of {self.name} is given twice, among {', '.join(given)}")
        values |= {name: self.parameters[name].check(value) for name, value in named.items()}
        if self.check and (problem := _call_with_named(self.check, values)):
            raise InputError(problem)
        return values

    def reach_for(self, values: Mapping[str, Value]) -> int | Literal["window"] | None:
        return int(_call_with_named(self.reach, values)) if callable(self.reach) else self.reach

    def call(
        self, probabilities: Probabilities, mask: BitMask | None, values: Mapping[str, Value]
    ) -> Probabilities | BitMask | Selection:
        """Run the function on the volumes in the forms that it asks for. Masks come back packed."""
        return self._checked(self.function(*self._volumes(probabilities, mask), **values), probabilities)

    def begin(self, probabilities: Probabilities, mask: BitMask | None, values: Mapping[str, Value]) -> Any:
        """Run only the first stage."""
        assert self.stages
        return _call_with_named(self.stages[0], values, *self._volumes(probabilities, mask))

    def finish(
        self, begun: Any, probabilities: Probabilities, values: Mapping[str, Value]
    ) -> Probabilities | BitMask | Selection:
        """What `call` gives, from what `begin` gave."""
        assert self.stages
        return self._checked(_call_with_named(self.stages[1], values, begun), probabilities)

    def _volumes(self, probabilities: Probabilities, mask: BitMask | None) -> list[Any]:
        volumes: list[Any] = []
        for hint in self.inputs:
            if _KINDS[hint] == "probabilities":
                volumes.append(read_only(probabilities))
            elif mask is not None:
                volumes.append(mask if hint is BitMask else read_only(mask.unpack()))
        return volumes

    def _checked(self, result: object, probabilities: Probabilities) -> Probabilities | BitMask | Selection:
        if isinstance(result, BitMask | Selection):
            return result
        dtype = "b" if self.gives == "mask" else "f"
        if not isinstance(result, np.ndarray) or result.dtype.kind != dtype or result.shape != probabilities.shape:
            wanted = f"a {'bool' if dtype == 'b' else 'float'} array of shape {probabilities.shape}"
            found = f"{result.dtype} {result.shape}" if isinstance(result, np.ndarray) else type(result).__name__
            raise InputError(f"the operation {self.name!r} must return {wanted}, not {found}")
        # Any cut would take NaN for background. Of an empty volume, as 0 / 0 gives it, that is also what is meant.
        if self.family == "user" and dtype == "f" and np.isnan(result.max()) and probabilities.any():
            raise InputError(f"the operation {self.name!r} returned NaN; return probabilities from 0 to 1")
        return BitMask.pack(result) if self.gives == "mask" else read_only(np.ascontiguousarray(result, np.float32))


def read_only(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A view that cannot be written to: results are shared between chains."""
    view = array.view()
    view.flags.writeable = False
    return view


def _family(function: Callable[..., Any]) -> str:
    package, _, module = function.__module__.rpartition(".")
    return module if package == _BUILT_IN else "user"


def _call_with_named(function: Callable[..., Any], values: Mapping[str, Value], *first: Any) -> Any:
    names = list(inspect.signature(function).parameters)[len(first) :]
    return function(*first, **{name: values[name] for name in names})


@overload
def operation(function: F, /) -> F: ...
@overload
def operation(
    *, reach: Reach = None, check: Check = None, safeguard: bool = False, separates: bool = False, stages: Stages = None
) -> Callable[[F], F]: ...
def operation(
    function: F | None = None,
    /,
    *,
    reach: Reach = None,
    check: Check = None,
    safeguard: bool = False,
    separates: bool = False,
    stages: Stages = None,
) -> Any:
    """Register a function as an operation under its own name, and hand it back untouched.

    Its first arguments are volumes, annotated `Probabilities` or `Mask`, as is its result; the others are parameters.

    Parameters
    ----------
    reach : int, callable or "window", optional
        How many voxels away the input can affect a voxel of the result, for running block by block: a number, a
        function of the parameters that it names, or "window" for what needs a whole cube at once.
    check : callable, optional
        A function of the parameters that it names, which returns what is wrong with their combination, or None.
    safeguard : bool
        Whether it is there for rare faults, so that a sweep keeps it even if it added nothing on its few cases.
    separates : bool
        Whether each 26-connected component of its result is one sheet, which stitching windows must then keep so.
    stages : (callable, callable), optional
        Two functions that do its work in turn, so that strategies which differ only in the second one's parameters
        share the first one's result. The first takes the volumes, the second that result, and each the parameters
        that it names.
    """

    def register(function: F) -> F:
        name = function.__name__
        try:
            declared = _declare(function, reach, check, safeguard, separates, stages)
        except InputError as error:
            raise InputError(f"{function.__code__.co_filename}: the operation {name!r}: {error}") from None
        taken = (_operations if declared.family != "user" else all_operations()).get(name)
        if taken and not _redefines(declared, taken):
            raise InputError(
                f"{function.__code__.co_filename}: an operation named {name!r} already exists, "
                f"in {taken.function.__code__.co_filename}; rename one"
            )
        _operations[name] = declared
        return function

    return register if function is None else register(function)


def _redefines(new: Operation, old: Operation) -> bool:
    """Whether this is a notebook cell run again, or a user's file loaded again after an edit."""
    files = {Path(op.function.__code__.co_filename).name for op in (new, old)}
    return new.function.__module__ == old.function.__module__ or (old.family == "user" and len(files) == 1)


def _declare(
    function: Callable[..., Any], reach: Reach, check: Check, safeguard: bool, separates: bool, stages: Stages
) -> Operation:
    hints = get_type_hints(function, include_extras=True)
    arguments = list(inspect.signature(function).parameters.values())
    inputs = []
    while arguments and hints.get(arguments[0].name) in _KINDS:
        inputs.append(hints[arguments.pop(0).name])
    if not inputs or hints.get("return") not in _KINDS:
        raise InputError("annotate its first argument and its result as sheetlab.Probabilities or sheetlab.Mask")
    parameters = {argument.name: Parameter.declared(argument, hints.get(argument.name)) for argument in arguments}
    origin = files_digest(function) if _family(function) == "user" else ""
    declared = Operation(
        function.__name__,
        function,
        tuple(inputs),
        hints["return"],
        parameters,
        reach,
        check,
        safeguard,
        separates,
        stages,
        origin,
    )
    if len(set(declared.input_kinds)) < len(inputs):
        raise InputError("a chain has one mask and one volume of probabilities, so take each at most once")
    if (declared.takes, declared.gives) == ("mask", "probabilities"):
        raise InputError("an operation that takes a mask must return a mask")
    if stages and {*declared.early_parameters, *list(inspect.signature(stages[1]).parameters)[1:]} != set(parameters):
        raise InputError("between them, its two stages must name each of its parameters, and no other")
    return declared


@cache
def _import_family(family: str) -> None:
    importlib.import_module(f".{family}", _BUILT_IN)


def all_operations() -> dict[str, Operation]:
    """The built-in operations by family, then those that users have registered."""
    for family in FAMILIES:
        _import_family(family)
    order = (*FAMILIES, "user")
    return dict(sorted(_operations.items(), key=lambda item: order.index(item[1].family)))


def has_user_operations() -> bool:
    return any(operation.family == "user" for operation in _operations.values())


def operations_of(module: ModuleType) -> list[str]:
    """The names of the registered operations that a module defined."""
    return [name for name, declared in _operations.items() if declared.function.__module__ == module.__name__]


def find_operation(name: str) -> Operation:
    for family in FAMILIES:  # no further than needed: every command and worker pays for these imports
        if name in _operations:
            return _operations[name]
        _import_family(family)
    return _operations[known_name("operation", name, _operations)]

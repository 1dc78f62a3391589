"""One operation as a function of NumPy arrays, for `sheetlab.ops`."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError, naming
from ..kernels.bits import BitMask, Mask, Probabilities
from ..registry.operation import Operation
from ..registry.parameters import Parameter
from ..volumes.encoding import as_array, given_probabilities
from .chain import State, Step, run_chain

_VOLUMES = {"mask": "(Z, Y, X) array of bool, or of 0 and 1", "probabilities": "(Z, Y, X) array of values from 0 to 1"}
_RESULTS = {"mask": "(Z, Y, X) bool array", "probabilities": "(Z, Y, X) float32 array"}


@cache
def as_function(operation: Operation) -> Callable[..., NDArray[Any]]:
    """A function with the operation's own arguments, which checks them and runs the step as a strategy would."""
    signature = _signature(operation)
    volume_names = list(signature.parameters)[: len(operation.inputs)]

    def function(*args: Any, **kwargs: Any) -> NDArray[Any]:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{operation.name}({', '.join(signature.parameters)}): {error}") from None
        volumes = {kind: given.pop(name) for kind, name in zip(operation.input_kinds, volume_names, strict=True)}
        with naming(operation.name):
            step = Step(operation.name, tuple(operation.fill(given).items()), operation)
            before = _state(**volumes)
        after = run_chain([step], before)
        return _owned(after.probabilities, before.probabilities) if after.mask is None else after.mask.unpack()

    function.__name__ = function.__qualname__ = operation.name
    function.__module__ = f"{__name__.partition('.')[0]}.ops"
    function.__doc__ = _docstring(operation, volume_names)
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


def _state(probabilities: ArrayLike | None = None, mask: ArrayLike | None = None) -> State:
    if mask is None:
        return State(given_probabilities(as_array(probabilities)))
    packed = as_mask(mask)
    if probabilities is None:  # the step reads only their shape
        return State(np.broadcast_to(np.float32(0), packed.shape), packed)
    state = State(given_probabilities(probabilities), packed)
    if state.probabilities.shape != packed.shape:
        raise InputError(f"the mask has shape {packed.shape}, but the probabilities have {state.probabilities.shape}")
    return state


def as_mask(array: ArrayLike) -> BitMask:
    """A caller's mask. Anything with more than two values is refused, since cutting it would be a guess."""
    volume = as_array(array)
    if volume.ndim != 3 or not volume.size or volume.dtype.kind not in "biuf":
        raise InputError(f"expected a (z, y, x) mask, not {volume.dtype} values of shape {volume.shape}")
    if volume.dtype == np.bool_:
        return BitMask.pack(volume)
    mask, top = BitMask.where(volume, np.not_equal, 0), volume.max()
    if mask.any() and not (top in (1, 255) and mask == BitMask.where(volume, np.equal, top)):
        raise InputError(
            f"takes a mask, but got {volume.dtype} values from {volume.min():.3g} to {top:.3g}; "
            "pass `probabilities > 0.5` or `label == 1`"
        )
    return mask


def _owned(result: Probabilities, given: Probabilities) -> Probabilities:
    """The result as an array that the caller may write to without changing their input."""
    owner = result.base
    if np.may_share_memory(result, given) or not (isinstance(owner, np.ndarray) and owner.flags.writeable):
        return result.copy()
    result.flags.writeable = True
    return result


def _signature(operation: Operation) -> inspect.Signature:
    declared = inspect.signature(operation.function).parameters
    hints = {name: _hint(parameter) for name, parameter in operation.parameters.items()}
    arguments = [argument.replace(annotation=hints.get(name, ArrayLike)) for name, argument in declared.items()]
    return inspect.Signature(arguments, return_annotation=Mask if operation.gives == "mask" else Probabilities)


def _hint(parameter: Parameter) -> Any:
    return parameter.type if parameter.range or parameter.type is bool else Literal[parameter.choices]


def _docstring(operation: Operation, volume_names: list[str]) -> str:
    lines = [inspect.getdoc(operation.function) or "", "", "Parameters", "----------"]
    lines += [f"{name} : {_VOLUMES[kind]}" for name, kind in zip(volume_names, operation.input_kinds, strict=True)]
    lines += [f"{name} : {parameter.valid}" for name, parameter in operation.parameters.items()]
    return "\n".join([*lines, "", "Returns", "-------", _RESULTS[operation.gives]])

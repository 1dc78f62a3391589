"""An operation's parameters, read from its signature."""

import inspect
import math
import sys
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args, get_origin

import numpy as np

from ..errors import InputError, known_name

Value = bool | int | float | str


@dataclass(frozen=True)
class Range:
    """A number's valid values, used as `radius: Annotated[int, Range(0, 16, search=(1, 4))] = 2`.

    Parameters
    ----------
    low, high : float
        The ends, which are valid too.
    search : (float, float), optional
        What a sweep searches by default. Without it, a sweep keeps the parameter's default.
    step : float, optional
        The grid that a sweep stays on, so that trials can share work.
    log : bool
        Whether a sweep searches on a logarithmic scale.
    """

    low: float
    high: float
    search: tuple[float, float] | None = None
    step: float | None = None
    log: bool = False


UNBOUNDED = Range(-math.inf, math.inf)
"""Of a number that declares no range. A sweep searches it only where the config gives it values."""

SheetSize = Annotated[int, Range(1, 10**9)]
"""The size from which a component counts as a sheet."""


@dataclass(frozen=True)
class Parameter:
    """Either a number with a `range`, or one of `choices` (from `bool` or `Literal`)."""

    name: str
    type: type
    default: Value
    range: Range | None = None
    choices: tuple[Value, ...] = ()

    @classmethod
    def declared(cls, parameter: inspect.Parameter, hint: Any) -> "Parameter":
        name, default = parameter.name, parameter.default
        base, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
        ranges = [note for note in notes if isinstance(note, Range)]
        if default is inspect.Parameter.empty:
            raise InputError(f"the parameter {name!r} needs a default")
        if base is None:
            base = type(default)
        if base is bool:
            declared = cls(name, bool, default, choices=(False, True))
        elif get_origin(base) is Literal:
            declared = cls(name, type(default), default, choices=get_args(base))
        elif base in (int, float) and isinstance(default, int | float):
            declared = cls(name, base, base(default), ranges[0] if ranges else UNBOUNDED)
        else:
            raise InputError(f"make {name!r} an int, a float, a bool or a Literal[...], with a default of that type")
        searched = declared.range.search if declared.range else None
        for value in (default, *(searched or ())):
            declared.check(value)
        return declared

    @property
    def valid(self) -> str:
        """The valid values, in words."""
        if self.range is None:
            return ", ".join(str(c).lower() if self.type is bool else str(c) for c in self.choices)
        if self.range == UNBOUNDED:
            return "any whole number" if self.type is int else "any number"
        low, high = (f"{end:,.0f}" if self.type is int else f"{end:g}" for end in (self.range.low, self.range.high))
        return f"{low} to {high}"

    def check(self, value: Any) -> Value:
        """The value in the parameter's own type, or an error that gives the valid ones."""
        if isinstance(value, np.generic):
            value = value.item()
        if self.range is None:
            if isinstance(value, str) and self.type is str:
                return known_name(self.name, value, [str(choice) for choice in self.choices])
            if value in self.choices and isinstance(value, bool) == (self.type is bool):
                return self.choices[self.choices.index(value)]
            raise InputError(f"{self.name} must be one of {self.valid}, not {value!r}")
        is_number = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max
        if is_number and self.range.low <= value <= self.range.high:
            if self.type is float:
                return float(value)
            if float(value).is_integer():
                return int(value)
        kind = "a whole number" if self.type is int else "a number"
        limits = "" if self.range == UNBOUNDED else f" from {self.valid}"
        raise InputError(f"{self.name} must be {kind}{limits}, not {value!r}")

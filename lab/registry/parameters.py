"""An operation's parameters, read from its signature."""

import inspect
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Annotated, Any, Literal, get_args, get_origin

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
        if base is bool:
            declared = cls(name, bool, default, choices=(False, True))
        elif get_origin(base) is Literal:
            declared = cls(name, type(default), default, choices=get_args(base))
        elif base in (int, float) and ranges:
            declared = cls(name, base, base(default), ranges[0])
        else:
            raise InputError(f"annotate {name!r} as bool, Literal[...] or Annotated[int or float, Range(low, high)]")
        searched = declared.range.search if declared.range else None
        for value in (default, *(searched or ())):
            declared.check(value)
        return declared

    @property
    def valid(self) -> str:
        """The valid values, in words."""
        if self.range is None:
            return ", ".join(str(c).lower() if self.type is bool else str(c) for c in self.choices)
        low, high = (f"{end:,.0f}" if self.type is int else f"{end:g}" for end in (self.range.low, self.range.high))
        return f"{low} to {high}"

    def check(self, value: object) -> Value:
        """The value in the parameter's own type, or an error that gives the valid ones."""
        if self.range is None:
            if isinstance(value, str) and self.type is str:
                return known_name(self.name, value, [str(choice) for choice in self.choices])
            if value in self.choices and isinstance(value, bool) == (self.type is bool):
                return self.choices[self.choices.index(value)]
            raise InputError(f"{self.name} must be one of {self.valid}, not {value!r}")
        if isinstance(value, Real) and not isinstance(value, bool) and self.range.low <= value <= self.range.high:  # type: ignore[operator]
            if self.type is float:
                return float(value)
            if isinstance(value, Integral) or float(value).is_integer():
                return int(float(value))
        kind = "a whole number" if self.type is int else "a number"
        raise InputError(f"{self.name} must be {kind} from {self.valid}, not {value!r}")

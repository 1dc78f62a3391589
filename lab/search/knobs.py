"""One thing that a sweep may vary, and the values that it may take."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import Field, StrictBool

from ..errors import InputError
from ..io.documents import Document, Schema
from ..registry.parameters import Parameter, Value


@dataclass(frozen=True)
class Knob:
    name: str
    distribution: CategoricalDistribution | FloatDistribution | IntDistribution
    start: Value
    """Its value in a chain's first trial. A named strategy's own value may lie between those of the distribution."""

    @classmethod
    def among(cls, name: str, choices: Sequence[Value], start: Value | None = None) -> "Knob":
        return cls(name, CategoricalDistribution(tuple(dict.fromkeys(choices))), choices[0]).starting_near(start)

    def starting_near(self, value: Value | None) -> "Knob":
        if isinstance(self.distribution, CategoricalDistribution) and value not in self.distribution.choices:
            return self
        return replace(self, start=nearest(self.distribution, value))

    @property
    def is_fixed(self) -> bool:
        return self.distribution.single()

    @property
    def size(self) -> float:
        """How many values it has; infinite for a range without a step."""
        if isinstance(range_ := self.distribution, CategoricalDistribution):
            return len(range_.choices)
        if range_.step:
            return round((range_.high - range_.low) / range_.step) + 1
        return 1 if self.is_fixed else math.inf

    def moved(self, value: Any, rng: np.random.Generator) -> Any:
        """Another of its values: any other choice, or a number that is more often near than far."""
        if isinstance(range_ := self.distribution, CategoricalDistribution):
            others = [choice for choice in range_.choices if choice != value]
            return others[rng.integers(len(others))]
        share = rng.choice([-1, 1]) * math.exp(rng.uniform(math.log(0.03), math.log(0.7)))
        if range_.log:
            return nearest(range_, value * (range_.high / range_.low) ** share)
        return nearest(
            range_, value + math.copysign(max(abs(share) * (range_.high - range_.low), range_.step or 0), share)
        )

    def value_at(self, index: int) -> Any:
        if isinstance(range_ := self.distribution, CategoricalDistribution):
            return range_.choices[index]
        return round(range_.low + index * (range_.step or 0), 10)


def nearest(distribution: BaseDistribution, value: Any) -> Any:
    """The distribution's value nearest to `value`, without the stray digits of floating point."""
    if not isinstance(distribution, FloatDistribution | IntDistribution):
        return value
    low, high, step = distribution.low, distribution.high, distribution.step
    value = round(low + round((value - low) / step) * step, 10) if step else float(f"{value:.4g}")
    return min(max(value, low), high)


class _Span(Schema):
    min: Any
    max: Any
    step: Annotated[float, Field(gt=0, strict=True)] | None = None
    log: StrictBool | None = None


def default_knob(name: str, parameter: Parameter, start: Value) -> Knob:
    """The operation's own search range, stretched to reach `start`. Far outside it, `start` is kept as deliberate."""
    if parameter.range is None:
        return Knob.among(name, parameter.choices, start)
    if parameter.range.search and isinstance(start, int | float):
        low, high = parameter.range.search
        step, log = parameter.range.step, parameter.range.log
        if 2 * low - high <= start <= 2 * high - low and (start > 0 or not log):
            if step and start < low and not log:
                low = max(parameter.range.low, round(low - step * math.ceil(round((low - start) / step, 6)), 10))
            return Knob(name, _numbers(parameter.type, min(low, start), max(high, start), step, log), start)
    return Knob.among(name, [start])


def read_knob(name: str, parameter: Parameter, data: object, document: Document, *place: str | int) -> Knob:
    """A value, a list of values, or `{min: , max: , step: , log: }`."""
    with document.at(*place):
        if isinstance(data, Mapping):
            return Knob(name, _read_span(parameter, data), parameter.default).starting_near(parameter.default)
        choices = data if isinstance(data, list | tuple) else [data]
        if not choices:
            raise InputError("the list of values is empty")
        return Knob.among(name, [parameter.check(choice) for choice in choices], parameter.default)


def _read_span(parameter: Parameter, data: Mapping[str, Any]) -> FloatDistribution | IntDistribution:
    if parameter.range is None:
        raise InputError(f"{parameter.name} is not a number; list the values to try, from: {parameter.valid}")
    span = Document(Path("a range is {min: , max: } and optionally step or log"), data).validate(_Span)
    low, high = float(parameter.check(span.min)), float(parameter.check(span.max))
    if low > high:
        raise InputError(f"min ({span.min}) is above max ({span.max})")
    log = parameter.range.log and low > 0 and not span.step if span.log is None else span.log
    if log and (span.step or low <= 0):
        raise InputError("a log range needs a min above 0, and takes no step")
    if parameter.type is int and span.step and not span.step.is_integer():
        raise InputError(f"the step of {parameter.name} must be a whole number, not {span.step}")
    usual = parameter.range.step
    fits = usual and round((high - low) / usual, 6).is_integer()
    return _numbers(parameter.type, low, high, span.step or (usual if fits else None), log)


def _numbers(kind: type, low: float, high: float, step: float | None, log: bool) -> FloatDistribution | IntDistribution:
    step = None if log else step
    if step:
        high = round(low + step * math.floor(round((high - low) / step, 6)), 10)
    if kind is int:
        return IntDistribution(int(low), int(high), log=log, step=int(step or 1))
    return FloatDistribution(low, high, log=log, step=step)

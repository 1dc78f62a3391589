"""The search space: chains whose steps may be optional or alternatives, and the values that each parameter may take."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from ..registry.operation import Operation
from ..registry.parameters import Value
from ..strategy.chain import Step, Strategy
from ..volumes.fusion import Fusion


@dataclass(frozen=True)
class Variable:
    """One thing that a sweep may vary, and the values that it may take."""

    name: str
    distribution: CategoricalDistribution | FloatDistribution | IntDistribution
    start: Value
    """Its value in a chain's first trial. A named strategy's own value may lie between those of the distribution."""

    @classmethod
    def among(cls, name: str, choices: Sequence[Value], start: Value | None = None) -> "Variable":
        return cls(name, CategoricalDistribution(tuple(dict.fromkeys(choices))), choices[0]).starting_near(start)

    def starting_near(self, value: Value | None) -> "Variable":
        if isinstance(self.distribution, CategoricalDistribution) and value not in self.distribution.choices:
            return self
        return replace(self, start=nearest(self.distribution, value))

    @property
    def is_fixed(self) -> bool:
        return self.distribution.single()

    @property
    def size(self) -> float:
        """How many values it has; infinite for a range without a step."""
        range_ = self.distribution
        if isinstance(range_, CategoricalDistribution):
            return len(range_.choices)
        if range_.step:
            return round((range_.high - range_.low) / range_.step) + 1
        return 1 if self.is_fixed else math.inf

    def allows(self, value: Any) -> bool:
        """Whether the value lies in its range, on a step or not."""
        range_ = self.distribution
        if isinstance(range_, CategoricalDistribution):
            return value in range_.choices
        return bool(range_.low <= value <= range_.high) or value == self.start

    def distance(self, one: Any, other: Any) -> float:
        """How far apart two of its values are, from 0 to 1."""
        range_ = self.distribution
        if one == other:
            return 0.0
        if isinstance(range_, CategoricalDistribution) or one is None or other is None:
            return 1.0
        if range_.log:
            return abs(math.log(one / other)) / math.log(range_.high / range_.low)
        return float(abs(one - other) / (range_.high - range_.low))

    def value_at(self, index: int) -> Any:
        range_ = self.distribution
        if isinstance(range_, CategoricalDistribution):
            return range_.choices[index]
        return round(range_.low + index * (range_.step or 0), 10)


def nearest(distribution: BaseDistribution, value: Any) -> Any:
    """The distribution's value nearest to `value`, without the stray digits of floating point."""
    if not isinstance(distribution, FloatDistribution | IntDistribution):
        return value
    low, high, step = distribution.low, distribution.high, distribution.step
    value = round(low + round((value - low) / step) * step, 10) if step else float(f"{value:.4g}")
    return min(max(value, low), high)


@dataclass(frozen=True)
class StepSpace:
    """An operation with a variable for each parameter."""

    operation: Operation
    variables: Mapping[str, Variable]


@dataclass(frozen=True)
class Branch:
    """A choice between runs of steps, one of which may be empty."""

    variable: Variable
    options: Mapping[Value, tuple["Node", ...]]


Node = StepSpace | Branch


@dataclass(frozen=True)
class FusionSpace:
    how: Variable
    weights: Mapping[str, Variable]

    @property
    def variables(self) -> list[Variable]:
        return [self.how, *self.weights.values()]

    def build(self, value_of: Callable[[Variable], Any]) -> Fusion:
        how, weights = value_of(self.how), {name: value_of(variable) for name, variable in self.weights.items()}
        # Equal fusions get one form, so that they count as repeats.
        alone = sum(map(bool, weights.values())) == 1
        if alone or how in ("max", "min"):
            weights = {name: float(bool(weight)) for name, weight in weights.items()}
        return Fusion.of("mean" if alone else how, weights)


@dataclass(frozen=True)
class Point:
    """A strategy, and the values of the variables that led to it."""

    chain: str
    parameters: dict[str, Value]
    strategy: Strategy


@dataclass(frozen=True)
class Chain:
    name: str
    nodes: tuple[Node, ...]
    fusion: FusionSpace | None

    def point(self, choose: Callable[[Variable], Any]) -> Point:
        """Ask `choose` for each variable that matters. Raises `InputError` if an operation refuses the combination."""
        parameters: dict[str, Value] = {}

        def value_of(variable: Variable) -> Any:
            return variable.start if variable.is_fixed else parameters.setdefault(variable.name, choose(variable))

        def steps(nodes: Sequence[Node]) -> Iterator[Step]:
            for node in nodes:
                if isinstance(node, Branch):
                    yield from steps(node.options[value_of(node.variable)])
                else:
                    values = node.operation.fill(
                        {name: value_of(variable) for name, variable in node.variables.items()}
                    )
                    yield Step(node.operation.name, tuple(values.items()), node.operation)

        fusion = self.fusion.build(value_of) if self.fusion else None
        return Point(self.name, parameters, Strategy(self.name, tuple(steps(self.nodes)), fusion))

    def point_near(self, values: Mapping[str, Value]) -> Point:
        """The point with these values, and the starting value of any other variable."""
        return self.point(lambda variable: values.get(variable.name, variable.start))

    def locate(self, strategy: Strategy) -> Point | None:
        """The strategy as a point of this chain, if it is one."""
        fused: dict[str, Value] = {}
        if self.fusion and strategy.fusion:
            weights = dict(strategy.fusion.weights)
            fused = {variable.name: weights.get(name, 0.0) for name, variable in self.fusion.weights.items()}
            fused[self.fusion.how.name] = (
                strategy.fusion.how if len(strategy.fusion.sources) > 1 else self.fusion.how.start
            )
            if not all(variable.allows(fused[variable.name]) for variable in self.fusion.variables):
                return None
        for values in _matches(self.nodes, strategy.steps):
            point = self.point_near(fused | values)
            if point.strategy == strategy:
                return point
        return None

    def walk(self) -> Iterator[Node]:
        """Every node, on every branch."""
        pending = list(reversed(self.nodes))
        while pending:
            node = pending.pop()
            yield node
            if isinstance(node, Branch):
                pending += reversed([inner for option in node.options.values() for inner in option])

    @property
    def variables(self) -> list[Variable]:
        variables = self.fusion.variables if self.fusion else []
        for node in self.walk():
            variables += [node.variable] if isinstance(node, Branch) else node.variables.values()
        return variables

    def early_values(self, point: Point) -> dict[str, Value] | None:
        """Those of a point's parameters that the last first stage depends on: points that agree in them share it.

        None if no step has stages, or nothing is left to vary after that one.
        """
        so_far = self.fusion.variables if self.fusion else []
        early = None
        pending = list(reversed(self.nodes))
        while pending:
            node = pending.pop()
            if isinstance(node, Branch):
                so_far.append(node.variable)
                pending += reversed(node.options[point.parameters.get(node.variable.name, node.variable.start)])
                continue
            if node.operation.stages:
                early = [*so_far, *(node.variables[name] for name in node.operation.early_parameters)]
            so_far += node.variables.values()
        values = {v.name: point.parameters[v.name] for v in early or () if not v.is_fixed}
        return values if early and len(values) < len(point.parameters) else None

    @property
    def size(self) -> float:
        """How many combinations it has."""
        return _size(self._factors)

    def point_at(self, index: int) -> Point:
        """The combination of that number."""
        return self.point_near(_values_at(self._factors, index))

    @property
    def _factors(self) -> list[Variable | Branch]:
        return [*(self.fusion.variables if self.fusion else []), *_factors(self.nodes)]


def _matches(nodes: Sequence[Node], steps: Sequence[Step]) -> Iterator[dict[str, Value]]:
    """The values of the variables under which `nodes` give `steps`."""
    if not nodes:
        if not steps:
            yield {}
        return
    node, *rest = nodes
    if isinstance(node, Branch):
        for label, option in node.options.items():
            yield from ({node.variable.name: label} | values for values in _matches([*option, *rest], steps))
    elif steps and steps[0].name == node.operation.name:
        given = [(node.variables[name], value) for name, value in steps[0].values]
        if all(variable.allows(value) for variable, value in given):
            own = {variable.name: value for variable, value in given}
            yield from (own | values for values in _matches(rest, steps[1:]))


def _factors(nodes: Sequence[Node]) -> list[Variable | Branch]:
    factors: list[Variable | Branch] = []
    for node in nodes:
        factors += [node] if isinstance(node, Branch) else node.variables.values()
    return factors


def _size(factors: Sequence[Variable | Branch]) -> float:
    return math.prod(
        sum(_size(_factors(option)) for option in factor.options.values())
        if isinstance(factor, Branch)
        else factor.size
        for factor in factors
    )


def _values_at(factors: Sequence[Variable | Branch], index: int) -> dict[str, Value]:
    values = {}
    for factor in factors:
        index, digit = divmod(index, int(_size([factor])))
        if isinstance(factor, Variable):
            values[factor.name] = factor.value_at(digit)
            continue
        for label, option in factor.options.items():
            if digit < (size := int(_size(_factors(option)))):
                values |= {factor.variable.name: label} | _values_at(_factors(option), digit)
                break
            digit -= size
    return values

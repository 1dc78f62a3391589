"""The search space: chains whose steps may be optional or alternatives, and whose parameters are knobs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..registry.operation import Operation
from ..registry.parameters import Value
from ..strategy.chain import Step, Strategy
from ..volumes.fusion import Fusion
from .knobs import Knob


@dataclass(frozen=True)
class OpenStep:
    """An operation with a knob for each parameter."""

    operation: Operation
    knobs: Mapping[str, Knob]


@dataclass(frozen=True)
class Branch:
    """A choice between runs of steps, one of which may be empty."""

    knob: Knob
    options: Mapping[Value, tuple["Node", ...]]


Node = OpenStep | Branch


@dataclass(frozen=True)
class OpenFusion:
    how: Knob
    weights: Mapping[str, Knob]

    @property
    def knobs(self) -> list[Knob]:
        return [self.how, *self.weights.values()]

    def build(self, value_of: Callable[[Knob], Any]) -> Fusion:
        how, weights = value_of(self.how), {name: value_of(knob) for name, knob in self.weights.items()}
        # Equal fusions get one form, so that they count as repeats.
        alone = sum(map(bool, weights.values())) == 1
        if alone or how in ("max", "min"):
            weights = {name: float(bool(weight)) for name, weight in weights.items()}
        return Fusion.of("mean" if alone else how, weights)


@dataclass(frozen=True)
class Point:
    """A strategy, and the values of the knobs that led to it."""

    chain: str
    parameters: dict[str, Value]
    strategy: Strategy


@dataclass(frozen=True)
class Chain:
    name: str
    nodes: tuple[Node, ...]
    fusion: OpenFusion | None
    has_start: bool
    """Whether it builds on a named strategy, whose own values deserve the first trial."""

    def point(self, choose: Callable[[Knob], Any]) -> Point:
        """Ask `choose` for each knob that matters. Raises `InputError` if an operation refuses the combination."""
        parameters: dict[str, Value] = {}

        def value_of(knob: Knob) -> Any:
            return knob.start if knob.is_fixed else parameters.setdefault(knob.name, choose(knob))

        def steps(nodes: Sequence[Node]) -> Iterator[Step]:
            for node in nodes:
                if isinstance(node, Branch):
                    yield from steps(node.options[value_of(node.knob)])
                else:
                    values = node.operation.fill({name: value_of(knob) for name, knob in node.knobs.items()})
                    yield Step(node.operation.name, tuple(values.items()), node.operation)

        fusion = self.fusion.build(value_of) if self.fusion else None
        return Point(self.name, parameters, Strategy(self.name, tuple(steps(self.nodes)), fusion))

    def walk(self) -> Iterator[Node]:
        """Every node, on every branch."""
        pending = list(reversed(self.nodes))
        while pending:
            yield (node := pending.pop())
            if isinstance(node, Branch):
                pending += reversed([inner for option in node.options.values() for inner in option])

    @property
    def knobs(self) -> list[Knob]:
        knobs = self.fusion.knobs if self.fusion else []
        for node in self.walk():
            knobs += [node.knob] if isinstance(node, Branch) else node.knobs.values()
        return knobs

    @property
    def size(self) -> float:
        """How many combinations it has."""
        return _size(self._factors)

    def values_at(self, index: int) -> dict[str, Value]:
        """The knobs' values in the combination of that number."""
        return _values_at(self._factors, index)

    @property
    def _factors(self) -> list[Knob | Branch]:
        return [*(self.fusion.knobs if self.fusion else []), *_factors(self.nodes)]


def _factors(nodes: Sequence[Node]) -> list[Knob | Branch]:
    factors: list[Knob | Branch] = []
    for node in nodes:
        factors += [node] if isinstance(node, Branch) else node.knobs.values()
    return factors


def _size(factors: Sequence[Knob | Branch]) -> float:
    return math.prod(
        sum(_size(_factors(option)) for option in factor.options.values())
        if isinstance(factor, Branch)
        else factor.size
        for factor in factors
    )


def _values_at(factors: Sequence[Knob | Branch], index: int) -> dict[str, Value]:
    values = {}
    for factor in factors:
        index, digit = divmod(index, int(_size([factor])))
        if isinstance(factor, Knob):
            values[factor.name] = factor.value_at(digit)
            continue
        for label, option in factor.options.items():
            if digit < (size := int(_size(_factors(option)))):
                values |= {factor.knob.name: label} | _values_at(_factors(option), digit)
                break
            digit -= size
    return values

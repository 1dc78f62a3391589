"""Reading the chains that a config asks to search."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from optuna.distributions import FloatDistribution, IntDistribution
from pydantic import Field, StrictBool

from ..errors import InputError, known_name, plain_name
from ..io.documents import Document, Place, Schema
from ..registry.operation import Operation, VolumeKind
from ..registry.parameters import UNBOUNDED, Parameter, Range, Value
from ..strategy.catalogue import MAX_STEPS, find_strategy
from ..strategy.chain import Strategy, next_kind, require_mask, split_step
from ..volumes.cases import check_fusion
from ..volumes.fusion import WAYS, Fusion
from .space import Branch, Chain, FusionSpace, Node, StepSpace, Variable

_log = logging.getLogger(__name__)

_MOST_STEPS = 10**6
_WAY = Parameter("how", str, "mean", choices=WAYS)
_WEIGHT = Parameter("weight", float, 1.0, Range(0, 1e6, search=(0, 1), step=0.1))


class _Span(Schema):
    min: Any
    max: Any
    step: Annotated[float, Field(gt=0, strict=True)] | None = None
    log: StrictBool | None = None


def default_variable(name: str, parameter: Parameter, start: Value) -> Variable:
    """The operation's own search range, stretched to reach `start`. Far outside it, `start` is kept as deliberate."""
    if parameter.range is None:
        return Variable.among(name, parameter.choices, start)
    if parameter.range.search and isinstance(start, int | float):
        low, high = parameter.range.search
        step, log = parameter.range.step, parameter.range.log
        if 2 * low - high <= start <= 2 * high - low and (start > 0 or not log):
            if step and start < low and not log:
                low = max(parameter.range.low, round(low - step * math.ceil(round((low - start) / step, 6)), 10))
            return Variable(name, _numbers(parameter.type, min(low, start), max(high, start), step, log), start)
    return Variable.among(name, [start])


def read_variable(name: str, parameter: Parameter, data: object, document: Document, *place: str | int) -> Variable:
    """A value, a list of values, or `{min: , max: , step: , log: }`."""
    with document.at(*place):
        if isinstance(data, Mapping):
            return Variable(name, _read_span(parameter, data), parameter.default).starting_near(parameter.default)
        choices = data if isinstance(data, list | tuple) else [data]
        if not choices:
            raise InputError("the list of values is empty")
        return Variable.among(name, [parameter.check(choice) for choice in choices], parameter.default)


def _read_span(parameter: Parameter, data: Mapping[str, Any]) -> FloatDistribution | IntDistribution:
    if parameter.range is None:
        raise InputError(f"{parameter.name} is not a number; list the values to try, from: {parameter.valid}")
    span = Document(Path("a range is {min: , max: } and optionally step or log"), data).validate(_Span)
    low, high = float(parameter.check(span.min)), float(parameter.check(span.max))
    if low > high:
        raise InputError(f"min ({span.min}) is above max ({span.max})")
    log = span.log
    if log is None:
        log = parameter.range.log and low > 0 and not span.step
    if log and (span.step or low <= 0):
        raise InputError("a log range needs a min above 0, and takes no step")
    if parameter.type is int and span.step and not span.step.is_integer():
        raise InputError(f"the step of {parameter.name} must be a whole number, not {span.step}")
    if span.step and (high - low) / span.step > _MOST_STEPS:
        raise InputError(f"a step of {span.step:g} gives over {_MOST_STEPS:,} values; widen it, or leave it out")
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


class _FusionEntry(Schema):
    how: Any = ("mean", "logit")
    weights: dict[str, Any] | None = None


def read_fusion(data: object, sources: Sequence[str], document: Document) -> FusionSpace | None:
    """Several sources are fused by default, with every weight searched."""
    with document.at("fusion"):
        if len(sources) == 1:
            if data is not None:
                raise InputError("there is only one source to fuse; write `predictions: {name: path, name: path}`")
            return None
        entry = Document(Path("write it as {how: , weights: }"), data or {}).validate(_FusionEntry)
    weights = {name: default_variable(f"fusion.weight.{name}", _WEIGHT, 1.0) for name in sorted(sources)}
    for given, values in (entry.weights or {}).items():
        with document.at("fusion", "weights", given):
            name = known_name("source", given, sources)
        weights[name] = read_variable(weights[name].name, _WEIGHT, values, document, "fusion", "weights", given)
    return FusionSpace(read_variable("fusion.how", _WAY, entry.how, document, "fusion", "how"), weights)


def find_for_sources(name: str, folder: Path, sources: Sequence[str]) -> Strategy:
    strategy = find_strategy(name, folder)
    check_fusion(strategy.fusion, sources)
    return strategy


class ChainReader:
    """Reads one chain. A variable is named `prefix`, operation, parameter: `hysteresis.low`, `threshold#2.level`."""

    def __init__(self, document: Document, sources: Sequence[str], prefix: str) -> None:
        self.strategies: list[Strategy] = []
        """The named strategies that it builds on."""
        self._document, self._sources, self._prefix = document, sources, prefix
        self._uses: Counter[str] = Counter()
        self._kind: set[VolumeKind] = {"probabilities"}

    def read(self, name: str, steps: object, fusion: FusionSpace | None, place: Place) -> Chain:
        nodes = self._nodes(steps, place)
        with self._document.at(*place):
            for kind in sorted(self._kind):
                require_mask(kind)
        own = next((strategy.fusion for strategy in self.strategies if strategy.fusion), None)
        return Chain(name, nodes, _starting_at(fusion, own) if fusion and own else fusion)

    def _nodes(self, data: object, place: Place) -> tuple[Node, ...]:
        """One step, or a list of them."""
        if isinstance(data, list | tuple):
            return tuple(node for index, item in enumerate(data) for node in self._nodes(item, (*place, index)))
        if isinstance(data, Strategy):
            self.strategies.append(data)
            return tuple(self._step(step.operation, {}, step.parameters, place) for step in data.steps)
        if isinstance(data, Mapping) and len(data) == 1:
            ((key, inner),) = data.items()
            match plain_name(str(key)):
                case "optional":
                    return (self._optional(inner, (*place, key)),)
                case "one_of":
                    return (self._one_of(inner, (*place, key)),)
                case "strategy":
                    with self._document.at(*place):
                        named = find_for_sources(str(inner), self._document.path.parent, self._sources)
                    return self._nodes(named, place)
        with self._document.at(*place):
            operation, given = split_step(data)
        return (self._step(operation, given, {}, place),)

    def _step(
        self, operation: Operation, given: Mapping[str, Any], own: Mapping[str, Value], place: Place
    ) -> StepSpace:
        with self._document.at(*place):
            self._kind = {next_kind(kind, operation) for kind in sorted(self._kind)}
            label = self._label(operation.name)
        variables = {
            name: default_variable(f"{label}.{name}", parameter, own.get(name, parameter.default))
            for name, parameter in operation.parameters.items()
        }
        if operation.safeguard:  # its switches guard against faults that the search cases may not show
            switches = [name for name, parameter in operation.parameters.items() if parameter.type is bool]
            variables |= {name: Variable.among(variables[name].name, [variables[name].start]) for name in switches}
        for key, values in given.items():
            with self._document.at(*place, operation.name, key):
                parameter = operation.parameter(key)
            name = parameter.name
            variables[name] = read_variable(
                variables[name].name, parameter, values, self._document, *place, operation.name, key
            )
        for name in operation.parameters.keys() - {operation.parameter(key).name for key in given}:
            if operation.parameters[name].range == UNBOUNDED:
                message = "%s is not searched, because it has no Range. To search it, list its values in the config."
                _log.warning(message, variables[name].name)
        return StepSpace(operation, variables)

    def _optional(self, data: object, place: Place) -> Branch:
        before = self._kind
        nodes = self._nodes(data, place)
        self._kind = self._kind | before
        with self._document.at(*place):
            return Branch(Variable.among(self._label(f"use_{_title(nodes)}"), [False, True]), {False: (), True: nodes})

    def _one_of(self, data: object, place: Place) -> Branch:
        if not isinstance(data, list | tuple) or not data:
            raise InputError(f"{self._document.where(place)}: list the steps to choose between, each after a dash")
        before, after = self._kind, set[VolumeKind]()
        options: dict[Value, tuple[Node, ...]] = {}
        for index, item in enumerate(data):
            self._kind = before
            nodes = self._nodes(item, (*place, index))
            after |= self._kind
            options[f"{_title(nodes)}#{index + 1}" if _title(nodes) in options else _title(nodes)] = nodes
        self._kind = after
        with self._document.at(*place):
            return Branch(Variable.among(self._label("one_of"), list(options)), options)

    def _label(self, name: str) -> str:
        self._uses[name] += 1
        if self._uses.total() > 2 * MAX_STEPS:
            raise InputError(f"over the limit of {2 * MAX_STEPS} steps and choices in one chain")
        return f"{self._prefix}{name}" + (f"#{self._uses[name]}" if self._uses[name] > 1 else "")


def _title(nodes: Sequence[Node]) -> str:
    if not nodes:
        return "nothing"
    return nodes[0].operation.name if isinstance(nodes[0], StepSpace) else nodes[0].variable.name.rpartition(".")[2]


def _starting_at(fusion: FusionSpace, own: Fusion) -> FusionSpace:
    """The same variables, starting from a strategy's own fusion as far as they can."""
    weights = dict(own.weights)
    variables = {name: variable.starting_near(weights.get(name, 0.0)) for name, variable in fusion.weights.items()}
    return replace(fusion, how=fusion.how.starting_near(own.how), weights=variables)

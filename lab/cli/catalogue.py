"""`sheetlab operations` and `sheetlab strategies`."""

from inspect import getdoc
from itertools import groupby
from math import inf
from textwrap import fill
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ..errors import known_name
from .options import Json
from .output import print_json, say

if TYPE_CHECKING:
    from ..registry.operation import Operation
    from ..registry.parameters import Parameter


def operations(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Describe this operation alone, in full.")] = None,
    module: Annotated[
        list[str] | None, Option(metavar="FILE", help="Run this Python module, and list its operations too.")
    ] = None,
    json: Json = False,
) -> None:
    """List the operations, with their parameters."""
    from ..strategy.catalogue import list_operations

    listed = list_operations(module or ())
    if name:
        by_name = {operation.name: operation for operation in listed}
        operation = by_name[known_name("operation", name, by_name)]
        if json:
            print_json(_operation_data(operation))
        else:
            _say_operation(operation)
        return
    if json:
        print_json([_operation_data(operation) for operation in listed])
        return
    for family, members in groupby(listed, lambda operation: operation.family):
        say(f"{family.upper()}\n")
        for operation in members:
            _say_entry(f"{operation.name} ({operation.takes} -> {operation.gives})", operation.summary)
            for parameter in operation.parameters.values():
                say(f"    {describe(parameter)}")
            say()


def _say_operation(operation: "Operation") -> None:
    from ..strategy.chain import Step

    say(f"{operation.name} ({operation.takes} -> {operation.gives})\n")
    for paragraph in (getdoc(operation.function) or "").split("\n\n"):
        say(fill(" ".join(paragraph.split()), 100) + "\n")
    for parameter in operation.parameters.values():
        say(f"  {describe(parameter)}")
    values = Step.of(operation.name).parameters
    in_yaml = ", ".join(
        f"{key}: {str(value).lower() if isinstance(value, bool) else value}" for key, value in values.items()
    )
    in_python = [*operation.input_kinds, *(f"{key}={value!r}" for key, value in values.items())]
    say(f"\nIn a strategy file:  - {operation.name}" + (f": {{{in_yaml}}}" if values else ""))
    say(f"In Python:           sheetlab.ops.{operation.name}({', '.join(in_python)})")


def strategies(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Describe this strategy alone.")] = None,
    json: Json = False,
) -> None:
    """List the named strategies, with their steps."""
    from ..strategy.catalogue import list_strategies, named_strategy

    listed = [named_strategy(name)] if name else list_strategies()
    if json:
        data = [{**strategy.to_data(), "family": strategy.family} for strategy in listed]
        print_json(data[0] if name else data)
        return
    for family, members in groupby(listed, lambda strategy: strategy.family):
        say(f"{family.upper()}\n")
        for strategy in members:
            _say_entry(strategy.name, strategy.description)
            for step in strategy.steps:
                say(f"    {step}")
            say()


def describe(parameter: "Parameter") -> str:
    """For example `level = 0.5 (0 to 1; searched 0.2 to 0.8)`."""
    search = parameter.range and parameter.range.search
    searched = f"; searched {search[0]:,g} to {search[1]:,g}" if search else ""
    default = str(parameter.default).lower() if parameter.type is bool else parameter.default
    return f"{parameter.name} = {default} ({parameter.valid}{searched})"


def _say_entry(title: str, text: str) -> None:
    say(title)
    if text:
        say(fill(text, 100, initial_indent="  ", subsequent_indent="  "))


def _operation_data(operation: "Operation") -> dict[str, Any]:
    parameters = operation.parameters.values()
    return {
        "name": operation.name,
        "family": operation.family,
        "description": operation.summary,
        "takes": operation.takes,
        "gives": operation.gives,
        "reach": operation.reach_for({parameter.name: parameter.default for parameter in parameters}),
        "parameters": [
            {"name": parameter.name, "type": parameter.type.__name__, "default": parameter.default}
            | _valid_values(parameter)
            for parameter in parameters
        ],
    }


def _valid_values(parameter: "Parameter") -> dict[str, Any]:
    if parameter.range is None:
        return {"choices": parameter.choices}
    return {key: None if value in (-inf, inf) else value for key, value in vars(parameter.range).items()}

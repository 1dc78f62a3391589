"""Reading a plan, which people may have edited."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, StrictInt

from ..errors import known_name, plain_name
from ..io.documents import Document, Schema
from ..strategy.catalogue import find_strategy, named_strategies, names_a_file
from ..strategy.chain import Strategy, StrategyEntry
from .chooser import Chooser
from .learning import Validation
from .plan import FORMAT, Entry, Plan

BUILT_IN = Path(__file__).with_name("built_in_plan.yaml")
"""The plan for users who have no run. `python -m benchmarks.fit_built_in_plan` makes it."""


def _by_case_id(value: Any) -> Any:
    for key in value if isinstance(value, Mapping) else ():
        if not isinstance(key, str):
            raise ValueError(f"put the case id {key} in quotes: without them YAML may change it, as 007 becomes 7")
    return {} if value is None else value


class _Entry(Schema):
    strategy: str
    reason: str | None = None
    checksum: StrictInt | None = None


_EntryOrName = Annotated[
    _Entry, BeforeValidator(lambda value: {"strategy": value} if isinstance(value, str) else value)
]


class _PlanFile(Schema):
    format: Literal[1] = 1
    name: str = ""
    verdict: str = ""
    cases: Annotated[Mapping[str, _EntryOrName], BeforeValidator(_by_case_id)] = {}
    single_best: str
    strategies: Mapping[str, StrategyEntry] = {}
    chooser: Chooser | None = None
    validation: Validation | None = None
    learned_from: Annotated[Mapping[str, StrictInt], BeforeValidator(_by_case_id)] = {}


def is_plan(document: Document) -> bool:
    keys = {plain_name(str(key)) for key in document.data}
    return "single_best" in keys or ("steps" not in keys and bool(keys & {"cases", "chooser"}))


def read_plan(document: Document) -> Plan:
    """A name is one of the plan's own strategies or, failing that, a registered one or a file beside the plan."""
    document.check_format(FORMAT)
    file = document.validate(_PlanFile)
    strategies: dict[str, Strategy] = {
        name: replace(entry.build(document, "strategies", name, name=name), name=name)
        for name, entry in file.strategies.items()
    }

    def resolve(name: str, *place: str) -> str:
        if name not in strategies:
            with document.at(*place):
                if not names_a_file(name):
                    name = _spelling(name, strategies)
                if name not in strategies:
                    strategies[name] = replace(find_strategy(name, document.path.parent), name=name)
        return name

    single_best = resolve(file.single_best, "single_best")
    for name in file.chooser.offsets if file.chooser else ():
        strategies[name] = strategies[resolve(name, "chooser", "offsets", name)]
    cases = {
        case: Entry(resolve(entry.strategy, "cases", case), entry.reason or "", entry.checksum)
        for case, entry in file.cases.items()
    }
    return Plan(
        name=file.name or document.path.stem,
        strategies=strategies,
        single_best=single_best,
        chooser=file.chooser,
        cases=cases,
        verdict=file.verdict,
        validation=file.validation,
        learned_from=dict(file.learned_from),
    )


def _spelling(name: str, own: Mapping[str, Strategy]) -> str:
    return known_name("strategy", name, [*own, *named_strategies()])

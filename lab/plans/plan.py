"""A plan: a strategy for each known case and a chooser for all others, and its file, which people may edit."""

import logging
import os
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from numpy.typing import ArrayLike
from pydantic import BeforeValidator, StrictInt

from ..errors import InputError, known_name, plain_name, some
from ..io.claim import Kind
from ..io.display import html_table
from ..io.documents import MAX_BYTES, Document, Schema, to_yaml
from ..io.files import PathLike, write_text
from ..kernels.bits import BitMask, Mask
from ..kernels.histograms import Tally
from ..morphology.features import checksum, kind_of, mask_features, prediction_measures
from ..strategy.cache import StepCache
from ..strategy.catalogue import (
    StrategyEntry,
    find_strategy,
    named_strategies,
    named_strategy,
    names_a_file,
    read_strategy,
)
from ..strategy.chain import StepLike, Strategy, fused
from ..volumes.fusion import Fusion
from ..volumes.listing import Listing, case_id
from .chooser import Choice, Chooser

FORMAT = 1
BUILT_IN = Path(__file__).with_name("built_in_plan.yaml")
"""The plan for users who have no run. `python -m benchmarks.fit_built_in_plan` makes it."""

_HEADING = "# A sheetlab plan. A case's strategy may be changed to any name or file.\n"
_log = logging.getLogger(__name__)

_SINGLE_BEST = "The single best strategy; choosing by case is not known to do better."
_NOTHING_TO_CHOOSE = {
    "empty": "The prediction is empty, so the strategy makes no difference.",
    "constant": "Every voxel has the same probability, so no strategy can find sheets in it.",
}


class Validation(Schema):
    """Official means over the cases learned from. The first two are cross-validated, picking of strategies included."""

    single_best: float
    chooser: float
    hindsight: float
    """Each case's best among all the candidates."""
    interval: tuple[float, float]
    """95%, for `chooser` less `single_best`."""
    cases: int
    folds: int
    grouped: bool


@dataclass(frozen=True)
class Plan:
    """Calling it on probabilities gives a bool mask, as calling a strategy does."""

    name: str
    strategies: Mapping[str, Strategy]
    """Every strategy that the other fields name."""
    single_best: str
    chooser: Chooser | None = None
    """Without one, a case that has no entry gets the single best."""
    cases: Mapping[str, Choice] = field(default_factory=dict)
    verdict: str = ""
    """Whether choosing by case is worth it, in a sentence or two."""
    validation: Validation | None = None
    learned_from: Mapping[str, int] = field(default_factory=dict)
    """The checksum of each prediction whose scores made the plan, by case id."""

    def __call__(self, probabilities: ArrayLike | Mapping[str, ArrayLike]) -> Mask:
        # Given several sources, the chooser looks at their plain mean, as it did in the sweep.
        even = Fusion.of("mean", dict.fromkeys(probabilities, 1)) if isinstance(probabilities, Mapping) else None
        cache = StepCache(lambda fusion: fused(probabilities, fusion or even))
        return cache.run(self.choose(cache)).mask.unpack()

    def __repr__(self) -> str:
        return f"<Plan {self.name!r}: {len(self.cases)} cases, choosing among {', '.join(self.strategies)}>"

    def _repr_html_(self) -> str:
        rows = [[case, entry.strategy, entry.reason] for case, entry in self.cases.items()]
        return html_table(["case", "strategy", "reason"], rows, [self.verdict])

    def choose(self, cache: StepCache) -> Strategy:
        """The entry for this very prediction, under any id, or else what `decide` says."""
        if len(self.strategies) == 1:
            return self.strategies[self.single_best]
        found = checksum(cache.probabilities())
        entry = self.cases.get(cache.case_id or "")
        if entry and entry.checksum in (found, None):
            if entry.checksum is None:
                _log.warning(
                    "Case %r gets %r by its id alone: its entry has no checksum.", cache.case_id, entry.strategy
                )
            return self.strategies[entry.strategy]
        same = next((other for other in self.cases.values() if other.checksum == found), None)
        chosen = (same or self.decide(cache)).strategy
        if entry and entry.strategy != chosen:
            message = "Case %r gets %r, not %r: the plan's entry was made for another prediction with this id."
            _log.warning(message, cache.case_id, chosen, entry.strategy)
        return self.strategies[chosen]

    def decide(self, cache: StepCache) -> Choice:
        """Choose from the prediction alone, whatever the entries say. This runs each of the chooser's strategies."""
        tally = Tally.of(cache.probabilities())
        kind = kind_of(tally)
        if kind in _NOTHING_TO_CHOOSE:
            return Choice(strategy=self.single_best, reason=_NOTHING_TO_CHOOSE[kind])
        choice = Choice(strategy=self.single_best, reason=_SINGLE_BEST)
        if self.chooser:
            prediction = prediction_measures(tally, BitMask.above(cache.probabilities(), 0.5))
            outputs = {}
            for name in self.chooser.offsets:
                strategy = self.strategies[name]
                outputs[name] = mask_features(cache.run(strategy).mask, cache.probabilities(strategy.fusion))
            choice = self.chooser.choose(prediction, outputs)
        if kind == "binary":
            return Choice(
                strategy=choice.strategy, reason=f"Already a mask, so no threshold changes it. {choice.reason}"
            )
        return choice

    def caveats(self, checksums: Mapping[str, int]) -> list[str]:
        """What to know about scores on the predictions with these checksums, by case id."""
        known = set(self.learned_from.values())
        seen = {case for case, found in checksums.items() if found in known}
        namesakes = (checksums.keys() & self.learned_from.keys()) - seen
        notes = []
        if seen:
            count = f"{len(seen)} of these {len(checksums)} cases"
            notes.append(f"The plan {self.name!r} learned from {count}, so expect less on new ones.")
            if tested := self.validation:
                fair = tested.chooser if self.chooser else tested.single_best
                notes[-1] += f" Cross-validated on all its {tested.cases} cases, it scored {fair:.4f}."
        if namesakes:
            notes.append(
                f"The plan {self.name!r} was fitted to other predictions with the ids of {len(namesakes)} of these "
                "cases; if the labels are the same, they are not new to it."
            )
        return notes

    def to_yaml(self, folder: Path) -> str:
        """The text of its file, for one that lies in `folder`."""
        data = {
            "format": FORMAT,
            "name": self.name,
            "verdict": self.verdict,
            "cases": {case: _without_blanks(entry.model_dump()) for case, entry in self.cases.items()},
        }
        rest = {
            "single_best": self.single_best,
            "strategies": {
                name: _without_blanks(strategy.to_data(folder.resolve()) | {"name": ""})
                for name, strategy in self.strategies.items()
            },
            "chooser": self.chooser and self.chooser.model_dump(mode="json"),
            "validation": self.validation and self.validation.model_dump(mode="json"),
            "learned_from": dict(self.learned_from),
        }
        return _HEADING + to_yaml(_without_blanks(data), inline=False) + to_yaml(_without_blanks(rest))

    def save(self, path: PathLike) -> None:
        write_text(Path(path), self.to_yaml(Path(path).resolve().parent))


def _is_unedited_format_1(path: Path) -> bool:
    """Before outputs had records, a plan's first line held a checksum of the rest."""
    with path.open(encoding="utf-8", errors="replace") as file:
        heading, _, text = file.read(MAX_BYTES).partition("\n")
    return heading.startswith(f"# A sheetlab plan ({zlib.crc32(text.encode()):08x})")


PLAN = Kind("a plan", is_unrecorded=_is_unedited_format_1)


def _without_blanks(data: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in data.items() if value not in (None, "", {})}


def _by_case_id(value: Any) -> Any:
    for key in value if isinstance(value, Mapping) else ():
        if not isinstance(key, str):
            raise ValueError(f"put the case id {key} in quotes: without them YAML may change it, as 007 becomes 7")
    return {} if value is None else value


_EntryOrName = Annotated[
    Choice, BeforeValidator(lambda value: {"strategy": value} if isinstance(value, str) else value)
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
                    name = known_name("strategy", name, [*strategies, *named_strategies()])
                if name not in strategies:
                    strategies[name] = replace(find_strategy(name, document.path.parent), name=name)
        return name

    single_best = resolve(file.single_best, "single_best")
    for name in file.chooser.offsets if file.chooser else ():
        strategies[name] = strategies[resolve(name, "chooser", "offsets", name)]
    cases = {
        case: entry.model_copy(update={"strategy": resolve(entry.strategy, "cases", case)})
        for case, entry in file.cases.items()
    }
    name = file.name or document.path.stem
    return Plan(name, strategies, single_best, file.chooser, cases, file.verdict, file.validation, file.learned_from)


Recipe = Strategy | Plan
"""What `score` and `apply` run."""


def load_strategy(strategy: PathLike | Recipe | list[StepLike]) -> Recipe:
    """Load a strategy or a plan.

    Parameters
    ----------
    strategy
        A registered name, a strategy file, a plan's file, or a list of steps as for `Strategy.of`.
        One that is loaded already comes back as it is.

    Returns
    -------
    Strategy or Plan
        Calling it on probabilities gives a bool mask.
    """
    if isinstance(strategy, Strategy | Plan):
        return strategy
    if not isinstance(strategy, str | os.PathLike):
        return Strategy.of(strategy)
    if not names_a_file(strategy):
        return named_strategy(str(strategy))
    document = Document.read(Path(strategy))
    return read_plan(document) if is_plan(document) else read_strategy(document)


def load_by_name(given: PathLike | Recipe | Iterable[PathLike | Recipe]) -> dict[str, Recipe]:
    """One or several strategies or plans, each under the name that it was given by."""
    recipes: dict[str, Recipe] = {}
    for item in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        recipe = load_strategy(item)
        name = recipe.name if recipe is item else str(item)
        if recipes.setdefault(name, recipe) != recipe:
            raise InputError(f"two different strategies are both named {name!r}; rename one")
    return recipes


def fusions_of(recipe: Recipe) -> list[Fusion | None]:
    """The fusion of each strategy that it may run."""
    strategies = [recipe] if isinstance(recipe, Strategy) else recipe.strategies.values()
    return [strategy.fusion for strategy in strategies]


def check_entries(recipe: Recipe, listing: Listing) -> None:
    """An entry without a checksum goes by its id alone, so one whose id is mistyped would be passed over in silence."""
    if isinstance(recipe, Strategy):
        return
    ids = {case for volumes in listing.volumes.values() for case in volumes}
    spellings = {_plain_id(case): case for case in ids}
    unused = [case for case, entry in recipe.cases.items() if entry.checksum is None and case not in ids]
    for case in unused:
        if meant := spellings.get(_plain_id(case)):
            raise InputError(f"the plan {recipe.name!r} has an entry for {case!r}, which is no case; write {meant!r}")
    if unused:
        _log.warning("The plan %r has entries for %s, but no prediction has such an id.", recipe.name, some(unused))


def _plain_id(case: str) -> str:
    return plain_name(case_id(case.strip())).lstrip("0")

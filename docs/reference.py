"""The text of api.md, from the docstrings of everything that `sheetlab` exports. `regenerate.py` writes it."""

import ast
import dataclasses
import inspect
import pydoc
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import sheetlab

SECTIONS = {
    "Arrays": "read show score Scorer Meter whole_sheets locate_faults trace_sheets open_submission",
    "Strategies": "load_strategy Strategy Step list_strategies list_operations operation Range",
    "Commands": "score_cases analyze audit sweep rerank build_report recommend apply export_sheets ingest predict demo",
    "Results": "Score Run",
    "Errors": "SheetlabError InputError",
}
RESULTS = (
    "api.sheets.Sheets sheets.table.Sheet sheets.surfaces.Surface metrics.whole_sheets.WholeSheets "
    "analysis.comparison.Comparison analysis.comparison.StrategyScores metrics.bootstrap.Gain "
    "analysis.description.Analysis analysis.audit.Audit analysis.audit.AuditedLabel sheets.mending.LabelFault "
    "sheets.faults.Fault plans.plan.Plan api.apply.Applied api.arrays.Submission"
)
"""Classes that calls return, and that nobody needs to import."""
DESCRIBED_BY_HAND = {"ops", "challenges", "Mask", "Probabilities"}

INTERNAL = (
    "among apply_command call caveats choose close_ups decide distributions features operation origin results "
    "reweighted table to_data to_yaml"
)
"""Members that only sheetlab's own modules use."""

HEADING = re.compile(r"^(\w+)\n-{3,}\n", re.MULTILINE)


def reference() -> str:
    exported = [name for name in sheetlab.__all__ if name not in DESCRIBED_BY_HAND]
    sections = {title: [name for name in names.split() if name in exported] for title, names in SECTIONS.items()}
    sections["Other calls"] = [name for name in exported if not any(name in names for names in sections.values())]
    entries = {title: [getattr(sheetlab, name) for name in names] for title, names in sections.items() if names}
    entries["Results"] += [pydoc.locate(f"sheetlab.{path}") for path in RESULTS.split()]

    lines = ["| Section | Names |", "|---|---|"]
    for title, items in entries.items():
        lines.append(f"| {title} | {', '.join(f'[`{i.__name__}`](#{anchor(i, entries)})' for i in items)} |")
    for title, items in entries.items():
        lines += ["", f"## {title}"]
        for item in items:
            lines += ["", f"### {item.__name__}", ""]
            if title not in ("Results", "Errors") and item is not sheetlab.Step:
                lines += [
                    "```text",
                    *textwrap.wrap(call_text(f"sheetlab.{item.__name__}", item), 110, subsequent_indent="    "),
                    "```",
                    "",
                ]
            lines += markdown(
                inspect.getdoc(item) if item.__doc__ and not item.__doc__.startswith(f"{item.__name__}(") else ""
            )
            if inspect.isclass(item):
                lines += members(item)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).rstrip() + "\n"


def anchor(item: Any, entries: dict[str, list[Any]]) -> str:
    """As GitHub makes it: `score` and `Score` differ only by a number."""
    headings = [heading for title, items in entries.items() for heading in (title, *(i.__name__ for i in items))]
    earlier = [heading.lower() for heading in headings[: headings.index(item.__name__)]].count(item.__name__.lower())
    return item.__name__.lower() + (f"-{earlier}" if earlier else "")


def call_text(name: str, function: Any) -> str:
    """The signature without annotations, which the tables give in plainer words."""
    shown = [
        argument.replace(
            annotation=argument.empty,
            default=... if callable(argument.default) and argument.default is not argument.empty else argument.default,
        )
        for argument in inspect.signature(function).parameters.values()
        if argument.name != "self"
    ]
    return f"{name}{inspect.Signature(shown)}".replace("Ellipsis", "...")


def markdown(docstring: str | None) -> list[str]:
    """A NumPy-style docstring."""
    summary, *parts = HEADING.split(docstring or "")
    lines = [summary.strip(), ""]
    for title, body in zip(parts[::2], parts[1::2], strict=True):
        if title in ("Parameters", "Attributes"):
            lines += [f"| {title[:-1]} | Meaning |", "|---|---|"]
            for head, text in definitions(body):
                names, _, kind = head.partition(" : ")
                meaning = f"*{kind}.* {text}" if kind else text
                lines.append(f"| {', '.join(f'`{name}`' for name in names.split(', '))} | {meaning.strip()} |")
        elif title in ("Returns", "Raises"):
            lines += [f"{title} `{head}`. {text}".strip() for head, text in definitions(body)]
        elif title == "Examples":
            lines += ["```pycon", body.strip().replace("  # doctest: +SKIP", ""), "```"]
        else:
            lines.append(body.strip())
        lines.append("")
    return lines


def definitions(body: str) -> Iterator[tuple[str, str]]:
    for block in re.split(r"\n(?=\S)", body.strip()):
        head, _, text = block.partition("\n")
        yield head, " ".join(text.split())


def members(owner: type) -> list[str]:
    """Its public fields, properties and methods, unless its own docstring covers them."""
    covered = {
        name for head, _ in definitions(inspect.getdoc(owner) or "") for name in head.split(" : ")[0].split(", ")
    }
    described = field_docstrings(owner)
    details = []
    for name, member in vars(owner).items():
        function = member.__func__ if isinstance(member, classmethod | staticmethod) else member
        if (
            name.startswith("_")
            or name in covered
            or name in INTERNAL.split()
            or not getattr(function, "__doc__", None)
        ):
            continue
        if isinstance(member, property | cached_property):
            described[name] = inspect.getdoc(member)
        elif inspect.isfunction(function):
            call = call_text(name, getattr(owner, name))
            if HEADING.search(text := inspect.getdoc(function)):
                details += [f"**`{owner.__name__}.{call}`**", "", *markdown(text)]
            else:
                described[call] = text
    rows = [
        f"| `{name}` | {' '.join(text.split())} |"
        for name, text in described.items()
        if name not in {*covered, *INTERNAL.split()}
    ]
    return [*(["| Member | Meaning |", "|---|---|", *rows, ""] if rows else []), *details]


def field_docstrings(owner: type) -> dict[str, str]:
    """The strings under a dataclass's fields, which Python itself does not keep."""
    if not dataclasses.is_dataclass(owner):
        return {}
    (definition,) = ast.parse(inspect.getsource(owner)).body
    found = {}
    for statement, following in pairwise([*definition.body, None]):
        if isinstance(statement, ast.AnnAssign) and not statement.target.id.startswith("_"):
            is_text = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            kind = ast.unparse(statement.annotation).replace("|", "or").replace("'", "")
            found[statement.target.id] = f"`{kind}`. {following.value.value}" if is_text else f"`{kind}`"
    return found

"""The errors that users are meant to read.

A message reads "file: cause; remedy". It names options as Python does, in backticks: `encoding=`, `overwrite=True` or
`sheetlab.ingest(fuse='mean')`. The command line turns those into its own flags when it prints them.
"""

import difflib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice


class SheetlabError(Exception):
    """A failure whose message says all there is to say: the command line prints it without a traceback."""


class InputError(SheetlabError, ValueError):
    """Bad input. The message names the file, the cause and, where there is one, the remedy."""


@contextmanager
def naming(name: object) -> Iterator[None]:
    """Put a file's name before an `InputError` raised in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


@contextmanager
def remedying(remedy: str, *, when: str) -> Iterator[None]:
    """Give an `InputError` from the block another remedy, if its own mentions `when` and so is of no use here."""
    try:
        yield
    except InputError as error:
        cause, _, own = str(error).partition("; ")
        raise InputError(f"{cause}; {remedy if when in own else own}" if own else cause) from None


def plain_name(name: str) -> str:
    """A name without the differences that typing brings: letter case, hyphens and spaces."""
    return name.strip().lower().replace("-", "_").replace(" ", "_")


def some(names: Collection[str]) -> str:
    """The first few names, quoted, and how many more there are."""
    shown = [repr(name) for name in islice(names, 5)]
    return ", ".join(shown) + (f" and {len(names) - len(shown)} more" if len(names) > len(shown) else "")


def unknown_name(what: str, name: str, known: Collection[str]) -> str:
    """Say that `name` is no known `what`, and offer the nearest name or else all of them."""
    nearest = difflib.get_close_matches(plain_name(name), known, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from: {', '.join(sorted(known)) or '(none)'}"
    return f"unknown {what} {name!r}; {hint}"


def known_name(what: str, name: str, known: Collection[str]) -> str:
    """The member of `known` that `name` spells, however it is typed."""
    if name in known:
        return name
    for candidate in known:
        if plain_name(candidate) == plain_name(name):
            return candidate
    raise InputError(unknown_name(what, name, known))

"""The command line: argument parsing and printing only.

A command imports what it runs inside its function, so that `--help` stays instant.
"""

import atexit
import gc
import io
import os
import sys
import threading
from functools import cache
from typing import Annotated

import typer

from ..errors import SheetlabError
from ..io.heap import own_process
from . import analyze, audit, catalogue, challenge, score, sweep, volumes
from .output import complain, say

_START_SECONDS = 2.0

app = typer.Typer(
    help="Find the best post-processing for 3D predictions of papyrus surfaces.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"sheetlab {version('sheetlab')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


app.command()(sweep.demo)
app.command()(score.score)
app.command()(catalogue.operations)
app.command()(catalogue.strategies)
app.command()(sweep.sweep)
app.command()(sweep.rerank)
app.command()(sweep.report)
app.add_typer(challenge.app, name="challenge")
app.command()(analyze.analyze)
app.command()(audit.audit)
app.command()(analyze.recommend)
app.command()(volumes.apply)
app.command()(volumes.sheets)
app.command()(volumes.ingest)
app.command()(volumes.predict)


@cache
def _start_quickly() -> None:
    # What imports make lives to the end, and looking through it for garbage is a large part of a short command.
    gc.set_threshold(20_000, 20, 20)
    gc.disable()
    resume = threading.Timer(_START_SECONDS, gc.enable)
    resume.daemon = True
    resume.start()
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # or its idle threads spin on the cores that ours need
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # looking for them reads every package's metadata


def main() -> None:
    _start_quickly()
    own_process()
    if isinstance(sys.stdout, io.TextIOWrapper):  # an id may have letters that the terminal's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="sheetlab")
    except SheetlabError as error:
        complain(str(error))
        sys.exit(1)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename and error.strerror else str(error))
        sys.exit(1)

"""The command line: argument parsing and printing only.

A command imports what it runs inside its function, so that `--help` stays instant.
"""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from ..errors import SheetlabError
from . import analyze, audit, catalogue, challenge, score, sweep, volumes
from .output import complain, say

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


def main() -> None:
    # What imports make lives to the end, and looking through it for garbage is a large part of a short command.
    gc.set_threshold(20_000, 20, 20)
    atexit.register(gc.freeze)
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

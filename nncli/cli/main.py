"""This module is the entry point of `nncli`. It registers the commands and reports their errors."""

import gc
import glob
import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from nncli import __version__
from nncli.cli import errors
from nncli.cli.explain_command import explain
from nncli.cli.generate_command import generate
from nncli.cli.init_command import init
from nncli.cli.inspect_command import inspect
from nncli.cli.language_commands import layers, schema
from nncli.cli.recipe_commands import search, train, validate
from nncli.cli.result_commands import compare, evaluate, export, predict
from nncli.cli.serve_command import serve
from nncli.cli.terminal import discard
from nncli.diagnostics import NncliError

_CLOSED_PIPE = 128 + 13  # as if SIGPIPE had ended it


class _Commands(TyperGroup):
    """This group of all commands turns their errors into messages and exit codes."""

    def invoke(self, ctx: Any) -> None:
        """Run a command. An error that the user can fix is shown without a traceback."""
        try:
            try:
                super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            discard(sys.stdout)
            raise typer.Exit(_CLOSED_PIPE) from None
        except (NncliError, OSError, MemoryError) as error:
            errors.show(errors.diagnostics_of(error))
            raise typer.Exit(1) from None


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"nncli {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train neural networks from YAML."""


_RUN_COMMANDS = (evaluate, predict, explain, compare, generate, serve, export)
for _command in (init, train, search, validate, inspect, *_RUN_COMMANDS, layers, schema):
    app.command()(_command)


def _expanded(words: list[str]) -> list[str]:
    """Do for Windows, whose shells expand nothing, what a user expects of `~` and of wildcards.

    Only commands that take many paths get their matches. In any other, a glob names one source.
    """
    words = [os.path.expanduser(x) if x[:2] in ("~/", "~\\") else x for x in words]  # noqa: PTH111
    if words[:1] not in (["validate"], ["compare"]):
        return words
    return [each for word in words for each in sorted(glob.glob(word)) or [word]]  # noqa: PTH207


def main() -> None:
    """Set up stdout and the garbage collector, and run the command in `sys.argv`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Files and pipes get UTF-8 in any locale, so that a label is written as it was read.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    # Imports and graphs make many objects and little garbage, so collecting often is wasted time.
    gc.set_threshold(100_000)
    try:
        app(_expanded(sys.argv[1:]) if sys.platform == "win32" else None, prog_name="nncli")
    finally:
        gc.freeze()  # skips the last collection, at exit

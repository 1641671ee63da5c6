"""The commands and their options. Each imports its work when it runs, so `--help` is quick."""

import gc
import io
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from nncli import __version__
from nncli.cli.compare_command import compare
from nncli.cli.export_command import export
from nncli.cli.generate_command import generate
from nncli.cli.init_command import init
from nncli.cli.inspect_command import inspect
from nncli.cli.options import AsJson, Plugins, RunPath, Sets, Withs, print_json, repeatable
from nncli.diagnostics import NncliError

_CLOSED_PIPE = 128 + 13  # as if SIGPIPE had ended it


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> None:
        """What the user can mend is reported without a traceback."""
        try:
            try:
                super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            from nncli.cli.terminal import discard

            discard(sys.stdout)
            raise typer.Exit(_CLOSED_PIPE) from None
        except (NncliError, OSError, MemoryError) as error:
            from nncli.cli import errors

            errors.show(errors.diagnostics_of(error))
            raise typer.Exit(1) from None


app = typer.Typer(
    cls=_Commands,
    help="Train neural networks from YAML.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class ReportFormat(StrEnum):
    text = "text"
    json = "json"
    github = "github"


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
    pass


app.command()(init)


@app.command()
def train(
    recipe: Annotated[Path, typer.Argument(help="A YAML recipe.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: a new folder under runs/.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the folder's checkpoint, if it has one.")
    ] = False,
    sets: Sets = None,
    withs: Withs = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Train a recipe into a run folder."""
    from nncli import api
    from nncli.cli.progress import Progress
    from nncli.cli.tables import show_summary

    with Progress() as progress:
        overrides = api.Overrides(sets or (), withs or ())
        summary = api.train(recipe, overrides, out=out, resume=resume, listener=progress)
    if "rank" not in summary:
        (print_json if as_json else show_summary)(summary)
    if "signal" in summary:
        raise typer.Exit(128 + summary["signal"])


@app.command()
def validate(
    recipes: Annotated[list[Path], typer.Argument(metavar="RECIPE...", help="YAML recipes.")],
    no_data: Annotated[bool, typer.Option("--no-data", help="Open no data file.")] = False,
    format: Annotated[ReportFormat, typer.Option(help="How to report.")] = ReportFormat.text,
    sets: Sets = None,
    withs: Withs = None,
    plugins: Plugins = None,
) -> None:
    """Check keys, names, selectors, shapes and data, and report every error at once."""
    from nncli import api
    from nncli.cli import errors
    from nncli.cli.terminal import say

    records, found = [], []
    for recipe in recipes:
        diagnostics = api.validate(recipe, api.Overrides(sets or (), withs or ()), data=not no_data)
        found += diagnostics
        records += [errors.as_record(each, str(recipe)) for each in errors.in_order(diagnostics)]
        if format == "text" and all(each.severity == "warning" for each in diagnostics):
            say(f"{recipe}: ok")
    if format == "text":
        errors.show(list(dict.fromkeys(found)))
    elif format == "json":
        print_json(records)
    else:
        sys.stdout.writelines(f"{errors.as_annotation(record)}\n" for record in records)
    raise typer.Exit(int(any(each.severity == "error" for each in found)))


app.command()(inspect)


@app.command()
def evaluate(
    run: RunPath,
    data: Annotated[
        Path | None, typer.Argument(help="Default: the test split, else the validation split.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="train, valid or test.")] = None,
    sums: Annotated[
        list[str] | None, repeatable("--sum", "NAME=EXPR", "Add an expression up over the rows.")
    ] = None,
    sets: Sets = None,
    withs: Withs = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Score a trained model."""
    from nncli import api
    from nncli.cli.progress import Progress
    from nncli.cli.tables import show_evaluation

    if data and split:
        raise typer.BadParameter("give DATA or --split, not both")
    overrides = api.Overrides(sets or (), withs or ())
    result = api.evaluate(run, data, overrides, split=split, sums=sums or (), listener=Progress())
    if result:
        (print_json if as_json else show_evaluation)(result)


@app.command()
def predict(
    run: RunPath,
    data: Annotated[Path, typer.Argument(help="The rows. Targets may be absent.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .csv, .parquet or .npz. Default: CSV on stdout."),
    ] = None,
    keep: Annotated[
        list[str] | None, repeatable("--keep", "COLUMN", "Copy a column into the result.")
    ] = None,
    outputs: Annotated[
        list[str] | None, repeatable("--output", "NAME=EXPR", "Read any node, not the outputs.")
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Give every class's, not only the winner's.")
    ] = False,
    sets: Sets = None,
    withs: Withs = None,
    plugins: Plugins = None,
) -> None:
    """Give one result for each row, in input order."""
    from nncli import api
    from nncli.cli.progress import Progress
    from nncli.runs.result_files import write_csv, writer_for

    save = writer_for(out, data) if out else None
    columns = api.predict(
        run,
        data,
        api.Overrides(sets or (), withs or ()),
        keep=keep or (),
        outputs=outputs or (),
        probabilities=probabilities,
        listener=Progress(),
    )
    if columns and save and out:
        save(columns, out)
    elif columns:
        write_csv(columns, sys.stdout)


app.command()(compare)
app.command()(generate)
app.command()(export)


@app.command()
def layers(
    type: Annotated[str | None, typer.Argument(help="Show this layer's options.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a reference page.")] = False,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """List the layer types."""
    from nncli.cli.tables import layers_page, show_layer, show_layers
    from nncli.inspection import language

    found = language.layers(type)
    if as_json:
        print_json(found)
    elif markdown:
        print(layers_page(found))
    elif type:
        show_layer(found[0])
    else:
        show_layers(found)


@app.command()
def schema(plugins: Plugins = None) -> None:
    """Print the JSON Schema of recipes, for editors."""
    from nncli.inspection import language

    print_json(language.schema())


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Files and pipes get UTF-8 in any locale, so that a label is written as it was read.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    # Imports and graphs make many objects and little garbage, so collecting often is wasted time.
    gc.set_threshold(100_000)
    try:
        app(prog_name="nncli")
    finally:
        gc.freeze()  # nor need the exit search them

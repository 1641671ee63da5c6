"""The commands and their options. Each imports its work when it runs, so `--help` is quick."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from nncli import __version__
from nncli.diagnostics import Diagnostic, NncliError

app = typer.Typer(
    help="Train neural networks from YAML.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _repeatable(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


Sets = Annotated[
    list[str] | None, _repeatable("--set", "KEY=VALUE", "Change one setting: train.epochs=5.")
]
Withs = Annotated[list[Path] | None, _repeatable("--with", "FILE", "Merge a file over the recipe.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
RunPath = Annotated[
    Path, typer.Argument(metavar="RUN", help="A run folder, or its model.safetensors.")
]


class ReportFormat(StrEnum):
    text = "text"
    json = "json"
    github = "github"


def _print_version(asked: bool) -> None:
    if asked:
        print(f"nncli {__version__}")
        raise typer.Exit


def _print_json(data: Any) -> None:
    from nncli.runs.folder import to_json

    print(to_json(data, indent=2))


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def train(
    recipe: Annotated[Path, typer.Argument(help="A YAML recipe.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: a new folder under runs/.")
    ] = None,
    sets: Sets = None,
    withs: Withs = None,
    as_json: AsJson = False,
) -> None:
    """Train a recipe into a run folder."""
    from nncli import api
    from nncli.cli.progress import Progress
    from nncli.cli.tables import show_summary

    with Progress() as progress:
        overrides = api.Overrides(sets or (), withs or ())
        summary = api.train(recipe, overrides, out=out, listener=progress)
    (_print_json if as_json else show_summary)(summary)
    if "signal" in summary:
        raise typer.Exit(128 + summary["signal"])


@app.command()
def validate(
    recipes: Annotated[list[Path], typer.Argument(metavar="RECIPE...", help="YAML recipes.")],
    no_data: Annotated[bool, typer.Option("--no-data", help="Open no data file.")] = False,
    format: Annotated[ReportFormat, typer.Option(help="How to report.")] = ReportFormat.text,
    sets: Sets = None,
    withs: Withs = None,
) -> None:
    """Check keys, names, selectors, shapes and data, and report every error at once."""
    from nncli import api
    from nncli.cli import errors
    from nncli.cli.terminal import out, plain

    records, found = [], []
    for recipe in recipes:
        diagnostics = api.validate(recipe, api.Overrides(sets or (), withs or ()), data=not no_data)
        found += diagnostics
        records += [errors.as_record(each, str(recipe)) for each in diagnostics]
        if format == "text" and all(each.severity == "warning" for each in diagnostics):
            out.print(plain(f"{recipe}: ok"), soft_wrap=True)
    if format == "text":
        errors.show(list(dict.fromkeys(found)))
    elif format == "json":
        _print_json(records)
    else:
        sys.stdout.writelines(f"{errors.as_annotation(record)}\n" for record in records)
    raise typer.Exit(any(each.severity == "error" for each in found))


@app.command()
def inspect(
    path: Annotated[Path, typer.Argument(metavar="RECIPE|RUN", help="A recipe or a run.")],
    no_timings: Annotated[bool, typer.Option("--no-timings", help="Run nothing.")] = False,
    select: Annotated[
        list[str] | None, _repeatable("--select", "SELECTOR", "Show only these nodes.")
    ] = None,
    stage: Annotated[str | None, typer.Option(help="Default: the first.")] = None,
    code: Annotated[bool, typer.Option("--code", help="Print the generated step.")] = False,
    sets: Sets = None,
    withs: Withs = None,
    as_json: AsJson = False,
) -> None:
    """Show the graph: shapes, parameters, and measured forward and backward times."""
    from nncli import api
    from nncli.cli.model_tree import show_model
    from nncli.cli.progress import Progress

    overrides, runs = api.Overrides(sets or (), withs or ()), not (no_timings or code)
    subject = api.open_for_inspection(path, overrides, stage=stage, data=runs, listener=Progress())
    if code:
        print(api.generated_code(subject), end="")
        return
    model = api.inspect(subject, selectors=select or (), timings=not no_timings)
    (_print_json if as_json else show_model)(model)


@app.command()
def evaluate(
    run: RunPath,
    data: Annotated[
        Path | None, typer.Argument(help="Default: the test split, else the validation split.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="train, valid or test.")] = None,
    sums: Annotated[
        list[str] | None, _repeatable("--sum", "NAME=EXPR", "Add an expression up over the rows.")
    ] = None,
    sets: Sets = None,
    withs: Withs = None,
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
    (_print_json if as_json else show_evaluation)(result)


@app.command()
def predict(
    run: RunPath,
    data: Annotated[Path, typer.Argument(help="The rows. Targets may be absent.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .csv, .parquet or .npz. Default: CSV on stdout."),
    ] = None,
    keep: Annotated[
        list[str] | None, _repeatable("--keep", "COLUMN", "Copy a column into the result.")
    ] = None,
    outputs: Annotated[
        list[str] | None, _repeatable("--output", "NAME=EXPR", "Read any node, not the outputs.")
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Give every class's, not only the winner's.")
    ] = False,
    sets: Sets = None,
    withs: Withs = None,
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
    if save and out:
        save(columns, out)
    else:
        write_csv(columns, sys.stdout)


@app.command()
def layers(
    type: Annotated[str | None, typer.Argument(help="Show this layer's options.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the layer types."""
    from nncli.cli.tables import show_layer, show_layers
    from nncli.inspection import language

    found = language.layers(type)
    if as_json:
        _print_json(found)
    elif type:
        show_layer(found[0])
    else:
        show_layers(found)


@app.command()
def schema() -> None:
    """Print the JSON Schema of recipes, for editors."""
    from nncli.inspection import language

    _print_json(language.schema())


def main() -> None:
    # OpenBLAS's idle threads otherwise spin for so long that they slow the start of a command.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")
    try:
        app(prog_name="nncli")
    except (NncliError, OSError, MemoryError) as error:
        from nncli.cli import errors

        errors.show(_diagnostics(error))
        sys.exit(1)


def _diagnostics(error: NncliError | OSError | MemoryError) -> list[Diagnostic]:
    if isinstance(error, NncliError):
        return error.diagnostics
    if isinstance(error, MemoryError):
        advice = "use a smaller model, a smaller `train.batch`, or more `parallel.shards`"
        return [Diagnostic(f"out of memory. {error}".strip(), help=advice)]
    return [Diagnostic(f"{error.filename}: {error.strerror}" if error.filename else str(error))]

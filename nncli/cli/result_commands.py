"""The commands `nncli evaluate` and `nncli predict`, which apply a trained model to data."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from nncli.cli.options import AsJson, Plugins, RunPath, Sets, Withs, print_json, repeatable


def evaluate(
    run: RunPath,
    data: Annotated[
        Path | None, Argument(help="Default: the test split, else the validation split.")
    ] = None,
    split: Annotated[str | None, Option(help="train, valid or test.")] = None,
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
    from nncli.cli.score_tables import show_evaluation

    if data and split:
        raise BadParameter("give DATA or --split, not both")
    overrides = api.Overrides(sets or (), withs or ())
    result = api.evaluate(run, data, overrides, split=split, sums=sums or (), callback=Progress())
    if result:
        (print_json if as_json else show_evaluation)(result)


def predict(
    run: RunPath,
    data: Annotated[Path, Argument(help="The rows. Targets may be absent.")],
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="A .csv, .parquet or .npz. Default: CSV on stdout."),
    ] = None,
    keep: Annotated[
        list[str] | None, repeatable("--keep", "COLUMN", "Copy a column into the result.")
    ] = None,
    outputs: Annotated[
        list[str] | None, repeatable("--output", "NAME=EXPR", "Read any node, not the outputs.")
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Give every class's, not only the winner's.")
    ] = False,
    sets: Sets = None,
    withs: Withs = None,
    plugins: Plugins = None,
) -> None:
    """Give one result for each row, in input order."""
    from nncli import api
    from nncli.cli.progress import Progress
    from nncli.cli.result_writer import result_writer

    overrides = api.Overrides(sets or (), withs or ())
    write = result_writer(out, run, data, overrides)
    columns = api.predict(
        run,
        data,
        overrides,
        keep=keep or (),
        outputs=outputs or (),
        probabilities=probabilities,
        callback=Progress(),
    )
    if columns:
        write(columns)

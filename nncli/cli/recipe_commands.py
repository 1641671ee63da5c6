"""The commands `nncli train` and `nncli validate`, which take a recipe."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from nncli.cli.options import AsJson, Plugins, Sets, Withs, print_json

ReportFormat = Literal["text", "json", "github"]


def train(
    recipe: Annotated[Path, Argument(help="A YAML recipe.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Default: a new folder under runs/.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on from the folder's checkpoint, if it has one.")
    ] = False,
    sets: Sets = None,
    withs: Withs = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Train a recipe into a run folder."""
    from nncli import api
    from nncli.cli.progress import Progress
    from nncli.cli.score_tables import show_summary

    with Progress() as progress:
        overrides = api.Overrides(sets or (), withs or ())
        summary = api.train(recipe, overrides, out=out, resume=resume, callback=progress)
    if "rank" not in summary:
        (print_json if as_json else show_summary)(summary)
    if "signal" in summary:
        raise Exit(128 + summary["signal"])


def validate(
    recipes: Annotated[list[Path], Argument(metavar="RECIPE...", help="YAML recipes.")],
    no_data: Annotated[bool, Option("--no-data", help="Open no data file.")] = False,
    format: Annotated[ReportFormat, Option(help="How to report.")] = "text",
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
    raise Exit(int(any(each.severity == "error" for each in found)))

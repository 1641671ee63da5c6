"""This module defines `nncli init`, which drafts a recipe for data or copies an example."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from nncli.cli.options import repeatable
from nncli.cli.terminal import say, shell_word

Task = Literal["classification", "regression"]


def init(
    data: Annotated[Path | None, Argument(help="A table, pictures or a text.")] = None,
    target: Annotated[str | None, Option(metavar="COLUMN", help="What to predict.")] = None,
    model: Annotated[
        str | None, Option(metavar="SOURCE", help="Tune a model: hf://owner/name, or a folder.")
    ] = None,
    task: Annotated[Task | None, Option(help="Default: by the target's values.")] = None,
    exclude: Annotated[
        list[str] | None, repeatable("--exclude", "COLUMN", "Leave a column out.")
    ] = None,
    categories: Annotated[
        list[str] | None, repeatable("--category", "COLUMN", "Read a column as labels.")
    ] = None,
    test: Annotated[Path | None, Option(metavar="FILE", help="The test rows.")] = None,
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="Forecast, along this column of times.")
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Forecast each series that it marks.")
    ] = None,
    horizon: Annotated[
        int | None, Option(metavar="N", help="Forecast this many steps ahead.")
    ] = None,
    sets: Annotated[
        list[str] | None, repeatable("--set", "KEY=VALUE", "How to read: data.encoding=cp1252.")
    ] = None,
    example: Annotated[
        str | None, Option(metavar="NAME", help="Copy a shipped recipe with its data.")
    ] = None,
    list_examples: Annotated[bool, Option("--list", help="List the examples.")] = False,
    out: Annotated[
        Path | None, Option(metavar="PATH", help="A folder, or a .yaml file. Default: this folder.")
    ] = None,
) -> None:
    """Draft a recipe for your data, or copy an example."""
    if list_examples or example:
        from nncli.drafting.examples import copy_example, examples

        if any([data, target, model, task, exclude, categories, test, time, group, horizon, sets]):
            raise BadParameter("--example and --list don't go with DATA or its options")
        if list_examples or example == "list":
            found = examples()
            for name, summary in found.items():
                say(f"{name:{max(map(len, found))}}  {summary}")
        elif out and out.suffix in (".yaml", ".yml"):
            raise BadParameter("an example has several files: name a folder", param_hint="--out")
        elif example:
            _show_next(copy_example(example, out or Path()))
        return
    if data is None or not (target or model):
        raise BadParameter("give DATA and --target COLUMN, or --example NAME, or --list")

    from nncli import api
    from nncli.cli.progress import Progress

    init_options = api.InitOptions(
        target or "", task, exclude or (), categories or (), test, time, group, horizon, model
    )
    with Progress() as progress:
        draft = api.init(data, init_options, out=out, sets=sets or (), callback=progress)
    for line in draft.profile.summary():
        say(line)
    _show_next([draft.path])


def _show_next(files: list[Path]) -> None:
    """Print the files that were written, and the command that trains the first."""
    say(f"Wrote {', '.join(map(str, files))}. Next:")
    say(f"  nncli train {shell_word(str(files[0]))}", "bold")

"""This module declares the command-line options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option


def repeatable(name: str, metavar: str, help: str) -> Any:
    """Declare an option that may be given several times."""
    return Option(name, metavar=metavar, help=help, show_default=False)


def _load_plugins(context: Context, files: list[Path] | None) -> list[Path] | None:
    if files and not context.resilient_parsing:  # as it is while a shell completes a word
        from nncli.model.layer_types import plugins

        plugins.load_files(files)
    return files


Sets = Annotated[
    list[str] | None, repeatable("--set", "KEY=VALUE", "Change one setting: train.epochs=5.")
]
Withs = Annotated[list[Path] | None, repeatable("--with", "FILE", "Merge a file over the recipe.")]
Plugins = Annotated[
    list[Path] | None,
    Option(
        "--plugin", metavar="FILE.py", help="Run a file of custom layers.", callback=_load_plugins
    ),
]
"""Parsing the option loads the files, so a command only has to declare it."""
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
RunPath = Annotated[Path, Argument(metavar="RUN", help="A run folder, or its model.safetensors.")]
OutFolder = Annotated[Path | None, Option(metavar="DIR", help="Default: a new folder under runs/.")]
HeldOutData = Annotated[
    Path | None, Argument(help="Default: the test split, else the validation split.")
]


def print_json(data: Any) -> None:
    from nncli.storage.run_folder import to_json

    print(to_json(data, indent=2))

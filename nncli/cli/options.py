"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def repeatable(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


Sets = Annotated[
    list[str] | None, repeatable("--set", "KEY=VALUE", "Change one setting: train.epochs=5.")
]
Withs = Annotated[list[Path] | None, repeatable("--with", "FILE", "Merge a file over the recipe.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
RunPath = Annotated[
    Path, typer.Argument(metavar="RUN", help="A run folder, or its model.safetensors.")
]


def print_json(data: Any) -> None:
    from nncli.runs.folder import to_json

    print(to_json(data, indent=2))

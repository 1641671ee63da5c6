"""The command `nncli compare`, which shows several runs side by side."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from nncli.cli.options import AsJson, print_json


def compare(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Run folders, or their model files.")
    ],
    as_json: AsJson = False,
) -> None:
    """Show runs' scores side by side, with the settings that differ."""
    from nncli import api
    from nncli.cli.comparison_table import show_comparison
    from nncli.cli.progress import Progress

    (print_json if as_json else show_comparison)(api.compare(runs, callback=Progress()))

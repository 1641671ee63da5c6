"""`nncli compare`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from nncli.cli.options import AsJson, print_json

_WIDEST_CELL = 24  # a wider one wraps


def compare(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Run folders, or their model files.")
    ],
    as_json: AsJson = False,
) -> None:
    """Show runs' scores side by side, with the settings that differ."""
    from nncli import api
    from nncli.cli.progress import Progress

    (print_json if as_json else _show)(api.compare(runs, listener=Progress()))


def _show(runs: Sequence[Mapping[str, Any]]) -> None:
    """A run is a column. Those that don't fit the terminal go into a further table."""
    from nncli.cli.tables import show_table
    from nncli.cli.terminal import out, plain, say

    names, lines = [run["run"] for run in runs], _lines(runs)
    widest = max(plain(cell).cell_len for line in (["", *names], *lines) for cell in line[1:])
    room = out.width - max(plain(line[0]).cell_len for line in lines)
    at_once = max(2, room // (min(widest, _WIDEST_CELL) + 2))
    for first in range(0, len(runs), at_once):
        shown = slice(first, first + at_once)
        rows = [[plain(cell) for cell in (line[0], *line[1:][shown])] for line in lines]
        if first:
            say()
        show_table([""], names[shown], rows)
    if len(runs) > 1 and not runs[0]["settings"]:
        say()
        say("Their settings are the same.")


def _lines(runs: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    from nncli.cli.terminal import number

    scores = dict.fromkeys(
        (split, name)
        for split in ("test", "valid", "train")
        for run in runs
        for name in run["metrics"].get(split, ())
    )
    lines = [
        [f"{split} {name}", *(number(run["metrics"].get(split, {}).get(name)) for run in runs)]
        for split, name in scores
    ]
    for fact, form in (("parameters", ","), ("steps", ","), ("seconds", ",.1f")):
        lines.append([fact, *("-" if r[fact] is None else format(r[fact], form) for r in runs)])
    if settings := runs[0]["settings"]:
        lines.append([""] * (1 + len(runs)))
        lines += [[key, *(_setting(run["settings"][key]) for run in runs)] for key in settings]
    return lines


def _setting(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_setting(each)}' for key, each in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_setting, value))}]"
    return "-" if value is None else value if isinstance(value, str) else json.dumps(value)

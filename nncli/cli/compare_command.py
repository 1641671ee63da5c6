"""The command `nncli compare`, which prints a table with a column for each run."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from rich.table import Column, Table
from typer import Argument

from nncli.cli.options import AsJson, print_json
from nncli.cli.terminal import Described, out, plain, say
from nncli.wording import number

_WIDEST_CELL = 20  # a wider one wraps, if that lets more runs stand side by side


def compare(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Run folders, or their model files.")
    ],
    as_json: AsJson = False,
) -> None:
    """Show runs' scores side by side, with the settings that differ."""
    from nncli import api
    from nncli.cli.progress import Progress

    (print_json if as_json else _show_comparison)(api.compare(runs, callback=Progress()))


def _show_comparison(runs: Sequence[Described]) -> None:
    """Print the runs. Those that don't fit the terminal's width go into a further table."""
    lines = [["", *(run["run"] for run in runs)], *_lines(runs)]
    keys, *columns = ([*map(plain, column)] for column in zip(*lines, strict=True))
    left = min(max(key.cell_len for key in keys), out.width // 2)
    widest = max(cell.cell_len for column in columns for cell in column)
    room = out.width - left
    at_once = min(len(runs), max(1, room // (min(widest, _WIDEST_CELL) + 2)))
    for first in range(0, len(runs), at_once):
        shown = columns[first : first + at_once]
        table = Table(Column(width=left, overflow="fold"), box=None, padding=(0, 0, 0, 2))
        table.pad_edge = False
        for name, *_ in shown:
            table.add_column(name, justify="right", overflow="fold", max_width=room // at_once - 2)
        for row in list(zip(keys, *shown, strict=True))[1:]:
            table.add_row(*row)
        if first:
            say()
        out.print(table)
    if len(runs) > 1 and not runs[0]["settings"]:
        say()
        say("Their settings are the same.")


def _lines(runs: Sequence[Described]) -> list[list[str]]:
    """Return the table's rows: scores, sizes and times, and then the settings that differ."""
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
    for fact, form in (("parameters", ","), ("steps", ","), ("workers", ","), ("seconds", ",.1f")):
        lines.append([fact, *("-" if r[fact] is None else format(r[fact], form) for r in runs)])
    if settings := runs[0]["settings"]:
        lines.append([""] * (1 + len(runs)))
        lines += [[key, *(_setting(run["settings"][key]) for run in runs)] for key in settings]
    return lines


def _setting(value: Any) -> str:
    """Format a setting's value as YAML in brackets, without quotes."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_setting(each)}' for key, each in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_setting, value))}]"
    if value is None:
        return "-"
    return value if isinstance(value, str) else json.dumps(value)

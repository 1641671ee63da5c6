"""Tables that fit the terminal."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from rich.table import Table
from rich.text import Text

from nncli.cli.terminal import out, plain

Cells = Sequence[Sequence[Text | str]]


def narrowest(headings: Sequence[str], rows: Cells) -> int:
    """The width of a table in which no cell wraps, with one space between columns."""
    columns = zip_longest(headings, *rows, fillvalue="")
    return sum(max(plain(cell).cell_len for cell in column) + 1 for column in columns) - 1


def show_table(left: Sequence[str], right: Sequence[str], rows: Cells) -> None:
    """Where it is too wide, the text on the left wraps. Nothing is cut off."""
    headings = [*left, *right]
    gap = 2 if narrowest(headings, rows) + len(headings) <= out.width else 1
    table = Table(box=None, padding=(0, gap, 0, 0), pad_edge=False)
    figures_fit = narrowest(right, [row[len(left) :] for row in rows]) + 8 * len(left) < out.width
    for heading in left:
        table.add_column(plain(heading), overflow="fold")
    for heading in right:
        table.add_column(plain(heading), justify="right", overflow="fold", no_wrap=figures_fit)
    for row in rows:
        table.add_row(*row)
    out.print(table)

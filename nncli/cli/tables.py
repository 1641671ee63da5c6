"""This module prints tables that fit the terminal's width."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from rich.table import Table
from rich.text import Text

from nncli.cli.terminal import out, plain

Cells = Sequence[Sequence[Text | str]]
Described = Mapping[str, Any]
"""A result of `nncli.api`, or a part of one, as the data that `--json` prints."""


def narrowest(headings: Sequence[str], rows: Cells) -> int:
    """Return the width of a table in which no cell wraps, with one space between columns."""
    columns = zip_longest(headings, *rows, fillvalue="")
    return sum(max(plain(cell).cell_len for cell in column) + 1 for column in columns) - 1


def show_table(left: Sequence[str], right: Sequence[str], rows: Cells) -> None:
    """Print rows under left-aligned and then right-aligned headings.

    Text wraps, and is never cut.
    """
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

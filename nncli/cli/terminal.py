"""This module prints lines and tables, and never reads the user's text as markup."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import IO, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from nncli.diagnostics import printable
from nncli.wording import number

_PIPED_WIDTH = 200


def discard(stream: IO[str]) -> None:
    """Point a closed pipe at the null device, or Python fails again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def shell_word(text: str) -> str:
    """Quote text for a command that the user may paste. Windows' `cmd` knows no single quotes."""
    return subprocess.list2cmdline([text]) if sys.platform == "win32" else shlex.quote(text)


class _Console(Console):
    """This rich console has no markup, and survives a closed stderr."""

    def __init__(self, *, stderr: bool) -> None:
        # Without these settings rich reads `x[i]` as markup and `:a:` as an emoji.
        super().__init__(markup=False, emoji=False, highlight=False, stderr=stderr)
        if not self.is_terminal and "COLUMNS" not in os.environ:
            self.width = _PIPED_WIDTH

    def on_broken_pipe(self) -> None:
        if not self.stderr:
            raise BrokenPipeError
        discard(self.file)  # Ctrl-C also ends a `tee`, and the model is yet to be saved


out, err = _Console(stderr=False), _Console(stderr=True)


def plain(text: object, style: str = "") -> Text:
    """Return `text` for rich, with control characters shown as spaces or escapes."""
    return Text(printable(str(text).replace("\t", " ")), style)


def say(text: str = "", style: str = "") -> None:
    """Print one line of a result, unwrapped so that it can be copied."""
    out.print(plain(text, style), soft_wrap=True)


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


def show_scores(by_split: Mapping[str, Mapping[str, float]]) -> None:
    """Print a table of metrics, with a column for each split."""
    by_split = {split: scores for split, scores in by_split.items() if scores}
    names = dict.fromkeys(name for each in by_split.values() for name in each)
    rows: Cells = [
        [plain(name), *(number(each.get(name)) for each in by_split.values())] for name in names
    ]
    if rows:
        show_table([""], list(by_split), rows)

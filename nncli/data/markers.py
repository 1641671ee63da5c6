"""This module finds numbers such as -999 that a file may have in place of blanks."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import numpy as np

from nncli.data.statistics import extremes
from nncli.diagnostics import Diagnostic, NncliError
from nncli.sources import large
from nncli.sources.columns.column import MOST_LEVELS, Column

_MARKER = re.compile(r"-(?:99+(?:\.9+)?|[1-9]00+)")


def suspected_marker(columns: Iterable[Column]) -> Diagnostic | None:
    """Describe the first round negative number that repeats far below the rest of its column."""
    for column in columns:
        rows = large.arange(0 if column.row_shape else column.origin.count)
        with suppress(NncliError):  # the field that reads the column reports it
            if not len(rows) or column.kind(rows) != "number":
                continue
            values = column.values("number", rows)
            lowest = extremes(values, rows)[0].astype(values.dtype)[0]
            if not _MARKER.fullmatch(marker := f"{lowest:.7g}"):
                continue
            others = np.unique(values[values > lowest])
            cell = column.find(values, rows, partial(np.equal, lowest))
            if cell and cell.rows > 1 and len(others) > MOST_LEVELS and others[0] > lowest / 2:
                return Diagnostic(
                    cell.message("lies far below all other values, like a marker for a blank"),
                    help=f"set `data.missing` to `[{marker}]`, or to `[]` if it is a true value; "
                    f"`init` takes it as `--set data.missing={marker}`",
                )
    return None

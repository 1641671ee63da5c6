"""Where the table lies in a sheet that people laid out: under titles, and over a total."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from nncli.data.sources.source import folded

Row = Sequence[str]

SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_TOTAL = re.compile(r"(?:(?:grand )?totals?|sum|summe|gesamt(?:ergebnis)?):?", re.IGNORECASE)


def filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def hits(row: Row, wanted: Collection[str]) -> int:
    """How many of the `wanted` names, which are folded, the row holds."""
    return sum(name in wanted for name in set(map(folded, row)))


def find_header(rows: Sequence[Row], wanted: Collection[str]) -> int:
    """Its place among the first filled rows.

    It holds the most names that are `wanted`. Of rows that hold as many, it is the first that spans
    the table, as titles and notes don't.
    """
    widest = max(map(filled, rows))
    best, best_rank, is_under_names = 0, (0, False), False
    for place, row in enumerate(rows):
        # The index that pandas and R write has no name.
        spans = 2 * filled(row) > widest or filled(row[1:]) == len(row) - 1 == widest - 1
        rank = hits(row, wanted), spans
        has_numbers = any(_NUMBER.fullmatch(cell.strip()) for cell in row)
        is_data = place > 0 and has_numbers and (is_under_names or not rank[0])
        if rank > best_rank and not is_data:
            best, best_rank = place, rank
        if spans and is_data and is_under_names:
            break
        is_under_names |= spans and not has_numbers
    return best


def total_cell(row: Row) -> int | None:
    """The place of the cell that calls a row a total, if the rest of it is numbers."""
    words = [place for place, cell in enumerate(row) if any(map(str.isalpha, cell))]
    return words[0] if len(words) == 1 and _TOTAL.fullmatch(row[words[0]].strip()) else None

"""Where the table lies in a sheet that people laid out: under titles, and over a total."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from nncli.sources.columns.number_syntax import LEDGER_AMOUNT
from nncli.sources.source import normalized_name

Row = Sequence[str]

SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_TOTAL = re.compile(r"(?:(?:grand )?totals?|sum|summe|gesamt(?:ergebnis)?):?", re.IGNORECASE)
_DASH = re.compile(r"[-\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}]+")
_BRACKETED = re.compile(r"\[[^,]{0,20}\]|\((?:1/)?(?:[^\d,]{1,20}\d?)\)")
_WORD = re.compile(r"(?:1/)?(?:[^\W\d]|[%‰°$€£¥])[^,]{0,15}")
_AMOUNT = re.compile(r"[-+\N{MINUS SIGN}($€£¥ .,]*\d.*")
_MONEY = re.compile(rf".*[$€£¥].*|\([\d.,]+\)|{LEDGER_AMOUNT}")
_MISSING = {"na", "n/a", "nan", "nat", "null", "nil", "none", "inf"}


def filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def hits(row: Row, wanted: Collection[str]) -> int:
    """How many of the `wanted` names, which are folded, the row holds."""
    return sum(name in wanted for name in set(map(normalized_name, row)))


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
        has_numbers = any(map(is_number, row))
        is_data = place > 0 and has_numbers and (is_under_names or not rank[0])
        if rank > best_rank and not is_data:
            best, best_rank = place, rank
        if spans and is_data and is_under_names:
            break
        is_under_names |= spans and not has_numbers
    return best


def is_units(row: Row, below: Sequence[Row]) -> bool:
    """This tells whether the row under a header holds units, with dashes where there are none.

    Words alone could be a faulty row of data, so they are left for the columns to refuse.
    """
    kinds = set()
    for place, cell in enumerate(map(str.strip, row)):
        others = [each[place].strip() for each in below if _is_value(each[place])]
        is_numeric = 2 * sum(bool(_AMOUNT.fullmatch(each)) for each in others) > len(others)
        if _DASH.fullmatch(cell):
            is_label = any(each[place].strip() in (cell, "+") for each in below)
            is_value = any(map(_MONEY.fullmatch, others)) if is_numeric else is_label
            kinds.add("value" if is_value else "dash")
        elif _BRACKETED.fullmatch(cell):
            kinds.add("bracketed unit" if is_numeric else "bracketed text")
        elif is_numeric and _WORD.fullmatch(cell) and _is_value(cell):
            kinds.add("word")
        elif cell:
            return False
    if "word" in kinds:
        return len(kinds) > 1
    return "bracketed unit" in kinds or kinds - {"value"} == {"dash"}


def _is_value(cell: str) -> bool:
    return bool(cell := cell.strip()) and cell.lower() not in _MISSING and not _DASH.fullmatch(cell)


def total_cell(row: Row) -> int | None:
    """The place of the cell that calls a row a total, if the rest of it is numbers."""
    words = [place for place, cell in enumerate(row) if any(map(str.isalpha, cell))]
    return words[0] if len(words) == 1 and _TOTAL.fullmatch(row[words[0]].strip()) else None

"""This module recognises the rows of a table that was laid out for people: header, units, total.

Its functions look at a few rows of plain strings. The CSV and Excel readers share them.
"""

import re
from collections.abc import Collection, Sequence

from nncli.sources.arrow import from_texts
from nncli.sources.columns.number_syntax import MISSING, Amounts
from nncli.sources.source import normalized_name

Row = Sequence[str]

SAMPLE_ROWS = 200
"""The number of rows at the top of a file from which its layout is inferred."""
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_TOTAL = re.compile(r"(?:(?:grand )?totals?|sum|summe|gesamt(?:ergebnis)?):?", re.IGNORECASE)
_DASH = re.compile(r"[-\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}]+")
_BRACKETED_UNIT = re.compile(r"\[[^,]{0,20}\]|\((?:1/)?(?:[^\d,]{1,20}\d?)\)")
_BARE_UNIT = re.compile(r"(?:1/)?(?:[^\W\d]|[%‰°$€£¥])[^,]{0,15}")
_AMOUNT = re.compile(r"[-+\N{MINUS SIGN}($€£¥ .,]*\d.*")


def count_filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def count_wanted(row: Row, wanted: Collection[str]) -> int:
    """Count the names in `wanted`, which are normalised, that the row holds."""
    return sum(name in wanted for name in set(map(normalized_name, row)))


def find_header(rows: Sequence[Row], wanted: Collection[str]) -> int:
    """Return the index of the header among the first non-empty rows of a file.

    The header holds the most `wanted` names. Ties go to the first row that spans the table's
    width, as titles and notes don't.
    """
    widest = max(map(count_filled, rows))
    best, best_score, is_under_names = 0, (0, False), False
    for index, row in enumerate(rows):
        # The index column that pandas and R write has no name.
        spans = (
            2 * count_filled(row) > widest or count_filled(row[1:]) == len(row) - 1 == widest - 1
        )
        names, has_numbers = count_wanted(row, wanted), any(map(is_number, row))
        is_data = index > 0 and has_numbers and (is_under_names or not names)
        if (names, spans) > best_score and not is_data:
            best, best_score = index, (names, spans)
        if spans and is_data and is_under_names:
            break
        is_under_names |= spans and not has_numbers
    return best


def is_units(row: Row, below: Sequence[Row]) -> bool:
    """Return whether the row under a header holds units, with dashes where a column has none.

    A row of bare words alone could be bad data, so it is kept, and the columns refuse it.
    """
    kinds = set()
    for index, cell in enumerate(map(str.strip, row)):
        column = [each[index].strip() for each in below]
        values = list(filter(_is_value, column))
        is_numeric = 2 * sum(bool(_AMOUNT.fullmatch(each)) for each in values) > len(values)
        if _DASH.fullmatch(cell):
            # A dash is data where it is an accounting 0, or a label like `+`.
            is_label = not is_numeric and (cell in column or "+" in column)
            kinds.add("data" if is_label or Amounts.of(from_texts(values)).is_ledger else "dash")
        elif _BRACKETED_UNIT.fullmatch(cell):
            kinds.add("bracketed unit" if is_numeric else "bracketed text")
        elif is_numeric and _BARE_UNIT.fullmatch(cell) and _is_value(cell):
            kinds.add("bare unit")
        elif cell:
            return False
    if "bare unit" in kinds:
        return len(kinds) > 1
    return "bracketed unit" in kinds or kinds - {"data"} == {"dash"}


def _is_value(cell: str) -> bool:
    return not re.fullmatch(f"{MISSING}|(?i:inf)|{_DASH.pattern}", cell)


def find_total_label(row: Row) -> int | None:
    """Return the index of a cell such as `Total`, if no other cell of the row has letters."""
    words = [index for index, cell in enumerate(row) if any(map(str.isalpha, cell))]
    return words[0] if len(words) == 1 and _TOTAL.fullmatch(row[words[0]].strip()) else None

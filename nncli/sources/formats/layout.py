"""This module finds the data in a table that was laid out for people, in a CSV file or a sheet.

`find_header` skips titles and notes. A `RowFilter` drops the rows under the header that are not
data, with a warning for each kind: repeated headers, units and totals.
"""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from nncli.diagnostics import NncliError, Report
from nncli.sources import arrow, large
from nncli.sources.arrow import MISSING, Cells, from_texts, to_numpy
from nncli.sources.chunks import Array
from nncli.sources.columns.numbers import Amounts, parse_numbers
from nncli.sources.formats.stored_table import StoredTable
from nncli.sources.source import normalized_name
from nncli.wording import counted

Row = Sequence[str]

SAMPLE_ROWS = 200
"""The number of rows at the top of a file from which its layout is inferred."""
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_TOTAL = re.compile(r"(?:(?:grand )?totals?|sum|summe|gesamt(?:ergebnis)?):?", re.IGNORECASE)
_DASH = re.compile(r"[-\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}]+")
_BRACKETED_UNIT = re.compile(r"\[[^,]{0,20}\]|\((?:1/)?(?:[^\d,]{1,20}\d?)\)")
_BARE_UNIT = re.compile(r"(?:1/)?(?:[^\W\d]|[%‰°$€£¥])[^,]{0,15}")
_AMOUNT = re.compile(r"[-+\N{MINUS SIGN}($€£¥ .,]*\d.*")

_PADDING = ' \t\N{NO-BREAK SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"'  # `cat` keeps byte order marks
_ROWS_UNDER_UNITS = 20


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


def _is_units(row: Row, below: Sequence[Row]) -> bool:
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


def _find_total_label(row: Row) -> int | None:
    """Return the index of a cell such as `Total`, if no other cell of the row has letters."""
    words = [index for index, cell in enumerate(row) if any(map(str.isalpha, cell))]
    return words[0] if len(words) == 1 and _TOTAL.fullmatch(row[words[0]].strip()) else None


@dataclass(frozen=True)
class RowFilter:
    """A `RowFilter` drops the rows of a table that are not data. Its indices count those too.

    Repeated headers divide the table into sections, one for each file that was concatenated.
    """

    table: StoredTable
    file: str
    lines: Array
    report: Report

    def apply(self, titles: Sequence[Row], rules: int) -> Array:
        """Drop the rows that are not data, and return the other rows' `lines`.

        `titles` are the rows above the header. Runs under `rules` 1 keep all but their totals.
        """
        table, headers = self.table, []
        for index, name in enumerate(table.column_names):
            # A nameless first column is the index that pandas and R write.
            if index and not name and not all(arrow.is_blank(x).all() for x in table.column(index)):
                message = f"column {index + 1} of {self.file} has no name, so it is left out"
                self.report.warn(message, help="name it in the header")
        if rules > 1:
            headers = self._drop_headers(titles)
            self._drop_units(headers)
        if len(table.column_names) > 1:
            self._drop_totals(headers, is_strict=rules > 1)
        return large.take(self.lines, table.kept)

    def _drop_headers(self, titles: Sequence[Row]) -> list[int]:
        """Drop the rows that repeat the header or its titles, and return the headers' indices."""
        header = _normalized_row(self.table.column_names)
        found = self._rows_holding(0, header)
        for column in range(1, len(header)):
            if len(found):
                found = np.intersect1d(found, self._rows_holding(column, header))
        rows = dict(zip(found.tolist(), map(_normalized_row, self.table.rows(found)), strict=True))
        indices = [index for index, row in rows.items() if sorted(row) == sorted(header)]
        # The names may be values too, as where columns `A` and `B` hold the answers A and B.
        if not indices or all(
            not name or is_number(name) or np.setdiff1d(self._rows_holding(i, header), indices).size
            for i, name in enumerate(header)
        ):
            return []
        for index in indices:
            if rows[index] != header:
                raise NncliError(
                    f"{self._describe(index)} is a header with the columns in another order",
                    help="keep the tables in their own files, and join them by name with a glob",
                )
        self._drop(indices, "repeats the header")
        if titles:  # they come again too, perhaps with other details after their first cells
            firsts = {_normalized_row(row)[0] for row in titles} - {""}
            for section in self._sections(indices)[:-1]:
                above = self.table.rows(ends := section[-len(titles) :])
                self.table.drop(ends[[_normalized_row(row)[0] in firsts for row in above]])
        return indices

    def _drop_units(self, headers: list[int]) -> None:
        """Drop the first row of each section if it holds units."""
        tops = [each[:_ROWS_UNDER_UNITS] for each in self._sections(headers) if len(each)]
        found = [(top[0], self.table.rows(top)) for top in tops]
        self._drop([index for index, rows in found if _is_units(rows[0], rows[1:])], "holds units")

    def _drop_totals(self, headers: list[int], is_strict: bool) -> None:
        """Drop the last row of each section if it is labelled as a total and holds a sum."""
        sections = [each for each in self._sections(headers) if len(each) > 1]
        ends, totals = np.array([each[-1] for each in sections], int), []
        for section, row in zip(sections, self.table.rows(ends), strict=True):
            if (label := _find_total_label(row)) is None:
                continue
            alike = self._rows_where(label, partial(pc.is_in, value_set=from_texts([row[label]])))
            if np.setdiff1d(alike, ends).size:
                continue  # other rows have this label too
            if any(self._ends_in_sum(column, section) for column, cell in enumerate(row) if cell):
                totals.append(section[-1])
            elif is_strict:
                raise NncliError(
                    f"{self._describe(section[-1])} looks like a total, but holds no column's sum",
                    help="remove it; if it is data, move it above another row",
                )
        self._drop(totals, "is a total")

    def _ends_in_sum(self, column: int, section: Array) -> bool:
        """Return whether a column's last number sums the others, by either decimal mark."""
        first, cells = int(self.table.kept.searchsorted(section[0])), self.table.column(column)
        for decimal in ".,":
            texts = (Amounts.of(pc.utf8_trim_whitespace(block)).bare for block in cells)
            values = cells.collect(parse_numbers(bare, decimal) for bare in texts)
            values = values[first : first + len(section)]
            terms = values[:-1][np.isfinite(values[:-1])]
            if np.count_nonzero(terms) > 1 and np.isclose(terms.sum(), values[-1], 1e-3):
                return True
        return False

    def _sections(self, headers: list[int]) -> list[Array]:
        kept = self.table.kept
        return [kept[a:b] for a, b in pairwise([0, *kept.searchsorted(headers), len(kept)])]

    def _rows_where(self, column: int, test: Callable[[Cells], Cells]) -> Array:
        """Return the indices of the kept rows whose cell in `column` passes `test`."""
        cells = self.table.column(column)
        found = np.flatnonzero(large.collected(to_numpy(test(block)) for block in cells))
        return large.take(self.table.kept, found)

    def _rows_holding(self, column: int, names: list[str]) -> Array:
        """Return the indices of the rows whose normalised cell in `column` is one of `names`."""
        wanted = from_texts(names)
        return self._rows_where(
            column, lambda x: pc.is_in(_normalized(pc.coalesce(x, arrow.EMPTY_TEXT)), wanted)
        )

    def _drop(self, indices: list[int], reason: str) -> None:
        """Drop some rows, with one warning that names the first."""
        if indices:
            self.table.drop(indices)
            others = f", like {counted(len(indices) - 1, 'other row')}" if len(indices) > 1 else ""
            self.report.warn(
                f"{self._describe(indices[0])} {reason}, so it is left out{others}",
                help="remove it from the file",
            )

    def _describe(self, index: int) -> str:
        return f"row {self.lines[index]} of {self.file}"


def _normalized(cells: Cells) -> Cells:
    return pc.utf8_lower(pc.utf8_trim(cells, _PADDING))


def _normalized_row(row: Row) -> list[str]:
    return list(_normalized(from_texts(row)).to_pylist())

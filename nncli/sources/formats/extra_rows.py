"""Rows among a table's data that are no data: repeated headers, units and totals."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from nncli.diagnostics import NncliError, Report
from nncli.sources.arrow import from_numpy, from_texts, is_blank, to_numpy, whole
from nncli.sources.chunks import Array
from nncli.sources.columns.number_syntax import parse_numbers, without_signs
from nncli.sources.formats.layout import Row, is_number, is_units, total_cell
from nncli.sources.formats.text_table import TextTable
from nncli.wording import counted

_PADDING = ' \t\N{NO-BREAK SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"'  # `cat` keeps byte order marks
_ROWS_UNDER_UNITS = 20


def tidy(
    table: TextTable, titles: Sequence[Row], file: str, lines: Array, rules: int, report: Report
) -> Array:
    """This leaves out what is no data, and warns of it. It returns the `lines` that are kept."""
    for place, name in enumerate(table.column_names):
        # A nameless first column is the index that pandas and R write.
        if place and not name and not is_blank(table.column(place)).all():
            report.warn(
                f"column {place + 1} of {file} has no name, so it is left out",
                help="name it in the header",
            )
    rows, headers = _RowFilter(table, file, lines, report), []
    if rules > 1:
        headers = rows.drop_headers(titles)
        rows.drop_units(headers)
    if len(table.column_names) > 1:
        rows.drop_totals(headers, is_strict=rules > 1)
    return lines if table.kept.all() else lines[table.kept]


@dataclass(frozen=True)
class _RowFilter:
    """A row's place counts the rows that are left out too. Repeated headers divide the parts."""

    table: TextTable
    file: str
    lines: Array
    report: Report

    def drop_headers(self, titles: Sequence[Row]) -> list[int]:
        header = _plain(self.table.column_names)
        found = self._holding(0, header)
        for column in range(1, len(header)):
            if len(found):
                found = np.intersect1d(found, self._holding(column, header))
        rows = dict(zip(found.tolist(), map(_plain, self.table.rows(found)), strict=True))
        places = [place for place, row in rows.items() if sorted(row) == sorted(header)]
        # The names may be values too, as where columns `A` and `B` hold the answers A and B.
        if not places or all(
            not name or is_number(name) or np.setdiff1d(self._holding(at, header), places).size
            for at, name in enumerate(header)
        ):
            return []
        for place in places:
            if rows[place] != header:
                raise NncliError(
                    f"{self._name(place)} is a header with the columns in another order",
                    help="keep the tables in their own files, and join them by name with a glob",
                )
        self._drop(places, "repeats the header")
        # The titles come again too, perhaps with other details after their first cells.
        above = {_plain(row)[0] for row in titles} - {""}
        for part in self._parts(places)[:-1] if titles else ():
            ends = part[-len(titles) :]
            self.table.kept[ends] = [_plain(row)[0] not in above for row in self.table.rows(ends)]
        return places

    def drop_units(self, headers: list[int]) -> None:
        tops = [part[:_ROWS_UNDER_UNITS] for part in self._parts(headers)]
        found = [(top[0], self.table.rows(top)) for top in tops if len(top)]
        self._drop([place for place, rows in found if is_units(rows[0], rows[1:])], "holds units")

    def drop_totals(self, headers: list[int], is_strict: bool) -> None:
        parts = [part for part in self._parts(headers) if len(part) > 1]
        ends, totals = np.array([part[-1] for part in parts], int), []
        for part, row in zip(parts, self.table.rows(ends), strict=True):
            if (word := total_cell(row)) is None:
                continue
            alike = pc.is_in(self.table.column(word), value_set=from_texts([row[word]]))
            if np.setdiff1d(np.flatnonzero(self.table.kept)[to_numpy(alike)], ends).size:
                continue  # it is a label
            numbers = [x for at, cell in enumerate(row) if cell for x in self._numbers(at, part)]
            if any(np.count_nonzero(x) > 1 and np.isclose(x.sum(), y, 1e-3) for x, y in numbers):
                totals.append(part[-1])
            elif is_strict:
                raise NncliError(
                    f"{self._name(part[-1])} looks like a total, but holds no column's sum",
                    help="remove it; if it is data, move it above another row",
                )
        self._drop(totals, "is a total")

    def _numbers(self, column: int, part: Array) -> Iterable[tuple[Array, float]]:
        """For each decimal mark, these are the part's numbers above its last, and that one."""
        own = np.isin(np.flatnonzero(self.table.kept), part)
        cells = whole(self.table.column(column)).filter(from_numpy(own))
        texts = without_signs(pc.utf8_trim_whitespace(cells))
        for decimal in ".,":
            values = parse_numbers(texts, decimal)
            yield values[:-1][np.isfinite(values[:-1])], values[-1]

    def _parts(self, headers: list[int]) -> list[Array]:
        kept = np.flatnonzero(self.table.kept)
        return np.split(kept, np.searchsorted(kept, headers))

    def _holding(self, column: int, names: list[str]) -> Array:
        cells = pc.coalesce(self.table.column(column), from_texts([""])[0])
        plain = pc.utf8_lower(pc.utf8_trim(cells, _PADDING))
        return np.flatnonzero(self.table.kept)[to_numpy(pc.is_in(plain, from_texts(names)))]

    def _drop(self, places: list[int], reason: str) -> None:
        if places:
            self.table.kept[places] = False
            others = f", like {counted(len(places) - 1, 'other row')}" if len(places) > 1 else ""
            self.report.warn(
                f"{self._name(places[0])} {reason}, so it is left out{others}",
                help="remove it from the file",
            )

    def _name(self, place: int) -> str:
        return f"row {self.lines[place]} of {self.file}"


def _plain(row: Row) -> list[str]:
    cells = pc.utf8_lower(pc.utf8_trim(from_texts(row), _PADDING))
    return list(cells.to_pylist())

"""Quotes that belong to a text, in a table whose writer did not quote its cells."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from nncli.diagnostics import NncliError
from nncli.sources.formats.layout import SAMPLE_ROWS, Row, filled, is_number

UNQUOTED_SEPARATORS = ("\t", "|")
"""Texts seldom hold these, so many programs write such tables without quoting."""

_QUOTED_CELL = re.compile(r' *"(?:[^"]|"")*+" *')


def has_open_quote(data: bytes, separator: str) -> bool:
    """This tells whether a quote starts a cell, and none ends it before the next could start."""
    edge = rf"{re.escape(separator)}\r\n"
    text = f'[^"{edge}]*+'
    opening = rf'"(?:(?<![^{edge}]")|(?<=[{edge}] "))'
    return bool(re.search(f'{opening}(?!{text}(?:""{text})*+" *(?![^{edge}]))'.encode(), data))


class Lines:
    """The lines under a header. By the rules of CSV, a quoted cell may join several of them."""

    def __init__(self, data: bytes, separator: str, width: int, header_line: int) -> None:
        self._lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="").readlines()
        self._separator, self._width, self._start = separator, width, header_line
        inner = f"[^{re.escape(separator)}]"
        self._cell = re.compile(
            f"{re.escape(separator)}({_QUOTED_CELL.pattern}(?!{inner})|{inner}*)"
        )

    def are_rows(self, file: str) -> bool:
        """This tells whether the quotes that join lines are only part of their texts."""
        if not self._have_width(joined := self._joined()):
            return False
        if self._width > 1 or not joined or not all(map(self._is_one_cell, joined)):
            return True
        has_escapes = any('""' in self._lines[place] for places in joined for place in places)
        if len(joined) < 3 and not has_escapes:  # nothing shows that a CSV writer made it
            raise _doubt(joined[0], file, "add a column of ids, to show where each row starts")
        return False

    def check_joined(self, file: str) -> None:
        """Where quoting is the custom, a cell that seems to hold rows is an error."""
        joined = self._joined()
        for places in filter(self._look_like_data, joined if self._have_width(joined) else ()):
            raise _doubt(places, file, 'quote the cell and double its own quote: """a" reads as "a')

    def quoted(self) -> bytes:
        """The result has a row a line, by the rules of CSV."""

        def quote(cell: str) -> str:
            is_sound = '"' not in cell or _QUOTED_CELL.fullmatch(cell)
            return cell if is_sound else '"{}"'.format(cell.replace('"', '""'))

        body = (
            self._separator.join(map(quote, self._split(line))) + "\n" if '"' in line else line
            for line in self._lines[self._start :]
        )
        return "".join([*self._lines[: self._start], *body]).encode()

    def _records(self) -> Iterator[range]:
        lines = islice(self._lines, self._start, None)
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True)
        start = self._start
        for _ in reader:
            yield range(start, start := self._start + reader.line_num)

    def _joined(self) -> list[range]:
        return list(islice((each for each in self._records() if len(each) > 1), SAMPLE_ROWS))

    def _have_width(self, joined: list[range]) -> bool:
        rows = [row for places in joined for row in self._rows(places)]
        return 10 * sum(len(row) != self._width for row in rows) <= len(rows)

    def _split(self, line: str) -> list[str]:
        cells = (line := line.rstrip("\r\n")).split(self._separator)
        if len(cells) == self._width:
            return cells
        return self._cell.findall(self._separator + line)

    def _rows(self, places: Sequence[int]) -> list[Row]:
        return [row for place in places if filled(row := self._split(self._lines[place]))]

    def _is_one_cell(self, places: range) -> bool:
        text = " ".join(self._lines[place].strip() for place in places)
        return bool(_QUOTED_CELL.fullmatch(text))

    def _look_like_data(self, places: range) -> bool:
        """In some column, the lines all hold numbers, or labels that other rows have."""
        rows = [row for row in self._rows(places) if len(row) == self._width]
        single = [each[0] for each in islice(self._records(), SAMPLE_ROWS) if len(each) == 1]
        others = [row for row in self._rows(single) if len(row) == self._width]
        for column in range(self._width if len(rows) > 1 else 0):
            known = {"0", *(_shape(row[column]) for row in others if row[column].strip())}
            if all(_shape(row[column]) in known for row in rows):
                return True
        return False


def _shape(cell: str) -> str:
    """Replace a number by 0. A space before it stays, as prose has one after each comma."""
    return cell.replace(cell.strip(), "0") if is_number(cell) else cell


def _doubt(places: range, file: str, remedy: str) -> NncliError:
    return NncliError(
        f"row {places[0] + 1} of {file} opens a quote that runs to row {places[-1] + 1}, "
        "over lines that look like rows",
        help=f"close it, or {remedy}",
    )

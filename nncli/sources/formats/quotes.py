"""This module deals with quotes that make one row of several lines in a CSV or TSV file.

By the rules of CSV, a cell that starts with `"` runs to the next `"`, even on a later line. If the
file's writer did not follow those rules, such a quote is just text, and would swallow rows.
"""

import csv
import io
import itertools
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from nncli.diagnostics import NncliError
from nncli.sources import large
from nncli.sources.arrow import matches
from nncli.sources.chunks import Array
from nncli.sources.files import pieces
from nncli.sources.formats.layout import SAMPLE_ROWS, Row, count_filled, is_number

_QUOTED_CELL = re.compile(r' *"(?:[^"]|"")*+" *')
_AS_TEXT = "if the file does not quote its cells, set `data.quotes` to `false`"


def csv_reader(text: Iterable[bytes], separator: str, *, strict: bool = False) -> Any:
    """Return a `csv.reader` of pieces of UTF-8."""
    lines = chain.from_iterable(map(_lines_of, text))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _lines_of(piece: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(piece), "utf-8", "ignore", newline="")


def check_closed(text: Array, separator: str, file: str, last_line: int) -> None:
    """Raise an error if a row that starts by `last_line` opens a quote and does not close it."""
    reader = csv_reader(pieces(text), separator, strict=True)
    while (start := reader.line_num + 1) <= last_line:
        try:
            if next(reader, None) is None:
                return
        except csv.Error as error:
            if reader.line_num > start:
                raise NncliError(
                    f"row {start} of {file} opens a quote that it does not close",
                    help='close it; within a quoted cell, a quote is written twice: "a ""b"" c"; '
                    + _AS_TEXT,
                ) from error


def is_strict_csv(text: Iterable[bytes], separator: str) -> bool:
    """Return whether each quote that opens a cell also closes it, with no space outside them."""
    edge = rf"\x{ord(separator):02x}\r\n"
    cell = f'(?:"(?:[^"]|"")*"| *(?:[^" {edge}][^{edge}]*)?)'

    def is_strict(piece: bytes) -> bool:
        buffers = [None, pa.py_buffer(np.array([0, len(piece)], np.int64)), pa.py_buffer(piece)]
        whole = pa.Array.from_buffers(pa.large_binary(), 1, buffers)
        return bool(matches(whole, f"(?:{cell}[{edge}])*{cell}")[0])

    opening = b""  # a quote, if the piece before ended within a cell
    for piece in text:
        if is_strict(piece := opening + piece):
            opening = b""
        elif not is_strict(piece + (opening := b'"')):
            return False
    return not opening


def escaped(data: bytes, separator: str) -> bytes:
    """Quote each cell that starts with a quote, so that CSV readers take all quotes for text."""
    inner = rf"[^{re.escape(separator)}\r\n]"
    pattern = f'(?<!{inner}){"" if separator == " " else " *"}"{inner}*'.encode()
    return re.sub(pattern, lambda cell: b'"%b"' % cell[0].replace(b'"', b'""'), data)


def may_be_unquoted(data: Array, separator: str) -> bool:
    """Return whether, between tabs or bars, a quote starts a cell and does not end that cell.

    Texts seldom hold those separators, so many programs write such files without quoting.
    """
    edge = rf"{re.escape(separator)}\r\n"
    text = f'[^"{edge}]*+'
    opening = rf'"(?:(?<![^{edge}]")|(?<=[{edge}] "))'
    pattern = f'{opening}(?!{text}(?:""{text})*+" *(?![^{edge}]))'
    return separator in "\t|" and any(
        re.search(pattern.encode(), b"\n" + piece if number else piece)
        for number, piece in enumerate(pieces(data))
    )


class _Lines:
    """`_Lines` acts as a list of a text's lines, of which it holds those of a few pieces."""

    def __init__(self, text: Array) -> None:
        self._text, self._offsets, self._starts = text, [0], [0]
        for piece in pieces(text):
            ends = piece.count(b"\n") + piece.count(b"\r") - piece.count(b"\r\n")
            self._starts.append(self._starts[-1] + ends + (piece[-1] not in b"\r\n"))
            self._offsets.append(self._offsets[-1] + len(piece))
        self._piece = lru_cache(3)(self._read)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> str:
        number = bisect_right(self._starts, index) - 1
        return self._piece(number)[index - self._starts[number]]

    def _read(self, number: int) -> list[str]:
        span = slice(*self._offsets[number : number + 2])
        return _lines_of(large.loaded(self._text, span).tobytes()).readlines()


class TableLines:
    """`TableLines` compares two readings of a table: a row a line, and by the rules of CSV.

    A record is the range of line indices that those rules make one row.
    """

    def __init__(
        self,
        text: Array,
        separator: str,
        width: int,
        header_line: int,
        starts: Iterable[int] | None = None,
    ) -> None:
        """`starts`, if known, has the index of each line that may start a record of several."""
        self._text, self._lines = text, _Lines(text)
        self._separator, self._width, self._start = separator, width, header_line
        inner = f"[^{re.escape(separator)}]"
        self._cell = re.compile(
            f"{re.escape(separator)}({_QUOTED_CELL.pattern}(?!{inner})|{inner}*)"
        )
        records = self._records(header_line)
        if starts is not None:
            records = (record for start in starts for record in islice(self._records(start), 1))
        self._joined = list(islice((x for x in records if len(x) > 1), SAMPLE_ROWS))
        """The first records of several lines."""
        rows = [row for record in self._joined for row in self._rows(record)]
        self._joins_full_rows = 10 * sum(len(row) != width for row in rows) <= len(rows)
        """Whether nine tenths of their lines have as many cells as the header."""

    def is_unquoted(self, file: str) -> bool:
        """Return whether each line is a row, so that the quotes that join lines are just text."""
        if not self._joins_full_rows:
            return False
        if self._width > 1 or not self._joined or not all(map(self._is_one_cell, self._joined)):
            return True
        has_escapes = any('""' in self._lines[index] for each in self._joined for index in each)
        if len(self._joined) < 3 and not has_escapes:  # nothing shows that a CSV writer made it
            help = "add a column of ids, to show where each row starts"
            raise _joined_rows_error(self._joined[0], file, help)
        return False

    def check_no_rows_are_joined(self, file: str) -> None:
        """Raise an error if a quoted cell spans lines that look like the table's other rows."""
        for record in self._joined:
            if self._joins_full_rows and self._looks_like_rows(record):
                help = 'quote the cell and double its own quote: """a" reads as "a'
                raise _joined_rows_error(record, file, help)

    def with_quoting(self) -> Iterator[bytes]:
        """Yield the file with its stray quotes escaped, so that CSV readers find a row a line."""

        def quote(cell: str) -> str:
            is_valid = '"' not in cell or _QUOTED_CELL.fullmatch(cell)
            return cell if is_valid else '"{}"'.format(cell.replace('"', '""'))

        numbers = itertools.count()
        for piece in pieces(self._text):
            yield "".join(
                self._separator.join(map(quote, self._split(line))) + "\n"
                if next(numbers) >= self._start and '"' in line
                else line
                for line in _lines_of(piece)
            ).encode()

    def _records(self, first: int) -> Iterator[range]:
        """Yield the lines of each row from the line `first` on, by the rules of CSV."""
        lines = map(self._lines.__getitem__, range(first, len(self._lines)))
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True)
        start = first
        for _ in reader:
            yield range(start, start := first + reader.line_num)

    def _split(self, line: str) -> list[str]:
        """Split a line at every separator, or if that gives the wrong width, outside quotes."""
        cells = (line := line.rstrip("\r\n")).split(self._separator)
        return cells if len(cells) == self._width else self._cell.findall(self._separator + line)

    def _rows(self, indices: Iterable[int]) -> list[Row]:
        return [row for index in indices if count_filled(row := self._split(self._lines[index]))]

    def _is_one_cell(self, record: range) -> bool:
        return bool(_QUOTED_CELL.fullmatch(" ".join(self._lines[i].strip() for i in record)))

    def _looks_like_rows(self, record: range) -> bool:
        """Return whether in some column all its lines hold numbers, or labels of other rows."""
        rows = [row for row in self._rows(record) if len(row) == self._width]
        single = [x[0] for x in islice(self._records(self._start), SAMPLE_ROWS) if len(x) == 1]
        others = [row for row in self._rows(single) if len(row) == self._width]
        for column in range(self._width):
            known = {"0", *(_masked(row[column]) for row in others if row[column].strip())}
            if len(rows) > 1 and all(_masked(row[column]) in known for row in rows):
                return True
        return False


def _masked(cell: str) -> str:
    """Replace a number by 0. A space before it stays, as prose has one after each comma."""
    return cell.replace(cell.strip(), "0") if is_number(cell) else cell


def _joined_rows_error(record: range, file: str, help: str) -> NncliError:
    return NncliError(
        f"row {record[0] + 1} of {file} opens a quote that runs to row {record[-1] + 1}, "
        "over lines that look like rows",
        help=f"close it, or {help}; {_AS_TEXT}",
    )

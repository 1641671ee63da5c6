"""This module reads CSV and TSV files. Every cell is read as text, so that it keeps its spelling.

Python's `csv` reads the first rows to infer the separator and the header. pyarrow parses the rest.
"""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from nncli.diagnostics import NncliError, Report
from nncli.recipe.data_options import DataOptions
from nncli.sources.arrow import Cells
from nncli.sources.chunks import Array
from nncli.sources.columns.numbers import infer_decimal
from nncli.sources.files import SET_ENCODING, no_rows, read_utf8, reading, suffix
from nncli.sources.formats import layout, quotes
from nncli.sources.formats.tables import TableFile
from nncli.sources.formats.text_table import TextTable
from nncli.wording import counted

_SAMPLE_BYTES = 1 << 18
_BLOCK_BYTES = 1 << 24  # no row may be longer
_EXCEL_HINT = re.compile(rb'"?sep=([^\r\n])"?(?=[\r\n])')
_LINE_END = re.compile(rb"\r\n|\r|\n|\Z")


class _FirstRows(NamedTuple):
    """A `_FirstRows` holds the first non-empty rows of a file, as one separator splits them."""

    separator: str
    header: list[str]
    header_line: int
    """The number of the line on which the header ends, counting from 1."""
    rows: list[list[str]]
    """The rows under the header."""
    titles: list[list[str]]
    """The rows above the header."""


def read_delimited(
    path: Path, options: DataOptions, wanted: Collection[str], report: Report
) -> TableFile:
    """Read one file. The `wanted` column names help to find its separator and header."""
    csv.field_size_limit(max(csv.field_size_limit(), _BLOCK_BYTES))
    data = read_utf8(path, options.encoding)
    separators = options.separator
    if hint := _EXCEL_HINT.match(data):
        separators, data = separators or hint[1].decode(), data[hint.end() :]
    separators = separators or ("\t,;|" if suffix(path) == ".tsv" else ",;\t|")
    with reading(path, pa.ArrowException, csv.Error):
        samples = [sample for each in separators if (sample := _sample(data, each, wanted))]
        sample = max(samples, key=lambda each: _score(each, wanted), default=None)
        if sample is None or not re.sub("[,;|]", "", "".join(sample.header)).strip():
            raise no_rows(path.name)
        if sum(name.count("\0") for name in sample.header) > 1:
            raise NncliError(f"the header of {path.name} holds NUL characters", help=SET_ENCODING)
        separator, checks_quotes = sample.separator, options.rules > 1 and b'"' in data
        if checks_quotes and quotes.may_be_unquoted(data, separator):
            body = quotes.TableLines(data, separator, len(sample.header), sample.header_line)
            if body.is_unquoted(path.name):
                data = body.with_quoting()
                sample = _sample(data, separator, wanted) or sample
        table, lines = _parse(data, sample, path.name)
        if checks_quotes and sample.header_line + len(lines) < _count_lines(data):
            body = quotes.TableLines(data, separator, len(sample.header), sample.header_line)
            body.check_no_rows_are_joined(path.name)
    lines = layout.RowFilter(table, path.name, lines, report).apply(sample.titles, options.rules)
    decimal = options.decimal or _decimal_mark(sample)
    return TableFile(path, table, lines, decimal, point_may_group=separator == ";")


def _count_lines(data: bytes, start: int = 0) -> int:
    return data.count(b"\n", start) + (not data.endswith(b"\n"))


def _sample(data: bytes, separator: str, wanted: Collection[str]) -> _FirstRows | None:
    """Split the first rows at `separator`, and find the header. An empty file gives None."""
    top = data[: data.find(b"\n", _SAMPLE_BYTES) + 1 or _BLOCK_BYTES]
    reader = quotes.csv_reader(top, separator)
    numbered = ((row, reader.line_num) for row in reader if layout.count_filled(row))
    if not (found := list(islice(numbered, layout.SAMPLE_ROWS))):
        return None
    rows = [row for row, _ in found]
    index = layout.find_header(rows, wanted)
    return _FirstRows(separator, *found[index], rows[index + 1 :], rows[:index])


def _score(sample: _FirstRows, wanted: Collection[str]) -> tuple[int, int, int]:
    """Rank a separator by the wanted names, then the rows as wide as the header, then the width."""
    width = len(sample.header)
    equally_wide = 1 + sum(len(row) == width for row in sample.rows) if width > 1 else 0
    return layout.count_wanted(sample.header, wanted), equally_wide, width


def _decimal_mark(sample: _FirstRows) -> str | None:
    decimal = infer_decimal([cell.strip() for row in sample.rows for cell in row])
    # Between commas, `"1,2"` is as likely a list as a number.
    return None if decimal == sample.separator else decimal


def _parse(data: bytes, sample: _FirstRows, file: str) -> tuple[TextTable, Array]:
    """Return the rows under the header, and the number of the line that each starts on.

    pyarrow alone is enough where every line is one row, and no space precedes an opening quote.
    """
    start = next(islice(_LINE_END.finditer(data), sample.header_line - 1, None)).end()
    has_quotes = data.find(b'"', start) >= 0
    if not (has_quotes and data.find(f'{sample.separator} "'.encode(), start) >= 0):
        with suppress(pa.ArrowInvalid):
            skipped: list[int] = []
            blocks = _read_blocks(memoryview(data)[start:], sample, has_quotes, skipped)
            table, count = TextTable(sample.header, blocks), _count_lines(data, start)
            if len(table.kept) + len(skipped) == count:
                return table, sample.header_line + 1 + np.delete(np.arange(count), skipped)
    text, lines = _rewrite_rows(data, sample, file)
    return TextTable(sample.header, _read_blocks(text, sample, has_quotes=True, skipped=[])), lines


def _read_blocks(
    text: memoryview, sample: _FirstRows, has_quotes: bool, skipped: list[int]
) -> Iterator[list[Cells]]:
    """Yield the columns of each block. Skip empty rows of another width, noting their indices."""

    def skip_if_empty(row: Any) -> str:
        skipped.append(row.number - 1)
        return "error" if row.text.replace(sample.separator, "").strip() else "skip"

    if not text:
        return
    names = [str(index) for index in range(len(sample.header))]
    with pyarrow.csv.open_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=sample.separator,
            newlines_in_values=has_quotes,
            ignore_empty_lines=False,
            invalid_row_handler=skip_if_empty,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    ) as reader:
        yield from (block.columns for block in reader)


def _rewrite_rows(data: bytes, sample: _FirstRows, file: str) -> tuple[memoryview, Array]:
    """Rewrite the rows as strict CSV for pyarrow, and return the line that each starts on.

    This slow path adds or removes empty cells at the end of a row, and names any other bad row.
    """
    separator, width = sample.separator, len(sample.header)
    named = max(index + 1 for index, name in enumerate(sample.header) if name.strip())
    text = io.TextIOWrapper(io.BufferedWriter(content := io.BytesIO()), "utf-8", newline="")
    writer, reader = csv.writer(text, delimiter=separator), quotes.csv_reader(data, separator)
    next((row for row in reader if reader.line_num >= sample.header_line), None)  # skip the header
    lines, start = [], reader.line_num + 1
    for row in reader:
        if len(row) != width:
            if layout.count_filled(row[width:]) or (len(row) < named and layout.count_filled(row)):
                quotes.check_closed(data, separator, file, last_line=start)
                raise NncliError(
                    f"row {start} of {file} has {counted(len(row), 'cell')}, "
                    f"but its header has {width}",
                    help=f"give every row all its cells, and remove any note under the table; quote"
                    f" a cell that holds {separator!r}, or set `data.separator` if that is wrong",
                )
            row[:] = (row + [""] * width)[:width]
        writer.writerow(row)
        lines.append(start)
        start = reader.line_num + 1
    if sample.header_line + len(lines) < reader.line_num:
        quotes.check_closed(data, separator, file, last_line=start)
    text.detach().detach()  # this flushes, and leaves `content` open
    return content.getbuffer(), np.array(lines, np.int64)

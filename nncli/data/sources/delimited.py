"""CSV and TSV. Every cell is read as text, so that it keeps its spelling."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from nncli.data.arrow import from_numpy, is_blank
from nncli.data.chunks import Array
from nncli.data.notation import infer_decimal
from nncli.data.sources.files import no_rows, read_utf8, reading, suffix
from nncli.data.sources.tables import Sheet
from nncli.diagnostics import NncliError, Report
from nncli.recipe.data_options import DataOptions

_SAMPLE_BYTES = 1 << 18
_BLOCK_BYTES = 1 << 24  # no row may be longer
_EXCEL_HINT = re.compile(rb'"?sep=([^\r\n])"?(?=[\r\n])')


def read_delimited(path: Path, options: DataOptions, report: Report) -> Sheet:
    csv.field_size_limit(max(csv.field_size_limit(), _BLOCK_BYTES))
    data = read_utf8(path, options.encoding)
    separator = options.separator
    if hint := _EXCEL_HINT.match(data):
        separator, data = separator or hint[1].decode(), data[hint.end() :]
    head = data[:_SAMPLE_BYTES]
    separator = separator or _infer_separator(head, "\t" if suffix(path) == ".tsv" else ",")
    with reading(path, pa.ArrowException, csv.Error):
        header = next(_filled(_reader(data, separator)), None)
        if header is None:
            raise no_rows(path.name)
        table, lines = _parse(data, separator, len(header), path.name)
    table, lines = _body(table, lines)
    names = [name.strip() for name in header]
    for place, name in enumerate(names):
        # A nameless first column is the index that pandas and R write.
        if place and not name and not is_blank(table.column(place)).all():
            report.warn(
                f"column {place + 1} of {path.name} has no name, so it is left out",
                help="the first filled row must name the columns: remove any title above it",
            )
    decimal: str | None = options.decimal
    if decimal is None:
        decimal = infer_decimal([cell for row in _sample(head, separator)[1:] for cell in row])
        # Between commas, `"1,2"` is as likely a list as a number.
        decimal = None if decimal == separator else decimal
    return Sheet(path, table.rename_columns(names), lines, decimal)


def _reader(data: bytes, separator: str, *, strict: bool = False) -> Any:
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8", "ignore", newline="")
    return csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict)


def _filled(rows: Iterator[list[str]]) -> Iterator[list[str]]:
    return (row for row in rows if any(map(str.strip, row)))


def _sample(head: bytes, separator: str) -> list[list[str]]:
    whole_lines = head if len(head) < _SAMPLE_BYTES else head[: head.rfind(b"\n") + 1] or head
    return list(islice(_filled(_reader(whole_lines, separator)), 200))


def _infer_separator(head: bytes, usual: str) -> str:
    """The one that splits the header, and most rows into as many cells. Ties go to `usual`."""

    def fit(separator: str) -> tuple[int, int]:
        widths = [len(row) for row in _sample(head, separator)]
        return (widths.count(widths[0]), widths[0]) if widths and widths[0] > 1 else (0, 0)

    return max(dict.fromkeys(usual + ",;\t|"), key=fit)


def _parse(data: bytes, separator: str, width: int, file: str) -> tuple[Any, Array]:
    """Every row, the header too, and the line that each starts on."""
    names = [str(place) for place in range(width)]

    def read(text: bytes, *, multiline: bool) -> Any:
        return pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=multiline, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )

    quoted = b'"' in data
    if not (quoted and f'{separator} "'.encode() in data):
        with suppress(pa.ArrowInvalid):
            table = read(data, multiline=quoted)
            if len(table) == data.count(b"\n") + (not data.endswith(b"\n")):
                return table, np.arange(1, len(table) + 1)
    tidy, lines = _tidied(data, separator, width, file)
    return read(tidy, multiline=True), lines


def _tidied(data: bytes, separator: str, width: int, file: str) -> tuple[bytes, Array]:
    """The slow way, when lines are not simply rows: it finds each row's line, or the fault."""
    tidy = io.StringIO()
    writer = csv.writer(tidy, delimiter=separator)
    lines = []
    reader = _reader(data, separator)
    start = 1
    for row in reader:
        if len(row) == width or (width == 1 and not row):
            writer.writerow(row)
            lines.append(start)
        elif any(map(str.strip, row)):
            _check_quotes(data, separator, file, last_line=start)
            raise NncliError(
                f"row {start} of {file} has {len(row)} cell{'s' * (len(row) != 1)}, "
                f"but its header has {width}",
                help=f"the first filled row must name the columns, with no title above it; quote "
                f"any cell that holds {separator!r}, or set `data.separator` if that is wrong",
            )
        start = reader.line_num + 1
    if len(lines) < reader.line_num:
        _check_quotes(data, separator, file, last_line=start)
    return tidy.getvalue().encode(), np.array(lines)


def _check_quotes(data: bytes, separator: str, file: str, last_line: int) -> None:
    """An unclosed quote would silently swallow the rows after it."""
    reader = _reader(data, separator, strict=True)
    while (start := reader.line_num + 1) <= last_line:
        try:
            if next(reader, None) is None:
                return
        except csv.Error as error:
            if reader.line_num > start:
                raise NncliError(
                    f"row {start} of {file} opens a quote that it does not close",
                    help='close it; within a quoted cell, a quote is written twice: "a ""b"" c"',
                ) from error


def _body(table: Any, lines: Array) -> tuple[Any, Array]:
    """The rows under the header that hold anything. A lone column keeps its inner blanks."""
    blank = np.flatnonzero(is_blank(table.column(0)))
    for column in table.columns[1:]:
        if len(blank):
            blank = blank[is_blank(column.take(from_numpy(blank)))]
    kept = np.ones(len(table), bool)
    kept[blank] = False
    filled = np.flatnonzero(kept)
    if table.num_columns == 1:
        kept[filled[0] : filled[-1]] = True
    kept[filled[0]] = False
    if kept[1:].all():
        return table[1:], lines[1:]
    return table.filter(from_numpy(kept)), lines[kept]

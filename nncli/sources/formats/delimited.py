"""CSV and TSV. Every cell is read as text, so that it keeps its spelling."""

from __future__ import annotations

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
from nncli.sources.columns.number_syntax import infer_decimal
from nncli.sources.files import no_rows, read_utf8, reading, suffix
from nncli.sources.formats.extra_rows import tidy
from nncli.sources.formats.layout import SAMPLE_ROWS, filled, find_header, hits
from nncli.sources.formats.stray_quotes import UNQUOTED_SEPARATORS, Lines, has_open_quote
from nncli.sources.formats.tables import TableFile
from nncli.sources.formats.text_table import TextTable
from nncli.wording import counted

_SAMPLE_BYTES = 1 << 18
_BLOCK_BYTES = 1 << 24  # no row may be longer
_EXCEL_HINT = re.compile(rb'"?sep=([^\r\n])"?(?=[\r\n])')
_LINE_END = re.compile(rb"\r\n|\r|\n|\Z")


class _Top(NamedTuple):
    """The top of a table, as one separator splits it."""

    separator: str
    header: list[str]
    last_line: int
    """Of the header."""
    rows: list[list[str]]
    titles: list[list[str]]
    """The filled rows above the header."""


def read_delimited(
    path: Path, options: DataOptions, wanted: Collection[str], report: Report
) -> TableFile:
    csv.field_size_limit(max(csv.field_size_limit(), _BLOCK_BYTES))
    data = read_utf8(path, options.encoding)
    separators = options.separator
    if hint := _EXCEL_HINT.match(data):
        separators, data = separators or hint[1].decode(), data[hint.end() :]
    separators = separators or ("\t,;|" if suffix(path) == ".tsv" else ",;\t|")
    with reading(path, pa.ArrowException, csv.Error):
        tops = [top for each in separators if (top := _top(data, each, wanted))]
        top = max(tops, key=lambda top: _fit(top, wanted), default=None)
        if top is None or not filled([re.sub("[,;|]", "", cell) for cell in top.header]):
            raise no_rows(path.name)
        if options.rules > 1 and (mended := _with_quotes_escaped(data, top, path.name)):
            data, top = mended, _top(mended, top.separator, wanted) or top
        table, lines = _parse(data, top, path.name)
        if options.rules > 1 and b'"' in data and top.last_line + len(lines) < _count_lines(data):
            Lines(data, top.separator, len(top.header), top.last_line).check_joined(path.name)
    lines = tidy(table, top.titles, path.name, lines, options.rules, report)
    decimal = options.decimal or _decimal(top)
    return TableFile(path, table, lines, decimal, point_may_group=top.separator == ";")


def _count_lines(data: bytes, start: int = 0) -> int:
    return data.count(b"\n", start) + (not data.endswith(b"\n"))


def _reader(data: bytes, separator: str, *, strict: bool = False) -> Any:
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8", "ignore", newline="")
    return csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict)


def _top(data: bytes, separator: str, wanted: Collection[str]) -> _Top | None:
    reader = _reader(data[: data.find(b"\n", _SAMPLE_BYTES) + 1 or _BLOCK_BYTES], separator)
    found = list(islice(((row, reader.line_num) for row in reader if filled(row)), SAMPLE_ROWS))
    if not found:
        return None
    rows = [row for row, _ in found]
    place = find_header(rows, wanted)
    return _Top(separator, *found[place], rows[place + 1 :], rows[:place])


def _fit(top: _Top, wanted: Collection[str]) -> tuple[int, int, int]:
    """The right separator brings out the wanted names, and splits most rows as the header."""
    width = len(top.header)
    alike = 1 + sum(len(row) == width for row in top.rows)
    return hits(top.header, wanted), alike * (width > 1), width


def _decimal(top: _Top) -> str | None:
    decimal = infer_decimal([cell.strip() for row in top.rows for cell in row])
    # Between commas, `"1,2"` is as likely a list as a number.
    return None if decimal == top.separator else decimal


def _with_quotes_escaped(data: bytes, top: _Top, file: str) -> bytes | None:
    """The result is None unless the table holds quotes and was written without quoting."""
    if top.separator not in UNQUOTED_SEPARATORS or not has_open_quote(data, top.separator):
        return None
    lines = Lines(data, top.separator, len(top.header), top.last_line)
    return lines.quoted() if lines.are_rows(file) else None


def _parse(data: bytes, top: _Top, file: str) -> tuple[TextTable, Array]:
    """The rows under the header, and the line that each starts on."""
    start = next(islice(_LINE_END.finditer(data), top.last_line - 1, None)).end()
    quoted = data.find(b'"', start) >= 0
    if not (quoted and data.find(f'{top.separator} "'.encode(), start) >= 0):
        with suppress(pa.ArrowInvalid):
            skipped: list[int] = []
            table = TextTable(top.header, _blocks(memoryview(data)[start:], top, quoted, skipped))
            count = _count_lines(data, start)
            if len(table.kept) + len(skipped) == count:
                return table, top.last_line + 1 + np.delete(np.arange(count), skipped)
    text, lines = _tidied(data, top, file)
    return TextTable(top.header, _blocks(text, top, quoted=True, skipped=[])), lines


def _blocks(text: memoryview, top: _Top, quoted: bool, skipped: list[int]) -> Iterator[list[Cells]]:
    """`skipped` gets the places of empty rows that have the wrong number of cells."""

    def skip_if_empty(row: Any) -> str:
        skipped.append(row.number - 1)
        return "error" if row.text.replace(top.separator, "").strip() else "skip"

    if not text:
        return
    names = [str(place) for place in range(len(top.header))]
    with pyarrow.csv.open_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=top.separator,
            newlines_in_values=quoted,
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


def _tidied(data: bytes, top: _Top, file: str) -> tuple[memoryview, Array]:
    """The slow way, when lines are not simply rows: it finds each row's line, or the fault."""
    separator, width = top.separator, len(top.header)
    named = max(place + 1 for place, name in enumerate(top.header) if name.strip())
    text = io.TextIOWrapper(io.BufferedWriter(content := io.BytesIO()), "utf-8", newline="")
    writer = csv.writer(text, delimiter=separator)
    lines = []
    reader = _reader(data, separator)
    start = 1
    for row in reader:
        if start <= top.last_line:
            pass
        elif len(row) == width:
            writer.writerow(row)
            lines.append(start)
        elif (len(row) >= named or not filled(row)) and not filled(row[width:]):
            writer.writerow((row + [""] * width)[:width])  # only empty cells are amiss
            lines.append(start)
        else:
            _check_quotes(data, separator, file, last_line=start)
            raise NncliError(
                f"row {start} of {file} has {counted(len(row), 'cell')}, "
                f"but its header has {width}",
                help=f"give every row all its cells, and remove any note under the table; quote "
                f"a cell that holds {separator!r}, or set `data.separator` if that is wrong",
            )
        start = reader.line_num + 1
    if top.last_line + len(lines) < reader.line_num:
        _check_quotes(data, separator, file, last_line=start)
    text.detach().detach()  # it flushes, and leaves `content` open
    return content.getbuffer(), np.array(lines, np.int64)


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

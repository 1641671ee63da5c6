"""This module reads CSV and TSV files. Every cell is read as text, so that it keeps its spelling.

Python's `csv` reads the first rows to infer the separator and the header. pyarrow parses the rest.
"""

import csv
import io
import re
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nncli.diagnostics import NncliError, Report
from nncli.recipe.data_options import DataOptions
from nncli.sources import large
from nncli.sources.arrow import Cells, to_numpy
from nncli.sources.blocks import BlockStore
from nncli.sources.chunks import Array
from nncli.sources.columns.numbers import infer_decimal
from nncli.sources.files import (
    SET_ENCODING,
    decoded,
    no_rows,
    pieces,
    read_text,
    reading,
    spooled,
    suffix,
)
from nncli.sources.formats import layout, quotes
from nncli.sources.formats.header import HeaderFinder
from nncli.sources.formats.stored_table import StoredTable, text_table
from nncli.sources.formats.tables import TableFile
from nncli.sources.large.maps import release
from nncli.sources.progress import advance
from nncli.wording import counted

_SAMPLE_BYTES = 1 << 18
_BLOCK_BYTES = 1 << 24  # no row may be longer
_SECONDS_TO_FREE = 1
_EXCEL_HINT = re.compile(rb'"?sep=([^\r\n])"?(?=[\r\n])')
_LINE_END = re.compile(rb"\r\n|\r|\n|\Z")


class _FirstRows(NamedTuple):
    """A `_FirstRows` holds the first non-empty rows of a file, as one separator splits them."""

    separator: str
    header: layout.Row
    header_line: int
    """The number of the line on which the header ends, counting from 1, or 0 if there is none."""
    rows: list[list[str]]
    """The rows under the header."""
    titles: list[list[str]]
    """The rows above the header."""
    has_header: bool
    """Whether `header` is a row of the file, and not the recipe's names."""


def read_delimited(
    path: Path, options: DataOptions, finder: HeaderFinder, report: Report, store: BlockStore
) -> TableFile:
    """Read one file. The column names that `finder` wants help to find its separator."""
    with reading(path, pa.ArrowException, csv.Error):
        data, sample = _with_first_rows(path, read_text(path, options.encoding), options, finder)
        separator, width = sample.separator, len(sample.header)
        if separator == " " or options.quotes is False:
            data = spooled(_prepared(piece, separator, options) for piece in pieces(data))
        checks_quotes = options.rules > 1 and options.quotes is None and _holds(data, b'"')
        if checks_quotes and quotes.may_be_unquoted(data, separator):
            body = quotes.TableLines(data, separator, width, sample.header_line)
            if body.is_unquoted(path.name):
                data = spooled(body.with_quoting())
                sample = _sample(data, separator, options, finder) or sample
        _check_header(path, sample, finder)
        table, lines = _parse(data, sample, path.name, bool(options.short_rows), store)
        if checks_quotes and sample.header_line + len(lines) < (count := _count_lines(data)):
            starts = lines[np.diff(lines, append=count + 1) > 1] - 1
            body = quotes.TableLines(data, separator, width, sample.header_line, starts)
            body.check_no_rows_are_joined(path.name)
    lines = layout.RowFilter(table, path.name, lines, report).apply(sample.titles, options.rules)
    decimal = options.decimal or _decimal_mark(sample)
    return TableFile(path, table, lines, decimal, point_may_group=separator == ";")


def layout_key(path: Path, options: DataOptions, finder: HeaderFinder) -> object:
    """Return all that `finder` adds to reading a file. Most recipes for it have the same key."""
    top = bytearray()
    with suppress(NncliError, csv.Error):
        for text in decoded(path, options.encoding):
            top += text.encode(errors="replace")
            if len(top) > 2 * _SAMPLE_BYTES + _BLOCK_BYTES:
                break
        data, sample = _with_first_rows(path, np.frombuffer(top, np.uint8), options, finder)
        _check_header(path, sample, finder)
        if sample.separator not in "\t|" or b'"' not in _top(data):  # else they may be read again
            return sample
    return finder.key


def _with_first_rows(
    path: Path, data: Array, options: DataOptions, finder: HeaderFinder
) -> tuple[Array, _FirstRows]:
    """Return the text without Excel's line that names the separator, and its first rows."""
    csv.field_size_limit(max(csv.field_size_limit(), _BLOCK_BYTES))
    separators = options.separator
    if hint := _EXCEL_HINT.match(_top(data)):
        separators, data = separators or hint[1].decode(), data[hint.end() :]
    separators = separators or _likely_separators(path, _top(data))
    samples = [x for each in separators if (x := _sample(data, each, options, finder))]
    sample = max(samples, key=lambda each: _score(each, finder.wanted), default=None)
    if sample is None or not re.sub("[,;|]", "", "".join(sample.header)).strip():
        raise no_rows(path.name)
    if sum(name.count("\0") for name in sample.header) > 1:
        raise NncliError(f"the header of {path.name} holds NUL characters", help=SET_ENCODING)
    return data, sample


def _check_header(path: Path, sample: _FirstRows, finder: HeaderFinder) -> None:
    check = finder.check if sample.has_header else finder.check_unnamed
    check(sample.header, sample.rows, path.name)


def _top(data: Array) -> bytes:
    """Return the first lines."""
    top = large.loaded(data, slice(2 * _SAMPLE_BYTES)).tobytes()
    if top.find(b"\n", _SAMPLE_BYTES) < 0:
        top = large.loaded(data, slice(_SAMPLE_BYTES + _BLOCK_BYTES)).tobytes()
    return top[: top.find(b"\n", _SAMPLE_BYTES) + 1 or None]


def _holds(data: Array, wanted: bytes, start: int = 0) -> bool:
    return any(wanted in piece for piece in pieces(data, start))


def _count_lines(data: Array, start: int = 0) -> int:
    return sum(piece.count(b"\n") for piece in pieces(data, start)) + int(data[-1] != ord("\n"))


def _likely_separators(path: Path, data: bytes) -> str:
    """Return the separators to try. Only files such as UCI's `.data` align columns by spaces."""
    if suffix(path) in (".data", ".dat", ".test") and not re.search(b"[,;|]", data[:_SAMPLE_BYTES]):
        return "\t "
    return "\t,;|" if suffix(path) == ".tsv" else ",;\t|"


def _prepared(data: bytes, separator: str, options: DataOptions) -> bytes:
    """Rewrite what CSV readers would misread: tabs among aligning spaces, and literal quotes."""
    if separator == " " and options.separator is None:
        data = re.sub(rb"(?m)^ | (?=\r?$)", b"", re.sub(rb"[ \t]+", b" ", data))
    return quotes.escaped(data, separator) if options.quotes is False else data


def _sample(
    data: Array, separator: str, options: DataOptions, finder: HeaderFinder
) -> _FirstRows | None:
    """Split the first rows at `separator`, and find the header. An empty file gives None."""
    reader = quotes.csv_reader([_prepared(_top(data), separator, options)], separator)
    numbered = ((row, reader.line_num) for row in reader if layout.count_filled(row))
    if not (found := list(islice(numbered, layout.SAMPLE_ROWS))):
        return None
    rows = [row for row, _ in found]
    names, start, has_header = finder.find(rows)
    line, titles = (found[start - 1][1], rows[: start - 1]) if start else (0, [])
    return _FirstRows(separator, names, line, rows[start:], titles, has_header)


def _score(sample: _FirstRows, wanted: Collection[str]) -> tuple[int, int, int]:
    """Rank a separator by the wanted names, then the rows as wide as the header, then the width."""
    width = len(sample.header)
    if not sample.has_header:  # of two that fit, the comma is more likely a decimal mark
        widths = [len(row) for row in sample.rows if len(row) > 1]
        fitting = widths.count(width) or len(widths) // 2
        return 0, fitting, bool(fitting) and sample.separator not in ", "
    equally_wide = 1 + sum(len(row) == width for row in sample.rows) if width > 1 else 0
    return layout.count_wanted(sample.header, wanted), equally_wide, width


def _decimal_mark(sample: _FirstRows) -> str | None:
    decimal = infer_decimal([cell.strip() for row in sample.rows for cell in row])
    # Between commas, `"1,2"` is as likely a list as a number.
    return None if decimal == sample.separator else decimal


def _parse(
    data: Array, sample: _FirstRows, file: str, may_be_short: bool, store: BlockStore
) -> tuple[StoredTable, Array]:
    """Return the rows under the header, and the number of the line that each starts on.

    pyarrow alone is enough where all rows are equally wide. It forgives bad quoting, so that is
    looked for if a cell spans lines, or a space precedes a quote.
    """
    ends = islice(_LINE_END.finditer(_top(data)), sample.header_line)
    start, first = max((end.end() for end in ends), default=0), sample.header_line + 1
    has_quotes = _holds(data, b'"', start)
    is_strict = cache(lambda: quotes.is_strict_csv(pieces(data, start), sample.separator))
    if not has_quotes or not _holds(data, f'{sample.separator} "'.encode(), start) or is_strict():
        with suppress(pa.ArrowInvalid):
            skipped: list[int] = []
            blocks = _read_blocks(data[start:], sample, has_quotes, skipped)
            table = text_table(sample.header, blocks, store)
            rows, count = table.starts[-1] + len(skipped), _count_lines(data, start)
            lines = large.all_but(rows, skipped) + first
            if rows == count:
                return table, lines
            if has_quotes and is_strict() and rows + (breaks := _breaks(table)).sum() == count:
                return table, lines + breaks.cumsum() - breaks
    numbers = large.Spool()
    text = spooled(_rewrite_rows(data, sample, file, may_be_short, numbers))
    blocks = _read_blocks(text, sample, has_quotes=True, skipped=[])
    return text_table(sample.header, blocks, store), numbers.array()


def _breaks(table: StoredTable) -> Array:
    """Count the line breaks within the cells of each stored row."""
    return large.collected(
        np.asarray(sum(to_numpy(pc.count_substring(cells, "\n")) for cells in columns))
        for columns in table.blocks()
    )


def _read_blocks(
    text: Array, sample: _FirstRows, has_quotes: bool, skipped: list[int]
) -> Iterator[list[Cells]]:
    """Yield the columns of each block. Skip empty rows of another width, noting their indices."""

    def skip_if_empty(row: Any) -> str:
        skipped.append(row.number - 1)
        return "error" if row.text.replace(sample.separator, "").strip() else "skip"

    if not len(text):
        return
    names = [str(index) for index in range(len(sample.header))]
    content = np.asarray(text)
    with _lending() as lend:
        reader = pyarrow.csv.open_csv(
            pa.BufferReader(pa.py_buffer(lend(content.view()))),
            pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=sample.separator,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=lend(partial(skip_if_empty)),
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        try:
            for number, block in enumerate(reader, 1):
                yield block.columns
                release(content)
                if (done := number * _BLOCK_BYTES / len(text)) < 1:
                    advance(done)
        finally:
            del reader


@contextmanager
def _lending() -> Iterator[Callable[[Any], Any]]:
    """Yield a function that marks objects as pyarrow's alone, and then wait until it frees them.

    Its threads do so some time after a reader ends, and abort the process if Python is exiting.
    """
    freed: SimpleQueue[object] = SimpleQueue()
    lent = []

    def lend(value: Any) -> Any:
        lent.append(weakref.ref(value, freed.put))
        return value

    try:
        yield lend
    finally:
        with suppress(Empty):
            for _ in lent:
                freed.get(timeout=_SECONDS_TO_FREE)


def _rewrite_rows(
    data: Array, sample: _FirstRows, file: str, may_be_short: bool, numbers: large.Spool
) -> Iterator[bytes]:
    """Rewrite the rows as strict CSV for pyarrow, and add the line of each to `numbers`.

    This slow path adds or removes empty cells at the end of a row, and names any other bad row.
    """
    separator, width = sample.separator, len(sample.header)
    named = max(index + 1 for index, name in enumerate(sample.header) if name.strip())
    writer = csv.writer(text := io.StringIO(newline=""), delimiter=separator)
    reader = quotes.csv_reader(pieces(data), separator)
    lines: list[int] = []

    def written() -> bytes:
        numbers.append(np.array(lines, np.int64))
        piece = text.getvalue().encode()
        lines.clear()
        text.truncate(text.seek(0))
        return piece

    while reader.line_num < sample.header_line and next(reader, None) is not None:
        pass
    start, size = reader.line_num + 1, 0
    for row in reader:
        if len(row) != width:
            is_short = len(row) < named and layout.count_filled(row) and not may_be_short
            if is_short or layout.count_filled(row[width:]):
                quotes.check_closed(data, separator, file, last_line=start)
                raise _width_error(f"row {start} of {file}", len(row), sample)
            row[:] = (row + [""] * width)[:width]
        size += writer.writerow(row)
        lines.append(start)
        start = reader.line_num + 1
        if size > _BLOCK_BYTES // 4:
            size = 0
            yield written()
    yield written()
    if sample.header_line + numbers.rows < reader.line_num:
        quotes.check_closed(data, separator, file, last_line=start)


def _width_error(row: str, cells: int, sample: _FirstRows) -> NncliError:
    width = len(sample.header)
    help = f"quote a cell that holds {sample.separator!r}, or set `data.separator` if that is wrong"
    if cells < width:
        help = (
            "give every row all its cells, and remove any note under the table; if rows leave out "
            "their empty last cells, set `data.short_rows` to `true`"
        )
    whole = "its header" if sample.has_header else "the table"
    return NncliError(f"{row} has {counted(cells, 'cell')}, but {whole} has {width}", help=help)

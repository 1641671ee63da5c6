"""This module reads Excel workbooks. Cells become text, so that a sheet reads as its CSV would."""

import datetime
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import closing
from decimal import Decimal
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import openpyxl

from nncli.diagnostics import NncliError, Report, suggest
from nncli.recipe.data_options import DataOptions
from nncli.sources.arrow import from_texts, null_where
from nncli.sources.blocks import BlockStore
from nncli.sources.files import no_rows, reading
from nncli.sources.formats import layout
from nncli.sources.formats.header import HeaderFinder
from nncli.sources.formats.stored_table import text_table
from nncli.sources.formats.tables import TableFile
from nncli.sources.source import normalized_name
from nncli.wording import quoted

_ZERO_PADDED = re.compile("00+")
_LITERAL_TEXT = re.compile(r'"[^"]*"|\\.')  # in a number format
_OPENPYXL_ERRORS = (KeyError, IndexError, TypeError, ValueError, ParseError)


def read_workbook(
    path: Path, options: DataOptions, finder: HeaderFinder, report: Report, store: BlockStore
) -> TableFile:
    """Read one sheet. The column names that `finder` wants help to find it."""
    with (
        reading(path, *_OPENPYXL_ERRORS),
        warnings.catch_warnings(action="ignore"),  # openpyxl warns of styles and the like
        path.open("rb") as file,
        closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
    ):
        sheet = _choose_sheet(book.worksheets, path.name, options.sheet, finder.wanted, report)
        numbered = list(_filled_rows(sheet, options.decimal or "."))
    if not numbered:
        raise no_rows(path.name)
    numbers, rows = zip(*numbered, strict=True)
    width = max(map(len, rows))
    rows = tuple(row + [""] * (width - len(row)) for row in rows)
    names, start, _ = finder.find(rows[: layout.SAMPLE_ROWS])
    finder.check(names, rows[start : layout.SAMPLE_ROWS], path.name)
    if len(names) > width:
        message = f"{path.name} has {width} columns, but the table has {len(names)}"
        raise NncliError(message, help="check `data.header`")
    columns = list(zip_longest(names, *rows[start:], fillvalue=""))
    block = [null_where(from_texts(cells[1:]), [""]) for cells in columns]
    table = text_table([cells[0] for cells in columns], [block], store)
    lines, titles = np.array(numbers[start:]), rows[:start][:-1]
    lines = layout.RowFilter(table, path.name, lines, report).apply(titles, options.rules)
    return TableFile(path, table, lines, options.decimal, has_typed_numbers=True)


def _choose_sheet(
    sheets: list[Any], file: str, name: str | None, wanted: Collection[str], report: Report
) -> Any:
    """Return the sheet called `name`, or else the one whose header has the most `wanted` names."""
    if name is not None:
        for sheet in sheets:
            if normalized_name(sheet.title) == normalized_name(name):
                return sheet
        missing = f"{file} has no sheet `{name}`"
        if len(sheets) != 1:
            raise NncliError(missing, help=suggest(name, (sheet.title for sheet in sheets)))
        report.warn(f"{missing}, so its only one is read", help="check `data.sheet`")
        return sheets[0]

    def score(sheet: Any) -> tuple[int, bool]:
        rows = [row for _, row in islice(_filled_rows(sheet, "."), layout.SAMPLE_ROWS)]
        header = rows[layout.find_header(rows, wanted)] if len(rows) > 1 else None
        found = -1 if header is None else layout.count_wanted(header, wanted)
        return found, sheet.sheet_state == "visible"

    scores = list(map(score, sheets))
    best = [sheet for sheet, own in zip(sheets, scores, strict=True) if own == max(scores)]
    if not best or max(scores)[0] < 0:
        raise no_rows(file)
    if len(best) > 1:
        raise NncliError(
            f"{file} has {len(best)} sheets that could be the table",
            help=f"set `data.sheet` to one of {quoted(sheet.title for sheet in best)}",
        )
    return best[0]


def _filled_rows(sheet: Any, decimal: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the cells of each row that is not empty."""
    sheet.reset_dimensions()  # some programs state a wrong size, which would cut the table short
    for line, cells in enumerate(sheet.iter_rows(), 1):
        if layout.count_filled(row := [_cell_text(cell, decimal) for cell in cells]):
            yield line, row


def _cell_text(cell: Any, decimal: str) -> str:
    """Write a cell as a CSV export would, but with a number's full precision."""
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case int() | float() if "%" in _LITERAL_TEXT.sub("", cell.number_format):
            return f"{Decimal(repr(value)).scaleb(2):f}%".replace(".", decimal)
        case int() | float() if value % 1 == 0 and abs(value) < 1e16:
            width = len(cell.number_format) if _ZERO_PADDED.fullmatch(cell.number_format) else 0
            return f"{int(value):0{width}}"
        case float():
            return repr(value).replace(".", decimal)
        case datetime.datetime() if value.time() == datetime.time():
            return str(value.date())
        case datetime.timedelta():
            return f"{value.total_seconds()!r} s".replace(".", decimal)
    return str(value)

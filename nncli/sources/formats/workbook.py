"""Excel workbooks. Cells become text, so that a sheet reads as its CSV would."""

from __future__ import annotations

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
import pyarrow as pa
import pyarrow.compute as pc

from nncli.diagnostics import NncliError, Report, suggest
from nncli.recipe.data_options import DataOptions
from nncli.sources.arrow import Cells, from_numpy, from_texts
from nncli.sources.files import no_rows, reading
from nncli.sources.formats.extra_rows import tidy
from nncli.sources.formats.layout import SAMPLE_ROWS, filled, find_header, hits
from nncli.sources.formats.tables import TableFile
from nncli.sources.formats.text_table import TextTable
from nncli.sources.source import normalized_name
from nncli.wording import quoted

_ZERO_PADDED = re.compile("00+")
_LITERAL_TEXT = re.compile(r'"[^"]*"|\\.')  # in a number format
_DAMAGE = (KeyError, IndexError, TypeError, ValueError, ParseError)  # what openpyxl lets through


def read_workbook(
    path: Path, options: DataOptions, wanted: Collection[str], report: Report
) -> TableFile:
    with (
        reading(path, *_DAMAGE),
        warnings.catch_warnings(action="ignore"),  # they are of styles and the like
        path.open("rb") as file,
        closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
    ):
        sheet = _chosen(book.worksheets, path.name, options.sheet, wanted, report)
        numbered = list(_filled_rows(sheet, options.decimal or "."))
    if not numbered:
        raise no_rows(path.name)
    start = find_header([row for _, row in numbered[:SAMPLE_ROWS]], wanted)
    lines, rows = zip(*numbered[start:], strict=True)
    columns = list(zip_longest(*rows, fillvalue=""))
    table = TextTable([cells[0] for cells in columns], [[_cells(each[1:]) for each in columns]])
    titles = [row for _, row in numbered[:start]]
    kept = tidy(table, titles, path.name, np.array(lines[1:]), options.rules, report)
    return TableFile(path, table, kept, options.decimal, has_typed_numbers=True)


def _chosen(
    sheets: list[Any], file: str, name: str | None, wanted: Collection[str], report: Report
) -> Any:
    """The sheet of that name, or else the one whose header holds the most `wanted` names."""
    if name is not None:
        if named := [
            sheet for sheet in sheets if normalized_name(sheet.title) == normalized_name(name)
        ]:
            return named[0]
        missing = f"{file} has no sheet `{name}`"
        if len(sheets) != 1:
            raise NncliError(missing, help=suggest(name, (sheet.title for sheet in sheets)))
        report.warn(f"{missing}, so its only one is read", help="check `data.sheet`")
        return sheets[0]

    def fit(sheet: Any) -> tuple[int, bool]:
        rows = [row for _, row in islice(_filled_rows(sheet, "."), SAMPLE_ROWS)]
        found = hits(rows[find_header(rows, wanted)], wanted) if len(rows) > 1 else -1
        return found, sheet.sheet_state == "visible"

    fits = list(map(fit, sheets))
    best = [sheet for sheet, own in zip(sheets, fits, strict=True) if own == max(fits)]
    if not best or max(fits)[0] < 0:
        raise no_rows(file)
    if len(best) > 1:
        raise NncliError(
            f"{file} has {len(best)} sheets that could be the table",
            help=f"set `data.sheet` to one of {quoted(sheet.title for sheet in best)}",
        )
    return best[0]


def _filled_rows(sheet: Any, decimal: str) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # some programs state a wrong size, which would cut the table short
    for line, cells in enumerate(sheet.iter_rows(), 1):
        if filled(row := [_text(cell, decimal) for cell in cells]):
            yield line, row


def _text(cell: Any, decimal: str) -> str:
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


def _cells(texts: tuple[str, ...]) -> Cells:
    """An empty one is null, as in a CSV."""
    cells = from_texts(texts)
    return pc.if_else(
        from_numpy(np.array(list(map(bool, texts)), bool)), cells, pa.nulls(1, pa.string())[0]
    )

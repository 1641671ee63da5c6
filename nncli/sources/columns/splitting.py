"""This module views any column as lists: an array's first axis, or a text cut at a separator."""

from __future__ import annotations

import ast
import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from nncli.sources import large
from nncli.sources.chunks import Array, is_filled, rows_where
from nncli.sources.columns.column import ArrayColumn, Column, TextFormat
from nncli.sources.columns.list_column import ElementOrigin, ListColumn

if TYPE_CHECKING:
    from nncli.sources.blocks import CellBlocks

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_OF_QUOTED = re.compile(rf"[\[({{]\s*(?:(?:{_QUOTED})[\s,]*)+[\])}}]")
_OF_NUMBERS = re.compile(r"\[[-+.\de\s]*\]")

_found: WeakKeyDictionary[Column, dict[str, ListColumn]] = WeakKeyDictionary()


def as_lists(column: Column, separator: str) -> ListColumn:
    """View a column as lists. The `separator` is for single texts, and `" "` is any white space."""
    if isinstance(column, ListColumn):
        return column
    if separator not in (known := _found.setdefault(column, {})):
        is_array = isinstance(column, ArrayColumn)
        known[separator] = _of_array(column) if is_array else _of_texts(column, separator)
    return known[separator]


def _of_array(column: Column) -> ListColumn:
    array, count = column.raw_text(), column.origin.count
    size, *shape = column.row_shape or (1,)
    is_blank = large.full(count, False)
    if array.dtype.kind == "f":
        is_blank = ~rows_where(array, large.arange(count), is_filled)
    origin = ElementOrigin.of(column.origin, large.full(count, size))
    elements = ArrayColumn(column.name, origin, array.reshape(-1, *shape))
    return ListColumn(elements, ~is_blank * size, is_blank)


def _of_texts(column: Column, separator: str) -> ListColumn:
    from nncli.sources.arrow import from_texts  # Arrow is slow to import
    from nncli.sources.blocks import CellBlocks
    from nncli.sources.columns.text_column import TextColumn

    rows = large.arange(column.origin.count)
    if not isinstance(column, TextColumn):
        cells = CellBlocks.of(from_texts(column.labels.texts[x] for x in column.labels.codes()))
        column = TextColumn(column.name, column.origin, column.row_shape, cells, TextFormat())
    if column.row_shape:
        size, labels = column.row_shape[0], column.labels
        is_blank = ~rows_where(labels.values, rows, labels.lookup(~labels.is_blank))
        origin = ElementOrigin.of(column.origin, large.full(len(rows), size))
        elements = replace(column, origin=origin, row_shape=column.row_shape[1:])
        return ListColumn(elements, ~is_blank * size, is_blank)
    cells, sizes = _split_blocks(column.cells, separator)
    origin = ElementOrigin.of(column.origin, lengths := np.maximum(sizes, 0))
    return ListColumn(replace(column, origin=origin, cells=cells), lengths, sizes < 0)


@large.cached
def _split_blocks(cells: CellBlocks, separator: str) -> tuple[CellBlocks, Array]:
    """Return the elements of all cells, and how many each cell has: -1 for a blank."""
    from nncli.sources.arrow import from_texts
    from nncli.sources.blocks import CellBlocks

    sizes = large.Spool()

    def elements(texts: list[str | None]) -> list[str]:
        lists = [split_cell(x, separator) if x and not x.isspace() else None for x in texts]
        sizes.append(np.array([-1 if own is None else len(own) for own in lists], np.int64))
        return [element for own in lists if own for element in own]

    blocks = (from_texts(elements(block.to_pylist())) for block in cells)
    return CellBlocks.of_filled(blocks, cells.is_large), sizes.array()


def split_cell(text: str, separator: str) -> list[str]:
    """Cut a text at `separator`, unless it is a list as JSON, Python or NumPy writes one."""
    text = text.strip()
    if _OF_QUOTED.fullmatch(text) and text[1:2] != " ":
        with suppress(ValueError, SyntaxError):
            return list(map(_unquoted, re.findall(_QUOTED, text)))
    # Among words, brackets are words too, as in `[ 1 ]` and `[sic]`.
    if text[0] == "[" and text[-1] == "]" and not (separator == " " and text[1] == " "):
        with suppress(ValueError, RecursionError):
            found = json.loads(text, parse_float=str, parse_int=str, parse_constant=str)
            return [x if isinstance(x, str) else "" if x is None else json.dumps(x) for x in found]
        if _OF_NUMBERS.fullmatch(text):
            return text[1:-1].split()
        if separator != " " and "[" not in text[1:]:
            return text[1:-1].split(separator if separator in text else ",")
    return text.split(None if separator == " " else separator)


def _unquoted(text: str) -> str:
    if "\\" not in text:
        return text[1:-1]
    return str((json.loads if text[0] == '"' else ast.literal_eval)(text))

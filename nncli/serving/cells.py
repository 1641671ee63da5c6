"""This module checks the cells of one request, and brings each column to one type.

Nothing here sees a second request, so no type or notation is inferred from another's rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nncli.diagnostics import NncliError
from nncli.serving.inputs import RequestColumn
from nncli.serving.payload import Record
from nncli.sources.chunks import Array
from nncli.sources.columns.image_column import from_base64
from nncli.sources.source import normalized_name
from nncli.wording import some

_NUMBERS = {int, float, bool, type(None)}
_AS_BASE64 = "send the bytes of the file in base64; the server reads no path or URL"


class RequestCells:
    """`RequestCells` holds the columns that the model reads, by its names for them."""

    def __init__(self, records: Sequence[Record], columns: Sequence[RequestColumn]) -> None:
        self.count = len(records)
        self.lists = _looked_up(records, [column.name for column in columns])
        self.numbers: dict[str, Array] = {}
        """The columns of numbers that JSON has parsed already, with NaN for a blank."""
        self.can_share = True
        """Whether the rows are encoded the same way beside those of any other request."""
        for column in columns:
            cells = self.lists[column.name]
            types = set(map(type, cells))
            if column.is_scalar and (list in types or dict in types):
                row = next(at for at, x in enumerate(cells) if isinstance(x, list | dict))
                raise _bad_cell(row, column, "needs a single value, and not a list or an object")
            if column.kind == "number" and types <= _NUMBERS:
                with suppress(OverflowError):  # read as text, such an integer gets its message
                    self.numbers[column.name] = np.array(cells, float)
            elif column.kind == "number" and bool in types:
                cells[:] = [int(x) if isinstance(x, bool) else x for x in cells]
            elif column.kind == "text" and types != {str}:
                cells[:] = map(_label, cells)
            elif column.kind == "picture" and types != {list}:
                cells[:] = [_picture(row, column, x) for row, x in enumerate(cells)]
            elif column.kind in ("picture", "other"):
                self.can_share = False


def _looked_up(records: Sequence[Record], names: Sequence[str]) -> dict[str, list[Any]]:
    """Return each column's cells. As in a file, a name may differ in case, or be a nested one."""
    with suppress(KeyError):
        return {name: [record[name] for record in records] for name in names}
    columns: dict[str, list[Any]] = {name: [] for name in names}
    keys = {name: normalized_name(name) for name in names}
    for row, record in enumerate(records):
        by_key: dict[str, list[Any]] = {}
        for key, cell in _leaves(record, ""):
            by_key.setdefault(normalized_name(key), []).append(cell)
        for name, key in keys.items():
            found = [record[name]] if name in record else by_key.get(key) or _in_null(key, by_key)
            if len(found) != 1:
                advice = f"the model reads {some(names)}; give null for a blank"
                problem = "several columns named" if found else "no column"
                raise NncliError(f"row {row} of the request has {problem} `{name}`", help=advice)
            columns[name] += found
    return columns


def _leaves(record: Record, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, cell in record.items():
        yield prefix + key, cell
        if isinstance(cell, dict):
            yield from _leaves(cell, f"{prefix}{key}.")


def _in_null(key: str, by_key: dict[str, list[Any]]) -> list[None]:
    """Return a blank for a name such as `address.city`, if `address` is null."""
    parents = (key[:at] for at, character in enumerate(key) if character == ".")
    return [None] if any(by_key.get(parent) == [None] for parent in parents) else []


def _label(cell: Any) -> str:
    """Write a value as a CSV file would."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, bool):
        return "true" if cell else "false"
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**64
    return str(int(cell) if is_whole else cell)


def _picture(row: int, column: RequestColumn, cell: Any) -> bytes:
    if isinstance(cell, str) and (content := from_base64(cell)):
        return content
    raise _bad_cell(row, column, "is not a picture in base64", _AS_BASE64)


def _bad_cell(row: int, column: RequestColumn, problem: str, help: str | None = None) -> NncliError:
    return NncliError(f"row {row} of the request: column `{column.name}` {problem}", help=help)

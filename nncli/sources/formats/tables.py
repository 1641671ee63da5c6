"""Sources made of Arrow tables: one file, or all those that a glob matches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncli.diagnostics import NncliError
from nncli.sources.arrow import Cells, from_numpy, to_numpy, whole
from nncli.sources.chunks import Array
from nncli.sources.columns.column import ArrayColumn, Column, FileRows, RowOrigin, TextFormat
from nncli.sources.columns.image_column import ImageColumn
from nncli.sources.columns.notation import Zone
from nncli.sources.columns.text_column import TextColumn
from nncli.sources.files import reading
from nncli.sources.formats.text_table import TextTable
from nncli.sources.source import Source, find_column, normalized_name

_UTC = ("UTC", "Etc/UTC", "GMT", "Z", "+00:00")


@dataclass(frozen=True)
class TableFile:
    """What a table reader returns for one file."""

    path: Path
    table: Any
    """Arrow's, or a `TextTable`."""
    lines: Array | None = None
    decimal: str | None = None
    has_typed_numbers: bool = False
    """Whether some of its text was numbers in the file, which the reader spelt with a point."""
    point_may_group: bool = False
    """Whether `1.234` is in doubt while nothing shows the mark, as it is between semicolons."""

    @property
    def rows(self) -> FileRows:
        return FileRows(self.path.name, len(self.table), self.lines, self.path.parent)


def read_parquet(path: Path) -> TableFile:
    from pyarrow.parquet import ParquetFile

    with reading(path, pa.ArrowException, UnicodeError), ParquetFile(path) as file:
        table = file.read()
        table.validate(full=True)  # Parquet has no checksums by default
        return TableFile(path, unnested(table))


def unnested(table: Any) -> Any:
    """Records within records become columns such as `address.city`."""

    def leaves(name: str, cells: Cells) -> Iterator[tuple[str, Cells]]:
        if not pa.types.is_struct(cells.type) or _is_picture_record(cells.type):
            yield name, cells
            return
        for field, part in zip(cells.type, cells.flatten(), strict=True):
            yield from leaves(f"{name}.{field.name}", part)

    found = [leaf for each in map(leaves, table.column_names, table.columns) for leaf in each]
    return pa.Table.from_arrays([cells for _, cells in found], [name for name, _ in found])


def _is_binary(kind: Any) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _is_picture_record(kind: Any) -> bool:
    """Hugging Face stores a picture as `{bytes, path}`, and either may be null."""
    if not pa.types.is_struct(kind) or sorted(field.name for field in kind) != ["bytes", "path"]:
        return False
    return _is_binary(kind["bytes"].type) or pa.types.is_null(kind["bytes"].type)


class TableSource(Source):
    def __init__(
        self,
        name: str,
        sheets: Sequence[TableFile],
        date_format: str | None,
        decimal: str | None = None,
    ) -> None:
        """`date_format` and `decimal` are the recipe's."""
        names: list[str] = []
        for sheet in sheets:
            earlier = set(map(normalized_name, names))
            names += [
                each for each in sheet.table.column_names if normalized_name(each) not in earlier
            ]
        super().__init__(name, names)
        self._sheets = [(sheet, sheet.table.column_names) for sheet in sheets]
        self._origin = RowOrigin([sheet.rows for sheet in sheets])
        marks = {sheet.decimal for sheet in sheets} - {None}
        found = marks.pop() if len(marks) == 1 else None
        has_typed_numbers = any(sheet.has_typed_numbers for sheet in sheets)
        point_may_group = any(sheet.point_may_group for sheet in sheets)
        self._format = TextFormat(found, decimal, date_format, has_typed_numbers, point_may_group)

    @property
    def origin(self) -> RowOrigin:
        return self._origin

    def _read(self, name: str) -> Column:
        places = [
            (sheet.table, find_column(name, names, sheet.path.name))
            for sheet, names in self._sheets
        ]
        if all(isinstance(table, TextTable) for table, _ in places):
            return TextColumn(
                name, self.origin, lambda: _joined(_parts(places)), (len(self),), self._format
            )
        parts = _parts(places)
        try:
            return self._typed(name, _joined(parts))
        except pa.ArrowException as error:
            raise NncliError(
                f"cannot read column `{name}` of {self.name}, of type {parts[0].type}: {error}",
                help="store it as numbers, text, dates or lists of those, or leave it out",
            ) from error

    def _typed(self, name: str, cells: Cells) -> Column:
        if _is_picture_record(cells.type):
            contents, paths = (pc.struct_field(cells, key).to_pylist() for key in ("bytes", "path"))
            return ImageColumn(name, self.origin, [str(each or "") for each in paths], contents)
        if _is_binary(cells.type):
            try:
                cells = cells.cast(pa.string())  # some writers do not mark text as such
            except pa.ArrowInvalid:
                return ImageColumn(name, self.origin, [""] * len(cells), cells.to_pylist())
        shape: tuple[int, ...] = (len(cells),)
        if isinstance(cells.type, pa.FixedShapeTensorType) and not cells.type.permutation:
            shape += tuple(cells.type.shape)
            cells = whole(cells).storage.flatten()
        while _is_list(cells.type):
            cells, length = self._unlisted(name, whole(cells), shape)
            shape += (length,)
        kind = cells.type
        if pa.types.is_boolean(kind) or pa.types.is_floating(kind):
            boolean = pa.types.is_boolean(kind)
            array = to_numpy(cells.cast(pa.float32()) if boolean else cells, np.nan)
            return ArrayColumn(name, self.origin, array.reshape(shape), boolean=boolean)
        if pa.types.is_integer(kind) and not cells.null_count:
            return ArrayColumn(name, self.origin, to_numpy(cells).reshape(shape))
        if pa.types.is_duration(kind):
            counts = cells.cast(pa.int64())
            array = to_numpy(counts.cast(pa.float64(), safe=False), np.nan)
            return ArrayColumn(name, self.origin, array.reshape(shape), unit=str(kind))
        format = self._format
        if pa.types.is_decimal(kind):
            format = replace(format, decimal=".", stated_decimal=".")
        if pa.types.is_timestamp(kind):
            zone: Zone = "none" if kind.tz is None else "utc" if kind.tz in _UTC else "offset"
            format = replace(format, zone=zone)
            cells = cells.cast(pa.timestamp(kind.unit))  # UTC, with no need of a zone database
        texts = cells.cast(pa.string())
        return TextColumn(name, self.origin, lambda: texts, shape, format)

    def _unlisted(self, name: str, lists: Cells, shape: tuple[int, ...]) -> tuple[Cells, int]:
        """The entries of lists of one length, and that length. A null list is all blanks."""
        lengths = to_numpy(pc.list_value_length(lists), null=-1)
        present = lengths >= 0
        length = max(0, int(lengths[present.argmax()]))
        if len(uneven := np.flatnonzero(present & (lengths != length))):
            row = int(np.unravel_index(uneven[0], shape)[0])
            raise NncliError(
                f"{self.origin.describe(row)}: column `{name}` holds a list of "
                f"{lengths[uneven[0]]}, where those before it hold {length}",
                help="pad or cut the lists to one length",
            )
        entries = lists.flatten()
        if lists.null_count:
            filled = present.repeat(length)
            places = np.where(filled, filled.cumsum() - 1, len(entries))
            entries = pa.concat_arrays([entries, pa.nulls(1, entries.type)]).take(
                from_numpy(places)
            )
        return entries, length


def _is_list(kind: Any) -> bool:
    return isinstance(kind, (pa.ListType, pa.LargeListType, pa.FixedSizeListType))


def _parts(places: list[tuple[Any, int]]) -> list[Cells]:
    return [table.column(place) for table, place in places]


def _joined(parts: list[Cells]) -> Cells:
    """One column from each file's, in a type that holds them all."""
    parts = [
        part.cast(part.type.value_type) if pa.types.is_dictionary(part.type) else part
        for part in parts
    ]
    try:
        schemas = [pa.schema([("column", part.type)]) for part in parts]
        kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowTypeError:
        kind = pa.string()
    return pa.chunked_array([chunk for part in parts for chunk in part.cast(kind).chunks], kind)

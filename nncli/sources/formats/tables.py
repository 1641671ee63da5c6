"""This module joins table files (CSV, Excel, JSON Lines, Parquet) by column name into one source.

It also reads the last two, whose columns have Arrow types. Numbers, booleans and durations become
an `ArrayColumn`, binary data an `ImageColumn`, and the rest a `TextColumn`. Lists of one length
become further axes, and lists of objects, such as a chat's messages, become JSON text.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from nncli.diagnostics import NncliError
from nncli.recipe.data_options import DataOptions
from nncli.sources.arrow import Cells, from_numpy, from_texts, to_numpy, try_cast, unchunked
from nncli.sources.chunks import Array
from nncli.sources.columns.column import ArrayColumn, Column, FileRows, RowOrigin, TextFormat, Zone
from nncli.sources.columns.image_column import ImageColumn
from nncli.sources.columns.text_column import TextColumn
from nncli.sources.files import SET_ENCODING, no_rows, read_utf8, reading
from nncli.sources.formats.text_table import TextTable
from nncli.sources.source import ColumnNames, Source, normalized_name

_UTC = ("UTC", "Etc/UTC", "GMT", "Z", "+00:00")
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())

_JSON_BLOCK_BYTES = 1 << 26  # no row may be longer

_Place = tuple[str | None, ...]
"""The keys that lead to a value in a record, with None for an element of a list."""
_Shapes = defaultdict[_Place, set[type]]
"""Whether each place holds objects, lists or single values."""


@dataclass(frozen=True)
class TableFile:
    """A `TableFile` is what the reader of a table format returns for one file."""

    path: Path
    table: Any
    """A `pyarrow.Table` or a `TextTable`."""
    lines: Array | None = None
    """The number of the line on which each row starts, in a file that has lines."""
    decimal: str | None = None
    """The decimal mark, if the recipe states it or the first rows prove it."""
    has_typed_numbers: bool = False
    """Whether the reader turned some of the file's numbers into text, with a decimal point."""
    point_may_group: bool = False
    """Whether `1.234` may well be over a thousand, as it may between semicolons."""


def read_parquet(path: Path, partition: Mapping[str, str]) -> TableFile:
    """Read a whole Parquet file, with its structs flattened, and the columns of its `partition`."""
    from pyarrow.parquet import ParquetFile

    with reading(path, pa.ArrowException, UnicodeError), ParquetFile(path) as file:
        table = file.read()
        table.validate(full=True)  # Parquet has no checksums by default
        for name, value in partition.items():
            if name not in table.column_names:
                table = table.append_column(name, pa.repeat(from_texts([value])[0], len(table)))
        return TableFile(path, _unnested(table))


def read_json(path: Path, encoding: str) -> TableFile:
    """Read a file that holds a list of objects, or else one on each line."""
    if not (data := read_utf8(path, encoding)).lstrip().startswith(b"["):
        return _from_json_lines(data, path)
    with reading(path, ValueError, RecursionError):
        records = json.loads(data)
    table = _from_json_lines("\n".join(map(json.dumps, records)).encode(), path)
    return replace(table, lines=None)


def read_json_lines(path: Path, encoding: str) -> TableFile:
    return _from_json_lines(read_utf8(path, encoding), path)


def _from_json_lines(data: bytes, path: Path) -> TableFile:
    """Read one object from each line. If that fails, read the values as text."""
    lines = np.array([number for number, line in enumerate(BytesIO(data), 1) if not line.isspace()])
    if not len(lines):
        raise no_rows(path.name)
    with reading(path, pa.ArrowException, RecursionError):
        with suppress(pa.ArrowException):
            if len(table := _parse_json(data)) == len(lines):
                return TableFile(path, _unnested(table), lines)
        table = _parse_json(_with_values_as_text(data, path))
        return TableFile(path, _unnested(table), lines, has_typed_numbers=True)


def _parse_json(data: bytes) -> Any:
    """Parse to an Arrow table. Dates stay text, as a timestamp would lose their spelling."""

    blocks = pyarrow.json.ReadOptions(block_size=_JSON_BLOCK_BYTES)
    table = pyarrow.json.read_json(pa.BufferReader(data), blocks)
    fields = [
        field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field
        for field in table.schema
    ]
    if pa.schema(fields) == table.schema:
        return table
    as_text = pyarrow.json.ParseOptions(explicit_schema=pa.schema(fields))
    return pyarrow.json.read_json(pa.BufferReader(data), blocks, as_text)


def _with_values_as_text(data: bytes, path: Path) -> bytes:
    """Rewrite numbers and booleans as strings, or name the line that is not a JSON object.

    This slow path is for what pyarrow refuses: mixed types, NaN and huge integers. Where a key
    mixes lists, objects and single values, the first two become JSON text.
    """
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
    records = []
    shapes: _Shapes = defaultdict(set)
    for number, line in enumerate(BytesIO(data), 1):
        if line.isspace():
            continue
        try:
            record = decoder.decode(line.decode())
            if not isinstance(record, dict):
                raise json.JSONDecodeError("Expecting '{'", "", 0)
        except json.JSONDecodeError as error:
            help = 'JSON Lines has one whole object on each line, as in {"x": 1, "y": "a"}'
            raise NncliError(
                f"row {number} of {path.name} is not a JSON object: "
                f"{error.msg.lower()} at character {error.pos + 1}",
                help=SET_ENCODING if b"\0" in line else help,
            ) from error
        _note_shapes(record, (), shapes)
        records.append(line)
    texts = (_as_text(decoder.decode(x.decode()), json.loads(x), (), shapes) for x in records)
    return "\n".join(map(json.dumps, texts)).encode()


def _note_shapes(value: Any, place: _Place, shapes: _Shapes) -> None:
    if value is not None:
        shapes[place].add(type(value) if isinstance(value, dict | list) else str)
    if isinstance(value, dict):
        for key, each in value.items():
            _note_shapes(each, (*place, key), shapes)
    elif isinstance(value, list):
        for each in value:
            _note_shapes(each, (*place, None), shapes)


def _as_text(value: Any, typed: Any, place: _Place, shapes: _Shapes) -> Any:
    """Give `value` the one Arrow type of its place. `typed` is `value` with its numbers parsed."""
    if not isinstance(value, dict | list):
        return str(value).lower() if isinstance(value, bool) else value
    if len(shapes[place]) > 1 or dict in shapes[inner := (*place, None)]:
        return json_text(typed) if value else None
    if isinstance(value, list):
        return [_as_text(*pair, inner, shapes) for pair in zip(value, typed, strict=True)]
    return {key: _as_text(x, typed[key], (*place, key), shapes) for key, x in value.items()}


def leaves(name: str, cells: Cells) -> Iterator[tuple[str, Cells]]:
    """Yield a column, or for a struct its parts, under names such as `address.city`."""
    if not pa.types.is_struct(cells.type) or _is_image_struct(cells.type):
        yield name, cells
        return
    for field, part in zip(cells.type, cells.flatten(), strict=True):
        yield from leaves(f"{name}.{field.name}", part)


def _unnested(table: Any) -> Any:
    found = [leaf for each in map(leaves, table.column_names, table.columns) for leaf in each]
    return pa.Table.from_arrays([cells for _, cells in found], [name for name, _ in found])


class TableSource(Source):
    """A `TableSource` holds the rows of its files, one file after another."""

    def __init__(self, name: str, files: Sequence[TableFile], options: DataOptions) -> None:
        names: list[str] = []
        for file in files:
            earlier = set(map(normalized_name, names))
            names += [x for x in file.table.column_names if normalized_name(x) not in earlier]
        super().__init__(name, names, options.markers)
        self._files = [(x.table, ColumnNames(x.table.column_names, x.path.name)) for x in files]
        rows = [FileRows(x.path.name, len(x.table), x.lines, x.path.parent) for x in files]
        self.origin = RowOrigin(rows)
        if not len(self):
            raise no_rows(name)
        marks = {file.decimal for file in files} - {None}
        self._format = TextFormat(
            marks.pop() if len(marks) == 1 else None,
            options.decimal,
            options.date_format,
            any(file.has_typed_numbers for file in files),
            any(file.point_may_group for file in files),
        )

    def _read(self, name: str) -> Column:
        found = [(table, names.index(name)) for table, names in self._files]
        if all(isinstance(table, TextTable) for table, _ in found):  # the text stays on disk
            return TextColumn(name, self.origin, (), partial(_read_cells, found), self._format)
        return to_column(self, name, [table.column(at) for table, at in found], self._format)


def _read_cells(columns: Sequence[tuple[TextTable, int]]) -> Cells:
    return _concatenated([table.column(index) for table, index in columns])


def to_column(source: Source, name: str, parts: list[Cells], format: TextFormat) -> Column:
    """Make one column of `parts`, which has an array for each file of the source."""
    try:
        return _wrap(name, source.origin, _concatenated(parts), format)
    except pa.ArrowException as error:
        raise NncliError(
            f"cannot read column `{name}` of {source.name}, of type {parts[0].type}: {error}",
            help="store it as numbers, text, dates or lists of those, or leave it out",
        ) from error


def _concatenated(parts: list[Cells]) -> Cells:
    """Concatenate arrays in a type that holds them all, or else as text."""
    parts = [x.cast(x.type.value_type) if pa.types.is_dictionary(x.type) else x for x in parts]
    if len(parts) == 1:
        return parts[0]
    try:
        schemas = [pa.schema([("column", part.type)]) for part in parts]
        common = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowTypeError:
        common = pa.string()
    return pa.chunked_array([chunk for part in parts for chunk in part.cast(common).chunks], common)


def _is_image_struct(dtype: Any) -> bool:
    """Return whether a type is Hugging Face's `{bytes, path}`, of which either may be null."""
    is_pair = pa.types.is_struct(dtype) and sorted(x.name for x in dtype) == ["bytes", "path"]
    return is_pair and dtype["bytes"].type in (*_BINARY, pa.null())


def _wrap(name: str, origin: RowOrigin, cells: Cells, format: TextFormat) -> Column:
    """Flatten any lists, and pick the column's class by the type of their elements."""
    if _is_image_struct(cells.type):
        contents, paths = (pc.struct_field(cells, key).to_pylist() for key in ("bytes", "path"))
        return ImageColumn(name, origin, [str(each or "") for each in paths], contents)
    # Some writers store text as binary, so only what is not UTF-8 is taken for images.
    if cells.type in _BINARY and try_cast(cells, pa.string()) is None:
        return ImageColumn(name, origin, [""] * len(cells), cells.to_pylist())
    is_list = isinstance(cells.type, pa.ListType | pa.LargeListType)
    if is_list and pa.types.is_struct(cells.type.value_type):
        lists = cells.to_pylist()
        cells = from_texts(json_text(_without_nulls(x)) if x else "" for x in lists)
    shape: tuple[int, ...] = (len(cells),)
    if isinstance(cells.type, pa.FixedShapeTensorType):
        cells, shape = _flatten_tensors(name, origin, unchunked(cells))
    while isinstance(cells.type, (pa.ListType, pa.LargeListType, pa.FixedSizeListType)):
        cells, length = _flatten_lists(name, origin, unchunked(cells), shape)
        shape += (length,)
    dtype = cells.type
    if (boolean := pa.types.is_boolean(dtype)) or pa.types.is_floating(dtype):
        array = to_numpy(cells.cast(pa.float32()) if boolean else cells, np.nan)
        return ArrayColumn(name, origin, array.reshape(shape), boolean=boolean)
    if pa.types.is_integer(dtype) and not cells.null_count:
        return ArrayColumn(name, origin, to_numpy(cells).reshape(shape))
    if pa.types.is_duration(dtype):
        array = to_numpy(cells.cast(pa.int64()).cast(pa.float64(), safe=False), np.nan)
        return ArrayColumn(name, origin, array.reshape(shape), unit=str(dtype))
    if pa.types.is_decimal(dtype):
        format = replace(format, decimal=".", stated_decimal=".")
    if pa.types.is_timestamp(dtype):
        zone: Zone = "none" if dtype.tz is None else "utc" if dtype.tz in _UTC else "offset"
        format = replace(format, zone=zone)
        cells = cells.cast(pa.timestamp(dtype.unit))  # in UTC, so no zone database is needed
    texts = cells.cast(pa.string())
    return TextColumn(name, origin, shape[1:], texts, format)


def json_text(value: Any) -> str:
    """Write JSON without escapes for letters, which a language model would learn to write."""
    return json.dumps(value, ensure_ascii=False, default=str)


def _without_nulls(value: Any) -> Any:
    """Drop the keys that Arrow has added to an object because another one has them."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _flatten_tensors(name: str, origin: RowOrigin, tensors: Cells) -> tuple[Cells, tuple[int, ...]]:
    """Return the elements of Arrow's tensors in row-major order, and the shape of them all."""
    elements, _ = _flatten_lists(name, origin, tensors.storage, (len(tensors),))
    stored = (len(tensors), *tensors.type.shape)
    axes = [0, *(axis + 1 for axis in tensors.type.permutation or range(len(stored) - 1))]
    if axes != sorted(axes):
        order = np.arange(len(elements)).reshape(stored).transpose(axes)
        elements = elements.take(from_numpy(order.ravel()))
    return elements, tuple(stored[axis] for axis in axes)


def _flatten_lists(
    name: str, origin: RowOrigin, lists: Cells, shape: tuple[int, ...]
) -> tuple[Cells, int]:
    """Return the elements of equally long lists, and that length. A null list gives nulls."""
    lengths = to_numpy(pc.list_value_length(lists), null=-1)
    present = lengths >= 0
    length = getattr(lists.type, "list_size", max(0, int(lengths[present.argmax()])))
    if len(uneven := np.flatnonzero(present & (lengths != length))):
        row = int(np.unravel_index(uneven[0], shape)[0])
        raise NncliError(
            f"{origin.describe(row)}: column `{name}` holds a list of "
            f"{lengths[uneven[0]]}, where those before it hold {length}",
            help="pad or cut the lists to one length",
        )
    elements = lists.flatten()
    if lists.null_count:
        filled = present.repeat(length)
        indices = from_numpy(np.where(filled, filled.cumsum() - 1, len(elements)))
        elements = pa.concat_arrays([elements, pa.nulls(1, elements.type)]).take(indices)
    return elements, length

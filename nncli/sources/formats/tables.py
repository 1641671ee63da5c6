"""This module joins table files (CSV, Excel, JSON Lines, Parquet) by column name into one source.

It also reads Parquet, and wraps columns of Arrow types. Numbers, booleans and durations become
an `ArrayColumn`, binary data an `ImageColumn`, and the rest a `TextColumn`. Lists of one length
become further axes, other lists a `ListColumn`, and lists of objects, such as a chat's messages,
JSON text.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from nncli.diagnostics import NncliError
from nncli.recipe.data_options import DataOptions
from nncli.sources import large
from nncli.sources.arrow import Cells, from_numpy, from_texts, to_numpy, try_cast, unchunked
from nncli.sources.blocks import BlockStore, CellBlocks
from nncli.sources.chunks import Array
from nncli.sources.columns.column import ArrayColumn, Column, FileRows, RowOrigin, TextFormat, Zone
from nncli.sources.columns.image_column import ImageColumn
from nncli.sources.columns.list_column import ElementOrigin, ListColumn
from nncli.sources.columns.text_column import TextColumn
from nncli.sources.files import no_rows, reading
from nncli.sources.formats.stored_table import StoredTable
from nncli.sources.progress import activity, advance
from nncli.sources.source import ColumnNames, Source, normalized_name

_UTC = ("UTC", "Etc/UTC", "GMT", "Z", "+00:00")
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())

_BLOCK_BYTES, _FIRST_ROWS = 1 << 25, 256
_BUFFER_BYTES = 1 << 16  # for each column of a Parquet file


@dataclass(frozen=True)
class TableFile:
    """A `TableFile` is what the reader of a table format returns for one file."""

    path: Path
    table: StoredTable
    lines: Array | range | None = None
    """The number of the line on which each row starts, in a file that has lines."""
    decimal: str | None = None
    """The decimal mark, if the recipe states it or the first rows prove it."""
    has_typed_numbers: bool = False
    """Whether the reader turned some of the file's numbers into text, with a decimal point."""
    point_may_group: bool = False
    """Whether `1.234` may well be over a thousand, as it may between semicolons."""

    def compact(self) -> "TableFile":
        """Return the file with its lines as a range, if they are consecutive."""
        if (lines := self.lines) is None or not len(lines):
            return self
        run = range(lines[0], lines[-1] + 1)
        return replace(self, lines=run) if len(run) == len(lines) else self


def read_parquet(path: Path, partition: Mapping[str, str], store: BlockStore) -> TableFile:
    """Read a Parquet file, with its structs flattened, and the columns of its `partition`."""
    from pyarrow.parquet import ParquetFile

    def tables(file: Any) -> Iterator[Any]:
        for table in _parquet_blocks(file):
            table.validate(full=True)  # Parquet has no checksums by default
            for name, value in partition.items():
                if name not in table.column_names:
                    table = table.append_column(name, pa.repeat(from_texts([value])[0], len(table)))
            yield table

    with (
        reading(path, pa.ArrowException, UnicodeError),
        ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file,
    ):
        return TableFile(path, typed_table(tables(file), store))


def _parquet_blocks(file: Any) -> Iterator[Any]:
    """Yield a Parquet file as one or more tables, however large its row groups are."""
    rows, done = file.metadata.num_rows, 0
    if not rows or not file.metadata.num_columns:
        yield file.read()
        return
    first = next(file.iter_batches(_FIRST_ROWS))  # the stored sizes are those after encoding
    count = max(1, _BLOCK_BYTES * len(first) // max(first.nbytes, 8 * len(first)))
    for batch in [first] if len(first) == rows else file.iter_batches(count):
        yield pa.Table.from_batches([batch])
        if (done := done + len(batch)) < rows:
            advance(done / rows)


def typed_table(tables: Iterator[Any], store: BlockStore) -> StoredTable:
    """Store Arrow tables that have one schema, with their structs flattened."""

    def columns(table: Any) -> list[tuple[str, Cells]]:
        found = chain.from_iterable(map(leaves, table.column_names, table.columns))
        return [(name, _decoded(cells)) for name, cells in found]

    first = next(tables)
    names = [name for name, _ in columns(first)]
    blocks = ([cells for _, cells in columns(table)] for table in chain([first], tables))
    return StoredTable(names, blocks, store)


def _decoded(cells: Cells) -> Cells:
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells


def leaves(name: str, cells: Cells) -> Iterator[tuple[str, Cells]]:
    """Yield a column, or for a struct its parts, under names such as `address.city`."""
    if not pa.types.is_struct(cells.type) or _is_image_struct(cells.type):
        yield name, cells
        return
    for field, part in zip(cells.type, cells.flatten(), strict=True):
        yield from leaves(f"{name}.{field.name}", part)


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
        dtype = _common_type([table.types[index] for table, index in found])
        columns = [table.column(index).map(partial(_cast, dtype)) for table, index in found]
        parts, sizes = ([*chain(*(getattr(x, key) for x in columns))] for key in ("parts", "sizes"))
        cells = CellBlocks(parts, sizes, columns[0].is_large)
        with activity(f"reading column `{name}`"):
            return to_column(self, name, cells, dtype, self._format)


def to_column(
    source: Source, name: str, cells: CellBlocks, dtype: Any, format: TextFormat
) -> Column:
    """Make a column of cells of the Arrow type `dtype`."""
    try:
        cells = cells if cells.is_large else CellBlocks.of(_decoded(cells.whole()))
        return _wrap(name, source.origin, cells, format)
    except pa.ArrowException as error:
        raise NncliError(
            f"cannot read column `{name}` of {source.name}, of type {dtype}: {error}",
            help="store it as numbers, text, dates or lists of those, or leave it out",
        ) from error


class _UnevenLists(Exception):
    """The lists of a column are no array, as they differ in length or are all empty."""


def _common_type(types: list[Any]) -> Any:
    """Return a type that holds all of `types`, or else that of text."""
    if types.count(types[0]) == len(types):
        return types[0]
    with suppress(pa.ArrowTypeError):
        schemas = [pa.schema([("column", dtype)]) for dtype in types]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return pa.string()


def _cast(dtype: Any, cells: Cells) -> Cells:
    return cells if cells.type == dtype else cells.cast(dtype)


def _is_image_struct(dtype: Any) -> bool:
    """Return whether a type is Hugging Face's `{bytes, path}`, of which either may be null."""
    is_pair = pa.types.is_struct(dtype) and sorted(x.name for x in dtype) == ["bytes", "path"]
    return is_pair and dtype["bytes"].type in (*_BINARY, pa.null())


def _wrap(name: str, origin: RowOrigin, blocks: CellBlocks, format: TextFormat) -> Column:
    """Pick the column's class by the type of its elements."""
    if (dtype := blocks.parts[0]().type) == pa.string():
        return TextColumn(name, origin, (), blocks, format)
    if _is_image_struct(dtype):
        cells = blocks.whole()
        contents, paths = (pc.struct_field(cells, key).to_pylist() for key in ("bytes", "path"))
        return ImageColumn(name, origin, [str(each or "") for each in paths], contents)
    # Some writers store text as binary, so only what is not UTF-8 is taken for images.
    if dtype in _BINARY and any(try_cast(cells, pa.string()) is None for cells in blocks):
        return ImageColumn(name, origin, [""] * len(blocks), blocks.whole().to_pylist())
    try:
        elements, dtype, row_shape = _elements(blocks)
    except _UnevenLists:
        inner, sizes = _unnested(blocks)
        own = ElementOrigin.of(origin, lengths := np.maximum(sizes, 0))
        return ListColumn(_wrap(name, own, inner, format), lengths, sizes < 0)
    if not isinstance(elements, CellBlocks):
        unit = str(dtype) if pa.types.is_duration(dtype) else ""
        return ArrayColumn(name, origin, elements, boolean=pa.types.is_boolean(dtype), unit=unit)
    if pa.types.is_decimal(dtype):
        format = replace(format, decimal=".", stated_decimal=".")
    if pa.types.is_timestamp(dtype):
        zone: Zone = "none" if dtype.tz is None else "utc" if dtype.tz in _UTC else "offset"
        format = replace(format, zone=zone)
    return TextColumn(name, origin, row_shape, elements, format)


@large.cached
def _unnested(blocks: CellBlocks) -> tuple[CellBlocks, Array]:
    """Return the elements of all lists, and how many each list has: -1 for a null."""
    sizes = blocks.collect(to_numpy(pc.list_value_length(x).cast(pa.int64()), -1) for x in blocks)
    elements = (_decoded(unchunked(cells).flatten()) for cells in blocks)
    return CellBlocks.of_filled(elements, blocks.is_large), sizes


@large.cached
def _elements(blocks: CellBlocks) -> tuple[Array | CellBlocks, Any, tuple[int, ...]]:
    """Flatten any lists. Return the elements as numbers or text, their type, and a row's shape."""
    for block in blocks:
        first, row_shape = _flattened(block, ())
        if all(row_shape):  # the lists of a block may all be null
            break
    else:
        raise _UnevenLists

    def flattened() -> Iterable[Cells]:
        return (_flattened(x, row_shape)[0] for x in blocks) if blocks.is_large else [first]

    dtype = first.type
    is_whole = pa.types.is_integer(dtype) and not any(cells.null_count for cells in flattened())
    is_real = (
        pa.types.is_floating(dtype) or pa.types.is_boolean(dtype) or pa.types.is_duration(dtype)
    )
    if not (is_whole or is_real):
        texts = map(_texts, flattened())
        cells = CellBlocks.stored(texts, True) if blocks.is_large else CellBlocks.of(*texts)
        return cells, dtype, row_shape
    pairs = zip(flattened(), blocks.sizes, strict=True)
    arrays = (_numbers(cells).reshape(size, *row_shape) for cells, size in pairs)
    return blocks.collect(arrays), dtype, row_shape


def _numbers(cells: Cells) -> Array:
    if pa.types.is_duration(cells.type):
        cells = cells.cast(pa.int64()).cast(pa.float64(), safe=False)
    return to_numpy(cells.cast(pa.float32()) if pa.types.is_boolean(cells.type) else cells, np.nan)


def _texts(cells: Cells) -> Cells:
    if pa.types.is_timestamp(cells.type):
        cells = cells.cast(pa.timestamp(cells.type.unit))  # in UTC, so no zone database is needed
    return cells.cast(pa.string())


def _flattened(cells: Cells, wanted: tuple[int, ...]) -> tuple[Cells, tuple[int, ...]]:
    """Return the elements of some rows, and their shape, which may be `wanted`."""
    is_list = isinstance(cells.type, pa.ListType | pa.LargeListType)
    if is_list and pa.types.is_struct(cells.type.value_type):
        cells = from_texts(json_text(_without_nulls(x)) if x else "" for x in cells.to_pylist())
    shape: tuple[int, ...] = (len(cells),)
    if isinstance(cells.type, pa.FixedShapeTensorType):
        cells, shape = _flatten_tensors(unchunked(cells))
    while isinstance(cells.type, (pa.ListType, pa.LargeListType, pa.FixedSizeListType)):
        cells, length = _flatten_lists(unchunked(cells), *wanted[len(shape) - 1 :][:1])
        shape += (length,)
    return cells, shape[1:]


def json_text(value: Any) -> str:
    """Write JSON without escapes for letters, which a language model would learn to write."""
    return json.dumps(value, ensure_ascii=False, default=str)


def _without_nulls(value: Any) -> Any:
    """Drop the keys that Arrow has added to an object because another one has them."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _flatten_tensors(tensors: Cells) -> tuple[Cells, tuple[int, ...]]:
    """Return the elements of Arrow's tensors in row-major order, and the shape of them all."""
    elements, _ = _flatten_lists(tensors.storage)
    stored = (len(tensors), *tensors.type.shape)
    axes = [0, *(axis + 1 for axis in tensors.type.permutation or range(len(stored) - 1))]
    if axes != sorted(axes):
        order = np.arange(len(elements)).reshape(stored).transpose(axes)
        elements = elements.take(from_numpy(order.ravel()))
    return elements, tuple(stored[axis] for axis in axes)


def _flatten_lists(lists: Cells, length: int | None = None) -> tuple[Cells, int]:
    """Return the elements of equally long lists, and that length. A null list gives nulls."""
    lengths = to_numpy(pc.list_value_length(lists), null=-1)
    present = lengths >= 0
    if length is None:
        length = getattr(lists.type, "list_size", int(lengths[present][:1].sum()))
    if (present & (lengths != length)).any():
        raise _UnevenLists
    elements = lists.flatten()
    if lists.null_count:
        filled = present.repeat(length)
        indices = from_numpy(np.where(filled, filled.cumsum() - 1, len(elements)))
        elements = pa.concat_arrays([elements, pa.nulls(1, elements.type)]).take(indices)
    return elements, length

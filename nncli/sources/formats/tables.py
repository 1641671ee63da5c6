"""This module joins table files (CSV, Excel, JSON Lines, Parquet) by column name into one source.

It also reads Parquet, which needs no more than pyarrow.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from nncli.recipe.data_options import DataOptions
from nncli.sources.arrow import Cells
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column, FileRows, RowOrigin, TextFormat
from nncli.sources.columns.from_arrow import concatenated, is_image_struct, to_column
from nncli.sources.columns.text_column import TextColumn
from nncli.sources.files import no_rows, reading
from nncli.sources.formats.text_table import TextTable
from nncli.sources.source import Source, find_column, normalized_name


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


def read_parquet(path: Path) -> TableFile:
    """Read a whole Parquet file, with its structs flattened."""
    from pyarrow.parquet import ParquetFile

    with reading(path, pa.ArrowException, UnicodeError), ParquetFile(path) as file:
        table = file.read()
        table.validate(full=True)  # Parquet has no checksums by default
        return TableFile(path, unnested(table))


def unnested(table: Any) -> Any:
    """Flatten the struct columns of an Arrow table into columns such as `address.city`."""

    def leaves(name: str, cells: Cells) -> Iterator[tuple[str, Cells]]:
        if not pa.types.is_struct(cells.type) or is_image_struct(cells.type):
            yield name, cells
            return
        for field, part in zip(cells.type, cells.flatten(), strict=True):
            yield from leaves(f"{name}.{field.name}", part)

    found = [leaf for each in map(leaves, table.column_names, table.columns) for leaf in each]
    return pa.Table.from_arrays([cells for _, cells in found], [name for name, _ in found])


class TableSource(Source):
    """A `TableSource` holds the rows of its files, one file after another."""

    def __init__(self, name: str, files: Sequence[TableFile], options: DataOptions) -> None:
        names: list[str] = []
        for file in files:
            earlier = set(map(normalized_name, names))
            names += [x for x in file.table.column_names if normalized_name(x) not in earlier]
        super().__init__(name, names)
        self._files = [(file, file.table.column_names) for file in files]  # Arrow's are slow to get
        self.origin = RowOrigin(
            [FileRows(x.path.name, len(x.table), x.lines, x.path.parent) for x in files]
        )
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
        found = [(x.table, find_column(name, names, x.path.name)) for x, names in self._files]

        def parts() -> list[Cells]:
            return [table.column(index) for table, index in found]

        if all(isinstance(table, TextTable) for table, _ in found):  # the text stays on disk
            shape = (len(self),)
            return TextColumn(name, self.origin, lambda: concatenated(parts()), shape, self._format)
        return to_column(name, self.name, self.origin, parts(), self._format)

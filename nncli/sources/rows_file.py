"""This module saves a Python caller's data as a rows file, which training reads like any table.

A rows file is Parquet, and is named by its split and a hash of its bytes. Its metadata holds what a
data frame has and a file would lose.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError

from nncli.diagnostics import NncliError
from nncli.recipe.data_options import DataOptions
from nncli.sources.arrow import Cells
from nncli.sources.columns.numbers import infer_decimal
from nncli.sources.files import ROWS_FOLDER, reading
from nncli.sources.formats.layout import SAMPLE_ROWS
from nncli.sources.formats.memory import MemorySource
from nncli.sources.formats.python_data import text_cells, typed_cells
from nncli.sources.formats.tables import TableFile, TableSource

_KEY = b"nncli"


class RowsMetadata(BaseModel):
    """This is the JSON in a rows file. The field names are stored, so they must never change."""

    folder: Path = Path()
    """The caller's working folder, from which the paths of pictures start."""
    index: list[str] = []
    """The columns that were a named index."""
    decimal: str | None = None
    has_typed_numbers: bool = False
    """Whether a column of mixed types has become text."""


def write_rows(
    data: Any, needed: Sequence[str], options: DataOptions, split: str, folder: Path
) -> Path:
    """Write a rows file under `folder`. `needed` names the columns of an array without names."""
    source = MemorySource(data, needed, options)
    names, typed = source.names, list(map(_typed, source.given))
    columns = [
        text_cells(name, given) if own is None else own
        for name, given, own in zip(names, source.given, typed, strict=True)
    ]
    first = [str(x) for own in columns if not own.type.num_fields for x in own[:SAMPLE_ROWS]]
    levels = getattr(getattr(data, "index", None), "names", ())
    metadata = RowsMetadata(
        folder=Path.cwd(),
        index=[str(name).strip() for name in levels if name is not None and name not in data],
        decimal="." if infer_decimal(first) == "." else None,  # as it would be between commas
        has_typed_numbers=any(own is None for own in typed),
    )
    table = pa.Table.from_arrays(columns, names, metadata={_KEY: metadata.model_dump_json()})
    draft = folder / ROWS_FOLDER / split
    try:
        draft.parent.mkdir(exist_ok=True)
        with draft.open("w+b") as file:
            pq.write_table(table, file)
            file.seek(0)
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        advice = "make room there, or name another folder in the variable `TMPDIR`"
        raise NncliError(f"cannot write the rows to {folder}: {error}", help=advice) from None
    return draft.rename(draft.with_name(f"{split}-{digest[:16]}.parquet"))


def rows_source(file: TableFile, options: DataOptions) -> TableSource:
    """Return the source of a rows file that has been read. Messages name it as its caller would."""
    with reading(file.path, pa.ArrowException, ValidationError):
        stored = (pq.read_schema(file.path).metadata or {}).get(_KEY, "{}")
        metadata = RowsMetadata.model_validate_json(stored)
    split = file.path.name.partition("-")[0]
    name = "the data" if split == "train" else f"the {split} data"
    file = replace(file, path=metadata.folder / name, decimal=options.decimal or metadata.decimal)
    source = TableSource(
        name, [replace(file, has_typed_numbers=metadata.has_typed_numbers)], options
    )
    source.index = metadata.index
    return source


def _typed(given: Any) -> Cells | None:
    """Convert a column to Arrow, or return None if it has no one type that Parquet can hold."""
    cells = typed_cells(given)
    if isinstance(array := cells, np.ndarray):
        dtype = np.float64 if array.itemsize > 8 else array.dtype.newbyteorder("=")
        cells = pa.array(array.astype(dtype, copy=False).ravel())
        for axis in reversed(range(1, array.ndim)):
            offsets = np.arange(np.prod(array.shape[:axis]) + 1) * array.shape[axis]
            cells = pa.LargeListArray.from_arrays(offsets, cells)
    return cells if cells is not None and _fits_parquet(cells.type) else None


@cache
def _fits_parquet(dtype: Any) -> bool:
    try:
        pq.write_table(pa.table({"column": pa.nulls(1, dtype)}), pa.BufferOutputStream())
    except pa.ArrowException:
        return False
    return True

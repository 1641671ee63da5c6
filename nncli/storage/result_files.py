"""This module writes results as CSV, Parquet, npz or a folder of pictures."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, TextIO

import numpy as np

from nncli.diagnostics import NncliError, printable
from nncli.ir.types import Array
from nncli.sources import large
from nncli.sources.progress import activity, advance
from nncli.storage.atomic_files import check_unused, new_folder, open_output
from nncli.storage.picture_files import (
    holds_pictures,
    named_paths,
    numbered_paths,
    one_by_one,
    save_pictures,
)

Columns = dict[str, Array]
"""A result: named arrays whose first axis counts the rows."""
_Pictures = Mapping[str, Iterable[Array]]

_SIGN = r"[-+=@\uff0d\uff0b\uff1d\uff20]"  # full-width signs too
_FORMULA_START = re.compile(rf"[\t\r]|\s*{_SIGN}")
_INNER_START = re.compile(rf'[;\t\r\n](?=(?:[^\S\t\r\n]|")*{_SIGN})')
_NUMBER = re.compile(r"\s*[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?%?\s*")
_CELLS_AT_ONCE = 1 << 18
_FORMATS = "end its name in .csv, .parquet or .npz"


def writer_for(path: Path) -> Callable[[Columns], None]:
    """Return the function that saves columns to `path`. A bad suffix is refused at once."""
    writers = {".csv": _save_csv, ".parquet": _save_parquet, ".npz": _save_npz}
    if not path.suffix:
        check_unused(path)
        return partial(_save_folder, path)
    if path.suffix.lower() not in writers:
        advice = f"{_FORMATS}; a folder for pictures has a name without a dot"
        raise NncliError(f"cannot write {path}", help=advice)

    def save(columns: Columns) -> None:
        with open_output(path) as file, activity(f"writing {path.name}"):
            writers[path.suffix.lower()](columns, file)

    return save


def _save_folder(path: Path, columns: Columns) -> None:
    """Write each column of pictures into a folder, beside a table of their paths and the rest."""
    if not (names := [name for name, column in columns.items() if holds_pictures(column)]):
        raise NncliError(f"the result has no pictures for the folder {path}", help=_FORMATS)
    paths = {name: named_paths(name, columns[name]) for name in names}
    pictures = {name: one_by_one(columns[name]) for name in names}
    _write_folder(path, pictures, columns | paths, "predictions.csv")


def save_samples(path: Path, count: int, pictures: _Pictures, others: Columns) -> None:
    """Write numbered pictures, in a folder for each kind if there are several, and any `others`."""
    check_distinct([*pictures, *others])
    paths = {name: numbered_paths(name if len(pictures) > 1 else "", count) for name in pictures}
    _write_folder(path, pictures, paths | others, "samples.csv" if others else None)


def _write_folder(path: Path, pictures: _Pictures, columns: Columns, table: str | None) -> None:
    """Write all of a new folder or nothing. `columns` have the paths of the `pictures`."""
    with new_folder(path) as draft, activity(f"writing {path.name}"):
        for name, own in pictures.items():
            save_pictures(name, own, columns[name], draft)
        if table:
            with (draft / table).open("xb") as file:
                _save_csv(columns, file)


def _with_stacked_pictures(columns: Columns) -> Columns:
    """Turn each column of pictures into one array, or refuse those that differ in size."""
    stacked = {}
    for name, column in columns.items():
        if holds_pictures(column):
            spool, shape = large.Spool(), column[0].shape
            for picture in one_by_one(column):
                if picture.shape != shape:
                    raise _needs_folder(f"the pictures of `{name}` differ in size")
                spool.append(np.asarray(picture)[None])
            stacked[name] = spool.array()
    return columns | stacked


def _needs_folder(cause: str) -> NncliError:
    return NncliError(cause, help="name a new folder for them, as in `--out predicted`")


def flat_columns(columns: Columns) -> list[tuple[str, Array]]:
    """Split each array into a column for each element: `NAME_0`, or `NAME_0_0` for a matrix."""
    return [
        (name if array[:1].size <= 1 else "_".join([name, *map(str, index)]), array[:, *index])
        for name, array in columns.items()
        for index in np.ndindex(array.shape[1:])
    ]


def check_distinct(names: Iterable[str]) -> None:
    """Refuse a result in which two columns have the same name."""
    for name, count in Counter(names).items():
        if count > 1:
            raise NncliError(
                f"the result would have {count} columns named `{name}`",
                help="give an output another name, or keep fewer columns",
            )


def write_csv(columns: Columns, file: TextIO) -> None:
    """Write `columns` with Unix line ends, escaping text that a spreadsheet would run."""
    for name, column in columns.items():
        if holds_pictures(column):
            raise _needs_folder(f"`{name}` holds pictures, which CSV cannot")
    flat = flat_columns(columns)
    as_cell = (
        (lambda text: printable(_escape_formulas(text))) if file.isatty() else _escape_formulas
    )
    # The writer quotes only the characters that end its lines, and readers end one at `\r` too.
    unix_lines = SimpleNamespace(write=lambda line: file.write(line[:-2] + "\n"))
    writer = csv.writer(unix_lines, lineterminator="\r\n")
    check_distinct(header := [as_cell(name) for name, _ in flat])
    writer.writerow(header)
    for part in _parts(columns, _CELLS_AT_ONCE):
        cells = (_cells(large.loaded(column, part), as_cell) for _, column in flat)
        writer.writerows(zip(*cells, strict=True))


def _parts(columns: Columns, cells: int) -> Iterator[slice]:
    """Cut the rows into one or more parts of about so many cells."""
    count, width = len(next(iter(columns.values()))), sum(x[:1].size for x in columns.values())
    step = max(1, cells // max(1, width))
    for start in range(0, count or 1, step):
        if large.is_long(count):
            advance(start / count)
        yield slice(start, start + step)


def _cells(column: Array, as_cell: Callable[[str], str]) -> list[Any]:
    if column.dtype.kind in "biuf":
        return list(column.astype(str).tolist())  # a float32 prints no more digits than it has
    texts = list(map(str, (column if column.dtype == object else column.astype(str)).tolist()))
    return list(map({text: as_cell(text) for text in set(texts)}.get, texts))


def _escape_formulas(text: str) -> str:
    """Put a `'` before text that a spreadsheet would run as a formula.

    A spreadsheet that splits at `;` or tabs ignores the quotes, so a cell may also start after one
    of those or after a line break.
    """

    def escaped(separator: re.Match[str]) -> str:
        end = text.find(separator[0], separator.end())
        cell = text[separator.end() : end if end >= 0 else None]
        return separator[0] if _is_harmless(cell) else f"{separator[0]}'"

    is_formula = _FORMULA_START.match(text) and not _is_harmless(text)
    inner_escaped = _INNER_START.sub(escaped, text)
    return f"'{inner_escaped}" if is_formula else inner_escaped


def _is_harmless(cell: str) -> bool:
    """Tell whether `cell` is a number or a lone sign, such as a character model predicts."""
    return len(cell.strip()) <= 1 or bool(_NUMBER.fullmatch(cell))


def _save_csv(columns: Columns, file: BinaryIO) -> None:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    write_csv(columns, text)
    text.detach()  # it flushes, and leaves `file` open


def _save_parquet(columns: Columns, file: BinaryIO) -> None:
    import pyarrow
    import pyarrow.parquet

    def list_type(column: Array) -> Any:
        """Return the type of a column of lists, which a part of only empty ones does not show."""
        if column.dtype != object or not isinstance(
            next(large.loaded(column, slice(1)).flat, 0), list
        ):
            return None
        cells = (cell for block in large.blocks(column) for cell in block.flat if cell)
        return pyarrow.array([next(cells, [""])]).type

    def nested(array: Array, cell_type: Any) -> Any:
        column = pyarrow.array(array.reshape(-1), cell_type)
        for size in reversed(array.shape[1:]):
            column = pyarrow.FixedSizeListArray.from_arrays(column, size)
        return column

    columns = _with_stacked_pictures(columns)
    types = {name: list_type(column) for name, column in columns.items()}
    parts = _parts(columns, 8 * _CELLS_AT_ONCE)
    tables = (
        pyarrow.table({k: nested(large.loaded(v, at), types[k]) for k, v in columns.items()})
        for at in parts
    )
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _save_npz(columns: Columns, file: BinaryIO) -> None:
    with zipfile.ZipFile(file, "w") as archive:  # `np.savez` cannot name an array `file`
        for name, array in _with_stacked_pictures(columns).items():
            dtype = array.dtype
            if dtype.hasobject:  # the format pads each text to the longest
                texts = (str(text) for block in large.blocks(array) for text in block.flat)
                dtype = np.dtype((str, max(map(len, texts), default=1) or 1))
            header = {"descr": dtype.str, "fortran_order": False, "shape": array.shape}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array_header_1_0(entry, header)
                for block in large.blocks(array, max(1, 64 * _CELLS_AT_ONCE // dtype.itemsize)):
                    cells = list(map(str, block.flat)) if block.dtype.hasobject else block
                    entry.write(np.asarray(cells, dtype).tobytes())

"""Writing predictions as CSV, Parquet or npz."""

from __future__ import annotations

import csv
import re
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from nncli.diagnostics import NncliError, printable
from nncli.ir.types import Array

Columns = Mapping[str, Array]
_FORMULA_START = re.compile(r"[\t\r]|\s*[-+=@\uff0d\uff0b\uff1d\uff20]")  # full-width signs too
_NUMBER = re.compile(r"\s*[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?%?\s*")
_ROWS_AT_ONCE = 10_000


def writer_for(path: Path, data: Path) -> Callable[[Columns, Path], None]:
    """Checks `path` before any work is done on `data`."""
    if path.exists() and data.exists() and path.samefile(data):
        raise NncliError(f"the result would overwrite the data in {path}", help="give another name")
    writers = {".csv": _save_csv, ".parquet": _save_parquet, ".npz": _save_npz}
    if path.suffix.lower() not in writers:
        raise NncliError(f"cannot write {path}", help="end its name in .csv, .parquet or .npz")
    path.parent.mkdir(parents=True, exist_ok=True)
    return writers[path.suffix.lower()]


def write_csv(columns: Columns, file: TextIO) -> None:
    """An array becomes a column for each entry: `NAME_0`, `NAME_1`, or `NAME_0_0` for a matrix."""
    flat = [
        (name if array[:1].size <= 1 else "_".join([name, *map(str, entry)]), array[:, *entry])
        for name, array in columns.items()
        for entry in np.ndindex(array.shape[1:])
    ]
    as_cell = (lambda text: printable(_inert(text))) if file.isatty() else _inert
    # The writer quotes only the characters that end its lines, and readers end one at `\r` too.
    writer = csv.writer(_UnixLines(file), lineterminator="\r\n")
    writer.writerow(as_cell(name) for name, _ in flat)
    for start in range(0, len(flat[0][1]), _ROWS_AT_ONCE):
        cells = (_cells(column[start : start + _ROWS_AT_ONCE], as_cell) for _, column in flat)
        writer.writerows(zip(*cells, strict=True))


@dataclass(frozen=True)
class _UnixLines:
    file: TextIO

    def write(self, line: str) -> None:
        self.file.write(line[:-2] + "\n")


def _cells(column: Array, as_cell: Callable[[str], str]) -> list[Any]:
    texts: list[Any] = column.astype(str).tolist()  # a float32 prints no more digits than it has
    return texts if column.dtype.kind in "biuf" else list(map(as_cell, texts))


def _inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula, unless a quote leads it.

    A number is no formula, nor is a lone sign, such as a character model predicts.
    """
    is_formula = (
        _FORMULA_START.match(text) and len(text.strip()) > 1 and not _NUMBER.fullmatch(text)
    )
    return f"'{text}" if is_formula else text


def _save_csv(columns: Columns, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        write_csv(columns, file)


def _save_parquet(columns: Columns, path: Path) -> None:
    import pyarrow
    import pyarrow.parquet

    def nested(array: Array) -> Any:
        column = pyarrow.array(array.reshape(-1))
        for size in reversed(array.shape[1:]):
            column = pyarrow.FixedSizeListArray.from_arrays(column, size)
        return column

    pyarrow.parquet.write_table(pyarrow.table({k: nested(v) for k, v in columns.items()}), path)


def _save_npz(columns: Columns, path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:  # `np.savez` cannot name an array `file`
        for name, array in columns.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                plain = array.astype(str) if array.dtype == object else array
                np.lib.format.write_array(member, plain, allow_pickle=False)

"""Arrays between Arrow and NumPy, by their buffers.

pyarrow's own conversions (`array`, `scalar`, `to_numpy`, or a Python value given to a compute
function) import pandas wherever it is installed, which takes longer than reading a small table.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncli.sources.chunks import Array

Cells = Any  # a pyarrow array, chunked or not


def whole(cells: Cells) -> Cells:
    """One array from a chunked one."""
    if not isinstance(cells, pa.ChunkedArray):
        return cells
    return pa.concat_arrays(cells.chunks or [pa.nulls(0, cells.type)])


def to_numpy(cells: Cells, null: float = 0) -> Array:
    """Numbers or booleans, with `null` where there is none."""
    cells = whole(cells)
    if pa.types.is_boolean(cells.type):
        return to_numpy(cells.cast(pa.uint8()), null).view(bool)
    kind = "f" if pa.types.is_floating(cells.type) else str(cells.type)[0]
    dtype = np.dtype(f"{kind}{cells.type.byte_width}")
    if len(cells) == cells.null_count:
        return np.full(len(cells), null, dtype)
    values = np.frombuffer(cells.buffers()[1], dtype, len(cells), cells.offset * dtype.itemsize)
    return np.where(to_numpy(cells.is_null()), null, values) if cells.null_count else values


def from_numpy(values: Array) -> Cells:
    """A vector of numbers or booleans."""
    if values.dtype == bool:
        bits = pa.py_buffer(np.packbits(values, bitorder="little"))
        return pa.Array.from_buffers(pa.bool_(), len(values), [None, bits])
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def from_texts(texts: Sequence[str] | Array) -> Cells:
    if not isinstance(texts, np.ndarray):
        return from_long_texts(texts).cast(pa.string())
    array = np.ravel(texts)
    encoded = array if array.dtype.kind == "S" else np.strings.encode(array.astype(str), "utf-8")
    lengths = np.strings.str_len(encoded)
    padded = encoded.view(np.uint8).reshape(len(encoded), encoded.itemsize)
    data = padded[np.arange(encoded.itemsize) < lengths[:, None]]
    return _joined_texts(data, lengths).cast(pa.string())


def from_long_texts(texts: Sequence[str]) -> Cells:
    """They may add up to any size."""
    encoded = [text.encode(errors="replace") for text in texts]  # a file's name may be no Unicode
    return _joined_texts(b"".join(encoded), np.fromiter(map(len, encoded), np.int64))


def _joined_texts(data: bytes | Array, lengths: Array) -> Cells:
    offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(lengths), buffers)


def matches(texts: Cells, pattern: str) -> Array:
    """Which texts match `pattern` from end to end."""
    return to_numpy(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def is_blank(texts: Cells) -> Array:
    return ~to_numpy(pc.binary_length(pc.utf8_trim_whitespace(texts))).astype(bool)

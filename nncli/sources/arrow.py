"""This module converts between Arrow arrays, NumPy arrays and strings without importing pandas.

pyarrow's own conversions (`array`, `scalar`, `to_numpy`, or a Python value given to a compute
function) import pandas wherever it is installed, which takes longer than reading a small table.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncli.sources.chunks import Array

Cells = Any
"""A pyarrow array, chunked or not."""

MISSING = r"(?i:|#?n/?a|<na>|[+-]?nan|nat|null|nil|none|\\n|\?|\.|--?)"
"""The spellings of a blank among numbers or dates."""


def unchunked(cells: Cells) -> Cells:
    """Concatenate the chunks of an array, if it has any."""
    if not isinstance(cells, pa.ChunkedArray):
        return cells
    return pa.concat_arrays(cells.chunks or [pa.nulls(0, cells.type)])


def to_numpy(cells: Cells, null: float = 0) -> Array:
    """Convert numbers or booleans, with `null` for each null. Numbers come back read-only."""
    if pa.types.is_boolean(cells.type):
        return to_numpy(cells.cast(pa.uint8()), null).astype(bool)
    if cells.null_count:
        cells = pc.coalesce(cells, from_numpy(np.array([null])).cast(cells.type)[0])
    return np.from_dlpack(unchunked(cells))


def from_numpy(values: Array) -> Cells:
    """Convert a vector of numbers or booleans."""
    if values.dtype == bool:
        return from_numpy(values.view(np.uint8)).cast(pa.bool_())
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def from_texts(texts: Iterable[str], *, large: bool = False) -> Cells:
    """Convert strings to a `string` array, or to a `large_string` one, which may exceed 2 GB."""
    encoded = [text.encode(errors="replace") for text in texts]  # a file name may be invalid UTF-8
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    cells = pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)
    return cells if large else cells.cast(pa.string())


EMPTY_TEXT = from_texts([""])[0]


def null_where(texts: Cells, blanks: Iterable[str]) -> Cells:
    """Replace each text that is one of `blanks` by null."""
    return pc.if_else(pc.is_in(texts, from_texts(blanks)), pa.nulls(1, pa.string())[0], texts)


def try_cast(texts: Cells, arrow_type: Any) -> Cells | None:
    """Cast texts with Arrow's own parser. Return None if it rejects any of them."""
    with suppress(pa.ArrowInvalid):
        texts[:100].cast(arrow_type)  # a failing cast is slow, so let it fail early
        return texts.cast(arrow_type)
    return None


def matches(texts: Cells, pattern: str) -> Array:
    """Return a mask of the texts that match an RE2 `pattern` from start to end."""
    return to_numpy(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def is_blank(texts: Cells) -> Array:
    """Return a mask of the texts that are null, empty or white space."""
    return ~to_numpy(pc.binary_length(pc.utf8_trim_whitespace(texts))).astype(bool)

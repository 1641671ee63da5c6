"""This module encodes rows that lie in files a block at a time, before batches ask for them.

Reading many rows in the order of the file is far quicker than seeking to those of each batch.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nncli.sources.chunks import Array

BLOCK_BYTES = 1 << 27
_RUN_ROWS = 1 << 16


class _EncodedRows:
    """`_EncodedRows` holds sorted rows. Each tensor is encoded when it is first asked for."""

    def __init__(self, indices: Array) -> None:
        self.indices, self.tensors = indices, dict[str, Array]()
        self._last: tuple[Array, Array | None] = indices[:0], None

    def positions(self, indices: Array) -> Array | None:
        """Return where these rows are, if it has them all. Each tensor asks for the same ones."""
        last, found = self._last
        if len(self.indices) and not np.array_equal(last, indices):
            found = self.indices.searchsorted(indices)
            found = found if (self.indices.take(found, mode="clip") == indices).all() else None
            self._last = indices.copy(), found
        return found


class ReadAhead:
    """A `ReadAhead` holds the rows it is told to `expect`, and those after consecutive ones."""

    def __init__(self, tensors: Mapping[str, Any], rows: int, row_bytes: int) -> None:
        self._tensors, self._rows, self._row_bytes = tensors, rows, row_bytes
        self.capacity = max(1, BLOCK_BYTES // (row_bytes + 32))  # indices take room too
        """The number of rows to `expect` at once."""
        self._expected = self._run = _EncodedRows(np.arange(0))

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadAhead, (self._tensors, self._rows, self._row_bytes)

    def expect(self, indices: Array) -> None:
        self._expected = _EncodedRows(np.sort(indices))

    def gather(self, name: str, indices: Array, out: Array) -> bool:
        """Write a tensor's rows into `out`, and return whether they were at hand."""
        if name not in self._tensors or not len(indices):
            return False
        block = self._expected
        if (positions := block.positions(indices)) is None:
            count = min(self.capacity // 4, _RUN_ROWS)
            if self._run.positions(indices) is None and 1 < len(indices) < count:
                if (np.diff(indices) != 1).any():
                    return False
                self._run = _EncodedRows(np.arange(indices[0], min(indices[0] + count, self._rows)))
            if (positions := (block := self._run).positions(indices)) is None:
                return False
        if (tensor := block.tensors.get(name)) is None:
            tensor = np.empty((len(block.indices), *out.shape[1:]), out.dtype)
            self._tensors[name].take(block.indices, 0, tensor, "clip")
            block.tensors[name] = tensor
        tensor.take(positions, 0, out, "clip")
        return True

"""A `Snapshot` holds a copy of the weights and the optimizer's state, to replay a failure from."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any

import numpy as np

from nncli.diagnostics import NncliError
from nncli.ir.types import Array

_MAX_IN_MEMORY = 1 << 26  # bytes


class Snapshot:
    """A `Snapshot` copies the same arrays again and again. Large ones go to a temporary file."""

    def __init__(self) -> None:
        self._copies: list[Array] = []
        self._file: IO[Any] | None = None

    def save(self, arrays: Sequence[Array]) -> None:
        if sum(array.nbytes for array in arrays) <= _MAX_IN_MEMORY:
            self._copies = self._copies or list(map(np.empty_like, arrays))
            for saved, array in zip(self._copies, arrays, strict=True):
                np.copyto(saved, array)
            return
        try:
            if not self._file:
                self._file = TemporaryFile()  # noqa: SIM115 (it lasts as long as this object)
                weakref.finalize(self, self._file.close)
            self._file.seek(0)
            for array in arrays:
                self._file.write(array.data)
            self._file.flush()
        except OSError as error:
            message = f"cannot write a snapshot of the weights in {gettempdir()}: {error.strerror}"
            raise NncliError(message, help="set `TMPDIR` to a folder with more room") from None

    def restore(self, arrays: Sequence[Array]) -> None:
        """Fill the arrays that were saved, or the first few of them."""
        if self._file:
            self._file.seek(0)
        for number, array in enumerate(arrays):
            if self._file:
                self._file.readinto(array.data)  # type: ignore[attr-defined]
            else:
                np.copyto(array, self._copies[number])

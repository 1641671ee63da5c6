"""What one pass keeps of its solved prefix, so that later passes need not compute it again."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile, gettempdir

import numpy as np

from nncli.diagnostics import NncliError
from nncli.ir.fingerprint import fingerprint
from nncli.ir.graph import Input, Value, toposort
from nncli.ir.primitives.elementwise import Elementwise
from nncli.ir.types import Array
from nncli.model.feeds import Feed, FeedKind
from nncli.runtime.runner import RowSource

KEPT_BYTES = 1 << 30
"""For all rows, over all members of a team."""
_IN_MEMORY = 1 << 24  # bytes of one store; a larger one moves to a temporary file


def name_of(value: Value) -> str:
    """It stays the same when the model is built again, as it is once a size is known."""
    return f"{value.node.origin.path}/{fingerprint([value])}"


def find(names: Collection[str], outputs: Sequence[Value]) -> dict[Value, str]:
    """The values behind `outputs` that have one of these names."""
    paths = {name.partition("/")[0] for name in names}
    nodes = (node for node in toposort(outputs) if node.origin.path in paths)
    named = {value: name_of(value) for node in nodes for value in node.outputs}
    return {value: name for value, name in named.items() if name in names}


def worth_keeping(
    now: Sequence[Value], later: Sequence[Value], at_hand: Collection[Value], rows: int
) -> list[Value]:
    """The last products with weights that both `now` and `later` need, as far as they fit."""
    nodes = toposort(now, at_hand)
    computed = {value for node in nodes for value in node.outputs} | {*at_hand}
    weights: set[Value] = set()
    for node in toposort(now):
        is_tensor = isinstance(node.op, Input) and Feed.of(node.outputs[0]).kind is FeedKind.TENSOR
        if is_tensor or not weights.isdisjoint(node.inputs):
            weights.update(value for value in node.outputs if not value.type.batched)
    costly = (value for value in computed if not isinstance(value.op, Elementwise))
    fits = {value for value in costly if not weights.isdisjoint(value.node.inputs)} | {*at_hand}
    while True:
        readers = toposort(later, fits)
        read = dict.fromkeys([*later, *(value for node in readers for value in node.inputs)])
        kept = [value for value in read if value in fits and value.type.batched]
        if rows * sum(map(_bytes, kept)) <= KEPT_BYTES:
            return kept
        fits.remove(max(kept, key=_bytes))


def _bytes(value: Value) -> int:
    return value.type.size * np.dtype(value.type.dtype).itemsize


class Store:
    """One value of consecutive rows."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 (it outlives its pass)

    def write(self, first: int, rows: Array) -> None:
        try:
            self._file.seek(first * rows[0].nbytes)
            self._file.write(rows.reshape(-1).view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            message = f"cannot keep a pass's results in {gettempdir()}: {error.strerror}"
            raise NncliError(message, help="set TMPDIR to a folder with 2 GB free") from None

    def read(self, first: int, out: Array) -> None:
        self._file.seek(first * out[0].nbytes)
        self._file.readinto(out.reshape(-1).view(np.uint8).data)

    def __del__(self) -> None:
        self._file.close()


@dataclass
class Stretch:
    """One shard of the rows in time order, with what has been kept for it."""

    rows: RowSource
    indices: Array
    """The first is the row before the shard, for the time difference across the border."""
    follows: Array
    first: int
    """The place of `indices[0]` among all rows."""
    kept: dict[str, Store]

    def __len__(self) -> int:
        return len(self.indices)

    def gather(self, name: str, indices: Array, out: Array) -> None:
        if name in self.kept:
            self.kept[name].read(int(indices[0]), out)
        else:
            self.rows.gather(name, self.indices[indices], out)

    def describe(self, index: int) -> str:
        return self.rows.describe(int(self.indices[index]))

"""This module caches the activations of solved layers, so later passes need not recompute them."""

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

MAX_BYTES = 1 << 30
"""The size limit of the cache, for all rows and over all ranks."""
_MAX_IN_MEMORY = 1 << 24  # bytes of one store; a larger one moves to a temporary file


def cache_key(value: Value) -> str:
    """Return a name for `value` that stays the same when the model is built again."""
    return f"{value.node.origin.path}/{fingerprint([value])}"


def find(names: Collection[str], outputs: Sequence[Value]) -> dict[Value, str]:
    """Return the values that `outputs` depend on and whose `cache_key` is one of `names`."""
    paths = {name.partition("/")[0] for name in names}
    nodes = (node for node in toposort(outputs) if node.origin.path in paths)
    named = {value: cache_key(value) for node in nodes for value in node.outputs}
    return {value: name for value, name in named.items() if name in names}


def worth_caching(
    now: Sequence[Value], later: Sequence[Value], cached: Collection[Value], rows: int
) -> list[Value]:
    """Choose the last products with weights that both `now` and `later` need, up to `MAX_BYTES`."""
    nodes = toposort(now, cached)
    computed = {value for node in nodes for value in node.outputs} | {*cached}
    weights: set[Value] = set()
    for node in toposort(now):
        is_tensor = isinstance(node.op, Input) and Feed.of(node.outputs[0]).kind is FeedKind.TENSOR
        if is_tensor or not weights.isdisjoint(node.inputs):
            weights.update(value for value in node.outputs if not value.type.batched)
    costly = (value for value in computed if not isinstance(value.op, Elementwise))
    candidates = {value for value in costly if not weights.isdisjoint(value.node.inputs)}
    candidates.update(cached)
    while True:
        readers = toposort(later, candidates)
        read = dict.fromkeys([*later, *(value for node in readers for value in node.inputs)])
        chosen = [value for value in read if value in candidates and value.type.batched]
        if rows * sum(value.type.nbytes for value in chosen) <= MAX_BYTES:
            return chosen
        candidates.remove(max(chosen, key=lambda value: value.type.nbytes))


class RowStore:
    """A `RowStore` holds one value for consecutive rows, in memory or in a temporary file."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_MAX_IN_MEMORY)  # noqa: SIM115 (it outlives its pass)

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
class CachedShard:
    """A `CachedShard` is one shard of the rows in time order, with its cached activations.

    It is a `RowSource`, which serves each cached activation as a field.
    """

    rows: RowSource
    indices: Array
    """The shard's rows, led by the one before them for the first time difference."""
    follows: Array
    """Whether each row comes directly after the one before it in time."""
    first: int
    """The position of `indices[0]` among all rows."""
    cache: dict[str, RowStore]
    """The cached activations, by `cache_key`."""

    def __len__(self) -> int:
        return len(self.indices)

    def gather(self, name: str, indices: Array, out: Array) -> None:
        if name in self.cache:
            self.cache[name].read(int(indices[0]), out)
        else:
            self.rows.gather(name, self.indices[indices], out)

    def describe(self, index: int) -> str:
        return self.rows.describe(int(self.indices[index]))

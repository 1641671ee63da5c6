"""This module stores the values of a graph's frozen part for some rows, and reads them back.

Nothing is found by its name or its place. A value is known by a hash of its graph and tensors, and
a row by a hash of its encoded fields, so folds, stages and ensembles can share the values.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nncli.data.rows import Rows
from nncli.ir.fingerprint import value_digests
from nncli.ir.graph import Value, inputs_of, substitutions
from nncli.ir.types import FLOAT, Array, Type, using
from nncli.model.feeds import Feed, FeedKind, fed_inputs
from nncli.runtime.frozen_part import MAX_BYTES, row_bytes
from nncli.runtime.runner import Feeds, Runner, Runtime, Shard, chunk_rows, chunks
from nncli.runtime.weights import Weights
from nncli.sources.large.maps import mapped_zeros

MOST_BYTES_IN_MEMORY = 1 << 28
_HASHED_BYTES = 1 << 24  # of encoded rows, at a time
_HASH_BYTES = 16


def content_keys(outputs: Sequence[Value], weights: Weights) -> dict[Value, str]:
    """Return a key for each value in the graph. Values with one key are equal on equal rows."""
    digests = {path: weights.digest(path) for path in fed_inputs(outputs, FeedKind.TENSOR)}
    feeds = {value: Feed.of(value) for value in inputs_of(outputs)}  # two models may share a path
    tensors = {
        value: f"{digests[name]} {value.type}"
        for value, (kind, name) in feeds.items()
        if kind is FeedKind.TENSOR
    }
    return value_digests(outputs, tensors)


def reading(
    outputs: Sequence[Value], keys: Mapping[Value, str], dtype: str, kind: FeedKind = FeedKind.FIELD
) -> tuple[Value, ...]:
    """Return `outputs` with each value in `keys` replaced by an input of that name."""
    inputs = {key: Feed(kind, key).input(value.type) for value, key in keys.items()}
    with using(FLOAT, dtype):
        new = substitutions(outputs, {value: inputs[key] for value, key in keys.items()})
    return tuple(new.get(value, value) for value in outputs)


class _Reordered(NamedTuple):
    """A `_Reordered` is an encoded field whose rows lie at `positions` of an array."""

    array: Array
    positions: Array

    def take(self, indices: Array, axis: int, out: Array, mode: Any) -> None:
        self.array.take(self.positions[indices], axis, out, mode)


@dataclass(frozen=True, eq=False)
class Precomputed:
    """`Precomputed` holds some values for each of a set of distinct rows."""

    fields: Mapping[str, Type]
    """The fields that the values depend on."""
    hashes: Array
    """The hashes of the rows, sorted."""
    arrays: Mapping[str, Array]
    """The values by their `content_keys`, in the order of `hashes`."""

    def added_to(self, rows: Rows, hashes: Array) -> Rows:
        """Return the rows, which have these `hashes`, with each value as a further field."""
        positions = self.hashes.searchsorted(hashes)
        return rows.with_fields({key: _Reordered(x, positions) for key, x in self.arrays.items()})


@dataclass
class PrecomputedCache:
    """A `PrecomputedCache` keeps the latest values for a command's stages, folds and trials."""

    entries: dict[tuple[str, ...], Precomputed] = field(default_factory=dict)

    def extended(
        self,
        values: Mapping[str, Value],
        splits: Sequence[Rows],
        runtime: Runtime,
        proceed: Callable[[int, int], bool],
    ) -> list[Rows]:
        """Return each of `splits` with the values as further fields, named by their keys.

        Every rank calls this. `proceed` gets the rows done and their total, and must tell all ranks
        alike whether to go on. If it stops them, the values that are left are NaN.
        """
        values = dict(sorted(values.items()))
        fields = {name: x.type for name, x in fed_inputs(values.values(), FeedKind.FIELD).items()}
        hashes = [_row_hashes(rows, fields) for rows in splits]
        # Rounding may depend on which rows are computed together. In the order of their hashes,
        # that depends neither on how folds divide them nor on the number of ranks.
        distinct, first = np.unique(np.concatenate(hashes), return_index=True)
        key = runtime.engine.name, hashlib.sha256(distinct.tobytes()).hexdigest(), *values
        found, is_whole = self.entries.pop(key, None), True
        if found is None:
            found = Precomputed(fields, distinct, _allocate(values, len(distinct)))
            is_whole = _compute(values, _Joined(splits, first), found.arrays, runtime, proceed)
        if is_whole:
            self.entries[key] = found
        while sum(x.nbytes for y in self.entries.values() for x in y.arrays.values()) > MAX_BYTES:
            del self.entries[next(iter(self.entries))]
        return list(map(found.added_to, splits, hashes))

    def looked_up(
        self, outputs: tuple[Value, ...], rows: Rows, weights: Weights
    ) -> tuple[tuple[Value, ...], Rows]:
        """Return `outputs` and `rows`, changed to read what the cache has for them, if anything."""
        keys = content_keys(outputs, weights) if self.entries else {}
        for entry in reversed(self.entries.values()):
            own = {value: key for value, key in keys.items() if key in entry.arrays}
            if {*own.values()} == entry.arrays.keys():
                hashes = _row_hashes(rows, entry.fields)
                if np.isin(hashes, entry.hashes).all():
                    return reading(outputs, own, weights.dtype), entry.added_to(rows, hashes)
        return outputs, rows


def _row_hashes(rows: Rows, fields: Mapping[str, Type]) -> Array:
    size = sum(type.nbytes for type in fields.values())
    found = []
    for indices, _ in chunks(len(rows), max(1, _HASHED_BYTES // max(size, 1))):
        own = [hashlib.sha256() for _ in indices]
        for name, type in sorted(fields.items()):
            rows.gather(name, indices, batch := type.zeros(len(indices)))
            for digest, row in zip(own, batch.reshape(len(indices), -1), strict=True):
                digest.update(row.data)
        found += [digest.digest()[:_HASH_BYTES] for digest in own]
    return np.array(found, f"S{_HASH_BYTES}")


class _Joined:
    """`_Joined` is a `RowSource` of the rows at `order` among those of several splits."""

    def __init__(self, splits: Sequence[Rows], order: Array) -> None:
        self._splits, sizes = splits, list(map(len, splits))
        self._numbers = np.repeat(np.arange(len(splits)), sizes)[order]
        self._indices = np.concatenate(list(map(np.arange, sizes)))[order]

    def __len__(self) -> int:
        return len(self._indices)

    def gather(self, name: str, indices: Array, out: Array) -> None:
        for number, rows in enumerate(self._splits):
            if (is_own := self._numbers[indices] == number).any():
                rows.gather(name, self._indices[indices[is_own]], own := out[is_own])
                out[is_own] = own

    def describe(self, index: int) -> str:
        return self._splits[int(self._numbers[index])].describe(int(self._indices[index]))


def _allocate(values: Mapping[str, Value], rows: int) -> dict[str, Array]:
    types = {key: value.type for key, value in values.items()}
    if rows * row_bytes(values.values()) <= MOST_BYTES_IN_MEMORY:
        return {key: type.zeros(rows) for key, type in types.items()}
    what, advice = "outputs of frozen layers", "set NNCLI_CACHE to a folder with room"
    return {
        key: mapped_zeros(x.array_shape(rows), x.dtype, what, advice) for key, x in types.items()
    }


def _compute(
    values: Mapping[str, Value],
    rows: _Joined,
    arrays: Mapping[str, Array],
    runtime: Runtime,
    proceed: Callable[[int, int], bool],
) -> bool:
    """Fill every rank's `arrays`, and return whether all rows were reached."""
    outputs = list(values.values())
    proceed(0, len(rows))
    capacity = chunk_rows(outputs, len(rows), runtime.engine.name)
    runner = Runner(outputs, Feeds(runtime, capacity))

    def run(chunk: Shard) -> list[Array]:
        runner.run(rows, *chunk)
        return runner.results

    parts = chunks(len(rows), capacity)
    for results, (indices, start) in zip(runtime.group.ordered_map(run, parts), parts, strict=True):
        end = start + len(indices)
        for array, result in zip(arrays.values(), results, strict=True):
            array[start:end] = result[: len(indices)]
        if not proceed(end, len(rows)):
            for array in arrays.values():
                array[end:] = np.nan if array.dtype.kind == "f" else 0
            return False
    return True

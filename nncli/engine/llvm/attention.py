"""This module has the kernels for one head of attention, in tiles with a running softmax.

As in FlashAttention, a block of queries meets one block of keys at a time, and only those that it
sees. The queries lie along the vectors, so the softmax never combines lanes, and the keys and
values are read where they are, one element at a time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nncli.engine.llvm.control_flow import (
    Dim,
    Reducer,
    if_then,
    loop_range,
    strip_mine,
    vector_range,
)
from nncli.engine.llvm.copies import fill, transpose
from nncli.engine.llvm.host import host
from nncli.engine.llvm.memory import Index, IndexRange, MemRef, Variable, local_array
from nncli.engine.llvm.scalar_functions import exp
from nncli.engine.llvm.vector import Number, Vector, build_vector, cast, clamp, multiply_add, select

_QUERIES = 64  # in a block
_MAX_HEIGHT = 8  # of a tile


@dataclass(frozen=True)
class Matrix:
    """A `Matrix` is a pointer with two strides. Its columns may be indexed by an `IndexRange`."""

    start: MemRef
    down: int
    across: int = 1

    @classmethod
    def local(cls, dtype: str, height: int, width: int) -> Matrix:
        """Allocate a matrix on the stack, with both sides rounded up to whole vectors."""
        height, width = (n + -n % host().lanes for n in (height, width))
        return cls(local_array(dtype, height * width), width)

    def at(self, row: Index, column: Index = 0) -> Matrix:
        return Matrix(self.start + row * self.down + column * self.across, self.down, self.across)

    def transposed(self) -> Matrix:
        return Matrix(self.start, self.across, self.down)

    def fill(self, height: Index, width: Index, number: float) -> None:
        fill(self.start, [Dim(height, (self.down,)), Dim(width, (self.across,))], number)

    def __getitem__(self, index: tuple[Index, Index | IndexRange]) -> Vector:
        return (self.start + index[0] * self.down)[index[1] * self.across]

    def __setitem__(self, index: tuple[Index, Index | IndexRange], number: Number) -> None:
        (self.start + index[0] * self.down)[index[1] * self.across] = number


def _accumulators(dtype: str) -> tuple[int, int]:
    """Return the height of a full tile, and its width in vectors, which suit the registers."""
    height, registers = (4, 4) if host().registers >= 32 else (6, 2)
    return height, registers * 4 // np.dtype(dtype).itemsize


def _multiply(
    out: Matrix, a: Matrix, b: Matrix, height: Index, depth: Index, width: Index, *, adds: bool
) -> None:
    """Store or add `a @ b`, tile by tile. A `width` that varies must be of whole vectors."""
    lanes, (full_height, vectors) = host().lanes, _accumulators(out.start.dtype)
    rest = width % (vectors * lanes) or lanes if isinstance(width, int) else lanes
    for column, columns in strip_mine(width, [vectors * lanes, rest]):
        spans = [IndexRange(at, min(lanes, columns - at)) for at in range(0, columns, lanes)]
        tall = min(_MAX_HEIGHT, full_height * vectors // len(spans))
        left = height % tall or 1 if isinstance(height, int) else 1
        for row, rows in strip_mine(height, [tall, left]):
            zero = cast(0, out.start.dtype)
            totals = {(i, j): Variable(zero.resized(j.count)) for i in range(rows) for j in spans}
            strip, panel, tile = a.at(row), b.at(0, column), out.at(row, column)
            for step in loop_range(depth):
                factors, line = strip.at(0, step), panel.at(step)
                elements = {j: line[0, j] for j in spans}
                for i in range(rows):
                    factor = factors[i, 0]
                    for j in spans:
                        totals[i, j].value = multiply_add(factor, elements[j], totals[i, j].value)
            for at, total in totals.items():
                tile[at] = tile[at] + total.value if adds else total.value


class _QueryBlock:
    """A `_QueryBlock` is `count` queries from `first`, and the scores of one block of keys.

    It keeps what belongs to its queries in columns. Spare lanes of the last vector hold zeros.
    """

    def __init__(self, q: Matrix, first: Index, queries: Vector, width: int) -> None:
        self.first, self.dtype, self._width = first, q.start.dtype, width
        self.count = clamp(queries - first, 0, _QUERIES)
        self._vectors = (self.count + (host().lanes - 1)) // host().lanes
        self.columns = self._vectors * host().lanes
        self._keys_in_block = 16 * _accumulators(self.dtype)[0]
        self.scaled = Matrix.local(self.dtype, _QUERIES, width)
        for i in loop_range(self.count):
            for j in vector_range(width):
                self.scaled[i, j] = q[first + i, j] * width**-0.5
        self._queries = self.as_columns(self.scaled, width)
        self.scores = self.for_keys()

    def for_keys(self) -> Matrix:
        return Matrix.local(self.dtype, self._keys_in_block, _QUERIES)

    def spans(self) -> Iterator[IndexRange]:
        return (IndexRange(at, host().lanes) for at in loop_range(self.columns, 0, host().lanes))

    def filled(self, height: int, number: float) -> Matrix:
        """Return a new matrix with `height` such numbers for each query."""
        matrix = Matrix.local(self.dtype, height, _QUERIES)
        for j in self.spans():
            for row in loop_range(height):
                matrix[row, j] = number
        return matrix

    def as_columns(self, rows: Matrix, width: int) -> Matrix:
        """Transpose a local matrix that has a row for each query."""
        rows.at(self.count).fill(self.columns - self.count, width, 0)
        columns, lanes = Matrix.local(self.dtype, width, _QUERIES), host().lanes
        axes = [Dim(lanes, (1, rows.down)), Dim(rows.down, (_QUERIES, 1))]
        transpose(
            columns.start, rows.start, [Dim(self._vectors, (lanes, lanes * rows.down)), *axes]
        )
        return columns

    def as_rows(self, columns: Matrix, width: int) -> Matrix:
        rows, lanes = Matrix.local(self.dtype, _QUERIES, width), host().lanes
        axes = [Dim(rows.down, (1, _QUERIES)), Dim(lanes, (rows.down, 1))]
        transpose(
            rows.start, columns.start, [Dim(self._vectors, (lanes * rows.down, lanes)), *axes]
        )
        return rows

    def scored(
        self, k: Matrix, keys: Vector, offset: Vector | None
    ) -> Iterator[tuple[Index, Vector]]:
        """Yield the start and size of each block of keys that a query sees, with `scores` set."""
        position = None if offset is None else offset + self.first
        end = keys if position is None else clamp(position + self.count, 0, keys)
        for start in loop_range(end, 0, self._keys_in_block):
            size = clamp(end - start, 0, self._keys_in_block)
            sizes = size, self._width, self.columns
            _multiply(self.scores, k.at(start), self._queries, *sizes, adds=False)
            if position is not None:
                self._hide_later_keys(position - start, size)
            yield start, size

    def _hide_later_keys(self, position: Vector, size: Vector) -> None:
        """Hide the keys after each query. The first query has `position` within their block."""
        lanes = build_vector([cast(lane, "int32") for lane in range(host().lanes)])
        for key in loop_range(size, clamp(position + 1, 0, size)):
            for j in self.spans():
                is_seen = lanes >= cast(key - position - j.start, "int32")
                self.scores[key, j] = select(is_seen, self.scores[key, j], -math.inf)


def attend(
    by_query: Sequence[Matrix],
    by_key: Sequence[Matrix],
    queries: Vector,
    keys: Vector,
    lengths: Vector,
    offset: Vector | None,
    width: int,
    value_width: int,
) -> None:
    """Compute one head's result and statistics. It is causal if it has an `offset`."""
    (y, statistics, q), (k, v) = by_query, by_key
    for first in loop_range(queries, 0, _QUERIES):
        block = _QueryBlock(q, first, queries, width)
        peaks = block.filled(1, float(np.finfo(block.dtype).min))
        totals, mixed, scores = block.filled(1, 0), block.filled(value_width, 0), block.scores
        for start, size in block.scored(k, clamp(lengths, 0, keys), offset):
            for j in block.spans():
                peak = Variable(peaks[0, j])
                for key in loop_range(size):
                    score, highest = scores[key, j], peak.value
                    peak.value = select(score > highest, score, highest)
                decay = exp(peaks[0, j] - peak.value)  # what was summed had a lower peak
                total = Variable(totals[0, j] * decay)
                for key in loop_range(size):
                    scores[key, j] = power = exp(scores[key, j] - peak.value)
                    total.value += power
                for row in loop_range(value_width):
                    mixed[row, j] *= decay
                peaks[0, j], totals[0, j] = peak.value, total.value
            values = v.at(start).transposed()
            _multiply(mixed, values, scores, value_width, size, block.columns, adds=True)
        results = block.as_rows(mixed, value_width)
        for i in loop_range(block.count):
            inverse = 1 / select(totals[0, i] == 0, 1, totals[0, i])
            statistics[first + i, 0], statistics[first + i, 1] = peaks[0, i], inverse
            for j in vector_range(value_width):
                y[first + i, j] = results[i, j] * inverse


def attend_backward(
    by_query: Sequence[Matrix],
    by_key: Sequence[Matrix],
    queries: Vector,
    keys: Vector,
    lengths: Vector,
    offset: Vector | None,
    width: int,
    value_width: int,
    starts_group: Vector,
) -> None:
    """Compute one head's cotangent of the queries, and add to those of its group's keys and values.

    A score's cotangent is its weight times `dy . v - dy . y`. Dividing `dy` by the sum of the
    powers lets the powers stand for the weights.
    """
    (dq, dy, y, statistics, q), (dk, dv, k, v) = by_query, by_key
    for _ in if_then(starts_group):
        dk.fill(keys, width, 0)
        dv.fill(keys, value_width, 0)
    for first in loop_range(queries, 0, _QUERIES):
        block = _QueryBlock(q, first, queries, width)
        peaks, means, dq_columns = block.filled(1, 0), block.filled(1, 0), block.filled(width, 0)
        dy_rows = Matrix.local(block.dtype, _QUERIES, value_width)
        for i in loop_range(block.count):
            mean = Reducer(lambda a, b: a + b, cast(0, block.dtype), value_width)
            for j in vector_range(value_width):
                dy_rows[i, j] = part = dy[first + i, j] * statistics[first + i, 1]
                mean.add(part * y[first + i, j], j)
            peaks[0, i], means[0, i] = statistics[first + i, 0], mean.result()
        columns = block.as_columns(dy_rows, value_width)
        powers, dscores = block.scores, block.for_keys()
        for start, size in block.scored(k, clamp(lengths, 0, keys), offset):
            _multiply(dscores, v.at(start), columns, size, value_width, block.columns, adds=False)
            for j in block.spans():
                peak, centre = peaks[0, j], means[0, j]
                for key in loop_range(size):
                    powers[key, j] = power = exp(powers[key, j] - peak)
                    dscores[key, j] = power * (dscores[key, j] - centre)
            _multiply(dv.at(start), powers, dy_rows, size, block.count, value_width, adds=True)
            _multiply(dk.at(start), dscores, block.scaled, size, block.count, width, adds=True)
            keys_by_column = k.at(start).transposed()
            _multiply(dq_columns, keys_by_column, dscores, width, size, block.columns, adds=True)
        results = block.as_rows(dq_columns, width)
        for i in loop_range(block.count):
            for j in vector_range(width):
                dq[first + i, j] = results[i, j] * width**-0.5

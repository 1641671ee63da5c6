"""This module defines the primitives that move values between rows and packed tokens.

A *token* is one position of one row. A packed value has a row for each token of its `Packing`, in
order, and length 1 along the axis of positions. So most primitives run on it as they are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nncli.ir.graph import Node, Primitive
from nncli.ir.primitives.call import Call
from nncli.ir.primitives.indexing import ScatterAdd
from nncli.ir.types import Array, Packing, Type


class Locate(Primitive, name="locate"):
    """A `Locate` numbers the tokens at which a mask of positions is true.

    Its results are each token's row and position, and the token at each position, or else -1.
    """

    packing: Packing

    def infer_all(self, *types: Type) -> Sequence[Type]:
        index = Type((), "int64", self.packing)
        return index, index, Type(types[0].shape, "int64", batched=True)

    def compute(self, rows: Array, positions: Array, tokens: Array, mask: Array) -> None:
        found = np.flatnonzero(mask)
        np.divmod(found, mask.shape[1], out=(rows, positions))
        tokens.fill(-1)
        tokens[rows, positions] = np.arange(len(found))


class Pack(Primitive, name="pack"):
    """A `Pack` takes, for each token, the part of a value at the token's row and position."""

    axis: int | None
    """The axis of positions. Without one, all the tokens of a row get the same."""

    def infer(self, x: Type, rows: Type, positions: Type) -> Type:
        return replace(x.resized(self.axis, 1) if self.axis else x, batched=rows.batched)

    def compute(self, out: Array, x: Array, rows: Array, positions: Array) -> None:
        if len(x):  # another packing, which is read by its tokens' numbers, may have none
            table = _by_position(x, self.axis)
            _by_position(out, self.axis)[:, 0] = table[_indices(table, rows, positions)]


class Unpack(Primitive, name="unpack"):
    """An `Unpack` adds each token into zeros at its row and position. It is the adjoint of `Pack`.

    So it sums over the positions if it has no `axis`, and over the rows unless it is `batched`.
    """

    axis: int | None
    size: int
    batched: bool

    def infer(self, x: Type, rows: Type, positions: Type) -> Type:
        return replace(x.resized(self.axis, self.size) if self.axis else x, batched=self.batched)

    def compute(self, out: Array, x: Array, rows: Array, positions: Array) -> None:
        table, tokens = _by_position(out, self.axis), _by_position(x, self.axis)[:, 0]
        if self.axis and self.batched:
            out.fill(0)
            table[rows, positions] = tokens
            return
        rows, positions = _indices(table, rows, positions)
        totals = np.empty((1, len(table) * table.shape[1], *table.shape[2:]), out.dtype)
        ScatterAdd(totals.shape[1], True).compute(totals, tokens, rows * table.shape[1] + positions)
        table[...] = totals.reshape(table.shape)


def _by_position(x: Array, axis: int | None) -> Array:
    """View an array with its positions after its rows."""
    return np.moveaxis(x, axis, 1) if axis else x[:, None]


def _indices(table: Array, rows: Array, positions: Array) -> tuple[Array, Array]:
    """Return the tokens' indices, which are 0 along an axis that the table lacks."""
    return rows * (len(table) > 1), positions * (table.shape[1] > 1)


class Chunked(Call, name="chunked"):
    """A `Chunked` runs `body` on up to `size` tokens at a time, which it sees as rows.

    The results that are not batched are sums over the tokens, and add up over the chunks.
    """

    packing: Packing
    size: int

    def infer_all(self, *types: Type) -> Sequence[Type]:
        return [replace(y.type, batched=y.type.batched and self.packing) for y in self.body.outputs]


def packing_of(node: Node) -> Packing | None:
    """Return the packing whose tokens a node loops over, if it has one."""
    return next((x.type.packing for x in node.outputs + node.inputs if x.type.packing), None)

"""This module defines the operations in which a row reads the other rows of its batch.

Shapes are static, but a batch may be short. So a `WholeBatch` holds a function that builds its body
for any number of rows, and interprets that body. It expects the batch in one shard: `across_shards`
rewrites a graph for several.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import field, replace

import numpy as np

from nncli.ir import ops
from nncli.ir.autodiff import selects, vjp
from nncli.ir.graph import Graph, Node, Primitive, Value, copy_node, rewrite, toposort
from nncli.ir.interpreter import interpret
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.indexing import Gather, ScatterAdd
from nncli.ir.primitives.reductions import AcrossShards
from nncli.ir.subgraphs import argument, created_after
from nncli.ir.types import FLOAT, IN_TRAINING_GRADIENT, ORIGIN, Array, Type, using
from nncli.unknown import UNKNOWN

_HALF = 1 << 32  # float64 holds each half of an int64 exactly


class AllRows(Primitive, name="allrows"):
    """An `AllRows` stacks the rows along a new first axis. It occurs only in a `WholeBatch`."""

    def infer(self, x: Type, index: Type) -> Type:
        assert index.classes is not None
        return Type((index.classes, *x.shape), x.dtype, False, x.classes)

    def compute(self, out: Array, x: Array, index: Array) -> None:
        out[0] = x

    def gradient(self, dy: Value, y: Value, x: Value, index: Value) -> tuple[Value, None]:
        return Gather()(dy, index), None


def all_rows(x: Value, index: Value) -> Value:
    """Stack the rows of `x`. `index` is the argument that `whole_batch` gives to its function."""
    return AllRows()(ops.for_each_row(x), index)


def row_index(rows: int | None) -> Value:
    """Return an argument for each row's index in a batch of `rows`, or of any size."""
    return argument(Type((), "int64", batched=True, classes=rows or UNKNOWN))


class WholeBatch(Primitive, name="wholebatch", eq=False):
    """A `WholeBatch` runs a body on all the rows of a batch together.

    Its first operand numbers the rows. An unbatched result is a sum over this shard's rows.
    """

    sample: Graph
    """The forward body for a full batch, which fingerprints hash."""
    results: tuple[Type, ...]
    batch: int | None = field(repr=False)
    """The rows in a full batch, which evaluation takes at a time. None means all."""
    body_for: Callable[[int], Graph] = field(repr=False)

    def infer_all(self, *types: Type) -> Sequence[Type]:
        return self.results

    def compute(self, *arrays: Array) -> None:
        outs, (numbers, *inputs) = arrays[: len(self.results)], arrays[len(self.results) :]
        rows = len(numbers)
        results = interpret(self.body_for(rows), [np.arange(rows), *inputs], rows)
        for out, result in zip(outs, results, strict=True):
            np.copyto(out, result)

    def compute_all(self, outs: Sequence[Array], inputs: Sequence[Array], rows: int) -> None:
        self.compute(*outs, *inputs)

    def backward(
        self, node: Node, cotangents: Sequence[Value | None], wanted: Sequence[bool]
    ) -> Sequence[Value | None]:
        """Add a `WholeBatch` whose body computes this one again, and then its gradient."""
        seeded = {at: dy for at, dy in enumerate(cotangents) if dy}
        sources = [at for at, needed in enumerate(wanted) if needed]
        types = tuple(node.inputs[at].type for at in sources)
        dtype, is_training = FLOAT.get(), IN_TRAINING_GRADIENT.get()

        def adjoint(rows: int) -> Graph:
            body, seeds = self.body_for(rows), [argument(dy.type) for dy in seeded.values()]
            pairs = [(body.outputs[at], dy) for at, dy in zip(seeded, seeds, strict=True)]
            inputs = [body.inputs[at] for at in sources]
            with using(FLOAT, dtype), using(IN_TRAINING_GRADIENT, is_training):
                found = vjp(pairs, inputs)
            parts = tuple(found.get(x) or ops.full(x.type, 0) for x in inputs)
            return Graph((*body.inputs, *seeds), parts)

        op = replace(self, results=types, body_for=functools.cache(adjoint))
        parts = dict(zip(sources, Node(op, (*node.inputs, *seeded.values())).outputs, strict=True))
        return [parts.get(at) for at in range(len(wanted))]


def whole_batch(
    build: Callable[[Value], Sequence[Value]], numbers: Value, batch: int | None
) -> Sequence[Value]:
    """Return what `build` computes from `row_index`, in a batch of any size.

    `build` is called again for each size, and the shapes of its results must not depend on that.
    `numbers` is each row's index in its training batch.
    """
    dtype, origin, first = FLOAT.get(), ORIGIN.get(), row_index(batch)
    outputs, is_inside = build(first), created_after(first)
    read = [*outputs, *(x for node in toposort(outputs) if is_inside(node) for x in node.inputs)]
    outer = (x for x in read if not (is_inside(x.node) or isinstance(x.op, Constant)))
    operands = [x for x in dict.fromkeys(outer) if x is not first]

    def closed(index: Value, results: Sequence[Value]) -> Graph:
        inputs = index, *(argument(x.type) for x in operands)
        return Graph(inputs, rewrite(results, dict(zip([index, *operands], inputs, strict=True))))

    def body_for(rows: int) -> Graph:
        with using(FLOAT, dtype), using(ORIGIN, origin):
            return closed(index := row_index(rows), build(index))

    sample = closed(first, outputs)
    op = WholeBatch(sample, tuple(y.type for y in outputs), batch, functools.cache(body_for))
    role = "selection" if any(map(selects, sample.nodes)) else origin.role
    with using(ORIGIN, replace(origin, role=role)):
        return Node(op, [numbers, *operands]).outputs


class StackedBatch(Primitive, name="stackedbatch"):
    """A `StackedBatch` runs a `WholeBatch` on the first `count` of `size` stacked rows."""

    op: WholeBatch
    size: int
    stacked: tuple[bool, ...]
    """For each result and then each operand after `count`, whether it is a stack of rows."""

    def infer_all(self, *types: Type) -> Sequence[Type]:
        return [Type((self.size, *y.shape), y.dtype) if y.batched else y for y in self.op.results]

    def compute(self, *arrays: Array) -> None:
        split = len(self.op.results)
        outs, count, inputs = arrays[:split], int(arrays[split].item()), arrays[split + 1 :]
        pairs = zip([*outs, *inputs], self.stacked, strict=True)
        rows = [x[0, :count] if is_stack else x for x, is_stack in pairs]
        self.op.compute(*rows[:split], np.arange(count), *rows[split:])

    def compute_all(self, outs: Sequence[Array], inputs: Sequence[Array], rows: int) -> None:
        self.compute(*outs, *inputs)


def across_shards(outputs: Sequence[Value], size: int) -> Sequence[Value]:
    """Rewrite a graph for batches of up to `size` rows that are split into shards.

    Each shard gathers the operands of all rows, runs the body on them, and keeps its own results.
    """
    stacked = functools.cache(functools.partial(_all_gather, size=size))

    def rule(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        if not isinstance(node.op, WholeBatch):
            return copy_node(node, inputs)
        numbers, *operands = inputs
        count = ops.sum_rows(ops.constant(1, "float64"))
        given = [stacked(x, numbers) if x.type.batched else x for x in operands]
        flags = tuple(bool(x.type.batched) for x in (*node.outputs, *operands))
        results = Node(StackedBatch(node.op, size, flags), [count, *given]).outputs
        is_first = ops.shard_total(ops.equal(numbers, 0)) > 0  # so that the sums count once
        return [
            Gather()(y, numbers) if is_stack else ops.mask(is_first, y)
            for y, is_stack in zip(results, flags, strict=False)
        ]

    has_any = any(isinstance(node.op, WholeBatch) for node in toposort(outputs))
    return rewrite(outputs, {}, rule) if has_any else outputs


def _all_gather(x: Value, numbers: Value, size: int) -> Value:
    """Stack the rows of all shards, as a sum of tables that are zero elsewhere."""

    def gathered(part: Value) -> Value:
        floats = part if part.type.is_float else ops.cast(part, "float64")
        return ops.cast(AcrossShards()(ScatterAdd(size, True)(floats, numbers)), x.type.dtype)

    if x.type.dtype != "int64" or x.type.classes:
        return gathered(x)
    return gathered(ops.floor_divide(x, _HALF)) * _HALF + gathered(ops.remainder(x, _HALF))

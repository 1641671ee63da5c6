"""This pass moves matrix products out of loops, where each becomes one product for all steps.

Products that depend on no carry are hoisted before the loop. Those that no carry depends on, such
as weight gradients, are sunk after it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

from nncli.ir import ops
from nncli.ir.control_flow.loop import Loop
from nncli.ir.graph import Graph, Node, Value, copy_node, rewrite, toposort
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.elementwise import Add, Mask, Where
from nncli.ir.primitives.indexing import Gather, ScatterAdd
from nncli.ir.primitives.reductions import AcrossShards, ArgMax, CumSum, Sum
from nncli.ir.primitives.views import Pad, Reshape, Transpose
from nncli.ir.primitives.windows import OverlapAdd, Windows
from nncli.ir.subgraphs import argument
from nncli.ir.types import ORIGIN, using
from nncli.ir.vmap import is_mapped, vectorize_node

_STAYS_IN_LOOP = Pad | Windows | OverlapAdd | ArgMax | CumSum | AcrossShards


def move_work_out(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """Move products out of a loop. This is a rule for `rewrite`.

    Inner loops go first, so that their products may leave the outer loops too.
    """
    if not isinstance(node.op, Loop):
        return copy_node(node, inputs)
    loop = replace(node.op, body=node.op.body.rewritten(move_work_out))
    return _Sinker(*_hoisted(loop, inputs)).results()


def _over_steps(node: Node, operands: Sequence[Value]) -> Value | None:
    """Compute the node for all steps at once. An operand that varies has an axis of steps."""
    stacks = list(compress(operands, map(is_mapped, node.inputs, operands)))
    if not stacks or isinstance(node.op, _STAYS_IN_LOOP):
        return None
    with using(ORIGIN, node.origin):
        return vectorize_node(node, operands, stacks[0].shape[0])


def _hoisted(loop: Loop, operands: Sequence[Value]) -> tuple[Loop, list[Value]]:
    """Compute the products and lookups that need no carry before the loop, as new sequences.

    Cheap operations stay in the body, where they fuse.
    """
    body, first = loop.body, loop.carries
    outer = dict(zip(body.inputs[first:], operands[1 + first :], strict=True))
    products: list[Value] = []
    for node in body.nodes:
        if all(value in outer for value in node.inputs) and len(node.outputs) == 1:
            given = [outer[value] for value in node.inputs]
            with using(ORIGIN, node.origin):
                moved = _over_steps(node, given) if node.inputs else node.op()
            if moved:
                outer[node.outputs[0]] = moved
                if isinstance(node.op, Contract | Gather):
                    products += node.outputs
    new = {value: argument(value.type) for value in products}
    inputs = (*body.inputs[:first], *new.values(), *body.inputs[first:])
    body = Graph(inputs, rewrite(body.outputs, new))
    sequences = [outer[value] for value in products]
    loop = replace(loop, body=body, sequences=loop.sequences + len(products))
    return loop, [*operands[: 1 + first], *sequences, *operands[1 + first :]]


class _Sinker:
    """A `_Sinker` moves the products that no carry needs to after the loop."""

    def __init__(self, loop: Loop, operands: Sequence[Value]) -> None:
        self._loop, self._operands = loop, operands
        body, first = loop.body, loop.carries
        self._outer = dict(zip(body.inputs[first:], operands[1 + first :], strict=True))
        readers = Counter(x for node in body.nodes for x in node.inputs) + Counter(body.outputs)
        carries = enumerate(zip(body.inputs[:first], body.outputs, strict=False))
        self._terms = {
            index: after.node.inputs[1]
            for index, (total, after) in carries
            if after.op == Add()
            and after.node.inputs[0] is total
            and readers[total] == readers[after] == 1
            and after.node.inputs[1].type == total.type
            and self._can_sum(after.node.inputs[1])
        }
        """The term that each accumulator adds at each step, by the index of its carry."""
        others = [y for index, y in enumerate(body.outputs[:first]) if index not in self._terms]
        recurrent = set(toposort([*others, *loop.condition]))
        self._sunk: set[Value] = set()
        for node in body.nodes:
            reads_sunk = not self._sunk.isdisjoint(node.inputs)
            follows = reads_sunk and isinstance(node.op, Add | Mask | Where | Reshape)
            if node not in recurrent and (follows or self._is_product(node.outputs[0])):
                self._sunk.add(node.outputs[0])

    def _is_product(self, value: Value) -> bool:
        """Return whether `value` is a product with a stack, whose zeros cancel skipped steps."""
        return isinstance(value.op, Contract) and any(map(self._is_stacked, value.node.inputs))

    def _is_stacked(self, value: Value) -> bool:
        """Return whether the loop has to stack `value` for it to be read afterwards."""
        return value not in self._outer and not isinstance(value.op, Constant)

    def _can_sum(self, term: Value) -> bool:
        """Return whether the sum of `term` over all steps can be computed after the loop."""
        parts = term.node.inputs
        if isinstance(term.op, Add | Reshape | Transpose | Pad):
            is_linear = getattr(term.op, "fill", 0) == 0
            is_whole = term.op != Add() or parts[0].type == parts[1].type
            return is_linear and is_whole and all(map(self._can_sum, parts))
        if isinstance(term.op, Sum | ScatterAdd):
            captures = self._loop.body.inputs[self._loop.carries + self._loop.sequences :]
            is_invariant = parts[-1] in captures or isinstance(parts[-1].op, Constant)
            return self._is_stacked(parts[0]) and not is_invariant
        return self._is_product(term)

    def results(self) -> list[Value]:
        """Rebuild the loop, and return its results with the sunk products computed after it."""
        loop, body, first = self._loop, self._loop.body, self._loop.carries
        # Every value is offered as a stack. Pruning leaves those that are read.
        offered = [*body.inputs[:first], *(y for node in body.nodes for y in node.outputs)]
        outputs = (*body.outputs[:first], *offered, *loop.condition)
        results = Node(replace(loop, body=Graph(body.inputs, outputs)), self._operands).outputs
        stacks = dict(zip(offered, results[first:], strict=False)) | self._outer
        stacks |= {y: y.op() for y in offered if isinstance(y.op, Constant)}
        for node in body.nodes:
            if node.outputs[0] in self._sunk:
                moved = _over_steps(node, [stacks[value] for value in node.inputs])
                stacks[node.outputs[0]] = moved or stacks[node.outputs[0]]

        finals = list(results[:first])
        for index, term in self._terms.items():
            finals[index] = self._operands[1 + index] + _total(term, stacks)
        steps = self._operands[0].shape
        stacked = (ops.broadcast(stacks[y], steps + y.shape) for y in loop.stacked)
        return [*finals, *stacked, results[-1]]


def _total(term: Value, stacks: Mapping[Value, Value]) -> Value:
    """Return the sum of `term` over all steps, for a term that `_Sinker._can_sum` accepts."""
    node, op = term.node, term.op
    with using(ORIGIN, node.origin):
        if not isinstance(op, Contract | Sum | ScatterAdd):  # it is linear
            return op(*(_total(x, stacks) for x in node.inputs))
        operands = [stacks[x] for x in node.inputs]
        if isinstance(op, Sum):
            return ops.squeeze(Sum((-len(term.shape) - 1, *op.axes), op.rows)(*operands), [0])
        if isinstance(op, ScatterAdd):
            return op(*operands)
        left, right = map(is_mapped, node.inputs, operands)
        if left and right:
            return op.stacked(left, right, result=False)(*operands)
        return ops.reduce_sum(op.stacked(left, right)(*operands), 0)

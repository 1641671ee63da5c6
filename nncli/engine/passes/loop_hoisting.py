"""Moving matrix products out of a loop, where each becomes one large product over all the steps."""

from __future__ import annotations

import string
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nncli.ir import ops
from nncli.ir.control_flow.loop import Loop
from nncli.ir.graph import Graph, Node, Value, copy_node, rewrite, toposort
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.elementwise import Add, Elementwise, Mask, Where
from nncli.ir.primitives.indexing import CheckIndex, Gather, ScatterAdd
from nncli.ir.primitives.reductions import Reduction, Sum
from nncli.ir.primitives.views import Broadcast, Pad, Reshape, Slice, Transpose
from nncli.ir.subgraphs import argument
from nncli.ir.types import ORIGIN, using


def move_work_out(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """A rule for `rewrite`. Inner loops go first, so their products may leave outer ones too."""
    if not isinstance(node.op, Loop):
        return copy_node(node, inputs)
    loop = replace(node.op, body=node.op.body.rewritten(move_work_out))
    return _Sinker(*_hoisted(loop, inputs)).results()


def _over_steps(node: Node, operands: Sequence[Value], summed: bool = False) -> Value | None:
    """The node for all steps at once, or their sum. An operand that varies has one more axis."""
    op, result = node.op, node.outputs[0]
    varies = [
        len(new.shape) > len(old.shape) for new, old in zip(operands, node.inputs, strict=True)
    ]
    if not any(varies):
        return None
    steps = operands[varies.index(True)].shape[:1]

    def aligned(x: Value, does_vary: bool) -> Value:
        gap = (1,) * (len(result.shape) + 1 - len(x.shape))
        return ops.reshape(x, steps + gap + x.shape[1:]) if does_vary else x

    with using(ORIGIN, node.origin):
        found: Value | None = None
        match op:
            case Contract(left, right, labels):
                step = next(x for x in string.ascii_uppercase if x not in left + right)
                kept = step * (not summed or not all(varies))
                op = Contract(
                    step * varies[0] + left, step * varies[1] + right, kept + labels, op.rows
                )
                found = op(*operands)
                summed = summed and bool(kept)
            case ScatterAdd() if summed and all(varies):
                return op(*operands)
            case Elementwise():
                found = op(*map(aligned, operands, varies))
            case Broadcast(shape, batched):
                found = Broadcast(steps + shape, batched)(aligned(operands[0], True))
            case Reshape(shape):
                found = Reshape(steps + shape)(*operands)
            case Transpose(order):
                found = Transpose((0, *(axis + 1 for axis in order)))(*operands)
            case Sum(axes, rows) if summed:
                return ops.squeeze(Sum((-len(result.shape) - 1, *axes), rows)(*operands), [0])
            case Slice() | Reduction() | CheckIndex():  # their axes count from the end
                found = op(*operands)
            case Gather() if not varies[0]:
                found = op(*operands)
        return ops.reduce_sum(found, 0) if found and summed else found


def _hoisted(loop: Loop, operands: Sequence[Value]) -> tuple[Loop, list[Value]]:
    """Products that need no carry become sequences. Cheap work stays, and fuses in the body."""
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
                products += node.outputs * isinstance(node.op, Contract | Gather)
    new = {value: argument(value.type) for value in products}
    inputs = (*body.inputs[:first], *new.values(), *body.inputs[first:])
    body = Graph(inputs, rewrite(body.outputs, new))
    sequences = [outer[value] for value in products]
    loop = replace(loop, body=body, sequences=loop.sequences + len(products))
    return loop, [*operands[: 1 + first], *sequences, *operands[1 + first :]]


class _Sinker:
    """Products that no carry needs, weight gradients above all, wait until the loop has ended."""

    def __init__(self, loop: Loop, operands: Sequence[Value]) -> None:
        self._loop, self._operands = loop, operands
        body, first = loop.body, loop.carries
        self._outer = dict(zip(body.inputs[first:], operands[1 + first :], strict=True))
        readers = Counter(x for node in body.nodes for x in node.inputs) + Counter(body.outputs)
        self._terms = {
            place: after.node.inputs[1]
            for place, (total, after) in enumerate(
                zip(body.inputs[:first], body.outputs, strict=False)
            )
            if after.op == Add()
            and after.node.inputs[0] is total
            and readers[total] == readers[after] == 1
            and after.node.inputs[1].type == total.type
            and self._can_sum(after.node.inputs[1])
        }
        """For each carry that only adds something up, what it adds."""
        others = [y for at, y in enumerate(body.outputs[:first]) if at not in self._terms]
        recurrent = set(toposort([*others, *body.outputs[first + len(loop.stacked) :]]))
        self._sunk: set[Value] = set()
        for node in body.nodes:
            follows = isinstance(node.op, Add | Mask | Where | Reshape) and self._sunk & {
                *node.inputs
            }
            if node not in recurrent and (follows or self._is_product(node.outputs[0])):
                self._sunk.add(node.outputs[0])

    def _is_product(self, value: Value) -> bool:
        """It must read a stack, whose zeros cancel the steps that were not taken."""
        return isinstance(value.op, Contract) and any(map(self._is_stacked, value.node.inputs))

    def _is_stacked(self, value: Value) -> bool:
        return value not in self._outer and not isinstance(value.op, Constant)

    def _can_sum(self, term: Value) -> bool:
        parts = term.node.inputs
        if isinstance(term.op, Add | Reshape | Transpose | Pad):
            is_linear = getattr(term.op, "fill", 0) == 0
            is_whole = term.op != Add() or parts[0].type == parts[1].type
            return is_linear and is_whole and all(map(self._can_sum, parts))
        if isinstance(term.op, Sum | ScatterAdd):
            captures = self._loop.body.inputs[self._loop.carries + self._loop.sequences :]
            is_fixed = parts[-1] in captures or isinstance(parts[-1].op, Constant)
            return self._is_stacked(parts[0]) and not is_fixed
        return self._is_product(term)

    def results(self) -> list[Value]:
        loop, body, first = self._loop, self._loop.body, self._loop.carries
        # Every value is offered as a stack. Pruning leaves those that are read.
        offered = list(
            dict.fromkeys([*body.inputs[:first], *(y for n in body.nodes for y in n.outputs)])
        )
        outputs = (*body.outputs[:first], *offered, *body.outputs[first + len(loop.stacked) :])
        results = Node(replace(loop, body=Graph(body.inputs, outputs)), self._operands).outputs
        stacks = dict(zip(offered, results[first:], strict=False)) | self._outer
        stacks |= {y: y.op() for y in offered if isinstance(y.op, Constant)}
        for node in body.nodes:
            if node.outputs[0] in self._sunk:
                moved = _over_steps(node, [stacks[value] for value in node.inputs])
                stacks[node.outputs[0]] = moved or stacks[node.outputs[0]]

        finals = list(results[:first])
        for place, term in self._terms.items():
            finals[place] = self._operands[1 + place] + _total(term, stacks)
        steps = self._operands[0].shape
        stacked = (ops.broadcast(stacks[y], steps + y.shape) for y in loop.stacked)
        return [*finals, *stacked, results[-1]]


def _total(term: Value, stacks: Mapping[Value, Value]) -> Value:
    node = term.node
    if isinstance(node.op, Contract | Sum | ScatterAdd):
        total = _over_steps(node, [stacks[x] for x in node.inputs], summed=True)
        assert total is not None
        return total
    with using(ORIGIN, node.origin):
        return node.op(*(_total(x, stacks) for x in node.inputs))

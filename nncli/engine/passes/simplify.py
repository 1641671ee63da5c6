"""This module has the algebraic simplifications that both compiled engines run.

They run after differentiation, because merging equal nodes would change what a gradient means.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TypeGuard

from nncli.engine.passes.loop_hoisting import move_work_out
from nncli.engine.primitives import Exchange
from nncli.ir import ops
from nncli.ir.control_flow.loop import Loop
from nncli.ir.graph import Graph, Node, Primitive, Value
from nncli.ir.interpreter import interpret
from nncli.ir.primitives.constant import Constant, number_in
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.elementwise import (
    Add,
    Alias,
    Divide,
    Elementwise,
    Mask,
    Multiply,
    StopGradient,
    Subtract,
    Where,
    Widen,
)
from nncli.ir.primitives.indexing import Gather
from nncli.ir.primitives.reductions import AcrossShards, Reduction
from nncli.ir.primitives.views import Broadcast, Reshape, Transpose
from nncli.ir.subgraphs import Control, prune
from nncli.ir.types import Type

_NEUTRAL: dict[Primitive, float] = {Add(): 0, Subtract(): 0, Multiply(): 1, Divide(): 1}
_LARGEST_FOLDED = 1 << 20
_FILTER_RANK = 4


def simplify(graph: Graph) -> Graph:
    """Remove dead code, canonicalize the graph, and move matrix products out of its loops."""
    graph = canonicalize(prune(graph))
    if any(isinstance(node.op, Loop) for node in graph.nodes):
        graph = canonicalize(prune(graph.rewritten(move_work_out)))
    return graph


def canonicalize(graph: Graph) -> Graph:
    """Merge equal nodes, fold constants, drop identities, and postpone broadcasts."""
    return graph.rewritten(_Simplifier().rule)


def _is_matrix_gradient(op: Primitive) -> TypeGuard[Contract]:
    """Tell a matrix's gradient from that of filters, which is faster in its windows' order."""
    return isinstance(op, Contract) and op.rows and len(op.result) < _FILTER_RANK


class _Simplifier:
    """A `_Simplifier` canonicalizes one graph, and remembers its nodes to merge equal ones."""

    def __init__(self) -> None:
        self._shared = functools.cache(self._new)
        """Apply an operation, or reuse an equal node (common subexpression elimination)."""
        self._types: dict[Hashable, Type] = {}
        self._shared_node = functools.cache(Node)

    def rule(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        if isinstance(node.op, Control):
            body = canonicalize(node.op.body)
            return Node(replace(node.op, body=body), inputs).outputs
        if len(node.outputs) > 1:
            return self._shared_node(node.op, tuple(inputs)).outputs
        return [self._apply(node.op, *inputs)]

    def _apply(self, op: Primitive, *inputs: Value) -> Value:
        """Return the simplest value that equals `op(*inputs)`."""
        type = self._type(op, inputs)
        if isinstance(op, Reshape | Broadcast) and inputs[0].op.__class__ is op.__class__:
            inputs = inputs[0].node.inputs
        if isinstance(op, Reshape | Broadcast | Reduction) and inputs[0].type == type:
            return inputs[0]
        if isinstance(op, Transpose) and _is_matrix_gradient(sums := inputs[0].op):
            # The gradient of a transposed weight can be written the way that the weight lies.
            labels = "".join(sums.result[axis] for axis in op.order)
            return self._apply(replace(sums, result=labels), *inputs[0].node.inputs)
        if isinstance(op, Gather) and isinstance(inputs[0].op, Widen):  # only the rows, not all
            return self._apply(Widen(), self._apply(op, *inputs[0].node.inputs, inputs[1]))
        if isinstance(op, Elementwise):
            # An elementwise operation broadcasts by itself, and smaller operands may save work.
            inputs = tuple(x.node.inputs[0] if isinstance(x.op, Broadcast) else x for x in inputs)
        elif isinstance(op, Reshape) and isinstance(inputs[0].op, Broadcast):
            (source,) = inputs[0].node.inputs
            if not source.shape:  # a scalar can fill the new shape directly
                return self._apply(Broadcast(type.shape, type.batched), source)
        result = self._shortcut(op, inputs) or self._folded(op, inputs)
        if result.type == type:
            return result
        return self._apply(Broadcast(type.shape, type.batched), result)

    def _type(self, op: Primitive, inputs: Sequence[Value]) -> Type:
        """Return the type of a result. Repeated layers infer it once."""
        types = [value.type for value in inputs]
        key = op, *[(x.shape, x.dtype, x.batched, x.classes) for x in types]
        if (found := self._types.get(key)) is None:
            (found,) = (self._types[key],) = op.infer_all(*types)
        return found

    def _new(self, op: Primitive, *inputs: Value) -> Value:
        return Node(op, inputs, [self._type(op, inputs)]).outputs[0]

    def _shortcut(self, op: Primitive, inputs: Sequence[Value]) -> Value | None:
        """Return the result of an identity such as `x + 0`, or None.

        It may still need a broadcast.
        """
        if isinstance(op, Alias | StopGradient | AcrossShards):
            return inputs[0]
        if op in _NEUTRAL:
            if number_in(inputs[1]) == _NEUTRAL[op]:
                return inputs[0]
            if number_in(inputs[0]) == _NEUTRAL[op] and isinstance(op, Add | Multiply):
                return inputs[1]
        if isinstance(op, Where | Mask) and (holds := number_in(inputs[0])) is not None:
            if holds or isinstance(op, Where):
                return inputs[1 if holds else 2]
            return self._apply(ops.constant(0, inputs[1].type.dtype).op)
        return None

    def _folded(self, op: Primitive, inputs: Sequence[Value]) -> Value:
        """Apply `op`, and evaluate it now if all its operands are constants."""
        result = self._shared(op, *inputs)
        known = inputs and all(isinstance(value.op, Constant) for value in inputs)
        if not known or isinstance(op, Broadcast | Exchange) or result.type.size > _LARGEST_FOLDED:
            return result
        (array,) = interpret(Graph((), (result,)), [], rows=1)
        return self._shared(Constant.of(array[0, ...]))

"""This pass moves factors out of sums over the rows: `sum(a*x + b*y) = a*sum(x) + b*sum(y)`.

The sums then need not wait for `a` and `b`. So the gradient of a batch norm, whose factors come
from sums themselves, takes all its sums in one pass over the batch.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from nncli.ir import ops
from nncli.ir.graph import Node, Value, copy_node
from nncli.ir.primitives.elementwise import Add, Multiply
from nncli.ir.primitives.reductions import Sum

_MIN_SUMMED = 16  # elements of a row for each total; with fewer, the factors' own work would show
_LOOK_BACK = 4  # nodes


def factor_sums(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """Rewrite a sum if each of its terms has a constant factor. This is a `rewrite` rule."""
    op, size = node.op, node.outputs[0].type.size
    if isinstance(op, Sum) and op.rows and inputs[0].type.size >= _MIN_SUMMED * size:
        terms = _terms(inputs[0], op, _LOOK_BACK)
        if len(terms) > 1 and all(factors for _, factors in terms):
            scaled = (functools.reduce(ops.multiply, factors, op(x)) for x, factors in terms)
            return [functools.reduce(ops.add, scaled)]
    return copy_node(node, inputs)


def _terms(x: Value, op: Sum, look_back: int) -> list[tuple[Value, list[Value]]]:
    """Return terms of the type of `x` that add up to it, each with its factors."""
    whole = [each for each in x.node.inputs if each.type == x.type]
    if look_back and isinstance(x.op, Add) and len(whole) == 2:
        return [term for each in whole for term in _terms(each, op, look_back - 1)]
    if look_back and isinstance(x.op, Multiply) and len(whole) == 1:
        (factor,) = (each for each in x.node.inputs if each not in whole)
        varies = any(factor.shape[axis] != 1 for axis in op.axes if -axis <= len(factor.shape))
        if not varies and not factor.type.batched:
            return [(y, [*own, factor]) for y, own in _terms(whole[0], op, look_back - 1)]
    return [(x, [])]

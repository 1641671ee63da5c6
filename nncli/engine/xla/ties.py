"""This module makes XLA compute some values only once, so that ties stay exact.

XLA copies cheap work into each kernel that reads it, and the copies may round differently. Then
`x == max(x)` can be false everywhere, and the gradient of a maximum is lost.
"""

from __future__ import annotations

import jax
from jax import lax

from nncli.ir.graph import Graph, Value
from nncli.ir.primitives.constant import number_in
from nncli.ir.primitives.elementwise import Abs, Equal, Less, LessEqual, Maximum, Multiply, Where
from nncli.ir.primitives.indexing import Gather
from nncli.ir.primitives.reductions import Max
from nncli.ir.primitives.views import Concat, Pad, View

_EXACT = View | Max | Gather | Concat | Pad | Where | Maximum | Abs


def computed_once(x: jax.Array) -> jax.Array:
    """Return `x` as an array that no kernel computes again."""

    def behind_branch(x: jax.Array) -> jax.Array:  # the CPU backend fuses across barriers
        return lax.cond(lax.optimization_barrier(True), lambda: x, lambda: -x)

    return lax.platform_dependent(x, cpu=behind_branch, default=lax.optimization_barrier)


def compared_with_themselves(graph: Graph) -> set[Value]:
    """Return the computed values whose elements reach both sides of a comparison unrounded."""
    # A body's maximum may be compared in the body of its gradient.
    found = set().union(*(_sources(y) for y in graph.outputs if isinstance(y.op, Max)))
    for node in graph.nodes:
        # `x == x`, the test for NaN, reads a single copy.
        compares = isinstance(node.op, Equal | Less | LessEqual) and len({*node.inputs}) > 1
        if compares and all(x.node.inputs for x in node.inputs):
            found |= _sources(node.inputs[0]) & _sources(node.inputs[1])
    return {x for x in found if x.node.inputs}


def _sources(value: Value) -> set[Value]:
    """Return the float values from which `value` only picks elements, perhaps with a new sign."""
    seen, found, pending = set(), set(), [value]
    while pending:
        if (x := pending.pop()) not in seen and x.type.is_float:
            seen.add(x)
            negates = isinstance(x.op, Multiply) and -1 in map(number_in, x.node.inputs)
            if negates or isinstance(x.op, _EXACT):
                pending += x.node.inputs
            else:
                found.add(x)
    return found

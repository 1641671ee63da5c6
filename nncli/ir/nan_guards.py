"""This module keeps NaN out of gradients through a `where` whose unused side is not finite.

The unused side gets a cotangent of 0, but 0 times NaN is NaN. So the operations between a partial
function (such as `sqrt`) and the selection are differentiated at a safe operand wherever that would
happen. The substitution uses ordinary operations, so it holds for derivatives of any order.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from nncli.ir import ops
from nncli.ir.graph import Node, Value, toposort
from nncli.ir.primitives.constant import number_in
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.convolution import Conv, ConvFilterGrad, ConvTranspose
from nncli.ir.primitives.elementwise import Divide, Elementwise, Remainder
from nncli.ir.primitives.transcendental import Exp, Log, Log1p, Power, Sqrt
from nncli.ir.subgraphs import Control
from nncli.ir.types import ORIGIN


def guarded_nodes(nodes: Sequence[Node]) -> set[Node]:
    """Return the nodes that may see a NaN which a later selection discards.

    Most graphs have none.
    """
    if ORIGIN.get().role == "guarded":  # this is the body of such a loop or case
        return set(nodes)
    tainted: set[Node] = set()
    for node in nodes:
        if _is_partial(node) or any(value.node in tainted for value in node.inputs):
            tainted.add(node)
    if not tainted:
        return tainted
    selections = [node.outputs[0] for node in nodes if _selects(node)]
    return tainted.intersection(toposort(selections))


def guarded_backward(
    node: Node, cotangents: Sequence[Value | None], wanted: Sequence[bool]
) -> Sequence[Value | None]:
    """Apply the node's gradient rule, but let a cotangent of 0 always give 0."""
    op, dy, y = node.op, cotangents[0], node.outputs[0]
    if dy and isinstance(op, Contract | Conv | ConvTranspose | ConvFilterGrad):
        return op.gradient(dy, y, *(ops.mask(ops.absolute(x) < math.inf, x) for x in node.inputs))
    parts = op.backward(node, cotangents, wanted)
    computed = [x for x, needed in zip(parts, wanted, strict=True) if needed and x and x is not dy]
    if not (isinstance(op, Elementwise) and dy and computed):
        return parts
    vanishes = functools.reduce(ops.logical_and, (ops.equal(part, 0) for part in computed))
    is_poisoned = ops.logical_and(ops.equal(dy, 0), ops.logical_not(vanishes))
    safe = (ops.where(is_poisoned, 1, x) if x.type.is_float else x for x in (y, *node.inputs))
    return op.gradient(dy, *safe)


def _is_partial(node: Node) -> bool:
    """Return whether the node may turn finite operands into NaN or infinity."""
    op, role = node.op, node.origin.role
    if role == "guarded":
        return True
    if isinstance(op, Control):
        return any(map(_is_partial, op.body.nodes))
    if isinstance(op, Divide | Remainder):
        return role == "partial" and not number_in(node.inputs[1])
    return role == "partial" and isinstance(op, Sqrt | Log | Log1p | Exp | Power)


def _selects(node: Node) -> bool:
    """Return whether the node may discard some elements of its operands."""
    if node.origin.role in ("selection", "guarded"):
        return True
    return isinstance(node.op, Control) and any(map(_selects, node.op.body.nodes))

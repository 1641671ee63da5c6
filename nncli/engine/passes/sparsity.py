"""This pass marks the matrix products that have an operand which `relu` made sparse."""

from __future__ import annotations

from collections.abc import Sequence

from nncli.engine.primitives import SparseContract
from nncli.ir.graph import Node, Value, copy_node
from nncli.ir.primitives.constant import number_in
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.elementwise import Divide, Less, Mask, Multiply, Relu
from nncli.ir.primitives.views import View

_LOOK_BACK = 6  # nodes


def mark_sparse(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """Replace a product by a `SparseContract` if an operand qualifies. This is a `rewrite` rule."""
    if isinstance(op := node.op, Contract) and any(sparse := tuple(map(_has_zeros, inputs))):
        return [SparseContract(op.left, op.right, op.result, op.rows, sparse)(*inputs)]
    return copy_node(node, inputs)


def _has_zeros(x: Value, look_back: int = _LOOK_BACK) -> bool:
    """Return whether `x` comes from `relu` or its gradient, by operations that preserve zeros."""
    match x.op:
        case Relu():
            return True
        case View() | Divide() | Multiply() | Mask() if look_back:
            operands = x.node.inputs[:1] if isinstance(x.op, Divide) else x.node.inputs
            return any(_has_zeros(each, look_back - 1) for each in operands)
        case Less() if look_back:  # the mask in the gradient of `relu`
            return number_in(x.node.inputs[0]) == 0 and _has_zeros(x.node.inputs[1], look_back - 1)
    return False

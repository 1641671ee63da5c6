"""This module finds the part of a graph that depends only on each row and on frozen tensors.

It reads only the graph, so every rank and every resumed run finds the same part.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from nncli.engine.cost_model import PRODUCTS, product_multiplies
from nncli.ir.attention import DotProductAttention
from nncli.ir.graph import Input, Node, Value, toposort
from nncli.ir.primitives.reductions import AcrossShards
from nncli.ir.subgraphs import Control
from nncli.model.feeds import Feed, FeedKind
from nncli.runtime.runner import RowSource, token_share

MAX_BYTES = 1 << 32
"""The size limit of the precomputed values of a split."""
MULTIPLIES_PER_ROW = 250_000
"""The work that takes about as long as hashing a row and looking it up."""
_MULTIPLIES_PER_BYTE = 16  # as long as it takes to store a byte and read it back
_MIN_SHARE = 0.15  # of the graph's work

_COSTLY = (*PRODUCTS, DotProductAttention, Control)


def frozen_border(
    outputs: Sequence[Value], changing: Collection[str], rows: RowSource
) -> list[Value]:
    """Return the last values of the frozen part, or none if precomputing them would not pay.

    `changing` has the paths of the tensors that are not frozen.
    """
    border = _narrowest_cut(outputs, changing)
    size, work = row_bytes(border), _multiplies(border)
    is_costly = border and work >= MULTIPLIES_PER_ROW + _MULTIPLIES_PER_BYTE * size
    if not is_costly or size * len(rows) > MAX_BYTES or work < _MIN_SHARE * _multiplies(outputs):
        return []
    # A stored sequence must be computed at its padding too, which a packed step skips.
    return border if token_share(border, rows) <= 1.5 * token_share(outputs, rows) else []


def row_bytes(values: Iterable[Value]) -> int:
    return sum(value.type.nbytes for value in values)


def _narrowest_cut(outputs: Sequence[Value], changing: Collection[str]) -> list[Value]:
    """Return the smallest values that stand for all the costly frozen work.

    Of equal cuts the earliest wins. It leaves out cheap steps such as a fold's own scaling, so the
    folds, and the graphs of training and evaluation, have the same part.
    """
    nodes, frozen, costly = toposort(outputs), set[Node](), set[Node]()
    for node in nodes:
        if _is_frozen(node, changing) and all(x.node in frozen for x in node.inputs):
            frozen.add(node)
            is_late = isinstance(node.op, _COSTLY) or any(x.node in costly for x in node.inputs)
            if is_late and node.outputs[0].type.batched:
                costly.add(node)
    read = [*outputs, *(x for node in nodes if node not in costly for x in node.inputs)]
    best = cut = [x for x in dict.fromkeys(read) if x.node in costly]
    for node in reversed([node for node in nodes if node in costly]):
        if isinstance(node.op, _COSTLY):
            break
        earlier = dict.fromkeys([*cut, *node.inputs])
        cut = [x for x in earlier if x.node in costly and x.node is not node]
        best = min(cut, best, key=row_bytes)
    return best


def _is_frozen(node: Node, changing: Collection[str]) -> bool:
    """Tell whether a node keeps a row's value fixed, given that its operands are."""
    if isinstance(node.op, Input):
        kind, name = Feed.of(node.outputs[0])
        return kind is FeedKind.FIELD or (kind is FeedKind.TENSOR and name not in changing)
    return not _mixes_rows(node)


def _mixes_rows(node: Node) -> bool:
    if isinstance(node.op, Control) and any(map(_mixes_rows, node.op.body.nodes)):
        return True
    reads_rows = any(x.type.batched for x in node.inputs)
    has_total = reads_rows and not all(x.type.batched for x in node.outputs)
    return has_total or isinstance(node.op, AcrossShards)


def _multiplies(outputs: Sequence[Value]) -> float:
    """Estimate the work for one row. The cost model would first simplify the graph, at length."""
    total = 0.0
    for node in toposort(outputs):
        if isinstance(node.op, Control):
            total += node.inputs[0].type.size * _multiplies(node.op.body.outputs)
        elif isinstance(node.op, PRODUCTS) and any(x.type.batched for x in node.inputs):
            total += product_multiplies(node, 1)
    return total

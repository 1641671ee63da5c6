"""This pass rewrites `table[index] @ W` as `(table @ W)[index]` where the table has fewer rows.

A text of 2,000 characters holds only 65 different ones, so a layer after its embedding need only
multiply 65 rows. The same goes for both gradients.
"""

from __future__ import annotations

from collections.abc import Sequence

from nncli.ir.graph import Node, Value, copy_node
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.elementwise import Add
from nncli.ir.primitives.indexing import Gather, ScatterAdd

_KEY = "Y"  # products take their labels from the start of the alphabet
_MIN_SAVING = 4


def multiply_tables_first(rows: int, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """Rewrite one node for batches of `rows` rows. Given `rows`, this is a rule for `rewrite`."""
    found = None
    if isinstance(op := node.op, Contract):
        swapped = Contract(op.right, op.left, op.result, op.rows)
        found = _product(rows, op, *inputs) or _product(rows, swapped, *inputs[::-1])
    elif isinstance(op, ScatterAdd) and op.rows and _repeats(rows, op.size, inputs[1]):
        found = _scattered_first(op, *inputs)
    return [found] if found else copy_node(node, inputs)


def _repeats(rows: int, keys: int, index: Value) -> bool:
    """Return whether a batch has enough more indices than the table has `keys` to gain."""
    rows = index.type.packing.likely(rows) if index.type.packing else rows
    return bool(index.type.batched) and keys * _MIN_SAVING <= index.type.size * rows


def _product(rows: int, op: Contract, gathered: Value, other: Value) -> Value | None:
    """Rewrite a product whose left operand is a lookup, or its weight gradient, if possible."""
    if not isinstance(gathered.op, Gather):
        return None
    table, index = gathered.node.inputs
    if table.type.batched or not _repeats(rows, table.shape[0], index):
        return None
    index_labels = op.left[: len(index.shape)]
    left, right, result = _keyed(op, index_labels)
    if not other.type.batched and not op.rows and _only_leads(index_labels, op.result, op.right):
        return Gather()(Contract(left, op.right, result)(table, other), index)
    if other.type.batched and op.rows and _only_leads(index_labels, op.right, op.result):
        totals = ScatterAdd(table.shape[0], rows=True)(other, index)
        return Contract(left, right, op.result)(table, totals)
    return None


def _keyed(op: Contract, index_labels: str) -> list[str]:
    """Return the product's three strings of labels, with the table's key in place of the index."""
    return [_KEY + labels.removeprefix(index_labels) for labels in (op.left, op.right, op.result)]


def _only_leads(index_labels: str, leading: str, without: str) -> bool:
    """Return whether the index's labels start `leading`, and none of them is in `without`."""
    return leading.startswith(index_labels) and not set(index_labels) & set(without)


def _scattered_first(scatter: ScatterAdd, updates: Value, index: Value) -> Value | None:
    """Rewrite the table's gradient `scatter(dy @ W)` as `scatter(dy) @ W`, if possible."""
    op, operands = updates.op, updates.node.inputs
    if isinstance(op, Add) and all(x.type == updates.type for x in operands):
        first, second = (_scattered_first(scatter, x, index) for x in operands)
        return first + second if first and second else None
    if not isinstance(op, Contract) or [bool(x.type.batched) for x in operands] != [True, False]:
        return None
    index_labels = op.result[: len(index.shape)]
    if op.rows or not _only_leads(index_labels, op.left, op.right):
        return None
    left, _, result = _keyed(op, index_labels)
    return Contract(left, op.right, result)(scatter(operands[0], index), operands[1])

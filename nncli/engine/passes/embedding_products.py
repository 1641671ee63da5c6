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


class EmbeddingProducts:
    """`EmbeddingProducts` holds the rewrite `rule`, for batches of `rows` rows."""

    def __init__(self, rows: int) -> None:
        self._rows = rows

    def rule(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        found = None
        if isinstance(op := node.op, Contract):
            swapped = Contract(op.right, op.left, op.result, op.rows)
            found = self._product(op, *inputs) or self._product(swapped, *inputs[::-1])
        elif isinstance(op, ScatterAdd) and op.rows and self._repeats(op.size, inputs[1]):
            found = _scattered_first(op, *inputs)
        return [found] if found else copy_node(node, inputs)

    def _repeats(self, keys: int, index: Value) -> bool:
        """Return whether a batch has enough more indices than the table has `keys` to gain."""
        return index.type.batched and keys * _MIN_SAVING <= index.type.size * self._rows

    def _product(self, op: Contract, gathered: Value, other: Value) -> Value | None:
        """Rewrite a product whose left operand is a lookup, or its weight gradient, if possible."""
        if not isinstance(gathered.op, Gather):
            return None
        table, index = gathered.node.inputs
        if table.type.batched or not self._repeats(table.shape[0], index):
            return None
        index_labels = op.left[: len(index.shape)]

        def keyed(labels: str) -> str:
            return _KEY + labels.removeprefix(index_labels)

        if (
            not other.type.batched
            and not op.rows
            and _only_leads(index_labels, op.result, op.right)
        ):
            product = Contract(keyed(op.left), op.right, keyed(op.result))(table, other)
            return Gather()(product, index)
        if other.type.batched and op.rows and _only_leads(index_labels, op.right, op.result):
            totals = ScatterAdd(table.shape[0], rows=True)(other, index)
            return Contract(keyed(op.left), keyed(op.right), op.result)(table, totals)
        return None


def _only_leads(index_labels: str, leading: str, without: str) -> bool:
    """Return whether the index's labels start `leading`, and none of them is in `without`."""
    return leading.startswith(index_labels) and not set(index_labels) & set(without)


def _scattered_first(scatter: ScatterAdd, updates: Value, index: Value) -> Value | None:
    """Rewrite the table's gradient `scatter(dy @ W)` as `scatter(dy) @ W`, if possible."""
    op, operands = updates.op, updates.node.inputs
    if isinstance(op, Add) and all(x.type == updates.type for x in operands):
        first, second = (_scattered_first(scatter, x, index) for x in operands)
        return first + second if first and second else None
    if not isinstance(op, Contract) or [x.type.batched for x in operands] != [True, False]:
        return None
    index_labels = op.result[: len(index.shape)]
    if op.rows or not _only_leads(index_labels, op.left, op.right):
        return None
    left, result = (_KEY + labels.removeprefix(index_labels) for labels in (op.left, op.result))
    return Contract(left, op.right, result)(scatter(operands[0], index), operands[1])

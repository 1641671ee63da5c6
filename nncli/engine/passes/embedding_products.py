"""A product with looked-up rows, as a product with their table, where that has fewer rows.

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
_LEAST_SAVING = 4


class TableFirst:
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
        return index.type.batched and keys * _LEAST_SAVING <= index.type.size * self._rows

    def _product(self, op: Contract, entries: Value, other: Value) -> Value | None:
        if not isinstance(entries.op, Gather):
            return None
        table, index = entries.node.inputs
        if table.type.batched or not self._repeats(table.shape[0], index):
            return None
        places = op.left[: len(index.shape)]

        def keyed(labels: str) -> str:
            return _KEY + labels.removeprefix(places)

        if not other.type.batched and not op.rows and _is_apart(places, op.result, op.right):
            return Gather()(
                Contract(keyed(op.left), op.right, keyed(op.result))(table, other), index
            )
        if other.type.batched and op.rows and _is_apart(places, op.right, op.result):
            totals = ScatterAdd(table.shape[0], rows=True)(other, index)
            return Contract(keyed(op.left), keyed(op.right), op.result)(table, totals)
        return None


def _is_apart(places: str, leading: str, without: str) -> bool:
    return leading.startswith(places) and not set(places) & set(without)


def _scattered_first(scatter: ScatterAdd, updates: Value, index: Value) -> Value | None:
    op, operands = updates.op, updates.node.inputs
    if isinstance(op, Add) and all(x.type == updates.type for x in operands):
        first, second = (_scattered_first(scatter, x, index) for x in operands)
        return first + second if first and second else None
    if not isinstance(op, Contract) or [x.type.batched for x in operands] != [True, False]:
        return None
    places = op.result[: len(index.shape)]
    if op.rows or not _is_apart(places, op.left, op.right):
        return None
    left, result = (_KEY + labels.removeprefix(places) for labels in (op.left, op.result))
    return Contract(left, op.right, result)(scatter(operands[0], index), operands[1])

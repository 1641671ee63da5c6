"""This module splits a written loss or metric into terms, each skipping its own fields' blanks.

In `mse(p, y) + mse(q, z)`, a row with a blank `y` must still train `q`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from nncli.diagnostics import NncliError
from nncli.ir import ops
from nncli.ir.graph import Node, Value, copy_node, toposort
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.elementwise import Add, Copy, Divide, Mask, Multiply, Subtract, Where
from nncli.ir.primitives.indexing import Gather
from nncli.ir.primitives.reductions import Sum
from nncli.ir.primitives.views import Reshape, View
from nncli.model.dataflow import computed_from, dependents, flat_indices, operands, view_base


@dataclass(frozen=True)
class _Addend:
    """An `_Addend` is one part of a sum, with the field elements that it reads."""

    value: Value
    fields: frozenset[_Elements]
    predictions: frozenset[Value]
    """The learned values that the addend reads."""


class _Elements(NamedTuple):
    """`_Elements` names some elements of a field, by the bytes of their flat indices."""

    field: str
    indices: bytes


@dataclass(frozen=True)
class TermSplitter:
    """A `TermSplitter` splits sums, but keeps together the parts that need each other.

    A part that reads no field joins the term in which a prediction that it reads multiplies a
    field, as in `exp(p) - y * p`. So a penalty beside `mse(p, y)` stands alone, and covers every
    row.
    """

    fields: Mapping[Value, str]
    """The names of the fields whose elements have weights."""
    learned: set[Value]
    """The values that depend on a tensor."""
    boundary: Collection[Value]

    def split(self, value: Value) -> list[Value]:
        """Return terms that add up to `value`."""
        if value in self.boundary or not self._described(value).fields:
            return [value]
        if _is_written_sum(value):
            parts = [
                self._described(term if sign > 0 else -term, term)
                for sign, addend in self._addends(value)
                for term in self.split(addend)
            ]
            terms = [
                ops.broadcast(reduce(ops.add, group), value.shape) for group in self._grouped(parts)
            ]
        else:
            terms = self._distributed(value)
        return terms if len(terms) > 1 else [value]

    def _addends(self, value: Value) -> list[tuple[int, Value]]:
        """Flatten a chain of `+` and `-` into its addends, each with its sign."""
        found, pending = [], [(1, value)]
        while pending:
            sign, value = pending.pop()
            is_sum = _is_written_sum(value) and value not in self.boundary
            if is_sum and self._described(value).fields:
                left, right = value.node.inputs
                pending += [(sign if isinstance(value.op, Add) else -sign, right), (sign, left)]
            else:
                found.append((sign, value))
        return found

    def _distributed(self, value: Value) -> list[Value]:
        """Apply an operation to each term of the one operand that it is linear in."""
        op, inputs = value.op, value.node.inputs
        positions = [at for at, x in enumerate(inputs) if self._described(x).fields]
        is_linear = isinstance(op, Multiply | Reshape | Sum | Copy) or (
            isinstance(op, Divide) and positions == [0]
        )
        is_linear = is_linear and all(x.type.is_float for x in (value, *inputs))
        if not is_linear or len(positions) != 1 or (isinstance(op, Sum) and op.rows):
            return [value]
        (at,) = positions
        if len(terms := self.split(inputs[at])) == 1:
            return [value]
        return [copy_node(value.node, [*inputs[:at], x, *inputs[at + 1 :]])[0] for x in terms]

    def _described(self, value: Value, source: Value | None = None) -> _Addend:
        """Find the fields and predictions that `value` reads, or that `source` does if given."""
        root = source or value
        nodes = toposort([root], self.boundary)
        fields = frozenset(
            _Elements(self.fields[view_base(x)], np.unique(flat_indices(x)).tobytes())
            for x in computed_from(root, nodes)
            if view_base(x) in self.fields
        )
        return _Addend(value, fields, frozenset(operands(root, nodes) & self.learned))

    def _factors(self, value: Value) -> frozenset[Value]:
        """Find the learned values that multiply a field, other than inside a loss function."""
        nodes, found = toposort([value], self.boundary), set[Value]()
        reached = dependents(self.fields, nodes)
        calls = [node.origin for node in nodes if _is_inside_call(node)]
        for node in nodes:
            is_product = isinstance(node.op, Multiply | Divide | Mask | Where | Gather)
            if is_product and node.outputs[0] in reached and node.origin not in calls:
                others = (self._described(x) for x in node.inputs if x not in reached)
                found.update(*(other.predictions for other in others))
        return frozenset(found)

    def _grouped(self, parts: list[_Addend]) -> list[list[Value]]:
        """Put the parts of the same fields together, each with the other parts that it needs."""
        groups: dict[frozenset[_Elements], list[Value]] = {}
        hosts = [part for part in parts if part.fields]
        for part in parts:
            groups.setdefault(part.fields or self._host_fields(part, hosts), []).append(part.value)
        return list(groups.values())

    def _host_fields(self, part: _Addend, hosts: list[_Addend]) -> frozenset[_Elements]:
        """Return the fields of the host that a part without fields joins, or none."""

        def closeness(host: _Addend) -> int:
            if shared := self._factors(host.value) & part.predictions:
                return 1 + max(value.node.serial for value in shared)
            return -1 if host.predictions else 0  # a bare `y` needs the `p` of `p - y`

        if not part.value.type.batched and part.value.type.size == 1:
            return hosts[0].fields  # any weights give it the same mean
        if (best := max(map(closeness, hosts))) < 0:
            return frozenset()
        first, *others = {host.fields for host in hosts if closeness(host) == best}
        if others:
            names = sorted(each.field for each in first.union(*others))
            raise NncliError(
                f"this term could belong with `{names[0]}` or with `{names[-1]}`, "
                "which differ in their blanks or weights",
                part.value.node.origin.span,
                help="name each target's prediction as a node, and read only that in its terms",
            )
        return first


def _is_inside_call(node: Node) -> bool:
    """Tell whether the node is a sum that a function such as `cross_entropy` has made."""
    if not isinstance(node.op, Add | Subtract):
        return False
    first = node.inputs[0]  # a written sum makes only constants, casts and views of its operands
    return first.node.origin == node.origin and not isinstance(first.op, Constant | Copy | View)


def _is_written_sum(value: Value) -> bool:
    return isinstance(value.op, Add | Subtract) and not _is_inside_call(value.node)

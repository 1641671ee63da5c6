"""Cutting a written loss or metric into terms that each skip the blanks of their own fields."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from nncli.diagnostics import NncliError
from nncli.ir import ops
from nncli.ir.graph import Node, Value, copy_node, toposort
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.elementwise import Add, Copy, Divide, Mask, Multiply, Subtract, Where
from nncli.ir.primitives.indexing import Gather
from nncli.ir.primitives.reductions import Sum
from nncli.ir.primitives.views import Reshape, View
from nncli.model.dataflow import computed_from, flat_indices, view_base


@dataclass(frozen=True)
class _Term:
    value: Value
    fields: frozenset[_Elements]
    predictions: frozenset[Value]
    """The learned values that it reads."""


class _Elements(NamedTuple):
    """Some elements of a field, by their flat indices."""

    field: str
    indices: frozenset[int]


@dataclass(frozen=True)
class Terms:
    """It splits sums. Parts that need each other, as in `exp(p) - y * p`, stay together.

    A part with no field joins a term in which a prediction that it reads multiplies a field.
    So a penalty beside `mse(p, y)` stands alone, and covers the rows where `y` is blank.
    """

    fields: Mapping[Value, str]
    """The names of the fields whose entries have weights."""
    learned: Collection[Value]
    """The values that depend on a tensor."""
    boundary: Collection[Value]

    def of(self, value: Value) -> list[Value]:
        """Give values that add up to this one."""
        if value in self.boundary or not self._described(value).fields:
            return [value]
        if _is_written_sum(value):
            parts = [
                self._described(term if sign > 0 else -term, term)
                for sign, addend in self._addends(value)
                for term in self.of(addend)
            ]
            terms = [
                ops.broadcast(functools.reduce(ops.add, group), value.shape)
                for group in self._grouped(parts)
            ]
        else:
            terms = self._distributed(value)
        return terms if len(terms) > 1 else [value]

    def _addends(self, value: Value) -> list[tuple[int, Value]]:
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
        places = [place for place, x in enumerate(inputs) if self._described(x).fields]
        is_linear = isinstance(op, Multiply | Reshape | Sum | Copy) or (
            isinstance(op, Divide) and places == [0]
        )
        is_linear = is_linear and all(x.type.is_float for x in (value, *inputs))
        if not is_linear or len(places) != 1 or (isinstance(op, Sum) and op.rows):
            return [value]
        (place,) = places
        if len(terms := self.of(inputs[place])) == 1:
            return [value]
        return [copy_node(value.node, [*inputs[:place], x, *inputs[place + 1 :]])[0] for x in terms]

    def _described(self, value: Value, like: Value | None = None) -> _Term:
        root = like or value
        nodes = toposort([root], self.boundary)
        read = {root, *(x for node in nodes for x in node.inputs)}
        fields = frozenset(
            _Elements(self.fields[view_base(x)], frozenset(flat_indices(x).ravel().tolist()))
            for x in computed_from(root, nodes)
            if view_base(x) in self.fields
        )
        return _Term(value, fields, frozenset(x for x in read if x in self.learned))

    def _factors(self, value: Value) -> frozenset[Value]:
        """Find the learned values that multiply a field, other than inside a loss function."""
        nodes, reached, found = toposort([value], self.boundary), set(self.fields), set[Value]()
        calls = [node.origin for node in nodes if _is_inside_call(node)]
        for node in nodes:
            if reached.isdisjoint(node.inputs):
                continue
            reached.update(node.outputs)
            is_product = isinstance(node.op, Multiply | Divide | Mask | Where | Gather)
            if is_product and node.origin not in calls:
                others = (self._described(x) for x in node.inputs if x not in reached)
                found.update(*(other.predictions for other in others))
        return frozenset(found)

    def _grouped(self, parts: list[_Term]) -> list[list[Value]]:
        """Put the parts of the same fields together, each with the other parts that it needs."""
        groups: dict[frozenset[_Elements], list[Value]] = {}
        hosts = [part for part in parts if part.fields]
        for part in parts:
            groups.setdefault(part.fields or self._host_fields(part, hosts), []).append(part.value)
        return list(groups.values())

    def _host_fields(self, part: _Term, hosts: list[_Term]) -> frozenset[_Elements]:
        """Name the fields of the host whose latest factor the part reads, if there is one."""

        def closeness(host: _Term) -> int:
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

"""Cutting a written loss or metric into terms that each skip the blanks of their own fields."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from nncli.diagnostics import NncliError
from nncli.ir import ops
from nncli.ir.graph import Value, copy_node, upstream
from nncli.ir.primitives.elementwise import Add, Copy, Divide, Multiply, Subtract
from nncli.ir.primitives.reductions import Sum
from nncli.ir.primitives.views import Reshape


@dataclass(frozen=True)
class _Term:
    value: Value
    fields: frozenset[str]
    predictions: frozenset[Value]


@dataclass(frozen=True)
class Terms:
    """It splits sums. Parts that need each other, as in `exp(p) - y * p`, stay together."""

    fields: Mapping[Value, str]
    """The names of the fields whose entries have weights."""
    learned: Collection[Value]
    """The values that depend on a tensor."""
    boundary: Collection[Value]

    def of(self, value: Value) -> list[Value]:
        """Give values that add up to this one."""
        if value in self.boundary or not self._described(value).fields:
            return [value]
        if isinstance(value.op, Add | Subtract):
            parts = [
                self._described(term if sign > 0 else -term, term)
                for sign, addend in self._addends(value)
                for term in self.of(addend)
            ]
            terms = [
                ops.broadcast(functools.reduce(ops.add, group), value.shape)
                for group in _grouped(parts)
            ]
        else:
            terms = self._distributed(value)
        return terms if len(terms) > 1 else [value]

    def _addends(self, value: Value) -> list[tuple[int, Value]]:
        found, pending = [], [(1, value)]
        while pending:
            sign, value = pending.pop()
            is_sum = isinstance(value.op, Add | Subtract) and value not in self.boundary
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
        read = {root, *(x for node in upstream([root], self.boundary) for x in node.inputs)}
        fields = frozenset(self.fields[x] for x in read if x in self.fields)
        return _Term(value, fields, frozenset(x for x in read if x in self.learned))


def _grouped(parts: list[_Term]) -> list[list[Value]]:
    """Put the parts of the same fields together, each with the other parts that it needs."""
    groups: dict[frozenset[str], list[Value]] = {}
    hosts = [part for part in parts if part.fields]
    for part in parts:
        groups.setdefault(part.fields or _host_fields(part, hosts), []).append(part.value)
    return list(groups.values())


def _host_fields(part: _Term, hosts: list[_Term]) -> frozenset[str]:
    """Name the fields of the host that shares the latest prediction with a part, if one does."""

    def closeness(host: _Term) -> int:
        if shared := host.predictions & part.predictions:
            return 1 + max(value.node.serial for value in shared)
        return -1 if host.predictions else 0  # a bare `y` needs the `p` of `p - y`

    if not part.value.type.batched and part.value.type.size == 1:
        return hosts[0].fields  # any weights give it the same mean
    if (best := max(map(closeness, hosts))) < 0:
        return frozenset()
    first, *others = {host.fields for host in hosts if closeness(host) == best}
    if others:
        names = sorted(first.union(*others))
        raise NncliError(
            f"this term could belong with `{names[0]}` or with `{names[1]}`, "
            "which differ in their blanks or weights",
            part.value.node.origin.span,
            help="name each target's prediction as a node, and read only that in its terms",
        )
    return first

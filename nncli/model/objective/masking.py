"""This module carries the weights of a field's elements through an expression. Blanks weigh 0.

An elementwise result is blank where any operand is, unless the recipe discards that blank with the
field's mask. A reduction skips blanks, and is blank only if all its elements are.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from nncli.diagnostics import NncliError
from nncli.ir import ops
from nncli.ir.graph import Input, Node, Value, copy_node, toposort
from nncli.ir.primitives.constant import number_in
from nncli.ir.primitives.elementwise import Divide, Elementwise, Mask, Multiply, Where
from nncli.ir.primitives.indexing import CheckIndex, Gather
from nncli.ir.primitives.reductions import AcrossShards, ArgMax, CumSum, Max, Sum
from nncli.ir.primitives.views import Broadcast, Concat, Reshape, View
from nncli.ir.types import ORIGIN, is_one, using
from nncli.ir.whole_batch import AllRows, all_rows
from nncli.model.expressions.functions import with_role
from nncli.model.feeds import Feed, FeedKind, fed_inputs

select = with_role("selection", ops.mask)
"""Like `ops.mask`, but the dropped elements have a gradient of 0 even where they are NaN."""


@dataclass(frozen=True)
class Weighted:
    """A `Weighted` value has a weight for each element. One of weight 0 may hold anything."""

    value: Value
    weight: Value
    """The weights, in a shape that broadcasts to that of `value`."""
    fields: frozenset[str]
    """The names of the fields that the weights come from."""

    @property
    def full_weight(self) -> Value:
        return ops.broadcast(self.weight, self.value.shape)

    @property
    def product(self) -> Value:
        """The value times its weights, with 0 at blanks."""
        return ops.mask(self.weight > 0, self.value * self.weight)

    def varies_along(self, axes: Sequence[int]) -> bool:
        """Tell whether the weights can differ along any of these negative axes."""
        shape = self.weight.shape
        return any(-axis <= len(shape) and not is_one(shape[axis]) for axis in axes)


def combined_weight(parts: Sequence[Weighted]) -> Value:
    """Return the product of the weights, with each field's applied only once."""
    first, *others = sorted(
        parts, key=lambda x: (len(x.fields), x.weight.type.batched, x.weight.type.size)
    )[::-1]
    weight, fields = first.weight, first.fields
    for part in others:
        if fields.isdisjoint(part.fields):
            weight = weight * part.weight
        elif part.weight is not weight:
            weight = ops.mask(part.weight > 0, weight)
        fields |= part.fields
    return weight


@dataclass
class WeightPropagation:
    """A `WeightPropagation` rebuilds expressions node by node, with a rule for each operation."""

    sources: Mapping[Value, Weighted]
    """The fields that have weights, by their graph inputs."""
    boundary: Collection[Value]
    """The model's own values, which are taken as they are."""
    inputs: Collection[str]
    """The input fields. They lose their weights at an operation that mixes their elements."""
    balanced: Collection[str]
    """The fields with class weights, which no mask can stand in for."""

    def run(self, value: Value) -> Weighted | None:
        """Rebuild `value` so that it skips blanks. Return None if it reads none of the sources."""
        nodes = toposort([value], self.boundary)
        self._masks_read: dict[Value, set[str]] = {}  # the fields whose mask or length each reads
        self._own_masks: dict[Value, set[str]] = {}  # the same, but not through `all_rows`
        self._reductions: dict[object, Weighted] = {}  # operands that skip blanks, by op and shape
        # The second pass lets `norm(p)` skip the elements that `norm(y)` skips, wherever it stands.
        for _ in range(2):
            self._found = dict(self.sources)
            for node in nodes:
                with using(ORIGIN, node.origin):
                    self._apply(node)
            if not self._reductions:
                break
        return self._found.get(value)

    def _apply(self, node: Node) -> None:
        """Apply the rule for the node's operation, and record its weighted results."""
        masks = set[str]().union(*(self._masks_read.get(x, ()) for x in node.inputs))
        own = set[str]().union(*(self._own_masks.get(x, ()) for x in node.inputs))
        if isinstance(node.op, Input):
            feed = Feed.of(node.outputs[0])
            if feed.kind is FeedKind.FIELD and feed.name != feed.field:
                masks = own = {feed.field}
        self._masks_read |= dict.fromkeys(node.outputs, masks)
        self._own_masks |= dict.fromkeys(node.outputs, set() if type(node.op) is AllRows else own)

        parts = [self._found[x] for x in node.inputs if x in self._found]
        if isinstance(node.op, Sum | Max | ArgMax):
            if result := self._reduced(node):
                self._found[node.outputs[0]] = result
        elif parts and (mean := self._mean(node)):
            self._found[node.outputs[0]] = mean
        elif parts and (weight := self._weight(node, parts)):
            operands = [self._found[x].value if x in self._found else x for x in node.inputs]
            fields = frozenset().union(*(part.fields for part in parts))
            for old, new in zip(node.outputs, copy_node(node, operands), strict=True):
                masked = Weighted(new, weight, fields)
                result = self._unmasked(node, operands, masked)
                if result is not masked and not self._own_masks[old] & fields:
                    # The masks of other rows do not make a row count that is itself blank.
                    counts = ops.reduce_max(masked.full_weight, tuple(range(-len(new.shape), 0)))
                    result = replace(result, weight=ops.mask(counts > 0, result.weight))
                self._found[old] = result

    def _unmasked(self, node: Node, operands: list[Value], result: Weighted) -> Weighted:
        """Count the blanks that the recipe itself discards, as in `mse(p, y) * y.known`."""
        reads_mask = [bool(self._masks_read.get(x, set()) & result.fields) for x in node.inputs]
        if isinstance(node.op, Where | Mask) and reads_mask[0]:
            test, taken, *other = (self._weight_of(x) for x in node.inputs)
            chosen = ops.where(operands[0], taken, other[0] if other else 1)
            weight = ops.where(result.weight > 0, result.weight, ops.mask(test > 0, chosen))
            return replace(result, weight=weight)
        if isinstance(node.op, Multiply):
            for old, factor in compress(zip(node.inputs, operands, strict=True), reads_mask):
                is_zero = ops.logical_and(ops.equal(factor, 0), self._weight_of(old))
                is_discarded = ops.logical_and(is_zero, ops.equal(result.weight, 0))
                value = select(ops.logical_not(is_discarded), result.value)
                result = Weighted(value, ops.where(is_discarded, 1, result.weight), result.fields)
        return result

    def _weight(self, node: Node, parts: list[Weighted]) -> Value | None:
        """Return the weights of the node's result, or None if it has none."""
        op, first = node.op, parts[0]
        if isinstance(op, Elementwise | CheckIndex | Broadcast | AcrossShards):
            return combined_weight(parts)
        if isinstance(op, Concat):
            return op(*(self._weight_of(x) for x in node.inputs))
        if isinstance(op, AllRows):  # other rows keep their blanks, but not their class weights
            has_blanks = any("." in name for name in fed_inputs([first.weight], FeedKind.FIELD))
            return ops.real(all_rows(first.full_weight > 0, node.inputs[1])) if has_blanks else None
        if all(is_one(part.weight.type.size) for part in parts):
            return ops.reshape(combined_weight(parts), ())
        if isinstance(op, View):
            return op(first.full_weight)
        if isinstance(op, CumSum):
            blanks = ops.cumsum(ops.equal(first.full_weight, 0), op.axis)
            return ops.mask(ops.equal(blanks, 0), first.full_weight)
        if isinstance(op, Gather):
            return self._gathered(*node.inputs)
        handled = self._masks_read[node.outputs[0]].difference(self.balanced).union(self.inputs)
        if names := sorted(name for x in parts for name in x.fields - handled):
            raise NncliError(
                f"`{node.origin.path}` mixes the elements of `{names[0]}` in a way that cannot "
                "skip blanks or padding, or follow `balance`",
                node.origin.span,
                help="use elementwise operations with `sum` or `mean`, as in `sum(a * b)`",
            )
        return None

    def _weight_of(self, value: Value) -> Value:
        """Return the weight of each element of `value`, which is 1 if it has no weights."""
        if value in self._found:
            return self._found[value].full_weight
        return ops.broadcast(ops.constant(1.0), value.shape)

    def _gathered(self, table: Value, index: Value) -> Value:
        """Return the weights of `table[index]`, where either may have weights."""
        parts = []
        if picks := self._found.get(index):
            shape = (*index.shape, *[1] * (len(table.shape) - 1))
            parts.append(replace(picks, weight=ops.reshape(picks.full_weight, shape)))
        if elements := self._found.get(table):
            weight = Gather()(elements.full_weight, picks.value if picks else index)
            parts.append(replace(elements, weight=weight))
        return combined_weight(parts)

    def _operand(self, reduction: Node) -> Weighted | None:
        """Return a reduction's operand. Without blanks, it takes those of a like reduction."""
        (x,) = reduction.inputs
        may_follow = x.type.batched and not self._masks_read.get(x)
        alike = self._reductions.get((reduction.op, x.shape)) if may_follow else None
        own = self._found.get(x)
        if alike and (own is None or (is_one(own.weight.type.size) and own.fields == alike.fields)):
            return replace(alike, value=own.value if own else x)
        return own

    def _reduced(self, node: Node) -> Weighted | None:
        """Rebuild a sum, maximum or argmax so that it skips blanks."""
        op, x = node.op, self._operand(node)
        assert isinstance(op, Sum | Max | ArgMax)
        if x is None:
            return None
        axes = (op.axis,) if isinstance(op, ArgMax) else op.axes
        is_total = isinstance(op, Sum) and op.rows
        if not is_total and not x.varies_along(axes):
            return replace(x, value=op(x.value))
        if node.inputs[0] in self._found:
            self._reductions.setdefault((op, x.value.shape), x)
        if is_total:
            return replace(x, value=op(ops.for_each_row(x.product)), weight=ops.constant(1.0))
        counts = ops.reduce_max(x.full_weight, axes, keepdims=True) > 0
        if not isinstance(op, Sum):
            value = op(ops.where(x.weight > 0, ops.real(x.value), -math.inf))
        else:
            value = op(x.product if x.value.type.is_float else ops.mask(x.weight > 0, x.value))
        value = ops.cast(ops.where(counts, value, 1), node.outputs[0].type.dtype)
        return Weighted(value, ops.real(counts), x.fields)

    def _mean(self, node: Node) -> Weighted | None:
        """If the node divides a sum by its count, divide by the sum of the weights instead."""
        if not isinstance(node.op, Divide):
            return None
        total, count = node.inputs
        summing = _summing(total)
        if summing is None or (x := self._operand(summing)) is None:
            return None
        op = summing.op
        assert isinstance(op, Sum)
        elements = math.prod(x.value.shape[axis] for axis in op.axes)
        counts_elements = number_in(count) == elements and not count.shape
        if not (_counts_rows(count) if op.rows else counts_elements and x.varies_along(op.axes)):
            return None
        summed = ops.sum_rows(x.full_weight) if op.rows else op(x.full_weight)
        weight = ops.reshape(summed, total.shape)
        mean = self._found[total].value / ops.where(weight > 0, weight, 1)
        return replace(x, value=mean, weight=ops.constant(1.0) if op.rows else weight / elements)


def _summing(total: Value) -> Node | None:
    """Return the sum that `total` is the result of, if it is one."""
    while isinstance(total.op, Reshape | AcrossShards):
        (total,) = total.node.inputs
    return total.node if isinstance(total.op, Sum) else None


def _counts_rows(value: Value) -> bool:
    """Tell whether `value` is the number of rows, as `mean_rows` computes it."""
    if (summing := _summing(value)) is None:
        return False
    (ones,) = summing.inputs
    return isinstance(ones.op, Broadcast) and number_in(ones.node.inputs[0]) == 1

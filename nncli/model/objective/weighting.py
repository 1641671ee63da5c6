"""This module weights a written loss or metric by blanks, padding and `balance`.

`terms` splits the expression into terms, and `masking` carries the fields' weights through each.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from nncli.diagnostics import NncliError
from nncli.ir import ops
from nncli.ir.graph import Input, Value, toposort
from nncli.ir.primitives.elementwise import Equal, Less, LessEqual
from nncli.ir.primitives.reductions import ArgMax, Sum
from nncli.ir.primitives.sorting import ArgSort
from nncli.model.dataflow import dependents
from nncli.model.feeds import Feed, FeedKind, fed_inputs
from nncli.model.modules import ModuleNode
from nncli.model.objective.masking import Weighted, WeightPropagation, combined_weight, select
from nncli.model.objective.terms import TermSplitter
from nncli.recipe.field_spec import FieldSpec, predicts_next
from nncli.unknown import Unknown


class Term(NamedTuple):
    """A `Term` of a loss or metric is a value to average, with weights if its elements differ."""

    value: Value
    weight: Value | None = None


def class_weights(spec: FieldSpec, actual: Value) -> Value | None:
    """Return the weight of each element's class under `balance`."""
    if not spec.class_weights:
        return None
    return ops.lookup(ops.constant(np.array(spec.class_weights)), actual)


@dataclass(frozen=True)
class FieldWeighting:
    """A `FieldWeighting` weights the expressions of one model by the fields that they read."""

    specs: Mapping[str, FieldSpec]
    fields: Mapping[str, ModuleNode]
    root: ModuleNode
    outputs: Mapping[str, Value]
    target_loss: Value | None

    def terms(self, written: Term, *, balances: bool) -> list[Term]:
        """Split `written` into terms whose weighted means add up. `balances` adds class weights."""
        # A field with an unknown size means that only shapes are being checked.
        specs = [
            x for x in self.specs.values() if not any(isinstance(n, Unknown) for n in x.shape or ())
        ]
        balanced = {spec.name for spec in specs if balances and spec.class_weights}
        names = [x.name for x in specs if x.masked or x.padded or x.name in balanced]
        named = {value: name for name in names if (value := self._scored(name))}
        if not named:
            return [written]
        values = list(filter(None, written))
        learned = self._learned(values)
        boundary = self._boundary(learned, written.value)
        inputs = _fields_read(self.outputs.values()) - self.outputs.keys()
        self._check_visible(values, learned, boundary, names)
        sources = {x: self._source(name, x, name in balanced) for x, name in named.items()}
        propagate = WeightPropagation(sources, boundary, inputs, balanced).run
        found = []
        for value in TermSplitter(named, learned, boundary).split(written.value):
            result = propagate(value)
            factor = propagate(written.weight) if written.weight else None
            if not (parts := list(filter(None, [result, factor]))):
                found.append(Term(value, written.weight))
                continue
            weight = combined_weight(parts)
            if written.weight:
                weight = ops.mask(weight > 0, weight * (factor.value if factor else written.weight))
            found.append(Term(select(weight, ops.real(result.value if result else value)), weight))
        return found

    def hidden_nans(self, value: Value) -> Value | None:
        """Return NaN for a row whose NaN prediction a comparison or `argmax` hides, else 0."""
        boundary = self._boundary(self._learned([value]), value)
        nodes = toposort([value], boundary)
        hiding = [x for x in nodes if isinstance(x.op, ArgMax | ArgSort | Equal | Less | LessEqual)]
        compared = [x for node in hiding for x in node.inputs]
        read = [*compared, *(x for node in toposort(compared, boundary) for x in node.inputs)]
        counts = [
            ops.reduce_sum(ops.logical_not(x < math.inf))
            for x in dict.fromkeys(read)
            if x.type.is_float and x in boundary
        ]
        return ops.where(reduce(ops.add, counts) > 0, math.nan, 0.0) if counts else None

    def _scored(self, name: str) -> Value | None:
        """Return the value that a field's weights are for. A language model's is `NAME.next`."""
        field = self.fields[name]
        return (field.members["next"] if predicts_next(self.specs[name]) else field).value

    def _source(self, name: str, actual: Value, is_balanced: bool) -> Weighted:
        """Return a field's value with its weights: 0 at blanks and padding, else its class's."""
        spec, members = self.specs[name], self.fields[name].members
        weight, known = class_weights(spec, actual) if is_balanced else None, None
        if spec.masked:
            known = members["known"].value
        elif spec.padded:
            known = _before_padding(actual, members["length"])
        if known:
            weight = ops.mask(known, weight) if weight else ops.real(known)
        assert weight
        return Weighted(actual, weight, frozenset([name]))

    def _learned(self, values: list[Value]) -> set[Value]:
        """Return what depends on a tensor, in the graph of `values` and the outputs."""
        roots = [*values, *self.outputs.values()]
        return dependents(fed_inputs(roots, FeedKind.TENSOR).values(), toposort(roots))

    @cached_property
    def _predictions(self) -> list[Value]:
        """The targets' outputs, with all the values that they are computed from."""
        predicted = [value for name, value in self.outputs.items() if name in self.fields]
        return [*predicted, *(x for node in toposort(predicted) for x in node.inputs)]

    def _boundary(self, learned: Collection[Value], value: Value) -> set[Value]:
        """Return the values that belong to the model, which weighting must not change."""
        found = {x for x in self._predictions if x in learned}
        targets = self.outputs.keys() & self.fields.keys()
        for name, output in self.outputs.items():
            if name in targets or (
                output is not value and targets.isdisjoint(_fields_read([output]))
            ):
                found.add(output)
        for module in self.root.walk():
            if module.is_layer and not module.nodes and module.tensors():
                found.update(x.value for x in (module, *module.members.values()) if x.value)
        found.update(filter(None, [self.target_loss]))
        return found - {module.value for module in self.fields.values()}

    def _check_visible(
        self, values: list[Value], learned: set[Value], boundary: set[Value], names: list[str]
    ) -> None:
        """Refuse a target that `values` read only through a layer, which hides its blanks."""
        nodes = toposort(values)
        if self.target_loss and self.target_loss.node in nodes:
            return
        predictions = boundary.intersection(self._predictions)
        counts = {node.outputs[0] for node in nodes if isinstance(node.op, Sum)} - learned
        direct, hidden = _fields_read(values, boundary), _fields_read(values, predictions)
        applied = _fields_read(values, predictions | counts)  # `sum(y.known)` masks nothing
        for name in names:
            scored = f"{name}.next" if predicts_next(self.specs[name]) else name
            is_handled = scored in direct or {f"{name}.known", f"{name}.length"} & applied
            if self.specs[name].masked and scored in hidden and not is_handled:
                raise NncliError(
                    f"`{name}` is read only through a layer, where its blanks would count as 0",
                    help=f"weight this by `{name}.known`, which is false at a blank",
                )


def _fields_read(values: Collection[Value], boundary: Collection[Value] = ()) -> set[str]:
    """Return the names of the fields, masks and lengths that `values` read up to `boundary`."""
    nodes = toposort(values, boundary)
    feeds = (Feed.of(node.outputs[0]) for node in nodes if isinstance(node.op, Input))
    return {feed.name for feed in feeds if feed.kind is FeedKind.FIELD}


def _before_padding(actual: Value, length: ModuleNode) -> Value:
    """Return the mask of the elements of a padded field that lie within its length."""
    assert length.value
    axis = len(length.value.shape)
    is_real = ops.arange(actual.shape[axis]) < ops.expand_dims(length.value, -1)
    return ops.reshape(is_real, (*is_real.shape, *[1] * (len(actual.shape) - axis - 1)))

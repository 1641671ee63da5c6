"""The terms of a written loss or metric, weighted as the default loss weights its targets."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nncli.diagnostics import NncliError
from nncli.ir import ops
from nncli.ir.graph import Input, Value, toposort
from nncli.ir.primitives.elementwise import Equal, Less, LessEqual
from nncli.ir.primitives.reductions import ArgMax
from nncli.model.feeds import Feed, FeedKind
from nncli.model.modules import ModuleNode
from nncli.model.objective.masking import Weighted, combined_weight, select, weighted
from nncli.model.objective.terms import Terms
from nncli.recipe.field_spec import FieldSpec
from nncli.unknown import Unknown

Term = tuple[Value, Value | None]
"""A value, and the weights of its entries if they differ."""


def class_weights(spec: FieldSpec, actual: Value) -> Value | None:
    """Give each entry's weight under `balance`."""
    if not spec.class_weights:
        return None
    return ops.lookup(ops.constant(np.array(spec.class_weights)), actual)


@dataclass(frozen=True)
class Weigher:
    """It weights the expressions of one model by the fields that they read."""

    specs: Mapping[str, FieldSpec]
    fields: Mapping[str, ModuleNode]
    root: ModuleNode
    outputs: Mapping[str, Value]
    target_loss: Value | None

    def terms(self, value: Value, weight: Value | None = None, *, balances: bool) -> list[Term]:
        """Cut `value` into terms whose weighted means add up. `weight` is the recipe's own."""
        named = {
            part.value: name
            for name, part in self.fields.items()
            if part.value and self._has_weights(name, balances)
        }
        if not named:
            return [(value, weight)]
        written = [value, *filter(None, [weight])]
        learned = _learned([*written, *self.outputs.values()])
        boundary = self._boundary(learned, value)
        inputs = self._read(self.outputs.values()) - self.outputs.keys()
        self._check_visible(written, boundary, list(named.values()))
        balanced = [name for name in named.values() if balances and self.specs[name].class_weights]
        found: list[Term] = []
        for term in Terms(named, learned, boundary).of(value):
            read = self._read([term, *written[1:]], boundary)
            sources = {
                actual: source
                for actual, name in named.items()
                if name in read and (source := self._source(name, actual, balances))
            }
            result = weighted(term, sources, boundary, inputs, balanced)
            factor = weighted(weight, sources, boundary, inputs, balanced) if weight else None
            if parts := list(filter(None, [result, factor])):
                own = combined_weight(parts)[0]
                if weight:
                    own = ops.mask(own > 0, own * (factor.value if factor else weight))
                kept = ops.real(result.value if result else term)
                found.append((select(own, kept), own))
            else:
                found.append((term, weight))
        return found

    def failures(self, value: Value) -> Value | None:
        """Give NaN for a row whose NaN prediction a comparison or `argmax` would hide, else 0."""
        boundary = self._boundary(_learned([value, *self.outputs.values()]), value)
        nodes = toposort([value], boundary)
        hiding = [x for x in nodes if isinstance(x.op, ArgMax | Equal | Less | LessEqual)]
        compared = [x for node in hiding for x in node.inputs]
        read = [*compared, *(x for node in toposort(compared, boundary) for x in node.inputs)]
        counts = [
            ops.reduce_sum(ops.logical_not(x < math.inf))
            for x in dict.fromkeys(read)
            if x.type.is_float and x in boundary
        ]
        return ops.where(sum(counts[1:], counts[0]) > 0, math.nan, 0.0) if counts else None

    def _has_weights(self, name: str, balances: bool) -> bool:
        spec = self.specs[name]
        if any(isinstance(size, Unknown) for size in spec.shape or ()):
            return False  # only the shapes are being checked
        return spec.masked or spec.padded or (balances and bool(spec.class_weights))

    def _source(self, name: str, actual: Value, balances: bool) -> Weighted | None:
        spec, members = self.specs[name], self.fields[name].members
        weight, known = class_weights(spec, actual) if balances else None, None
        if spec.masked:
            known = members["known"].value
        elif spec.padded:
            known = _before_padding(actual, members["length"])
        if known:
            weight = ops.mask(known, weight) if weight else ops.real(known)
        return Weighted(actual, weight, frozenset([name])) if weight else None

    @cached_property
    def _predictions(self) -> list[Value]:
        """The targets' outputs, with all the values that they are computed from."""
        predicted = [value for name, value in self.outputs.items() if name in self.fields]
        return [*predicted, *(x for node in toposort(predicted) for x in node.inputs)]

    def _boundary(self, learned: Collection[Value], value: Value) -> set[Value]:
        """Find the model's own values. They are taken as they are, as prediction takes them."""
        found = {x for x in self._predictions if x in learned}
        targets = self.outputs.keys() & self.fields.keys()
        for name, output in self.outputs.items():
            if name in targets or (
                output is not value and targets.isdisjoint(self._read([output]))
            ):
                found.add(output)
        for part in self.root.walk():
            if part.definition and not part.nodes and part.tensors():
                found.update(x.value for x in (part, *part.members.values()) if x.value)
        found.update(filter(None, [self.target_loss]))
        return found - {part.value for part in self.fields.values()}

    def _check_visible(self, values: list[Value], boundary: set[Value], names: list[str]) -> None:
        """Refuse a target that these values read only through a layer, which hides its blanks."""
        if self.target_loss and self.target_loss.node in toposort(values):
            return
        hidden = self._read(values, [x for x in self._predictions if x in boundary])
        direct = self._read(values, boundary)
        for name in names:
            is_handled = name in direct or {f"{name}.known", f"{name}.length"} & hidden
            if self.specs[name].masked and name in hidden and not is_handled:
                raise NncliError(
                    f"`{name}` is read only through a layer, where its blanks would count as 0",
                    help=f"weight this by `{name}.known`, which is false at a blank",
                )

    @staticmethod
    def _read(values: Collection[Value], boundary: Collection[Value] = ()) -> set[str]:
        """Name the fields, masks and lengths that these values read."""
        nodes = toposort(values, boundary)
        fed = [node.outputs[0] for node in nodes if isinstance(node.op, Input)]
        return {Feed.of(x).name for x in fed if Feed.of(x).kind is FeedKind.FIELD}


def _learned(values: list[Value]) -> set[Value]:
    found: set[Value] = set()
    for node in toposort(values):
        is_tensor = isinstance(node.op, Input) and Feed.of(node.outputs[0]).kind is FeedKind.TENSOR
        if is_tensor or not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def _before_padding(actual: Value, length: ModuleNode) -> Value:
    assert length.value
    axis = len(length.value.shape)
    is_real = ops.arange(actual.shape[axis]) < ops.expand_dims(length.value, -1)
    return ops.reshape(is_real, (*is_real.shape, *[1] * (len(actual.shape) - axis - 1)))

"""The class that `unknown: true` reserves, where no training row has it.

Training cannot set that class's weights. So it stands for the average of the other classes, each
counted as often as it occurs in the training rows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from nncli.ir import ops
from nncli.ir.graph import Value, inputs_of, rewrite
from nncli.ir.types import Array
from nncli.model.feeds import Feed, FeedKind
from nncli.recipe.field_spec import FieldSpec

if TYPE_CHECKING:
    from nncli.model.core.scope import Scope


def with_averages(
    scope: Scope, index: Value, vectors: Value, count: int, mix: Callable[[Value], Value]
) -> Value:
    """`vectors` are those of `index`. `mix` makes a vector of each row of `count` class shares."""
    spec = _field_behind(scope, index)
    if not (spec and spec.class_counts and spec.classes and spec.classes <= count):
        return vectors
    counts, unknown = _by_column(spec.class_counts, count), spec.classes - 1
    field, column = scope.builder.fields[spec.name].value, ops.constant(0)
    if len(counts) > 1 and field in inputs_of([index]) and field.shape[-1] == len(counts):
        # Computing the index from the columns' numbers tells which column an entry comes from.
        numbers = ops.broadcast(ops.arange(len(counts)), field.shape, batched=True)
        column = ops.minimum(rewrite([index], {field: numbers})[0], len(counts) - 1)
    else:
        counts = counts.sum(0, keepdims=True)
    averages = mix(ops.constant(counts / np.maximum(counts.sum(1, keepdims=True), 1)))
    is_unseen = ops.expand_dims(ops.equal(index, unknown), -1)
    return ops.where(is_unseen, ops.lookup(averages, column), vectors)


def _field_behind(scope: Scope, index: Value) -> FieldSpec | None:
    """A slice in a loop or a clone tells its field only by the number of its classes."""
    alike = [
        x for x in scope.builder.specs.values() if x.classes and x.classes == index.type.classes
    ]
    if not any(spec.class_counts for spec in alike):
        return None
    feeds = {Feed.of(value) for value in inputs_of([index])}
    read = [spec for spec in alike if Feed(FeedKind.FIELD, spec.name) in feeds]
    found = alike if not read and Feed(FeedKind.INTERNAL, "argument") in feeds else read
    return found[0] if len({spec.class_counts for spec in found}) == 1 else None


def _by_column(lists: tuple[tuple[int, ...], ...], count: int) -> Array:
    """The columns' classes are numbered one after another."""
    counts, first = np.zeros((len(lists), count)), 0
    for row, own in zip(counts, lists, strict=True):
        row[first : (first := first + len(own))] = own
    return counts

"""The vector of the class that `unknown: true` reserves, when no training row has that class.

Training cannot set its weights. So `embedding` and `one_hot` give it the average of the other
classes' vectors, weighted by their counts in the training rows.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nncli.ir import ops
from nncli.ir.graph import Value, inputs_of, rewrite
from nncli.ir.types import Array
from nncli.model.core.scope import Scope
from nncli.model.feeds import Feed, FeedKind
from nncli.recipe.field_spec import FieldSpec


def with_averages(
    scope: Scope, index: Value, vectors: Value, count: int, mix: Callable[[Value], Value]
) -> Value:
    """Return the `vectors` of `index`, with the average vector for the unseen class.

    `mix` maps a matrix of class frequencies, `[columns, count]`, to one vector for each column.
    """
    spec = _field_behind(scope, index)
    if not (spec and spec.class_counts and spec.classes and spec.classes <= count):
        return vectors
    counts, unknown = _by_column(spec.class_counts, count), spec.classes - 1
    field, column = scope.state.fields[spec.name].value, ops.constant(0)
    if len(counts) > 1 and field in inputs_of([index]) and field.shape[-1] == len(counts):
        # Computing the index from the columns' numbers tells which column an element comes from.
        numbers = ops.broadcast(ops.arange(len(counts)), field.shape, batched=True)
        column = ops.minimum(rewrite([index], {field: numbers})[0], len(counts) - 1)
    else:
        counts = counts.sum(0, keepdims=True)
    averages = mix(ops.constant(counts / np.maximum(counts.sum(1, keepdims=True), 1)))
    is_unseen = ops.expand_dims(ops.equal(index, unknown), -1)
    return ops.where(is_unseen, ops.lookup(averages, column), vectors)


def _field_behind(scope: Scope, index: Value) -> FieldSpec | None:
    """Find the field that `index` comes from. In a loop or clone, match its class count."""
    alike = [x for x in scope.state.specs.values() if x.classes and x.classes == index.type.classes]
    if not any(spec.class_counts for spec in alike):
        return None
    feeds = {Feed.of(value) for value in inputs_of([index])}
    read = [spec for spec in alike if Feed(FeedKind.FIELD, spec.name) in feeds]
    found = alike if not read and Feed(FeedKind.INTERNAL, "argument") in feeds else read
    return found[0] if len({spec.class_counts for spec in found}) == 1 else None


def _by_column(lists: tuple[tuple[int, ...], ...], count: int) -> Array:
    """Return the class counts as `[columns, count]`. Each column has its own range of classes."""
    counts, first = np.zeros((len(lists), count)), 0
    for row, own in zip(counts, lists, strict=True):
        row[first : (first := first + len(own))] = own
    return counts

"""This module gives vectors to classes and tokens that no training row has, like `<unknown>`.

Training cannot set their weights. So in evaluation, `embedding` and `one_hot` give them the average
of the other classes' vectors, weighted by their counts in the training rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nncli.ir import ops
from nncli.ir.graph import Value, inputs_of, rewrite, toposort
from nncli.ir.primitives.elementwise import Where
from nncli.ir.types import Array
from nncli.model.core.scope import Scope
from nncli.model.feeds import Feed, FeedKind, fed_inputs
from nncli.recipe.field_spec import FieldSpec


def with_averages(
    scope: Scope, index: Value, vectors: Value, count: int, mix: Callable[[Value], Value]
) -> Value:
    """Return the `vectors` of `index`, with the average vector for each unseen class.

    `mix` maps a matrix of class frequencies, `[columns, count]`, to one vector for each column.
    """
    spec = None if scope.training else _field_behind(scope, index)
    if not (spec and spec.label_counts and spec.classes and spec.classes <= count):
        return vectors
    if any(isinstance(x.op, Where) and x.outputs[0].type.classes for x in toposort([index])):
        return vectors  # word dropout puts `<unknown>` into training rows
    counts = _by_column(spec.label_counts, count)
    field, column = fed_inputs([index], FeedKind.FIELD).get(spec.name), ops.constant(0)
    if len(counts) > 1 and field and field.shape[-1] == len(counts):
        # Computing the index from the columns' numbers tells which column an element comes from.
        numbers = ops.broadcast(ops.arange(len(counts)), field.shape, batched=True)
        column = ops.minimum(rewrite([index], {field: numbers})[0], len(counts) - 1)
    else:
        counts = counts.sum(0, keepdims=True)
    averages = mix(ops.constant(counts / np.maximum(counts.sum(1, keepdims=True), 1)))
    is_unseen = ops.lookup(ops.constant(np.isin(np.arange(count), spec.unseen)[:, None]), index)
    return ops.where(is_unseen, ops.lookup(averages, column), vectors)


def _field_behind(scope: Scope, index: Value) -> FieldSpec | None:
    """Find the field that `index` comes from. In a loop or clone, match its class count."""
    specs = [x for spec in scope.state.specs.values() for x in (spec, *spec.parts)]
    alike = [x for x in specs if x.classes and x.classes == index.type.classes]
    if not any(spec.unseen for spec in alike):
        return None
    feeds = {Feed.of(value) for value in inputs_of([index])}
    read = [spec for spec in alike if Feed(FeedKind.FIELD, spec.name) in feeds]
    found = alike if not read and Feed(FeedKind.INTERNAL, "argument") in feeds else read
    if not found or not all(spec.unseen for spec in found):
        return None
    unseen = set(found[0].unseen).intersection(*(spec.unseen for spec in found))
    return replace(found[0], unseen=tuple(unseen))


def _by_column(lists: tuple[tuple[float, ...], ...], count: int) -> Array:
    """Return the class counts as `[columns, count]`. Each column has its own range of classes."""
    counts, first = np.zeros((len(lists), count)), 0
    for row, own in zip(counts, lists, strict=True):
        row[first : (first := first + len(own))] = own
    return counts

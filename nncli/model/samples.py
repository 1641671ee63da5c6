"""This module builds a recipe's `samples`, the values that `generate --rows` draws.

One that is named like a field stands for that field, and is no target: nothing scores it.
"""

from __future__ import annotations

import math

from nncli.ir import noise, ops
from nncli.ir.graph import Value
from nncli.ir.types import Shape, ShapeError, show
from nncli.model.core.reading import section_entries
from nncli.model.core.scope import Scope
from nncli.model.objective.probabilities import logits_of
from nncli.recipe.tree import Item


def build_samples(scope: Scope, section: Item | None) -> dict[str, Value]:
    """Return each sample's value. That of a category field holds class indices."""
    samples = {}
    for name, item in section_entries(section, scope.names, "samples", scope.state.report).items():
        with (inner := scope.detached(f"samples.{name}")).attempt(item.span):
            value = inner.expression(item)
            samples[name] = _as_field(inner, name, value) if name in scope.state.fields else value
    return samples


def is_picture(shape: Shape) -> bool:
    return len(shape) == 3 and shape[2] in (1, 3, 4)


def likeliest_class(logits: Value) -> Value:
    """Return the index of the greatest logit, or -1 if one is NaN."""
    nans = ops.reduce_sum(ops.where(ops.equal(logits, logits), 0, 1), -1)
    return ops.where(nans > 0, -1, ops.argmax(logits, -1))


def _as_field(scope: Scope, name: str, value: Value) -> Value:
    shape, spec = scope.value_of(scope.state.fields[name]).shape, scope.state.specs[name]
    if spec.kind == "number":
        if _is_same_layout(value.shape, shape):
            return ops.real(value)
        advice = "give it the field's shape, or another name"
    else:
        wanted = (*shape, spec.classes or 0)
        if not value.type.is_float and value.shape == shape:
            return ops.cast(value, "int64")
        if value.type.is_float and value.shape == wanted:  # the Gumbel-max trick
            gumbel = -ops.log(-ops.log(noise.uniform(scope.fresh_key(), wanted)))
            return likeliest_class(logits_of(value) + gumbel)
        advice = f"give logits of shape {show(wanted)}, or class indices as `argmax` does"
    message = f"a sample of shape {show(value.shape)} does not fit `{name}`, which is {show(shape)}"
    raise ShapeError(message, help=advice)


def _is_same_layout(first: Shape, second: Shape) -> bool:
    """Tell whether the shapes differ only by axes of length 1, or one is the other flattened."""
    a, b = ([size for size in shape if size != 1] for shape in (first, second))
    is_flat = min(len(a), len(b)) <= 1
    return first == second or a == b or (is_flat and math.prod(first) == math.prod(second))

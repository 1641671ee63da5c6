"""This module defines the functions that expressions can call.

Recipes call them by their Python signatures. A `scope` parameter is filled in by the evaluator.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nncli.diagnostics import NncliError
from nncli.ir import composites, noise, ops
from nncli.ir.graph import Value, toposort
from nncli.ir.ops import Axes
from nncli.ir.primitives.reductions import AcrossShards
from nncli.ir.types import FLOAT, ORIGIN, Role, Shape, ShapeError, Type, show, using
from nncli.ir.whole_batch import all_rows as stack_rows
from nncli.model.core.scope import Scope
from nncli.model.expressions.derivatives import grad
from nncli.model.expressions.unseen_labels import with_averages

_MAX_CONSTANT_ELEMENTS = 10**8


def _checked_shape(shape: Sequence[int]) -> Shape:
    if any(size < 1 for size in shape) or math.prod(shape) > _MAX_CONSTANT_ELEMENTS:
        advice = f"sizes are 1 or more, and make {_MAX_CONSTANT_ELEMENTS:,} elements at most"
        raise ShapeError(f"{show(shape)} is not a valid shape", help=advice)
    return tuple(shape)


def flatten(x: Value) -> Value:
    return ops.reshape(x, [-1])


def concat(*parts: Value, axis: int = -1) -> Value:
    return ops.concat(parts, axis)


def stack(*parts: Value, axis: int = 0) -> Value:
    return ops.stack(parts, axis)


def flip(x: Value, axis: Axes = None) -> Value:
    return ops.flip(x, ops.axes_of(x, axis))


def one_hot(scope: Scope, i: Value, n: int) -> Value:
    vectors = ops.real(ops.matches(i, *_checked_shape([n])))
    return with_averages(scope, i, vectors, n, lambda shares: shares)


def arange(start: float, stop: float | None = None, step: float = 1) -> Value:
    if stop is None and isinstance(start, int) and step == 1:
        return ops.arange(*_checked_shape([start]))
    first, end = (0, start) if stop is None else (start, stop)
    if not math.isfinite(count := (end - first) / step if step else 0):
        raise ShapeError("`arange` has no end", help="give it finite numbers")
    _checked_shape([math.ceil(count)])
    return ops.constant(np.arange(first, end, step))


def zeros(shape: Sequence[int]) -> Value:
    return ops.full(Type(_checked_shape(shape), FLOAT.get()), 0)


def ones(shape: Sequence[int]) -> Value:
    return ops.full(Type(_checked_shape(shape), FLOAT.get()), 1)


def random_normal(scope: Scope, shape: Sequence[int] = ()) -> Value:
    return noise.normal(scope.fresh_key(), _checked_shape(shape))


def random_uniform(scope: Scope, shape: Sequence[int] = ()) -> Value:
    return noise.uniform(scope.fresh_key(), _checked_shape(shape))


def with_role(role: Role, function: Callable[..., Value]) -> Callable[..., Value]:
    """Wrap a function so that its nodes carry `role`, for the gradient rules of `where`.

    A "partial" function can give NaN. A "selection" can discard that NaN, and then its gradient
    too.
    """

    @functools.wraps(function)
    def marked(*arguments: Any, **keywords: Any) -> Value:
        with using(ORIGIN, replace(ORIGIN.get(), role=role)):
            return function(*arguments, **keywords)

    return marked


def sum_rows(scope: Scope, x: Value) -> Value:
    """Sum `x` over the rows of the whole batch."""
    if not scope.allows_totals:
        raise NncliError(
            "a total over rows belongs in `loss` or `metrics`, or in a state's `next`",
            help="a row's result never depends on other rows",
        )
    if any(node.op == AcrossShards() for node in toposort([x])):
        raise NncliError(
            "totals over rows do not nest",
            help="expand the formula: a variance is `mean_rows(x**2) - mean_rows(x)**2`",
        )
    return ops.sum_rows(x)


def mean_rows(scope: Scope, x: Value) -> Value:
    return sum_rows(scope, x) / ops.sum_rows(ops.constant(1.0))


def all_rows(scope: Scope, x: Value) -> Value:
    """Stack `x` of all the rows of the batch along a new first axis."""
    if scope.row_index is None:
        raise NncliError(
            "`all_rows` belongs in `loss` or `metrics`, or in a state's `next`",
            help="a row's result never depends on other rows",
        )
    return stack_rows(x, scope.row_index)


ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "abs": ops.absolute,
    "sqrt": with_role("partial", ops.sqrt),
    "square": composites.square,
    "exp": with_role("partial", ops.exp),
    "log": with_role("partial", ops.log),
    "log1p": with_role("partial", ops.log1p),
    "sin": ops.sin,
    "cos": ops.cos,
    "tanh": ops.tanh,
    "sigmoid": ops.sigmoid,
    "softplus": ops.softplus,
    "relu": ops.relu,
    "leaky_relu": composites.leaky_relu,
    "elu": composites.elu,
    "silu": composites.silu,
    "gelu": composites.gelu,
    "gelu_tanh": composites.gelu_tanh,
    "erf": ops.erf,
    "round": ops.rint,
    "floor": ops.floor,
    "sum": ops.reduce_sum,
    "mean": ops.mean,
    "max": with_role("selection", ops.reduce_max),
    "min": with_role("selection", composites.reduce_min),
    "argmax": ops.argmax,
    "logsumexp": composites.logsumexp,
    "norm": composites.norm,
    "softmax": composites.softmax,
    "log_softmax": composites.log_softmax,
    "cumsum": ops.cumsum,
    "sort": ops.sort,
    "argsort": ops.argsort,
    "flatten": flatten,
    "transpose": ops.transpose,
    "flip": flip,
    "stop_gradient": ops.stop_gradient,
}
"""The functions that need only one argument, which the `activation` option can name."""

FUNCTIONS: dict[str, Callable[..., Value]] = {
    **ACTIVATIONS,
    "minimum": with_role("selection", ops.minimum),
    "maximum": with_role("selection", ops.maximum),
    "clip": with_role("selection", composites.clip),
    "where": with_role("selection", ops.where),
    "top_k": with_role("selection", ops.top_k),
    "reshape": ops.reshape,
    "concat": concat,
    "stack": stack,
    "one_hot": one_hot,
    "arange": arange,
    "zeros": zeros,
    "ones": ones,
    "cross_entropy": composites.cross_entropy,
    "binary_cross_entropy": composites.binary_cross_entropy,
    "mse": composites.mse,
    "mae": composites.mae,
    "huber": composites.huber,
    "random_normal": random_normal,
    "random_uniform": random_uniform,
    "grad": grad,
    "sum_rows": sum_rows,
    "mean_rows": mean_rows,
    "all_rows": all_rows,
}


def usage(name: str) -> str:
    """Return a function's signature for a message: `sum(x, axis=None, keepdims=False)`."""
    parameters = inspect.signature(FUNCTIONS[name]).parameters.values()
    shown = [str(p.replace(annotation=p.empty)) for p in parameters if p.name != "scope"]
    return f"{name}({', '.join(shown)})"

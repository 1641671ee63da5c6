"""This module lowers matrix products and convolutions to JAX, in the precision that is asked."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from nncli.engine.kv_cache import CachedAttention
from nncli.engine.xla.rules import by_row
from nncli.engine.xla.tracing import JaxTrace, rule
from nncli.ir.graph import Node
from nncli.ir.primitives.contract import ROW, Contract
from nncli.ir.primitives.convolution import Conv, ConvFilterGrad, ConvTranspose, Geometry


def _factor(trace: JaxTrace, x: jax.Array) -> jax.Array:
    return x.astype(trace.precision) if x.dtype == "float32" else x


def _precision(x: jax.Array) -> lax.Precision:
    """By default a GPU would multiply float32 as TF32, which keeps only 10 bits."""
    return lax.Precision.DEFAULT if x.dtype == jnp.bfloat16 else lax.Precision.HIGHEST


def _einsum(trace: JaxTrace, formula: str, a: jax.Array, b: jax.Array) -> jax.Array:
    dtype, a, b = a.dtype, _factor(trace, a), _factor(trace, b)
    return jnp.einsum(formula, a, b, precision=_precision(a), preferred_element_type=dtype)


@rule(Contract)
def _contract(trace: JaxTrace, op: Contract, node: Node, *operands: jax.Array) -> jax.Array:
    left, right, result = (ROW if x.type.batched else "" for x in node.inputs + node.outputs)
    a, b = (
        (trace.masked(value, x) if op.rows else x) if value.type.batched else x[0]
        for value, x in zip(node.inputs, operands, strict=True)
    )
    left, right, result = left + op.left, right + op.right, result + op.result
    # A sum over several axes becomes one over a single axis, or XLA would transpose the operands.
    while len(left) > 1 and left[:2] == right[:2] and not {*left[:2]} & {*result}:
        a, b = (x.reshape(-1, *x.shape[2:]) for x in (a, b))
        left, right = left[1:], right[1:]
    return _einsum(trace, f"{left},{right}->{result}", a, b)


@rule(CachedAttention)
def _cached_attention(
    trace: JaxTrace, op: CachedAttention, node: Node, *operands: jax.Array
) -> jax.Array:
    queries, (keys,), (values,), position = operands
    (size, groups, width), rows = keys.shape, len(queries)
    scores = _einsum(trace, "zghd,sgd->zghs", queries.reshape(rows, groups, -1, width), keys)
    visible = jnp.arange(size) <= position.reshape(-1, 1, 1, 1)
    weights = jax.nn.softmax(jnp.where(visible, scores * width**-0.5, -jnp.inf))
    return _einsum(trace, "zghs,sge->zghe", weights, values).reshape(-1, *node.outputs[0].shape)


def _convolve(g: Geometry, images: jax.Array, filters: jax.Array) -> jax.Array:
    padding = []
    for at, (before, stride) in enumerate(zip(g.before, g.stride, strict=True)):
        reach = (g.features[at] - 1) * stride + (g.filters[1 + at] - 1) * g.dilation[at] + 1
        needed = reach - before - g.image[at]
        # Less than a stride more adds no window, and cuDNN needs a copy unless both sides agree.
        padding.append((before, min(max(before, needed), needed + stride - 1)))
    return lax.conv_general_dilated(
        images,
        filters,
        g.stride,
        padding,
        rhs_dilation=g.dilation,
        dimension_numbers=("NHWC", "OHWI", "NHWC"),
        feature_group_count=g.groups,
        precision=_precision(images),
    )


def _adjoint(linear: Callable[..., jax.Array], shape: tuple[int, ...], dy: jax.Array) -> jax.Array:
    return jax.linear_transpose(linear, jax.ShapeDtypeStruct(shape, dy.dtype))(dy)[0]


# In bfloat16, cuDNN adds in float32 and rounds the result. It has no kernel that returns float32.


@rule(Conv, ConvTranspose)
def _conv(trace: JaxTrace, op: Conv | ConvTranspose, node: Node, *operands: jax.Array) -> jax.Array:
    g, (x, filters) = op.geometry, (_factor(trace, x) for x in operands)

    def apply(x: jax.Array, filters: jax.Array) -> jax.Array:
        if isinstance(op, Conv):
            return _convolve(g, x, filters)
        return _adjoint(lambda images: _convolve(g, images, filters), (len(x), *g.image), x)

    if len(filters) == 1:
        return apply(x, filters[0]).astype(operands[0].dtype)
    x, filters = _real_rows(trace, node, x, filters)
    return by_row(apply, x[:, None], filters)[:, 0].astype(operands[0].dtype)


def _real_rows(trace: JaxTrace, node: Node, *operands: jax.Array) -> list[jax.Array]:
    """Give both operands all rows, with zeros in those that are not real.

    Rows with filters of their own are groups of one convolution, which XLA may keep apart by
    multiplying with zeros. NaN would get through that.
    """
    rows, batched = max(map(len, operands)), max(node.inputs, key=lambda x: bool(x.type.batched))
    return [trace.masked(batched, jnp.broadcast_to(x, (rows, *x.shape[1:]))) for x in operands]


@rule(ConvFilterGrad)
def _filter_grad(
    trace: JaxTrace, op: ConvFilterGrad, node: Node, *operands: jax.Array
) -> jax.Array:
    g, (images, dy) = op.geometry, _real_rows(trace, node, *(_factor(trace, x) for x in operands))

    def apply(images: jax.Array, dy: jax.Array) -> jax.Array:
        return _adjoint(lambda filters: _convolve(g, images, filters), g.filters, dy)

    y = apply(images, dy) if op.rows else by_row(apply, images[:, None], dy[:, None])
    return y.astype(operands[0].dtype)
